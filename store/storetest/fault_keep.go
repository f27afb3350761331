package storetest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"carbonfs/store"
)

// A clone counts as a Create or a Mkdir, so a loss of power can take it back.
func (f *Faulty) clone(op, to string, do func() error) error {
	effect, injected := f.enter(Call{Op: op, Name: to})
	if effect != Whole {
		return injected
	}
	f.writing.Lock()
	defer f.writing.Unlock()
	_, absent := os.Lstat(to)
	err := do()
	if _, still := os.Lstat(to); absent != nil && still == nil {
		f.stamp(path.Dir(to))
		f.unsynced = append(f.unsynced, &change{Call: Call{Op: op, Name: to}})
	}
	return cmp.Or(injected, err)
}

// CloneFolder implements store.Cloner.
func (f *Faulty) CloneFolder(from, to string) error {
	return f.clone("Mkdir", to, func() error { return f.Store.(store.Cloner).CloneFolder(from, to) })
}

// CloneFile implements store.Linker.
func (f *Faulty) CloneFile(from, to string, progress func(int64) error) error {
	return f.clone("Create", to, func() error { return f.Store.(store.Cloner).CloneFile(from, to, progress) })
}

// SyncFolders implements store.Linker.
func (f *Faulty) SyncFolders(dirs []string) error {
	for _, dir := range dirs {
		if err := f.Sync(dir); err != nil {
			return err
		}
	}
	return nil
}

// FaultySnapshots is a Faulty that keeps files as HDFS does: by snapshots of
// its root, which are copies here. Taking one counts as a Mkdir, and deleting
// one as a RemoveDir.
type FaultySnapshots struct {
	store.Store
	f *Faulty
	// originals has the FileInfo that each file in a snapshot had.
	originals sync.Map
}

// WithSnapshots returns f as a store.Snapshotter.
func (f *Faulty) WithSnapshots() *FaultySnapshots { return &FaultySnapshots{Store: f, f: f} }

const snapshotDir = ".snapshot"

// Stat implements store.Store.
func (s *FaultySnapshots) Stat(name string) (fs.FileInfo, error) {
	info, err := s.f.Stat(name)
	if original, ok := s.originals.Load(name); ok && err == nil {
		return original.(fs.FileInfo), nil
	}
	return info, err
}

// List implements store.Store.
func (s *FaultySnapshots) List(dir string) (listed []fs.FileInfo, err error) {
	infos, err := s.f.List(dir)
	for _, info := range infos {
		if original, ok := s.originals.Load(path.Join(dir, info.Name())); ok {
			info = original.(fs.FileInfo)
		}
		if info.Name() != snapshotDir {
			listed = append(listed, info)
		}
	}
	return listed, err
}

// CloneFolder implements store.Cloner.
func (s *FaultySnapshots) CloneFolder(from, to string) error { return s.f.CloneFolder(from, to) }

// CloneFile implements store.Cloner.
func (s *FaultySnapshots) CloneFile(from, to string, progress func(int64) error) error {
	data, info, err := s.f.ReadFile(from, 1<<30)
	if err == nil {
		err = s.f.Create(to, data, info)
	}
	if err == nil {
		err = os.Chtimes(to, info.ModTime(), info.ModTime())
	}
	if err == nil && progress != nil {
		err = progress(info.Size())
	}
	return err
}

// InSnapshot implements store.Snapshotter.
func (s *FaultySnapshots) InSnapshot(dir, name string) string {
	return path.Join(dir, snapshotDir, name)
}

// CopyCommand implements store.Snapshotter.
func (s *FaultySnapshots) CopyCommand(from, to string) string {
	return fmt.Sprintf("mkdir -p '%[2]s' && cp -a '%[1]s/.' '%[2]s'", from, to)
}

// atomically makes a change whole or not at all, and durable with all before it, as a namenode does.
func (s *FaultySnapshots) atomically(c Call, do func() error) error {
	effect, err := s.f.enter(c)
	if effect != Whole {
		return err
	}
	s.f.SyncAll()
	return errors.Join(err, do())
}

// tree visits all that is below dir, by relative path.
func (s *FaultySnapshots) tree(dir string, visit func(name string, info fs.FileInfo) error) error {
	return filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		switch rel, _ := store.Within(dir, name); {
		case store.IsMissing(err) && name != dir:
			return nil
		case err != nil:
			return err
		case rel == snapshotDir:
			return filepath.SkipDir
		default:
			if original, ok := s.originals.Load(name); ok {
				info = original.(fs.FileInfo)
			}
			return visit(rel, info)
		}
	})
}

// CheckSnapshots allows them only of the store's root.
func (s *FaultySnapshots) CheckSnapshots(dir string) error {
	if dir != s.Root() {
		return fmt.Errorf("%s does not allow snapshots: %w", dir, errors.ErrUnsupported)
	}
	return nil
}

// Snapshot implements store.Snapshotter.
func (s *FaultySnapshots) Snapshot(dir, name string) error {
	into := s.InSnapshot(dir, name)
	return s.atomically(Call{Op: "Mkdir", Name: into}, func() error {
		if err := s.CheckSnapshots(dir); err != nil {
			return err
		}
		if err := os.MkdirAll(path.Dir(into), 0o755); err != nil {
			return err
		}
		return s.tree(dir, func(rel string, info fs.FileInfo) error {
			to := path.Join(into, rel)
			if info.IsDir() {
				if err := os.Mkdir(to, info.Mode().Perm()); err != nil {
					return err
				}
			} else if data, err := os.ReadFile(path.Join(dir, rel)); store.IsMissing(err) {
				return nil
			} else if err := errors.Join(err, os.WriteFile(to, data, info.Mode().Perm()), os.Chtimes(to, info.ModTime(), info.ModTime())); err != nil {
				return err
			}
			if rel != "." {
				s.originals.Store(to, info)
			}
			return nil
		})
	})
}

// Snapshots implements store.Snapshotter.
func (s *FaultySnapshots) Snapshots(dir string) (names []string, err error) {
	infos, err := s.f.List(path.Join(dir, snapshotDir))
	if errors.Is(err, syscall.ENOENT) {
		return nil, nil
	}
	for _, info := range infos {
		names = append(names, info.Name())
	}
	return names, err
}

// DeleteSnapshot implements store.Snapshotter.
func (s *FaultySnapshots) DeleteSnapshot(dir, name string) error {
	root := s.InSnapshot(dir, name)
	return s.atomically(Call{Op: "RemoveDir", Name: root}, func() error {
		if _, err := os.Stat(root); err != nil {
			return err
		}
		for kept := range s.originals.Range {
			if strings.HasPrefix(kept.(string), root+"/") {
				s.originals.Delete(kept)
			}
		}
		return os.RemoveAll(root)
	})
}

// Changes implements store.Snapshotter.
func (s *FaultySnapshots) Changes(dir, from, to string) (paths []string, err error) {
	if _, err := s.f.enter(Call{Op: "List", Name: s.InSnapshot(dir, from)}); err != nil {
		return nil, err
	}
	type version struct {
		ino        uint64
		size, time int64
	}
	roots, versions := []string{s.InSnapshot(dir, from), dir}, map[string][2]version{}
	if to != "" {
		roots[1] = s.InSnapshot(dir, to)
	}
	for i, root := range roots {
		err = errors.Join(err, s.tree(root, func(rel string, info fs.FileInfo) error {
			both := versions[rel]
			if both[i] = (version{ino: store.Sys(info).Ino}); !info.IsDir() {
				both[i].size, both[i].time = info.Size(), info.ModTime().UnixNano()
			}
			versions[rel] = both
			return nil
		}))
	}
	for rel, both := range versions {
		if both[0] != both[1] && rel != "." {
			paths = append(paths, rel)
		}
	}
	return paths, err
}
