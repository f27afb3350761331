package versions

import (
	"cmp"
	"maps"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/record"
)

// eventKey is how the traces of one statement find each other.
type eventKey struct {
	action string
	stamp  int64
	id     string
}

// event is one commit.
type event struct {
	key    eventKey
	action string
	// It is known to have come later than after, whatever its host's clock said.
	at, after int64
	// born become live, changed get a new .segment file, and dead are retired.
	born, dead []*life
	changed    []*carbon.Entry
	// updates names the tableupdatestatus that it wrote, if any.
	updates string
	// continues is set if it only merged the deltas of the statement before.
	continues bool
	// statement is shared by the groups of one compaction.
	statement int64
}

func (in *inference) eventAt(action string, stamp int64) *event { return in.eventOf(action, stamp, "") }

func (in *inference) eventOf(action string, stamp int64, id string) *event {
	key := eventKey{action, stamp, id}
	if in.events[key] == nil {
		in.events[key] = &event{key: key, action: action, at: stamp}
	}
	return in.events[key]
}

func (e *event) retire(l *life) {
	l.died, l.seen, e.dead = e.at, max(l.seen, e.at), append(e.dead, l)
	e.after = max(e.after, l.born)
}

// doubt makes uncertain the versions from one time up to, but not at, another.
type doubt struct {
	from, to int64
	why      string
}

func (in *inference) doubt(from, to int64, why string) {
	if from < to {
		in.doubts = append(in.doubts, doubt{from, to, why})
	}
}

func (in *inference) line(line record.Line, action string, at int64) record.Line {
	line.Action, line.At, line.Next, line.Own = action, at, in.next, max(in.own.at, in.base.Own)
	switch action {
	case Restore:
		line.Restored = in.own.restored
	case Undo:
		line.Undo = in.own.undo
	}
	return line
}

// replay applies the events to the base version. They must lead to the version in force.
func (in *inference) replay() (lines []record.Line) {
	events := slices.SortedFunc(maps.Values(in.events), func(a, b *event) int {
		return cmp.Or(cmp.Compare(a.at, b.at), carbon.CompareIDs(a.key.id, b.key.id), cmp.Compare(a.key.action, b.key.action), cmp.Compare(a.key.stamp, b.key.stamp))
	})
	slices.SortFunc(in.doubts, func(a, b doubt) int { return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.why, b.why)) })
	live, last, doubts := maps.Clone(in.baseState), in.base, in.doubts
	var longest doubt
	// doubted is the end of the doubts that began before the event in hand.
	var doubted int64
	lines = slices.Grow(lines, len(events))
	for _, e := range events {
		for doubted = longest.to; len(doubts) > 0 && doubts[0].from <= e.at; doubts = doubts[1:] {
			if doubts[0].from < e.at {
				doubted = max(doubted, doubts[0].to)
			}
			if doubts[0].to > longest.to {
				longest = doubts[0]
			}
		}
		if e.key == in.ownKey() {
			e.action, e.continues = in.own.action(), false
		}
		line := in.line(live.play(e), e.action, max(e.at, last.At+1))
		line.Updates = cmp.Or(e.updates, last.Updates)
		if len(line.Put)+len(line.Drop) == 0 && line.Updates == last.Updates && e.key != in.ownKey() {
			continue
		}
		if line.Gap = doubted > last.At; e.at < longest.to {
			line.Doubt = longest.why
		}
		continuesCompaction := e.action == Compact && last.Action == Compact && slices.ContainsFunc(last.Put, func(put *carbon.Entry) bool { return put.Start == e.statement })
		if last.At != 0 && (continuesCompaction || e.continues && len(line.Put)+len(line.Drop) == 0) {
			line.At, line.Action, line.Restored, line.Undo = last.At, last.Action, last.Restored, last.Undo
		}
		lines, last = append(lines, line), line
	}
	rest := live.leadTo(in.live)
	if len(rest.Put)+len(rest.Drop) > 0 || last.Updates != in.updates {
		for i := range lines {
			lines[i].Doubt = cmp.Or(lines[i].Doubt, "the table was also changed in a way that no statement explains")
		}
		rest.Updates = in.updates
		return append(lines, in.line(rest, Change, max(in.Written, last.At+1)))
	}
	if len(lines) > 0 {
		lines[len(lines)-1].Doubt = "" // It is in force, so it has been seen.
	}
	return lines
}

// play applies an event, and returns the difference that it made.
func (s state) play(e *event) (line record.Line) {
	for _, l := range e.dead {
		if id := l.entry.ID; sameSegment(s[id], l.entry) {
			line.Drop = append(line.Drop, id)
			delete(s, id)
		}
	}
	for _, entry := range e.changed {
		// An overwrite writes new files for retired segments too.
		if sameSegment(s[entry.ID], entry) {
			s[entry.ID], line.Put = entry, append(line.Put, entry)
		}
	}
	for _, l := range e.born {
		s[l.entry.ID], line.Put, line.Added = l.first, append(line.Put, l.first), append(line.Added, l.entry.ID)
	}
	line.Drop, line.Added = sortIDs(line.Drop), sortIDs(line.Added)
	line.Retired = line.Drop
	return line
}
