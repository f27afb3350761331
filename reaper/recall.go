package reaper

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Find returns the keys of the items in a table's trash that users mean by
// names. Changes take keys, so that they cannot hit a later segment of that id.
func (r *Reaper) Find(dir string, names []string) ([]journal.Key, error) {
	t, err := r.w.Fresh(dir)
	if err != nil {
		return nil, err
	}
	s := r.w.Survey(t, snapshot.ForDisplay)
	if s.Damaged {
		return nil, s.Frozen
	}
	keys := make([]journal.Key, len(names))
	for i, name := range names {
		it := s.Named(name)
		if it == nil {
			// The name may be from a mount, whose start-up delay gives other deadlines.
			if it = s.Named(snapshot.PlainName(name)); it != nil && slices.ContainsFunc(s.Items, func(o *snapshot.Item) bool { return o != it && o.Key.ID == it.Key.ID }) {
				return nil, refuse(ErrNotFound, "%s: the trash has several segments %s, and none is named %s; `carbonfs trash --json` gives their names", s.Name, it.Key.ID, name)
			}
		}
		if it == nil {
			return nil, notInTrash(s, segmentID(name))
		}
		keys[i] = it.Key
	}
	return keys, nil
}

func segmentID(name string) string {
	if id, ok := carbon.SegmentID(snapshot.PlainName(name)); ok {
		return id
	}
	return name
}

func notInTrash(s *snapshot.Survey, id string) error {
	switch e := s.ByID(id); {
	case e != nil && e.Status.Live():
		return refuse(ErrNotFound, "%s: segment %s is live, not in the trash", s.Name, id)
	case e != nil && e.Invisible:
		return refuse(ErrNotFound, "%s: segment %s has been claimed or reaped, and is past recall", s.Name, id)
	case e != nil && e.Status.Loading():
		return refuse(snapshot.ErrUnsafe, "%s: the load of segment %s never finished, or is still running; a dead load enters the trash after a retention", s.Name, id)
	}
	return refuse(ErrNotFound, "%s: the trash has no segment %s; `carbonfs trash` lists what it has", s.Name, id)
}

func items(s *snapshot.Survey, keys []journal.Key) ([]*snapshot.Item, error) {
	found := make([]*snapshot.Item, 0, len(keys))
	seen := map[journal.Key]bool{}
	for _, key := range keys {
		if s.Item(key) == nil {
			return nil, notInTrash(s, key.ID)
		}
		if !seen[key] {
			seen[key], found = true, append(found, s.Item(key))
		}
	}
	return found, nil
}

// Recall makes segments live again, and deletes the live ones named in replace,
// all in one write of tablestatus or not at all.
func (r *Reaper) Recall(ctx context.Context, req Request, dir string, keys []journal.Key, replace []string) ([]Step, error) {
	return r.changeRows(ctx, req, dir, rowLocks, func(s *snapshot.Survey) (*rowChange, error) {
		change, err := decideRecall(s, keys)
		if err != nil {
			return nil, err
		}
		if change.delete, err = deletable(s, replace); err != nil {
			return nil, err
		}
		for _, e := range change.delete {
			if slices.Contains(change.merge, e) || slices.ContainsFunc(change.park, func(u snapshot.Undone) bool { return u.Merged.ID == e.ID }) {
				return nil, refuse(snapshot.ErrUnsafe, "%s: the recall retires %s anyway; leave it out of --replace", s.Name, e.ID)
			}
		}
		if len(change.delete) > 0 {
			if err := describeReplacement(s, change); err != nil {
				return nil, err
			}
		}
		for _, e := range s.Entries {
			if e.Status == carbon.OverwriteInProgress && s.IsRunning(e) {
				return nil, refuse(ErrBusy, "%s: an INSERT OVERWRITE is running as segment %s; try again when it has finished", s.Name, e.ID)
			}
		}
		return change, nil
	})
}

// describeReplacement says where a recall with --replace does not undo an overwrite whole.
func describeReplacement(s *snapshot.Survey, change *rowChange) error {
	var ids []string
	var lost string
	for _, e := range change.delete {
		partly, err := s.PartlyOverwrittenBy(e)
		if err != nil {
			return err
		}
		if ids = append(ids, e.ID); partly != "" {
			lost = "; the rows that live segment " + partly + " had in those partitions do not come back"
		}
	}
	change.detail = "replaces " + strings.Join(ids, " ") + lost
	// What an overwrite retired no longer joins the new rows.
	maps.DeleteFunc(change.warnings, func(it *snapshot.Item, _ string) bool { return it.Entry.RetiredAt == 0 })
	return nil
}

// decideRecall joins the verdicts on several items. Compactions that they share are undone once.
func decideRecall(s *snapshot.Survey, keys []journal.Key) (*rowChange, error) {
	wanted, err := items(s, keys)
	if err != nil {
		return nil, err
	}
	change := &rowChange{warnings: map[*snapshot.Item]string{}}
	undone, returning := map[string]bool{}, map[*snapshot.Item]bool{}
	for _, it := range wanted {
		recall, err := s.Verdict(it)
		if err != nil {
			return nil, fmt.Errorf("segment %s cannot be recalled: %w", it.Key.ID, err)
		}
		if it.Park != nil && len(wanted) > 1 {
			return nil, refuse(snapshot.ErrUnsafe, "%s: parked segment %s must be recalled by itself", s.Name, it.Key.ID)
		}
		if len(wanted) == 1 {
			change.detail = strings.TrimSuffix(recall.String(), recall.Warning())
		}
		change.warnings[it] = recall.Warning()
		if undone[it.Entry.MergedInto] {
			continue
		}
		change.merge = recall.Merge
		for _, u := range recall.Undone() {
			if !undone[u.Merged.ID] {
				undone[u.Merged.ID], change.park = true, append(change.park, u)
			}
		}
		for back := range recall.Returning {
			returning[back] = true
		}
	}
	loads, paths := map[int64]string{}, map[string]string{}
	for _, it := range s.Items {
		if !returning[it] || undone[it.Key.ID] {
			continue
		}
		for _, other := range []string{loads[carbon.LoadNumber(it.Key.ID)], paths[it.Entry.Path]} {
			if other != "" {
				return nil, refuse(snapshot.ErrUnsafe, "%s: segments %s and %s have the same rows; recall only one of them", s.Name, other, it.Key.ID)
			}
		}
		if loads[carbon.LoadNumber(it.Key.ID)] = it.Key.ID; it.Entry.Path != "" {
			paths[it.Entry.Path] = it.Key.ID
		}
		change.revive = append(change.revive, it)
	}
	return change, nil
}

// Delete moves live segments to the trash, as the engine's DELETE FROM TABLE … WHERE SEGMENT.ID IN does.
func (r *Reaper) Delete(ctx context.Context, req Request, dir string, names []string) ([]Step, error) {
	return r.changeRows(ctx, req, dir, cleanLocks, func(s *snapshot.Survey) (*rowChange, error) {
		if err := s.CheckIndependent(); err != nil {
			return nil, fmt.Errorf("no segment can be deleted: %w", err)
		}
		entries, err := deletable(s, names)
		return &rowChange{delete: entries}, err
	})
}

func deletable(s *snapshot.Survey, names []string) ([]*carbon.Entry, error) {
	var entries []*carbon.Entry
	for _, name := range names {
		switch e := s.ByID(segmentID(name)); {
		case e == nil:
			return nil, refuse(ErrNotFound, "%s: %s has no segment %s", s.Name, carbon.StatusFile, name)
		case e.Status.Loading():
			return nil, refuse(ErrBusy, "%s: segment %s is being loaded; try again when that has finished", s.Name, e.ID)
		case e.Status == carbon.Streaming:
			return nil, refuse(ErrBusy, "%s: segment %s is being streamed to; run ALTER TABLE … FINISH STREAMING first", s.Name, e.ID)
		case !e.Status.Live():
			return nil, refuse(snapshot.ErrUnsafe, "%s: segment %s is not live, but %s", s.Name, e.ID, s.Unmarked(e).Status)
		case !slices.Contains(entries, e):
			entries = append(entries, e)
		}
	}
	return entries, nil
}
