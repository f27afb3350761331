package main_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"carbonfs/store/storetest"
)

// hdfsBenchCluster runs its servers and the Java client with the JVM's full compiler.
func hdfsBenchCluster(b *testing.B) *storetest.Cluster {
	return storetest.StartCluster(b, storetest.PlainHDFS, "SERVERS_JAVA_OPTS=-server")
}

// hdfsCompare runs both sides in turn, and prints the ratio of their median times.
// The first round warms up the JVMs and the datanode's page cache.
func hdfsCompare(b *testing.B, work, against string, target float64, ours, theirs func() time.Duration) {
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
	fmt.Printf("| %s | %s | ≤ %.1f× | %.2f× |\n", work, against, target, float64(times[0][rounds/2])/float64(times[1][rounds/2]))
}

func hdfsTime(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

// hdfsBenchFiles uploads files named 0, 1, … in blocks of the usual size.
func hdfsBenchFiles(b *testing.B, cluster *storetest.Cluster, count, size int) *hdfsStore {
	local, noise := b.TempDir(), storetest.Noise(size)
	for i := range count {
		hdfsMust(b, os.WriteFile(filepath.Join(local, strconv.Itoa(i)), noise, 0o644))
	}
	s := hdfsUpload(b, cluster, b.TempDir())
	s.java("put", local, s.root, strconv.Itoa(128<<20))
	hdfsMust(b, os.RemoveAll(local))
	return s
}

func (s *hdfsStore) rclone() *hdfsMount {
	if _, err := exec.LookPath("rclone"); err != nil {
		storetest.Unavailable(s.t, "%v", err)
	}
	me, err := user.Current()
	hdfsMust(s.t, err)
	dir := s.t.TempDir()
	return s.serve(dir, "rclone", "mount", ":hdfs:"+s.root, dir, "--read-only", "--config", "",
		"--hdfs-namenode", strings.TrimPrefix(s.cluster.Address, "hdfs://"), "--hdfs-username", me.Username)
}

// hdfsOnFreshMounts times read on a new mount each time, so that no cache of the mount's helps.
func hdfsOnFreshMounts(s *hdfsStore, read func(dir string)) (carbonfs, rclone func() time.Duration) {
	on := func(mount *hdfsMount) time.Duration {
		defer mount.unmount()
		return hdfsTime(func() { read(mount.dir) })
	}
	return func() time.Duration { return on(s.mount("--read-only")) }, func() time.Duration { return on(s.rclone()) }
}

func BenchmarkHDFSScan(b *testing.B) {
	const size = 1 << 30
	s := hdfsBenchFiles(b, hdfsBenchCluster(b), 1, size)
	carbonfs, rclone := hdfsOnFreshMounts(s, func(dir string) {
		f, err := os.Open(dir + "/0")
		hdfsMust(b, err)
		total := 0
		for buffer := make([]byte, 1<<20); !errors.Is(err, io.EOF); {
			hdfsMust(b, err)
			var n int
			n, err = f.Read(buffer)
			total += n
		}
		hdfsMust(b, f.Close())
		hdfsEqual(b, "bytes read", total, size)
	})
	hdfsCompare(b, "HDFS scan of 1 GiB", "Hadoop's Java client, JVM warm", 1.1, carbonfs, func() time.Duration {
		return hdfsTime(func() { hdfsEqual(b, "bytes read", s.java("scan", s.root+"/0"), strconv.Itoa(size)) })
	})
	hdfsCompare(b, "HDFS scan of 1 GiB", "`rclone mount`", 0.5, carbonfs, rclone)
}

// Each file has 4 blocklets of 16 columns. A query reads the footer's offset, the footer, and 3 columns.
func BenchmarkHDFSFooterThenColumns(b *testing.B) {
	const files, blocklets, columns, column, footer = 16, 4, 16, 500_000, 40_000
	const size = blocklets*columns*column + footer + 8
	carbonfs, rclone := hdfsOnFreshMounts(hdfsBenchFiles(b, hdfsBenchCluster(b), files, size), func(dir string) {
		buffer := make([]byte, column)
		for i := range files {
			f, err := os.Open(filepath.Join(dir, strconv.Itoa(i)))
			hdfsMust(b, err)
			read := func(offset, length int) {
				_, err := f.ReadAt(buffer[:length], int64(offset))
				hdfsMust(b, err)
			}
			read(size-8, 8)
			read(size-8-footer, footer)
			for blocklet := range blocklets {
				for _, wanted := range []int{1, 6, 12} {
					read((blocklet*columns+wanted)*column, column)
				}
			}
			hdfsMust(b, f.Close())
		}
	})
	hdfsCompare(b, "HDFS footer-then-columns reads", "`rclone mount`", 0.5, carbonfs, rclone)
}

func BenchmarkHDFSReap(b *testing.B) {
	const segments = 1000
	cluster := hdfsBenchCluster(b)
	local, doomed := hdfsManyDeleted(b, segments)
	storetest.Binary(b)
	hdfsCompare(b, "HDFS reap of 1,000 segments", "Hadoop's Java client deleting the same files one by one", 0.5, func() time.Duration {
		s := hdfsUpload(b, cluster, local)
		defer s.awaitReaped(local, segments)
		return hdfsTime(func() { s.run("reap") })
	}, func() time.Duration {
		s, list := hdfsUpload(b, cluster, local), filepath.Join(b.TempDir(), "doomed")
		hdfsMust(b, os.WriteFile(list, []byte(s.root+"/"+strings.Join(doomed, "\n"+s.root+"/")), 0o644))
		return hdfsTime(func() { s.java("delete", list) })
	})
}
