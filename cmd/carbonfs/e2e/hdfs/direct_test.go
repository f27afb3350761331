package hdfs_test

import (
	"bytes"
	"errors"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"carbonfs/cmd/carbonfs/e2e/internal/onhdfs"
	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

func TestHDFSChoosesDirectIOAtEachOpen(t *testing.T) {
	t.Parallel()
	local, data := t.TempDir(), storetest.Noise(5<<20+17)
	for name, size := range map[string]int{"scanned": len(data), "pecked": len(data), "queried": len(data), "small": 1 << 20, "0.carbonindexmerge": len(data)} {
		rig.Must(t, os.WriteFile(local+"/"+name, data[:size], 0o644))
	}
	s := onhdfs.Upload(t, storetest.SharedCluster(t), local)
	// cached reads the start of a file in pieces, and reports whether that left any of it in the page cache.
	cached := func(m *onhdfs.Mount, name string, pieces, piece int) bool {
		f, err := os.Open(m.Dir + "/" + name)
		rig.Must(t, err)
		got := make([]byte, min(pieces*piece, len(data)))
		for offset := 0; offset < len(got); offset += piece {
			_, err := f.ReadAt(got[offset:min(offset+piece, len(got))], int64(offset))
			rig.Must(t, err)
		}
		mapped, err := unix.Mmap(int(f.Fd()), 0, 4096, unix.PROT_READ, unix.MAP_SHARED)
		rig.Must(t, err)
		var resident byte
		if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), 4096, uintptr(unsafe.Pointer(&resident))); errno != 0 {
			t.Fatal(errno)
		}
		if !bytes.Equal(got, data[:len(got)]) || !bytes.Equal(mapped, data[:4096]) {
			t.Errorf("%s has wrong bytes", name)
		}
		rig.Must(t, errors.Join(unix.Munmap(mapped), f.Close()))
		return resident&1 != 0
	}
	m := s.Mount("--read-only")
	for _, c := range []struct {
		name          string
		pieces, piece int
		want          [2]bool
	}{
		{"scanned", 6, 1 << 20, [2]bool{false, true}}, {"pecked", 100, 4096, [2]bool{false, true}}, {"queried", 2, 500_000, [2]bool{false, false}},
		{"small", 1, 1 << 20, [2]bool{true, true}}, {"0.carbonindexmerge", 1, 1 << 20, [2]bool{true, true}},
	} {
		rig.Equal(t, "whether two opens of "+c.name+" use the page cache", [2]bool{cached(m, c.name, c.pieces, c.piece), cached(m, c.name, c.pieces, c.piece)}, c.want)
	}
	rig.Equal(t, "the same with --no-direct-io", cached(s.Mount("--read-only", "--no-direct-io"), "scanned", 6, 1<<20), true)
}
