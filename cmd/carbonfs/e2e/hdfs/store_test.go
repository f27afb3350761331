package hdfs_test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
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

// Local disk is held to the engine's own results elsewhere, so here it is the model.
func TestHDFSCorpusIsShownAndReapedAsOnLocalDisk(t *testing.T) {
	cluster := storetest.SharedCluster(t)
	for _, name := range storetest.Cases(t) {
		t.Run(name, func(t *testing.T) {
			root := storetest.Unpack(t, name) + "/store"
			local, remote := &onhdfs.Store{T: t, Cluster: cluster, Root: root, URL: root}, onhdfs.Upload(t, cluster, root)
			untouched := onhdfs.Tree(t, root)
			view := onhdfs.Tree(t, local.Mount("--read-only").Dir)
			rig.Equal(t, "the view", onhdfs.Tree(t, remote.Mount("--read-only").Dir), view)
			rig.Equal(t, "the trash", remote.Trash(), local.Trash())
			rig.Equal(t, "the store, after reading it", onhdfs.Tree(t, remote.Download("")), untouched)

			local.Try("reap", onhdfs.AllDue...) // Some cases are refused, and must be on HDFS too.
			want := onhdfs.Tree(t, root)
			mount := remote.Mount(onhdfs.ReapNow...)
			onhdfs.Eventually(t, func() string {
				got := t.TempDir()
				if _, err := cluster.Java(t).Try("get", remote.Root, got); err != nil {
					return err.Error() // A file went while it was being copied.
				}
				return cmp.Diff(want, onhdfs.Tree(t, got))
			})
			mount.Unmount()
			remote.Try("reap", onhdfs.AllDue...)
			rig.Equal(t, "the store, after one more pass", onhdfs.Tree(t, remote.Download("")), want)
		})
	}
}

func TestHDFSReapLeavesWhatCleanFilesLeaves(t *testing.T) {
	dir := storetest.Unpack(t, "01-minor")
	s := onhdfs.Upload(t, storetest.SharedCluster(t), dir+"/store")
	mount := s.Mount(onhdfs.ReapNow...)
	onhdfs.Eventually(t, func() string {
		return cmp.Diff([]onhdfs.Entry{{LoadName: "0", LoadStatus: "Compacted", Visibility: "false"}, {LoadName: "4", LoadStatus: "Success"}, {LoadName: "0.1", LoadStatus: "Success"}}, s.Entries("sales/st2", "tablestatus"))
	})
	for _, part := range []string{"sales/st2/Fact", "sales/st2/Metadata/segments"} {
		want := onhdfs.Tree(t, filepath.Join(dir, "after-clean", part))
		rig.Equal(t, part, onhdfs.Tree(t, s.Download(part)), want)
		rig.Equal(t, part+" in the mount", onhdfs.Tree(t, filepath.Join(mount.Dir, part)), want)
	}
	rig.Equal(t, "the history", s.Entries("sales/st2", "tablestatus.history"),
		[]onhdfs.Entry{{LoadName: "1", LoadStatus: "Compacted", Visibility: "false"}, {LoadName: "2", LoadStatus: "Compacted", Visibility: "false"}, {LoadName: "3", LoadStatus: "Compacted", Visibility: "false"}})
}

func TestHDFSRecall(t *testing.T) {
	cluster := storetest.SharedCluster(t)
	for _, c := range []struct{ name, table, mv, live string }{
		{"01-minor", "sales/st2", "mv .trash/* Fact/Part0/", "0 1 2 3 4"},
		{"04-deleted", "sales/t", "mv .trash/Segment_1@* Fact/Part0/", "1 2 4"},
		{"09-partitioned", "sales/t", "mv .trash/Segment_2@* .", "0 1 2 3 4"},
		{"11-secondary-index", "sales/t", "mv .trash/Segment_0@* Fact/Part0/", "0 1 2 3 5"},
		{"19-flat-folder", "sales/t", "mv .trash/Segment_0@* .", "0 1 2 3 5"},
	} {
		t.Run(c.name, func(t *testing.T) {
			root := storetest.Unpack(t, c.name) + "/store"
			local, remote := &onhdfs.Store{T: t, Cluster: cluster, Root: root, URL: root}, onhdfs.Upload(t, cluster, root)
			var views [][]string
			for _, s := range []*onhdfs.Store{local, remote} {
				mount := s.Mount("--no-reap")
				mount.Sh(c.table, c.mv)
				views = append(views, slices.Sorted(maps.Keys(onhdfs.Tree(t, mount.Dir))))
			}
			rig.Equal(t, "live segments", remote.Live(c.table), c.live)
			rig.Equal(t, "the view", views[1], views[0])
			rig.Equal(t, "the trash", remote.Trash(), local.Trash())
			remote.Run("check")

			remote.Run("reap", onhdfs.AllDue...)
			local.Run("reap", onhdfs.AllDue...)
			rig.Equal(t, "the store, once the trash is reaped",
				slices.Sorted(maps.Keys(onhdfs.Tree(t, remote.Download("")))), slices.Sorted(maps.Keys(onhdfs.Tree(t, root))))
		})
	}
	t.Run("unsafe", func(t *testing.T) {
		s := onhdfs.Case(t, cluster, "07-update-after-compaction")
		before := s.Entries(onhdfs.Table, "tablestatus")
		s.Mount("--no-reap").Fails(onhdfs.Table, "mv .trash/Segment_0@* Fact/Part0/", "Operation not permitted")
		rig.Equal(t, "tablestatus", s.Entries(onhdfs.Table, "tablestatus"), before)
	})
}

func TestHDFSQueryOutlivesTheRecallOfItsSegment(t *testing.T) {
	dir := storetest.Unpack(t, "01-minor") + "/store"
	mount := onhdfs.Upload(t, storetest.SharedCluster(t), dir).Mount("--no-reap")
	const part = "/sales/st2/Fact/Part0/Segment_0.1/part-0-0_batchno0-0-0.1-1798171743514.snappy.carbondata"
	want, err := os.ReadFile(dir + part)
	rig.Must(t, err)
	unread, err := os.Open(mount.Dir + part)
	rig.Must(t, err)
	defer func() { rig.Must(t, unread.Close()) }()
	mount.Sh("sales/st2", "mv .trash/Segment_0@* Fact/Part0/")
	got, err := io.ReadAll(unread)
	rig.Must(t, err)
	rig.Equal(t, "the parked file", got, want)
}

func TestHDFSDeleteAndHold(t *testing.T) {
	s := onhdfs.Case(t, storetest.SharedCluster(t), "01-minor")
	mount, data := s.Mount("--no-reap"), onhdfs.Tree(t, s.Download("sales/st2/Fact"))
	mount.Sh("sales/st2", "mv Fact/Part0/Segment_4 .trash/")
	rig.Equal(t, "live segments", s.Live("sales/st2"), "0.1")
	mount.Sh("sales/st2", "mv .trash/Segment_4@* Fact/Part0/")

	mount.Sh("sales", "mv st2 .trash/")
	rig.Equal(t, "the database", mount.Sh("sales", "ls"), "")
	mount.Sh("sales", "mv .trash/st2@* back")
	rig.Equal(t, "live segments", s.Live("sales/back"), "0.1 4")

	s.Run("hold", "sales/back", "0")
	s.Run("reap", onhdfs.AllDue...)
	rig.Equal(t, "the files of a held compaction", onhdfs.Tree(t, s.Download("sales/back/Fact")), data)
	s.Run("release", "sales/back", "0")
	s.Run("reap", onhdfs.AllDue...)
	rig.Equal(t, "files left", s.Files("sales/back/Fact"), 6)
}

func TestHDFSAccountOfItsOwnNeedsOnlyTheDocumentedACL(t *testing.T) {
	ours := onhdfs.Case(t, storetest.SharedCluster(t), "01-minor")
	ours.Java("dfs", "-chown", "-R", "spark:spark", ours.Root)
	engines := *ours
	ours.User, engines.User = "carbonfs", "spark"
	ours.Refuses("denied", "recall", "sales/st2", "0")

	ours.Java("dfs", "-setfacl", "-R", "-m", "user:carbonfs:rwx,default:user:carbonfs:rwx,default:user:spark:rwx", ours.Root)
	ours.Mount("--no-reap").Sh("sales/st2", "mv .trash/Segment_0@* Fact/Part0/")
	engines.Run("delete", "sales/st2", "1")
	ours.Run("delete", "sales/st2", "2")
	ours.Run("reap", onhdfs.AllDue...)
	rig.Equal(t, "live segments", ours.Live("sales/st2"), "0 3 4")
	rig.Equal(t, "files left", ours.Files("sales/st2/Fact"), 9)
}

func TestHDFSMountSeesAnotherHostsCommit(t *testing.T) {
	s := onhdfs.Case(t, storetest.SharedCluster(t), "01-minor")
	dir := t.TempDir()
	s.Run("mount", dir, "--background", "--no-reap", "--poll", "500ms", "--log-file", filepath.Join(t.TempDir(), "log"))
	t.Cleanup(func() { s.Exec(storetest.Binary(t), "unmount", dir) })
	mount := &onhdfs.Mount{Store: s, Dir: dir}
	rig.Equal(t, "segments", mount.Sh("sales/st2", "ls Fact/Part0"), "Segment_0.1 Segment_4")
	s.Run("recall", "sales/st2", "0")
	onhdfs.Eventually(t, func() string {
		return cmp.Diff("Segment_0 Segment_1 Segment_2 Segment_3 Segment_4", mount.Sh("sales/st2", "ls Fact/Part0"))
	})
}

func TestHDFSMountThatDoesNotReapPollsOnlyTablesInUse(t *testing.T) {
	root := storetest.Unpack(t, "01-minor") + "/store"
	rig.Must(t, os.CopyFS(root+"/sales/unused", os.DirFS(root+"/sales/st2")))
	s := onhdfs.Upload(t, storetest.SharedCluster(t), root)
	requests := s.Overhear()
	mount := s.Mount("--no-reap", "--poll", "200ms", "--sweep", "1s")
	use := func() string {
		for range 15 {
			mount.Sh("sales/st2", "ls Fact/Part0")
			time.Sleep(200 * time.Millisecond)
		}
		return requests.Take()
	}
	use() // A mount may look at everything once.
	if sent := use(); !strings.Contains(sent, "/sales/st2") || strings.Contains(sent, "/sales/unused") {
		t.Errorf("%d calls about the table in use, and %d about the other", strings.Count(sent, "/sales/st2"), strings.Count(sent, "/sales/unused"))
	}
}

func TestHDFSSixteenReadersThroughTheMount(t *testing.T) {
	root, data := t.TempDir(), storetest.Noise(48<<20+17)
	rig.Must(t, os.WriteFile(root+"/big", data, 0o644))
	mount := onhdfs.Upload(t, storetest.SharedCluster(t), root).Mount("--read-only", "--hdfs-cache", "4MiB")
	var readers sync.WaitGroup
	for range 16 {
		f, err := os.Open(mount.Dir + "/big")
		rig.Must(t, err)
		defer func() { rig.Must(t, f.Close()) }()
		readers.Go(func() {
			for range 60 {
				offset := rand.IntN(len(data))
				got := make([]byte, min(1+rand.IntN(1<<rand.IntN(21)), len(data)-offset))
				if _, err := f.ReadAt(got, int64(offset)); err != nil || !bytes.Equal(got, data[offset:offset+len(got)]) {
					t.Errorf("wrong bytes in %d at %d: %v", len(got), offset, err)
					return
				}
			}
		})
	}
	readers.Wait()
}

func TestHDFSAllowOtherNeedsAnOptIn(t *testing.T) {
	s := onhdfs.Case(t, storetest.SharedCluster(t), "01-minor")
	dir := t.TempDir()
	t.Cleanup(func() { s.Exec(storetest.Binary(t), "unmount", dir) })
	s.Refuses("--share-principal", "mount", dir, "--background", "--no-reap", "--allow-other")
	if os.Geteuid() != 0 {
		storetest.Unavailable(t, "--allow-other needs root, or a setting in /etc/fuse.conf")
	}
	mount := s.Mount("--no-reap", "--allow-other", "--share-principal")
	rig.Equal(t, "the database", mount.Sh("sales", "ls"), "st2")
}

func TestHDFSErasureCodedFileNamesTheCause(t *testing.T) {
	s := onhdfs.Case(t, storetest.SharedCluster(t), "01-minor")
	s.Java("erasure-code", s.Root+"/sales")
	status := s.Root + "/sales/st2/Metadata/tablestatus"
	s.Java("dfs", "-rm", status)
	s.Java("dfs", "-touchz", status, s.Root+"/sales/striped")
	s.Refuses("erasure-coded", "trash", "sales/st2")

	mount := s.Mount("--no-reap")
	mount.Fails("sales", "cat striped", "cat: striped")
	if log := mount.Log(); !slices.ContainsFunc(strings.Split(log, "\n"), func(line string) bool {
		return strings.Contains(line, "striped") && strings.Contains(line, "erasure-coded")
	}) {
		t.Error("the log does not say why the file cannot be read")
	}
	if countdown := mount.Sh("sales/st2", "cat .trash/.countdown"); !strings.Contains(countdown, "erasure-coded") {
		t.Errorf(".countdown says: %s", countdown)
	}
}

func properties(t *testing.T, lines ...string) []string {
	file := filepath.Join(t.TempDir(), "carbon.properties")
	rig.Must(t, os.WriteFile(file, fmt.Appendln(nil, strings.Join(lines, "\n")), 0o644))
	return []string{"--carbon-properties", file}
}
