package engine_test

import (
	"testing"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
)

// One story for each kind, since a load costs more than all that is done with it.
func TestEngineOnHDFSReadsWhatIsHeldRecalledAndReaped(t *testing.T) {
	eachKindIn(t, newWarehouseOnHDFS, func(t *testing.T, table *model) {
		table.insert(3)
		table.deleteRows(101, 101)
		table.compact("major")
		table.carbonfs("hold", "0")
		table.cleanFiles()
		table.reap()
		table.expectFiles("after CLEAN FILES and a reap, under a hold", "0", "0.1", "1", "2")

		rig.Output(t, "sh", "-c", `cd "$0" && mv .trash/Segment_0@* .`, table.mount("--no-reap")+"/"+table.path())
		table.expect("after the recall", "0", "1", "2")

		table.deleteRows(202, 202)
		table.compact("major")
		table.reap()
		table.expect("after compacting into a second 0.1, and a reap", "0.1")
		table.expectFiles("after the reap", "0.1")
		table.carbonfs("check")
	}, plain, partitioned)
}

// On HDFS a lock is a lease, which the engine's JVM cannot lose by accident.
func TestEngineOnHDFSKeepsARecallOutWhileItCompacts(t *testing.T) {
	table := newWarehouseOnHDFS(t).create("t", plain)
	table.insert(2)
	table.compact("major")
	table.insert(1)
	table.pause(beforeCommit, "ALTER TABLE "+table.String()+" COMPACT 'major'")
	rig.Contains(t, table.refused("0"), ".lock")
	table.resume()
	table.expect("after the compaction", "0.2")
	table.carbonfs("recall", "0")
	table.expect("after the recall", "0", "1", "2")
}
