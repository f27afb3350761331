package versions

import (
	"cmp"
	"maps"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/record"
)

const lostLine = record.Path + " contradicts itself or the table's metadata, and may have lost a line"

// Verify returns a record of format 1, with a doubt on each version that may never have been. Nothing
// in that format shows that a line was removed, and its writer trusted times that prove nothing.
// A table that has lost its tablestatus has no facts, and its record is only checked against itself.
func Verify(facts Facts, recorded []record.Line) ([]record.Line, error) {
	known, doubts, gaps := join(recorded), map[int64]string{}, map[int64]bool{}
	var inferred []Version
	own := lastOwnChange(facts).at
	if len(facts.Entries) > 0 && len(known) > 0 {
		lines, err := newInference(facts, nil).run()
		if err != nil {
			return nil, err
		}
		inferred, own = join(lines), max(own, known[len(known)-1].Own)
	}
	// The versions before agreed are as the metadata has them. From a contradiction on, all are suspect until one is so again.
	live, proven, agreed, suspect := state{}, state{}, 0, false
	for i := range known {
		v := &known[i]
		contradicted := !follows(known, i, live)
		live.apply(&v.Line)
		for ; len(inferred) > 0 && inferred[0].At <= v.At; inferred = inferred[1:] {
			twin := &inferred[0]
			gaps[twin.At] = twin.Gap
			switch proven.apply(&twin.Line); {
			case twin.At < v.At:
			case isClockDoubt(twin.Doubt) && i < len(known)-1:
				doubts[v.At] = twin.Doubt
			case twin.Doubt != "":
			case twin.Updates == v.Updates && maps.EqualFunc(live, proven, sameFiles):
				// An agreement ends what a contradiction began, but does not clear the versions before it.
				for ; contradicted && agreed < i; agreed++ {
					doubts[known[agreed].At] = lostLine
				}
				agreed, suspect, contradicted = i+1, false, false
			case v.At > own: // Undoing a compaction makes the metadata tell of other segments, with the same rows.
				contradicted = true
			}
		}
		for suspect = suspect || contradicted; suspect && agreed <= i; agreed++ {
			doubts[known[agreed].At] = lostLine
		}
	}
	doubtMergedIndexes(known, doubts)
	recorded = slices.Clone(recorded)
	for i := range recorded {
		recorded[i].Doubt, recorded[i].Gap = cmp.Or(recorded[i].Doubt, doubts[recorded[i].At]), gaps[recorded[i].At]
	}
	return recorded, nil
}

// follows reports whether a version can have come straight after the one before it, which left live.
func follows(known []Version, i int, live state) bool {
	if i == 0 || known[i-1].Until != 0 {
		return true
	}
	v, before := &known[i], &known[i-1]
	isOwn := func(o Version) bool {
		return o.Own == v.Own && (o.Action == Recall || o.Action == Restore || o.Until != 0)
	}
	return !slices.ContainsFunc(v.Retired, func(id string) bool { return live[id] == nil }) &&
		!slices.ContainsFunc(v.Put, func(e *carbon.Entry) bool { return sameSegment(e, live[e.ID]) == hasID(v.Added, e.ID) }) &&
		(v.Updates == before.Updates || v.Action != Load && v.Action != Compact) &&
		(v.Own == before.Own || slices.ContainsFunc(known[i:], isOwn))
}

// doubtMergedIndexes finds the loads that were recorded at the time at which their indexes were merged.
func doubtMergedIndexes(known []Version, doubts map[int64]string) {
	for i := range known {
		for _, e := range known[i].Put {
			if !hasID(known[i].Added, e.ID) || known[i].Action == Recall || known[i].Action == Restore || !mergesIndexes(e, stampOf(e.SegmentFile)) {
				continue
			}
			// The last version was in force when it was recorded.
			for j := min(i, len(known)-2); j >= 0 && known[j].At >= e.Start; j-- {
				doubts[known[j].At] = mergedIndexes(e)
			}
		}
	}
}
