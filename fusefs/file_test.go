package fusefs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

// eachWayOfReading runs a test with passthrough on and off, for files on both sides of its threshold.
func eachWayOfReading(t *testing.T, test func(t *testing.T, m *mounted, size int, passed bool)) {
	t.Parallel()
	for _, off := range []bool{false, true} {
		for _, size := range []int{passthroughAbove, passthroughAbove + 1, 3*maxRead + 7} {
			t.Run(fmt.Sprintf("passthrough=%t,bytes=%d", !off, size), func(t *testing.T) {
				t.Parallel()
				root := storetest.MemoryDir(t)
				must(t, storetest.Synthetic{Live: 2, DataFiles: 1, DataBytes: size}.Write(root))
				m := setup{root: root, Config: Config{NoPassthrough: off}}.mount(t)
				if why := m.Passthrough(); why != nil && !off {
					t.Skipf("SKIPPED: no passthrough: %v", why)
				}
				test(t, m, size, !off && size > passthroughAbove)
			})
		}
	}
}

func (m *mounted) dataFile(id string) string {
	names, err := filepath.Glob(m.real(t0 + "/" + carbon.SegmentDir(id) + "/*.carbondata"))
	must(m.t, err)
	return strings.TrimPrefix(names[0], m.root+"/")
}

func (m *mounted) open(name string) *os.File {
	m.t.Helper()
	file, err := os.Open(m.at(name))
	must(m.t, err)
	m.t.Cleanup(func() { _ = file.Close() })
	return file
}

func wantContent(t *testing.T, file *os.File, want []byte) {
	t.Helper()
	got, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<40))
	if err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%s: read %d bytes that are not the %d wanted: %v", file.Name(), len(got), len(want), err)
	}
}

func TestOnlyLargeFilesArePassedThrough(t *testing.T) {
	eachWayOfReading(t, func(t *testing.T, m *mounted, size int, passed bool) {
		first, second := m.open(m.dataFile("0")), m.open(m.dataFile("0"))
		m.fs.mu.Lock()
		for _, h := range m.fs.handles {
			if got := h.open.backingID != 0; got != passed {
				t.Errorf("passed through: %t", got)
			}
		}
		m.fs.mu.Unlock()
		wantContent(t, first, storetest.Noise(size))
		must(t, first.Close())
		wantContent(t, second, storetest.Noise(size))
		must(t, second.Close())
		// Each of these opens races with the release of the one before.
		for range 50 {
			file := m.open(m.dataFile("0"))
			_, err := file.ReadAt(make([]byte, 1), int64(size-1))
			must(t, errors.Join(err, file.Close()))
		}
	})
}

func TestFileReplacedWhileOpenKeepsItsBytes(t *testing.T) {
	eachWayOfReading(t, func(t *testing.T, m *mounted, size int, _ bool) {
		must(t, os.WriteFile(m.real("notes"), storetest.Noise(size), 0o644))
		for _, name := range []string{"notes", m.dataFile("0")} {
			files, versions := []*os.File{m.open(name)}, [][]byte{storetest.Noise(size)}
			for i, size := range []int{size, 10, 2 * size} {
				versions = append(versions, bytes.Repeat([]byte{byte(i)}, size))
				must(t, errors.Join(os.WriteFile(m.real("next"), versions[i+1], 0o644), os.Rename(m.real("next"), m.real(name))))
				files = append(files, m.open(name))
			}
			for i, file := range files {
				wantContent(t, file, versions[i])
			}
		}
	})
}

func TestFileRewrittenInPlaceIsReadAfresh(t *testing.T) {
	eachWayOfReading(t, func(t *testing.T, m *mounted, size int, _ bool) {
		for i, size := range []int{size, size + 5000, 10, size} {
			want := bytes.Repeat([]byte{byte(i)}, size)
			must(t, os.WriteFile(m.real("notes"), want, 0o644))
			file := m.open("notes")
			wantContent(t, file, want)
			must(t, file.Close())
		}
	})
}

func TestOpenFileOutlivesItsSegment(t *testing.T) {
	eachWayOfReading(t, func(t *testing.T, m *mounted, size int, _ bool) {
		file := m.open(m.dataFile("1"))
		commit(t, m.real(t0), retiring("1"))
		must(t, os.RemoveAll(m.real(t0+"/"+carbon.SegmentDir("1"))))
		m.awaitListing(t0+"/Fact/Part0", "Segment_0")
		wantContent(t, file, storetest.Noise(size))
	})
}

func TestEachOpenOfTablestatusReadsOneWholeVersion(t *testing.T) {
	eachWayOfNoticing(t, func(t *testing.T, s setup) {
		must(t, storetest.Synthetic{Live: 4}.Write(s.root))
		m := s.mount(t)
		name := t0 + "/" + carbon.StatusFile
		before, err := os.ReadFile(m.real(name))
		must(t, err)
		file := m.open(name)
		commit(t, m.real(t0), retiring("2"))
		if entries, err := readStatus(m.at(t0)); err != nil || len(entries) != 3 {
			t.Errorf("straight after the commit: %s, %v", carbon.FormatStatus(entries), err)
		}
		wantContent(t, file, before)
	})
}
