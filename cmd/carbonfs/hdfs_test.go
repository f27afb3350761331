package main_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"carbonfs/store/storetest"
)

type hdfsTrashEntry struct {
	Table, Segment, Reason string
	Bytes                  int64
	Held, Recallable       bool
}

func (s *hdfsStore) trash() (entries []hdfsTrashEntry) {
	s.t.Helper()
	hdfsMust(s.t, json.Unmarshal([]byte(s.run("trash", "--json")), &entries))
	return entries
}

// Local disk is held to the engine's own results elsewhere, so here it is the model.
func TestHDFSCorpusIsShownAndReapedAsOnLocalDisk(t *testing.T) {
	cluster := storetest.SharedCluster(t)
	for _, name := range storetest.Cases(t) {
		t.Run(name, func(t *testing.T) {
			root := storetest.Unpack(t, name) + "/store"
			local, remote := &hdfsStore{t: t, cluster: cluster, root: root, url: root}, hdfsUpload(t, cluster, root)
			untouched := hdfsTree(t, root)
			view := hdfsTree(t, local.mount("--read-only").dir)
			hdfsEqual(t, "the view", hdfsTree(t, remote.mount("--read-only").dir), view)
			hdfsEqual(t, "the trash", remote.trash(), local.trash())
			hdfsEqual(t, "the store, after reading it", hdfsTree(t, remote.download("")), untouched)

			local.try("reap", hdfsAllDue...) // Some cases are refused, and must be on HDFS too.
			want := hdfsTree(t, root)
			mount := remote.mount(hdfsReapNow...)
			hdfsEventually(t, func() string {
				got := t.TempDir()
				if _, err := cluster.Java(t).Try("get", remote.root, got); err != nil {
					return err.Error() // A file went while it was being copied.
				}
				return cmp.Diff(want, hdfsTree(t, got))
			})
			mount.unmount()
			remote.try("reap", hdfsAllDue...)
			hdfsEqual(t, "the store, after one more pass", hdfsTree(t, remote.download("")), want)
		})
	}
}

func TestHDFSReapLeavesWhatCleanFilesLeaves(t *testing.T) {
	dir := storetest.Unpack(t, "01-minor")
	s := hdfsUpload(t, storetest.SharedCluster(t), dir+"/store")
	mount := s.mount(hdfsReapNow...)
	hdfsEventually(t, func() string {
		return cmp.Diff([]hdfsEntry{{"0", "Compacted", "false"}, {"4", "Success", ""}, {"0.1", "Success", ""}}, s.entries("sales/st2", "tablestatus"))
	})
	for _, part := range []string{"sales/st2/Fact", "sales/st2/Metadata/segments"} {
		want := hdfsTree(t, filepath.Join(dir, "after-clean", part))
		hdfsEqual(t, part, hdfsTree(t, s.download(part)), want)
		hdfsEqual(t, part+" in the mount", hdfsTree(t, filepath.Join(mount.dir, part)), want)
	}
	hdfsEqual(t, "the history", s.entries("sales/st2", "tablestatus.history"),
		[]hdfsEntry{{"1", "Compacted", "false"}, {"2", "Compacted", "false"}, {"3", "Compacted", "false"}})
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
			local, remote := &hdfsStore{t: t, cluster: cluster, root: root, url: root}, hdfsUpload(t, cluster, root)
			var views [][]string
			for _, s := range []*hdfsStore{local, remote} {
				mount := s.mount("--no-reap")
				mount.sh(c.table, c.mv)
				views = append(views, slices.Sorted(maps.Keys(hdfsTree(t, mount.dir))))
			}
			hdfsEqual(t, "live segments", remote.live(c.table), c.live)
			hdfsEqual(t, "the view", views[1], views[0])
			hdfsEqual(t, "the trash", remote.trash(), local.trash())
			remote.run("check")

			remote.run("reap", hdfsAllDue...)
			local.run("reap", hdfsAllDue...)
			hdfsEqual(t, "the store, once the trash is reaped",
				slices.Sorted(maps.Keys(hdfsTree(t, remote.download("")))), slices.Sorted(maps.Keys(hdfsTree(t, root))))
		})
	}
	t.Run("unsafe", func(t *testing.T) {
		s := hdfsCase(t, cluster, "07-update-after-compaction")
		before := s.entries(hdfsTable, "tablestatus")
		s.mount("--no-reap").fails(hdfsTable, "mv .trash/Segment_0@* Fact/Part0/", "Operation not permitted")
		hdfsEqual(t, "tablestatus", s.entries(hdfsTable, "tablestatus"), before)
	})
}

func TestHDFSQueryOutlivesTheRecallOfItsSegment(t *testing.T) {
	dir := storetest.Unpack(t, "01-minor") + "/store"
	mount := hdfsUpload(t, storetest.SharedCluster(t), dir).mount("--no-reap")
	const part = "/sales/st2/Fact/Part0/Segment_0.1/part-0-0_batchno0-0-0.1-1798171743514.snappy.carbondata"
	want, err := os.ReadFile(dir + part)
	hdfsMust(t, err)
	unread, err := os.Open(mount.dir + part)
	hdfsMust(t, err)
	defer func() { hdfsMust(t, unread.Close()) }()
	mount.sh("sales/st2", "mv .trash/Segment_0@* Fact/Part0/")
	got, err := io.ReadAll(unread)
	hdfsMust(t, err)
	hdfsEqual(t, "the parked file", got, want)
}

func TestHDFSDeleteAndHold(t *testing.T) {
	s := hdfsCase(t, storetest.SharedCluster(t), "01-minor")
	mount, data := s.mount("--no-reap"), hdfsTree(t, s.download("sales/st2/Fact"))
	mount.sh("sales/st2", "mv Fact/Part0/Segment_4 .trash/")
	hdfsEqual(t, "live segments", s.live("sales/st2"), "0.1")
	mount.sh("sales/st2", "mv .trash/Segment_4@* Fact/Part0/")

	mount.sh("sales", "mv st2 .trash/")
	hdfsEqual(t, "the database", mount.sh("sales", "ls"), "")
	mount.sh("sales", "mv .trash/st2@* back")
	hdfsEqual(t, "live segments", s.live("sales/back"), "0.1 4")

	s.run("hold", "sales/back", "0")
	s.run("reap", hdfsAllDue...)
	hdfsEqual(t, "the files of a held compaction", hdfsTree(t, s.download("sales/back/Fact")), data)
	s.run("release", "sales/back", "0")
	s.run("reap", hdfsAllDue...)
	hdfsEqual(t, "files left", s.files("sales/back/Fact"), 6)
}

func TestHDFSAccountOfItsOwnNeedsOnlyTheDocumentedACL(t *testing.T) {
	ours := hdfsCase(t, storetest.SharedCluster(t), "01-minor")
	ours.java("dfs", "-chown", "-R", "spark:spark", ours.root)
	engines := *ours
	ours.user, engines.user = "carbonfs", "spark"
	ours.refuses("denied", "recall", "sales/st2", "0")

	ours.java("dfs", "-setfacl", "-R", "-m", "user:carbonfs:rwx,default:user:carbonfs:rwx,default:user:spark:rwx", ours.root)
	ours.mount("--no-reap").sh("sales/st2", "mv .trash/Segment_0@* Fact/Part0/")
	engines.run("delete", "sales/st2", "1")
	ours.run("delete", "sales/st2", "2")
	ours.run("reap", hdfsAllDue...)
	hdfsEqual(t, "live segments", ours.live("sales/st2"), "0 3 4")
	hdfsEqual(t, "files left", ours.files("sales/st2/Fact"), 9)
}

func TestHDFSMountSeesAnotherHostsCommit(t *testing.T) {
	s := hdfsCase(t, storetest.SharedCluster(t), "01-minor")
	dir := t.TempDir()
	s.run("mount", dir, "--background", "--no-reap", "--poll", "500ms", "--log-file", filepath.Join(t.TempDir(), "log"))
	t.Cleanup(func() { s.exec(storetest.Binary(t), "unmount", dir) })
	mount := &hdfsMount{store: s, dir: dir}
	hdfsEqual(t, "segments", mount.sh("sales/st2", "ls Fact/Part0"), "Segment_0.1 Segment_4")
	s.run("recall", "sales/st2", "0")
	hdfsEventually(t, func() string {
		return cmp.Diff("Segment_0 Segment_1 Segment_2 Segment_3 Segment_4", mount.sh("sales/st2", "ls Fact/Part0"))
	})
}

// hdfsRequests keeps what clients send to a namenode.
type hdfsRequests struct {
	mu   sync.Mutex
	sent bytes.Buffer
}

func (r *hdfsRequests) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sent.Write(p)
}

func (r *hdfsRequests) take() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.sent.Reset()
	return r.sent.String()
}

// overhear routes the store's commands through a relay.
func (s *hdfsStore) overhear() *hdfsRequests {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	hdfsMust(s.t, err)
	s.t.Cleanup(func() { hdfsMust(s.t, listener.Close()) })
	s.url = "hdfs://" + listener.Addr().String() + s.root
	requests := &hdfsRequests{}
	relay := func(to net.Conn, from io.Reader) {
		// Either end's failure shows in the command.
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if namenode, err := net.Dial("tcp", strings.TrimPrefix(s.cluster.Address, "hdfs://")); err == nil {
				go relay(namenode, io.TeeReader(client, requests))
				go relay(client, namenode)
			}
		}
	}()
	return requests
}

func TestHDFSMountThatDoesNotReapPollsOnlyTablesInUse(t *testing.T) {
	root := storetest.Unpack(t, "01-minor") + "/store"
	hdfsMust(t, os.CopyFS(root+"/sales/unused", os.DirFS(root+"/sales/st2")))
	s := hdfsUpload(t, storetest.SharedCluster(t), root)
	requests := s.overhear()
	mount := s.mount("--no-reap", "--poll", "200ms", "--sweep", "1s")
	use := func() string {
		for range 15 {
			mount.sh("sales/st2", "ls Fact/Part0")
			time.Sleep(200 * time.Millisecond)
		}
		return requests.take()
	}
	use() // A mount may look at everything once.
	if sent := use(); !strings.Contains(sent, "/sales/st2") || strings.Contains(sent, "/sales/unused") {
		t.Errorf("%d calls about the table in use, and %d about the other", strings.Count(sent, "/sales/st2"), strings.Count(sent, "/sales/unused"))
	}
}

func TestHDFSSixteenReadersThroughTheMount(t *testing.T) {
	root, data := t.TempDir(), storetest.Noise(48<<20+17)
	hdfsMust(t, os.WriteFile(root+"/big", data, 0o644))
	mount := hdfsUpload(t, storetest.SharedCluster(t), root).mount("--read-only", "--hdfs-cache", "4MiB")
	var readers sync.WaitGroup
	for range 16 {
		f, err := os.Open(mount.dir + "/big")
		hdfsMust(t, err)
		defer func() { hdfsMust(t, f.Close()) }()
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
	s := hdfsCase(t, storetest.SharedCluster(t), "01-minor")
	dir := t.TempDir()
	t.Cleanup(func() { s.exec(storetest.Binary(t), "unmount", dir) })
	s.refuses("--share-principal", "mount", dir, "--background", "--no-reap", "--allow-other")
	if os.Geteuid() != 0 {
		storetest.Unavailable(t, "--allow-other needs root, or a setting in /etc/fuse.conf")
	}
	mount := s.mount("--no-reap", "--allow-other", "--share-principal")
	hdfsEqual(t, "the database", mount.sh("sales", "ls"), "st2")
}

func TestHDFSErasureCodedFileNamesTheCause(t *testing.T) {
	s := hdfsCase(t, storetest.SharedCluster(t), "01-minor")
	s.java("erasure-code", s.root+"/sales")
	status := s.root + "/sales/st2/Metadata/tablestatus"
	s.java("dfs", "-rm", status)
	s.java("dfs", "-touchz", status, s.root+"/sales/striped")
	s.refuses("erasure-coded", "trash", "sales/st2")

	mount := s.mount("--no-reap")
	mount.fails("sales", "cat striped", "cat: striped")
	if log := mount.log(); !slices.ContainsFunc(strings.Split(log, "\n"), func(line string) bool {
		return strings.Contains(line, "striped") && strings.Contains(line, "erasure-coded")
	}) {
		t.Error("the log does not say why the file cannot be read")
	}
	if countdown := mount.sh("sales/st2", "cat .trash/.countdown"); !strings.Contains(countdown, "erasure-coded") {
		t.Errorf(".countdown says: %s", countdown)
	}
}

func hdfsProperties(t *testing.T, lines ...string) []string {
	file := filepath.Join(t.TempDir(), "carbon.properties")
	hdfsMust(t, os.WriteFile(file, fmt.Appendln(nil, strings.Join(lines, "\n")), 0o644))
	return []string{"--carbon-properties", file}
}
