package bench_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

const itself = "The store itself"

// filesIn lists the files of the first table's segments, relative to the store.
func filesIn(b *testing.B, root, suffix string) (names []string) {
	rig.Must(b, fs.WalkDir(os.DirFS(root), storetest.SyntheticTable(0)+"/Fact", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.HasSuffix(name, suffix) {
			names = append(names, name)
		}
		return err
	}))
	return names
}

// readAt opens a file, fills buffer from each offset, and closes it. It makes
// no other system call, where os.File would also try to poll.
func readAt(b *testing.B, name string, buffer []byte, offsets ...int64) {
	fd, err := syscall.Open(name, syscall.O_RDONLY, 0)
	for err == syscall.EINTR {
		fd, err = syscall.Open(name, syscall.O_RDONLY, 0)
	}
	if err != nil {
		b.Fatal(name, err)
	}
	for _, offset := range offsets {
		if n, err := syscall.Pread(fd, buffer, offset); n != len(buffer) {
			b.Fatalf("%s: read %d bytes at %d: %v", name, n, offset, err)
		}
	}
	if err := syscall.Close(fd); err != nil {
		b.Fatal(name, err)
	}
}

// largeFile returns a store with one large file, and two ways of reading that below a folder.
func largeFile(b *testing.B) (root string, sequential, random func(dir string)) {
	const large, small = 1 << 20, 4 << 10
	size := scaled(256) * large
	root = keptStore(b, storetest.Synthetic{Live: 1, DataFiles: 1, DataBytes: size})
	name, buffer := filesIn(b, root, ".carbondata")[0], make([]byte, large)
	var inOrder, shuffled []int64
	for i := range size / large {
		inOrder = append(inOrder, int64(i)*large)
	}
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(size / small) {
		shuffled = append(shuffled, int64(i)*small)
	}
	return root,
		func(dir string) { readAt(b, dir+"/"+name, buffer, inOrder...) },
		func(dir string) { readAt(b, dir+"/"+name, buffer[:small], shuffled...) }
}

func BenchmarkReads(b *testing.B) {
	root, sequential, random := largeFile(b)
	mount, note := mount(b, root).settle(b), ""
	sequential(mount.dir)
	log, err := os.ReadFile(mount.log)
	rig.Must(b, err)
	if !bytes.Contains(log, []byte("passthrough is active")) {
		note = " (passthrough was not available)"
	}
	compare("Sequential 1 MiB reads, warm"+note, itself, 1.1, 31, warm(sequential, mount.dir), warm(sequential, root))
	compare("Random 4 KiB reads, warm"+note, itself, 1.25, 15, warm(random, mount.dir), warm(random, root))
}

func BenchmarkReadsWithoutPassthrough(b *testing.B) {
	const against = "bindfs with `kernel_cache` and long timeouts"
	root, sequential, random := largeFile(b)
	ours := func() *mounted { return mount(b, root, "--no-passthrough") }
	theirs := func() *mounted {
		return bindfs(b, root, "-o", "kernel_cache,entry_timeout=3600,attr_timeout=3600,negative_timeout=3600")
	}
	// Each sample has a mount of its own. Whichever cache is filled first gets the
	// kernel's most scattered pages, and would be slower for as long as it lasted.
	on := func(mount func() *mounted, work func(dir string)) func() time.Duration {
		return func() time.Duration {
			m := mount()
			defer m.unmount()
			sequential(m.dir)
			return warm(work, m.dir)()
		}
	}
	compare("Sequential 1 MiB reads, without passthrough", against, 1, 31, on(ours, sequential), on(theirs, sequential))
	compare("Random 4 KiB reads, without passthrough", against, 1, 15, on(ours, random), on(theirs, random))
}

func BenchmarkSmallFiles(b *testing.B) {
	const size = 4 << 10
	root := keptStore(b, storetest.Synthetic{Live: scaled(500), DataBytes: size})
	names, buffer := filesIn(b, root, ".carbondata"), make([]byte, size)
	read := func(dir string) {
		for _, name := range names {
			readAt(b, dir+"/"+name, buffer, 0)
		}
	}
	compare(fmt.Sprintf("Open, read and close %s files of 4 KiB", commas(len(names))), "bindfs", 1, 15,
		warm(read, mount(b, root).settle(b).dir), warm(read, bindfs(b, root).dir))
}

type listing struct {
	name string
	run  func(dir string)
}

// newListings returns a store with one large table, and the ways of going over that below a folder.
func newListings(b *testing.B) (root string, listings []listing) {
	segments := scaled(10_000)
	root = keptStore(b, storetest.Synthetic{Live: segments})
	names, over := filesIn(b, root, ""), " over "+commas(segments)+" segments"
	command := func(program string, flags ...string) func(string) {
		return func(dir string) {
			output := rig.Output(b, program, append(flags, filepath.Join(dir, storetest.SyntheticTable(0), "Fact"))...)
			if listed := bytes.Count(output, []byte(".carbondata\n")) + bytes.Count(output, []byte(".carbonindexmerge\n")); listed != len(names) {
				b.Fatalf("%s lists %d of %d files in %s", program, listed, len(names), dir)
			}
		}
	}
	stat := func(dir string) {
		for _, name := range names {
			if _, err := os.Lstat(dir + "/" + name); err != nil {
				b.Fatal(err)
			}
		}
	}
	return root, []listing{{"`find`" + over, command("find")}, {"`ls -lR`" + over, command("ls", "-lR")}, {"`stat`" + over, stat}}
}

func BenchmarkListingWarm(b *testing.B) {
	root, listings := newListings(b)
	mount := mount(b, root).settle(b)
	for _, l := range listings {
		l.run(mount.dir) // The kernel asks for the attributes of folders once more on the second pass.
		compare(l.name+", warm", itself, 1.3, 7, warm(l.run, mount.dir), warm(l.run, root))
	}
}

func BenchmarkListingFresh(b *testing.B) {
	root, listings := newListings(b)
	for _, l := range listings {
		on := func(mount func(*testing.B, string, ...string) *mounted) func() time.Duration {
			return func() time.Duration {
				l.run(root)
				m := mount(b, root)
				defer m.unmount()
				return timed(func() { l.run(m.dir) })
			}
		}
		if !strings.HasPrefix(l.name, "`stat`") {
			compare(l.name+", fresh mount", "bindfs", 1, 3, on(mount), on(bindfs))
			continue
		}
		fromMemory := func(b *testing.B, _ string, _ ...string) *mounted { return bareMount(b, "") }
		took := medians(3, on(mount), on(bindfs), on(fromMemory), on(bareMount))
		printTimes(l.name+", fresh mount", "bindfs", 1.1, took[0], took[1])
		printFloor("the same on a bare FUSE server", "bindfs", took[2], took[1])
		printFloor("the same on one that looks at each name in the store, following no link", "bindfs", took[3], took[1])
	}
}
