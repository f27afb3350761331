package snapshot

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// A deletion time further ahead than this is a hold, not another host's clock.
const clockTolerance = time.Minute

// Item is a thing that is counting down: a segment in the trash, or a leak.
type Item struct {
	Key journal.Key
	// Entry has its true status and time. It is nil for most leaks and for orphans.
	Entry *carbon.Entry
	// Park is set for a parked segment.
	Park *journal.Park
	// Name is its name in the trash, and Reason says why it is there.
	Name, Reason string

	// Since is when its countdown began. Unseen is set if the reaper has yet to record that.
	Since  time.Time
	Unseen bool
	// Deadline is when it is due in this process, and Agreed when it is in any other.
	// Both allow for a hold that ends.
	Deadline, Agreed time.Time
	// Hold is the longest hold in force, and HeldBy says what that is a hold on.
	Hold   *journal.Hold
	HeldBy string
	// Waiting is set while a reader has a file of it open, Kept if --keep spares it.
	Waiting, Kept, Paused bool
	// Lock, if set, names a lock that an engine holds while it may be writing these files.
	Lock string

	files lazy[*Files]
	group *group
}

// Due reports whether the reaper may claim the item.
func (it *Item) Due(now time.Time) bool {
	return it.Hold == nil && !it.Waiting && !it.Kept && !it.Paused && !now.Before(it.Deadline)
}

// Endless reports whether a hold without end covers the item.
func (it *Item) Endless() bool { return it.Hold != nil && it.Hold.Until.IsZero() }

// Item returns the item in the trash with this key, or nil.
func (s *Survey) Item(key journal.Key) *Item { return s.byKey[key] }

// Named returns the item that a user means by an entry's name, "Segment_<id>"
// or an id. Of several with one id, the newest is meant.
func (s *Survey) Named(name string) *Item {
	if it := s.byName[name]; it != nil {
		return it
	}
	return s.byName[carbon.SegmentName(name)]
}

// collect finds what is in the trash, and gives each item its own deadline.
func (s *Survey) collect() {
	for _, stored := range s.Entries {
		e := s.Unmarked(stored)
		if e.Invisible || !carbon.IsID(e.ID) || s.byID[e.ID] != stored {
			continue
		}
		it := &Item{Key: journal.KeyOf(e), Entry: e}
		if e.Status.Retired() || e.Status.Loading() && (stored != e || s.isDead(it)) {
			s.describe(it)
			s.admit(it, e.RetiredAt, s.Settings.Retention)
		}
	}
	for _, note := range s.parked {
		if note.Claim == nil {
			e, _ := carbon.ParseEntry(note.Park.Entry) // The journal has checked it.
			it := &Item{Key: note.Key, Entry: e, Park: note.Park, Reason: "compaction undone"}
			s.admit(it, note.Park.At.UnixMilli(), s.Settings.Retention)
		}
	}
	if s.w.Orphans && s.Frozen == nil {
		left, err := s.findLeftovers()
		s.freeze(err, true)
		if err == nil {
			for _, it := range left.orphans {
				s.admit(it, 0, max(orphanRetention, s.Settings.Retention))
			}
		}
	}
	slices.SortStableFunc(s.Items, func(a, b *Item) int { return cmp.Or(carbon.CompareIDs(a.Key.ID, b.Key.ID), b.Since.Compare(a.Since)) })
	s.link()
}

func (s *Survey) describe(it *Item) {
	switch e := it.Entry; {
	case e.Status.Loading():
		it.Reason, it.Lock = "load died", carbon.SegmentLock(e.ID)
	case e.MergedInto != "":
		it.Reason = "compacted into " + e.MergedInto
		s.sources[e.MergedInto] = append(s.sources[e.MergedInto], it)
	case s.neverFinished(e):
		it.Reason = "load failed"
	case e.RetiredAt == 0:
		it.Reason = "overwritten"
	case e.RetiredAt == e.ChangedAt:
		it.Reason = "emptied"
	default:
		it.Reason = "deleted"
	}
	if s.liveAncestor(it.Key.ID) != nil {
		it.Lock = carbon.CompactionLock // A compaction could be making this id again.
	}
}

// neverFinished recognises a failed load, which an engine marks like a deleted one.
func (s *Survey) neverFinished(e *carbon.Entry) bool {
	if e.End == 0 || e.Status == carbon.Failure && e.MergedInto == "" && !s.datedAhead(e) {
		return true
	}
	// Before 1.3 no entry has a size or a segment file.
	return !e.Streamed && e.Size == 0 && (e.SegmentFile != "" || s.modern)
}

func (s *Survey) datedAhead(e *carbon.Entry) bool {
	return time.UnixMilli(e.RetiredAt).After(s.Now.Add(clockTolerance))
}

// liveAncestor returns the live segment that a merged id would be made from, if any.
func (t *Table) liveAncestor(id string) *carbon.Entry {
	if !carbon.IsMergedID(id) {
		return nil
	}
	for _, e := range t.liveByLoad[carbon.LoadNumber(id)] {
		if carbon.CompareIDs(e.ID, id) < 0 {
			return e
		}
	}
	return nil
}

// isDead reports whether a load has left its lock free and its files alone for a whole retention.
func (s *Survey) isDead(it *Item) bool {
	quietSince := s.Now.Add(-s.Settings.Retention).UnixMilli()
	if s.Frozen != nil || it.Entry.Start > quietSince || s.IsRunning(it.Entry) {
		return false
	}
	files, err := s.Files(it)
	return err == nil && files.newest() <= quietSince
}

// admit puts an item into the trash.
func (s *Survey) admit(it *Item, retiredAt int64, retention time.Duration) {
	s.startCountdown(it, retiredAt, retention)
	s.Items, s.byKey[it.Key] = append(s.Items, it), it
}

// startCountdown sets the deadline and the holds that are the item's own.
func (s *Survey) startCountdown(it *Item, retiredAt int64, retention time.Duration) {
	note := s.Journal.Note(it.Key)
	switch {
	case retiredAt != 0:
		it.Since = time.UnixMilli(min(retiredAt, farFuture(s.Now).UnixMilli()))
	case !note.Seen.IsZero():
		it.Since = note.Seen
	case s.purpose == ForDisplay && it.Key.Kind == journal.Segment && it.Entry.Status.Retired():
		it.Since, it.Unseen = s.StatusInfo.ModTime(), true
	default:
		it.Since, it.Unseen = s.Now, true
	}
	it.Agreed, it.Paused = it.Since.Add(retention), s.Settings.Paused
	it.cover(s.TableHold(), "the table", s.Now)
	it.cover(note.Hold, it.Key.ID, s.Now)
	if it.Key.Kind == journal.Segment && it.Park == nil && s.datedAhead(it.Entry) {
		hold := &journal.Hold{Until: it.Since, Reason: "its deletion time is in the future"}
		if it.Since.After(s.Now.AddDate(50, 0, 0)) {
			hold.Until = time.Time{}
		}
		it.cover(hold, it.Key.ID, s.Now)
	}
}

// farFuture stands for the end of a hold that has none.
func farFuture(now time.Time) time.Time { return now.AddDate(100, 0, 0) }

// TableHold returns the hold on the whole table, if one is in force.
func (s *Survey) TableHold() *journal.Hold {
	if hold := s.Journal.Note(journal.Key{Kind: journal.Table}).Hold; hold.InForce(s.Now) {
		return hold
	}
	return nil
}

// cover applies a hold, and reports whether that lengthened the item's.
func (it *Item) cover(hold *journal.Hold, by string, now time.Time) bool {
	if !hold.InForce(now) || !hold.Outlasts(it.Hold) {
		return false
	}
	it.Hold, it.HeldBy, it.Agreed = hold, by, later(it.Agreed, hold.Until)
	return true
}

// MarkUntil is the deletion time that engines should see, or zero if they may see the true one.
func (s *Survey) MarkUntil(it *Item) time.Time {
	switch {
	case it.Key.Kind != journal.Segment || it.Park != nil:
		return time.Time{}
	case it.Endless():
		return farFuture(s.Now)
	case it.Hold != nil, s.Settings.Shield && (s.Now.Before(it.Deadline) || it.Kept || it.Paused):
		return it.Agreed
	}
	return time.Time{}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// entryName names a segment or a deleted table in the trash. taken has the names given so far.
func entryName[T any](base string, deadline time.Time, endless bool, taken map[string]T) string {
	first := base + "@expires-" + deadline.UTC().Format("2006-01-02T15-04-05Z")
	if endless {
		first = base + "@held"
	}
	name := first
	for n := 2; ; n++ {
		if _, ok := taken[name]; !ok {
			return name
		}
		name = first + "~" + strconv.Itoa(n)
	}
}

// PlainName strips the deadline from the name of an entry in the trash.
func PlainName(name string) string {
	if i := max(strings.LastIndex(name, "@expires-"), strings.LastIndex(name, "@held")); i >= 0 {
		return name[:i]
	}
	return name
}
