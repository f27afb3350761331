package main_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"carbonfs/store/storetest"
)

// An engineKind is a kind of table. Each has the columns id, name and country.
type engineKind struct {
	name    string
	create  string // what follows CREATE TABLE <name>
	index   string // the provider of an index on name
	deletes bool   // whether the engine allows DELETE
	updates bool   // and UPDATE
}

const engineColumns = "(id INT, name STRING, country STRING) STORED AS carbondata"

var (
	enginePlain       = engineKind{name: "plain", create: engineColumns, deletes: true, updates: true}
	enginePartitioned = engineKind{name: "partitioned", deletes: true, updates: true,
		create: "(id INT, name STRING) PARTITIONED BY (country STRING) STORED AS carbondata"}
	engineFlat = engineKind{name: "flat", deletes: true, updates: true,
		create: engineColumns + " TBLPROPERTIES('flat_folder'='true')"}
	engineIndexed = engineKind{name: "indexed", create: engineColumns, index: "carbondata", deletes: true}
	engineBloom   = engineKind{name: "bloom", create: engineColumns, index: "bloomfilter"}
	engineLucene  = engineKind{name: "lucene", create: engineColumns, index: "lucene"}
)

func (k engineKind) secondaryIndex() bool { return k.index == "carbondata" }

func engineEachKind(t *testing.T, story func(*testing.T, *engineTable), kinds ...engineKind) {
	t.Helper()
	for _, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) { story(t, engineNewStore(t).create(kind.name, kind)) })
	}
}

// An engineStore is a warehouse with one database, as one engine knows it.
type engineStore struct {
	t      *testing.T
	engine *storetest.Engine
	root   string
	db     string // its name in the metastore; its folder is always "sales"
}

var engineDatabases atomic.Int32

func engineNewStore(t *testing.T) *engineStore {
	t.Helper()
	s := &engineStore{t: t, engine: storetest.SharedEngine(t), root: t.TempDir(), db: fmt.Sprint("sales", engineDatabases.Add(1))}
	s.sql("CREATE DATABASE %s LOCATION '%s/sales'", s.db, s.root)
	t.Cleanup(func() { s.sql("DROP DATABASE %s CASCADE", s.db) })
	return s
}

func (s *engineStore) sql(format string, args ...any) [][]string {
	s.t.Helper()
	statement := fmt.Sprintf(format, args...)
	answer, err := s.engine.Query(statement)
	if err != nil {
		s.t.Fatalf("%s\n%v", statement, err)
	}
	return answer.Rows
}

// engineRun runs a program and returns its stdout, all its output, and its exit code.
func engineRun(t *testing.T, program string, args ...string) (stdout, output string, code int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	var out, errs bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stdout, command.Stderr, command.WaitDelay = &out, &errs, 5*time.Second
	var exit *exec.ExitError
	if err := command.Run(); err != nil && !errors.As(err, &exit) {
		t.Fatalf("%s %q: %v", program, args, err)
	}
	return out.String(), out.String() + errs.String(), command.ProcessState.ExitCode()
}

func engineMustRun(t *testing.T, program string, args ...string) string {
	t.Helper()
	stdout, output, code := engineRun(t, program, args...)
	if code != 0 {
		t.Fatalf("%s %q exited %d:\n%s", filepath.Base(program), args, code, output)
	}
	return stdout
}

// engineMount mounts a store until the test ends.
func engineMount(t *testing.T, root string, flags ...string) string {
	t.Helper()
	dir := t.TempDir()
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		storetest.Unavailable(t, "no FUSE: %v", err)
	}
	engineMust(t, device.Close())
	engineMustRun(t, storetest.Binary(t), slices.Concat([]string{"mount", "--background", root, dir}, flags)...)
	t.Cleanup(func() { engineMustRun(t, storetest.Binary(t), "unmount", dir) })
	return dir
}

func engineMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// engineEventually waits for something that another process does.
func engineEventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Since(start) > 2*time.Minute {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

type engineRow struct{ Name, Country string }

// engineRows maps each id to its row.
type engineRows map[int]engineRow

// An engineTable is a table and a model of the rows that it must have.
type engineTable struct {
	*engineStore
	kind  engineKind
	name  string
	index string // the name of its index, if it has one
	rows  engineRows
	loads int
}

func (s *engineStore) create(name string, kind engineKind) *engineTable {
	s.t.Helper()
	table := &engineTable{engineStore: s, kind: kind, name: name, rows: engineRows{}}
	s.sql("CREATE TABLE %s %s", table, kind.create)
	if kind.index != "" {
		table.createIndex(kind.index)
	}
	return table
}

func (e *engineTable) createIndex(provider string) {
	e.t.Helper()
	e.kind.index, e.index = provider, e.name+"_ix"
	e.sql("CREATE INDEX %s ON TABLE %s (name) AS '%s'", e.index, e, provider)
}

// String returns the table's name in SQL.
func (e *engineTable) String() string { return e.db + "." + e.name }

// path returns the table's name for carbonfs.
func (e *engineTable) path() string { return "sales/" + e.name }

// load inserts six rows, 101 to 106 the first time, 201 to 206 the second.
// Every load has both countries and one row named n2, so one filter tries all segments.
func (e *engineTable) load(verb string) engineRows {
	e.t.Helper()
	e.loads++
	added := engineRows{}
	var values []string
	for i, country := range []string{"US", "US", "US", "US", "IN", "IN"} {
		id, name := 100*e.loads+i+1, fmt.Sprint("n", i+1)
		added[id] = engineRow{name, country}
		values = append(values, fmt.Sprintf("(%d,'%s','%s')", id, name, country))
	}
	e.sql("%s %s VALUES %s", verb, e, strings.Join(values, ","))
	maps.Copy(e.rows, added)
	return added
}

func (e *engineTable) insert(loads int) {
	e.t.Helper()
	for range loads {
		e.load("INSERT INTO")
	}
}

// overwrite replaces all rows, and returns the old ones.
func (e *engineTable) overwrite() engineRows {
	e.t.Helper()
	old := e.rows
	e.rows = engineRows{}
	e.load("INSERT OVERWRITE TABLE")
	return old
}

// deleteRows deletes the ids from first to last.
func (e *engineTable) deleteRows(first, last int) {
	e.t.Helper()
	e.sql("DELETE FROM %s WHERE id BETWEEN %d AND %d", e, first, last)
	maps.DeleteFunc(e.rows, func(id int, _ engineRow) bool { return first <= id && id <= last })
}

func (e *engineTable) update(id int, name string) {
	e.t.Helper()
	e.sql("UPDATE %s SET (name) = ('%s') WHERE id = %d", e, name, id)
	e.rows[id] = engineRow{name, e.rows[id].Country}
}

func (e *engineTable) compact(how string) {
	e.t.Helper()
	e.sql("ALTER TABLE %s COMPACT '%s'", e, how)
}

func (e *engineTable) cleanFiles() {
	e.t.Helper()
	e.sql("CLEAN FILES FOR TABLE %s OPTIONS('force'='true')", e)
}

// query reads rows, and fails if one comes twice.
func (e *engineTable) query(where string) engineRows {
	e.t.Helper()
	rows := engineRows{}
	for _, cells := range e.sql("SELECT id, name, country FROM %s %s", e, where) {
		id, err := strconv.Atoi(cells[0])
		engineMust(e.t, err)
		if _, again := rows[id]; again {
			e.t.Fatalf("the engine reads row %d of %s twice\n%s", id, e, e.describe())
		}
		rows[id] = engineRow{cells[1], cells[2]}
	}
	return rows
}

// rowsOf asks the engine which rows a live segment holds.
func (e *engineTable) rowsOf(segment string) engineRows {
	e.t.Helper()
	e.sql("SET carbon.input.segments.%s = %s", e, segment)
	defer e.sql("SET carbon.input.segments.%s = *", e)
	return e.query("")
}

func (e *engineTable) forget(rows engineRows) {
	for id := range rows {
		delete(e.rows, id)
	}
}

// check compares the model with the engine's three ways to read: a scan, a
// count, which it takes from metadata, and a filter, which uses any index.
func (e *engineTable) check(when string) {
	e.t.Helper()
	same := func(what string, want, got any) {
		e.t.Helper()
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
			e.t.Fatalf("%s: %s of %s (-want +got):\n%s\n%s", when, what, e, diff, e.describe())
		}
	}
	same("the rows", e.rows, e.query(""))
	same("the count", strconv.Itoa(len(e.rows)), e.sql("SELECT count(*) FROM %s", e)[0][0])

	filter := "WHERE name = 'n2'"
	if e.kind.index == "lucene" {
		filter = "WHERE TEXT_MATCH('name:n2')"
	}
	matching := maps.Clone(e.rows)
	maps.DeleteFunc(matching, func(_ int, row engineRow) bool { return row.Name != "n2" })
	same("the rows "+filter, matching, e.query(filter))

	if e.kind.secondaryIndex() {
		plan := e.sql("EXPLAIN SELECT id, name, country FROM %s %s", e, filter)[0][0]
		if !strings.Contains(plan, e.index) {
			e.t.Fatalf("%s: the filter does not use the index:\n%s", when, plan)
		}
	}
}

// live returns the segments that the engine takes to be live, sorted as text.
func (s *engineStore) live(table string) []string {
	s.t.Helper()
	var ids []string
	for _, cells := range s.sql("SHOW SEGMENTS FOR TABLE %s.%s", s.db, table) {
		if cells[1] == "Success" {
			ids = append(ids, cells[0])
		}
	}
	slices.Sort(ids)
	return ids
}

// expect checks the rows and the live segments. The engine scans a segment
// that a secondary index lacks, so only the index's own list shows a gap in it.
func (e *engineTable) expect(when string, live ...string) {
	e.t.Helper()
	e.check(when)
	tables := []string{e.name}
	if e.kind.secondaryIndex() {
		tables = append(tables, e.index)
	}
	for _, table := range tables {
		if got := e.live(table); !slices.Equal(got, live) {
			e.t.Fatalf("%s: %s has the live segments %q, want %q\n%s", when, table, got, live, e.describe())
		}
	}
}

// expectFiles checks which segments have data files anywhere in the table and its index.
func (e *engineTable) expectFiles(when string, want ...string) {
	e.t.Helper()
	found := map[string]bool{}
	folders, err := filepath.Glob(filepath.Join(e.root, e.path()) + "*")
	engineMust(e.t, err)
	for _, folder := range folders {
		engineMust(e.t, filepath.WalkDir(folder, func(_ string, file fs.DirEntry, err error) error {
			// Both are named part-<n>-<task>-<bucket>-<segment>-<time>.
			if err == nil && (strings.HasSuffix(file.Name(), ".carbondata") || strings.HasSuffix(file.Name(), ".deletedelta")) {
				found[strings.Split(file.Name(), "-")[4]] = true
			}
			return err
		}))
	}
	if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, want) {
		e.t.Fatalf("%s: %s has data files of the segments %q, want %q\n%s", when, e, got, want, e.describe())
	}
}

func (e *engineTable) describe() string {
	var text strings.Builder
	for _, table := range []string{e.path(), "sales/" + e.index} {
		if status, err := os.ReadFile(filepath.Join(e.root, table, "Metadata/tablestatus")); err == nil {
			fmt.Fprintf(&text, "%s:\n%s\n", table, bytes.ReplaceAll(status, []byte("},"), []byte("},\n")))
		}
	}
	return text.String()
}

// carbonfs runs `carbonfs VERB STORE TABLE ARGS…`, which must succeed.
func (e *engineTable) carbonfs(verb string, args ...string) string {
	e.t.Helper()
	return engineMustRun(e.t, storetest.Binary(e.t), slices.Concat([]string{verb, e.root, e.path()}, args)...)
}

// refused checks that a recall is refused and changes no entry.
func (e *engineTable) refused(segment string) {
	e.t.Helper()
	before := e.describe()
	if _, output, code := engineRun(e.t, storetest.Binary(e.t), "recall", e.root, e.path(), segment); code != 1 {
		e.t.Fatalf("recalling %s exited %d, want a refusal:\n%s", segment, code, output)
	}
	if diff := cmp.Diff(before, e.describe()); diff != "" {
		e.t.Fatalf("the refused recall of %s changed tablestatus:\n%s", segment, diff)
	}
}

// reap empties the trash. An entry with no deletion time needs a pass to be seen first.
func (e *engineTable) reap() {
	e.t.Helper()
	for range 2 {
		e.carbonfs("reap", "--retention", "0s", "--allow-short-retention")
	}
}

type engineEntry struct {
	Segment    string
	ExpiresAt  time.Time `json:"expires_at"`
	Held       bool
	Recallable bool
}

func (e *engineTable) trash(flags ...string) []engineEntry {
	e.t.Helper()
	var all []struct {
		engineEntry
		Table string
	}
	engineMust(e.t, json.Unmarshal([]byte(e.carbonfs("trash", append(flags, "--json")...)), &all))
	var entries []engineEntry
	for _, entry := range all {
		if entry.Table == e.path() {
			entries = append(entries, entry.engineEntry)
		}
	}
	return entries
}
