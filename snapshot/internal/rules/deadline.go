package rules

import (
	"cmp"
	"slices"
	"time"

	"carbonfs/snapshot/journal"
)

// Timing is all that deadlines depend on, besides the items themselves.
type Timing struct {
	Now      time.Time
	Settings Settings
	// NotBefore is the end of this process's start-up delay.
	NotBefore time.Time
	// Written, if set, stands in for the first sighting of a retired segment
	// that the reaper has not seen yet. Otherwise such a segment counts from Now.
	Written time.Time
	// Shown does the same for what has no such time, like a dead load.
	Shown     map[*Item]time.Time
	TableHold *journal.Hold
	// Stage is the id of the segment that an unfinished INSERT STAGE needs, or "".
	Stage Fact[string]
	// Recallable has the verdicts that --keep goes by. One that is absent is unknown.
	Recallable map[*Item]Outcome
	// Open has the items that may have a file open through this mount.
	Open map[*Item]bool
	// Parent is set for a secondary index.
	Parent *Parent
}

// Parent is the table whose countdowns a secondary index follows.
type Parent struct {
	Name   string
	Trash  *Trash
	Paused bool
	// Following has the index's items that wait for a change of the parent to be finished.
	Following map[*Item]bool
}

// Deadlines sets the countdown of each item, whatever its kind. What is unknown keeps an item.
func Deadlines(items []*Item, t Timing) {
	for _, it := range items {
		t.start(it)
	}
	t.spareNewest(items)
	spread(items, t.Now)
	for _, it := range items {
		if it.Deadline = later(it.Agreed, t.NotBefore); it.Endless() {
			it.Deadline = farFuture(t.Now)
		}
	}
}

// start gives an item the deadline and the holds that are its own.
func (t *Timing) start(it *Item) {
	it.Hold, it.HeldBy, it.Unseen = nil, "", false
	switch {
	case !it.origin.retired.IsZero():
		it.Since = Earlier(it.origin.retired, farFuture(t.Now))
	case !it.origin.seen.IsZero():
		it.Since = it.origin.seen
	case !t.Written.IsZero() && it.Kind.HasEntry() && it.Kind != DeadLoad:
		it.Since, it.Unseen = t.Written, true
	default:
		it.Since, it.Unseen = cmp.Or(t.Shown[it], t.Now), true
	}
	retention := t.Settings.Retention
	if it.Kind == DeletedTable {
		retention = t.Settings.TableRetention
	}
	it.Agreed = later(it.Since.Add(max(retention, it.origin.atLeast)), it.origin.notBefore)
	it.Waiting, it.Kept, it.Paused = t.Open[it], checkStage(it, t.Stage) != nil, t.Settings.Paused
	it.cover(t.TableHold, "the table", t.Now)
	it.cover(it.origin.hold, it.Key.ID, t.Now)
	if it.Kind.HasEntry() {
		it.cover(DatedHold(it.Entry, t.Now), it.Key.ID, t.Now)
	}
	if t.Parent != nil {
		t.Parent.lead(it, t.Now)
	}
}

// VanishedDeadline is the earliest deadline of a vanished table. Nobody chose to give up its
// trash, so where a retention is set, the table stays for as long as anything in that could.
func VanishedDeadline(m *journal.Manifest, s Settings) time.Time {
	if s.From[journal.Retention] == FromDefault {
		return m.Deadline
	}
	return later(m.Deadline, m.At.Add(s.Retention))
}

// lead keeps a segment of an index for as long as its twin in the parent.
func (p *Parent) lead(it *Item, now time.Time) {
	it.cover(p.Trash.TableHold(), "the table "+p.Name, now)
	it.Paused, it.Waiting = it.Paused || p.Paused, it.Waiting || p.Following[it]
	if twin := p.Trash.ParentTwin(it); twin != nil && it.outlast(twin, now) && it.Hold == twin.Hold {
		it.HeldBy = twin.HeldBy + " in " + p.Name
	}
}

// spareNewest applies --keep.
func (t *Timing) spareNewest(items []*Item) {
	if t.Settings.Keep == 0 {
		return
	}
	spared := 0
	for _, retired := range RetiredTogether(items) {
		if spared == t.Settings.Keep {
			return
		}
		recallable := false
		for _, it := range retired {
			it.Kept = it.Kept || t.Recallable[it] != No
			recallable = recallable || t.Recallable[it] == Yes
		}
		if recallable {
			spared++
		}
	}
}

// RetiredTogether sorts the segments into what --keep counts as one, the newest
// first: the sources of a compaction, or what one statement deleted or overwrote.
// It goes by the times that Deadlines has set.
func RetiredTogether(items []*Item) (sets [][]*Item) {
	type change struct {
		group *group
		at    int64
	}
	found := map[change]int{}
	for _, it := range slices.SortedStableFunc(slices.Values(items), func(a, b *Item) int { return b.Since.Compare(a.Since) }) {
		c := change{at: it.Since.UnixMilli()}
		switch it.Kind {
		case Orphan, Leak, DeletedTable:
			continue
		case Compacted, Parked:
			c = change{group: it.group}
		}
		if _, ok := found[c]; !ok {
			found[c], sets = len(sets), append(sets, nil)
		}
		sets[found[c]] = append(sets[found[c]], it)
	}
	return sets
}

// cover applies a hold, and reports whether that lengthened the item's.
func (it *Item) cover(hold *journal.Hold, by string, now time.Time) bool {
	if !hold.InForce(now) || !hold.Outlasts(it.Hold) {
		return false
	}
	it.Hold, it.HeldBy, it.Agreed = hold, by, later(it.Agreed, hold.Until)
	return true
}

// outlast keeps it for at least as long as other, and reports whether that changed anything.
func (it *Item) outlast(other *Item, now time.Time) bool {
	changed := other.Agreed.After(it.Agreed) || other.Waiting && !it.Waiting || other.Kept && !it.Kept || other.Paused && !it.Paused
	it.Agreed = later(it.Agreed, other.Agreed)
	it.Waiting, it.Kept, it.Paused = it.Waiting || other.Waiting, it.Kept || other.Kept, it.Paused || other.Paused
	return it.cover(other.Hold, other.HeldBy, now) || changed
}

// MarkUntil is the deletion time that engines should see, or zero if they may see the true one.
func MarkUntil(it *Item, shield bool, now time.Time) time.Time {
	switch {
	case !it.Kind.HasEntry(), it.isLost:
		return time.Time{}
	case it.Endless():
		return farFuture(now)
	case it.Hold != nil, shield && (now.Before(it.Deadline) || it.Kept || it.Paused):
		return it.Agreed
	}
	return time.Time{}
}

// farFuture stands for the end of a hold that has none.
func farFuture(now time.Time) time.Time { return now.AddDate(100, 0, 0) }

// EndlessAfter is the time beyond which a date counts as the farFuture of some earlier moment, and so as a hold without end.
func EndlessAfter(now time.Time) time.Time { return now.AddDate(50, 0, 0) }

func isEndless(at, now time.Time) bool { return at.After(EndlessAfter(now)) }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Earlier takes the zero time for none.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
