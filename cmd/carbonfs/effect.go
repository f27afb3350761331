package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// effects are the ways in which a new policy moves a deadline.
var effects = [...]struct{ action, detail string }{
	{"due", "would become due now"}, {"sooner", "would become due sooner"}, {"longer", "would be kept longer"},
}

// effect has the bytes for each of effects.
type effect [len(effects)]int64

// countdown is what a policy decides about an entry of the trash.
type countdown struct {
	deadline time.Time
	// spared is set if the deadline does not apply, as under keep or paused.
	spared bool
	bytes  int64
}

func (e *effect) add(before, after countdown, now time.Time) {
	switch wasDue, isDue := !before.spared && !now.Before(before.deadline), !after.spared && !now.Before(after.deadline); {
	case wasDue && isDue, before.spared && after.spared:
	case isDue:
		e[0] += after.bytes
	case before.spared, !after.spared && after.deadline.Before(before.deadline):
		e[1] += after.bytes
	case after.spared, after.deadline.After(before.deadline):
		e[2] += before.bytes
	}
}

// withFile is a store as it would be with one file written.
type withFile struct {
	store.Store
	name string
	data []byte
}

func (s withFile) ReadFile(name string, limit int64) ([]byte, fs.FileInfo, error) {
	if name != s.name {
		return s.Store.ReadFile(name, limit)
	}
	info, err := s.Stat(s.Root())
	return s.data, info, err
}

// policyEffect says, for each table and trash below dir, how many bytes new settings there would move.
func (o *opened) policyEffect(dir string, settings journal.Policy) ([]reaper.Step, error) {
	name := path.Join(dir, journal.PolicyPath)
	data, _, err := o.w.Store.ReadFile(name, journal.MaxPolicyBytes)
	if err == nil || store.IsMissing(err) {
		data, err = journal.EditPolicy(data, settings)
	}
	if err != nil {
		return nil, err
	}
	now, opts := time.Now(), o.w.Options
	opts.Now = func() time.Time { return now }
	before, after := snapshot.New(o.w.Store, o.w.Locks, opts), snapshot.New(withFile{o.w.Store, name, data}, o.w.Locks, opts)
	compare := func(countdowns func(*snapshot.Warehouse, string) (map[any]countdown, error)) func(string) ([]reaper.Step, error) {
		return func(dir string) (steps []reaper.Step, _ error) {
			old, oldErr := countdowns(before, dir)
			next, nextErr := countdowns(after, dir)
			if err := errors.Join(oldErr, nextErr); err != nil {
				return nil, err
			}
			var e effect
			// A load that only one retention counts as dead is kept under the other.
			for key, c := range next {
				e.add(cmp.Or(old[key], countdown{spared: true}), c, now)
				delete(old, key)
			}
			for _, c := range old {
				e.add(c, countdown{spared: true}, now)
			}
			for i, bytes := range e {
				if bytes > 0 {
					steps = append(steps, reaper.Step{Table: o.w.Name(dir), Action: effects[i].action, Detail: effects[i].detail, Bytes: bytes})
				}
			}
			return steps, nil
		}
	}
	found := o.w.Discover(dir, nil)
	tables, tablesErr := eachOf(o, distinct(o.withIndexes(found.Tables)), compare(tableCountdowns))
	deleted, deletedErr := eachOf(o, found.Folders, compare(deletedCountdowns))
	return append(tables, deleted...), errors.Join(append(found.Errors, tablesErr, deletedErr)...)
}

func tableCountdowns(w *snapshot.Warehouse, dir string) (map[any]countdown, error) {
	t, err := w.Fresh(dir)
	if err != nil {
		return nil, err
	}
	s, all := w.Survey(t, snapshot.ForChange), map[any]countdown{}
	if s.Frozen != nil {
		return all, nil // Nothing in it is reaped.
	}
	leaks, _, _ := s.Leaks() // After an error none is reaped.
	for _, it := range slices.Concat(s.Items, leaks) {
		bytes, err := s.Size(it)
		if err != nil {
			return nil, fmt.Errorf("%s: the size of %s is unknown: %w", s.Name, it.Name, err)
		}
		all[it.Key] = countdown{it.Deadline, it.Kept || it.Paused || it.Endless(), bytes}
	}
	return all, nil
}

func deletedCountdowns(w *snapshot.Warehouse, folder string) (map[any]countdown, error) {
	deleted, err := w.Deleted(folder, snapshot.ForChange)
	all := map[any]countdown{}
	for _, d := range deleted {
		if d.Dir != "" && d.Flaw == nil {
			all[d.Home] = countdown{d.Deadline, d.Settings.Paused || d.Endless(), w.DeletedUsage(d).Trashed}
		}
	}
	return all, err
}

// sayEffect sums up the steps of policyEffect.
func (o *opened) sayEffect(steps []reaper.Step) {
	var parts []string
	for _, e := range effects {
		var bytes int64
		for _, step := range steps {
			if step.Action == e.action {
				bytes += step.Bytes
			}
		}
		parts = append(parts, snapshot.FormatBytes(bytes)+" "+e.detail)
	}
	say(o.App.Writer, "In all, %s, %s, and %s.", parts[0], parts[1], parts[2])
}
