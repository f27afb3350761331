package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

// A warehouse has one database, as one engine knows it.
type warehouse struct {
	t       *testing.T
	engine  *storetest.Engine
	cluster *storetest.Cluster // nil on local disk
	root    string             // a path, or an hdfs:// URL
	db      string             // its name in the metastore; its folder is always "sales"
}

var databases atomic.Int32

func newWarehouse(t *testing.T) *warehouse {
	t.Helper()
	return (&warehouse{t: t, engine: storetest.SharedEngine(t), root: t.TempDir()}).withDatabase()
}

func newWarehouseOnHDFS(t *testing.T) *warehouse {
	t.Helper()
	engine, cluster := storetest.SharedEngineOnHDFS(t), storetest.SharedCluster(t)
	return (&warehouse{t: t, engine: engine, cluster: cluster, root: cluster.Address + cluster.NewFolder(t)}).withDatabase()
}

func (s *warehouse) withDatabase() *warehouse {
	s.t.Helper()
	s.db = fmt.Sprint("sales", databases.Add(1))
	s.sql("CREATE DATABASE %s LOCATION '%s/sales'", s.db, s.root)
	s.t.Cleanup(func() { s.sql("DROP DATABASE %s CASCADE", s.db) })
	return s
}

func (s *warehouse) sql(format string, args ...any) [][]string {
	s.t.Helper()
	statement := fmt.Sprintf(format, args...)
	answer, err := s.engine.Query(statement)
	if err != nil {
		s.t.Fatalf("%s\n%v", statement, err)
	}
	return answer.Rows
}

// sqlFails runs a statement that must fail, and returns why it did.
func (s *warehouse) sqlFails(format string, args ...any) string {
	s.t.Helper()
	statement := fmt.Sprintf(format, args...)
	_, err := s.engine.Query(statement)
	if err == nil {
		s.t.Fatalf("%s succeeded", statement)
	}
	return err.Error()
}

// Where a statement can be paused.
const (
	beforeCommit = "commit" // A load, MERGE or compaction has written all but tablestatus.
	beforeDeltas = "deltas" // A MERGE has joined, and written nothing that tells of it.
)

// pause starts a statement and returns while it waits at a point. Other statements
// run meanwhile, in the same JVM. It ends with resume or abort.
func (s *warehouse) pause(point, statement string) {
	s.t.Helper()
	s.sql("@pause %s %s", point, statement)
	// A failed test must not leave it waiting. Either way the answer is an error.
	s.t.Cleanup(func() { _, _ = s.engine.Query("@fail") })
}

// resume lets the paused statement finish, which it must.
func (s *warehouse) resume() {
	s.t.Helper()
	s.sql("@resume")
}

// abort makes the paused statement fail where it waits.
func (s *warehouse) abort() {
	s.t.Helper()
	s.sqlFails("@fail")
}

// impatient has the engine give up on a busy lock after one second, not fifteen, until the test ends.
func (s *warehouse) impatient() {
	s.t.Helper()
	set := func(tries, seconds int) {
		s.sql("@set carbon.lock.retries %d", tries)
		s.sql("@set carbon.lock.retry.timeout.sec %d", seconds)
	}
	set(1, 1)
	s.t.Cleanup(func() { set(3, 5) })
}

// onDisk returns a local folder with the warehouse's files, to be read only: on HDFS, a new copy.
func (s *warehouse) onDisk() string {
	s.t.Helper()
	if s.cluster == nil {
		return s.root
	}
	return s.cluster.Download(s.t, strings.TrimPrefix(s.root, s.cluster.Address))
}

// command returns the arguments with which env runs `carbonfs VERB STORE ARGS…`.
func (s *warehouse) command(verb string, args ...string) []string {
	s.t.Helper()
	var env []string
	if s.cluster != nil {
		env = s.cluster.Env()
	}
	return slices.Concat(env, []string{storetest.Binary(s.t), verb, s.root}, args)
}

// run runs `carbonfs VERB STORE ARGS…`, wants an exit code, and returns all that was printed.
func (s *warehouse) run(code int, verb string, args ...string) string {
	s.t.Helper()
	_, output, got := rig.Run(s.t, "env", s.command(verb, args...)...)
	if got != code {
		s.t.Fatalf("carbonfs %s %q exits %d, want %d:\n%s", verb, args, got, code, output)
	}
	return output
}

// mount mounts the warehouse until the test ends.
func (s *warehouse) mount(flags ...string) string {
	s.t.Helper()
	dir := s.t.TempDir()
	rig.NeedFUSE(s.t)
	s.run(0, "mount", append([]string{dir, "--background", "--log-file", s.t.TempDir() + "/log"}, flags...)...)
	s.t.Cleanup(func() { rig.Output(s.t, storetest.Binary(s.t), "unmount", dir) })
	return dir
}

// mount mounts a local store until the test ends.
func mount(t *testing.T, root string, flags ...string) string {
	t.Helper()
	return (&warehouse{t: t, root: root}).mount(flags...)
}
