package tables

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"carbonfs/reaper/internal/commit"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// A pass that writes while an engine drops the table can leave the table's
// folder behind, with only our records and lock files in it. Such a remnant does not take the name.

// remnant returns the files of a folder that is one, or else nil.
func (t *Trash) remnant(dir string) *journal.Files {
	files := t.leftByPass(dir)
	// An engine that holds a lock there may be about to write.
	if files == nil || slices.ContainsFunc(files.Paths, func(name string) bool {
		held, err := t.st.Locked(path.Join(dir, name))
		return held || err != nil
	}) {
		return nil
	}
	return files
}

// leftByPass returns the files of a folder that has only what a pass leaves, or else nil.
func (t *Trash) leftByPass(dir string) *journal.Files {
	infos, err := t.st.List(dir)
	if err != nil || len(infos) == 0 || slices.ContainsFunc(infos, func(i fs.FileInfo) bool { return i.Name() != journal.Dir && i.Name() != carbon.LockDir }) {
		return nil
	}
	files, err := t.w.Below(dir)
	if err != nil || slices.ContainsFunc(files.Paths, func(name string) bool { return !isLeftByPass(name) }) {
		return nil
	}
	return &files
}

func isLeftByPass(name string) bool {
	return name == journal.Path || slices.Contains([]string{snapshot.RecordPath, snapshot.RecordTailPath}, strings.TrimSuffix(name, commit.StagedSuffix)) ||
		strings.HasPrefix(name, path.Join(journal.Dir, journal.StagedPrefix)) || commit.IsLockFile(name)
}

// clearRemnants frees the names that a recalled table and its indexes are to have.
func (t *Trash) clearRemnants(d *snapshot.DeletedTable, target string) error {
	dirs := []string{target}
	for _, index := range d.Manifest.Indexes {
		dirs = append(dirs, path.Join(path.Dir(target), index.As))
	}
	for _, dir := range dirs {
		files := t.leftByPass(dir)
		if files == nil {
			continue
		}
		err := t.commits.RemoveUnderLocks(dir, files.Paths...)
		if store.IsBusy(err) {
			return commit.Refuse(snapshot.ErrBusy, "an engine or another carbonfs holds a lock in %s; try again when it has finished", t.w.Name(dir))
		} else if err != nil {
			return err
		}
		for _, name := range files.Dirs {
			if err := t.commits.RemoveIfEmpty(path.Join(dir, name)); err != nil {
				return err
			}
		}
	}
	return nil
}
