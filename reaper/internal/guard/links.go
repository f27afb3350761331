package guard

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// links keeps files by hard links. A table's copy is one tree in its home,
// which has all that the table has, and its lost files too.
type links struct {
	*session
	disk store.Linker
}

// Files in a home.
const (
	nextStatus = "next-status"
	nextFile   = "next-file"
)

const parallelLinks = 4

func (l *links) begin(bool, time.Duration) (string, error) { return l.guard.Folder, nil }

// A table's own pass keeps its copy current, so this looks only for a commit, and for new files of ours, such as a journal with a hold.
func (l *links) isStale(t *snapshot.Guarded) bool {
	if t.Covered.IsZero() || t.Problem != "" || len(t.Released) > 0 {
		return true
	}
	info, err := l.st.Stat(path.Join(t.Dir(), carbon.StatusFile))
	if err != nil || !info.ModTime().Equal(t.Status) {
		return true
	}
	if info, err = l.st.Stat(path.Join(t.Dir(), journal.Dir)); err != nil {
		return !store.IsMissing(err)
	}
	return !info.ModTime().Equal(t.Own)
}

func (l *links) pin(*snapshot.Guarded) {}

func (l *links) end(map[string]bool) error { return nil }

func (l *links) keep(t *snapshot.Guarded, rel string, isSame func() error) (*update, error) {
	dir := path.Join(l.guard.Folder, rel)
	root, err := l.st.Stat(dir)
	if err != nil {
		return nil, err
	}
	if store.Sys(root).Dev != store.Sys(l.like).Dev {
		return nil, fmt.Errorf("it is on another file system than %s, and hard links cannot cross those; set guard=true in a folder above it on its own file system, or guard=false", l.guard.Folder)
	}
	// The copy's tablestatus is the one from before the look at the files, and
	// goes in after them. So it never names a file that the copy lacks.
	hasNextStatus, statusErr := l.linkStatus(t, dir)
	if statusErr != nil && !isUnlinkable(statusErr) && !IsFull(statusErr) {
		return nil, statusErr
	}
	c, err := t.Compare(dir, "", nil)
	if err == nil {
		err = isSame()
	}
	if err != nil {
		return nil, err
	}
	u := &update{Comparison: c, problem: statusErr}
	if IsFull(statusErr) {
		return u, statusErr
	}
	if u.Changed = u.Changed || hasNextStatus; !u.Changed {
		return u, nil
	}
	if err := l.link(t, u, hasNextStatus); err != nil {
		return u, err
	}
	if t.Own = u.Own; u.problem == nil {
		u.finish = func() error {
			stamps, err := u.Stamps()
			if err != nil {
				return err
			}
			return l.write(t.StampsFile(), stamps)
		}
	}
	return u, nil
}

// isUnlinkable tells trouble with one file from trouble that the next would meet too.
func isUnlinkable(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.EMLINK)
}

func (l *links) linkStatus(t *snapshot.Guarded, dir string) (linked bool, err error) {
	from := path.Join(dir, carbon.StatusFile)
	is, err := l.st.Stat(from)
	if store.IsMissing(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if was, err := l.st.Stat(path.Join(t.Links(), carbon.StatusFile)); err == nil && store.Sys(was).Ino == store.Sys(is).Ino {
		return false, nil
	}
	if err = l.linkAfresh(from, path.Join(t.Home, nextStatus)); store.IsMissing(err) {
		return false, nil
	}
	return err == nil, err
}

func (l *links) linkAfresh(from, to string) error {
	if err := l.remove(to); err != nil {
		return err
	}
	return l.disk.CloneFile(from, to, nil)
}

// link durably gives the copy what only the table has. What leaves the table meanwhile is left out.
func (l *links) link(t *snapshot.Guarded, u *update, hasNextStatus bool) error {
	for _, name := range u.Blocked {
		if err := l.removeTree(l.ctx, path.Join(u.Copy, name)); err != nil {
			return err
		}
	}
	touched, err := l.cloneFolders(u.Comparison)
	if err != nil {
		return err
	}
	isStatus := func(name string) bool { return name == carbon.StatusFile }
	added := slices.DeleteFunc(u.Added, isStatus)
	errs := make([]error, len(added))
	snapshot.Each(len(added), parallelLinks, func(i int) {
		errs[i] = l.disk.CloneFile(path.Join(u.Table, added[i]), path.Join(u.Copy, added[i]), nil)
	})
	for _, name := range slices.DeleteFunc(u.Replaced, isStatus) {
		err := l.linkAfresh(path.Join(u.Table, name), path.Join(t.Home, nextFile))
		if err == nil {
			err = l.st.Replace(path.Join(t.Home, nextFile), path.Join(u.Copy, name))
		}
		errs = append(errs, err)
	}
	for _, err := range errs {
		if isUnlinkable(err) {
			u.problem = cmp.Or(u.problem, err)
		} else if err != nil && !store.IsMissing(err) {
			return err
		}
	}
	if err := l.disk.SyncFolders(append([]string{t.Home}, touched...)); err != nil {
		return err
	}
	if hasNextStatus {
		if err := l.st.Replace(path.Join(t.Home, nextStatus), path.Join(u.Copy, carbon.StatusFile)); err != nil {
			return err
		}
		if err := l.st.Sync(path.Join(u.Copy, carbon.MetadataDir)); err != nil {
			return err
		}
	}
	for _, name := range u.GoneFolders {
		_ = l.st.RemoveDir(path.Join(u.Copy, name)) // One that has files goes with the last of them.
	}
	return nil
}

// cloneFolders makes the inspected folders in the copy, a level at a time, and returns those that it made or updated.
func (l *links) cloneFolders(c *snapshot.Comparison) (touched []string, _ error) {
	levels := map[int][]string{}
	for _, name := range c.Folders {
		depth := strings.Count(path.Join(c.Copy, name), "/")
		levels[depth] = append(levels[depth], name)
	}
	for _, depth := range slices.Sorted(maps.Keys(levels)) {
		names, errs := levels[depth], make([]error, len(levels[depth]))
		snapshot.Each(len(names), parallelLinks, func(i int) {
			errs[i] = l.disk.CloneFolder(path.Join(c.Table, names[i]), path.Join(c.Copy, names[i]))
		})
		for i, err := range errs {
			if err == nil {
				touched = append(touched, path.Join(c.Copy, names[i]))
			} else if !store.IsMissing(err) {
				return nil, err
			}
		}
	}
	return touched, nil
}

func (l *links) drop(t *snapshot.Guarded, files []string) error {
	if len(files) == 0 {
		return nil
	}
	if err := l.lock.Check(); err != nil {
		return err
	}
	errs, folders := make([]error, len(files)), map[string]bool{}
	snapshot.Each(len(files), parallelLinks, func(i int) {
		// One that has been put back since the last look is part of the copy again.
		if _, errs[i] = l.st.Stat(path.Join(t.Dir(), files[i])); store.IsMissing(errs[i]) {
			errs[i] = l.remove(path.Join(t.Links(), files[i]))
		}
	})
	for _, name := range files {
		for dir := path.Dir(name); !folders[dir]; dir = path.Dir(dir) {
			folders[dir] = true
		}
	}
	var touched []string
	for _, dir := range slices.Backward(slices.Sorted(maps.Keys(folders))) {
		err := fs.ErrExist
		if _, inTable := l.st.Stat(path.Join(t.Dir(), dir)); store.IsMissing(inTable) && dir != "." {
			err = l.st.RemoveDir(path.Join(t.Links(), dir))
		}
		if errors.Is(err, fs.ErrExist) {
			touched = append(touched, path.Join(t.Links(), dir))
		} else if !store.IsMissing(err) {
			errs = append(errs, err)
		}
	}
	return cmp.Or(cmp.Or(errs...), l.disk.SyncFolders(touched))
}
