package main

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"carbonfs/snapshot"
)

// statement is one line of the history of many tables.
type statement struct {
	Table string `json:"table"`
	snapshot.VersionRow
}

const actionDropTable = "drop-table"

// storeHistory lists the statements of all tables in a folder, in order of time.
func storeHistory(o *opened, since time.Time) error {
	found := o.inventory()
	var notices sync.Map
	all, err := eachOf(o, found.Tables, func(dir string) (rows []statement, _ error) {
		if changed, err := o.w.MayHaveChanged(dir, since); err != nil || !changed {
			return nil, err
		}
		v, err := o.w.Versions(dir)
		if err != nil {
			return nil, err
		}
		if notice := v.Notice(); notice != nil {
			notices.Store(dir, notice)
		}
		versions, err := v.Rows()
		for _, version := range versions {
			if !version.At.Before(since) {
				rows = append(rows, statement{v.Survey.Name, version})
			}
		}
		if v.Survey.Damaged && err == nil {
			err = v.Survey.Frozen
		}
		return rows, errors.Join(v.Damage, err)
	})
	dropped, droppedErr := o.w.DroppedSince(found, since)
	for _, d := range dropped {
		all = append(all, statement{o.w.Name(d.Origin()), dropRow(d, o.entryName(d))})
	}
	slices.SortStableFunc(all, func(a, b statement) int { return a.At.Compare(b.At) })
	err = errors.Join(append(found.Errors, err, droppedErr)...)
	o.bar.stop()
	for _, dir := range found.Tables {
		if notice, has := notices.Load(dir); has {
			say(o.App.ErrWriter, "carbonfs: %s", notice)
		}
	}
	for _, remark := range slices.Sorted(maps.Keys(o.unnoticed(found))) {
		say(o.App.ErrWriter, "carbonfs: %s", remark)
	}
	if o.Bool("json") {
		return errors.Join(err, o.printJSON(all))
	}
	if len(all) == 0 {
		say(o.App.Writer, "No statement is known in %s%s.", counted(len(found.Tables), "table"), sinceText(since))
		return err
	}
	rows := [][]string{{"TABLE", "VERSION", "WHAT", "ADDED", "REMOVED", "PARTITIONS", "LEFT"}}
	for _, s := range all {
		rows = append(rows, []string{s.Table, s.Version, whatText(s.VersionRow), formatCount(s.RowsAdded), formatCount(s.RowsRemoved), firstFew(s.Partitions), timeLeft(s.VersionRow)})
	}
	alignRight(rows, 3, 4)
	defer o.sayRenamed(column(all, func(s statement) string { return s.Table }))
	return errors.Join(err, o.printTable(rows))
}

func sinceText(since time.Time) string {
	if since.IsZero() {
		return ""
	}
	return " since " + since.UTC().Format(time.RFC3339)
}

// dropRow shows a table in the trash among the statements. For one that vanished, the time is when the guard noticed.
func dropRow(d *snapshot.DeletedTable, entry string) snapshot.VersionRow {
	at := d.Manifest.At.UTC()
	row := snapshot.VersionRow{
		Version: snapshot.VersionName(at, actionDropTable), At: at, Action: actionDropTable, What: "dropped, and in the trash as " + entry,
		Added: []string{}, Retired: []string{}, Certain: true, Whole: true, Held: d.Endless(), Reason: "`carbonfs recall` brings a table back",
	}
	if !row.Held {
		row.ExpiresAt = new(d.Deadline.UTC().Truncate(time.Second))
	}
	return row
}
