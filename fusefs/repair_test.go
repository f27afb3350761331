package fusefs

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"carbonfs/store/storetest"
)

// sent reads a file with sendfile, which unlike read never asks for its size again.
func sent(t *testing.T, file *os.File) []byte {
	t.Helper()
	out, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	for n := 1; n > 0; {
		n, err = unix.Sendfile(int(out.Fd()), int(file.Fd()), nil, 1<<20)
		must(t, err)
	}
	data, err := io.ReadAll(io.NewSectionReader(out, 0, 1<<40))
	must(t, errors.Join(err, out.Close()))
	return data
}

func TestARepairedFileIsReadWhole(t *testing.T) {
	eachWayOfReading(t, func(t *testing.T, m *mounted, size int, _ bool) {
		for id, read := range map[string]func(*os.File, []byte){
			"0": func(file *os.File, want []byte) { wantContent(t, file, want) },
			"1": func(file *os.File, want []byte) {
				if got := sent(t, file); !bytes.Equal(got, want) {
					t.Errorf("sendfile gave %d bytes that are not the %d wanted", len(got), len(want))
				}
			},
		} {
			name := m.dataFile(id)
			must(t, os.Truncate(m.real(name), 100))
			cut, err := os.Stat(m.at(name))
			must(t, err)
			// The last two are as after cp -p: other bytes, with the size and the time that the file had.
			for _, want := range [][]byte{storetest.Noise(size), []byte("short"), bytes.Repeat([]byte{1}, size), bytes.Repeat([]byte{2}, size)} {
				must(t, errors.Join(os.WriteFile(m.real(name), want, 0o644), os.Chtimes(m.real(name), cut.ModTime(), cut.ModTime())))
				for range 2 {
					file := m.open(name)
					read(file, want)
					if info, err := file.Stat(); err != nil || info.Size() != int64(len(want)) {
						t.Errorf("the open file has %v, %v; want %d bytes", info, err, len(want))
					}
					must(t, file.Close())
				}
			}
		}
	})
}

func TestListingsFollowChangesThatNoCommitAnnounces(t *testing.T) {
	if defaultAttrLife >= time.Minute {
		t.Errorf("listings may be %v old", defaultAttrLife)
	}
	eachWayOfNoticing(t, func(t *testing.T, s setup) {
		must(t, storetest.Synthetic{Live: 1, DataFiles: 1, Retired: time.Now().Add(-time.Hour)}.Write(s.root))
		s.attrLife = 300 * time.Millisecond
		m := s.mount(t)
		name := m.dataFile("0")
		dir, whole := path.Dir(name), m.ls(path.Dir(name))
		must(t, os.Rename(m.real(name), m.real("backup")))
		if !eventually(func() bool { return m.ls(dir) != whole }) {
			t.Fatal("a lost file stays listed")
		}
		must(t, os.Rename(m.real("backup"), m.real(name)))
		m.awaitListing(dir, whole)

		for _, size := range []int64{600, 100, 638} {
			must(t, os.Truncate(m.real(name), size))
			if !eventually(func() bool { info, err := os.Stat(m.at(name)); return err == nil && info.Size() == size }) {
				t.Fatalf("the size never becomes %d", size)
			}
		}
	})
}

func TestAFileThatIsBeingWrittenAlwaysOpens(t *testing.T) {
	t.Parallel()
	m := setup{root: storetest.MemoryDir(t)}.mount(t)
	log, err := os.Create(m.real("log"))
	must(t, err)
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			for range 200 {
				n, _ := log.WriteString("a line\n")
				if data, err := os.ReadFile(m.at("log")); err != nil || len(data) < n {
					t.Errorf("read %d bytes: %v", len(data), err)
					return
				}
			}
		})
	}
	readers.Wait()
	must(t, log.Close())
}

// In a partition's folder, only a segment's index says that a data file is live.
func TestFilesThatARestoredIndexNamesAreListed(t *testing.T) {
	eachWayOfNoticing(t, func(t *testing.T, s setup) {
		must(t, storetest.Synthetic{Deleted: 1, Live: 2, Partitions: 1, Retired: time.Now().Add(-time.Minute)}.Write(s.root))
		const dir = t0 + "/day=0"
		s.attrLife = 300 * time.Millisecond
		whole := s.mount(t).ls(dir)
		for _, patterns := range [][]string{{"day=0/1_*"}, {"day=0/1_*", "day=0/*batchno0-0-1-*"}, {"Metadata/segments/1_*"}} {
			var lost []string
			for _, pattern := range patterns {
				names, err := filepath.Glob(path.Join(s.root, t0, pattern))
				if lost = append(lost, names...); len(names) == 0 {
					t.Fatalf("no %s: %v", pattern, err)
				}
			}
			aside := storetest.MemoryDir(t)
			for _, name := range lost {
				must(t, os.Rename(name, aside+"/"+path.Base(name)))
			}
			time.Sleep(1100 * time.Millisecond) // A table that has only just changed is not cached.
			m := s.mount(t)
			m.ls(dir)
			for _, name := range lost {
				must(t, os.Rename(aside+"/"+path.Base(name), name))
			}
			m.awaitListing(dir, whole)
		}
	})
}
