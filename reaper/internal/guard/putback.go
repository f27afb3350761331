package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// What is on its way back is first made whole in its home, and then renamed into
// place. A recall that is cut off finds it there, and goes on.
const (
	stagingDir      = "staging"
	tableStagingDir = stagingDir + "-table"
)

const parallelCopies = 4

// copying is one file to clone.
type copying struct {
	from, to string
	info     fs.FileInfo
}

// stage locks a home against another recall, and runs work. The guard's own lock stays free, since copying can take hours.
func (g *Guard) stage(ctx context.Context, req Request, t *snapshot.Guarded, name string, work func(dir string, like fs.FileInfo) error) error {
	like, err := g.st.Stat(t.Home)
	if err != nil {
		return err
	}
	lock, err := g.cfg.Lock(ctx, req.Wait, path.Join(t.Home, lockFile), like)
	if err != nil {
		return err
	}
	defer lock.Close() //nolint:errcheck // Its file may have been erased by now.
	dir := path.Join(t.Home, name)
	if err := store.MkdirAll(g.st, t.Home, dir, like); err != nil {
		return err
	}
	return work(dir, like)
}

// cloneAll leaves alone the files that an earlier attempt, or the servers, have copied whole.
func (g *Guard) cloneAll(ctx context.Context, files []copying) error {
	var planned int64
	for _, file := range files {
		planned += file.info.Size()
	}
	g.cfg.Progress(planned, 0)
	progress := func(bytes int64) error {
		g.cfg.Progress(0, bytes)
		return ctx.Err()
	}
	errs := make([]error, len(files))
	snapshot.Each(len(files), parallelCopies, func(i int) {
		file := files[i]
		if errs[i] = ctx.Err(); errs[i] != nil {
			return
		}
		if there, err := g.st.Stat(file.to); err == nil && there.Size() == file.info.Size() && there.ModTime().Equal(file.info.ModTime()) {
			errs[i] = progress(there.Size())
		} else if errs[i] = g.remove(file.to); errs[i] == nil {
			errs[i] = g.clone(file, progress)
		}
	})
	return cmp.Or(errs...)
}

// clone makes no hard link to a file that is locked or appended to. A table
// that was only moved out of the guarded folder still has that file.
func (g *Guard) clone(file copying, progress func(int64) error) error {
	_, links := g.st.(store.Linker)
	dir := path.Base(path.Dir(file.from))
	if !links || !file.info.Mode().IsRegular() || dir != journal.Dir && dir != carbon.LockDir {
		return g.st.(store.Cloner).CloneFile(file.from, file.to, progress)
	}
	data, like, err := g.st.ReadFile(file.from, max(journal.MaxBytes, file.info.Size()))
	if err == nil {
		err = g.st.Create(file.to, data, like)
	}
	if err != nil {
		return err
	}
	return progress(file.info.Size())
}

func (g *Guard) syncAll(dirs []string) error {
	if disk, ok := g.st.(store.Linker); ok {
		return disk.SyncFolders(dirs)
	}
	for _, dir := range dirs {
		if err := g.st.Sync(dir); err != nil {
			return err
		}
	}
	return nil
}

// PutBack gives a table those of its lost files that wanted accepts. It replaces
// nothing, and each file arrives whole, after the files that it names.
func (g *Guard) PutBack(ctx context.Context, req Request, t *snapshot.Guarded, wanted func(file string) bool) ([]Event, error) {
	var lost []journal.LostFile
	copies := map[string]string{}
	for _, loss := range t.Losses {
		for _, file := range loss.Files {
			if !wanted(file.Path) {
				continue
			}
			if _, err := g.st.Stat(path.Join(t.Dir(), file.Path)); store.IsMissing(err) {
				lost, copies[file.Path] = append(lost, file), t.CopyOf(loss)
			} else if err != nil {
				return nil, g.failed(t.Dir(), err)
			}
		}
	}
	if len(lost) == 0 {
		return nil, nil
	}
	slices.SortFunc(lost, func(a, b journal.LostFile) int {
		return cmp.Or(cmp.Compare(rank(a.Path), rank(b.Path)), strings.Compare(a.Path, b.Path))
	})
	e := about(lost, ActionPutBack, "from the guard")
	if e.Table = g.w.Name(t.Dir()); req.DryRun {
		return []Event{e}, nil
	}
	err := g.stage(ctx, req, t, stagingDir, func(staging string, _ fs.FileInfo) error {
		files := make([]copying, len(lost))
		for i, file := range lost {
			from := path.Join(copies[file.Path], file.Path)
			info, err := g.st.Stat(from)
			if err != nil {
				return err
			}
			files[i] = copying{from, path.Join(staging, strconv.FormatUint(store.Sys(info).Ino, 10)+"-"+strconv.Itoa(i)), info}
		}
		if err := g.cloneAll(ctx, files); err != nil {
			return err
		}
		return g.moveIn(t.Dir(), staging, lost, files, copies)
	})
	if err != nil {
		return nil, g.failed(t.Dir(), fmt.Errorf("its files are not all back, and another try goes on from here: %w", err))
	}
	return []Event{e}, nil
}

// rank puts data before the indexes that name it, and those before the metadata.
func rank(file string) int {
	switch kind := carbon.ParseName(path.Base(file)).Kind; {
	case file == carbon.StatusFile:
		return int(carbon.Temporary) + 1
	case kind == carbon.Unknown && path.Dir(file) == carbon.MetadataDir:
		return int(carbon.Temporary)
	default:
		return int(kind)
	}
}

func (g *Guard) moveIn(table, staging string, lost []journal.LostFile, files []copying, copies map[string]string) error {
	made, touched := map[string]bool{".": true}, []string{staging}
	var makeFolder func(from, dir string) error
	makeFolder = func(from, dir string) error {
		if made[dir] {
			return nil
		}
		if err := makeFolder(from, path.Dir(dir)); err != nil {
			return err
		}
		made[dir], touched = true, append(touched, path.Join(table, path.Dir(dir)))
		if _, err := g.st.Stat(path.Join(table, dir)); !store.IsMissing(err) {
			return err
		}
		// It is named only once it has its owner, or an engine might not be able to write to it.
		staged := path.Join(staging, "folder")
		if err := g.st.(store.Cloner).CloneFolder(path.Join(from, dir), staged); err != nil {
			return err
		}
		if err := g.st.Move(staged, path.Join(table, dir)); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	}
	for i, file := range lost {
		if err := makeFolder(copies[file.Path], path.Dir(file.Path)); err != nil {
			return err
		}
		if err := g.st.Move(files[i].to, path.Join(table, file.Path)); errors.Is(err, fs.ErrExist) {
			_ = g.remove(files[i].to) // Otherwise it goes with the home.
		} else if err != nil {
			return err
		}
		touched = append(touched, path.Join(table, path.Dir(file.Path)))
		if i == len(lost)-1 || rank(lost[i+1].Path) != rank(file.Path) {
			if err := g.syncAll(slices.Compact(slices.Sorted(slices.Values(touched)))); err != nil {
				return err
			}
			touched = nil
		}
	}
	return nil
}
