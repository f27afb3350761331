package main

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name: "status", ArgsUsage: "STORE [TABLE…]", Usage: "Show the live, trashed, held, overdue and leaked bytes of each table",
		Description: `Tables come in the order of what can be freed. Trashed bytes include the held and the overdue
ones. Leaked bytes are other files with a countdown: the engines' leaks, and those that only earlier versions need.
The last lines say whether a reaper is running, and where.`,
		Flags: storeFlags(jsonFlag(),
			onceFlag("check", "exit 1 also if someone should be paged: the alarm has gone off, rows are at risk, MSCK REPAIR TABLE is needed, anything is overdue for too long, a shield or hold is not in force and no reaper runs, the guard is behind or failing, or there is no table"),
			durationFlag("", "max-overdue", "30m", "with --check, how long an entry may be overdue or the guard behind, as a `DURATION`")),
		Action: withStore(1, -1, status),
	}
}

func (o *opened) usages(found snapshot.Inventory, withLeaks bool) ([]snapshot.Usage, error) {
	tables, tablesErr := eachOf(o, found.Tables, func(dir string) ([]snapshot.Usage, error) {
		s, err := o.survey(dir)
		if err != nil {
			return nil, err
		}
		return []snapshot.Usage{s.Usage(withLeaks)}, nil
	})
	deleted, deletedErr := eachOf(o, found.Folders, func(folder string) (usages []snapshot.Usage, err error) {
		all, err := o.w.Deleted(folder, snapshot.ForDisplay)
		for _, d := range all {
			if d.Dir != "" || d.Flaw != nil {
				usages = append(usages, o.w.DeletedUsage(d))
			}
		}
		return usages, err
	})
	return append(tables, deleted...), errors.Join(append(found.Errors, tablesErr, deletedErr)...)
}

// tableStatus is one element of the JSON.
type tableStatus struct {
	snapshot.Usage
	// Reaper says where the table's reaper runs, if one does.
	Reaper string `json:"reaper,omitempty"`
}

func status(o *opened) error {
	found := o.inventory()
	usages, err := o.usages(found, true)
	slices.SortStableFunc(usages, func(a, b snapshot.Usage) int { return cmp.Compare(freeable(b), freeable(a)) })
	holders, holdersErr := o.reaper.Holders(slices.Concat(found.Tables, found.Folders))
	errs, total, all, unreaped := append(o.checkGuards(found, usages), err), snapshot.Usage{Table: "TOTAL"}, []tableStatus{}, 0
	if o.Bool("check") && len(usages) == 0 && err == nil {
		errs = append(errs, fmt.Errorf("%s holds no CarbonData table; check the path, and that its disk is mounted", o.w.Store.URL(o.w.Store.Root())))
	}
	for _, u := range usages {
		t := tableStatus{Usage: u}
		if i := slices.IndexFunc(holders, func(h reaper.Holder) bool { return h.Covers(path.Join(o.w.Store.Root(), u.Table)) }); i >= 0 {
			t.Reaper = describeHolder(holders[i])
		} else {
			unreaped++
		}
		if total.Add(u); u.Problem != "" {
			errs = append(errs, errors.New(u.Problem))
		}
		if all = append(all, t); o.Bool("check") {
			errs = append(errs, o.reasonsToPage(t)...)
		}
	}
	for _, link := range found.Links {
		all = append(all, tableStatus{Usage: snapshot.Usage{Table: o.w.Name(link), ReadOnly: o.w.Name(link) + ": " + snapshot.LinkDetail}})
	}
	if o.Bool("json") {
		return errors.Join(append(errs, o.printJSON(all))...)
	}
	rows := [][]string{{"TABLE", "SEGMENTS", "LIVE", "TRASHED", "HELD", "OVERDUE", "LEAKED", "NOTE"}}
	for _, t := range all {
		rows = append(rows, usageRow(t.Usage))
	}
	if len(all) > 1 {
		rows = append(rows, usageRow(total))
	}
	errs = append(errs, o.printTable(withGuardColumns(rows, all)))
	o.sayReapers(holders, holdersErr, unreaped)
	return errors.Join(errs...)
}

func (o *opened) reasonsToPage(t tableStatus) (reasons []error) {
	for _, text := range []string{t.Damage, t.Alarm, t.Metastore} {
		if text != "" {
			reasons = append(reasons, errors.New(text))
		}
	}
	if late := time.Since(t.OverdueSince); !t.OverdueSince.IsZero() && late > durationOf(o.Context, "max-overdue") {
		reasons = append(reasons, fmt.Errorf("%s: %s has been overdue for %s; check that a reaper runs, and see `carbonfs reap --dry-run`",
			t.Table, snapshot.FormatBytes(t.Overdue), journal.FormatDuration(late)))
	}
	if t.Exposed > 0 && t.Reaper == "" {
		reasons = append(reasons, fmt.Errorf("%s: a shield or hold is not in force on %s, and no reaper runs, so an engine's cleanup can delete from the trash; start one, or run `carbonfs reap`",
			t.Table, counted(t.Exposed, "segment")))
	}
	return reasons
}

func describeHolder(h reaper.Holder) string {
	if h.PID == 0 {
		return "a process that does not say where it is"
	}
	return fmt.Sprintf("%s, process %d, since %s", h.By, h.PID, h.Since.Format(time.RFC3339))
}

func (o *opened) sayReapers(holders []reaper.Holder, unknown error, unreaped int) {
	for _, h := range holders {
		say(o.App.Writer, "A reaper is running on %s: %s.", strings.Join(column(h.Dirs, o.w.Store.URL), " "), describeHolder(h))
	}
	switch {
	case unknown != nil && unreaped > 0:
		say(o.App.Writer, "Whether a reaper is running on %s is unknown: %v.", counted(unreaped, "table"), unknown)
	case len(holders) == 0:
		say(o.App.Writer, "No reaper is running. Start one with `carbonfs mount` or `carbonfs reap --watch`.")
	case unreaped > 0:
		say(o.App.Writer, "No reaper is running on the other %s.", counted(unreaped, "table"))
	}
}

func freeable(u snapshot.Usage) int64 { return u.Trashed - u.Held + u.Leaked }

func usageRow(u snapshot.Usage) []string {
	note := "-"
	switch {
	case u.Problem != "" || u.Damage != "":
		note = "damaged"
	case u.Alarm != "":
		note = "ALARM: " + strings.TrimPrefix(u.Alarm, u.Table+": ")
	case u.ReadOnly != "":
		note = strings.TrimPrefix(u.ReadOnly, u.Table+": ")
	case u.Metastore != "":
		note = "the metastore may lack a partition; see `carbonfs check`"
	case u.Exposed > 0:
		note = "a shield or hold is not in force on " + counted(u.Exposed, "segment")
	case u.Unrecorded > 0:
		note = snapshot.FormatBytes(u.Unrecorded) + " is parked with no record; see `carbonfs check`"
	case u.Paused:
		note = "paused"
	}
	if u.SQLName != "" {
		note = strings.TrimSuffix("renamed to "+u.SQLName+"; "+note, "; -")
	}
	size := snapshot.FormatBytes
	return []string{u.Table, strconv.Itoa(u.LiveSegments), size(u.Live), size(u.Trashed), size(u.Held), size(u.Overdue), size(u.Leaked), note}
}
