package main_test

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

	"carbonfs/store/storetest"
)

const benchItself = "The store itself"

// benchFiles lists the files of the first table's segments, relative to the store.
func benchFiles(b *testing.B, root, suffix string) (names []string) {
	benchMust(b, fs.WalkDir(os.DirFS(root), storetest.SyntheticTable(0)+"/Fact", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.HasSuffix(name, suffix) {
			names = append(names, name)
		}
		return err
	}))
	return names
}

// benchRead opens a file, fills buffer from each offset, and closes it. It makes
// no other system call, where os.File would also try to poll.
func benchRead(b *testing.B, name string, buffer []byte, offsets ...int64) {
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

// benchLargeFile returns a store with one large file, and two ways of reading that below a folder.
func benchLargeFile(b *testing.B) (root string, sequential, random func(dir string)) {
	const large, small = 1 << 20, 4 << 10
	size := benchSize(256) * large
	root = benchStore(b, storetest.Synthetic{Live: 1, DataFiles: 1, DataBytes: size})
	name, buffer := benchFiles(b, root, ".carbondata")[0], make([]byte, large)
	var inOrder, shuffled []int64
	for i := range size / large {
		inOrder = append(inOrder, int64(i)*large)
	}
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(size / small) {
		shuffled = append(shuffled, int64(i)*small)
	}
	return root,
		func(dir string) { benchRead(b, dir+"/"+name, buffer, inOrder...) },
		func(dir string) { benchRead(b, dir+"/"+name, buffer[:small], shuffled...) }
}

func BenchmarkReads(b *testing.B) {
	root, sequential, random := benchLargeFile(b)
	mount, note := benchMount(b, root).settle(b), ""
	sequential(mount.dir)
	log, err := os.ReadFile(mount.log)
	benchMust(b, err)
	if !bytes.Contains(log, []byte("passthrough is active")) {
		note = " (passthrough was not available)"
	}
	benchCompare("Sequential 1 MiB reads, warm"+note, benchItself, 1.1, 31, benchWarm(sequential, mount.dir), benchWarm(sequential, root))
	benchCompare("Random 4 KiB reads, warm"+note, benchItself, 1.25, 15, benchWarm(random, mount.dir), benchWarm(random, root))
}

func BenchmarkReadsWithoutPassthrough(b *testing.B) {
	const against = "bindfs with `kernel_cache` and long timeouts"
	root, sequential, random := benchLargeFile(b)
	ours := func() *benchMounted { return benchMount(b, root, "--no-passthrough") }
	theirs := func() *benchMounted {
		return benchBindfs(b, root, "-o", "kernel_cache,entry_timeout=3600,attr_timeout=3600,negative_timeout=3600")
	}
	// Each sample has a mount of its own. Whichever cache is filled first gets the
	// kernel's most scattered pages, and would be slower for as long as it lasted.
	on := func(mount func() *benchMounted, work func(dir string)) func() time.Duration {
		return func() time.Duration {
			m := mount()
			defer m.unmount()
			sequential(m.dir)
			return benchWarm(work, m.dir)()
		}
	}
	benchCompare("Sequential 1 MiB reads, without passthrough", against, 1, 31, on(ours, sequential), on(theirs, sequential))
	benchCompare("Random 4 KiB reads, without passthrough", against, 1, 15, on(ours, random), on(theirs, random))
}

func BenchmarkSmallFiles(b *testing.B) {
	const size = 4 << 10
	root := benchStore(b, storetest.Synthetic{Live: benchSize(500), DataBytes: size})
	names, buffer := benchFiles(b, root, ".carbondata"), make([]byte, size)
	read := func(dir string) {
		for _, name := range names {
			benchRead(b, dir+"/"+name, buffer, 0)
		}
	}
	benchCompare(fmt.Sprintf("Open, read and close %s files of 4 KiB", benchCount(len(names))), "bindfs", 1, 15,
		benchWarm(read, benchMount(b, root).settle(b).dir), benchWarm(read, benchBindfs(b, root).dir))
}

type benchListing struct {
	name string
	run  func(dir string)
}

// benchListings returns a store with one large table, and the ways of going over that below a folder.
func benchListings(b *testing.B) (root string, listings []benchListing) {
	segments := benchSize(10_000)
	root = benchStore(b, storetest.Synthetic{Live: segments})
	names, over := benchFiles(b, root, ""), " over "+benchCount(segments)+" segments"
	command := func(program string, flags ...string) func(string) {
		return func(dir string) {
			output := benchRun(b, program, append(flags, filepath.Join(dir, storetest.SyntheticTable(0), "Fact"))...)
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
	return root, []benchListing{{"`find`" + over, command("find")}, {"`ls -lR`" + over, command("ls", "-lR")}, {"`stat`" + over, stat}}
}

func BenchmarkListingWarm(b *testing.B) {
	root, listings := benchListings(b)
	mount := benchMount(b, root).settle(b)
	for _, l := range listings {
		l.run(mount.dir) // The kernel asks for the attributes of folders once more on the second pass.
		benchCompare(l.name+", warm", benchItself, 1.3, 7, benchWarm(l.run, mount.dir), benchWarm(l.run, root))
	}
}

func BenchmarkListingFresh(b *testing.B) {
	root, listings := benchListings(b)
	for _, l := range listings {
		on := func(mount func(*testing.B, string, ...string) *benchMounted) func() time.Duration {
			return func() time.Duration {
				l.run(root)
				m := mount(b, root)
				defer m.unmount()
				return benchTime(func() { l.run(m.dir) })
			}
		}
		benchCompare(l.name+", fresh mount", "bindfs", 1, 3, on(benchMount), on(benchBindfs))
	}
}
