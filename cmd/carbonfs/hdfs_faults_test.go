package main_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"carbonfs/store/storetest"
)

const hdfsSegments = 100

// hdfsSlowReap takes about 15 seconds over hdfsSegments.
var hdfsSlowReap = slices.Concat(hdfsReapNow, []string{"--delete-rate", "30"})

// hdfsSurvives kills the namenode during a read and a reap, and calls revive.
func hdfsSurvives(t *testing.T, cluster *storetest.Cluster, revive func(testing.TB)) {
	local, _ := hdfsManyDeleted(t, hdfsSegments)
	data := storetest.Noise(24 << 20)
	for _, name := range []string{"/begun", "/unopened"} {
		hdfsMust(t, os.WriteFile(local+name, data, 0o644))
	}
	s := hdfsUpload(t, cluster, local)
	mount := s.mount(append([]string{"--hdfs-timeout", "2m", "--hdfs-cache", "4MiB"}, hdfsSlowReap...)...)
	begun, err := os.Open(mount.dir + "/begun")
	hdfsMust(t, err)
	defer func() { hdfsMust(t, begun.Close()) }()
	head := make([]byte, 1<<20)
	_, err = io.ReadFull(begun, head)
	hdfsMust(t, err)

	s.awaitReaping(hdfsSegments)
	cluster.KillNamenode(t)
	var readers sync.WaitGroup
	defer readers.Wait()
	readers.Go(func() {
		if rest, err := io.ReadAll(begun); !bytes.Equal(append(head, rest...), data) {
			t.Errorf("the read that had begun got %d more bytes, or wrong ones: %v", len(rest), err)
		}
	})
	readers.Go(func() {
		if got, err := os.ReadFile(mount.dir + "/unopened"); !bytes.Equal(got, data) {
			t.Errorf("the read that began with no namenode got %d bytes, or wrong ones: %v", len(got), err)
		}
	})
	revive(t)
	readers.Wait()
	s.awaitReaped(local, hdfsSegments)
	hdfsEqual(t, "segments", mount.sh(hdfsTable, "ls Fact/Part0"), fmt.Sprint("Segment_", hdfsSegments))
}

func TestHDFSNamenodeRestart(t *testing.T) {
	t.Parallel()
	cluster := storetest.StartCluster(t, storetest.PlainHDFS)
	t.Run("within the timeout", func(t *testing.T) { hdfsSurvives(t, cluster, cluster.StartNamenode) })
	t.Run("after the timeout", func(t *testing.T) {
		local, _ := hdfsManyDeleted(t, hdfsSegments)
		hdfsMust(t, os.CopyFS(local+"/other", os.DirFS(storetest.Unpack(t, "01-minor")+"/after-clean/sales")))
		hdfsMust(t, os.WriteFile(local+"/notes", []byte("hello"), 0o644))
		s := hdfsUpload(t, cluster, local)
		mount := s.mount(append([]string{"--hdfs-timeout", "3s"}, hdfsSlowReap...)...)
		s.awaitReaping(hdfsSegments)
		cluster.KillNamenode(t)
		mount.fails("", "cat notes", "Input/output error")
		mount.fails("", "ls other/st2/Fact/Part0/Segment_4", "Input/output error")
		s.refuses("cannot reach HDFS", "status")
		cluster.StartNamenode(t)
		hdfsEventually(t, func() string {
			output, _ := mount.try("", "cat notes && echo && ls other/st2/Fact/Part0")
			return cmp.Diff("hello Segment_0.1 Segment_4", output)
		})
		s.awaitReaped(local, hdfsSegments)
	})
}

func TestHDFSFailover(t *testing.T) {
	t.Parallel()
	cluster := storetest.StartCluster(t, storetest.HAHDFS)
	hdfsSurvives(t, cluster, cluster.Failover)
}

func TestHDFSOneOfThreeMountsReapsAndAnotherTakesOver(t *testing.T) {
	t.Parallel()
	local, _ := hdfsManyDeleted(t, hdfsSegments)
	s := hdfsUpload(t, storetest.SharedCluster(t), local)
	mounts := []*hdfsMount{s.mount(hdfsSlowReap...), s.mount(hdfsSlowReap...), s.mount(hdfsSlowReap...)}
	logging := func(words string) []*hdfsMount {
		return slices.DeleteFunc(slices.Clone(mounts), func(m *hdfsMount) bool { return !strings.Contains(m.log(), words) })
	}
	hdfsEventually(t, func() string { return cmp.Diff(2, len(logging("standing by"))) })
	s.awaitReaping(hdfsSegments)
	hdfsEqual(t, "the lease", s.cluster.NewJava(t).Do(t, "lock-hdfs", s.root+"/.carbonfs/lease"), "busy")
	reapers := logging("reaping")
	hdfsEqual(t, "mounts that reap", len(reapers), 1)

	reapers[0].kill()
	mounts = slices.DeleteFunc(mounts, func(m *hdfsMount) bool { return m == reapers[0] })
	time.Sleep(time.Second) // for deletes that it had sent
	left := s.files(hdfsTable + "/Fact")
	time.Sleep(5 * time.Second)
	if now := s.files(hdfsTable + "/Fact"); now != left || left <= 3 {
		t.Fatalf("while the dead mount's lease lasts, %d files became %d", left, now)
	}
	s.awaitReaped(local, hdfsSegments)
	hdfsEqual(t, "mounts that took over", len(logging("reaping")), 1)
	for _, mount := range mounts {
		hdfsEqual(t, "segments", mount.sh(hdfsTable, "ls Fact/Part0"), fmt.Sprint("Segment_", hdfsSegments))
	}
}

func TestHDFSKeytabOutlastsItsTickets(t *testing.T) {
	t.Parallel()
	cluster := storetest.StartCluster(t, storetest.KerberosHDFS)
	recalled, reaped := hdfsCase(t, cluster, "01-minor"), hdfsCase(t, cluster, "01-minor")
	recalled.refuses("kinit", "status")
	for _, s := range []*hdfsStore{recalled, reaped} {
		s.java("dfs", "-chown", "-R", "carbonfs", s.root)
		s.flags = []string{"--keytab", cluster.Keytab(), "--principal", storetest.Principal, "--hdfs-timeout", "2m"}
	}
	recalling, reaping := recalled.mount("--no-reap"), reaped.mount(hdfsReapNow...)
	hdfsEventually(t, func() string { return cmp.Diff(6, reaped.files("sales/st2/Fact")) })

	// A connection outlives the ticket that opened it, so break them all.
	time.Sleep(storetest.TicketLife + time.Second)
	cluster.KillNamenode(t)
	cluster.StartNamenode(t)

	recalling.sh("sales/st2", "mv .trash/Segment_0@* Fact/Part0/")
	hdfsEqual(t, "live segments", recalled.live("sales/st2"), "0 1 2 3 4")
	const segment = "/sales/st2/Fact/Part0/Segment_0"
	hdfsEqual(t, "the recalled files", hdfsTree(t, recalling.dir+segment), hdfsTree(t, recalled.download(segment)))
	reaping.sh("sales/st2", "mv Fact/Part0/Segment_4 .trash/")
	hdfsEventually(t, func() string { return cmp.Diff(3, reaped.files("sales/st2/Fact")) })

	cluster.Kinit(t)
	recalled.flags = nil
	recalled.run("status")
}
