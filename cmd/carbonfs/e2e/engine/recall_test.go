package engine_test

import (
	"maps"
	"path/filepath"
	"testing"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
)

func TestEngineCompactsAgainAfterARecall(t *testing.T) {
	eachKind(t, func(_ *testing.T, table *model) {
		table.insert(5)
		table.compact("minor")
		table.expect("after compacting", "0.1", "4")

		table.carbonfs("recall", "1")
		table.expect("after the recall", "0", "1", "2", "3", "4")

		if table.kind.deletes {
			table.deleteRows(102, 103)
		} else {
			table.insert(1)
			table.forget(table.rowsOf("5"))
			table.sql("DELETE FROM TABLE %s WHERE SEGMENT.ID IN (5)", table)
		}
		table.expect("after DELETE", "0", "1", "2", "3", "4")

		table.compact("minor")
		table.expect("after compacting into a second 0.1", "0.1", "4")
		table.cleanFiles()
		table.expect("after CLEAN FILES", "0.1", "4")
		table.reap()
		table.expect("after reaping the first 0.1", "0.1", "4")
		table.expectFiles("after reaping the first 0.1", "0.1", "4")
	}, plain, partitioned, indexed, flat, bloom, lucene)
}

func TestEngineKeepsWorkingAfterAReap(t *testing.T) {
	eachKind(t, func(_ *testing.T, table *model) {
		table.insert(5)
		if table.kind.deletes {
			// Entry 0 names the file that records these, and must outlive its segment.
			table.deleteRows(101, 101)
			table.deleteRows(501, 501)
		}
		table.compact("minor")
		table.insert(1)
		table.forget(table.rowsOf("5"))
		table.sql("DELETE FROM TABLE %s WHERE SEGMENT.ID IN (5)", table)

		table.reap()
		table.expect("after reaping", "0.1", "4")
		table.expectFiles("after reaping", "0.1", "4")

		table.insert(1)
		if table.kind.deletes {
			table.deleteRows(202, 202)
		}
		table.expect("after a load, which must not reuse the id 5", "0.1", "4", "6")
		table.compact("major")
		table.cleanFiles()
		table.expect("after the engine's own cleanup", "0.2")
	}, plain, partitioned, indexed, flat, bloom, lucene)
}

func TestEngineReadsWhatMvRecallsAndDeletes(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(5)
	table.deleteRows(201, 202)
	table.compact("minor")
	mounted := filepath.Join(mount(t, table.root), table.path())

	rig.Output(t, "sh", "-c", `cd "$0" && mv .trash/* Fact/Part0/`, mounted)
	table.expect("after mv out of the trash", "0", "1", "2", "3", "4")

	table.forget(table.rowsOf("4"))
	rig.Output(t, "mv", mounted+"/Fact/Part0/Segment_4", mounted+"/.trash/")
	table.expect("after mv into the trash", "0", "1", "2", "3")
}

func TestEngineReadsTwoUndoneLevels(t *testing.T) {
	eachKind(t, func(_ *testing.T, table *model) {
		table.insert(4)
		table.compact("minor")
		table.insert(4)
		table.compact("minor")
		table.compact("major")
		table.expect("after compacting", "0.2")

		table.carbonfs("recall", "1")
		table.expect("after the recall", "0", "1", "2", "3", "4.1")
		table.compact("major")
		table.cleanFiles()
		table.reap()
		table.expect("after compacting again", "0.1")
	}, plain, indexed)
}

func TestEngineReadsARedoneCompaction(t *testing.T) {
	eachKind(t, func(_ *testing.T, table *model) {
		table.insert(5)
		table.compact("minor")
		table.expect("after compacting", "0.1", "4")
		table.carbonfs("recall", "0")
		table.expect("after the undo", "0", "1", "2", "3", "4")
		table.carbonfs("recall", "0.1")
		table.expect("after the redo", "0.1", "4")

		table.carbonfs("recall", "0")
		if table.kind.deletes {
			table.deleteRows(102, 102)
			// The parked segment still has that row.
			table.refused("0.1")
		}
		table.expect("after a second undo", "0", "1", "2", "3", "4")
	}, plain, partitioned, indexed, lucene)
}

func TestEngineChangesToAMergedSegmentRefuseRecall(t *testing.T) {
	eachKind(t, func(_ *testing.T, table *model) {
		table.insert(4)
		table.compact("minor")
		table.deleteRows(102, 102)
		table.refused("0")
		table.expect("after the refusal", "0.1")
	}, plain, partitioned)
}

func TestEngineIndexCreatedAfterACompactionRefusesRecall(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(5)
	table.compact("minor")
	table.createIndex("carbondata")
	table.expect("after indexing", "0.1", "4")

	table.refused("0")

	// This is what the refusal advises.
	table.sql("DROP INDEX t_ix ON %s", table)
	table.carbonfs("recall", "0")
	table.createIndex("carbondata")
	table.expect("after the recall", "0", "1", "2", "3", "4")
	table.compact("minor")
	table.cleanFiles()
	table.expect("after compacting again", "0.1", "4")
}

func TestEngineReadsADeletedSegmentAgain(t *testing.T) {
	eachKind(t, func(_ *testing.T, table *model) {
		table.insert(3)
		table.deleteRows(201, 201)
		rows := table.rowsOf("1")
		table.carbonfs("delete", "1")
		table.forget(rows)
		table.expect("after deleting", "0", "2")

		table.carbonfs("recall", "1")
		maps.Copy(table.rows, rows)
		table.expect("after the recall", "0", "1", "2")

		table.carbonfs("delete", "1")
		table.forget(rows)
		table.cleanFiles()
		table.expect("after CLEAN FILES", "0", "2")
		table.expectFiles("after CLEAN FILES", "0", "2")
	}, plain, partitioned, indexed)
}

func TestEngineReadsAnUndoneOverwrite(t *testing.T) {
	eachKind(t, func(_ *testing.T, table *model) {
		table.insert(2)
		table.deleteRows(101, 101)
		old := table.overwrite()
		table.expect("after the overwrite", "2")

		table.carbonfs("recall", "0", "1", "--replace", "2")
		table.rows = old
		table.expect("after the recall", "0", "1")
		table.reap()
		table.insert(1)
		table.expect("after a reap and a load", "0", "1", "3")
		table.expectFiles("after a reap and a load", "0", "1", "3")
	}, plain, partitioned, indexed)
}
