package rules

import (
	"cmp"
	"slices"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// A deletion time further ahead than this is a hold, not another host's clock.
const clockTolerance = time.Minute

// Trash is what a table has in its trash at one moment.
type Trash struct {
	*Metadata
	Now time.Time
	// Items come in the order of their ids.
	Items []*Item

	byKey  map[journal.Key]*Item
	byName map[string]*Item
	// sources has the items that were merged into each id.
	sources map[string][]*Item
}

// NewTrash lists the retired and the parked segments, with the dead loads and
// the orphans that it is given. They have no deadlines yet.
func NewTrash(m *Metadata, now time.Time, dead map[*carbon.Entry]bool, orphans []*Item) *Trash {
	t := &Trash{Metadata: m, Now: now, byKey: map[journal.Key]*Item{}, sources: map[string][]*Item{}}
	for _, stored := range m.Entries {
		e := m.Unmarked(stored)
		if e.Invisible || !carbon.IsID(e.ID) || m.byID[e.ID] != stored {
			continue
		}
		// Only a dead load is ever marked.
		if e.Status.Retired() || e.Status.Loading() && (stored != e || dead[e]) {
			t.Items = append(t.Items, t.segment(e))
		}
	}
	for _, note := range m.Parked {
		if note.Claim == nil && note.Kind == journal.Segment {
			it := m.newItem(Parked, note.Key, "compaction undone", note.Park.At.UnixMilli())
			it.Entry, _ = carbon.ParseEntry(note.Park.Entry) // The journal has checked it.
			it.Park, t.Items = note.Park, append(t.Items, it)
		}
	}
	t.Items = append(t.Items, orphans...)
	slices.SortStableFunc(t.Items, func(a, b *Item) int {
		return cmp.Or(carbon.CompareIDs(a.Key.ID, b.Key.ID), cmp.Or(b.origin.retired, now).Compare(cmp.Or(a.origin.retired, now)))
	})
	for _, it := range t.Items {
		t.byKey[it.Key], it.Reason = it, cmp.Or(m.takenBackBy(it), it.Reason)
	}
	t.formGroups()
	return t
}

func (t *Trash) segment(e *carbon.Entry) *Item {
	it := t.newItem(Deleted, journal.KeyOf(e), "deleted", e.RetiredAt)
	it.isLost = t.lost[it.Key]
	switch it.Entry = e; {
	case e.Status.Loading():
		it.Kind, it.Reason, it.Lock = DeadLoad, "load died", carbon.SegmentLock(e.ID)
	case e.MergedInto != "":
		it.Kind, it.Reason = Compacted, "compacted into "+e.MergedInto
		t.sources[e.MergedInto] = append(t.sources[e.MergedInto], it)
	case t.neverFinished(e):
		it.Kind, it.Reason = FailedLoad, "load failed"
	case !e.HasDeletionTime():
		it.Kind, it.Reason = Overwritten, "overwritten"
	case e.RetiredByChange():
		it.Kind, it.Reason = Emptied, "emptied"
	}
	if t.LiveAncestor(e.ID) != nil {
		it.Lock = carbon.CompactionLock // A compaction could be making this id again.
	}
	return it
}

// neverFinished recognises a failed load, which an engine marks like a deleted one.
func (t *Trash) neverFinished(e *carbon.Entry) bool {
	if e.End == 0 || e.Status == carbon.Failure && e.MergedInto == "" && !isDatedAhead(e, t.Now) {
		return true
	}
	// Before 1.3 no entry has a size or a segment file.
	return !e.Streamed && e.Size == 0 && (e.SegmentFile != "" || t.modern)
}

func isDatedAhead(e *carbon.Entry, now time.Time) bool {
	return time.UnixMilli(e.RetiredAt).After(now.Add(clockTolerance))
}

// Item returns the item with this key, or nil.
func (t *Trash) Item(key journal.Key) *Item { return t.byKey[key] }

// Sources returns the items that were merged into an id.
func (t *Trash) Sources(id string) []*Item { return t.sources[id] }

// GiveNames names the items after their deadlines.
func (t *Trash) GiveNames() {
	t.byName = make(map[string]*Item, 2*len(t.Items))
	for _, it := range t.Items {
		plain := carbon.SegmentName(it.Key.ID)
		it.Name = EntryName(plain, it, t.byName)
		t.byName[it.Name] = it
		if t.byName[plain] == nil {
			t.byName[plain] = it
		}
	}
}

// Named returns the item that a user means by an entry's name, "Segment_<id>"
// or an id. Of several with one id, the newest is meant.
func (t *Trash) Named(name string) *Item {
	return cmp.Or(t.byName[name], t.byName[carbon.SegmentName(name)])
}

// TableHold returns the hold on the whole table, if one is in force.
func (t *Trash) TableHold() *journal.Hold {
	if hold := t.Journal.Note(journal.Key{Kind: journal.Table}).Hold; hold.InForce(t.Now) {
		return hold
	}
	return nil
}

// Twin returns the item in this index's trash that goes with an item of its parent, or nil.
func (t *Trash) Twin(of *Item) *Item {
	if e := t.byID[of.Key.ID]; e != nil && of.Kind != Parked {
		return t.byKey[journal.KeyOf(e)]
	}
	for _, note := range t.Parked {
		if note.Park.Twin != nil && *note.Park.Twin == of.Key {
			return t.byKey[note.Key]
		}
	}
	return nil
}

// ParentTwin returns the item in this parent's trash that goes with an item of its index, or nil.
func (t *Trash) ParentTwin(of *Item) *Item {
	if of.Kind == Parked && of.Park.Twin != nil {
		return t.byKey[*of.Park.Twin]
	}
	if e := t.byID[of.Key.ID]; e != nil {
		return t.byKey[journal.KeyOf(e)]
	}
	return nil
}
