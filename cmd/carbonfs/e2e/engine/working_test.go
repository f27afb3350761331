package engine_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
)

// isBusy wants mv to be refused a recall, for now, and to change no entry.
func (e *model) isBusy(segment string) {
	e.t.Helper()
	before := e.describe()
	_, output, _ := rig.Run(e.t, "sh", "-c", `cd "$0" && LC_ALL=C mv .trash/Segment_$1@* .`, filepath.Join(e.mount("--no-reap"), e.path()), segment)
	rig.Contains(e.t, output, "Device or resource busy")
	rig.Equal(e.t, "tablestatus", e.describe(), before)
}

// loseTableLocks has the JVM drop the table locks of its paused compaction:
// a statement that is refused a lock closes that file, which unlocks it for the whole process.
func (e *model) loseTableLocks() {
	e.t.Helper()
	e.impatient()
	e.sqlFails("DELETE FROM %s WHERE id = 101", e)
	e.sqlFails("ALTER TABLE %s COMPACT 'major'", e)
	for _, name := range []string{"compaction.lock", "update.lock"} {
		file, err := os.Open(filepath.Join(e.root, e.path(), "LockFiles", name))
		rig.Must(e.t, err)
		lock := syscall.Flock_t{Type: syscall.F_WRLCK}
		rig.Must(e.t, syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock))
		rig.Must(e.t, file.Close())
		rig.Equal(e.t, name+" is free", lock.Type == syscall.F_UNLCK, true)
	}
}

func TestEngineCompactionThatLostItsTableLocksKeepsARecallOut(t *testing.T) {
	eachKind(t, func(_ *testing.T, table *model) {
		table.insert(2)
		table.compact("major")
		table.insert(1)
		table.pause(beforeCommit, "ALTER TABLE "+table.String()+" COMPACT 'major'")
		table.loseTableLocks()
		table.isBusy("0")
		table.resume()
		table.expect("after the compaction", "0.2")

		table.carbonfs("recall", "0")
		table.expect("after the recall", "0", "1", "2")
	}, plain, partitioned)
}

func TestEngineCompactionThatLostItsTableLocksKeepsARedoOut(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(3)
	table.sql("ALTER TABLE %s COMPACT 'custom' WHERE SEGMENT.ID IN (1,2)", table)
	table.carbonfs("recall", "1")
	table.pause(beforeCommit, "ALTER TABLE "+table.String()+" COMPACT 'major'")
	table.loseTableLocks()
	table.isBusy("1.1")
	table.resume()
	table.expect("after the compaction", "0.1")
}

func TestEngineMergeKeepsARecallOutUntilItsCommit(t *testing.T) {
	eachKind(t, func(_ *testing.T, table *model) {
		table.insert(2)
		table.compact("major")
		statement, commit := table.merging("merged", 101)
		table.pause(beforeCommit, statement)
		table.isBusy("0")
		table.carbonfs("check")
		table.reap()
		table.resume()
		commit()
		table.expect("after the MERGE", "0.1", "2")
		table.carbonfs("check")
	}, plain, partitioned)
}

// isDamaged wants an alarm with some words in it, and the trash to be kept.
func (e *model) isDamaged(words ...string) {
	e.t.Helper()
	rig.Contains(e.t, e.fails("check"), words...)
	e.fails("status", "--check")
	rig.Contains(e.t, e.fails("reap", "--retention", "0s", "--allow-short-retention"), words...)
}

// While a MERGE joins, it holds no lock and has written no deletion. If its
// files have gone by then it deletes nothing, and still adds the new rows.
func TestEngineMergeThatCouldNotBeSeenIsCaughtAfterwards(t *testing.T) {
	eachKind(t, func(t *testing.T, table *model) {
		table.insert(2)
		table.compact("major")
		table.insert(1)
		statement, commit := table.merging("merged", 101, 301)
		table.pause(beforeDeltas, statement)
		table.carbonfs("recall", "0")
		recalled := time.Now().UTC().Format("2006-01-02T15-04-05.000Z")
		table.resume()
		rig.Equal(t, "the old and the new row", len(table.sql("SELECT * FROM %s WHERE id = 101", table)), 2)
		table.isDamaged("MERGE", "0.1", "carbonfs restore")
		table.refused("0.1")

		table.carbonfs("restore", recalled)
		table.expect("after the restore", "0", "1", "2")
		table.sql("%s", statement)
		commit()
		table.carbonfs("check")
		table.reap()
		table.expect("after the second MERGE, and a reap", "0", "1", "2", "4")
	}, plain, partitioned)
}

func TestEngineMergeThatOnlyDeletesIsCaughtAfterwards(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(2)
	table.compact("major")
	statement, _ := table.merging("unused", 101)
	statement = statement[:strings.Index(statement, "THEN")] + "THEN DELETE"
	table.pause(beforeDeltas, statement)
	table.carbonfs("recall", "0")
	table.resume()
	table.check("after a MERGE that deleted nothing")
	table.isDamaged("MERGE", "0.1")

	table.sql("%s", statement)
	delete(table.rows, 101)
	table.carbonfs("check")
	table.reap()
	table.expect("after the second MERGE, and a reap", "0", "1")
}

func TestEngineMergeAfterARecallRaisesNoAlarm(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(2)
	table.merge("before", 201)
	table.compact("major")
	table.merge("only added", 901)
	table.carbonfs("recall", "0")
	table.merge("after", 101)
	table.carbonfs("check")
	table.reap()
	table.expect("after a reap", "0", "1", "2", "3", "4")
}

// A MERGE can record its deletions between the recall's last look and its commit.
func TestEngineMergeThatRecordedItsDeletionsIsRepairedByARedo(t *testing.T) {
	eachKind(t, func(t *testing.T, table *model) {
		table.insert(2)
		table.compact("major")
		statement, commit := table.merging("merged", 101)
		table.pause(beforeCommit, statement)
		files, aside := filepath.Join(table.root, table.path()), t.TempDir()+"/aside.tar"
		rig.Output(t, "sh", "-ec", `cd "$0"; find . -name '*.deletedelta' -o -name 'tableupdatestatus-*' | tar -cf "$1" --remove-files -T -`, files, aside)
		table.carbonfs("recall", "0")
		rig.Output(t, "tar", "-xf", aside, "-C", files)
		table.resume()
		commit()
		rig.Equal(t, "the old and the new row", len(table.sql("SELECT * FROM %s WHERE id = 101", table)), 2)
		table.isDamaged("MERGE", "recall 0.1")

		table.carbonfs("recall", "0.1")
		table.expect("after the redo", "0.1", "2")
		table.carbonfs("check")
		table.reap()
		table.expect("after a reap", "0.1", "2")
	}, plain, partitioned)
}

// reapAllThatMayGo empties the trash of what is not kept, which a reap may report.
func (e *model) reapAllThatMayGo() {
	e.t.Helper()
	for range 2 {
		rig.Run(e.t, "env", e.command("reap", "--retention", "0s", "--allow-short-retention")...)
	}
}

func TestEngineInsertStageIsNoDeadLoad(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(1)
	statement, commit := table.staging()
	table.pause(beforeCommit, statement)
	// It holds no lock, and no load is taken for dead in its first minute. So for a moment it is years old.
	redate := func(from, to string) {
		name := filepath.Join(table.root, table.path(), "Metadata/tablestatus")
		status, err := os.ReadFile(name)
		rig.Must(t, err)
		running := regexp.MustCompile(`("In Progress"[^}]*"loadStartTime":")` + from)
		rig.Equal(t, "its entry is in "+string(status), running.Match(status), true)
		rig.Must(t, os.WriteFile(name, running.ReplaceAll(status, []byte("${1}"+to)), 0o644))
	}
	now := strconv.FormatInt(time.Now().UnixMilli(), 10)[:2]
	redate(now, "15")
	table.reapAllThatMayGo()
	redate("15", now)
	table.resume()
	commit()
	table.expect("after its commit", "0", "1")
	table.carbonfs("check")
}

func TestEngineInsertStageRecoversFromAFailureAfterAReap(t *testing.T) {
	table := newWarehouse(t).create("t", plain)
	table.insert(1)
	statement, _ := table.staging()
	table.pause(beforeCommit, statement)
	table.abort()
	table.insert(1) // The highest id would stay anyway.
	table.reapAllThatMayGo()

	// The engine leaves the failed one's stage files alone for eight hours.
	statement, commit := table.staging()
	table.sql("%s", statement)
	commit()
	table.expect("after the next INSERT STAGE", "0", "2", "3")
	table.carbonfs("check")
}
