package engine_test

import "testing"

func TestEngineMergeIntoAMergedSegmentRefusesRecall(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(2)
	table.compact("major")
	table.merge("merged", 101, 901)
	table.expect("after MERGE", "0.1", "2")
	table.refused("0")
	table.reap()
	table.expect("after a reap", "0.1", "2")
	table.carbonfs("check")
}

func TestEngineReadsAStagedLoadThatWasRecalled(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(1)
	statement, commit := table.staging()
	table.pause(beforeCommit, statement)
	table.expect("before the commit", "0")
	table.resume()
	commit()
	table.compact("major")
	table.carbonfs("check")
	table.carbonfs("recall", "1")
	table.expect("after the recall", "0", "1")
}

func TestEngineReadsTheSourcesOfARetriedCompaction(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(2)
	table.impatient()
	table.pause(beforeCommit, "ALTER TABLE "+table.String()+" COMPACT 'major'")
	table.sqlFails("DELETE FROM %s WHERE id = 101", table)
	table.abort()
	table.reap()
	table.expect("after the failed compaction, and a reap", "0", "1")

	table.compact("major")
	table.carbonfs("check")
	table.carbonfs("recall", "0")
	table.expect("after the recall", "0", "1")
	table.compact("major")
	table.reap()
	table.expect("after a third attempt, and a reap", "0.1")
}
