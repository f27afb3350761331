package local_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"carbonfs/snapshot"
	"carbonfs/store/storetest"
)

// data returns the data, index and delta files of the store, wherever they lie.
func (s *site) data() map[string]string {
	s.Helper()
	data := map[string]string{}
	for name, content := range s.files(s.store) {
		if strings.Contains(filepath.Ext(name), "carbon") || strings.HasSuffix(name, ".deletedelta") {
			data[name] = content
		}
	}
	return data
}

// keepsData fails if do deletes, moves or changes any file that holds rows.
func (s *site) keepsData(do func()) {
	s.Helper()
	before := s.data()
	do()
	s.equal("the data", s.data(), before)
}

// damage returns what check calls damage. Both it and the monitor's command must fail if there is any.
func (s *site) damage() []snapshot.Finding {
	s.Helper()
	var findings []snapshot.Finding
	s.decode(&findings, "check")
	findings = slices.DeleteFunc(findings, func(f snapshot.Finding) bool { return !f.Damage })
	code := min(1, len(findings))
	s.run(code, "check")
	s.run(code, "status", "--check", "--max-overdue", "36500d")
	return findings
}

// isDamaged wants a report of damage with the given words in it, and returns that report.
func (s *site) isDamaged(words ...string) string {
	s.Helper()
	var report string
	for _, f := range s.damage() {
		report += f.Table + ": " + f.Detail + "; " + f.Remedy + "\n"
	}
	if report == "" {
		s.Fatalf("check finds no damage:\n%s", s.run(0, "check"))
	}
	s.contains(report, words...)
	return report
}

func (s *site) isSound() {
	s.Helper()
	s.equal("the damage", s.damage(), []snapshot.Finding{})
}

// stuck names the segments of a table whose countdown says why they cannot be reaped, with the given words.
func (s *site) stuck(table string, words ...string) string {
	s.Helper()
	var rows []snapshot.Row
	s.decode(&rows, "trash", table)
	var ids []string
	for _, row := range rows {
		if row.Table == table && row.Stuck != "" {
			s.contains(row.Stuck, words...)
			ids = append(ids, row.Segment)
		}
	}
	return strings.Join(ids, " ")
}

func TestSourcesStayWhileWhatReplacedThemIsNotWhole(t *testing.T) {
	const data, index = "-name '*-0.1-*.carbondata'", "-name '*0.1*.carbonindex*'"
	each := func(files, do string) string { return "find . " + files + " | while read -r f; do " + do + "; done" }
	one := func(files, do string) string { return `f=$(find . ` + files + ` | sort | tail -1); ` + do }
	const remove, empty, halve, shorten = `rm "$f"`, `: >"$f"`, `truncate -s $(($(stat -c %s "$f") / 2)) "$f"`, `truncate -s -1 "$f"`
	for _, c := range []struct{ name, table, fault, script, merged, sources string }{
		{"01-minor", "st2", "data removed", each(data, remove), "0.1", "0 1 2 3"},
		{"01-minor", "st2", "data emptied", each(data, empty), "0.1", "0 1 2 3"},
		{"01-minor", "st2", "one file a byte short", one(data, shorten), "0.1", "0 1 2 3"},
		{"01-minor", "st2", "index halved", each(index, halve), "0.1", "0 1 2 3"},
		{"01-minor", "st2", "index emptied", each(index, empty), "0.1", "0 1 2 3"},
		{"01-minor", "st2", ".segment halved", one("-name '0.1_*.segment'", halve), "0.1", "0 1 2 3"},
		{"09-partitioned", "t", "data removed", each(data, remove), "0.1", "0 1 2 3"},
		{"09-partitioned", "t", "data emptied", each(data, empty), "0.1", "0 1 2 3"},
		{"09-partitioned", "t", "one index halved", one(index, halve), "0.1", "0 1 2 3"},
		{"19b-no-merge-index", "t", "indexes removed", each(index, remove), "0.1", "0 1 2 3"},
		{"19b-no-merge-index", "t", "one index removed", one(index, remove), "0.1", "0 1 2 3"},
		{"19b-no-merge-index", "p", "one index emptied", one(index, empty), "0.1", "0 1 2 3"},
		{"19-flat-folder", "t", "one file halved", one(data, halve), "0.1", "0 1 2 3"},
		{"02-multilevel", "t", "two levels up", one("-name '*-0.2-*.carbondata'", remove), "0.2", "0 0.1 1 2 3 4 4.1 5 6 7"},
		{"11-secondary-index", "t_si", "in the index table", one(data, remove), "0.1", "0 1 2 3"},
	} {
		t.Run(c.name+"/"+c.table+"/"+c.fault, func(t *testing.T) {
			t.Parallel()
			s, table := newSite(t, c.name, time.Minute), "sales/"+c.table
			whole := s.files(filepath.Join(s.store, table), "LockFiles", ".carbonfs")
			s.sh("../store/"+table, c.script)
			damaged := s.files(filepath.Join(s.store, table), "LockFiles", ".carbonfs")

			s.run(1, "reap", append(atOnce, table)...)
			s.run(1, "purge", table, "--yes")
			s.run(1, "purge", "--all", "--yes")
			s.equal("the sources, which are not due yet", s.stuck(table, c.merged), c.sources)
			s.isDamaged(table, c.merged)
			for name, content := range damaged {
				if id := segmentOf(name); slices.Contains(strings.Fields(c.sources), id) {
					s.equal(name, s.read(filepath.Join(s.store, table, name)), content)
				}
			}

			for name, content := range whole {
				if now, found := damaged[name]; !found || now != content {
					s.write(table+"/"+name, content)
				}
			}
			s.isSound()
			s.run(0, "reap", atOnce...)
			s.equal("the trash, once the files are restored", s.trashed(table), "")
		})
	}
}

// segmentOf returns the id in the name of a data file, and "" for any other.
func segmentOf(name string) string {
	if !strings.HasSuffix(name, ".carbondata") {
		return ""
	}
	return strings.Split(filepath.Base(name), "-")[4]
}

func TestAMountKeepsTheSourcesOfAMergedSegmentThatBreaksUnderIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, "03-major-custom", time.Minute)
	s.mount("--startup-delay", "0s", "--sweep", "100ms")
	s.sh("sales/t", "cat .trash/.countdown")
	// No folder's time tells of this.
	s.sh("../store/sales/t", "truncate -s 10 Fact/Part0/Segment_0.1/*.carbondata")
	for _, id := range []string{"0", "1", "2", "3", "5"} {
		s.set("sales/t", id, "modificationOrDeletionTimestamp", millis(3*time.Hour))
	}
	s.awaitArchive("sales/t", "5")
	s.eventually("the countdown says why", func() bool { return strings.Contains(s.sh("sales/t", "cat .trash/.countdown"), "1 stuck") })
	s.equal("the trash", s.trashed("sales/t"), "0 1 2")
}

func TestOnlyAPurgeThatNamesTheSourcesDeletesTheLastCopy(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 3*time.Hour)
	s.sh("../store/sales/st2", "rm Fact/Part0/Segment_0.1/*.carbondata")
	s.keepsData(func() {
		s.contains(s.run(0, "purge", "sales/st2", "0", "1", "2", "3", "--dry-run"), "0.1", "only copy")
		_, question, code := s.exec("n\n", storetest.Binary(t), "purge", s.store, "sales/st2", "0")
		s.contains(question, "0.1", "only copy")
		s.equal("the exit code", code, 1)
	})
	s.contains(s.run(0, "purge", "sales/st2", "0", "1", "2", "3", "--yes"), "0.1", "only copy")
	s.equal("the sources' files", s.exists("sales/st2/Fact/Part0/Segment_[0-3]/*"), false)
}

func TestSourcesOutliveABrokenMergedSegmentThatWasDeleted(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 3*time.Hour)
	s.sh("../store/sales/st2", "rm Fact/Part0/Segment_0.1/*.carbondata")
	s.run(0, "delete", "sales/st2", "0.1")
	sources := s.files(filepath.Join(s.store, "sales/st2/Fact/Part0/Segment_1"))
	s.contains(s.run(1, "reap", atOnce...), "only copy")
	s.equal("a source's files", s.files(filepath.Join(s.store, "sales/st2/Fact/Part0/Segment_1")), sources)
	// The deletion is final once the merged segment is reaped.
	s.run(0, "reap", atOnce...)
	s.equal("the trash", s.trashed("sales/st2"), "")
	s.isSound()
}

// A reap that takes only some of the sources must not make the rest look like a loss of rows.
func TestNoFalseAlarmOnceSomeSourcesAreGone(t *testing.T) {
	t.Parallel()
	s := newSite(t, "02-multilevel", time.Minute)
	for _, id := range []string{"1", "4.1", "0.1"} {
		s.run(0, "purge", "sales/t", id, "--yes")
		s.isSound()
	}
	s.run(0, "reap", atOnce...)
	s.equal("the trash", s.trashed("sales/t"), "")
}

var damagedCases = []string{"10x-engine-data-loss", "olk-13-delete-retires-live-rows", "olk-14-killed-update-wipes-segment-files", "olk-16-vacuum-loses-rows"}

func TestNoFalseAlarmOnASoundStore(t *testing.T) {
	for _, name := range sampled(slices.Concat(storetest.Cases(t), storetest.MoreCases(t))) {
		if slices.Contains(damagedCases, name) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, name, time.Minute)
			s.relocate(name)
			s.isSound()
			s.exec("", storetest.Binary(t), append([]string{"reap", s.store}, atOnce...)...) // Some are read-only.
			s.isSound()
			if s.store = filepath.Join(s.dir, "after-clean"); s.exists("*") {
				s.relocate(name)
				if s.exists("sales/*/*=*") {
					s.run(0, "reap") // It gives invisible entries their .segment files again.
				}
				s.isSound()
			}
		})
	}
}

// After an undo the roles are swapped: the sources replace the merged segment.
func TestAParkedSegmentStaysWhileItsSourcesAreNotWhole(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", time.Minute)
	s.run(0, "recall", "sales/st2", "0")
	s.sh("../store/sales/st2", "rm Fact/Part0/Segment_2/*.carbondata")
	s.keepsData(func() { s.run(1, "reap", atOnce...) })
	s.equal("what is kept", s.stuck("sales/st2", "segment 2", "only copy"), "0.1")
	s.isDamaged("segment 2", "recall 0.1")

	s.mount("--no-reap")
	s.run(0, "recall", "sales/st2", "0.1")
	s.hasRows("sales/st2", "rows.tsv", 0)
	s.run(0, "reap", atOnce...)
	s.isSound()
}

func TestTheSourcesOfABrokenMergedSegmentComeBack(t *testing.T) {
	for name, script := range map[string]string{
		"data removed": "rm *.carbondata", "index halved": "truncate -s 400 *.carbonindexmerge", "folder removed": "rm -r ../Segment_0.1",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "01-minor", 3*time.Hour)
			s.sh("../store/sales/st2/Fact/Part0/Segment_0.1", script)
			s.isDamaged("0.1", "recall")
			s.mount("--no-reap")
			s.sh("sales/st2", "mv .trash/Segment_0@* Fact/Part0/")
			s.hasRows("sales/st2", "rows.tsv", 0)
			s.run(1, "recall", "sales/st2", "0.1")
			s.run(0, "reap", atOnce...)
			s.isSound()
		})
	}
}
