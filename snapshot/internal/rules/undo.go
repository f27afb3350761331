package rules

import (
	"fmt"
	"slices"

	"carbonfs/snapshot/carbon"
)

// maxLineage bounds how many compactions deep a decision may reach.
const maxLineage = 10_000

var errTooDeep = Refuse("mergedLoadName goes round in a circle, or more than %d levels deep", maxLineage)

// undo is the verdict on undoing one compaction, and those above it.
type undo struct {
	Undone
	sources []*Item
	// above made Merged a source in its turn.
	above *undo
	// top is the live segment that all this was merged into, and returning counts what replaces it.
	top       string
	returning int
	// err refuses this level and all below it. unindexed has the sources that
	// may pass through on the way down, but not stay live.
	err              error
	unindexed        map[string]error
	summary, warning string
}

func (j *judge) undoCompaction(it *Item) (*Recall, error) {
	u := j.undoLevel(it.Entry.MergedInto, 0)
	if u.err != nil {
		return nil, u.err
	}
	return &Recall{undo: u, warning: u.warning}, u.firstUnindexed("")
}

func (j *judge) undoLevel(id string, depth int) *undo {
	if u := j.undos[id]; u != nil {
		return u
	}
	if j.undos[id] = (&undo{err: errTooDeep}); depth > maxLineage {
		return j.undos[id]
	}
	u := &undo{sources: j.sources[id], unindexed: map[string]error{}, top: id, returning: len(j.sources[id])}
	if u.err = j.checkAbove(u, id, depth); u.err == nil {
		u.err = j.checkLevel(u)
	}
	if u.err == nil {
		var ids []string
		for it := range (&Recall{undo: u}).Returning {
			if ids = append(ids, it.Key.ID); len(ids) == listedIDs {
				break
			}
		}
		u.summary = "brings back " + listSome(ids, u.returning) + ", retires " + u.top
	}
	j.undos[id] = u
	return u
}

func (j *judge) checkAbove(u *undo, id string, depth int) error {
	stored := j.byID[id]
	if IsPastRecall(stored) {
		return Refuse("%s, which it was merged into, has been reaped", id)
	}
	u.Merged = j.Unmarked(stored)
	switch {
	case stored == j.Entries[0]:
		return Refuse("%s is the first entry of tablestatus, which must stay", id)
	case stored.Status.Live():
		return nil
	case stored.MergedInto == "" || !stored.Status.Retired():
		return Refuse("%s, which it was merged into, is not live; recall %[1]s first", id)
	}
	u.above = j.undoLevel(stored.MergedInto, depth+1)
	u.top, u.returning, u.warning = u.above.top, u.above.returning-1+len(u.sources), u.above.warning
	if u.above.err != nil {
		return u.above.err
	}
	return u.above.firstUnindexed(id)
}

func (u *undo) firstUnindexed(except string) error {
	if len(u.unindexed) == 0 {
		return nil
	}
	for _, it := range u.sources {
		if err := u.unindexed[it.Key.ID]; err != nil && it.Key.ID != except {
			return err
		}
	}
	return nil
}

// checkLevel proves by arithmetic that the sources hold all the merged segment's
// rows, since tablestatus and its history can both lose entries.
func (j *judge) checkLevel(u *undo) error {
	id := u.Merged.ID
	if slices.ContainsFunc(u.sources, func(it *Item) bool { return it.Entry.Streamed }) || !carbon.IsMergedID(id) {
		return Refuse("it is a streaming segment that was handed off to %s", id)
	}
	if claimed := j.claimedSources[id]; claimed != "" {
		return Refuse("%s, another source of %s, has been claimed or reaped", claimed, id)
	}
	merged, err := j.unchanged(u.Merged)
	if err != nil {
		return err
	}
	rows, doubtful, err := j.countSources(u)
	switch {
	case err != nil:
		return err
	case rows < merged.Rows():
		return Refuse("the row counts do not add up: %s has %d rows, and the sources that are left have %d", id, merged.Rows(), rows)
	case rows > merged.Rows() && doubtful != nil:
		return refuseLostDeletions(doubtful)
	case rows > merged.Rows():
		// The count no longer shows that every source is there.
		if err := j.checkNoSourceLost(id); err != nil {
			return err
		}
		u.warning = fmt.Sprintf("; the compaction into %s lost rows: it has %d, and its sources have %d", id, merged.Rows(), rows)
	}
	if merged.Flaw != nil {
		u.warning = fmt.Sprintf("; in %s, %v", id, merged.Flaw)
	}
	return j.checkParkable(u.Merged)
}

// unchanged returns the contents of a merged segment that no statement has changed. It may have lost files.
func (j *judge) unchanged(merged *carbon.Entry) (*Contents, error) {
	c, err := j.contents(merged)
	if err != nil {
		return nil, err
	}
	deletions, err := j.facts.Deletions.Get()
	outside, isCustom := c.find(isOutside)
	switch {
	case err != nil:
		return nil, err
	case len(deletions.BySegment[merged.ID]) > 0:
		return nil, Refuse("%s was changed by DELETE or UPDATE after the compaction, so deleted rows would return", merged.ID)
	case c.has(isDropped):
		return nil, Refuse("%s was changed after the compaction: a partition was dropped or overwritten", merged.ID)
	case isCustom:
		return nil, Refuse("%s has files in the custom location %s", merged.ID, outside.Dir)
	case c.NoSegmentFile:
		return nil, Doubt("segment %s is incomplete: %v; `carbonfs check` says how to repair that", merged.ID, c.Flaw)
	}
	return c, CheckCommitted(c.Unrecorded, j.Now)
}

// countSources also returns a source that has deltas which tableupdatestatus does not record, if any does.
func (j *judge) countSources(u *undo) (rows int64, doubtful *carbon.Entry, err error) {
	for _, it := range u.sources {
		c, err := j.whole(it.Entry)
		if err != nil {
			return 0, nil, err
		}
		if f, isCustom := c.find(isOutside); isCustom && it.Entry.Path == "" {
			return 0, nil, Refuse("%s has files in the custom location %s, which the compaction moved into the table", it.Key.ID, f.Dir)
		}
		if rows += c.Rows(); c.LostDeletions {
			doubtful = it.Entry
		}
		u.Sources = append(u.Sources, sourceOf(it.Entry, c))
		if err := j.checkIndexes(it); err != nil {
			u.unindexed[it.Key.ID] = err
		}
	}
	return rows, doubtful, nil
}

// checkNoSourceLost proves from the ids that tablestatus has every source of a
// merged segment: loads are numbered without gaps, and no source is in the history.
func (j *judge) checkNoSourceLost(id string) error {
	history, err := j.facts.History.Get()
	if err != nil {
		return err
	}
	loads, highest := map[int64]bool{}, carbon.LoadNumber(id)
	for _, e := range slices.Concat(j.Entries, history) {
		if e.MergedInto == id && j.byID[e.ID] == nil && e.End <= j.byID[id].End {
			return Refuse("%s, another source of %s, has been reaped", e.ID, id)
		}
		loads[carbon.LoadNumber(e.ID)], highest = true, max(highest, carbon.LoadNumber(e.ID))
	}
	for load := carbon.LoadNumber(id); load < highest; load++ {
		if !loads[load] {
			return Doubt("%s cannot be trusted for its row count, and no entry says what became of segment %d, which may have been one of its sources", id, load)
		}
	}
	return nil
}

// checkParkable refuses to undo a compaction whose merged segment, or its twin in an index, could not be moved aside.
func (j *judge) checkParkable(merged *carbon.Entry) error {
	if _, err := j.Parkable(merged, j.facts); err != nil {
		return err
	}
	indexes, err := j.facts.Indexes.Get()
	for _, index := range indexes {
		if twin := index.byID[merged.ID]; !IsPastRecall(twin) {
			if _, err := index.Parkable(twin, index.Facts); err != nil {
				return fmt.Errorf("in the secondary index %s, %w", index.Name, err)
			}
		}
	}
	return err
}
