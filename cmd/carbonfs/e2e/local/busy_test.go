package local_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/store/storetest"
)

// A JVM can lose its table locks and go on compacting. It still holds the locks of the segments that it reads.
func TestARecallTakesTheLocksOfTheSegmentsThatItRetires(t *testing.T) {
	for name, c := range map[string]struct{ name, undone, table, lock, entry string }{
		"the merged segment":      {"03-major-custom", "", "t", "0.1", "0"},
		"the last of two levels":  {"02-multilevel", "", "t", "0.2", "1"},
		"its twin in the index":   {"11-secondary-index", "", "t_si", "0.1", "0"},
		"a source, during a redo": {"03-major-custom", "0", "t", "2", "0.1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, c.name, time.Minute)
			if c.undone != "" {
				s.run(0, "recall", "sales/t", c.undone)
			}
			s.mount("--no-reap")
			mv := "mv .trash/Segment_" + c.entry + "@* Fact/Part0/"
			release := s.holdLock("sales/"+c.table, "Segment_"+c.lock+".lock")
			// The table's history may be brought up to date before any lock is tried.
			before := s.files(s.store, "LockFiles", ".carbonfs")
			s.refused("sales/t", mv, syscall.EBUSY)
			s.equal("the store", s.files(s.store, "LockFiles", ".carbonfs"), before)
			s.contains(s.log(), "Segment_"+c.lock+".lock")
			release()
			s.holdLock("sales/t", "Segment_99.lock") // A load does not stand in the way.
			s.sh("sales/t", mv)
			s.hasRows("sales/t", "rows.tsv", 0)
		})
	}
}

// uncommitted writes a file that a MERGE leaves before its commit. Each %s is the time at which it began.
func (s *site) uncommitted(name, content string, age time.Duration) (path string) {
	s.Helper()
	stamp, at := millis(age), time.Now().Add(-age)
	path, draft := filepath.Join(s.store, strings.ReplaceAll(name, "%s", stamp)), filepath.Join(s.dir, "draft")
	s.check(os.WriteFile(draft, []byte(strings.ReplaceAll(content, "%s", stamp)), 0o644))
	s.check(errors.Join(os.Chtimes(draft, at, at), os.MkdirAll(filepath.Dir(path), 0o755), os.Rename(draft, path)))
	return path
}

// What a MERGE writes to delete one row of segment 0.1 of 01-minor.
const (
	mergeDelta   = "sales/st2/Fact/Part0/Segment_0.1/part-0-0_batchno0-0-0.1-%s.deletedelta"
	mergeUpdates = "sales/st2/Metadata/tableupdatestatus-%s"
	mergeRows    = `[{"segmentName":"0.1","blockName":"part-0-0_batchno0-0-0.1","deleteDeltaEndTimestamp":"%s","deleteDeltaStartTimestamp":"%s",` +
		`"actualBlockName":"part-0-0_batchno0-0-0.1-1798171743514.snappy.carbondata","deletedRowsInBlock":"1"}]`
)

func TestARecallWaitsForAMergeThatCouldStillCommit(t *testing.T) {
	for name, file := range map[string][2]string{"a delta": {mergeDelta, "rows"}, "a tableupdatestatus": {mergeUpdates, mergeRows}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "01-minor", time.Minute)
			s.mount("--no-reap")
			young := s.uncommitted(file[0], file[1], 55*time.Minute)
			s.unchangedBy(func() { s.refused("sales/st2", "mv .trash/Segment_0@* Fact/Part0/", syscall.EBUSY) })
			s.contains(s.log(), filepath.Base(young))

			s.check(os.Remove(young))
			s.uncommitted(file[0], file[1], 65*time.Minute)
			s.sh("sales/st2", "mv .trash/Segment_0@* Fact/Part0/")
			s.hasRows("sales/st2", "rows.tsv", 0)
			s.isSound()
		})
	}
}

func TestAChangeToAParkedSegmentIsDamage(t *testing.T) {
	for name, change := range map[string]func(*site){
		"rows in tableupdatestatus": func(s *site) {
			s.set("sales/st2", "0", "updateStatusFileName", filepath.Base(s.uncommitted(mergeUpdates, mergeRows, 0)))
		},
		"a load that began before the recall": func(s *site) {
			updates := filepath.Base(s.uncommitted(mergeUpdates, "[]", time.Minute))
			s.set("sales/st2", "4", "loadStartTime", strings.TrimPrefix(updates, "tableupdatestatus-"), "timestamp", millis(-time.Second))
			s.sh("../store/sales/st2", "mv Metadata/segments/4_* Metadata/segments/4_"+millis(0)+".segment")
			s.set("sales/st2", "4", "segmentFile", s.sh("../store/sales/st2/Metadata/segments", "ls 4_*"))
			// A later statement supersedes its file.
			s.set("sales/st2", "0", "updateStatusFileName", filepath.Base(s.uncommitted(mergeUpdates, "[]", 0)))
		},
		"a new file": func(s *site) { s.uncommitted(mergeDelta, "rows", 0) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "01-minor", time.Minute)
			s.run(0, "recall", "sales/st2", "0")
			change(s)
			s.isDamaged("sales/st2", "0.1")
			for range 2 {
				s.keepsData(func() { s.run(1, "reap", append(atOnce, "--orphans")...) })
			}
			s.equal("what is kept", s.stuck("sales/st2"), "0.1")
		})
	}
}

// stalledLoads has the failed load 2 and the long silent load 3, and a later one, so that neither has the highest id.
func stalledLoads(t *testing.T) *site {
	s := newSite(t, "16-crashed-load", 3*time.Hour)
	s.set("sales/t", "3", "loadStartTime", millis(3*time.Hour))
	s.sh("../store/sales/t", "touch -d '-3 hours' Fact/Part0/Segment_3/*")
	return s
}

func (s *site) reapTwice() {
	s.Helper()
	for range 2 {
		s.exec("", storetest.Binary(s), append([]string{"reap", s.store}, atOnce...)...) // It may say what it kept.
	}
}

func TestTheEntryOfAnInsertStageStays(t *testing.T) {
	for id, status := range map[string]string{"2": "Marked for Delete", "3": "In Progress"} {
		t.Run(status, func(t *testing.T) {
			t.Parallel()
			s := stalledLoads(t)
			s.write("sales/t/Metadata/stage/snapshot", id+"\n/srv/carbon/sales/t/Metadata/stage/1798171909261")
			s.reapTwice()
			s.exec("", storetest.Binary(t), "purge", s.store, "--all", "--yes")
			s.equal("its entry", s.statuses("sales/t")[id], status)
			s.equal("the files of a running one", s.exists("sales/t/Fact/Part0/Segment_3/*"), id == "3")

			s.check(os.Remove(filepath.Join(s.store, "sales/t/Metadata/stage/snapshot")))
			s.reapTwice()
			s.equal("the trash, once the engine has recovered", s.trashed("sales/t"), "")
			s.equal("the dead load's files", s.exists("sales/t/Fact/Part0/Segment_3/*"), false)
		})
	}
}

func TestAStreamHandoffIsNoDeadLoad(t *testing.T) {
	t.Parallel()
	s := stalledLoads(t)
	release := s.holdLock("sales/t", "handoff.lock")
	s.reapTwice()
	s.equal("the load's files", s.exists("sales/t/Fact/Part0/Segment_3/*"), true)
	release()
	s.reapTwice()
	s.equal("the load's files, once the lock is free", s.exists("sales/t/Fact/Part0/Segment_3/*"), false)
}

// Up to 1.3.1, engines lock files in the table's own folder.
func TestLocksBesideTheTablesFoldersAreTakenToo(t *testing.T) {
	for lock, mv := range map[string]string{
		"tablestatus.lock":    "mv Fact/Part0/Segment_4 .trash/",
		"delete_segment.lock": "mv Fact/Part0/Segment_4 .trash/",
		"compaction.lock":     "mv .trash/Segment_0@* Fact/Part0/",
		"meta.lock":           "cd ..; mv t .trash/",
	} {
		t.Run(lock, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "24-locks-elsewhere", time.Minute)
			s.run(0, "policy", "lock-type=local")
			s.mount("--no-reap")
			// Reading a locked file would drop this process's lock on it, so only the entries are compared.
			before, release := s.statuses("sales/t"), s.holdLock("sales/t", "../"+lock)
			s.refused("sales/t", mv, syscall.EBUSY)
			s.equal("tablestatus", s.statuses("sales/t"), before)
			s.equal("locks there", s.sh("../store/sales/t", "ls *.lock"), lock)
			release()
			s.sh("sales/t", mv)
		})
	}
}

func TestTheEnginesLongestQueryIsAFloorOnTheRetention(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 30*time.Minute)
	longestQuery := func(minutes any, more ...string) []string {
		file := filepath.Join(s.dir, "carbon.properties")
		s.check(os.WriteFile(file, fmt.Appendf(nil, "max.query.execution.time=%v\n", minutes), 0o644))
		return append(more, "--carbon-properties", file)
	}
	left := func(flags []string) time.Duration {
		return time.Until(*s.trash(flags...)[0].ExpiresAt).Round(10 * time.Minute)
	}
	s.equal("time left", left(longestQuery(180)), 150*time.Minute)
	s.equal("time left, if queries are short", left(longestQuery(10)), 30*time.Minute)
	s.equal("time left, under a longer retention", left(longestQuery(180, "--retention", "4h")), 210*time.Minute)
	s.keepsData(func() {
		s.run(0, "reap", longestQuery(40, atOnce...)...)
		s.contains(s.run(1, "reap", longestQuery("soon", atOnce...)...), "max.query.execution.time", "soon")
	})
	s.run(0, "reap", longestQuery(20, atOnce...)...)
	s.equal("the trash", s.trashed("sales/st2"), "")
}
