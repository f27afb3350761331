package versions

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// TakenBack returns, for each statement from an index on that is no longer in force, the restore or the undo that took it back.
func (h *History) TakenBack(from int) map[*Version]*Version {
	by, undos, recalled := map[*Version]*Version{}, map[int64]*Version{}, map[journal.Key]int64{}
	// While we pass the statements that a restore went back across, kept has the segments that it left live.
	var restore *Version
	var kept state
	for i := len(h.Versions) - 1; i >= from; i-- {
		v := &h.Versions[i]
		if restore != nil && v.At <= restore.Restored {
			restore = nil
		}
		taker, load := undos[v.At], v.loaded()
		if restore != nil && (load == nil || !sameSegment(load, kept[load.ID])) {
			taker = cmp.Or(taker, restore)
		}
		if taker != nil && (load == nil || recalled[journal.KeyOf(load)] < taker.At) {
			by[v] = taker
		}
		switch {
		case restore != nil:
		case v.Action == Restore:
			restore, kept = v, stateAfter(h.Versions[:i+1])
		case v.Action == Recall:
			for _, e := range v.Put {
				recalled[journal.KeyOf(e)] = max(recalled[journal.KeyOf(e)], v.At)
			}
		case v.Undo != nil:
			for _, at := range v.Undo.Of {
				undos[at] = cmp.Or(undos[at], v)
			}
		}
	}
	return by
}

func (h *History) recalledAfter(e *carbon.Entry, at int64) bool {
	return slices.ContainsFunc(h.Versions, func(v Version) bool {
		return v.At > at && v.Action == Recall && slices.ContainsFunc(v.Put, func(put *carbon.Entry) bool { return sameSegment(put, e) })
	})
}

// loaded returns the segment that a plain load wrote, or nil for any other statement.
func (v *Version) loaded() *carbon.Entry {
	if i := slices.IndexFunc(v.Put, func(e *carbon.Entry) bool { return hasID(v.Added, e.ID) }); v.Action == Load && i >= 0 {
		return v.Put[i]
	}
	return nil
}

// shot is one segment in one version. Its entry is nil if it was not live.
type shot struct {
	entry     *carbon.Entry
	deletions []carbon.Deletion
}

// change is what a statement did under one id.
type change struct{ before, after shot }

// ends reports whether the segment that was live before is live no more.
func (c change) ends() bool {
	return c.before.entry != nil && !sameSegment(c.before.entry, c.after.entry)
}

// begins reports whether a segment has become live.
func (c change) begins() bool {
	return c.after.entry != nil && !sameSegment(c.before.entry, c.after.entry)
}

// step is one statement, with what it changed.
type step struct {
	*Version
	changes []change
	// unknown is set if the version before it, or its own, is uncertain or gone. Its changes may
	// then be those of several statements, back to the version base, or be left to a later step.
	unknown error
	base    *Version
}

// steps returns one step for each version from an index on, and the deletions in force after the last.
func (h *History) steps(from int, meter Meter) (steps []*step, was map[string][]carbon.Deletion, unknown error) {
	name, read, lack := "", map[string][]carbon.Deletion(nil), error(nil)
	deletionsOf := func(v *Version) (map[string][]carbon.Deletion, error) {
		if v.Updates != name {
			var standing Standing
			read, standing = meter.Updates(v.Updates)
			name, lack = v.Updates, standing.Lack
		}
		if v.Doubt != "" {
			return nil, fmt.Errorf("version %s is uncertain: %s", v.Name(), v.Doubt)
		}
		return read, lack
	}
	reapedAfter := func(v *Version) error {
		if v.Until == 0 {
			return nil
		}
		return fmt.Errorf("the versions after %s have been reaped", v.Name())
	}
	live, before, base := stateAfter(h.Versions[:from]), state{}, &Version{}
	if unknown = fmt.Errorf("no version before %s is left", h.Versions[0].Name()); from > 0 {
		base = &h.Versions[from-1]
		was, unknown = deletionsOf(base)
		unknown = cmp.Or(unknown, reapedAfter(base))
	}
	for i := from; i < len(h.Versions); i++ {
		v := &h.Versions[i]
		before.remember(live, &v.Line)
		live.apply(&v.Line)
		is, err := deletionsOf(v)
		if v.Gap && unknown == nil {
			unknown = fmt.Errorf("other statements may lie between %s and %s", base.Name(), v.Name())
		}
		s := &step{Version: v, unknown: cmp.Or(unknown, err), base: base}
		if steps = append(steps, s); err != nil {
			if unknown = s.unknown; v.loaded() != nil && v.Doubt == "" {
				before[v.loaded().ID] = v.loaded()
			}
			continue
		}
		if v.Updates != base.Updates || unknown != nil {
			for _, id := range ChangedSegments(was, is) {
				if _, changed := before[id]; !changed && live[id] != nil {
					before[id] = live[id]
				}
			}
		}
		for _, id := range slices.SortedFunc(maps.Keys(before), carbon.CompareIDs) {
			if c := (change{shot{before[id], was[id]}, shot{live[id], is[id]}}); !sameFiles(c.before.entry, c.after.entry) || !slices.EqualFunc(was[id], is[id], sameDeletion) {
				s.changes = append(s.changes, c)
			}
		}
		before, base, was, unknown = state{}, v, is, reapedAfter(v)
	}
	return steps, was, unknown
}

// regroups reports whether a step only moves rows between segments, as a compaction does, or the recall that undoes or redoes one.
func (s *step) regroups() bool {
	return s.Action == Compact || s.Action == Recall && slices.ContainsFunc(s.Added, func(added string) bool {
		return slices.ContainsFunc(s.Retired, func(retired string) bool { return carbon.LoadNumber(added) == carbon.LoadNumber(retired) })
	})
}

// merges reports whether a step is a compaction, or a recall that redoes one by bringing back one segment for several.
func (s *step) merges() bool {
	return s.Action == Compact || s.regroups() && len(s.Added) == 1 && len(s.Retired) > 1
}

// heirOf returns the merged segment into which a step has put a source, or nil. A merged segment is named after its first source.
func (s *step) heirOf(source *carbon.Entry) (heir *carbon.Entry) {
	for _, c := range s.changes {
		if c.begins() && carbon.IsMergedID(c.after.entry.ID) && (heir == nil || carbon.LoadNumber(c.after.entry.ID) <= carbon.LoadNumber(source.ID)) {
			heir = c.after.entry
		}
	}
	return heir
}
