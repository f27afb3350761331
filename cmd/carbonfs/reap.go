package main

import (
	"context"
	"errors"
	"slices"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/urfave/cli/v2"

	"carbonfs/reaper"
	"carbonfs/snapshot"
)

func reapCommand() *cli.Command {
	return &cli.Command{
		Name: "reap", ArgsUsage: "STORE [TABLE…]", Usage: "Delete what has expired, and rewrite tablestatus",
		Description: `It makes one pass, with no start-up delay. A table that is locked or damaged is reported,
and the others are still done. With --watch it keeps reaping, as a mount does.`,
		Flags:  append(changeFlags(switchFlag("", "watch", "keep running, and reap as deadlines pass")), loopFlags()...),
		Action: withStore(1, -1, reap),
	}
}

func reap(o *opened) error {
	switch {
	case o.Bool("watch") && o.req.DryRun:
		return usagef(o.Context, "--dry-run plans one pass, so it cannot go with --watch")
	case o.Bool("watch"):
		return watch(o)
	case durationOf(o.Context, "startup-delay") > 0:
		return usagef(o.Context, "--startup-delay needs --watch, since one pass deletes at once")
	}
	return o.report(o.reapOnce(o.inventory()))
}

func (o *opened) reapOnce(found snapshot.Inventory) ([]reaper.Step, error) {
	steps, tablesErr := eachOf(o, found.Tables, func(dir string) ([]reaper.Step, error) { return o.reaper.Reap(o.Context.Context, o.req, dir) })
	more, foldersErr := eachOf(o, found.Folders, func(dir string) ([]reaper.Step, error) { return o.reaper.ReapFolder(o.Context.Context, o.req, dir) })
	scope, _ := o.dirs() // The inventory has that error.
	guarded, guardsErr := eachOf(o, found.Guards, func(dir string) ([]reaper.Step, error) {
		return o.reaper.ReapGuard(o.Context.Context, o.req, dir, scope)
	})
	return slices.Concat(steps, more, guarded), errors.Join(append(found.Errors, tablesErr, foldersErr, guardsErr)...)
}

func watch(o *opened) error {
	dirs, err := o.dirs()
	if err != nil {
		return err
	}
	loop := o.newLoop(dirs)
	stopMetrics, err := o.serveMetrics(loop)
	if err != nil {
		return err
	}
	defer stopMetrics()
	o.notify(daemon.SdNotifyReady)
	context.AfterFunc(o.Context.Context, func() { o.notify(daemon.SdNotifyStopping) })
	go func() { o.log.Info(o.outlook(o.inventory())) }()
	loop.Run(o.Context.Context)
	return nil
}

func (o *opened) newLoop(dirs []string) *reaper.Loop {
	return o.reaper.NewLoop(o.req.By, dirs, durationOf(o.Context, "sweep"), o.String("metrics-addr") != "")
}

// notify tells systemd, if that started us.
func (o *opened) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		o.log.Warn("cannot notify systemd", "error", err)
	}
}
