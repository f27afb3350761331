package bench_test

import (
	"errors"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/onhdfs"
	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/store/hdfs"
	"carbonfs/store/storetest"
)

// fastCluster runs its servers and the Java client with the JVM's full compiler.
func fastCluster(b *testing.B) *storetest.Cluster {
	return storetest.StartCluster(b, storetest.PlainHDFS, "SERVERS_JAVA_OPTS=-server")
}

// warmMedians is medians after a round that warms up the JVMs and the datanode's page cache.
func warmMedians(sides ...func() time.Duration) []time.Duration {
	medians(1, sides...)
	return medians(5, sides...)
}

func compareWarm(work, against string, target float64, ours, theirs func() time.Duration) {
	took := warmMedians(ours, theirs)
	printTimes(work, against, target, took[0], took[1])
}

const blockSize, scanSize = 128 << 20, 1 << 30

// uploadFiles uploads files named 0, 1, … in blocks of the usual size.
func uploadFiles(b *testing.B, cluster *storetest.Cluster, count, size int) *onhdfs.Store {
	local, noise := b.TempDir(), storetest.Noise(size)
	for i := range count {
		rig.Must(b, os.WriteFile(filepath.Join(local, strconv.Itoa(i)), noise, 0o644))
	}
	s := onhdfs.Upload(b, cluster, b.TempDir())
	s.Java("put", local, s.Root, strconv.Itoa(blockSize))
	rig.Must(b, os.RemoveAll(local))
	return s
}

func mountWithRclone(s *onhdfs.Store) *onhdfs.Mount {
	rig.Need(s.T, "rclone")
	me, err := user.Current()
	rig.Must(s.T, err)
	dir := s.T.TempDir()
	return s.Serve(dir, "rclone", "mount", ":hdfs:"+s.Root, dir, "--read-only", "--config", "",
		"--hdfs-namenode", strings.TrimPrefix(s.Cluster.Address, "hdfs://"), "--hdfs-username", me.Username)
}

// onFreshMounts times read on a new mount each time, so that no cache of the mount's helps.
func onFreshMounts(s *onhdfs.Store, read func(dir string)) (carbonfs, rclone func() time.Duration) {
	on := func(mount *onhdfs.Mount) time.Duration {
		defer mount.Unmount()
		return timed(func() { read(mount.Dir) })
	}
	return func() time.Duration { return on(s.Mount("--read-only")) }, func() time.Duration { return on(mountWithRclone(s)) }
}

func BenchmarkHDFSScan(b *testing.B) {
	const work, java = "HDFS scan of 1 GiB", "Hadoop's Java client, JVM warm"
	s := uploadFiles(b, fastCluster(b), 1, scanSize)
	scan := func(dir string) {
		f, err := os.Open(dir + "/0")
		rig.Must(b, err)
		total := 0
		for buffer := make([]byte, 1<<20); !errors.Is(err, io.EOF); {
			rig.Must(b, err)
			var n int
			n, err = f.Read(buffer)
			total += n
		}
		rig.Must(b, f.Close())
		rig.Equal(b, "bytes read", total, scanSize)
	}
	carbonfs, rclone := onFreshMounts(s, scan)
	l, bare := newLibrary(s), bareMount(b, "")
	defer l.Close() //nolint:errcheck // It has written nothing.
	took := warmMedians(carbonfs, rclone,
		timer(func() { rig.Equal(b, "bytes read", s.Java("scan", s.Root+"/0"), strconv.Itoa(scanSize)) }),
		timer(func() { rig.Must(b, l.drain(s.Root+"/0")) }),
		timer(func() { scan(bare.dir) }),
		timer(func() {
			drained := make(chan error, 1)
			go func() { drained <- l.drain(s.Root + "/0") }()
			scan(bare.dir)
			rig.Must(b, <-drained)
		}))
	printTimes(work, java, 1.25, took[0], took[2])
	printFloor("a bare read of the datanode's socket", java, took[3], took[2])
	printFloor("a scan of a bare FUSE server", java, took[4], took[2])
	printFloor("both at once", java, took[5], took[2])
	printTimes(work, "`rclone mount`", 0.45, took[0], took[1])
}

// Each file has 4 blocklets of 16 columns. A query reads the footer's offset, the footer, and 3 columns.
func BenchmarkHDFSFooterThenColumns(b *testing.B) {
	const files, blocklets, columns, column, footer = 16, 4, 16, 500_000, 40_000
	const size = blocklets*columns*column + footer + 8
	type file interface {
		io.ReaderAt
		io.Closer
	}
	query := func(dir string, open func(name string) (file, error)) {
		buffer := make([]byte, column)
		for i := range files {
			f, err := open(filepath.Join(dir, strconv.Itoa(i)))
			rig.Must(b, err)
			read := func(offset, length int) {
				_, err := f.ReadAt(buffer[:length], int64(offset))
				rig.Must(b, err)
			}
			read(size-8, 8)
			read(size-8-footer, footer)
			for blocklet := range blocklets {
				for _, wanted := range []int{1, 6, 12} {
					read((blocklet*columns+wanted)*column, column)
				}
			}
			rig.Must(b, f.Close())
		}
	}
	onMount := func(dir string) { query(dir, func(name string) (file, error) { return os.Open(name) }) }
	s := uploadFiles(b, fastCluster(b), files, size)
	carbonfs, rclone := onFreshMounts(s, onMount)
	l := newLibrary(s)
	defer l.Close() //nolint:errcheck // It has written nothing.
	took := warmMedians(carbonfs, rclone, timer(func() { query(s.Root, func(name string) (file, error) { return l.Open(name) }) }))
	printTimes("HDFS footer-then-columns reads", "`rclone mount`", 0.4, took[0], took[1])
	printFloor("the same reads by the HDFS library, with no mount", "`rclone mount`", took[2], took[1])
}

func BenchmarkHDFSReap(b *testing.B) {
	const segments, java = 1000, "Hadoop's Java client deleting the same files one by one"
	cluster := fastCluster(b)
	local, doomed := onhdfs.ManyDeleted(b, segments)
	storetest.Binary(b)
	carbonfs := func() time.Duration {
		s := onhdfs.Upload(b, cluster, local)
		defer s.AwaitReaped(local, segments)
		return timed(func() { s.Run("reap") })
	}
	oneByOne := func() time.Duration {
		s, list := onhdfs.Upload(b, cluster, local), filepath.Join(b.TempDir(), "doomed")
		rig.Must(b, os.WriteFile(list, []byte(s.Root+"/"+strings.Join(doomed, "\n"+s.Root+"/")), 0o644))
		return timed(func() { s.Java("delete", list) })
	}
	var deleting []time.Duration
	bare := func() time.Duration {
		read, deleted := bareReap(b, onhdfs.Upload(b, cluster, local), slices.Collect(slices.Chunk(doomed, len(doomed)/segments)))
		deleting = append(deleting, deleted)
		return read + deleted
	}
	// Each sample needs an upload, which takes far longer than the sample.
	medians(1, carbonfs, oneByOne)
	took := medians(3, carbonfs, oneByOne, bare)
	printTimes("HDFS reap of 1,000 segments", java, 0.6, took[0], took[1])
	printFloor("listing each, reading its .segment file, and deleting, 16 at once", java, took[2], took[1])
	printFloor("the deleting alone", java, median(deleting), took[1])
}

func openInProcess(b *testing.B, s *onhdfs.Store) *hdfs.Store {
	for _, setting := range s.Cluster.Env() {
		key, value, _ := strings.Cut(setting, "=")
		b.Setenv(key, value)
	}
	st, err := hdfs.Open(s.URL, hdfs.Options{})
	rig.Must(b, err)
	b.Cleanup(func() { rig.Must(b, st.Close()) })
	return st
}

// bareReap makes only the calls that each segment needs, with no lock, journal or check.
// A segment is its files, of which the last is the .segment file, and then its folder.
func bareReap(b *testing.B, s *onhdfs.Store, segments [][]string) (reading, deleting time.Duration) {
	st := openInProcess(b, s)
	each := func(work func(segment []string) error) time.Duration {
		errs := make([]error, len(segments))
		defer func() { rig.Must(b, errors.Join(errs...)) }()
		return timed(func() {
			snapshot.Each(len(segments), reaper.DefaultParallel, func(i int) { errs[i] = work(segments[i]) })
		})
	}
	reading = each(func(segment []string) error {
		_, _, readErr := st.ReadFile(s.Root+"/"+segment[len(segment)-2], 1<<20)
		_, listErr := st.List(s.Root + "/" + segment[len(segment)-1])
		return errors.Join(readErr, listErr)
	})
	return reading, each(func(segment []string) (err error) {
		for _, name := range segment {
			err = errors.Join(err, st.RemoveListed(s.Root+"/"+name))
		}
		return err
	})
}
