package changes

import (
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
)

var wholeTable = journal.Key{Kind: journal.Table}

func orTable(keys []journal.Key) []journal.Key {
	if len(keys) == 0 {
		return []journal.Key{wholeTable}
	}
	return keys
}

// Hold stops the countdown of items, or of the whole table if there are no keys. It never shortens a hold.
func (d *Draft) Hold(keys []journal.Key, hold *journal.Hold) {
	d.recordGone(nil) // What is gone already must not seem to have been under this hold.
	for _, key := range orTable(keys) {
		note := d.note(key)
		note.Hold = note.Hold.Extended(hold)
		shown := note.Hold
		if note.Raised.IsOpen(d.Now) && hold.By != byAlarm {
			note.Raised = new(*note.Raised)
			note.Raised.Other = note.Raised.Other.Extended(hold)
			shown = note.Raised.Other
		}
		d.Put(note)
		d.Step(actionHold, key.ID, shown.Describe())
	}
}

// Release ends the holds on items, or the hold on the whole table if there are no
// keys. Those that are not in the trash stand for the held segments that have gone.
func (d *Draft) Release(keys []journal.Key) error {
	present := slices.DeleteFunc(slices.Clone(keys), func(key journal.Key) bool { return d.t.Item(key) == nil })
	if len(keys) == 0 || len(present) < len(keys) {
		d.releaseGone()
	}
	if len(present) == 0 && len(d.Steps) > 0 && (len(keys) > 0 || d.note(wholeTable).Hold == nil) {
		return nil
	}
	for _, key := range orTable(present) {
		if err := d.release(key, keys); err != nil {
			return err
		}
	}
	return nil
}

func (d *Draft) release(key journal.Key, all []journal.Key) error {
	note, it := d.note(key), d.t.Item(key)
	dated := it != nil && it.Kind.HasEntry() && it.Hold != nil && it.Since.After(d.Now)
	switch {
	case note.Hold != nil || dated:
	case it == nil:
		return rules.NotFound("there is no hold on the whole table; name the segments to release")
	case it.Hold == nil:
		return rules.NotFound("segment %s is not held; `carbonfs trash` shows which are", key.ID)
	case slices.ContainsFunc(all, func(k journal.Key) bool { return k.ID == it.HeldBy }):
		return nil
	default:
		return rules.NotFound("segment %s is kept by the hold on %s; release that", key.ID, it.HeldBy)
	}
	if dated {
		stored := d.t.Entry(key)
		d.Replace(stored, rules.Undated(stored, d.Now))
		note.Mark, d.Timed = nil, true
	}
	if note.Raised.IsOpen(d.Now) {
		d.endAlarm("the alarm")
		return nil
	}
	note.Hold = nil
	d.Put(note)
	d.Step(actionRelease, key.ID, "")
	return nil
}

// releaseGone ends the alarm about held segments that an engine has deleted.
func (d *Draft) releaseGone() {
	for _, it := range d.t.Gone(d.t.Shield) {
		if it.Hold == nil {
			continue
		}
		if it.Unseen {
			d.deletedEarly(it.Key.ID, goneHeld)
		}
		d.Put(journal.Note{Key: it.Key})
		d.Step(actionRelease, it.Key.ID, it.Reason)
	}
}

// Mark disguises from the engines' cleanup those of the items that are held
// or shielded. Marks come off only at a release, so that processes with
// different flags do not undo each other's.
func (d *Draft) Mark(items []*rules.Item, unmark bool) {
	for _, it := range items {
		stored := d.t.Entry(it.Key)
		if stored == nil || d.Edits(stored) || d.t.IsLost(it.Key) {
			continue
		}
		until, note := rules.MarkUntil(it, d.t.Shield, d.Now), d.note(it.Key)
		// A release may have died between a table and its index. No process wants that mark.
		takeOff := unmark || it.Hold == nil && note.Mark != nil && note.Mark.Until > rules.EndlessAfter(d.Now).UnixMilli()
		// A hold without end is marked a century on, and that date need not move.
		enough := until
		if it.Endless() {
			enough = rules.EndlessAfter(d.Now)
		}
		marked := stored.Marked
		if !until.IsZero() && d.t.Facts.WarnsCompaction(stored) {
			// The date alone binds all cleanup that is not forced, and a later pass does the rest.
			marked = func(ms int64) *carbon.Entry { return stored.Retired(stored.Status, ms) }
		}
		switch {
		case until.IsZero() && takeOff && note.Mark != nil:
			d.Replace(stored, it.Entry)
			note.Mark = nil
			d.Step(actionUnmark, it.Key.ID, "")
		case until.IsZero():
			continue
		case stored.RetiredAt >= enough.UnixMilli() && marked(stored.RetiredAt).JSON() == stored.JSON() &&
			(!takeOff || it.Endless() || stored.RetiredAt == until.UnixMilli()):
			continue
		default:
			// Every INSERT OVERWRITE takes the mark off, and the journal keeps only its newest events.
			d.unlogged[len(d.Steps)] = note.Mark != nil
			d.Step(actionMark, it.Key.ID, "against the engines' cleanup")
			note.Mark = &journal.Mark{Entry: it.Entry.JSON(), Until: until.UnixMilli()}
			d.Replace(stored, marked(note.Mark.Until))
			if it.Unseen {
				note.Seen, d.Timed = it.Since.UTC(), true
			}
		}
		d.Put(note)
	}
}
