package rules

import (
	"fmt"
	"path"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// parkedLoss keeps a parked segment until its sources have taken its place in full.
func (j *judge) parkedLoss(it *Item) error {
	if err := j.lateWrite(it); err != nil {
		return err
	}
	for _, source := range j.LiveSources(it) {
		c, err := j.facts.Contents[journal.KeyOf(source.Entry)].Get()
		if err == nil {
			err = c.Flaw
		}
		if IsDamage(err) {
			return &Loss{source.ID, fmt.Sprintf("parked segment %s may be the only copy of the rows of segment %s, since %v", it.Key.ID, source.ID, err),
				fmt.Sprintf("restore that file, or recall %s, which redoes the compaction; or purge it by name, and lose those rows", it.Key.ID)}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// LiveSources returns those sources of a parked segment that are still live.
func (m *Metadata) LiveSources(parked *Item) (sources []Segment) {
	for _, source := range parked.Park.Sources {
		if e := m.Entry(source.Key); e != nil && e.Status.Live() {
			sources = append(sources, Segment{Entry: e})
		}
	}
	return sources
}

// lateWrite finds a statement that was reading a segment when a recall parked
// it, and has changed it since. The sources still have the old rows.
func (j *judge) lateWrite(it *Item) error {
	deletions, err := j.facts.Deletions.Get()
	if err != nil {
		return err
	}
	const doubled = ", so rows that it changed may now be read twice, or read though deleted"
	if lateDeletions(it, deletions) > 0 {
		return &Loss{it.Key.ID, "a MERGE or another statement changed segment " + it.Key.ID + " after it was parked" + doubled,
			"recall " + it.Key.ID + ", which redoes its compaction and lets the change take effect"}
	}
	// The engine records no deletion for a segment that has left tablestatus, so a redo would not help.
	file, err := j.facts.LateDeltas[it.Key].Get()
	if file != "" {
		return &Loss{it.Key.ID, "a MERGE or another statement wrote " + file + " after segment " + it.Key.ID + " was parked" + doubled,
			"if it has committed, undo it with `carbonfs restore` and run it again; if the rows are right, purge " + it.Key.ID + " by name"}
	}
	return err
}

// lateDeletions counts the rows of tableupdatestatus that are about a parked segment's own files.
func lateDeletions(it *Item, deletions Deletions) (count int) {
	for _, row := range deletions.BySegment[it.Key.ID] {
		if carbon.ParseName(path.Base(row.File)).Stamp == it.Key.Start {
			count++
		}
	}
	return count
}

// Overtook reports whether a recall parked a segment while the statement ran
// that wrote the tableupdatestatus with this stamp, and that statement still has effect.
//
// A MERGE that finds the files it joined gone writes no delta and no row for
// them, and commits all the same. Its only trace is in the times: its load has the
// stamp of its tableupdatestatus, and began before the recall and ended after it.
func (m *Metadata) Overtook(park *journal.Park, stamp int64) bool {
	at := park.At.UnixMilli()
	if stamp == 0 || stamp > at {
		return false
	}
	for _, stored := range m.Entries {
		if e := m.Unmarked(stored); e.Start == stamp && e.End > at {
			return IsShown(e) || e.MergedInto != "" || stamp == carbon.UpdateFileStamp(m.UpdateFile())
		}
	}
	return false
}
