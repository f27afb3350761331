package versions

import (
	"fmt"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/record"
	"carbonfs/snapshot/journal"
)

// ownChange is a recall, a restore or an undo. Unlike an engine's statement, it brings entries back.
type ownChange struct {
	at, restored int64
	undo         *record.Undo
}

func (c ownChange) action() string {
	switch {
	case c.undo != nil:
		return Undo
	case c.restored != 0:
		return Restore
	}
	return Recall
}

// leftRows reports whether the change is known to have left some segment live.
func (c ownChange) leftRows(known []Version) bool {
	switch i := slices.IndexFunc(known, func(v Version) bool { return v.At == c.restored }); c.action() {
	case Undo:
		return c.undo.Returned > 0
	case Restore:
		return len(stateAfter(known[:i+1])) > 0
	}
	return true
}

func isRecall(e journal.Event) bool { return e.Action == Recall && len(e.Segments) > 0 }

func lastOwnChange(facts Facts) ownChange {
	t := traceIn(facts.Entries)
	last := ownChange{t.until, t.restored, t.undo}
	for _, e := range facts.Events {
		if isRecall(e) && e.At.UnixMilli() > last.at {
			last = ownChange{at: e.At.UnixMilli()}
		}
	}
	return last
}

func (in *inference) ownEvent() *event { return in.eventAt(in.ownKey().action, in.own.at) }

// ownKey is the key of the event for our own change. The files of an undo look like those of an UPDATE, so it has the same key as one.
func (in *inference) ownKey() eventKey {
	if in.own.undo != nil {
		return eventKey{Delete, in.own.at, ""}
	}
	return eventKey{in.own.action(), in.own.at, ""}
}

// doubtOwnChanges marks the time of which recalls and restores have erased the evidence.
func (in *inference) doubtOwnChanges() {
	if in.own.at == 0 {
		return
	}
	in.ownEvent()
	const erased = "a recall, a restore or an undo at %s has erased the evidence, and no record of the version is left"
	t := traceIn(in.Entries)
	in.doubt(t.since, t.until, fmt.Sprintf(erased, timeOf(t.until)))
	// Undoing or redoing a compaction changes no rows. The first release left no trace of its other recalls.
	compactions := map[int64]bool{}
	for _, e := range in.Events {
		if e.Action == "park" || e.Action == Compact {
			compactions[e.At.UnixMilli()] = true
		}
	}
	for _, e := range in.Events {
		if at := e.At.UnixMilli(); isRecall(e) && !compactions[at] && (at > t.until || at <= t.since) {
			in.doubt(in.afterBirthOf(e), at, fmt.Sprintf(erased, timeOf(at)))
		}
	}
}

func (in *inference) afterBirthOf(recall journal.Event) int64 {
	since := int64(forever)
	for _, id := range recall.Segments {
		since = min(since, in.firstBirth(id)+1)
	}
	if recall.More > 0 {
		return 0
	}
	return since
}

// acrossOwnChange returns the versions since the base, when a recall or a restore is among them.
func (in *inference) acrossOwnChange() ([]record.Line, error) {
	seen := in.line(in.baseState.leadTo(in.live), in.own.action(), max(in.own.at, in.base.At+1))
	if seen.Updates = in.updates; !in.engineRanSinceBase() {
		return []record.Line{seen}, nil
	}
	// The record of that change was not written. The base is no help from there on.
	lines, err := newInference(in.Facts, nil).run()
	if err != nil {
		return nil, err
	}
	all := join(lines)
	first := slices.IndexFunc(all, func(v Version) bool { return v.At > in.baseEnd })
	if first < 0 {
		return []record.Line{seen}, nil
	}
	lines = nil
	for i, v := range all[first:] {
		if i == 0 {
			d := in.baseState.leadTo(stateAfter(all[:first+1]))
			v.Put, v.Drop, v.Added, v.Retired = d.Put, d.Drop, d.Added, d.Retired
		}
		v.Next = max(v.Next, in.base.Next)
		lines = append(lines, v.Line)
	}
	return lines, nil
}

func (in *inference) engineRanSinceBase() bool {
	since := func(stamp int64) bool { return stamp > in.baseEnd && stamp != in.own.at }
	// A TRUNCATE leaves no time, and the base lacks the segments that our change has brought back.
	return len(in.live) == 0 && in.own.leftRows(in.known) || in.updates != in.base.Updates && since(carbon.UpdateFileStamp(in.updates)) && carbon.UpdateFileStamp(in.updates) > in.own.at ||
		slices.ContainsFunc(in.Entries, func(e *carbon.Entry) bool {
			member := sameSegment(e, in.baseState[e.ID])
			return in.wasLive(e) && since(e.End) || !e.Invisible && max(in.retiredAt(e), stampOf(e.SegmentFile)) > in.own.at ||
				member && !e.Status.Live() && in.retiredAt(e) != in.own.at ||
				member && e.SegmentFile != in.baseState[e.ID].SegmentFile && since(stampOf(e.SegmentFile))
		})
}
