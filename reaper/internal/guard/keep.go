package guard

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Keep does the guard's part of a pass over one table: it records what the table has lost, and gives
// up what carbonfs has reaped. With hard links it also brings the copy up to date, as Sweep does with
// snapshots. Call it before a pass, and again while the journal has the claims of what was deleted.
func (g *Guard) Keep(ctx context.Context, req Request, guard *snapshot.Guard, dir string) ([]Event, error) {
	// A table that has come back must have its lost segments before a pass reaps what they need, and that takes a snapshot.
	if _, ok := g.st.(store.Snapshotter); ok && g.mayBeBack(guard, dir) {
		return g.Look(ctx, req, guard, dir)
	}
	if req.DryRun || !g.mayHaveNews(dir) {
		return nil, nil
	}
	return g.inSession(ctx, req, guard, func(s *session) (err error) {
		// The pass that follows takes no error to mean that the record has all that the table has lost.
		if isOn, err := s.isOn(dir); !isOn {
			return s.failed(dir, err)
		}
		if s.view, err = s.keeper.begin(false, 0); err != nil {
			return s.failed(dir, err)
		}
		t, err := s.capture(dir)
		if t == nil || s.view != "" {
			return err
		}
		missed, err := s.w.Look(t, dir, s.now)
		if err == nil {
			s.noteMissed(t, missed)
			err = s.save(t)
		}
		if err == nil && s.hadLosses[t.Home] {
			err = s.keeper.end(nil)
		}
		return s.failed(dir, err)
	})
}

// mayHaveNews spares a store with snapshots the guard's lock while the record of a table would stay as it is.
func (g *Guard) mayHaveNews(dir string) bool {
	if _, ok := g.st.(store.Snapshotter); !ok {
		return true
	}
	t, err := g.w.Guarded(dir)
	if t != nil {
		err = t.Flaw
	}
	if t == nil || t.GuardRecord == nil {
		return IsUnread(err) && !errors.Is(err, fs.ErrPermission) // A sweep reports what lasts.
	}
	before := t.Clone()
	_, err = g.w.Look(t, dir, nil)
	was, _ := before.Format() // What was read can be written.
	is, _ := t.Format()
	return !store.IsMissing(err) && (err != nil || !bytes.Equal(was, is))
}

// isOn reads the policy again under the lock, since guard=false may have come first.
func (s *session) isOn(dir string) (bool, error) {
	guard, err := s.w.GuardOf(dir, snapshot.ForChange)
	return err == nil && guard != nil && guard.Folder == s.guard.Folder, err
}

// isOff reports whether a policy is known to take a table out of a guard that is still on.
func (s *session) isOff(dir string) bool {
	guard, err := s.w.GuardOf(dir, snapshot.ForChange)
	isOn, _ := s.isOn(s.guard.Folder) // What cannot be read is not known to be on.
	return err == nil && (guard == nil || guard.Folder != s.guard.Folder) && isOn
}

// errMoved is for a table that has left its place during a session. The next sweep finds out where to.
var errMoved = errors.New("it has just been moved or dropped")

// capture brings the copy and the record of the table at dir up to date, if
// the session has a view. It returns nil if the table has no record.
func (s *session) capture(dir string) (*snapshot.Guarded, error) {
	rel, _ := store.Within(s.guard.Folder, dir)
	seen := path.Join(cmp.Or(s.view, s.guard.Folder), rel)
	info, err := s.st.Stat(seen)
	if store.IsMissing(err) {
		return nil, nil
	} else if err != nil {
		return nil, s.failed(dir, err)
	}
	t := s.read(s.guard.HomeOf(info))
	if err = t.Flaw; err == nil && s.view != "" && !s.req.DryRun {
		t, err = s.update(t, rel, info)
	}
	if err != nil {
		s.behind[t.Home] = true
	}
	switch {
	case errors.Is(err, errMoved):
		return nil, nil
	case t.GuardRecord == nil:
		return nil, s.failed(dir, err)
	}
	return t, s.failed(dir, err)
}

// update returns the home that the table has afterwards.
func (s *session) update(t *snapshot.Guarded, rel string, info fs.FileInfo) (*snapshot.Guarded, error) {
	seen := path.Join(s.view, rel)
	id, err := s.w.TableID(seen)
	if err != nil {
		return t, s.fail(t, err)
	}
	isTable, err := s.w.IsTable(seen)
	if err != nil {
		return t, s.fail(t, err)
	}
	if t.GuardRecord != nil && (!isTable || !isOf(t, id, rel)) {
		if err := s.vanish(t); err != nil {
			return t, err
		}
		t = s.read(t.Home)
	}
	if !isTable {
		return t, errMoved
	}
	if t.GuardRecord == nil {
		if err := s.takeBack(t.Home, rel, id); err != nil {
			return t, err
		}
		t = s.read(t.Home)
	}
	if t.GuardRecord == nil {
		t.GuardRecord = &journal.GuardRecord{Path: rel, TableID: id}
		if err := s.save(t); err != nil {
			t.GuardRecord = nil
			return t, err
		}
	}
	// A sweep reads a table's own policy only when the table has changed, so this chance must not pass unnoticed.
	if own := s.readPolicy(path.Join(rel, journal.PolicyPath)); IsUnread(own.err) {
		return t, s.fail(t, own.err)
	}
	above, err := s.above(rel)
	if err != nil {
		return t, err
	}
	base := t.Snapshot
	u, keepErr := s.keeper.keep(t, rel, func() error { return s.checkSame(seen, info, id) })
	if u == nil {
		return t, s.fail(t, keepErr)
	}
	if len(u.Missed) > 0 {
		if _, err = s.now(); err != nil {
			t.Snapshot = base
			return t, s.fail(t, err)
		}
	}
	t.Path, t.TableID, t.Above = rel, cmp.Or(id, t.TableID), above
	s.notePolicies(t, true)
	if err := cmp.Or(keepErr, s.noteLosses(t, u)); err != nil {
		return t, s.fail(t, err)
	}
	s.noteCoverage(t, u)
	if err := s.save(t); err != nil {
		return t, err
	}
	if u.finish != nil {
		return t, u.finish()
	}
	return t, u.problem
}

// fail records why a copy is not current, for `status` to show.
func (s *session) fail(t *snapshot.Guarded, err error) error {
	if store.IsMissing(err) || errors.Is(err, errMoved) {
		return errMoved
	}
	if t.GuardRecord != nil {
		t.Problem = s.failed(t.Dir(), err).Error()
		_ = s.save(t) // Without that, the table still shows as behind.
	}
	return err
}

// checkSame fails if the table at dir is no longer the one that we began to look at.
func (s *session) checkSame(dir string, was fs.FileInfo, id string) error {
	is, err := s.st.Stat(dir)
	if err != nil {
		return err
	}
	now, err := s.w.TableID(dir)
	if err == nil && (store.Sys(is).Ino != store.Sys(was).Ino || now != id) {
		return errMoved
	}
	return err
}

func (s *session) above(rel string) (above []journal.Access, err error) {
	for dir := rel; dir != "."; dir = path.Dir(dir) {
		info, err := s.st.Stat(path.Join(s.view, dir))
		if store.IsMissing(err) {
			return nil, errMoved
		} else if err != nil {
			return nil, err
		}
		above = append(above, accessOf(info))
	}
	slices.Reverse(above)
	return above, nil
}

func accessOf(info fs.FileInfo) journal.Access {
	st := store.Sys(info)
	return journal.Access{Mode: st.Mode & 0o7777, UID: st.Uid, GID: st.Gid}
}

func (s *session) noteCoverage(t *snapshot.Guarded, u *update) {
	if t.Problem = ""; u.problem != nil {
		t.Problem = s.failed(t.Dir(), u.problem).Error()
	}
	if t.Covered.IsZero() {
		s.report(t, Event{Action: ActionCover, Detail: "the table is covered from now on"})
	} else if !u.Changed || u.problem != nil {
		return
	}
	t.Covered = s.w.Now().UTC()
	if info, err := s.st.Stat(path.Join(t.Copy(), carbon.StatusFile)); err == nil {
		t.Status = info.ModTime().UTC()
	}
}

// noteLosses records what has left the table, and gives up what is spent.
func (s *session) noteLosses(t *snapshot.Guarded, u *update) error {
	missed, spent, err := s.w.Account(t, t.Dir(), u.Comparison, s.now)
	if u.Changed {
		t.Reaped = nil // The new snapshot lacks them.
	}
	s.noteMissed(t, missed)
	if err := s.keeper.drop(t, spent); err != nil {
		return err
	}
	t.Released = nil
	return err
}

func (s *session) noteMissed(t *snapshot.Guarded, missed []journal.LostFile) {
	// A drop may delete the journal first, and a new one would take its place in the copy.
	if slices.ContainsFunc(missed, func(file journal.LostFile) bool { return file.Path == journal.Path }) {
		now, _ := s.now() // It has not failed, or nothing would be missed.
		t.LostHold = longestHold(append(notesIn(s.st, t.Holding(journal.Path)), lostHold(t, now)), now)
		t.JournalMissed = now
	}
	if len(missed) > 0 {
		s.report(t, about(missed, ActionVanish, "deleted by others, and kept by the guard"))
	}
}

func about(files []journal.LostFile, action, why string) Event {
	e := Event{Action: action, Detail: fmt.Sprintf("%d files, %s", len(files), why)}
	if len(files) == 1 {
		e.Detail = "1 file, " + why
	}
	for _, file := range files {
		e.Files, e.Bytes = append(e.Files, file.Path), e.Bytes+file.Bytes
	}
	return e
}
