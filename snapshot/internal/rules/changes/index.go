package changes

import (
	"cmp"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
)

// A transition takes three commits where the table has secondary indexes. The indexes first give up the
// segments that are leaving, then the parent changes, and then the indexes take on the segments that have come.
// In between an index only lacks segments, which engines then scan; one of the wrong generation would hide rows.

const withParent = "with its parent"

// Project drafts an index's first commit: it gives up what leaves its parent, and notes what is to follow it back.
func (d *Draft) Project(tr *Transition) error {
	// After a lost tablestatus, the index may have only the returning one of two segments with an id.
	twinOf := func(m Move) *carbon.Entry {
		twin := d.t.ByID(m.Note.ID)
		if rules.IsPastRecall(twin) || m.Note.Kind != journal.Segment || d.Edits(twin) || tr.restore != nil && tr.restore.Has(twin) {
			return nil
		}
		return twin
	}
	order := lastParked(d.t.Journal.Notes())
	for _, m := range tr.Parks {
		if twin := twinOf(m); twin != nil {
			order++
			own, err := d.t.parking(twin, journal.Park{Order: order, Twin: &m.Note.Key})
			if err != nil {
				return err
			}
			own.Note.Follows, own.Detail = &m.Note.Key, cmp.Or(m.Detail, withParent)
			d.leave(own)
		}
	}
	for _, m := range tr.Retires {
		switch twin := twinOf(m); {
		case twin == nil:
		case twin.Status.Live():
			own := retiring(twin, m.Entry.MergedInto, d.Now.UnixMilli())
			own.Note.Follows = &m.Note.Key
			d.leave(own)
		case twin.MergedInto != "" && tr.restore != nil:
			d.record(d.following(tr, journal.KeyOf(twin), m))
		}
	}
	for _, m := range tr.Returns {
		if m.From == nil {
			continue
		}
		if twin := d.t.Twin(m.From); twin != nil {
			own := d.following(tr, twin.Key, m)
			own.Action, own.Detail = m.Action, withParent
			d.record(own)
		}
	}
	// A DELETE points the index at its parent's tableupdatestatus.
	for _, e := range d.t.Entries {
		if edited := d.edited(e); tr.restore != nil && edited != nil && carbon.UpdateFileStamp(e.UpdateFile) != 0 && e.UpdateFile != tr.restore.Version.Updates {
			d.Replace(e, edited.WithUpdateFile(tr.restore.Version.Updates))
		}
	}
	return nil
}

// following notes that a segment of the index is to become what its twin in the parent does.
func (d *Draft) following(tr *Transition, key journal.Key, parent Move) Move {
	note := d.note(key)
	if note.Follows = &parent.Note.Key; tr.restore != nil {
		note.Restored = &journal.Restored{At: tr.restore.At}
	}
	return Move{Note: note}
}

// Follow drafts an index's last commit, which finishes a transition that the parent has
// committed, and takes back one that it has not. parent is nil if that is gone.
func (d *Draft) Follow(parent *rules.Metadata) {
	for _, note := range d.t.Journal.Notes() {
		if note.Follows != nil {
			d.followTwin(note, parent)
		}
	}
}

// followTwin makes a segment of an index live if its twin in the parent is.
func (d *Draft) followTwin(note journal.Note, parent *rules.Metadata) {
	var twin *carbon.Entry
	if parent != nil && note.Claim == nil {
		twin = parent.Entry(*note.Follows)
	}
	stored := d.t.Entry(note.Key)
	parked := note.Park != nil && d.t.ByID(note.ID) == nil
	switch {
	case twin != nil && twin.Status.Live() && stored != nil && stored.Status.Retired() && !stored.Invisible:
		d.Replace(stored, stored.Revived())
		d.Put(journal.Note{Key: note.Key})
		d.Step(actionRecall, note.ID, withParent)
	case twin != nil && twin.Status.Live() && parked:
		d.unpark(note.Key, d.renewed(note))
		d.Step(actionRecall, note.ID, withParent)
	case twin != nil && twin.Status.Retired() && !twin.Invisible && parked:
		// It goes back into tablestatus retired like its twin, whose recall needs it.
		at := cmp.Or(parent.Unmarked(twin).RetiredAt, d.Now.UnixMilli())
		e := parkedEntry(note).Retired(carbon.MarkedForDelete, at)
		if twin.MergedInto != "" {
			e = e.Merged(twin.MergedInto, at)
		}
		d.unpark(note.Key, e)
	case note.Restored != nil && twin != nil && twin.MergedInto == "" && stored != nil && stored.MergedInto != "" && !stored.Invisible:
		// Another compaction may use the id that it was merged into.
		d.Replace(stored, stored.Revived().Retired(carbon.MarkedForDelete, note.Restored.At))
		d.Put(journal.Note{Key: note.Key})
	default:
		note.Follows, note.Restored = nil, nil
		d.Put(note)
	}
}

// renewed gives a parked segment of an index a new .segment file as a restore brings
// it back. Engines may have cached another segment under its id.
func (d *Draft) renewed(note journal.Note) *carbon.Entry {
	e := parkedEntry(note)
	if note.Restored == nil || e.SegmentFile == "" {
		return e
	}
	name := carbon.SegmentFileName(e.ID, note.Restored.At)
	d.Copies = append(d.Copies, Copy{e.SegmentFile, name})
	return e.WithSegmentFile(name)
}

func parkedEntry(note journal.Note) *carbon.Entry {
	e, _ := carbon.ParseEntry(note.Park.Entry) // The journal has checked it.
	return e
}
