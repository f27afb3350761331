package commit

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Unmoved returns the parked segments whose files have yet to move.
func Unmoved(t *snapshot.Table) []journal.Note {
	return slices.DeleteFunc(t.Journal.Notes(), func(note journal.Note) bool {
		return note.Park == nil || note.Park.Moved || t.Entry(note.Key) != nil
	})
}

// FinishParking moves the files of a locked table's parked segments aside.
func (h *Locks) FinishParking(dir string) error {
	c := h.c
	t, err := h.Reread(dir)
	if err != nil || len(Unmoved(t)) == 0 {
		return err
	}
	// Whoever committed may have died before syncing.
	if err := c.Sync(t.Path(carbon.MetadataDir), t.Path(journal.Dir)); err != nil {
		return err
	}
	w, err := h.open(t)
	if err != nil {
		return err
	}
	for _, note := range Unmoved(t) {
		// The folder may be shared with a later compaction, so only the recorded files move.
		var paths []string
		for _, name := range note.Park.Paths {
			ours, err := w.belongsParked(note, name)
			if err != nil {
				return err
			}
			if ours {
				paths = append(paths, name)
			}
		}
		if err := w.moveFiles(t.Dir, t.Path(note.ParkedAt()), paths, note.Park.Dirs, mayBeGone); err != nil {
			return err
		}
		if err := w.setMoved(note, true); err != nil {
			return err
		}
	}
	return nil
}

// IsRecorded reports whether the file at name, if any, is still the one that was recorded. It is false of a file that the table needs.
func (c *Committer) IsRecorded(t *snapshot.Table, files journal.Files, name string) (bool, error) {
	version, reusable := files.Versions[name]
	if needed := t.Needs(name); needed || !reusable {
		return !needed, nil
	}
	info, err := c.Store.Stat(t.Path(name))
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

// unpark moves some or all of a note's parked files back. Until the commit that follows,
// the journal says that they are to be parked, so a crash only undoes this.
func (w *writer) unpark(note journal.Note, paths []string) error {
	if note.Park.Moved {
		if err := w.setMoved(note, false); err != nil {
			return err
		}
	}
	home := w.t.Path(note.ParkedAt())
	emptied, err := w.c.Warehouse.Below(home)
	if err == nil {
		err = w.moveFiles(home, w.t.Dir, paths, emptied.Dirs, mayBeGone)
	}
	if err != nil {
		return err
	}
	for _, name := range paths {
		if _, err := w.c.Store.Stat(w.t.Path(name)); err != nil {
			return fmt.Errorf("parked segment %s is incomplete: %w", note.ID, err)
		}
	}
	return nil
}

// makeFolders makes the folders of some files below another root. It returns them, with those that they stand for.
func (c *Committer) makeFolders(t *snapshot.Table, from, to string, paths []string, orLike fs.FileInfo) (touched []string, _ error) {
	folders, parents := map[string]bool{}, map[string]bool{}
	for _, name := range paths {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			folders[dir] = true
		}
	}
	for _, dir := range append([]string{"."}, slices.Sorted(maps.Keys(folders))...) {
		// A folder admits the same readers as the one it stands for.
		like, err := c.Store.Stat(path.Join(from, dir))
		if store.IsMissing(err) {
			like, err = orLike, nil
		}
		if err == nil && path.Join(to, dir) != t.Dir {
			if err = c.Store.Mkdir(path.Join(to, dir), like); errors.Is(err, fs.ErrNotExist) {
				err = store.MkdirAll(c.Store, t.Dir, path.Join(to, dir), like)
			}
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		if touched = append(touched, path.Join(to, dir), path.Join(from, dir)); path.Join(to, dir) != t.Dir {
			parents[path.Dir(path.Join(to, dir))] = true
		}
	}
	// A file must not move into a folder that a power cut could take away, whoever made that.
	return touched, c.Sync(slices.Sorted(maps.Keys(parents))...)
}

// The two ways to take a file that is to be moved and is not there.
const (
	mayBeGone = false
	mustExist = true
)

// moveFiles durably moves files from one root to another, and then removes those of dirs that this has emptied.
func (w *writer) moveFiles(from, to string, paths, dirs []string, strict bool) error {
	touched, err := w.c.makeFolders(w.t, from, to, paths, w.likeDir)
	if err != nil {
		return err
	}
	var moves errgroup.Group
	moves.SetLimit(w.c.Parallel)
	for _, name := range paths {
		moves.Go(func() error {
			if err := w.c.Store.Move(path.Join(from, name), path.Join(to, name)); strict || !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		})
	}
	if err := moves.Wait(); err != nil {
		return err
	}
	if err := w.c.Sync(touched...); err != nil {
		return err
	}
	for _, dir := range dirs {
		if err := w.c.RemoveIfEmpty(path.Join(from, dir)); err != nil {
			return err
		}
	}
	return nil
}
