package local_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestDeletingASegmentDoesWhatTheEngineDoes(t *testing.T) {
	t.Parallel()
	s := newSite(t, "11-secondary-index", time.Minute)
	s.mount()
	s.matches(s.sh("sales/t", "ls Fact/Part0/*/ >/dev/null; mv Fact/Part0/Segment_5 .trash/; ls Fact/Part0; ls -d .trash/Segment_5*; ls .trash/Segment_5/ | wc -l"), `Segment_0.1 .trash/Segment_5`+expires+" 3")
	s.equal("the statuses", []string{s.statuses("sales/t")["5"], s.statuses("sales/t_si")["5"]}, []string{"Marked for Delete", "Marked for Delete"})
	s.hasRows("sales/t", "rows.tsv", -3)
	s.refused("sales/t_si", "mv Fact/Part0/Segment_0.1 .trash/", syscall.EPERM)
	s.refused("sales", "mv t/Fact/Part0/Segment_0.1 t_si/.trash/", syscall.EPERM)
	s.sh("sales/t", "mv .trash/Segment_5 Fact/Part0/")
	s.equal("live in the index", s.live("sales/t_si"), "0.1 5")
	s.hasRows("sales/t", "rows.tsv", 0)
}

func TestSegmentsThatTheEngineWouldNotDelete(t *testing.T) {
	for name, c := range map[string][2]string{
		"09-partitioned": {"0", "Compacted"}, "12-materialized-view": {"4", "materialized view"},
		"16-crashed-load": {"3", "has died"}, "18-streaming": {"4", "FINISH STREAMING"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, name, time.Minute)
			s.unchangedBy(func() { s.contains(s.run(1, "delete", "sales/t", c[0]), "sales/t", c[1]) })
		})
	}
}

func TestTwoTablesOfOneNameAreDeletedAndComeBack(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", time.Minute)
	first, second := s.files(filepath.Join(s.store, "sales/st2"), "LockFiles"), s.files(filepath.Join(s.dir, "after-clean/sales/st2"), "LockFiles")
	s.mount("--no-reap")
	name := s.sh("sales", "ls st2/Fact/Part0 >/dev/null; mv st2 .trash/; ls; ls .trash")
	s.matches(name, "st2"+expires)
	s.equal("days left", time.Until(*s.trash()[0].ExpiresAt).Round(time.Hour), 7*24*time.Hour)
	s.equal("its rows, in the trash", s.rows(filepath.Join(s.mnt, "sales/.trash", name)), int64(15))
	s.contains(s.log(), "DROP TABLE sales.st2;")
	s.run(0, "reap", atOnce...)

	s.check(os.Rename(filepath.Join(s.dir, "after-clean/sales/st2"), filepath.Join(s.store, "sales/st2")))
	s.eventually("the new table shows", func() bool { return s.sh("sales", "ls; ls st2/.trash") == "st2" })
	s.unchangedBy(func() {
		s.refused("sales", "mv .trash/st2@* .", syscall.EPERM)
		s.refused("sales", "mv .trash/st2@* st2", syscall.EPERM)
		s.contains(s.run(1, "recall", "sales/st2"), "sales/st2 is taken", "--as")
		for _, reserved := range []string{".carbonfs", "x.trash", "x@held", "_system"} {
			s.refused("sales", "mv .trash/st2@* "+reserved, syscall.EPERM)
		}
	})
	s.equal("deleted tables", s.sh("sales", "mv st2 .trash/; ls .trash | wc -l"), "2")
	s.equal("rows for their name, one's own name, and that with its folder", []int{len(s.trash("sales.st2")), len(s.trash("sales/" + s.trash()[0].Name)), len(s.trash("sales", "sales/st2"))}, []int{2, 1, 2})
	s.contains(s.run(0, "trash", "sales/st2"), "table deleted")
	s.contains(s.run(1, "status", "sales/st2"), "sales/st2 is a deleted table")
	s.contains(s.run(0, "recall", "sales.st2", "--as", "newer"), "REFRESH TABLE sales.newer;")
	s.equal("the database", s.sh("sales", "mv .trash/st2@* older; ls . .trash"), ".: newer older .trash: older.trash")
	s.equal("the first table", s.files(filepath.Join(s.store, "sales/older"), "LockFiles", ".carbonfs"), first)
	s.equal("the second table", s.files(filepath.Join(s.store, "sales/newer"), "LockFiles", ".carbonfs"), second)
	s.contains(s.run(0, "log", "sales/older"), "delete", "as sales/older")
}

func TestIndexTablesFollowTheirParent(t *testing.T) {
	t.Parallel()
	s := newSite(t, "11-secondary-index", time.Minute)
	s.contains(s.run(1, "delete", "sales/t_si"), "index table")
	s.unchangedBy(func() { s.run(0, "delete", "sales/t", "--dry-run") })
	s.contains(s.run(0, "delete", "sales/t"), "DROP TABLE sales.t;")
	s.equal("tables left", s.exists("sales/t*"), false)
	s.write("sales/t_si/other", "")
	s.contains(s.run(0, "recall", "sales/t", "--as", "u"), "REFRESH TABLE sales.u;", "REGISTER INDEX TABLE u_t_si ON sales.u;")
	s.run(0, "recall", "sales/u", "0")
	s.equal("live in the index", s.live("sales/u_t_si"), "0 1 2 3 5")
}

func TestADeletedTableIsToldFromALiveOne(t *testing.T) {
	t.Parallel()
	s := newSite(t, "21-default-database", time.Minute)
	s.contains(s.run(0, "delete", "t", "--dry-run"), "Do not run it now")
	s.contains(s.run(0, "delete", "t"), "DROP TABLE default.t;")
	s.check(os.Rename(filepath.Join(s.dir, "after-clean/t"), filepath.Join(s.store, "t")))
	name := s.trash()[1].Name
	s.contains(s.run(0, "trash"), name)
	s.contains(s.run(0, "hold", "t", "--dry-run"), "the deleted one is named "+name)
	s.run(0, "hold", name)
	s.equal("its name", s.trash()[1].Name, "t@held")
}

func TestATableThatIsBeingWrittenStays(t *testing.T) {
	t.Parallel()
	s := newSite(t, "16-crashed-load", time.Minute)
	s.mount("--no-reap")
	for _, lock := range []string{"Segment_3.lock", "compaction.lock"} {
		release := s.holdLock("sales/t", lock)
		s.refused("sales", "mv t .trash/", syscall.EBUSY)
		release()
	}
	s.equal("the database", s.sh("sales", "mv t .trash/; mv .trash/t@* .; ls"), "t")
}

func TestADeletedTableExpires(t *testing.T) {
	t.Parallel()
	s := newSite(t, "19b-no-merge-index", time.Minute)
	short := []string{"--table-retention", "0s", "--allow-short-retention"}
	s.check(os.Symlink(filepath.Join(s.dir, "after-clean"), filepath.Join(s.store, "sales/p/link")))
	outside := s.files(filepath.Join(s.dir, "after-clean"))
	s.mount(append(short, "--no-reap")...)
	s.sh("sales", "mv t p .trash/")
	s.refused("sales", "mv .trash/t@* .", syscall.ETIME)
	s.contains(s.run(1, "recall", append(short, "sales/t")...), "--expired")
	s.run(0, "recall", append(short, "sales/t", "--expired")...)
	s.run(0, "delete", append(short, "sales/t")...)
	s.run(0, "hold", "sales/t")
	s.contains(s.run(1, "purge", "sales/t", "--yes"), "held")

	s.contains(s.run(0, "reap", short...), "sales/p")
	s.equal("the trash", s.sh("sales", "ls .trash"), "t@held")
	s.equal("what a link in the table led to", s.files(filepath.Join(s.dir, "after-clean")), outside)
	s.run(0, "release", "sales/t@held")
	s.run(0, "purge", "sales/t", "--yes")
	for name := range s.files(s.store) {
		if !strings.HasSuffix(name, "/lock") && !strings.HasSuffix(name, "/reserve") && !strings.Contains(name, ".carbonfs/spare") {
			t.Errorf("%s is left", name)
		}
	}
}

func TestAMountReapsDeletedTables(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", time.Minute)
	s.mount("--table-retention", "2s", "--allow-short-retention", "--startup-delay", "0s", "--sweep", "1h")
	s.sh("sales", "mv st2 .trash/")
	s.eventually("the table is gone for good", func() bool { return !s.exists("sales/.carbonfs/deleted/*") })
}
