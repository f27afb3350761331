package local_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

func (s *site) matches(text, pattern string) {
	s.Helper()
	if !regexp.MustCompile("^" + pattern + "$").MatchString(text) {
		s.Fatalf("%q does not match %s", text, pattern)
	}
}

const expires = `@expires-\d{4}-\d\d-\d\dT\d\d-\d\d-\d\dZ`

func TestTheWalkThrough(t *testing.T) {
	for _, sources := range []string{".trash/Segment_0@*", ".trash/*", ".trash/Segment_3", ".trash/Segment_1 .trash/Segment_2"} {
		t.Run(sources, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "01-minor", 18*time.Minute)
			s.mount()
			s.equal("live", s.sh("sales/st2", "ls Fact/Part0"), "Segment_0.1 Segment_4")
			s.matches(s.sh("sales/st2", "ls .trash"), strings.ReplaceAll("Segment_0@ Segment_1@ Segment_2@ Segment_3@", "@", expires))
			lines := strings.Split(s.read(filepath.Join(s.mnt, "sales/st2/.trash/.countdown")), "\n")
			s.matches(lines[0], "SEGMENT  LEFT +SIZE    WHY                 RECALL")
			s.matches(lines[1], `0        5\dm(\d+s)? +2.0 kB  compacted into 0.1  brings back 0 1 2 3, retires 0.1`)
			s.equal("live after the recall", s.sh("sales/st2", "mv "+sources+" Fact/Part0/; ls Fact/Part0"), "Segment_0 Segment_1 Segment_2 Segment_3 Segment_4")
			s.matches(s.sh("sales/st2", "ls .trash"), `Segment_0\.1`+expires)
			s.hasRows("sales/st2", "rows.tsv", 0)
			s.equal("the merged segment, in the store", []bool{s.statuses("sales/st2")["0.1"] != "", s.exists("sales/st2/Fact/Part0/Segment_0.1")}, []bool{false, false})
			s.eventually("the names that mv used go", func() bool {
				return s.sh("sales/st2", "test -e .trash/Segment_1 || echo gone") == "gone"
			})
		})
	}
}

func TestRecallAndRedoKeepTheRows(t *testing.T) {
	for _, c := range []struct {
		name, table, segment, live, parked, tsv string
	}{
		{"02-multilevel", "t", "1", "0 1 2 3 4.1 8", "0.1 0.2", "rows.tsv"},
		{"02-multilevel", "t", "4.1", "0.1 4.1 8", "0.2", "rows.tsv"},
		{"03-major-custom", "t", "2", "0 1 2 3.1 4 6", "0.1", "rows.tsv"},
		{"03-major-custom", "t", "5", "0.1 3 4 5 6", "3.1", "rows.tsv"},
		{"06-update-before-compaction", "t", "1", "0 1 2 3 4 5", "0.1", "rows.tsv"},
		{"09-partitioned", "t", "2", "0 1 2 3 4", "0.1", "rows.tsv"},
		{"11-secondary-index", "t", "0", "0 1 2 3 5", "0.1", "rows.tsv"},
		{"11b-bloom-index", "t", "0", "0 1 2 3 5", "0.1", "rows.tsv"},
		{"14-history", "t", "6", "0.1 4 6 7 8 9", "4.1", "rows.tsv"},
		{"19-flat-folder", "t", "3", "0 1 2 3 5", "0.1", "rows.tsv"},
		{"19b-no-merge-index", "t", "3", "0 1 2 3 4", "0.1", "rows.tsv"},
		{"19b-no-merge-index", "p", "0", "0 1 2 3 4", "0.1", "rows.p.tsv"},
		{"23-changed-intermediate", "t", "4", "0.1 4 5", "0.2", "rows.tsv"},
		{"25-partitioned-deletes", "t", "1", "0 1 2 3 4", "0.1", "rows.tsv"},
		{"26-lucene-index", "t", "1", "0 1 2 3 4", "0.1", "rows.tsv"},
	} {
		t.Run(c.name+"/"+c.table+"/"+c.segment, func(t *testing.T) {
			t.Parallel()
			s, table := newSite(t, c.name, time.Minute), "sales/"+c.table
			s.mount("--no-reap")
			live, files := s.live(table), s.files(s.store, "LockFiles", "Metadata", ".carbonfs")
			s.unchangedBy(func() { s.contains(s.run(0, "recall", table, c.segment, "--dry-run"), "recall", "park") })
			s.sh(table, "mv .trash/Segment_"+c.segment+"@* .")
			s.equal("live", s.live(table), c.live)
			s.hasRows(table, c.tsv, 0)
			if c.name == "11-secondary-index" {
				s.equal("live in the index", s.live("sales/t_si"), c.live)
				s.hasRows("sales/t_si", "rows.t_si.tsv", 0)
			}
			for id := range strings.SplitSeq(c.parked, " ") {
				s.equal("files of "+id+" in the tables", s.sh("../store/sales", "find "+c.table+" "+c.table+"_si -name .carbonfs -prune -o -path '*[/_-]"+id+"[/_-]*' -print 2>/dev/null | wc -l"), "0")
			}
			s.contains(s.run(0, "check"), "No damage")
			for id := range strings.SplitSeq(c.parked, " ") {
				s.sh(table, "mv .trash/Segment_"+id+" Metadata/")
			}
			s.equal("live after the redo", s.live(table), live)
			s.equal("the files after the redo", s.files(s.store, "LockFiles", "Metadata", ".carbonfs"), files)
			s.hasRows(table, c.tsv, 0)
			if c.name == "11-secondary-index" {
				s.equal("live in the index after the redo", s.live("sales/t_si"), live)
			}
		})
	}
}

func TestMovingTheWholeTrashOfNestedCompactions(t *testing.T) {
	for _, order := range []string{"ls -d .trash/*", "ls -dr .trash/*", "ls -d .trash/* | sort -t_ -k2n"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "02-multilevel", 3*time.Hour)
			// With no retention, a parked segment gets the very name that it had before.
			s.mount(append(atOnce, "--startup-delay", "1h")...)
			s.sh("sales/t", "mv $("+order+") Fact/Part0/")
			s.equal("live", s.live("sales/t"), "0 1 2 3 4 5 6 7 8")
			s.hasRows("sales/t", "rows.tsv", 0)
		})
	}
}

func TestDeletedSegmentsComeBack(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", time.Minute)
	s.mount()
	s.sh("sales/t", "mv .trash/Segment_3@* Fact/Part0/Segment_3")
	s.hasRows("sales/t", "rows.tsv", 3)
	s.equal("the view", s.sh("sales/t", "mv .trash/* Fact/Part0/; ls -A .trash Fact/Part0"), ".trash: .countdown Fact/Part0: Segment_0 Segment_1 Segment_2 Segment_3 Segment_4 Segment_5")
	s.hasRows("sales/t", "rows.tsv", 12)
}

func TestRecallsThatWouldGiveWrongRowsAreRefused(t *testing.T) {
	remove := func(pattern string) func(*site) {
		return func(s *site) { s.sh("../store/sales/t", "rm "+pattern) }
	}
	for _, c := range []struct {
		name, table, segment, why string
		prepare                   func(*site)
	}{
		{"07-update-after-compaction", "t", "0", "0.1 was changed by DELETE or UPDATE", nil},
		{"08-delete-all-rows", "t", "1", "DELETE or UPDATE emptied it", nil},
		{"10-partition-overwrite-drop", "t", "2", "DROP PARTITION", nil},
		{"11-secondary-index", "t_si", "0", "index table", nil},
		{"12-materialized-view", "t", "0", "has a materialized view", nil},
		{"16-crashed-load", "t", "2", "never finished", nil},
		{"16-crashed-load", "t", "3", "never finished", nil},
		{"18-streaming", "t", "1", "streaming", nil},
		{"22-bloom-after-compaction", "t", "0", "t_bloom has no files for segment 0", nil},
		{"23-changed-intermediate", "t", "0", "0.1 was changed by DELETE or UPDATE", nil},
		{"03-major-custom", "t", "0", "segment 1 is incomplete", remove("Fact/Part0/Segment_1/part-0-1*")},
		{"06-update-before-compaction", "t", "0", "segment 3 is incomplete", remove("Fact/Part0/Segment_3/*.deletedelta")},
		{"11-secondary-index", "t", "4", "secondary index sales/t_si", remove("../t_si/Fact/Part0/Segment_4/*merge")},
		{"03-major-custom", "t", "0", "the row counts do not add up", func(s *site) { s.run(0, "purge", "sales/t", "1", "--yes") }},
		{"03-major-custom", "t", "1", "claimed or reaped", func(s *site) { s.run(0, "purge", "sales/t", "0", "--yes") }},
		{"03-major-custom", "t", "0", "0.1, which it was merged into, is not live", func(s *site) { s.run(0, "delete", "sales/t", "0.1") }},
		{"03-major-custom", "t", "0.1", "its source 1 is no longer live", func(s *site) {
			s.run(0, "recall", "sales/t", "0")
			s.run(0, "delete", "sales/t", "1")
		}},
		{"03-major-custom", "t", "0.1", "only the latest undo", func(s *site) {
			s.run(0, "recall", "sales/t", "0")
			s.run(0, "recall", "sales/t", "3")
		}},
		{"06-update-before-compaction", "t", "0.1", "its source 3 has changed", func(s *site) {
			s.run(0, "recall", "sales/t", "0")
			rows := s.read(filepath.Join(s.store, "sales/t/Metadata/tableupdatestatus-1798171846897"))
			s.write("sales/t/Metadata/tableupdatestatus-1798171999999", strings.Replace(rows, `"deletedRowsInBlock":"1"`, `"deletedRowsInBlock":"2"`, 1))
			s.set("sales/t", "0", "updateStatusFileName", "tableupdatestatus-1798171999999")
		}},
	} {
		t.Run(c.name+"/"+c.why, func(t *testing.T) {
			t.Parallel()
			s, table := newSite(t, c.name, time.Minute), "sales/"+c.table
			s.mount(append(atOnce, "--no-reap")...)
			if c.prepare != nil {
				c.prepare(s)
			}
			s.unchangedBy(func() {
				s.contains(s.sh(table, "grep '^"+c.segment+" ' .trash/.countdown"), "refused: ", c.why)
				s.refused(table, "mv .trash/Segment_"+c.segment+"@* .", syscall.EPERM)
				s.contains(s.run(1, "recall", table, c.segment), table, c.why)
			})
			s.contains(s.log(), c.why)
		})
	}
}

func TestAnEntryCannotMoveToAnotherTable(t *testing.T) {
	t.Parallel()
	s := newSite(t, "19b-no-merge-index", time.Minute)
	s.mount("--no-reap")
	s.unchangedBy(func() {
		for _, target := range []string{"p/Metadata/", "p/.trash/x", ".", ".trash/", "t/.trash/x"} {
			s.refused("sales", "mv t/.trash/Segment_0@* "+target, syscall.EPERM)
		}
	})
}

func TestRecallWaitsForNoEngineForLong(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", time.Minute)
	s.mount()
	for _, lock := range []string{"compaction.lock", "tablestatus.lock"} {
		release := s.holdLock("sales/st2", lock)
		s.refused("sales/st2", "mv .trash/Segment_0 .", syscall.EBUSY)
		release()
	}
	s.commit("sales/st2", func(entries []map[string]string) []map[string]string {
		return append(entries, map[string]string{"loadName": "5", "loadStatus": "Overwrite In Progress", "loadStartTime": millis(10 * time.Minute)})
	})
	release := s.holdLock("sales/st2", "Segment_5.lock")
	s.refused("sales/st2", "mv .trash/Segment_0 .", syscall.EBUSY)
	release()
	s.sh("sales/st2", "mv .trash/Segment_0 .")
	s.equal("live", s.live("sales/st2"), "0 1 2 3 4")
}

func TestUndoingAnOverwrite(t *testing.T) {
	t.Parallel()
	s := newSite(t, "05-overwrite", 0)
	s.contains(s.run(0, "trash"), "overwritten", "its rows will join the new ones")
	s.contains(s.run(0, "recall", "sales/t", "0", "1", "--dry-run"), "its rows will join the new ones")
	s.unchangedBy(func() { s.contains(s.run(1, "recall", "sales.t", "0", "1", "2", "--replace", "9"), "no segment 9") })
	s.run(0, "recall", "sales.t", "0", "Segment_1", s.trash()[2].Name, "--replace", "3")
	s.equal("live", s.live("sales/t"), "0 1 2 4")
	s.equal("the trash", s.trashed("sales/t"), "3")
	s.equal("commits", strings.Count(s.read(filepath.Join(s.store, "sales/t/.carbonfs/journal")), `"staged"`), 1)
}

func TestUndoingPartOfAnOverwriteSaysSo(t *testing.T) {
	t.Parallel()
	s := newSite(t, "10-partition-overwrite-drop", 0)
	s.contains(s.run(0, "recall", "sales/t", "1", "--replace", "6"), "replaces 6", "the rows that live segment 0 had in those partitions do not come back")
}

func TestAParkedSegmentExpires(t *testing.T) {
	t.Parallel()
	s := newSite(t, "11b-bloom-index", 3*time.Hour)
	s.run(0, "recall", "sales/t", "0", "4")
	s.run(0, "reap")
	s.equal("the trash, with a fresh countdown", s.trashed("sales/t"), "0.1")
	journal := filepath.Join(s.store, "sales/t/.carbonfs/journal")
	s.check(os.Rename(journal, journal+".lost"))
	s.unchangedBy(func() {
		s.contains(s.run(1, "delete", "sales/t", "0"), "sales/t", ".carbonfs/parked/0.1_", "restore the journal")
	})
	s.check(os.Rename(journal+".lost", journal))
	s.run(0, "reap", atOnce...)
	s.equal("parked files", s.exists("sales/t/.carbonfs/parked/*"), false)
	s.equal("rows", s.rows(filepath.Join(s.store, "sales/t")), int64(18))
}
