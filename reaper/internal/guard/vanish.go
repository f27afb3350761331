package guard

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// vanish starts the countdown of a table that is gone as a whole. Writing the
// record is the commit; moving the home then frees the inode for another table.
func (s *session) vanish(t *snapshot.Guarded) error {
	if t.Vanished.IsZero() {
		before := t.Clone()
		if s.keeper.pin(t); !s.hasCopy(t) {
			return s.claim(t)
		}
		_ = s.remove(t.StampsFile()) // It is of no more use, and on a full disk makes room for the record.
		now, err := s.now()
		if err == nil {
			// Where the store has no clock but ours, only this shows that it has been set back.
			if record, err := s.st.Stat(t.RecordFile()); err == nil && record.ModTime().After(now) {
				now = record.ModTime().UTC()
			}
			t.Vanished, t.Reaped = now, nil
			err = s.inherit(t)
		}
		if err == nil {
			err = s.cfg.WithRoom(func() error { return s.save(t) })
		}
		if err != nil {
			t.GuardRecord = before
			return err
		}
		detail := "the table is gone, and the guard keeps it; `carbonfs recall` brings it back"
		if t.Hold.InForce(t.Vanished) {
			detail = "the table was held; " + detail
		}
		s.report(t, Event{Action: ActionVanish, Detail: detail, Bytes: t.Bytes, Alarm: true})
	}
	if err := s.cfg.WithRoom(func() error { return store.MkdirAll(s.st, s.guard.Dir(), s.guard.VanishedDir(), s.like) }); err != nil {
		return err
	}
	return s.move(t, path.Join(s.guard.VanishedDir(), HomeName(t.Vanished)))
}

// hasCopy is false only of a table that is known never to have been copied.
func (s *session) hasCopy(t *snapshot.Guarded) bool {
	_, err := s.st.Stat(t.Copy())
	return !t.Covered.IsZero() || !store.IsMissing(err)
}

// inherit gives a vanished table its policies, its size, and the longest hold on anything in it.
func (s *session) inherit(t *snapshot.Guarded) error {
	settings, err := s.w.Settings(path.Dir(t.Origin()), snapshot.ForChange)
	if IsUnread(err) { // The trash reports a policy that is damaged.
		return err
	}
	s.notePolicies(t, false)
	// As for a deleted table, no later policy or flag shortens what is set now.
	if settings.From[journal.TableRetention] != snapshot.FromDefault {
		t.Retention = max(t.Retention, settings.TableRetention)
	}
	whole := s.w.Over(map[string]*snapshot.Guarded{t.Copy(): t})
	files, _ := whole.Below(t.Copy()) // A size that is unknown shows as none.
	t.Bytes = files.Bytes
	notes := append(notesIn(whole.Store, t.Copy()), journal.Note{Hold: t.Hold}, lostHold(t, t.Vanished))
	for _, lost := range t.Entries {
		notes = append(notes, lost.Note)
	}
	status, _, err := whole.Store.ReadFile(path.Join(t.Copy(), carbon.StatusFile), carbon.MaxStatusBytes)
	if err != nil && !store.IsMissing(err) {
		notes = append(notes, journal.Note{Hold: &journal.Hold{Reason: "its tablestatus, which may have had holds, could not be read"}})
	}
	entries, _ := carbon.ParseStatus(string(status)) // One that is missing or garbled has no dates, so the notes decide.
	t.Hold = longestHold(append(notes, datedHolds(entries, notes, t.Vanished)...), t.Vanished)
	return nil
}

// notesIn returns the notes of a table's copy. A journal that cannot be read counts as a hold.
func notesIn(st store.Store, dir string) []journal.Note {
	j, err := readJournal(st, dir)
	if err != nil {
		return []journal.Note{{Hold: &journal.Hold{Reason: "its journal, which may have had holds, could not be read"}}}
	}
	return slices.Clone(j.Notes())
}

// lostHold has the hold of a journal that went so lately that one drop may have taken both it and the table.
func lostHold(t *snapshot.Guarded, now time.Time) journal.Note {
	if now.Sub(t.JournalMissed) > journal.Day {
		return journal.Note{}
	}
	return journal.Note{Hold: t.LostHold}
}

func (s *session) move(t *snapshot.Guarded, to string) error {
	if err := s.lock.Check(); err != nil {
		return err
	}
	if err := s.st.Move(t.Home, to); err != nil {
		return err
	}
	delete(s.tables, t.Home)
	delete(s.saved, t.Home)
	return cmp.Or(s.st.Sync(path.Dir(to)), s.st.Sync(path.Dir(t.Home)))
}

func isClaimed(t *snapshot.Guarded) bool { return strings.HasSuffix(t.Home, snapshot.ClaimedSuffix) }

// claim puts a home past recall. It is erased when the session ends.
func (s *session) claim(t *snapshot.Guarded) error {
	if s.req.DryRun {
		return nil
	}
	to := t.Home + "-" + rand.Text()[:8] + snapshot.ClaimedSuffix
	if err := s.move(t, to); err != nil {
		return err
	}
	s.claimed = append(s.claimed, to)
	return nil
}

// erase deletes a claimed home. Another process may be doing the same.
func (s *session) erase(home string) error {
	// Whoever claimed it may have died before syncing.
	err := s.st.Sync(path.Dir(home))
	if err == nil {
		err = s.unstage(s.ctx, home, stagingDir, tableStagingDir)
	}
	if err == nil {
		err = s.removeTree(s.ctx, home)
	}
	if err != nil && !store.IsMissing(err) {
		return s.failed(s.guard.Folder, fmt.Errorf("%s stays until its files can be deleted: %w", home, err))
	}
	return nil
}

// removeTree deletes a file or a folder of the guard's own.
func (g *Guard) removeTree(ctx context.Context, name string) error {
	if info, err := g.st.Stat(name); err != nil || !info.IsDir() {
		return g.remove(name)
	}
	files, err := g.w.Below(name)
	if err == nil {
		err = g.cfg.DeleteEach(ctx, files.Paths, func(file string) error { return g.remove(path.Join(name, file)) })
	}
	for _, dir := range files.Dirs {
		if err == nil || store.IsMissing(err) {
			err = g.st.RemoveDir(path.Join(name, dir))
		}
	}
	return err
}

// ErrGone is the error for a vanished table that has just been recalled or released.
var ErrGone = errors.New("it has just been recalled or reaped")

// Homes are those of the vanished tables of a guard whose lock is held.
type Homes struct{ s *session }

// WithVanished calls change under the lock of the guard that has a vanished table. What it claims is deleted afterwards.
func (g *Guard) WithVanished(ctx context.Context, req Request, d *snapshot.DeletedTable, change func(Homes) error) error {
	_, err := g.inSession(ctx, req, d.Vanished.Tables[0].Guard, func(s *session) error { return change(Homes{s}) })
	return err
}

// SaveHold records the hold in the table's manifest, which may be none.
func (h Homes) SaveHold(d *snapshot.DeletedTable) (err error) {
	// The table is held while any of its records is, so its own comes first.
	hold := d.Manifest.Hold
	for _, member := range d.Vanished.Tables {
		t := h.s.read(member.Home)
		if err = cmp.Or(err, t.Flaw); err == nil {
			t.Hold, hold = hold, nil
			err = h.s.save(t)
		}
	}
	return err
}

// Claim puts a table past recall. Call Tidy after the last one.
func (h Homes) Claim(d *snapshot.DeletedTable) error {
	// The indexes go first, since alone they would show as tables of their own.
	for _, t := range slices.Backward(d.Vanished.Tables) {
		if err := h.s.claim(t); err != nil {
			return err
		}
	}
	return nil
}

// Tidy deletes the snapshots that only claimed tables needed, in the guard that had d. It does nothing unless that is a vanished table.
func (g *Guard) Tidy(ctx context.Context, req Request, d *snapshot.DeletedTable) error {
	if d == nil || d.Vanished == nil {
		return nil
	}
	return g.WithVanished(ctx, req, d, func(h Homes) error {
		_, err := h.s.keeper.begin(false, 0)
		if err == nil {
			err = h.s.keeper.end(nil)
		}
		return g.failed(h.s.guard.Folder, err)
	})
}

func readJournal(st store.Store, dir string) (*journal.Journal, error) {
	data, _, err := st.ReadFile(path.Join(dir, journal.Path), journal.MaxBytes)
	if store.IsMissing(err) {
		return &journal.Journal{}, nil
	} else if err != nil {
		return nil, err
	}
	var unread error
	j, err := journal.Parse(data, func(name string) bool {
		_, err := st.Stat(path.Join(dir, journal.Dir, name))
		if !store.IsMissing(err) {
			unread = err
		}
		return err == nil
	})
	return j, cmp.Or(err, unread)
}

// datedHolds returns the holds that only the dates of entries still show, since no note explains their marks.
func datedHolds(entries []*carbon.Entry, notes []journal.Note, now time.Time) (holds []journal.Note) {
	marked := map[journal.Key]bool{}
	for _, note := range notes {
		marked[note.Key] = marked[note.Key] || note.Mark != nil
	}
	for _, e := range entries {
		if dated := snapshot.DatedHold(e, now); dated != nil && !e.Invisible && !e.Status.Live() && !marked[journal.KeyOf(e)] {
			holds = append(holds, journal.Note{Key: journal.KeyOf(e), Hold: dated})
		}
	}
	return holds
}

// longestHold returns the hold that a vanished table inherits from its notes, or nil.
func longestHold(notes []journal.Note, now time.Time) (longest *journal.Hold) {
	for _, note := range notes {
		if note.Hold.InForce(now) && note.Hold.Outlasts(longest) {
			longest = note.Hold
		}
	}
	return longest
}
