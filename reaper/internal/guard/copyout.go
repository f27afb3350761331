package guard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"carbonfs/reaper/internal/clone"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// ActionCopyOut moves what the guard keeps of a table from a snapshot into its own folder.
const ActionCopyOut = "copy-out"

// copyLockFile lets one process at a time copy out. The guard's own lock stays free meanwhile.
const copyLockFile = "copy-lock"

// Unpin deletes the older snapshots that need not stay, after copying out what is owed from them.
//
// A record names a copy before its folder is made, and relies on it only once it is whole.
func (g *Guard) Unpin(ctx context.Context, req Request, guard *snapshot.Guard) (events []Event, err error) {
	if req.DryRun {
		return nil, nil
	}
	pins, err := g.w.Pins(guard)
	var lock store.Lock
	for _, pin := range pins {
		if pin.WhyStays() != "" || len(pin.Tables) == 0 {
			continue
		}
		if lock == nil {
			like, err := g.st.Stat(guard.Dir())
			if err == nil {
				lock, err = g.cfg.Lock(ctx, 0, path.Join(guard.Dir(), copyLockFile), like)
			}
			if err != nil {
				return nil, g.failed(guard.Folder, unlessBusy(err))
			}
			defer lock.Close() //nolint:errcheck // It guards no record.
		}
		for _, t := range pin.Tables {
			did, failed := g.copyOut(ctx, req, t, pin.Snapshot)
			if events = append(events, did...); unlessBusy(failed) != nil && g.isStillThere(t) {
				err = errors.Join(err, g.failed(t.Origin(), fmt.Errorf("the snapshot %s stays, since its files cannot be copied out: %w", pin.Snapshot, failed)))
			}
			if failed != nil {
				break
			}
		}
	}
	return events, err
}

// unlessBusy returns err, or nil if a lock was busy: whoever has it, or a later pass, does the work.
func unlessBusy(err error) error {
	if errors.Is(err, snapshot.ErrBusy) {
		return nil
	}
	return err
}

// isStillThere is false of a home whose table has just vanished, or been recalled or released.
func (g *Guard) isStillThere(t *snapshot.Guarded) bool {
	_, err := g.st.Stat(t.RecordFile())
	return !store.IsMissing(err)
}

func (g *Guard) copyOut(ctx context.Context, req Request, t *snapshot.Guarded, from string) ([]Event, error) {
	var names []string
	var like fs.FileInfo
	_, err := g.withOwed(ctx, req, t, from, func(s *session, t *snapshot.Guarded, owed []string) error {
		names, like = owed, s.like
		if err := s.noteCopy(t, from, journal.CopiedOut{}); err != nil {
			return err
		}
		return store.MkdirAll(s.st, t.Home, t.CopiesOf(from), s.like)
	})
	if err != nil || names == nil {
		return nil, err
	}
	job := &clone.Job{Store: g.st, Progress: g.cfg.Progress}
	if err := g.addPaths(job, t.Root(from), t.CopiesOf(from), names); err != nil {
		return nil, err
	}
	if err := job.Run(ctx); err != nil {
		return nil, err
	}
	if err := job.Sync(); err != nil {
		return nil, err
	}
	// A recall that is reading from the snapshot has this lock.
	lock, err := g.cfg.Lock(ctx, 0, path.Join(t.Home, lockFile), like)
	if err != nil {
		return nil, err
	}
	defer lock.Close() //nolint:errcheck // Its file may have been erased by now.
	slices.Sort(names)
	return g.withOwed(ctx, req, t, from, func(s *session, t *snapshot.Guarded, owed []string) error {
		_, begun := t.CopiedOut[from]
		if !begun || slices.ContainsFunc(owed, func(name string) bool { _, has := slices.BinarySearch(names, name); return !has }) {
			return nil
		}
		whole := journal.CopiedOut{Whole: true, Paths: len(names), Owner: clone.Owner(s.st, path.Join(t.Root(from), t.Path))}
		if err := s.noteCopy(t, from, whole); err != nil {
			return err
		}
		s.report(t, Event{Action: ActionCopyOut, Detail: "what the guard keeps of it, so that the snapshot " + from + " can go", Bytes: job.Bytes()})
		return s.keeper.end(nil)
	})
}

// withOwed runs work under the guard's lock, if a home still needs a snapshot that is no table's current copy.
func (g *Guard) withOwed(ctx context.Context, req Request, old *snapshot.Guarded, from string, work func(*session, *snapshot.Guarded, []string) error) ([]Event, error) {
	return g.inSession(ctx, req, old.Guard, func(s *session) error {
		if _, err := s.keeper.begin(false, 0); err != nil {
			return err
		}
		t, state := s.read(old.Home), s.keeper.(*snapshots).state
		if t.GuardRecord == nil || t.CopiedOut[from].Whole || t.Vanished.IsZero() && t.Base(state) == from {
			return t.Flaw
		}
		if owed := t.Owed(state)[from]; owed != nil {
			return work(s, t, owed)
		}
		return nil
	})
}

func (s *session) noteCopy(t *snapshot.Guarded, from string, copied journal.CopiedOut) error {
	if t.CopiedOut == nil {
		t.CopiedOut = map[string]journal.CopiedOut{}
	}
	t.CopiedOut[from] = copied
	return s.save(t)
}

// addPaths adds files and trees below a folder to a job, with the folders on the way to them.
func (g *Guard) addPaths(job *clone.Job, from, to string, names []string) error {
	made := map[string]bool{".": true}
	for _, name := range names {
		var above []string
		for dir := path.Dir(name); !made[dir]; dir = path.Dir(dir) {
			made[dir], above = true, append(above, dir)
		}
		for _, dir := range slices.Backward(above) {
			if err := job.Folder(path.Join(from, dir), path.Join(to, dir)); err != nil {
				return err
			}
		}
		info, err := g.st.Stat(path.Join(from, name))
		if err == nil && info.IsDir() {
			err = job.Tree(withoutScratch(g.st), path.Join(from, name), path.Join(to, name))
		} else if err == nil {
			job.File(path.Join(from, name), path.Join(to, name), info)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// withoutScratch is what the guard keeps of the trees in a store, which may be an overlay.
func withoutScratch(st store.Store) clone.Source {
	return clone.Source{List: st.List, Locate: func(name string, isDir bool) (string, error) {
		if isDir && snapshot.IsScratch(path.Base(name)) {
			return "", nil
		}
		if whole, ok := st.(*snapshot.Overlay); ok {
			return whole.Locate(name)
		}
		return name, nil
	}}
}

// tidyCopies deletes what was copied out for a home, and is no longer owed.
func (k *snapshots) tidyCopies(listed *snapshot.Guarded) error {
	if len(k.untidy(listed)) == 0 {
		return nil
	}
	delete(k.tables, listed.Home) // Only what is on disk may let a file go.
	t := k.read(listed.Home)
	for from, owed := range k.untidy(t) {
		if err := k.lock.Check(); err != nil {
			return err
		}
		if err := k.removeBut(t.CopiesOf(from), owed); err != nil {
			return err
		}
		copied := t.CopiedOut[from]
		copied.Paths = len(owed)
		if t.CopiedOut[from] = copied; copied.Paths == 0 {
			delete(t.CopiedOut, from)
		}
		if err := k.save(t); err != nil {
			return err
		}
	}
	return t.Flaw
}

// untidy returns, by snapshot, what is still owed of each copy that has more.
func (k *snapshots) untidy(t *snapshot.Guarded) map[string][]string {
	if t.GuardRecord == nil || len(t.CopiedOut) == 0 {
		return nil
	}
	owed, untidy := t.Owed(k.state), map[string][]string{}
	for from, copied := range t.CopiedOut {
		if len(owed[from]) == 0 || copied.Whole && len(owed[from]) != copied.Paths {
			untidy[from] = owed[from]
		}
	}
	return untidy
}

// removeBut durably deletes all in a folder but some files and trees, and the folder itself if there are none.
func (s *session) removeBut(dir string, spared []string) error {
	files, err := s.w.Below(dir)
	if store.IsMissing(err) {
		return nil
	} else if err != nil {
		return err
	}
	isSpared := map[string]bool{}
	for _, name := range spared {
		isSpared[name] = true
	}
	stays := func(name string) bool {
		for name != "." && !isSpared[name] {
			name = path.Dir(name)
		}
		return name != "."
	}
	doomed := slices.DeleteFunc(files.Paths, stays)
	if err := s.cfg.DeleteEach(s.ctx, doomed, func(file string) error { return s.remove(path.Join(dir, file)) }); err != nil {
		return err
	}
	var touched []string
	for _, name := range slices.DeleteFunc(files.Dirs, stays) {
		// One that has spared files stays.
		if name = path.Join(dir, name); s.st.RemoveDir(name) != nil {
			touched = append(touched, name)
		}
	}
	return clone.Sync(s.st, append(touched, path.Dir(dir)))
}
