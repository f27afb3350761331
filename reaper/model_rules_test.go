package reaper_test

// This file is the model: the rules of the trash, with no files and no product code.

import (
	"slices"
	"time"

	"carbonfs/snapshot/journal"
)

type modelState int

const (
	modelLive modelState = iota
	modelRetired
	modelParked
	modelGone
)

var modelForever = time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC)

type modelSegment struct {
	key   journal.Key
	state modelState
	rows  []string
	// changes counts the DELETEs and UPDATEs that have reached it, and undoneWith did when it came back.
	changes    int
	undoneWith map[*modelSegment]int
	// sources were compacted into it, and it was compacted into into.
	sources []*modelSegment
	into    *modelSegment
	// Its countdown began between earliest and latest. After an overwrite, latest is zero until a pass.
	earliest, latest time.Time
	heldUntil        time.Time
	// undo is higher for a segment that was parked later.
	undo int
	// unindexed is set once the engine has cleaned its twin in the secondary index.
	unindexed bool
	// lossy is set if its compaction lost a row.
	lossy bool
}

func (s *modelSegment) String() string   { return s.key.ParkedAt()[len(journal.ParkedDir)+1:] }
func (s *modelSegment) GoString() string { return s.String() }

// Engines keep times in whole milliseconds.
func (s *modelSegment) retire(earliest, latest time.Time) {
	s.state, s.earliest, s.latest = modelRetired, earliest.Truncate(time.Millisecond), latest
}

func (s *modelSegment) revive() { s.state, s.into, s.heldUntil = modelLive, nil, time.Time{} }

type modelTable struct {
	segments  []*modelSegment
	undos     int
	heldUntil time.Time

	// policy and flag are retentions. started is zero unless the process is long-running.
	policy, flag   time.Duration
	started        time.Time
	keep           int
	shield, paused bool
}

func (t *modelTable) in(states ...modelState) []*modelSegment {
	return slices.DeleteFunc(slices.Clone(t.segments), func(s *modelSegment) bool { return !slices.Contains(states, s.state) })
}

func (t *modelTable) rows() (rows []string) {
	for _, s := range t.in(modelLive) {
		rows = append(rows, s.rows...)
	}
	slices.Sort(rows)
	return rows
}

// needs returns s and all in the trash that its recall needs.
func (s *modelSegment) needs() []*modelSegment {
	needed := []*modelSegment{s}
	for _, source := range s.sources {
		if s.state == modelParked && source.state == modelParked {
			needed = append(needed, source.needs()...)
		}
	}
	for ; s.state == modelRetired && s.into != nil; s = s.into {
		needed = append(append(needed, s.into.sources...), s.into)
	}
	return needed
}

// modelCountdown bounds a deadline.
type modelCountdown struct {
	earliest, latest time.Time
	held             bool
}

func modelLater(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// countdown keeps a segment for as long as any whose recall needs it.
func (t *modelTable) countdown(s *modelSegment, now time.Time) modelCountdown {
	retention := max(t.policy, t.flag)
	var c modelCountdown
	atLeast := func(earliest, latest time.Time) {
		c.earliest, c.latest = modelLater(c.earliest, earliest), modelLater(c.latest, latest)
	}
	if !t.started.IsZero() {
		atLeast(t.started.Add(time.Hour), t.started.Add(time.Hour))
	}
	for _, other := range t.in(modelRetired, modelParked) {
		if !slices.Contains(other.needs(), s) {
			continue
		}
		latest := other.latest
		if latest.IsZero() {
			latest = now
		}
		atLeast(other.earliest.Add(retention), latest.Add(retention))
		if until := modelLater(other.heldUntil, t.heldUntil); until.After(now) {
			c.held = true
			atLeast(until, until)
		}
	}
	return c
}

// planRecall returns what a recall does between two times, or nil if the rows would come out wrong.
func (t *modelTable) planRecall(s *modelSegment) func(from, to time.Time) {
	switch {
	case s.state == modelParked:
		return t.planRedo(s)
	case s.into != nil:
		return t.planUndo(s)
	case len(s.rows) == 0 || s.unindexed:
		return nil
	}
	return func(time.Time, time.Time) { s.revive() }
}

func (t *modelTable) planUndo(s *modelSegment) func(from, to time.Time) {
	var merges []*modelSegment
	for merged := s.into; merged != nil; merged = merged.into {
		merges = append(merges, merged)
		if merged.changes > 0 || slices.ContainsFunc(merged.sources, func(source *modelSegment) bool {
			return source.state != modelRetired || source.unindexed && !slices.Contains(merges, source)
		}) {
			return nil
		}
	}
	if merges[len(merges)-1].state != modelLive {
		return nil
	}
	return func(from, to time.Time) {
		for _, merged := range slices.Backward(merges) {
			merged.retire(from, to)
			t.undos++
			merged.state, merged.into, merged.undo, merged.undoneWith = modelParked, nil, t.undos, map[*modelSegment]int{}
			for _, source := range merged.sources {
				if merged.undoneWith[source] = source.changes; !slices.Contains(merges, source) {
					source.revive()
				}
			}
		}
	}
}

func (t *modelTable) planRedo(s *modelSegment) func(from, to time.Time) {
	if s.unindexed || s.lossy || slices.ContainsFunc(t.in(modelParked), func(other *modelSegment) bool { return other.undo > s.undo }) ||
		slices.ContainsFunc(s.sources, func(source *modelSegment) bool {
			return source.state != modelLive || source.changes != s.undoneWith[source]
		}) {
		return nil
	}
	return func(from, to time.Time) {
		s.revive()
		for _, source := range s.sources {
			source.retire(from, to)
			source.into = s
		}
	}
}
