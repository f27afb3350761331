package main

import (
	"errors"
	"time"

	"github.com/urfave/cli/v2"

	"carbonfs/reaper"
	"carbonfs/snapshot/journal"
)

func restoreCommand() *cli.Command {
	return &cli.Command{
		Name: "restore", ArgsUsage: "STORE TABLE VERSION", Usage: "Make a table, or a whole database, what it was at an earlier time",
		Description: `VERSION is a name from "carbonfs history", a time such as "2030-06-30 09:40" (local unless it has
a zone), or a duration ago such as 20m. It undoes all later statements, in one write of tablestatus.
A restore is a version itself, so another restore undoes it. It also brings back a lost tablestatus.
To take back one statement and keep the later ones, use "carbonfs undo".
With a database as TABLE and a time as VERSION, it restores all its tables, or none if one refuses.`,
		Flags:  changeFlags(onceFlag("keep-loads", "leave later plain loads live, as they were loaded")),
		Action: withTable(3, 3, restore),
	}
}

func restore(o *opened) error {
	what, err := parseVersion(o.Args().Get(2), time.Now())
	if err != nil {
		return usagef(o.Context, "%w", err)
	}
	if what.KeepLoads = o.Bool("keep-loads"); o.namesFolder() {
		return restoreAll(o, what)
	}
	dir, err := o.table()
	if err != nil {
		return err
	}
	err = o.withGuardCurrent(func() error { return o.report(o.reaper.Restore(o.Context.Context, o.req, dir, what)) })
	if s, _ := o.survey(dir); err == nil && !o.req.DryRun && s != nil && s.Damaged { // Loads may have come after the version.
		say(o.App.ErrWriter, "carbonfs: %s", s.Frozen)
	}
	return err
}

func restoreAll(o *opened, what reaper.Restoring) error {
	if what.Name != "" {
		return usagef(o.Context, "%s is no table, and all its tables are restored to a time, such as 12h or \"2030-06-30 18:00\"; %q is none", o.Args().Get(1), what.Name)
	}
	o.args, what.At = o.args[:2], what.At.Truncate(time.Millisecond)
	// It comes first, since a run that is killed says nothing more.
	say(o.App.ErrWriter, "carbonfs: the time is %s; if this run does not finish, run it again with exactly that", journal.FormatTime(what.At))
	return o.withGuardCurrent(func() error {
		return o.report(o.reaper.RestoreAll(o.Context.Context, o.req, o.inventory(), what))
	})
}

// parseVersion takes what is neither a time nor a duration for a name, or for a version's path in a mount.
func parseVersion(text string, now time.Time) (reaper.Restoring, error) {
	text = versionName(text)
	at, err := parsePast(text, now)
	if errors.Is(err, errNotTime) {
		return reaper.Restoring{Name: text}, nil
	}
	return reaper.Restoring{At: at}, err
}
