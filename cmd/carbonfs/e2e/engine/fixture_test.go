package engine_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

// A tableKind is a kind of table. Each has the columns id, name and country.
type tableKind struct {
	name    string
	create  string // what follows CREATE TABLE <name>
	index   string // the provider of an index on name
	deletes bool   // whether the engine allows DELETE
	updates bool   // and UPDATE
}

const columns = "(id INT, name STRING, country STRING) STORED AS carbondata"

var (
	plain       = tableKind{name: "plain", create: columns, deletes: true, updates: true}
	partitioned = tableKind{name: "partitioned", deletes: true, updates: true,
		create: "(id INT, name STRING) PARTITIONED BY (country STRING) STORED AS carbondata"}
	flat = tableKind{name: "flat", deletes: true, updates: true,
		create: columns + " TBLPROPERTIES('flat_folder'='true')"}
	indexed = tableKind{name: "indexed", create: columns, index: "carbondata", deletes: true}
	bloom   = tableKind{name: "bloom", create: columns, index: "bloomfilter"}
	lucene  = tableKind{name: "lucene", create: columns, index: "lucene"}
)

func (k tableKind) secondaryIndex() bool { return k.index == "carbondata" }

func eachKind(t *testing.T, story func(*testing.T, *model), kinds ...tableKind) {
	t.Helper()
	for _, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) { story(t, newWarehouse(t).create(kind.name, kind)) })
	}
}

// A warehouse has one database, as one engine knows it.
type warehouse struct {
	t      *testing.T
	engine *storetest.Engine
	root   string
	db     string // its name in the metastore; its folder is always "sales"
}

var databases atomic.Int32

func newWarehouse(t *testing.T) *warehouse {
	t.Helper()
	s := &warehouse{t: t, engine: storetest.SharedEngine(t), root: t.TempDir(), db: fmt.Sprint("sales", databases.Add(1))}
	s.sql("CREATE DATABASE %s LOCATION '%s/sales'", s.db, s.root)
	t.Cleanup(func() { s.sql("DROP DATABASE %s CASCADE", s.db) })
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

// mount mounts a store until the test ends.
func mount(t *testing.T, root string, flags ...string) string {
	t.Helper()
	dir := t.TempDir()
	rig.NeedFUSE(t)
	rig.Output(t, storetest.Binary(t), slices.Concat([]string{"mount", "--background", root, dir}, flags)...)
	t.Cleanup(func() { rig.Output(t, storetest.Binary(t), "unmount", dir) })
	return dir
}

type row struct{ Name, Country string }

// rowSet maps each id to its row.
type rowSet map[int]row

// A model is a table and the rows that it must have.
type model struct {
	*warehouse
	kind  tableKind
	name  string
	index string // the name of its index, if it has one
	rows  rowSet
	loads int
}

func (s *warehouse) create(name string, kind tableKind) *model {
	s.t.Helper()
	table := &model{warehouse: s, kind: kind, name: name, rows: rowSet{}}
	s.sql("CREATE TABLE %s %s", table, kind.create)
	if kind.index != "" {
		table.createIndex(kind.index)
	}
	return table
}

func (e *model) createIndex(provider string) {
	e.t.Helper()
	e.kind.index, e.index = provider, e.name+"_ix"
	e.sql("CREATE INDEX %s ON TABLE %s (name) AS '%s'", e.index, e, provider)
}

// String returns the table's name in SQL.
func (e *model) String() string { return e.db + "." + e.name }

// path returns the table's name for carbonfs.
func (e *model) path() string { return "sales/" + e.name }

// load inserts six rows, 101 to 106 the first time, 201 to 206 the second.
// Every load has both countries and one row named n2, so one filter tries all segments.
func (e *model) load(verb string) rowSet {
	e.t.Helper()
	e.loads++
	added := rowSet{}
	var values []string
	for i, country := range []string{"US", "US", "US", "US", "IN", "IN"} {
		id, name := 100*e.loads+i+1, fmt.Sprint("n", i+1)
		added[id] = row{name, country}
		values = append(values, fmt.Sprintf("(%d,'%s','%s')", id, name, country))
	}
	e.sql("%s %s VALUES %s", verb, e, strings.Join(values, ","))
	maps.Copy(e.rows, added)
	return added
}

func (e *model) insert(loads int) {
	e.t.Helper()
	for range loads {
		e.load("INSERT INTO")
	}
}

// overwrite replaces all rows, and returns the old ones.
func (e *model) overwrite() rowSet {
	e.t.Helper()
	old := e.rows
	e.rows = rowSet{}
	e.load("INSERT OVERWRITE TABLE")
	return old
}

// deleteRows deletes the ids from first to last.
func (e *model) deleteRows(first, last int) {
	e.t.Helper()
	e.sql("DELETE FROM %s WHERE id BETWEEN %d AND %d", e, first, last)
	maps.DeleteFunc(e.rows, func(id int, _ row) bool { return first <= id && id <= last })
}

func (e *model) update(id int, name string) {
	e.t.Helper()
	e.sql("UPDATE %s SET (name) = ('%s') WHERE id = %d", e, name, id)
	e.rows[id] = row{name, e.rows[id].Country}
}

func (e *model) compact(how string) {
	e.t.Helper()
	e.sql("ALTER TABLE %s COMPACT '%s'", e, how)
}

func (e *model) cleanFiles() {
	e.t.Helper()
	e.sql("CLEAN FILES FOR TABLE %s OPTIONS('force'='true')", e)
}

// query reads rows, and fails if one comes twice.
func (e *model) query(where string) rowSet {
	e.t.Helper()
	rows := rowSet{}
	for _, cells := range e.sql("SELECT id, name, country FROM %s %s", e, where) {
		id, err := strconv.Atoi(cells[0])
		rig.Must(e.t, err)
		if _, again := rows[id]; again {
			e.t.Fatalf("the engine reads row %d of %s twice\n%s", id, e, e.describe())
		}
		rows[id] = row{cells[1], cells[2]}
	}
	return rows
}

// rowsOf asks the engine which rows a live segment holds.
func (e *model) rowsOf(segment string) rowSet {
	e.t.Helper()
	e.sql("SET carbon.input.segments.%s = %s", e, segment)
	defer e.sql("SET carbon.input.segments.%s = *", e)
	return e.query("")
}

func (e *model) forget(rows rowSet) {
	for id := range rows {
		delete(e.rows, id)
	}
}

// check compares the model with the engine's three ways to read: a scan, a
// count, which it takes from metadata, and a filter, which uses any index.
func (e *model) check(when string) {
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
	maps.DeleteFunc(matching, func(_ int, row row) bool { return row.Name != "n2" })
	same("the rows "+filter, matching, e.query(filter))

	if e.kind.secondaryIndex() {
		plan := e.sql("EXPLAIN SELECT id, name, country FROM %s %s", e, filter)[0][0]
		if !strings.Contains(plan, e.index) {
			e.t.Fatalf("%s: the filter does not use the index:\n%s", when, plan)
		}
	}
}

// live returns the segments that the engine takes to be live, sorted as text.
func (s *warehouse) live(table string) []string {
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
func (e *model) expect(when string, live ...string) {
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
func (e *model) expectFiles(when string, want ...string) {
	e.t.Helper()
	found := map[string]bool{}
	folders, err := filepath.Glob(filepath.Join(e.root, e.path()) + "*")
	rig.Must(e.t, err)
	for _, folder := range folders {
		rig.Must(e.t, filepath.WalkDir(folder, func(_ string, file fs.DirEntry, err error) error {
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

func (e *model) describe() string {
	var text strings.Builder
	for _, table := range []string{e.path(), "sales/" + e.index} {
		if status, err := os.ReadFile(filepath.Join(e.root, table, "Metadata/tablestatus")); err == nil {
			fmt.Fprintf(&text, "%s:\n%s\n", table, bytes.ReplaceAll(status, []byte("},"), []byte("},\n")))
		}
	}
	return text.String()
}

// carbonfs runs `carbonfs VERB STORE TABLE ARGS…`, which must succeed.
func (e *model) carbonfs(verb string, args ...string) string {
	e.t.Helper()
	return string(rig.Output(e.t, storetest.Binary(e.t), slices.Concat([]string{verb, e.root, e.path()}, args)...))
}

// refused checks that a recall is refused and changes no entry.
func (e *model) refused(segment string) {
	e.t.Helper()
	before := e.describe()
	if _, output, code := rig.Run(e.t, storetest.Binary(e.t), "recall", e.root, e.path(), segment); code != 1 {
		e.t.Fatalf("recalling %s exited %d, want a refusal:\n%s", segment, code, output)
	}
	if diff := cmp.Diff(before, e.describe()); diff != "" {
		e.t.Fatalf("the refused recall of %s changed tablestatus:\n%s", segment, diff)
	}
}

// reap empties the trash. An entry with no deletion time needs a pass to be seen first.
func (e *model) reap() {
	e.t.Helper()
	for range 2 {
		e.carbonfs("reap", "--retention", "0s", "--allow-short-retention")
	}
}

type trashEntry struct {
	Segment    string
	ExpiresAt  time.Time `json:"expires_at"`
	Held       bool
	Recallable bool
}

func (e *model) trash(flags ...string) []trashEntry {
	e.t.Helper()
	var all []struct {
		trashEntry
		Table string
	}
	rig.Must(e.t, json.Unmarshal([]byte(e.carbonfs("trash", append(flags, "--json")...)), &all))
	var entries []trashEntry
	for _, entry := range all {
		if entry.Table == e.path() {
			entries = append(entries, entry.trashEntry)
		}
	}
	return entries
}
