package engine_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
)

// A deed is one statement, with the rows that it removed and added.
type deed struct {
	version        string
	removed, added rowSet
}

func differ(before, after rowSet) (removed, added rowSet) {
	removed, added = maps.Clone(before), maps.Clone(after)
	maps.DeleteFunc(removed, func(id int, r row) bool { return after[id] == r })
	maps.DeleteFunc(added, func(id int, r row) bool { return before[id] == r })
	return removed, added
}

// do runs one statement, and wants history to count its rows.
func (e *model) do(statement func()) (d deed) {
	e.t.Helper()
	before := maps.Clone(e.rows)
	statement()
	d.removed, d.added = differ(before, e.rows)
	versions := e.history()
	last := versions[len(versions)-1]
	rig.Equal(e.t, "the rows that "+last.Version+" added and removed", []*int{last.RowsAdded, last.RowsRemoved}, []*int{new(len(d.added)), new(len(d.removed))})
	d.version = last.Version
	return d
}

func (e *model) takeBack(d deed) {
	maps.DeleteFunc(e.rows, func(id int, r row) bool { return d.added[id] == r })
	maps.Copy(e.rows, d.removed)
}

// undo takes statements back, newest last, in an application that has cached the table. It wants the plan to name a way.
func (e *model) undo(way string, deeds ...deed) {
	e.t.Helper()
	e.check("before the undo")
	var names []string
	before := len(e.rows)
	for i := range deeds {
		names = append(names, deeds[i].version)
		e.takeBack(deeds[len(deeds)-1-i])
	}
	output := e.carbonfs("undo", names...)
	rig.Contains(e.t, output, way, fmt.Sprintf("has %d rows before, and %d after", before, len(e.rows)))
	e.followAny(output)
	e.check(fmt.Sprint("after undoing ", names, " ", way))
}

func (e *model) followAny(output string) {
	e.t.Helper()
	if strings.Contains(output, ";\n") {
		e.follow(output)
	}
}

// keeps wants an undo refused, and nothing changed.
func (e *model) keeps(d deed, why ...string) {
	e.t.Helper()
	before := e.describe()
	rig.Contains(e.t, e.fails("undo", d.version), why...)
	rig.Equal(e.t, "tablestatus", e.describe(), before)
}

// The three ways, as a plan words them.
const (
	inPlace    = " in place"
	unmerging  = " by first undoing the compaction"
	newSegment = " as the new segment"
)

func (k tableKind) isPartitioned() bool { return k.name == partitioned.name }

// A mistake goes wrong among the rows of one load, whose first id is given. It leaves the load's last row alone.
var mistakes = []struct {
	name    string
	allowed func(tableKind) bool
	happen  func(e *model, first int)
}{
	{"DELETE", func(tableKind) bool { return true }, func(e *model, first int) { e.deleteRows(first+1, first+1) }},
	{"UPDATE", func(k tableKind) bool { return k.updates }, func(e *model, first int) { e.update(first+1, "wrong") }},
	{"MERGE", func(k tableKind) bool { return k.updates }, func(e *model, first int) { e.merge("wrong", first+1, first+50) }},
	{"load", func(tableKind) bool { return true }, func(e *model, _ int) { e.insert(1) }},
	{"partition overwrite", tableKind.isPartitioned, func(e *model, _ int) { e.overwritePartition("IN") }},
}

// work runs good statements: a load, a DELETE from an earlier load, and an UPDATE.
func (e *model) work(first int) {
	e.t.Helper()
	e.insert(1)
	if e.deleteRows(first, first); e.kind.updates {
		e.update(100*e.loads+1, "good")
	}
}

// goOnAfterUndo runs every statement that could show a wrong undo only later.
func (e *model) goOnAfterUndo(what string) {
	e.t.Helper()
	if e.kind.updates {
		e.update(e.someRow(1), fmt.Sprint("later", e.loads))
	}
	if e.kind.isPartitioned() {
		e.overwritePartition("IN")
		e.check("after undoing " + what + ", an UPDATE and a partition overwrite")
	}
	e.deleteRows(e.someRow(2), e.someRow(2))
	e.insert(1)
	e.check("after undoing " + what + ", a DELETE and a load")
	e.compact("major")
	e.cleanFiles()
	e.check("after undoing " + what + ", a compaction and CLEAN FILES")
	// The engine's CLEAN FILES leaves a partitioned table so that only a pass lets it be overwritten again.
	e.carbonfs("reap")
	e.carbonfs("check")
}

// Each table meets its mistakes in turn, and so also what the undos before have left.
func TestEngineKeepsTheLaterStatementsWhenOneIsUndone(t *testing.T) {
	eachKind(t, func(t *testing.T, table *model) {
		for _, mistake := range mistakes {
			if !mistake.allowed(table.kind) {
				continue
			}
			for _, way := range []string{inPlace, unmerging, newSegment} {
				t.Log(mistake.name, way)
				table.insert(1)
				first := 100*table.loads + 1
				bad := table.do(func() { mistake.happen(table, first) })
				if table.work(first); way != inPlace {
					table.compact("major")
				}
				switch {
				case way != newSegment:
					table.undo(way, bad)
				case len(bad.added) == 0:
					table.work(first + 2)
					table.undo(way, bad)
				default:
					// The rows that must go are in a merged segment that has changed.
					later := table.do(func() { table.deleteRows(first+2, first+2) })
					table.keeps(bad, "the later statement "+later.version+" changed segment", "undo "+later.version+" too")
					table.undo(unmerging, bad, later)
				}
				table.keeps(bad, "is undone already")
				if way == newSegment || os.Getenv("CARBONFS_SOAK") != "" {
					table.goOnAfterUndo(mistake.name + way)
				}
			}
		}
	}, plain, partitioned, flat, indexed)
}

func TestEngineReadsWhatMvTakesBack(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(2)
	bad := table.do(func() { table.deleteRows(103, 206) })
	table.work(101)
	table.check("before the undo")
	before, dir := table.now(), filepath.Join(table.mount("--no-reap"), table.path())
	rig.Output(t, "sh", "-c", `cd "$0" && mv ".history/$1" .trash/`, dir, bad.version)
	t.Log(table.carbonfs("history"))
	table.takeBack(bad)
	table.check("after mv")

	after := table.now()
	table.restore(before)
	table.restore(after)
	table.keeps(bad, "is undone already, by "+after.version)
	table.restore(before)
	table.undo(inPlace, bad)
	table.goOnAfterUndo("a DELETE twice")
}

func TestEngineStatementsThatBuildOnOneKeepItFromBeingUndone(t *testing.T) {
	table := newWarehouse(t).create("t", partitioned)
	load := table.do(func() { table.insert(1) })
	update := table.do(func() { table.update(101, "wrong") })
	again := table.do(func() { table.update(101, "again") })
	table.keeps(update, "the later statement "+again.version+" changed or deleted rows that it wrote")
	table.keeps(load, "undo "+update.version+" "+again.version+" too")
	rig.Contains(t, table.fails("undo", update.version, "--force"), again.version)
	table.undo(inPlace, update, again)

	bad := table.do(func() { table.deleteRows(105, 105) })
	reload := table.do(func() { table.overwritePartition("IN") })
	table.keeps(bad, "the later statement "+reload.version+" removed all the other rows", "--force")
	table.followAny(table.carbonfs("undo", bad.version, "--force"))
	table.takeBack(bad)
	table.check("after the forced undo")
	table.undo(inPlace, reload)
	table.goOnAfterUndo("a forced DELETE")
}

func TestEngineFindsThroughAnIndexThatWasBuiltAfterTheDeleteWhatItsUndoBringsBack(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(2)
	bad := table.do(func() { table.deleteRows(102, 206) })
	table.createIndex("carbondata")
	table.kind.updates = false
	table.undo(newSegment, bad)
	table.goOnAfterUndo("a DELETE from before the index")
}

func TestEngineReadsAPartitionThatTheGuardHasKeptForAnUndo(t *testing.T) {
	onBothStores(t, func(_ *testing.T, store *warehouse) {
		table := store.create("t", partitioned)
		for _, way := range []string{inPlace, unmerging, newSegment} {
			if store.cluster != nil && way == unmerging {
				continue
			}
			table.insert(1)
			first := 100*table.loads + 1
			table.deleteRows(first+4, first+4)
			store.run(0, "reap")
			bad := table.do(func() {
				table.sql("ALTER TABLE %s DROP PARTITION (country='IN')", table)
				maps.DeleteFunc(table.rows, func(_ int, r row) bool { return r.Country == "IN" })
			})
			table.deleteRows(first, first)
			if table.update(first+1, "good"); way != inPlace {
				table.compact("major")
			}
			if way == newSegment {
				table.deleteRows(first+2, first+2)
				store.run(0, "reap")
				table.cleanFiles()
			}
			table.undo(way, bad)
		}
		store.run(0, "reap")
		table.goOnAfterUndo("DROP PARTITION")
	})
}

func TestEngineOnHDFSReadsAnUndoInPlaceAndAsANewSegment(t *testing.T) {
	table := newWarehouseOnHDFS(t).create("t", plain)
	table.insert(1)
	first := table.do(func() { table.deleteRows(102, 102) })
	second := table.do(func() { table.update(103, "wrong") })
	table.work(105)
	table.undo(inPlace, second)
	table.compact("major")
	table.deleteRows(104, 104)
	table.undo(newSegment, first)
	table.goOnAfterUndo("a DELETE")
}

func TestEngineKeepsAnUndoOutWhileItCompactsOrMerges(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(2)
	bad := table.do(func() { table.deleteRows(102, 102) })
	dir := filepath.Join(table.mount("--no-reap"), table.path())
	isBusy := func() {
		t.Helper()
		before := table.describe()
		_, output, _ := rig.Run(t, "sh", "-c", `cd "$0" && LC_ALL=C mv ".history/$1" .trash/`, dir, bad.version)
		rig.Contains(t, output, "Device or resource busy")
		rig.Equal(t, "tablestatus", table.describe(), before)
	}

	merge, commit := table.merging("good", 103, 99)
	table.pause(beforeCommit, merge)
	isBusy()
	table.resume()
	commit()

	table.pause(beforeCommit, "ALTER TABLE "+table.String()+" COMPACT 'major'")
	isBusy()
	table.loseTableLocks()
	isBusy()
	table.resume()
	table.undo(unmerging, bad)
}

func TestEngineReadsADroppedColumnAgain(t *testing.T) {
	eachKind(t, func(t *testing.T, table *model) {
		table.insert(2)
		before := table.now()
		table.sql("ALTER TABLE %s DROP COLUMNS (name)", table)
		drop := table.now().version
		rig.Contains(t, table.carbonfs("history"), "DROP COLUMN name")
		rig.Contains(t, table.carbonfs("restore", before.version), "does not bring back the column name", drop)
		table.sql("INSERT INTO %s VALUES (7,'US')", table)
		table.rows[7] = row{"NULL", "US"}
		table.compact("major")
		table.sql("SELECT * FROM %s", table)
		compacted := table.now().version

		output := table.carbonfs("undo", drop)
		rig.Contains(t, output, unmerging)
		table.followAny(output)
		table.check("after undoing DROP COLUMN")
		rig.Equal(t, "the columns", strings.Join(table.sql("SELECT * FROM %s WHERE id = 101", table)[0], " "), "101 n1 US")
		table.keeps(deed{version: drop}, "undone already")
		rig.Contains(t, table.carbonfs("history"), "DROP COLUMN name (undone)")
		rig.Contains(t, table.carbonfs("restore", compacted), "the values of name that a compaction has lost", drop)
		rig.Contains(t, table.carbonfs("undo", drop), unmerging)
		table.check("after undoing it again")
		table.goOnAfterUndo("DROP COLUMN")

		table.sql("ALTER TABLE %s DROP COLUMNS (name)", table)
		drop = table.now().version
		table.sql("INSERT INTO %s VALUES (8,'US')", table)
		table.compact("major")
		table.sql("DELETE FROM %s WHERE id = 8", table)
		table.keeps(deed{version: drop}, "a compaction has lost the column's values")
	}, plain, partitioned)
}

// An undo that dies just before its commit has put all its files in place. The next load takes the same id.
func TestEngineReadsNoFileOfAnUndoThatDidNotCommit(t *testing.T) {
	eachKind(t, func(t *testing.T, table *model) {
		table.insert(2)
		bad := table.do(func() { table.deleteRows(102, 102) })
		table.compact("major")
		table.deleteRows(103, 103)
		name := filepath.Join(table.root, table.path(), "Metadata/tablestatus")
		status, err := os.ReadFile(name)
		rig.Must(t, err)
		rig.Contains(t, table.carbonfs("undo", bad.version), newSegment+" 2")
		rig.Must(t, os.WriteFile(name, status, 0o644))

		table.check("beside the files")
		table.insert(1)
		table.deleteRows(302, 302)
		table.expect("after a load and a DELETE", "0.1", "2")
		table.compact("major")
		table.check("after a compaction")
	}, plain, partitioned, flat)
}

func TestEngineReadsNoRowOfALoadThatIsUndoneAfterARestoreHasBroughtItsCompactionBack(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(1)
	before := table.now()
	load := table.do(func() { table.insert(1) })
	table.compact("major")
	compacted := table.now()
	table.restore(before)
	table.restore(compacted)
	table.undo(unmerging, load)
	table.goOnAfterUndo("a load")
}

func TestEngineFiltersRowsThatReturnFromFilesWithDifferentSortColumns(t *testing.T) {
	table := newWarehouse(t).create("t", tableKind{create: columns + " TBLPROPERTIES('sort_columns'='name', 'sort_scope'='local_sort')"})
	table.insert(1)
	table.sql("ALTER TABLE %s SET TBLPROPERTIES('sort_columns'='country')", table)
	table.insert(1)
	bad := table.do(func() {
		table.sql("DELETE FROM %s WHERE name IN ('n2', 'n5')", table)
		maps.DeleteFunc(table.rows, func(_ int, r row) bool { return r.Name == "n2" || r.Name == "n5" })
	})
	table.compact("major")
	table.deleteRows(101, 101)
	table.undo(newSegment+" 2 3", bad)
	rig.Equal(t, "a filter on both sort columns", table.query("WHERE country = 'IN' AND name = 'n5'"), rowSet{105: {"n5", "IN"}, 205: {"n5", "IN"}})
	table.goOnAfterUndo("a DELETE")
}

func TestEngineReadsNoRowOfALoadThatIsUndoneWithALaterDelete(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(1)
	load := table.do(func() { table.insert(1) })
	bad := table.do(func() { table.deleteRows(106, 202) })
	table.createIndex("carbondata")
	table.undo(newSegment, load, bad)
}

func TestEngineHasTheLoadAfterATruncateAgainWhenItIsRecalled(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(1)
	var loaded rowSet
	wipe := table.do(func() {
		table.sql("TRUNCATE TABLE %s", table)
		clear(table.rows)
		loaded = table.load("INSERT INTO")
	})
	table.undo("`carbonfs recall` segment 1", wipe)
	table.carbonfs("recall", "1")
	maps.Copy(table.rows, loaded)
	table.undo(inPlace, table.do(func() { table.deleteRows(202, 202) }))
}

func TestEngineCanStillWriteATableWhoseDroppedColumnTheMetastoreWouldRefuse(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(1)
	table.sql("ALTER TABLE %s DROP COLUMNS (id)", table)
	table.keeps(deed{version: table.now().version}, "would take the place of name", "hive.metastore.disallow.incompatible.col.type.changes", "--force")
	table.sql("INSERT INTO %s VALUES ('n7','US')", table)
}

// The statement that writes segment 2.1 also merges it into 0.2. Only in a partitioned table does a version have it.
func TestEngineReadsAnUndoAcrossAStatementThatCompactedTwoLevels(t *testing.T) {
	eachKind(t, func(t *testing.T, table *model) {
		table.sql("ALTER TABLE %s SET TBLPROPERTIES ('compaction_level_threshold'='2,2')", table)
		table.insert(2)
		load := table.do(func() { table.insert(1) })
		table.insert(1)
		deletion := table.do(func() { table.deleteRows(101, 101) })
		for _, bad := range []deed{deletion, load} {
			table.compact("minor")
			rig.Contains(t, table.carbonfs("history"), " into 0.2")
			table.carbonfs("reap") // The record ends with the compaction.
			table.insert(1)
			table.undo(unmerging, bad)
		}
		table.goOnAfterUndo("a load")
	}, plain, partitioned, indexed)
}
