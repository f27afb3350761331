package main_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"carbonfs/store/storetest"
)

var (
	hdfsAllDue  = []string{"--retention", "0s", "--allow-short-retention"}
	hdfsReapNow = slices.Concat(hdfsAllDue, []string{"--startup-delay", "0s", "--poll", "1s", "--sweep", "2s"})
)

// An hdfsStore is a store on a cluster or, to compare with, on local disk.
type hdfsStore struct {
	t       testing.TB
	cluster *storetest.Cluster
	root    string
	url     string
	flags   []string // for every command
	user    string   // HADOOP_USER_NAME
}

func hdfsUpload(t testing.TB, cluster *storetest.Cluster, local string) *hdfsStore {
	t.Helper()
	root := cluster.Upload(t, local)
	return &hdfsStore{t: t, cluster: cluster, root: root, url: cluster.Address + root}
}

func hdfsCase(t testing.TB, cluster *storetest.Cluster, name string) *hdfsStore {
	t.Helper()
	return hdfsUpload(t, cluster, storetest.Unpack(t, name)+"/store")
}

func hdfsMust(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func hdfsEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// hdfsEventually waits until check has no complaint.
func hdfsEventually(t testing.TB, check func() (complaint string)) {
	t.Helper()
	deadline := time.Now().Add(4 * time.Minute)
	for complaint := check(); complaint != ""; complaint = check() {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting: " + complaint)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func (s *hdfsStore) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.WaitDelay = slices.Concat(os.Environ(), s.cluster.Env(), []string{"LC_ALL=C", "HADOOP_USER_NAME=" + s.user}), 5*time.Second
	return cmd
}

// exec runs a program. Its output is stdout alone if it succeeds.
func (s *hdfsStore) exec(program string, args ...string) (output string, code int) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := s.command(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err == nil {
		return stdout.String(), 0
	} else if !errors.As(err, new(*exec.ExitError)) {
		s.t.Fatalf("%s %q: %v", program, args, err)
	}
	return stdout.String() + stderr.String(), cmd.ProcessState.ExitCode()
}

// try runs a carbonfs command on the store.
func (s *hdfsStore) try(command string, args ...string) (output string, code int) {
	s.t.Helper()
	return s.exec(storetest.Binary(s.t), slices.Concat([]string{command, s.url}, args, s.flags)...)
}

func (s *hdfsStore) run(command string, args ...string) string {
	s.t.Helper()
	output, code := s.try(command, args...)
	if code != 0 {
		s.t.Fatalf("carbonfs %s %q exited %d:\n%s", command, args, code, output)
	}
	return output
}

func (s *hdfsStore) refuses(why, command string, args ...string) {
	s.t.Helper()
	if output, code := s.try(command, args...); code == 0 || !strings.Contains(output, why) {
		s.t.Fatalf("carbonfs %s %q exited %d, want a refusal with %q:\n%s", command, args, code, why, output)
	}
}

func (s *hdfsStore) java(words ...string) string {
	s.t.Helper()
	return s.cluster.Java(s.t).Do(s.t, words...)
}

func (s *hdfsStore) download(dir string) string {
	s.t.Helper()
	return s.cluster.Download(s.t, filepath.Join(s.root, dir))
}

// files counts those in and below a folder.
func (s *hdfsStore) files(dir string) int {
	s.t.Helper()
	n, err := strconv.Atoi(s.java("count", filepath.Join(s.root, dir)))
	hdfsMust(s.t, err)
	return n
}

type hdfsEntry struct{ LoadName, LoadStatus, Visibility string }

// entries reads tablestatus or its history with Hadoop's client. A missing file has none.
func (s *hdfsStore) entries(table, file string) (entries []hdfsEntry) {
	s.t.Helper()
	local := filepath.Join(s.t.TempDir(), file)
	if _, err := s.cluster.Java(s.t).Try("get", filepath.Join(s.root, table, "Metadata", file), local); err != nil {
		return nil
	}
	data, err := os.ReadFile(local)
	hdfsMust(s.t, err)
	hdfsMust(s.t, json.Unmarshal(data, &entries))
	return entries
}

// live names the segments that an engine would read from the store.
func (s *hdfsStore) live(table string) string {
	s.t.Helper()
	var ids []string
	for _, entry := range s.entries(table, "tablestatus") {
		if entry.LoadStatus == "Success" {
			ids = append(ids, entry.LoadName)
		}
	}
	slices.Sort(ids)
	return strings.Join(ids, " ")
}

// An hdfsMount is a mount whose process the test owns.
type hdfsMount struct {
	store   *hdfsStore
	dir     string
	logFile string
	process *os.Process
	ended   chan struct{}
	unmount func()
}

func hdfsMounted(dir string) bool {
	var here, above syscall.Stat_t
	return syscall.Stat(dir, &here) == nil && syscall.Stat(filepath.Dir(dir), &above) == nil && here.Dev != above.Dev
}

func (s *hdfsStore) mount(flags ...string) *hdfsMount {
	s.t.Helper()
	dir := s.t.TempDir()
	return s.serve(dir, storetest.Binary(s.t), slices.Concat([]string{"mount", s.url, dir}, flags, s.flags)...)
}

// serve runs a program that mounts dir and stays in the foreground.
func (s *hdfsStore) serve(dir, program string, args ...string) *hdfsMount {
	t := s.t
	t.Helper()
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		storetest.Unavailable(t, "no FUSE: %v", err)
	}
	hdfsMust(t, device.Close())
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	hdfsMust(t, err)
	cmd := s.command(context.Background(), program, args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	hdfsMust(t, errors.Join(cmd.Start(), log.Close()))
	m := &hdfsMount{store: s, dir: dir, logFile: log.Name(), process: cmd.Process, ended: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Some tests kill it.
		close(m.ended)
	}()
	m.unmount = sync.OnceFunc(func() {
		_ = m.process.Signal(syscall.SIGTERM) // It may have ended.
		select {
		case <-m.ended:
		case <-time.After(2 * time.Minute):
			t.Error("the mount did not end on SIGTERM")
			m.kill()
		}
		s.exec(storetest.Binary(t), "unmount", dir) // Clears what a killed process left.
		if t.Failed() {
			t.Logf("the log of %s:\n%s", dir, m.log())
		}
	})
	t.Cleanup(m.unmount)
	for start := time.Now(); !hdfsMounted(dir); {
		select {
		case <-m.ended:
			t.Fatalf("%s %q ended", program, args)
		case <-time.After(10 * time.Millisecond):
			if time.Since(start) > time.Minute {
				t.Fatalf("%s %q did not mount", program, args)
			}
		}
	}
	return m
}

func (m *hdfsMount) kill() {
	_ = m.process.Kill() // It may have ended.
	<-m.ended
}

func (m *hdfsMount) log() string {
	data, err := os.ReadFile(m.logFile)
	hdfsMust(m.store.t, err)
	return string(data)
}

// try runs a shell command in a folder of the mount.
func (m *hdfsMount) try(dir, script string) (output string, code int) {
	m.store.t.Helper()
	output, code = m.store.exec("sh", "-c", `cd "$0" && `+script, filepath.Join(m.dir, dir))
	return strings.Join(strings.Fields(output), " "), code
}

func (m *hdfsMount) sh(dir, script string) string {
	m.store.t.Helper()
	output, code := m.try(dir, script)
	if code != 0 {
		m.store.t.Fatalf("%s exited %d: %s", script, code, output)
	}
	return output
}

func (m *hdfsMount) fails(dir, script, why string) {
	m.store.t.Helper()
	if output, code := m.try(dir, script); code == 0 || !strings.Contains(output, why) {
		m.store.t.Fatalf("%s exited %d, want a failure with %q: %s", script, code, why, output)
	}
}

// hdfsTree maps each name below root to a digest of its content, leaving out what is ours.
func hdfsTree(t testing.TB, root string) map[string]string {
	t.Helper()
	tree := map[string]string{}
	hdfsMust(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == ".trash" || entry.Name() == ".carbonfs":
			return fs.SkipDir
		case entry.IsDir():
			tree[name] = "folder"
			return nil
		}
		data, err := os.ReadFile(filepath.Join(root, name))
		tree[name] = fmt.Sprintf("%d bytes, %.6x", len(data), sha256.Sum256(data))
		return err
	}))
	return tree
}

const hdfsTable = "sales/t"

// hdfsManyDeleted writes a store whose table has the deleted segments 0 to n-1,
// and the live segment n. It returns what a reaper must delete, each folder after its files.
func hdfsManyDeleted(t testing.TB, n int) (root string, doomed []string) {
	t.Helper()
	model := filepath.Join(storetest.Unpack(t, "01-minor"), "store/sales/st2")
	root = t.TempDir()
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(model, name))
		hdfsMust(t, err)
		return data
	}
	write := func(name string, data []byte) string {
		name = filepath.Join(hdfsTable, name)
		hdfsMust(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		hdfsMust(t, os.WriteFile(filepath.Join(root, name), data, 0o644))
		return name
	}
	write("Metadata/schema", read("Metadata/schema"))
	write("LockFiles/tablestatus.lock", nil)
	const from = "Fact/Part0/Segment_4/"
	index, data := read(from+"4_1798171743225.carbonindexmerge"), read(from+"part-0-0_batchno0-0-4-1798171743225.snappy.carbondata")
	var entries []map[string]string
	for id := range n + 1 {
		stamp := strconv.Itoa(1700000000000 + 1000*id)
		folder, name := fmt.Sprint("Fact/Part0/Segment_", id), fmt.Sprint(id, "_", stamp)
		entry := map[string]string{"loadName": strconv.Itoa(id), "loadStatus": "Success", "loadStartTime": stamp, "timestamp": stamp,
			"dataSize": strconv.Itoa(2 * len(data)), "indexSize": strconv.Itoa(len(index)), "segmentFile": name + ".segment"}
		files := []string{
			write(fmt.Sprintf("%s/part-0-0_batchno0-0-%d-%s.snappy.carbondata", folder, id, stamp), data),
			write(fmt.Sprintf("%s/part-0-1_batchno0-0-%d-%s.snappy.carbondata", folder, id, stamp), data),
			write(folder+"/"+name+".carbonindexmerge", index),
			write("Metadata/segments/"+name+".segment", fmt.Appendf(nil,
				`{"locationMap":{"/%s":{"files":[],"partitions":[],"status":"Success","mergeFileName":"%s.carbonindexmerge","isRelative":true}}}`, folder, name)),
		}
		if id < n {
			entry["loadStatus"], entry["modificationOrDeletionTimestamp"] = "Marked for Delete", "1710000000000"
			doomed = append(append(doomed, files...), filepath.Join(hdfsTable, folder))
		}
		entries = append(entries, entry)
	}
	status, err := json.Marshal(entries)
	hdfsMust(t, err)
	write("Metadata/tablestatus", status)
	return root, doomed
}

// awaitReaping returns once a store from hdfsManyDeleted has lost some files, but not most.
func (s *hdfsStore) awaitReaping(n int) {
	s.t.Helper()
	hdfsEventually(s.t, func() string {
		switch left := s.files(hdfsTable + "/Fact"); {
		case left == 3*(n+1):
			return "nothing has been deleted"
		case left < n:
			s.t.Fatalf("only %d files are left, so the reap cannot be caught halfway", left)
		}
		return ""
	})
}

// awaitReaped checks all that a finished reap of a store from hdfsManyDeleted must leave.
func (s *hdfsStore) awaitReaped(local string, n int) {
	s.t.Helper()
	want := []hdfsEntry{{"0", "Marked for Delete", "false"}, {strconv.Itoa(n), "Success", ""}}
	hdfsEventually(s.t, func() string {
		if got := s.entries(hdfsTable, "tablestatus"); !slices.Equal(got, want) {
			return fmt.Sprintf("tablestatus has %d entries, starting %v", len(got), got[:min(3, len(got))])
		}
		return ""
	})
	var history, archived []int
	for _, entry := range s.entries(hdfsTable, "tablestatus.history") {
		id, err := strconv.Atoi(entry.LoadName)
		hdfsMust(s.t, err)
		history = append(history, id)
	}
	for id := 1; id < n; id++ {
		archived = append(archived, id)
	}
	slices.Sort(history)
	hdfsEqual(s.t, "the history", history, archived)
	live := fmt.Sprint(hdfsTable, "/Fact/Part0/Segment_", n)
	hdfsEqual(s.t, "the live segment", hdfsTree(s.t, s.download(live)), hdfsTree(s.t, filepath.Join(local, live)))
	hdfsEqual(s.t, "data files left", s.files(hdfsTable+"/Fact"), 3)
	hdfsEqual(s.t, ".segment files left", s.files(hdfsTable+"/Metadata/segments"), 1)
}
