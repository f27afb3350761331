package reaper

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"syscall"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// park takes an entry out of tablestatus and into the journal. Were it only
// marked for delete, the next compaction would use its id and folder again,
// and cleaning the old segment would delete the new one.
func (p *plan) park(stored *carbon.Entry, sources []journal.Source, twin *journal.Key) error {
	files, err := p.Parkable(stored)
	if err != nil {
		return err
	}
	var order int64
	for _, note := range slices.Concat(p.Journal.Notes(), p.notes) {
		if note.Park != nil {
			order = max(order, note.Park.Order)
		}
	}
	key := journal.KeyOf(stored)
	p.edits[stored], p.timed = nil, true
	p.put(journal.Note{Key: key, Hold: p.note(key).Hold, Park: &journal.Park{
		Files: files, Entry: stored.Revived().JSON(), At: p.Now.UTC(), Order: order + 1, Sources: sources, Twin: twin,
	}})
	step := p.step(actionPark, stored.ID, "compaction undone")
	step.Files, step.Bytes = files.Paths, files.Bytes
	return nil
}

// unmoved returns the parked segments whose files have yet to move.
func unmoved(t *snapshot.Table) []journal.Note {
	return slices.DeleteFunc(t.Journal.Notes(), func(note journal.Note) bool {
		return note.Park == nil || note.Park.Moved || t.Entry(note.Key) != nil
	})
}

// finishParking moves the files of a locked table's parked segments aside.
func (r *Reaper) finishParking(held *heldLocks, old *snapshot.Survey) error {
	s, err := r.resurvey(old)
	if err != nil || len(unmoved(s.Table)) == 0 {
		return err
	}
	// Whoever committed may have died before syncing.
	if err := r.sync(s.Path(carbon.MetadataDir), s.Path(journal.Dir)); err != nil {
		return err
	}
	w, err := r.open(held, s)
	if err != nil {
		return err
	}
	for _, note := range unmoved(s.Table) {
		// The folder may be shared with a later compaction, so only the recorded files move.
		var paths []string
		for _, name := range note.Park.Paths {
			ours, err := r.isRecorded(s.Table, note.Park.Files, name)
			if err != nil {
				return err
			}
			if ours {
				paths = append(paths, name)
			}
		}
		if err := w.moveFiles(s.Dir, s.Path(note.ParkedAt()), paths, note.Park.Dirs); err != nil {
			return err
		}
		if err := w.setMoved(note, true); err != nil {
			return err
		}
	}
	return nil
}

// isRecorded reports whether the file at name, if any, is still the one that was recorded.
func (r *Reaper) isRecorded(t *snapshot.Table, files journal.Files, name string) (bool, error) {
	version, reusable := files.Versions[name]
	if t.Needs(name) || !reusable {
		return !t.Needs(name), nil
	}
	info, err := r.st.Stat(t.Path(name))
	if store.IsMissing(err) {
		return false, nil
	}
	return err == nil && info.ModTime().UnixMilli() == version, err
}

func (w *writer) setMoved(note journal.Note, moved bool) error {
	park := *note.Park
	park.Moved, note.Park = moved, &park
	return w.append(journal.Record{Notes: []journal.Note{note}})
}

// unpark moves a parked segment's files back. Until the commit that follows,
// the journal says that they are to be parked, so a crash only undoes this.
func (w *writer) unpark(note journal.Note) error {
	if note.Park.Moved {
		if err := w.setMoved(note, false); err != nil {
			return err
		}
	}
	home := w.s.Path(note.ParkedAt())
	emptied, err := w.r.w.Below(home)
	if err == nil {
		err = w.moveFiles(home, w.s.Dir, note.Park.Paths, emptied.Dirs)
	}
	if err != nil {
		return err
	}
	for _, name := range note.Park.Paths {
		if _, err := w.r.st.Stat(w.s.Path(name)); err != nil {
			return fmt.Errorf("parked segment %s is incomplete: %w", note.ID, err)
		}
	}
	return nil
}

// moveFiles durably moves those of paths that exist from one root to another,
// and then removes those of dirs that this has emptied.
func (w *writer) moveFiles(from, to string, paths, dirs []string) error {
	folders := map[string]bool{}
	for _, name := range paths {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			folders[dir] = true
		}
	}
	var touched []string
	for _, dir := range append([]string{"."}, slices.Sorted(maps.Keys(folders))...) {
		// A parked folder admits the same readers as the one it stands for.
		like, err := w.r.st.Stat(path.Join(from, dir))
		if store.IsMissing(err) {
			like, err = w.likeDir, nil
		}
		if err == nil {
			err = store.MkdirAll(w.r.st, w.s.Dir, path.Join(to, dir), like)
		}
		if err != nil {
			return err
		}
		touched = append(touched, path.Join(to, dir), path.Join(from, dir))
	}
	errs := make([]error, len(paths))
	snapshot.Each(len(paths), w.r.cfg.Parallel, func(i int) {
		if err := w.r.st.Move(path.Join(from, paths[i]), path.Join(to, paths[i])); !errors.Is(err, fs.ErrNotExist) {
			errs[i] = err
		}
	})
	if err := firstOf(errs); err != nil {
		return err
	}
	if err := w.r.sync(touched...); err != nil {
		return err
	}
	for _, dir := range dirs {
		if err := w.r.removeIfEmpty(path.Join(from, dir)); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reaper) removeIfEmpty(dir string) error {
	err := r.st.RemoveDir(dir)
	if store.IsMissing(err) || errors.Is(err, syscall.ENOTEMPTY) || errors.Is(err, syscall.EEXIST) {
		return nil
	}
	return err
}

func firstOf(errs []error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}
