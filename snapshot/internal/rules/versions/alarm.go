package versions

import (
	"cmp"
	"maps"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
)

// Heavy is a statement that has taken a large share of a table's rows.
type Heavy struct {
	*Version
	// Took is how many of the table's Rows that was.
	Took, Rows int64
	// IsUncertain is set if it cannot be undone for that reason. Instead is then the last certain version before it, if there is one.
	IsUncertain bool
	Instead     *Version
}

// Heavies returns the engines' statements after a time that are in force, and that took at least a percentage of the rows.
// A DELETE, an UPDATE or a MERGE takes the rows that it removes, and any other its net loss. upTo is the time of the last one judged.
// It passes over a statement whose files are gone, and fails if they could not be read.
func (h *History) Heavies(after int64, percent float64, events []journal.Event, meter Meter) (found []Heavy, upTo int64, _ error) {
	versions, live, takenBack := h.Versions, state{}, h.TakenBack(0)
	if upTo = after; h.Running {
		versions = versions[:len(versions)-1]
	}
	certain := -1
	for i := range versions {
		v := &versions[i]
		if i > 0 && versions[i-1].Doubt == "" {
			certain = i - 1
		}
		if upTo = max(upTo, v.At); i == 0 || v.At <= after || !v.mayTakeRows(events) || takenBack[v] != nil || versions[i-1].Until != 0 {
			live.apply(&v.Line)
			continue
		}
		base, before := i-1, maps.Clone(live)
		live.apply(&v.Line)
		is, isUncertain := live, v.Doubt != "" || certain != base
		// What openLooKeng's overwrite retires, its second commit replaces.
		if i+1 < len(h.Versions) && h.Versions[i+1].overwrites {
			is = stateAfter(h.Versions[:i+2])
		}
		// Overwrites that no pass saw look like loads, so an uncertain version may have rows that the table never had at once.
		if certain != base && v.Action != Delete && v.Action != Update {
			if certain < 0 && len(is) > 0 {
				continue
			} else if certain >= 0 {
				base, before = certain, stateAfter(versions[:certain+1])
			}
		}
		heavy, err := weigh(v, before, is, versions[base].Updates, percent, meter)
		if rules.IsUnread(err) {
			return nil, after, err
		}
		if heavy != nil {
			if heavy.IsUncertain = isUncertain; isUncertain && certain >= 0 {
				heavy.Instead = &versions[certain]
			}
			found = append(found, *heavy)
		}
	}
	return found, upTo, nil
}

func (v *Version) mayTakeRows(events []journal.Event) bool {
	switch v.Action {
	case Load, Compact, Recall, Restore, Undo:
		return false
	}
	// `carbonfs delete` looks like DELETE SEGMENT, but for its event.
	return len(v.Retired) == 0 || !slices.ContainsFunc(events, func(e journal.Event) bool {
		return e.Action == "delete" && max(e.At.UnixMilli()-v.At, v.At-e.At.UnixMilli()) < oneStatement && slices.ContainsFunc(e.Segments, func(id string) bool { return hasID(v.Retired, id) })
	})
}

// weigh returns nil for a light statement. It counts no more of the table than it needs to see that.
func weigh(v *Version, before, after state, updatesBefore string, percent float64, meter Meter) (*Heavy, error) {
	was, wasRead := meter.Updates(updatesBefore)
	is, isRead := meter.Updates(v.Updates)
	lack := cmp.Or(wasRead.Lack, isRead.Lack)
	measure := func(e *carbon.Entry, deletions map[string][]carbon.Deletion) (s Standing) {
		if e != nil && lack == nil {
			if s = meter.Segment(e, deletions[e.ID]); !s.Counted && !e.Streamed {
				lack = s.Lack
			}
		}
		return s
	}
	difference := before.leadTo(after)
	changed := slices.Concat(difference.Drop, ChangedSegments(was, is))
	for _, e := range difference.Put {
		changed = append(changed, e.ID)
	}
	var t tally
	for _, id := range slices.Compact(sortIDs(changed)) {
		t.add(measure(before[id], was), measure(after[id], is))
	}
	heavy := &Heavy{Version: v, Took: t.Removed - t.Added}
	if v.Action == Delete || v.Action == Update {
		heavy.Took = t.Removed
	}
	for _, e := range before {
		if heavy.Rows += measure(e, was).Rows; lack != nil || heavy.Took <= 0 || 100*float64(heavy.Took) < percent*float64(heavy.Rows) {
			return nil, lack
		}
	}
	if heavy.Rows == 0 {
		return nil, nil
	}
	return heavy, nil
}

// AreTakenBack reports whether the statements with some times have all been undone, or had their segments recalled.
func (h *History) AreTakenBack(times []int64) bool {
	takenBack, live, count := h.TakenBack(0), stateAfter(h.Versions), 0
	for i := range h.Versions {
		v := &h.Versions[i]
		isRecalled := len(v.Retired) > 0 && v.Action != Delete && v.Action != Update && !slices.ContainsFunc(v.Retired, func(id string) bool { return live[id] == nil })
		if slices.Contains(times, v.At) && (takenBack[v] != nil || isRecalled) {
			count++
		}
	}
	return count == len(times)
}
