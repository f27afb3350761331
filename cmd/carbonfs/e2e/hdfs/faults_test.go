package hdfs_test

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

	"carbonfs/cmd/carbonfs/e2e/internal/onhdfs"
	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

const backlog = 100

// slowReap takes about 15 seconds over backlog.
var slowReap = slices.Concat(onhdfs.ReapNow, []string{"--delete-rate", "30"})

// survives kills the namenode during a read and a reap, and calls revive.
func survives(t *testing.T, cluster *storetest.Cluster, revive func(testing.TB)) {
	local, _ := onhdfs.ManyDeleted(t, backlog)
	data := storetest.Noise(24 << 20)
	for _, name := range []string{"/begun", "/unopened"} {
		rig.Must(t, os.WriteFile(local+name, data, 0o644))
	}
	s := onhdfs.Upload(t, cluster, local)
	mount := s.Mount(append([]string{"--hdfs-timeout", "2m", "--hdfs-cache", "4MiB"}, slowReap...)...)
	begun, err := os.Open(mount.Dir + "/begun")
	rig.Must(t, err)
	defer func() { rig.Must(t, begun.Close()) }()
	head := make([]byte, 1<<20)
	_, err = io.ReadFull(begun, head)
	rig.Must(t, err)

	s.AwaitReaping(backlog)
	cluster.KillNamenode(t)
	var readers sync.WaitGroup
	defer readers.Wait()
	readers.Go(func() {
		if rest, err := io.ReadAll(begun); !bytes.Equal(append(head, rest...), data) {
			t.Errorf("the read that had begun got %d more bytes, or wrong ones: %v", len(rest), err)
		}
	})
	readers.Go(func() {
		if got, err := os.ReadFile(mount.Dir + "/unopened"); !bytes.Equal(got, data) {
			t.Errorf("the read that began with no namenode got %d bytes, or wrong ones: %v", len(got), err)
		}
	})
	revive(t)
	readers.Wait()
	s.AwaitReaped(local, backlog)
	rig.Equal(t, "segments", mount.Sh(onhdfs.Table, "ls Fact/Part0"), fmt.Sprint("Segment_", backlog))
}

func TestHDFSNamenodeRestart(t *testing.T) {
	t.Parallel()
	cluster := storetest.StartCluster(t, storetest.PlainHDFS)
	t.Run("within the timeout", func(t *testing.T) { survives(t, cluster, cluster.StartNamenode) })
	t.Run("after the timeout", func(t *testing.T) {
		local, _ := onhdfs.ManyDeleted(t, backlog)
		rig.Must(t, os.CopyFS(local+"/other", os.DirFS(storetest.Unpack(t, "01-minor")+"/after-clean/sales")))
		rig.Must(t, os.WriteFile(local+"/notes", []byte("hello"), 0o644))
		s := onhdfs.Upload(t, cluster, local)
		mount := s.Mount(append([]string{"--hdfs-timeout", "3s"}, slowReap...)...)
		s.AwaitReaping(backlog)
		cluster.KillNamenode(t)
		mount.Fails("", "cat notes", "Input/output error")
		mount.Fails("", "ls other/st2/Fact/Part0/Segment_4", "Input/output error")
		s.Refuses("cannot reach HDFS", "status")
		cluster.StartNamenode(t)
		onhdfs.Eventually(t, func() string {
			output, _ := mount.Try("", "cat notes && echo && ls other/st2/Fact/Part0")
			return cmp.Diff("hello Segment_0.1 Segment_4", output)
		})
		s.AwaitReaped(local, backlog)
	})
}

func TestHDFSFailover(t *testing.T) {
	t.Parallel()
	cluster := storetest.StartCluster(t, storetest.HAHDFS)
	survives(t, cluster, cluster.Failover)
}

func TestHDFSOneOfThreeMountsReapsAndAnotherTakesOver(t *testing.T) {
	t.Parallel()
	local, _ := onhdfs.ManyDeleted(t, backlog)
	s := onhdfs.Upload(t, storetest.SharedCluster(t), local)
	mounts := []*onhdfs.Mount{s.Mount(slowReap...), s.Mount(slowReap...), s.Mount(slowReap...)}
	logging := func(words string) []*onhdfs.Mount {
		return slices.DeleteFunc(slices.Clone(mounts), func(m *onhdfs.Mount) bool { return !strings.Contains(m.Log(), words) })
	}
	onhdfs.Eventually(t, func() string { return cmp.Diff(2, len(logging("standing by"))) })
	s.AwaitReaping(backlog)
	rig.Equal(t, "the lease", s.Cluster.NewJava(t).Do(t, "lock-hdfs", s.Root+"/.carbonfs/lease"), "busy")
	reapers := logging("reaping")
	rig.Equal(t, "mounts that reap", len(reapers), 1)

	reapers[0].Kill()
	mounts = slices.DeleteFunc(mounts, func(m *onhdfs.Mount) bool { return m == reapers[0] })
	time.Sleep(time.Second) // for deletes that it had sent
	left := s.Files(onhdfs.Table + "/Fact")
	time.Sleep(5 * time.Second)
	if now := s.Files(onhdfs.Table + "/Fact"); now != left || left <= 3 {
		t.Fatalf("while the dead mount's lease lasts, %d files became %d", left, now)
	}
	s.AwaitReaped(local, backlog)
	rig.Equal(t, "mounts that took over", len(logging("reaping")), 1)
	for _, mount := range mounts {
		rig.Equal(t, "segments", mount.Sh(onhdfs.Table, "ls Fact/Part0"), fmt.Sprint("Segment_", backlog))
	}
}

func TestHDFSKeytabOutlastsItsTickets(t *testing.T) {
	t.Parallel()
	cluster := storetest.StartCluster(t, storetest.KerberosHDFS)
	recalled, reaped := onhdfs.Case(t, cluster, "01-minor"), onhdfs.Case(t, cluster, "01-minor")
	recalled.Refuses("kinit", "status")
	for _, s := range []*onhdfs.Store{recalled, reaped} {
		s.Java("dfs", "-chown", "-R", "carbonfs", s.Root)
		s.Flags = []string{"--keytab", cluster.Keytab(), "--principal", storetest.Principal, "--hdfs-timeout", "2m"}
	}
	recalling, reaping := recalled.Mount("--no-reap"), reaped.Mount(onhdfs.ReapNow...)
	onhdfs.Eventually(t, func() string { return cmp.Diff(6, reaped.Files("sales/st2/Fact")) })

	// A connection outlives the ticket that opened it, so break them all.
	time.Sleep(storetest.TicketLife + time.Second)
	cluster.KillNamenode(t)
	cluster.StartNamenode(t)

	recalling.Sh("sales/st2", "mv .trash/Segment_0@* Fact/Part0/")
	rig.Equal(t, "live segments", recalled.Live("sales/st2"), "0 1 2 3 4")
	const segment = "/sales/st2/Fact/Part0/Segment_0"
	rig.Equal(t, "the recalled files", onhdfs.Tree(t, recalling.Dir+segment), onhdfs.Tree(t, recalled.Download(segment)))
	reaping.Sh("sales/st2", "mv Fact/Part0/Segment_4 .trash/")
	onhdfs.Eventually(t, func() string { return cmp.Diff(3, reaped.Files("sales/st2/Fact")) })

	cluster.Kinit(t)
	recalled.Flags = nil
	recalled.Run("status")
}
