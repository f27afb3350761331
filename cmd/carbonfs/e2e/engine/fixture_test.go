package engine_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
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

// eachKind plays a story on a new table of each kind, on local disk.
func eachKind(t *testing.T, story func(*testing.T, *model), kinds ...tableKind) {
	t.Helper()
	eachKindIn(t, newWarehouse, story, kinds...)
}

func eachKindIn(t *testing.T, newWarehouse func(*testing.T) *warehouse, story func(*testing.T, *model), kinds ...tableKind) {
	t.Helper()
	for _, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) { story(t, newWarehouse(t).create(kind.name, kind)) })
	}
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

// merging returns a MERGE that gives rows a new name, and adds those that the table lacks.
// The model changes when commit is called.
func (e *model) merging(name string, ids ...int) (statement string, commit func()) {
	e.t.Helper()
	source, changed := fmt.Sprint(e.name, "_changes", databases.Add(1)), rowSet{}
	var values []string
	for _, id := range ids {
		changed[id] = row{name, cmp.Or(e.rows[id].Country, "US")}
		values = append(values, fmt.Sprintf("(%d,'%s','%s')", id, name, changed[id].Country))
	}
	// The source lies in the engine's own warehouse, so that ours has no further table.
	e.sql("CREATE TABLE default.%s %s", source, columns)
	e.sql("INSERT INTO default.%s VALUES %s", source, strings.Join(values, ","))
	statement = fmt.Sprintf("MERGE INTO %s USING default.%s ON %s.id = %[2]s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *", e, source, e.name)
	// The parser of MERGE knows no small letters.
	return strings.ToUpper(statement), func() { maps.Copy(e.rows, changed) }
}

func (e *model) merge(name string, ids ...int) {
	e.t.Helper()
	statement, commit := e.merging(name, ids...)
	e.sql("%s", statement)
	commit()
}

// staging leaves two rows in an unpartitioned table's stage, and returns the statement that loads them.
// The model changes when commit is called.
func (e *model) staging() (statement string, commit func()) {
	e.t.Helper()
	e.loads++
	id := 100 * e.loads
	e.sql("@stage %d,n1,US;%d,n2,IN %s/%s", id+1, id+2, e.root, e.path())
	return fmt.Sprintf("INSERT INTO %s STAGE", e), func() { e.rows[id+1], e.rows[id+2] = row{"n1", "US"}, row{"n2", "IN"} }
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
		if diff := gocmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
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
	folders, err := filepath.Glob(filepath.Join(e.onDisk(), e.path()) + "*")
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
	root := e.onDisk()
	for _, table := range []string{e.path(), "sales/" + e.index} {
		if status, err := os.ReadFile(filepath.Join(root, table, "Metadata/tablestatus")); err == nil {
			fmt.Fprintf(&text, "%s:\n%s\n", table, bytes.ReplaceAll(status, []byte("},"), []byte("},\n")))
		}
	}
	return text.String()
}

// carbonfs runs `carbonfs VERB STORE TABLE ARGS…`, which must succeed.
func (e *model) carbonfs(verb string, args ...string) string {
	e.t.Helper()
	return string(rig.Output(e.t, "env", e.command(verb, append([]string{e.path()}, args...)...)...))
}

// fails is carbonfs for a command that must exit 1. It returns all that was printed.
func (e *model) fails(verb string, args ...string) string {
	e.t.Helper()
	return e.run(1, verb, append([]string{e.path()}, args...)...)
}

// refused checks that a recall is refused and changes no entry.
func (e *model) refused(segment string) (output string) {
	e.t.Helper()
	before := e.describe()
	output = e.fails("recall", segment)
	if diff := gocmp.Diff(before, e.describe()); diff != "" {
		e.t.Fatalf("the refused recall of %s changed tablestatus:\n%s", segment, diff)
	}
	return output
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
