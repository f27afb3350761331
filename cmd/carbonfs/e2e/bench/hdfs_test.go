package bench_test

import (
	"errors"
	"fmt"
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
	"carbonfs/store/storetest"
)

// fastCluster runs its servers and the Java client with the JVM's full compiler.
func fastCluster(b *testing.B) *storetest.Cluster {
	return storetest.StartCluster(b, storetest.PlainHDFS, "SERVERS_JAVA_OPTS=-server")
}

// compareWarm runs both sides in turn, and prints the ratio of their median times.
// The first round warms up the JVMs and the datanode's page cache.
func compareWarm(b *testing.B, work, against string, target float64, ours, theirs func() time.Duration) {
	const warmUps, rounds = 1, 5
	var times [2][]time.Duration
	for round := range warmUps + rounds {
		for turn := range 2 {
			side := (round + turn) % 2
			if took := [2]func() time.Duration{ours, theirs}[side](); round >= warmUps {
				times[side] = append(times[side], took.Round(time.Millisecond))
			}
		}
	}
	slices.Sort(times[0])
	slices.Sort(times[1])
	b.Logf("%s: carbonfs %v, %s %v", work, times[0], against, times[1])
	fmt.Printf("| %s | %s | ≤ %g× | %.2f× |\n", work, against, target, float64(times[0][rounds/2])/float64(times[1][rounds/2]))
}

// uploadFiles uploads files named 0, 1, … in blocks of the usual size.
func uploadFiles(b *testing.B, cluster *storetest.Cluster, count, size int) *onhdfs.Store {
	local, noise := b.TempDir(), storetest.Noise(size)
	for i := range count {
		rig.Must(b, os.WriteFile(filepath.Join(local, strconv.Itoa(i)), noise, 0o644))
	}
	s := onhdfs.Upload(b, cluster, b.TempDir())
	s.Java("put", local, s.Root, strconv.Itoa(128<<20))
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
	const size = 1 << 30
	s := uploadFiles(b, fastCluster(b), 1, size)
	carbonfs, rclone := onFreshMounts(s, func(dir string) {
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
		rig.Equal(b, "bytes read", total, size)
	})
	compareWarm(b, "HDFS scan of 1 GiB", "Hadoop's Java client, JVM warm", 1.25, carbonfs, func() time.Duration {
		return timed(func() { rig.Equal(b, "bytes read", s.Java("scan", s.Root+"/0"), strconv.Itoa(size)) })
	})
	compareWarm(b, "HDFS scan of 1 GiB", "`rclone mount`", 0.45, carbonfs, rclone)
}

// Each file has 4 blocklets of 16 columns. A query reads the footer's offset, the footer, and 3 columns.
func BenchmarkHDFSFooterThenColumns(b *testing.B) {
	const files, blocklets, columns, column, footer = 16, 4, 16, 500_000, 40_000
	const size = blocklets*columns*column + footer + 8
	carbonfs, rclone := onFreshMounts(uploadFiles(b, fastCluster(b), files, size), func(dir string) {
		buffer := make([]byte, column)
		for i := range files {
			f, err := os.Open(filepath.Join(dir, strconv.Itoa(i)))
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
	})
	compareWarm(b, "HDFS footer-then-columns reads", "`rclone mount`", 0.45, carbonfs, rclone)
}

func BenchmarkHDFSReap(b *testing.B) {
	const segments = 1000
	cluster := fastCluster(b)
	local, doomed := onhdfs.ManyDeleted(b, segments)
	storetest.Binary(b)
	compareWarm(b, "HDFS reap of 1,000 segments", "Hadoop's Java client deleting the same files one by one", 0.5, func() time.Duration {
		s := onhdfs.Upload(b, cluster, local)
		defer s.AwaitReaped(local, segments)
		return timed(func() { s.Run("reap") })
	}, func() time.Duration {
		s, list := onhdfs.Upload(b, cluster, local), filepath.Join(b.TempDir(), "doomed")
		rig.Must(b, os.WriteFile(list, []byte(s.Root+"/"+strings.Join(doomed, "\n"+s.Root+"/")), 0o644))
		return timed(func() { s.Java("delete", list) })
	})
}
