package local_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/store/storetest"
)

// typed runs a script that calls carbonfs in a folder of the mount, and returns all that it printed.
func (s *site) typed(code int, dir, script string) string {
	s.Helper()
	stdout, stderr, got := s.exec("", "bash", "-ec", `cd "$0"; carbonfs() { "`+storetest.Binary(s)+`" "$@"; }; `+script, filepath.Join(s.mnt, dir))
	if got != code {
		s.Fatalf("in %s, %s exits %d, want %d:\n%s%s", dir, script, got, code, stdout, stderr)
	}
	return stdout + stderr
}

func TestAPathInAMountStandsForItsStore(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 3*time.Hour)
	// The table of mounts must give this name back exactly.
	odd := filepath.Join(s.dir, `a, b\c`)
	s.check(os.Rename(s.store, odd))
	s.store = odd
	pid := s.pidIn(s.mount("--no-reap"))
	s.check(os.Symlink(s.mnt+"/sales", s.dir+"/link"))
	for _, dir := range []string{
		".", ".trash", "sales", "sales/.trash/st2.trash", "sales/st2", "sales/st2/Fact/Part0/Segment_4", "sales/st2/.trash/Segment_1", "../link/st2",
	} {
		s.equal("entries seen from "+dir, strings.Count(s.typed(0, dir, "carbonfs trash ."), "compacted into 0.1"), 4)
	}
	s.contains(s.typed(1, "..", "carbonfs status --check mnt"), "overdue")
	s.contains(s.typed(0, "..", `carbonfs trash "file://$PWD/mnt" "$PWD/mnt/sales/st2"`), "compacted into 0.1")
	s.contains(s.typed(1, ".", "carbonfs trash sales/st2/nothing"), "does not exist")

	s.check(syscall.Kill(pid, syscall.SIGKILL))
	s.eventually("the process ends", func() bool { return hasEnded(pid) })
	s.contains(s.typed(0, "..", "carbonfs trash mnt/sales/st2"), "compacted into 0.1")
}

func TestTableMayBeLeftOutWhereStoreIsATable(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", time.Minute)
	s.mount("--no-reap")
	s.typed(0, "sales/t/Fact", "carbonfs recall . 0; carbonfs delete . 2; carbonfs recall . t 1")
	s.equal("the trash", s.trashed("sales/t"), "2 3 5")
	s.contains(s.typed(0, "sales/t", "carbonfs log ."), "recall", "delete")
	s.contains(s.typed(0, "../store/sales/t", "carbonfs log ."), "recall", "delete")

	for _, command := range []string{"history", "segments"} {
		s.equal(command, strings.Count(s.typed(0, "sales/t/.history", "carbonfs "+command+" ."), "\n"), strings.Count(s.run(0, command, "sales/t"), "\n"))
	}
	s.contains(s.typed(0, "../store/sales/t", "carbonfs purge . 3 --dry-run"), "Dry run")

	// A path that names one entry never means the whole table.
	s.typed(0, "sales/t", "carbonfs hold .trash/Segment_3@*")
	for _, row := range s.trash() {
		s.equal("whether "+row.Segment+" is held", row.Held, row.Segment == "3")
	}
	s.typed(0, "sales/t", "carbonfs release .trash/Segment_3")
	s.unchangedBy(func() {
		s.typed(2, "sales/t", "carbonfs delete .")
		s.typed(2, "sales/t", "carbonfs delete Fact/Part0/Segment_0")
		s.typed(2, "sales/t", "carbonfs log . 1")
		s.contains(s.typed(2, "sales", "carbonfs log ."), "only where STORE is a table")
	})

	s.typed(0, "sales/t", "carbonfs purge .trash/Segment_5@* --yes")
	s.typed(0, "sales", "mv t .trash/")
	s.unchangedBy(func() { s.typed(2, "sales", "carbonfs purge .trash/t@* --all --yes") })
	s.typed(0, "sales", "carbonfs recall .trash/t@*")
	s.equal("the trash", s.trashed("sales/t"), "2 3")
}

func TestARecallFromInsideATableTakesItsIndexAlong(t *testing.T) {
	t.Parallel()
	fromRoot, fromInside := newSite(t, "11-secondary-index", time.Minute), newSite(t, "11-secondary-index", time.Minute)
	fromRoot.run(0, "recall", "sales/t", "0")
	fromInside.mount("--no-reap")
	fromInside.typed(0, "sales/t", "carbonfs recall . 0")
	tables, err := os.ReadDir(fromRoot.store + "/sales")
	fromRoot.check(err)
	fromRoot.equal("a table and its index", len(tables), 2)
	for _, table := range tables {
		fromInside.equal(table.Name(), fromInside.statuses("sales/"+table.Name()), fromRoot.statuses("sales/"+table.Name()))
	}
}
