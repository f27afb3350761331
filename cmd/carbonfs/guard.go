package main

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// named returns the folders that the TABLE argument may mean, or else the store's root.
func (o *opened) named() []string {
	if o.NArg() < 2 {
		return []string{o.w.Store.Root()}
	}
	dirs, _ := o.w.Spellings(strings.Replace(o.inStore(o.Args().Get(1)), snapshot.TrashName+"/", "", 1)) // The command reports a bad name.
	if i := slices.IndexFunc(dirs, func(dir string) bool { _, err := o.w.Store.Stat(dir); return err == nil }); i >= 0 {
		return dirs[i : i+1]
	}
	return dirs
}

// withGuardCurrent runs a change between two looks by the guard. So the change
// knows of all that has vanished, and is covered itself, even if no reaper runs.
func (o *opened) withGuardCurrent(change func() error) error {
	look := func() {
		dirs := o.named()
		if o.NArg() < 2 {
			dirs = o.w.Discover(dirs[0], nil).Guards
		}
		seen := map[*snapshot.Guard]bool{nil: true}
		for _, dir := range dirs {
			guard, _ := o.w.GuardOf(dir, snapshot.ForDisplay) // The change reports a bad policy.
			if seen[guard] {
				continue
			}
			seen[guard] = true
			// The first pass makes the guard, as the account that is to keep it.
			if _, err := o.w.Store.Stat(guard.Dir()); err != nil {
				continue
			}
			if _, err := o.reaper.UpdateGuard(o.Context.Context, o.req, dir); err != nil && !errors.Is(err, fs.ErrPermission) {
				o.log.Warn("the guard may be behind", "error", err)
			}
		}
	}
	look()
	defer look()
	return change()
}

// recallFromGuard takes a TABLE argument that names no deleted table: a live one
// whose files have vanished, or a folder whose tables have. It returns no steps for any other.
func recallFromGuard(o *opened) (steps []reaper.Step, err error) {
	if dir, err := o.table(); err == nil {
		return o.reaper.Repair(o.Context.Context, o.req, dir)
	}
	if named, _ := o.deletedNamed(o.Args().Get(1)); len(named) > 0 { // The caller reports that.
		return nil, nil
	}
	var chosen []*snapshot.DeletedTable
	byOrigin := map[string][]*snapshot.DeletedTable{}
	for _, d := range o.vanishedBelow(o.named()) {
		byOrigin[d.Origin()] = append(byOrigin[d.Origin()], d)
	}
	for _, origin := range slices.Sorted(maps.Keys(byOrigin)) {
		all := snapshot.DeletedNamed(byOrigin[origin], path.Base(origin))
		if _, err := o.w.Store.Stat(origin); err != nil {
			chosen, all = append(chosen, all[0]), all[1:]
		}
		for _, d := range all {
			say(o.App.ErrWriter, "carbonfs: %s stays in the trash, as its name is taken; recall it by that name, with --as", o.entryName(d))
		}
	}
	return o.reaper.RecallTables(o.Context.Context, o.req, chosen, o.Bool("expired"))
}

// vanishedBelow returns the tables that have vanished from below some folders, which may be gone too. The newest come first.
func (o *opened) vanishedBelow(dirs []string) []*snapshot.DeletedTable {
	var homes []string
	for _, dir := range dirs {
		guard, _ := o.w.GuardOf(dir, snapshot.ForDisplay) // `status` reports these.
		if guard == nil {
			continue
		}
		all, _ := o.w.Vanished(guard, snapshot.ForDisplay)
		for _, d := range all {
			if d.Flaw == nil && strings.HasPrefix(d.Origin(), dir+"/") {
				homes = append(homes, d.Home)
			}
		}
	}
	return slices.DeleteFunc(o.w.DeletedIn(homes, snapshot.ForDisplay), func(d *snapshot.DeletedTable) bool { return d.Dir == "" })
}

// unnoticed returns a message for each guarded table that has left its place since the guard's last pass, and since when at least.
func (o *opened) unnoticed(found snapshot.Inventory) map[string]time.Time {
	gone := map[string]time.Time{}
	for _, folder := range found.Guards {
		guard := o.w.GuardIn(folder)
		covered, _ := guard.List(guard.CoveredDir()) // Each table's coverage reports that.
		for _, t := range covered {
			if t.GuardRecord == nil || strings.HasSuffix(t.Home, snapshot.ClaimedSuffix) {
				continue
			}
			_, isListed := slices.BinarySearch(found.Tables, t.Dir())
			if _, inStore := store.Within(o.w.Store.Root(), t.Dir()); isListed || !inStore || o.NArg() > 1 {
				continue
			}
			for dir := t.Dir(); dir != "/"; dir = path.Dir(dir) {
				info, err := o.w.Store.Stat(dir)
				if err == nil && dir != t.Dir() {
					gone[o.w.Name(t.Origin())+" has left its place since the guard's last pass; if it was dropped, `carbonfs recall` brings it back, and the next pass lists it in the trash"] = info.ModTime()
				}
				if !store.IsMissing(err) {
					break
				}
			}
		}
	}
	return gone
}

// guardColumns gives the GUARD and KEPT cells of a table's status.
func guardColumns(u snapshot.Usage) []string {
	c := u.Guard
	if c == nil {
		return []string{"", ""}
	}
	state := "current"
	switch {
	case c.Vanished:
		state = "vanished"
	case c.Problem != "":
		state = "failing"
	case c.CoveredAt.IsZero():
		state = "not yet"
	case !c.BehindSince.IsZero():
		state = "up to " + c.CoveredAt.UTC().Format(time.RFC3339)
	}
	return []string{state, snapshot.FormatBytes(c.Kept)}
}

// withGuardColumns adds the guard's columns before the last, if any table is guarded. rows has a header, and may end in a total.
func withGuardColumns(rows [][]string, tables []tableStatus) [][]string {
	if !slices.ContainsFunc(tables, func(u tableStatus) bool { return u.Guard != nil }) {
		return rows
	}
	var kept int64
	for i, row := range rows {
		cells := []string{"GUARD", "KEPT"}
		if i > len(tables) {
			cells = []string{"", snapshot.FormatBytes(kept)}
		} else if i > 0 {
			if cells = guardColumns(tables[i-1].Usage); tables[i-1].Guard != nil {
				kept += tables[i-1].Guard.Kept
			}
		}
		rows[i] = slices.Insert(row, len(row)-1, cells...)
	}
	return rows
}

// checkGuards says what is wrong with the guards. With --check that is an error, and otherwise a remark.
func (o *opened) checkGuards(found snapshot.Inventory, usages []snapshot.Usage) (errs []error) {
	limit := durationOf(o.Context, "max-overdue")
	var remarks []string
	for _, u := range usages {
		switch c := u.Guard; {
		case c == nil:
		case c.Problem != "":
			errs = append(errs, errors.New(c.Problem))
		case !c.BehindSince.IsZero() && time.Since(c.BehindSince) > limit:
			errs = append(errs, fmt.Errorf("%s: the guard has been behind for %s; check that a reaper runs", u.Table, journal.FormatDuration(time.Since(c.BehindSince))))
		}
	}
	for message, since := range o.unnoticed(found) {
		if time.Since(since) > limit {
			errs = append(errs, errors.New(message))
		} else {
			remarks = append(remarks, message)
		}
	}
	for _, folder := range found.Guards {
		remarks = append(remarks, o.pinRemarks(o.w.GuardIn(folder), usages)...)
	}
	if !o.Bool("check") {
		for _, err := range errs {
			remarks = append(remarks, err.Error())
		}
		errs = nil
	}
	o.bar.stop()
	for _, remark := range slices.Sorted(slices.Values(remarks)) {
		say(o.App.ErrWriter, "carbonfs: %s", remark)
	}
	return errs
}

// confirmUnguard asks first if a change of policy would give up what only the guard has.
func (o *opened) confirmUnguard(dir string, settings journal.Policy) error {
	if _, isSet := settings[journal.Guard]; !isSet || o.Bool("yes") || o.req.DryRun {
		return nil
	}
	plan := o.req
	plan.DryRun = true
	steps, err := o.reaper.SetPolicy(o.Context.Context, plan, dir, settings)
	switch {
	case errors.Is(err, snapshot.ErrUnsafe):
		return err
	case err != nil:
		return fmt.Errorf("%w; nothing was changed, since it is not known what the guard would give up; add --yes to go on all the same", err)
	case !slices.ContainsFunc(steps, func(step reaper.Step) bool { return step.Alarm }):
		return nil
	}
	return o.confirm(steps, "There is no recall of these after this.")
}
