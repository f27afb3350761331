package guard

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"slices"
	"time"

	"carbonfs/reaper/internal/guard/owed"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// settle releases those of a table's losses that are no longer owed. A table in
// the trash keeps them, as it keeps its segments.
func (s *session) settle(t *snapshot.Guarded) error {
	if !t.HasLosses() || t.Dir() != t.Origin() {
		return nil
	}
	whole, err := s.surveyWhole(t)
	if errors.Is(err, snapshot.ErrNotTable) {
		return nil
	} else if err != nil {
		return s.failed(t.Dir(), err)
	}
	// Checking the table costs what its size does, so that waits until it matters.
	facts := s.facts(t, whole)
	if facts.Sound = s.mayExpire(t.Dir()); owed.Release(t.GuardRecord, facts).IsEmpty() {
		return s.failed(t.Dir(), s.save(t))
	}
	if facts.Sound {
		err = s.checkClock()
		facts.Sound = err == nil && s.isSound(t.Dir())
	}
	return s.failed(t.Dir(), cmp.Or(s.release(t, owed.Release(t.GuardRecord, facts), "past their deadline"), err))
}

// surveyWhole surveys a table as it would be with its losses back.
func (s *session) surveyWhole(t *snapshot.Guarded) (*snapshot.Survey, error) {
	// An index's deadlines are its parent's, whose losses must therefore be known.
	for _, dir := range s.w.Relatives(t.Dir()) {
		if s.view != "" && s.isOn(dir) {
			if _, err := s.capture(dir); err != nil {
				return nil, err
			}
		}
	}
	family, err := s.family(t)
	if err != nil {
		return nil, err
	}
	tables := map[string]*snapshot.Guarded{}
	for _, member := range family {
		if tables[member.Dir()] = member; len(member.Losses) > 0 {
			if err := s.findEntries(member); err != nil {
				return nil, err
			}
			_ = s.save(member) // On a full disk it must go on to release. The next session finds the entries again.
		}
	}
	w := s.w.Over(tables)
	table, err := w.Fresh(t.Dir())
	if err != nil {
		return nil, err
	}
	return w.Survey(table, snapshot.ForChange), nil
}

// findEntries adds to a record the entries that its lost files had.
func (s *session) findEntries(t *snapshot.Guarded) error {
	live, err := s.w.Fresh(t.Dir())
	if err != nil || live.Flaw() != nil {
		return nil // Nothing is released from a table that is damaged, or has just gone.
	}
	history, _, err := live.History()
	if err != nil {
		return err
	}
	notes := s.notes(t, live)
	cleaned := owed.Cleaned(t.GuardRecord, live.Entries, history, notes, s.w.Now().UTC())
	maps.DeleteFunc(cleaned, func(e *carbon.Entry, _ time.Time) bool { return s.hasNothingOf(t, e) })
	if len(cleaned) == 0 {
		return nil
	}
	var found []journal.LostEntry
	for _, e := range slices.SortedFunc(maps.Keys(cleaned), func(a, b *carbon.Entry) int { return carbon.CompareIDs(a.ID, b.ID) }) {
		found = append(found, owed.Remember(e, notes[journal.KeyOf(e)], cleaned[e]))
	}
	if err := s.findDeletions(t, live, found); err != nil {
		return err
	}
	t.Entries = append(t.Entries, found...)
	return nil
}

// hasNothingOf reports whether a segment has surely ended. An old snapshot's journal may still show it held.
func (s *session) hasNothingOf(t *snapshot.Guarded, e *carbon.Entry) bool {
	for _, loss := range t.Losses {
		if slices.ContainsFunc(loss.Files, func(file journal.LostFile) bool { return owed.SegmentOf(file.Path) == e.ID }) {
			return false
		}
	}
	name := carbon.SegmentDir(e.ID)
	if e.SegmentFile != "" {
		name = path.Join(carbon.SegmentsDir, e.SegmentFile)
	}
	_, err := s.st.Stat(path.Join(t.Copy(), name))
	return store.IsMissing(err)
}

// notes returns the journal's notes. Those that it has forgotten come from the
// snapshot of the newest loss. Without them, a hold is still known by its date.
func (s *session) notes(t *snapshot.Guarded, live *snapshot.Table) map[journal.Key]journal.Note {
	all := live.Journal.Notes()
	if newest := t.Losses[len(t.Losses)-1]; newest.Snapshot != "" && !newest.Reaped {
		if old, err := readJournal(s.st, t.CopyOf(newest)); err == nil {
			all = append(old.Notes(), all...)
		}
	}
	notes := map[journal.Key]journal.Note{}
	for _, note := range all {
		// A note that a segment is gone has only its hold left.
		if _, known := notes[note.Key]; !known || note.Gone.IsZero() {
			notes[note.Key] = note
		}
	}
	return notes
}

func readJournal(st store.Store, dir string) (*journal.Journal, error) {
	data, _, err := st.ReadFile(path.Join(dir, journal.Path), journal.MaxBytes)
	if store.IsMissing(err) {
		return &journal.Journal{}, nil
	} else if err != nil {
		return nil, err
	}
	return journal.Parse(data, func(name string) bool {
		_, err := st.Stat(path.Join(dir, journal.Dir, name))
		return err == nil
	})
}

// findDeletions gives entries their rows of the newest tableupdatestatus, lost or not, that was in force and has any.
func (s *session) findDeletions(t *snapshot.Guarded, live *snapshot.Table, entries []journal.LostEntry) error {
	st := s.w.Over(map[string]*snapshot.Guarded{t.Dir(): t}).Store
	infos, err := st.List(live.Path(carbon.MetadataDir))
	if err != nil || len(live.Entries) == 0 {
		return err
	}
	for _, info := range infos {
		stamp := carbon.UpdateFileStamp(info.Name())
		if stamp == 0 || stamp > carbon.UpdateFileStamp(live.Entries[0].UpdateFile) {
			continue
		}
		data, _, err := st.ReadFile(live.Path(path.Join(carbon.MetadataDir, info.Name())), carbon.MaxStatusBytes)
		if err != nil && !store.IsMissing(err) {
			return err
		}
		rows, _ := carbon.UpdateRows(string(data)) // One that a killed statement left half written was never in force.
		for i := range entries {
			// Before the segment began, its id may have been another's.
			if e := &entries[i]; len(rows[e.ID]) > 0 && stamp > max(e.DeletedAt, e.Start) {
				e.Deletions, e.DeletedAt = rows[e.ID], stamp
			}
		}
	}
	return nil
}

func (s *session) facts(t *snapshot.Guarded, whole *snapshot.Survey) owed.Facts {
	live, err := s.w.Fresh(t.Dir())
	mustWait := s.w.CheckShort(whole.Settings, journal.Retention) != nil || whole.Now.Before(s.w.KeepsLossesUntil(t, whole.Settings))
	f := owed.Facts{
		Now: whole.Now, Retention: whole.Settings.Retention, Known: err == nil && !whole.Damaged,
		Stopped: mustWait || whole.Settings.Paused || whole.TableHold() != nil,
	}
	if !f.Known {
		return f
	}
	for _, it := range whole.Items {
		files, err := whole.Files(it)
		if err != nil {
			return owed.Facts{}
		}
		e := live.Entry(it.Key)
		item := owed.Item{Key: it.Key, Held: it.Hold != nil, InTable: e != nil && !e.Invisible}
		for _, file := range files.List {
			item.Files = append(item.Files, file.Path)
		}
		if it.Due(whole.Now) && !mustWait {
			_, err := whole.Deletable(it)
			item.Expired = err == nil
		}
		f.Items = append(f.Items, item)
	}
	return f
}

// isSound reports whether the table itself, without the guard, is shown to have no damage.
func (s *session) isSound(dir string) bool {
	t, err := s.w.Reread(dir)
	// Nothing that the guard has would mend a held segment that is gone for good.
	return err == nil && !slices.ContainsFunc(s.w.Survey(t, snapshot.ForChange).Check(), func(f snapshot.Finding) bool { return f.Damage && f.Kind != "gone" })
}

func (s *session) release(t *snapshot.Guarded, released owed.Released, why string) error {
	var missed []journal.LostFile
	for _, loss := range t.Losses {
		for _, file := range loss.Files {
			if released.Files[file.Path] && !loss.Reaped {
				missed = append(missed, file)
			}
		}
	}
	owed.Without(t.GuardRecord, released)
	if !s.req.DryRun {
		if err := s.keeper.release(t, slices.Sorted(maps.Keys(released.Files))); err != nil {
			return err
		}
	}
	if len(missed) > 0 {
		s.report(t, about(missed, ActionRelease, why))
	}
	return nil
}
