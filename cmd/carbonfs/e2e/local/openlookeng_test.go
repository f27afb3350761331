package local_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/store/storetest"
)

// rowsRead counts the rows that openLooKeng read from a case.
func (s *site) rowsRead(tsv string) int {
	return strings.Count(s.read(filepath.Join(s.dir, tsv)), "\n")
}

// segmentsWithData names the segments that have data files below a folder.
func (s *site) segmentsWithData(dir string) string {
	s.Helper()
	ids := map[string]bool{}
	for name := range s.files(dir) {
		ids[segmentOf(name)] = true
	}
	return strings.TrimSpace(strings.Join(slices.Sorted(maps.Keys(ids)), " "))
}

// The sound stores of the second corpus. A recall of the first entry in the trash leaves recalled live, or is refused.
var soundOtherCases = []struct{ name, table, live, trash, recalled string }{
	{"olk-01-minor", "default/t", "0.1 4", "0 1 2 3", "0 1 2 3 4"},
	{"olk-02-full", "default/t", "0.1", "0 1 2", "0 1 2"},
	{"olk-04-delete-then-vacuum", "default/t", "0.1", "0 1 2 3", "0 1 2 3"},
	{"olk-05-update-then-vacuum", "default/t", "0.1", "0 1 2 3", "0 1 2 3"},
	{"olk-07-delete-whole-segment", "default/t", "0 2", "1", ""},
	{"olk-08-updates", "default/t", "0 1 2", "", ""},
	{"olk-09-overwrite", "default/t", "2", "", ""},
	{"olk-10-ctas", "default/t", "0", "", ""},
	{"olk-11-empty-and-failed-insert", "default/t", "0 3", "", ""},
	{"olk-15-auto-cleaned", "default/cleaned", "0.1 4 5", "", ""},
	{"retried-compaction", "shop/orders", "0.1", "0 1 2 3", "0 1 2 3"},
}

func TestEveryOtherCaseHasAStory(t *testing.T) {
	names := slices.Clone(damagedCases[1:])
	for _, c := range soundOtherCases {
		names = append(names, c.name)
	}
	if slices.Sort(names); !slices.Equal(names, storetest.MoreCases(t)) {
		t.Errorf("the stories are about %q, and the corpus has %q", names, storetest.MoreCases(t))
	}
}

func TestOtherCasesAreShownRecalledAndReaped(t *testing.T) {
	for _, c := range soundOtherCases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s, rows := newSite(t, c.name, time.Minute), 8
			if c.name != "retried-compaction" {
				rows = s.rowsRead("rows.tsv")
			}
			s.mount("--no-reap")
			s.hasRowCount(c.table, rows)
			s.equal("data in the view", s.segmentsWithData(filepath.Join(s.mnt, c.table)), c.live)
			s.equal("the trash", s.trashed(c.table), c.trash)

			switch first, _, _ := strings.Cut(c.trash, " "); {
			case c.recalled != "":
				s.sh(c.table, "mv .trash/Segment_"+first+"@* Fact/Part0/")
				s.equal("live after the recall", s.live(c.table), c.recalled)
				s.hasRowCount(c.table, rows)
				s.isSound()
				s.sh(c.table, "mv .trash/Segment_0.1@* Fact/Part0/")
			case first != "":
				s.refused(c.table, "mv .trash/Segment_"+first+"@* Fact/Part0/", syscall.EPERM)
			default:
				s.unchangedBy(func() { s.run(1, "recall", c.table, "1") })
			}

			s.run(0, "reap", atOnce...)
			s.equal("live after the reap", s.live(c.table), c.live)
			s.equal("data in the store", s.segmentsWithData(s.store), c.live)
			s.equal("the trash", s.trashed(c.table), "")
			s.hasRowCount(c.table, rows)
		})
	}
}

func TestARetriedCompactionShowsOnlyItsSecondAttempt(t *testing.T) {
	t.Parallel()
	const folder, failed = "shop/orders/Fact/Part0/Segment_0.1", "1798198310479"
	s := newSite(t, "retried-compaction", time.Minute)
	s.mount("--no-reap")
	s.equal("the view", s.sh(folder, "ls"), "0.1_1798198312528.carbonindexmerge "+
		"part-0-0_batchno0-0-0.1-1798198312528.snappy.carbondata part-0-1_batchno0-0-0.1-1798198312528.snappy.carbondata")
	s.contains(s.run(0, "check"), "leak", "0.1")
	s.run(0, "reap")
	s.equal("the failed attempt, before its countdown ends", s.exists(folder+"/*"+failed+"*"), true)
	s.run(0, "reap", atOnce...)
	s.equal("the failed attempt", s.exists(folder+"/*"+failed+"*"), false)
	s.hasRowCount("shop/orders", 8)
}

func TestAVacuumThatLostRowsIsReportedAndCanBeUndone(t *testing.T) {
	t.Parallel()
	const table = "default/lossy"
	s := newSite(t, "olk-16-vacuum-loses-rows", 3*time.Hour)
	s.mount("--no-reap")
	s.hasRowCount(table, s.rowsRead("rows.tsv"))
	s.equal("data in the view", s.segmentsWithData(filepath.Join(s.mnt, table)), "0.2")
	s.keepsData(func() {
		s.contains(s.run(1, "reap"), "0.2", "3", "15")
		s.run(1, "purge", "--all", "--yes")
	})
	s.equal("the sources", s.stuck(table, "0.2"), "0 0.1 1 2 3 4")
	s.isDamaged("0.2", "3", "15", "recall")

	s.contains(s.run(0, "recall", table, "4"), "3", "15")
	s.equal("live", s.live(table), "0.1 4")
	s.hasRowCount(table, s.rowsRead("rows-before.tsv"))
	s.isSound()
	s.run(0, "reap", atOnce...)
	s.equal("data in the store", s.segmentsWithData(s.store), "0.1 4")
	s.hasRowCount(table, s.rowsRead("rows-before.tsv"))
}

func TestAVacuumThatLostRowsIsUndoneFromItsOldestSource(t *testing.T) {
	t.Parallel()
	const table = "default/lossy"
	s := newSite(t, "olk-16-vacuum-loses-rows", 3*time.Hour)
	s.mount("--startup-delay", "0s")
	s.eventually("the reaper has refused", func() bool { return strings.Contains(s.log(), "0.2") })
	s.sh(table, "mv .trash/Segment_0@* Fact/Part0/")
	s.equal("live", s.live(table), "0 1 2 3 4")
	s.hasRowCount(table, s.rowsRead("rows-before.tsv"))
}

func TestASegmentThatADeleteRetiredWithALiveRowIsKept(t *testing.T) {
	t.Parallel()
	const table = "default/multi"
	s := newSite(t, "olk-13-delete-retires-live-rows", 3*time.Hour)
	s.mount("--no-reap")
	s.hasRowCount(table, s.rowsRead("rows.tsv"))
	s.equal("data in the view", s.segmentsWithData(filepath.Join(s.mnt, table)), "0")
	s.keepsData(func() {
		s.run(1, "reap", atOnce...)
		s.run(1, "purge", table, "--yes")
	})
	s.equal("what is kept", s.stuck(table, "1 "), "1")
	s.isDamaged("segment 1", "recall")

	s.sh(table, "mv .trash/Segment_1@* Fact/Part0/")
	s.hasRowCount(table, s.rowsRead("rows.tsv")+1)
	s.isSound()
	s.run(0, "reap", atOnce...)
	s.hasRowCount(table, s.rowsRead("rows.tsv")+1)
}

func TestTheRemedyForLostSegmentFilesRepairsTheTable(t *testing.T) {
	t.Parallel()
	const table = "default/crash"
	s := newSite(t, "olk-14-killed-update-wipes-segment-files", 0)
	s.mount("--no-reap")
	s.equal("data in the view", s.segmentsWithData(filepath.Join(s.mnt, table)), "0.1 4")
	s.keepsData(func() { s.exec("", storetest.Binary(t), append([]string{"reap", s.store}, atOnce...)...) })
	if report := s.isDamaged("0.1_1798199382151.segment"); strings.Contains(report, "load its rows again") {
		t.Fatalf("no row is lost, but check says:\n%s", report)
	}

	// The remedy names each file, and then gives what to write into it.
	for _, f := range s.damage() {
		for _, m := range regexp.MustCompile(`(Metadata/segments/[\d._]+\.segment)[^{]*\{`).FindAllStringSubmatchIndex(f.Remedy, -1) {
			var content json.RawMessage
			s.check(json.NewDecoder(strings.NewReader(f.Remedy[m[1]-1:])).Decode(&content))
			s.check(os.WriteFile(filepath.Join(s.store, table, f.Remedy[m[2]:m[3]]), content, 0o644))
		}
	}
	s.isSound()
	s.hasRowCount(table, s.rowsRead("rows.tsv"))
	s.run(0, "recall", table, "0")
	s.equal("live", s.live(table), "0 1 2 3 4")
	s.run(0, "reap", atOnce...)
	s.equal("data in the store", s.segmentsWithData(s.store), "0 1 2 3 4")
}
