package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
)

func historyCommand() *cli.Command {
	return &cli.Command{
		Name: "history", ArgsUsage: "STORE [TABLE]", Usage: "List the statements that changed a table, a database or the whole store",
		Description: `It works on a store that carbonfs has never seen. ADDED and REMOVED count the statement's rows, and
ROWS the table's. LEFT is the time until the first of a version's files is reaped. A version that
the metadata does not prove is marked uncertain, and can be neither restored nor undone.
Without a TABLE, or with a database, it lists all tables in order of time, and those that were dropped.`,
		Flags:  storeFlags(jsonFlag(), &cli.StringFlag{Name: "since", Usage: "list only the statements from `TIME` on, such as 12h or \"2030-06-30 18:00\""}),
		Action: withTable(1, 2, history),
	}
}

// versions reads the history of the TABLE argument.
func (o *opened) versions() (*snapshot.Versions, error) {
	dir, err := o.table()
	if err != nil {
		return nil, err
	}
	return o.w.Versions(dir)
}

// namesFolder reports whether the TABLE argument is left out, or names a folder of tables.
func (o *opened) namesFolder() bool {
	if o.NArg() < 2 {
		return true
	}
	_, isTable, err := o.resolve(o.Args().Get(1))
	return err == nil && !isTable
}

func history(o *opened) (err error) {
	var since time.Time
	if o.IsSet("since") {
		if since, err = parsePast(o.String("since"), time.Now()); err != nil {
			return usagef(o.Context, "--since: %w", err)
		}
	}
	if o.namesFolder() {
		return storeHistory(o, since)
	}
	v, err := o.versions()
	if err != nil {
		return err
	}
	if notice := v.Notice(); notice != nil {
		say(o.App.ErrWriter, "carbonfs: %s", notice)
	}
	damage := v.Damage // A large table's survey is let go of before its rows are printed.
	versions, err := v.Rows()
	var before *int64
	if len(versions) > 0 && versions[0].Action == "load" && slices.Equal(versions[0].Added, []string{"0"}) {
		before = new(int64)
	}
	for len(versions) > 0 && versions[0].At.Before(since) {
		before, versions = versions[0].Rows, versions[1:]
	}
	switch {
	case err != nil:
		return err
	case o.Bool("json"):
		return errors.Join(damage, o.printJSON(versions))
	case len(versions) == 0 && !since.IsZero():
		say(o.App.Writer, "The table has had no statement%s.", sinceText(since))
		return damage
	case len(versions) == 0:
		say(o.App.Writer, "The table has no versions yet.")
		return damage
	}
	rows := [][]string{{"VERSION", "WHAT", "ADDED", "REMOVED", "ROWS", "CHANGE", "PARTITIONS", "LEFT"}}
	for _, version := range versions {
		rows = append(rows, []string{
			version.Version, whatText(version), formatCount(version.RowsAdded), formatCount(version.RowsRemoved),
			formatCount(version.Rows), formatChange(before, version.Rows), firstFew(version.Partitions), timeLeft(version),
		})
		before = version.Rows
	}
	alignRight(rows, 2, 3, 4, 5)
	if !slices.ContainsFunc(versions, func(v snapshot.VersionRow) bool { return len(v.Partitions) > 0 }) {
		for i := range rows {
			rows[i] = slices.Delete(rows[i], 6, 7)
		}
	}
	err = o.printTable(rows)
	o.explainVersions(versions)
	return errors.Join(damage, err)
}

func whatText(v snapshot.VersionRow) string {
	if v.UndoneBy != "" {
		return v.What + " (undone)"
	}
	return v.What
}

func formatCount(rows *int64) string {
	if rows == nil {
		return "?"
	}
	return humanize.Comma(*rows)
}

func formatChange(before, after *int64) string {
	switch {
	case before == nil || after == nil:
		return "?"
	case *after > *before:
		return "+" + humanize.Comma(*after-*before)
	}
	return humanize.Comma(*after - *before)
}

func timeLeft(v snapshot.VersionRow) string {
	switch {
	case v.Current:
		return "current"
	case !v.Certain:
		return "uncertain"
	case !v.Whole:
		return "incomplete"
	case v.Held:
		return "held"
	case v.ExpiresAt == nil:
		return "no deadline"
	}
	left := time.Until(*v.ExpiresAt)
	if left <= 0 {
		return "due"
	}
	if left > 10*time.Minute {
		left = left.Truncate(time.Minute)
	}
	return journal.FormatDuration(left)
}

// explainVersions gives each reason once, on standard error, so that the last line of the output is the newest version.
func (o *opened) explainVersions(versions []snapshot.VersionRow) {
	const most = 10
	said := map[string]bool{"": true}
	for i := len(versions) - 1; i >= 0 && len(said) <= most; i-- {
		if v := versions[i]; !said[v.Reason] {
			said[v.Reason] = true
			say(o.App.ErrWriter, "carbonfs: %s cannot be restored: %s", v.Version, v.Reason)
		}
	}
}

// alignRight pads columns of numbers on the left.
func alignRight(rows [][]string, columns ...int) {
	for _, column := range columns {
		width := 0
		for _, row := range rows {
			width = max(width, len(row[column]))
		}
		for _, row := range rows {
			row[column] = fmt.Sprintf("%*s", width, row[column])
		}
	}
}

func segmentsCommand() *cli.Command {
	return &cli.Command{
		Name: "segments", ArgsUsage: "STORE TABLE", Usage: "List a table's live and retired segments, and what replaced each",
		Description: "The status is the true one, also where a hold shows engines another. ROWS leaves out deleted rows.",
		Flags:       storeFlags(jsonFlag()),
		Action:      withTable(2, 2, segments),
	}
}

func segments(o *opened) error {
	v, err := o.versions()
	if err != nil {
		return err
	}
	all := v.Segments()
	if o.Bool("json") {
		return errors.Join(v.Damage, o.printJSON(all))
	}
	when := func(at *time.Time) string {
		if at == nil {
			return ""
		}
		return at.Format(time.RFC3339)
	}
	rows := [][]string{{"SEGMENT", "STATUS", "ROWS", "SIZE", "LOADED", "RETIRED", "REPLACED BY", "PARTITIONS"}}
	for _, s := range all {
		retired := when(s.RetiredAt)
		if retired == "" && !s.Live {
			retired = "?"
		}
		rows = append(rows, []string{s.Segment, s.Status, formatCount(s.Rows), snapshot.FormatBytes(s.Bytes), when(s.LoadedAt), retired, firstFew(s.ReplacedBy), firstFew(s.Partitions)})
	}
	alignRight(rows, 2)
	return errors.Join(v.Damage, o.printTable(rows))
}

func firstFew(names []string) string {
	const few = 4
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], " "), len(names)-few)
	}
	return strings.Join(names, " ")
}
