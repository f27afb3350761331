package versions

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"carbonfs/snapshot/carbon"
)

// CheckReloads refuses to keep a load that may have put back rows which an undone statement
// had removed, since they would be there twice. The first undone statement is taken
// to be the accident, so a load that may have put its rows back only joins t.Reloads.
func (t *Target) CheckReloads(meter Meter) error {
	if len(t.Kept) == 0 {
		return nil
	}
	// emptied has, for each partition, the last statement that removed rows from it.
	live, emptied, left := state{}, map[string]*Version{}, len(t.Kept)
	byAccident := map[string]*Version{}
	for i := 0; left > 0; i++ {
		v := &t.history.Versions[i]
		switch {
		case v.At <= t.Version.At || v.Action == Compact || v.Action == Update:
		case v.Action != Load:
			for _, partition := range t.removals(v, t.history.Versions[i-1].Updates, live, meter) {
				if len(t.Undone) > 0 && v == t.Undone[0] {
					byAccident[partition] = v
				} else {
					emptied[partition] = v
				}
			}
		case t.kept[v]:
			for _, e := range v.Put {
				if err := checkReload(e, emptied, meter); err != nil {
					return err
				}
				if checkReload(e, byAccident, meter) != nil {
					t.Reloads = append(t.Reloads, e.ID)
				}
			}
			left -= len(v.Put)
		}
		live.apply(&v.Line)
	}
	return nil
}

func checkReload(e *carbon.Entry, emptied map[string]*Version, meter Meter) error {
	if len(emptied) == 0 {
		return nil
	}
	loaded := rowsIn(meter.Segment(e, nil))
	_, anywhere := loaded[""]
	for _, partition := range slices.Sorted(maps.Keys(emptied)) {
		if _, ok := loaded[partition]; ok || anywhere || partition == "" {
			return fmt.Errorf("segment %s may be a reload: it was loaded after %s removed rows from %s, so undoing that could double them; "+
				"restore without --keep-loads, and then `carbonfs recall` the loads that are new", e.ID, emptied[partition].Name(), cmp.Or(partition, "the table"))
		}
	}
	return nil
}

// removals returns the partitions from which v removed rows, given the version before it.
func (t *Target) removals(v *Version, updates string, live state, meter Meter) (partitions []string) {
	before, was := meter.Updates(updates)
	after, is := meter.Updates(v.Updates)
	if !was.Counted || !is.Counted {
		return []string{""}
	}
	next := state{}
	for _, id := range ChangedSegments(before, after) {
		next[id] = live[id]
	}
	for _, id := range v.Drop {
		next[id] = nil
	}
	for _, e := range v.Put {
		next[e.ID] = e
	}
	for id, e := range next {
		// A later load that was taken out stays out.
		if live[id] == nil || v.Action == DeleteSegment && !t.Has(live[id]) && !carbon.IsMergedID(id) {
			continue
		}
		var left map[string]int64
		if sameSegment(e, live[id]) {
			left = meter.Segment(e, after[id]).RowsIn
		}
		for partition, rows := range rowsIn(meter.Segment(live[id], before[id])) {
			if left[partition] < rows {
				partitions = append(partitions, partition)
			}
		}
	}
	return partitions
}

// rowsIn takes a segment that cannot be counted to have more rows than any other, in every partition.
func rowsIn(s Standing) map[string]int64 {
	if !s.Counted {
		return map[string]int64{"": forever}
	}
	return s.RowsIn
}
