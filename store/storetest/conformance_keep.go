package storetest

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"

	"carbonfs/store"
)

// KeepConformance holds a back end to the contract of store.Linker or of
// store.Snapshotter. open returns a store whose root is a new, empty folder
// that allows snapshots.
func KeepConformance(t *testing.T, open func(*testing.T) store.Store) {
	cases := map[string]func(subject){"CloneFile": subject.cloneFile, "CloneFolder": subject.cloneFolder}
	if _, ok := open(t).(store.Snapshotter); ok {
		cases["Snapshots"], cases["Changes"] = subject.snapshots, subject.changes
	} else {
		cases["Links"] = subject.links
	}
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			s := open(t)
			root, err := s.Stat(s.Root())
			must(t, err)
			run(subject{T: t, s: s, root: root})
		})
	}
}

func (c subject) hasContent(name, want string) {
	c.Helper()
	if got, _, err := c.s.ReadFile(name, 1<<30); err != nil || string(got) != want {
		c.Fatalf("%s has %d bytes, %.40q, %v; want %d, %.40q", name, len(got), got, err, len(want), want)
	}
}

func (c subject) cloneFile() {
	cloner := c.s.(store.Cloner)
	for name, content := range map[string]string{"empty": "", "small": "rows", "large": strings.Repeat("0123456789", 1<<19)} {
		from, to := c.at(name), c.at(name+".clone")
		must(c, c.s.Create(from, []byte(content), withMode{c.root, 0o640}))
		var told int64
		must(c, cloner.CloneFile(from, to, func(n int64) error { told += n; return nil }))
		if original, clone := c.stat(from), c.stat(to); clone.Mode() != 0o640 || !clone.ModTime().Equal(original.ModTime()) || told != int64(len(content)) {
			c.Errorf("the clone of %s has the mode %v and the time %v for %v, and %d bytes were told", name, clone.Mode(), clone.ModTime(), original.ModTime(), told)
		}
		if err := cloner.CloneFile(from, to, nil); !errors.Is(err, fs.ErrExist) {
			c.Errorf("a clone onto a taken name: %v", err)
		}
		must(c, c.s.Remove(from))
		c.hasContent(to, content)
	}
	if err := cloner.CloneFile(c.at("missing"), c.at("clone"), nil); !store.IsMissing(err) {
		c.Errorf("a clone of a missing file: %v", err)
	}
	stop := errors.New("stop")
	if err := cloner.CloneFile(c.at("large.clone"), c.at("stopped"), func(int64) error { return stop }); !errors.Is(err, stop) {
		c.Errorf("a clone that was told to stop: %v", err)
	}
}

func (c subject) cloneFolder() {
	for _, mode := range []fs.FileMode{0o755, 0o710} {
		from := c.at(mode.String())
		must(c, c.s.Mkdir(from, withMode{c.root, mode}))
		must(c, c.s.(store.Cloner).CloneFolder(from, c.at("clone")))
		if got := c.stat(c.at("clone")).Mode(); got != fs.ModeDir|mode {
			c.Errorf("the clone has the mode %v, want %v", got, mode)
		}
	}
	if err := c.s.(store.Cloner).CloneFolder(c.at("missing"), c.at("other")); !store.IsMissing(err) {
		c.Errorf("a clone of a missing folder: %v", err)
	}
}

func (c subject) links() {
	linker, from := c.s.(store.Linker), c.file("file", "rows")
	must(c, linker.CloneFile(from, c.at("link"), nil))
	if store.Sys(c.stat(from)).Ino != store.Sys(c.stat(c.at("link"))).Ino {
		c.Error("the clone is another file")
	}
	for _, count := range []int{0, 2, 1000} {
		must(c, linker.SyncFolders(slices.Repeat([]string{c.s.Root()}, count)))
	}
}

func (c subject) snapshots() {
	s, root := c.s.(store.Snapshotter), c.s.Root()
	dir := c.folder("table")
	file := c.file("table/file", "rows")
	inodes := map[string]uint64{"table": store.Sys(c.stat(dir)).Ino, "table/file": store.Sys(c.stat(file)).Ino}
	must(c, s.Snapshot(root, "monday"))
	if err := s.Snapshot(root, "monday"); !errors.Is(err, fs.ErrExist) {
		c.Errorf("a second snapshot of one name: %v", err)
	}
	must(c, errors.Join(c.s.Remove(file), c.s.RemoveDir(dir)))
	kept := s.InSnapshot(root, "monday")
	for name, ino := range inodes {
		if got := store.Sys(c.stat(path.Join(kept, name))).Ino; got != ino {
			c.Errorf("%s has the inode %d in the snapshot, and had %d", name, got, ino)
		}
	}
	if infos, err := c.s.List(root); err != nil || len(infos) > 0 {
		c.Errorf("the folder lists %d entries, %v", len(infos), err)
	}
	must(c, s.CloneFolder(path.Join(kept, "table"), dir))
	must(c, s.CloneFile(path.Join(kept, "table/file"), file, nil))
	if names, err := s.Snapshots(root); err != nil || !slices.Equal(names, []string{"monday"}) {
		c.Errorf("the snapshots are %q, %v", names, err)
	}
	must(c, s.DeleteSnapshot(root, "monday"))
	if err := s.DeleteSnapshot(root, "monday"); !store.IsMissing(err) {
		c.Errorf("deleting a missing snapshot: %v", err)
	}
	if names, err := s.Snapshots(root); err != nil || len(names) > 0 {
		c.Errorf("the snapshots are %q, %v", names, err)
	}
	c.hasContent(file, "rows")
	if err := s.Snapshot(dir, "nested"); !errors.Is(err, errors.ErrUnsupported) {
		c.Errorf("a snapshot of a folder that allows none: %v", err)
	}
	if names, err := s.Snapshots(dir); err != nil || len(names) > 0 {
		c.Errorf("a folder that allows no snapshots has %q, %v", names, err)
	}
}

func (c subject) changes() {
	s, root := c.s.(store.Snapshotter), c.s.Root()
	for _, dir := range []string{"quiet", "busy", "old"} {
		c.folder(dir)
		c.file(dir+"/file", "rows")
	}
	c.file("busy/status", "1")
	must(c, s.Snapshot(root, "monday"))
	if paths, err := s.Changes(root, "monday", ""); err != nil || len(paths) > 0 {
		c.Errorf("nothing has changed, but got %q, %v", paths, err)
	}
	must(c, errors.Join(c.s.Remove(c.at("busy/file")), c.s.Move(c.at("old"), c.at("new"))))
	must(c, c.s.Replace(c.file("busy/next", "2"), c.at("busy/status")))
	must(c, s.Snapshot(root, "tuesday"))
	for _, to := range []string{"tuesday", ""} {
		paths, err := s.Changes(root, "monday", to)
		must(c, err)
		for _, want := range []string{"busy/file", "busy/status", "old", "new"} {
			if !slices.Contains(paths, want) {
				c.Errorf("the changes up to %q lack %s: %q", to, want, paths)
			}
		}
		if slices.ContainsFunc(paths, func(name string) bool { return strings.HasPrefix(name, "quiet") }) {
			c.Errorf("the changes up to %q name a quiet folder: %q", to, paths)
		}
	}
}
