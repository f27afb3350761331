package fusefs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

// listSlowly lists a folder a reply or so at a time. In between, change alters
// the folder and returns a name that has left it. Each name that stays must come once.
func (m *mounted) listSlowly(dir string, change func(step int) (gone string)) {
	m.t.Helper()
	staying := map[string]bool{}
	for name := range strings.FieldsSeq(m.ls(dir)) {
		staying[name] = true
	}
	file, seen := m.open(dir), map[string]int{}
	step := 0
	for ; ; step++ {
		names, err := file.Readdirnames(200)
		if errors.Is(err, io.EOF) {
			break
		}
		must(m.t, err)
		for _, name := range names {
			seen[name]++
		}
		gone := change(step)
		delete(staying, gone)
		// Another reader fills the kernel's cache with the new version.
		if !eventually(func() bool { return !strings.Contains(m.ls(dir)+" ", gone+" ") }) {
			m.t.Fatalf("%s is still listed", gone)
		}
		if step%2 == 1 {
			m.fs.listings.Purge()
		}
	}
	for name := range staying {
		if seen[name] != 1 {
			m.t.Fatalf("%s was listed %d times", name, seen[name])
		}
	}
	if step < 5 {
		m.t.Fatalf("the listing took only %d steps", step)
	}
}

func TestLongListingMissesNothingWhileItsFolderChanges(t *testing.T) {
	eachWayOfNoticing(t, func(t *testing.T, s setup) {
		must(t, storetest.Synthetic{Live: 1500, DataFiles: 1}.Write(s.root))
		must(t, os.Mkdir(s.root+"/logs", 0o755))
		log := func(n int) string { return fmt.Sprintf("%0100d.log", n) }
		for n := range 1500 {
			must(t, os.WriteFile(s.root+"/logs/"+log(n), nil, 0o644))
		}
		m := s.mount(t)
		m.listSlowly("logs", func(step int) string {
			must(t, os.Rename(m.real("logs/"+log(step)), m.real("logs/"+log(2000+step))))
			return log(step)
		})
		m.listSlowly(t0+"/Fact/Part0", func(step int) string {
			commit(t, m.real(t0), retiring(strconv.Itoa(step)))
			return carbon.SegmentName(strconv.Itoa(step))
		})
	})
}

func TestWalkOfALargeStoreLeavesABoundedNumberOfNodes(t *testing.T) {
	t.Parallel()
	const maxNodes, segments = 200, 100
	root := storetest.MemoryDir(t)
	must(t, storetest.Synthetic{Tables: 5, Live: segments, Linked: true}.Write(root))
	m := setup{root: root, Config: Config{maxNodes: maxNodes}}.mount(t)
	file, dir := m.open(m.dataFile("0")), m.open(t0+"/Fact/Part0")
	inode, err := file.Stat()
	must(t, err)
	for range 2 {
		files := 0
		must(t, filepath.WalkDir(m.at("sales"), func(name string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(name, ".carbondata") {
				files++
				_, err = os.ReadFile(name)
			}
			return err
		}))
		if files != 5*segments*2 || !eventually(func() bool { return m.census().nodes <= maxNodes }) {
			t.Fatalf("after reading %d files the mount has %+v", files, m.census())
		}
	}
	wantContent(t, file, storetest.Noise(600))
	if names, err := dir.Readdirnames(0); len(names) != segments || err != nil {
		t.Errorf("a folder that stayed open lists %d names: %v", len(names), err)
	}
	if again, err := os.Stat(file.Name()); err != nil || !os.SameFile(inode, again) {
		t.Errorf("the file's inode number has changed: %v", err)
	}
}
