package rules

import (
	"slices"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Gone returns the segments that the journal knows from the trash, and whose
// entries an engine has since cleaned. Those that were held have a Hold.
func (t *Trash) Gone(shield bool) (gone []*Item) {
	notes := t.Journal.Notes()
	hasHolds := slices.ContainsFunc(notes, func(note journal.Note) bool { return note.Hold.InForce(t.Now) })
	for _, note := range notes {
		known := note.Hold != nil || note.Mark != nil || !note.Seen.IsZero() || !note.Gone.IsZero()
		if note.Kind != journal.Segment || !known || note.Claim != nil || note.Park != nil || !IsPastRecall(t.Entry(note.Key)) {
			continue
		}
		it := &Item{Kind: Gone, Key: note.Key, Name: carbon.SegmentName(note.ID), Reason: "an engine deleted it", Since: note.Gone}
		if note.Gone.IsZero() {
			it.Since, it.Unseen = t.Now, true
			it.cover(t.TableHold(), "the table", t.Now)
		}
		// Without the shield, only a hold marks an entry: its own, or one on a segment whose recall needs it.
		if note.Mark != nil && hasHolds && !shield {
			hold := &journal.Hold{Until: time.UnixMilli(note.Mark.Until).UTC()}
			if isEndless(hold.Until, t.Now) {
				hold.Until = time.Time{}
			}
			it.cover(hold, note.ID, t.Now)
		}
		if note.Hold.InForce(t.Now) {
			it.Hold, it.HeldBy = note.Hold, note.ID
		}
		gone = append(gone, it)
	}
	return gone
}

// MayHaveRemoved reports whether the journal's events allow that carbonfs, and
// not an engine, took a segment away. actions are those by which it does so.
func (m *Metadata) MayHaveRemoved(key journal.Key, actions ...string) bool {
	note := m.Journal.Note(key)
	return note.Claim != nil || note.Park != nil || slices.ContainsFunc(m.Journal.Events(), func(e journal.Event) bool {
		return slices.Contains(actions, e.Action) && e.At.UnixMilli() >= key.Start && (e.More > 0 || slices.Contains(e.Segments, key.ID))
	})
}
