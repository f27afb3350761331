package local_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestEveryWriteIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 0)
	s.write("notes.txt", "not a table")
	s.mount("--no-reap")
	s.unchangedBy(func() {
		for _, script := range []string{
			"rm -rf ../../*", "rm -rf .trash/*", "rm Metadata/schema", "rm ../../notes.txt", "rmdir Fact/Part0/Segment_4", "mkdir x", "touch x",
			"touch Metadata/schema", "echo >> Metadata/tablestatus", ": > ../../notes.txt", "chmod 777 Fact", "chmod 777 .trash/Segment_0",
			"ln -s a b", "ln Metadata/schema b", "mv Metadata m", "mv Fact/Part0/Segment_4 Fact/Part0/Segment_9", "mv ../st2 ../st3",
			"mv Metadata/schema .trash/", "mv ../../notes.txt ../../.trash/", "mv .trash/.countdown .", "touch Metadata/tablestatus.write",
		} {
			s.refused("sales/st2", script, syscall.EROFS)
		}
	})
	s.equal("a file that is no table's", s.sh(".", "cat notes.txt"), "not a table")
}

func TestATablesTrashIsNotListed(t *testing.T) {
	t.Parallel()
	s := newSite(t, "21-default-database", 0)
	s.mount()
	s.equal("data files that a walk finds", s.sh(".", "find . -name '*.carbondata' | wc -l"), "4")
	s.equal("the root", s.sh(".", "ls -A . .trash"), ".: .trash nolocation.db t .trash: .countdown nolocation.db.trash t.trash")
	s.equal("a table", s.sh("t", "ls -A"), "Fact LockFiles Metadata")
	s.contains(s.sh(".", "ls .trash/nolocation.db.trash/t.trash/"), "Segment_0@expires-")
	s.contains(s.sh(".", "cat .trash/.countdown"), "nolocation.db/t 0 59m", " t 3 59m")
	s.equal("an export", s.sh("t", "cp -r .trash/Segment_1@* "+s.dir+"/export; diff -r "+s.dir+"/export "+s.store+"/t/Fact/Part0/Segment_1; ls .trash/Segment_1 | wc -l"), "3")
	s.equal("an entry's name, from its mtime", s.sh("t", `ls -d .trash/Segment_1@expires-$(date -u -r .trash/Segment_1 +%FT%H-%M-%SZ) | wc -l`), "1")

	one := *s
	one.store, one.mnt = filepath.Join(s.store, "t"), s.mnt+"2"
	one.mount("--show-trash", "--no-reap")
	s.equal("one table, with --show-trash", one.sh(".", "ls -A; ls .trash | wc -l"), ".trash Fact LockFiles Metadata 4")
}

func TestAnEntryOfAPartitionedTableHasItsPartitionFolders(t *testing.T) {
	t.Parallel()
	s := newSite(t, "09-partitioned", 0)
	s.mount()
	s.equal("segment 3", s.sh("sales/t/.trash/Segment_3", "find . -type f -printf '%h\n' | sort | uniq -c"), "2 ./country=IN/city=Pune 2 ./country=US/city=New York")
}

func TestAnEnginesCommitShowsAndRunningQueriesFinish(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", time.Minute)
	s.mount("--reader-grace", "5s")
	s.equal("the view", s.sh("sales/t", "ls -R >/dev/null; ls Fact/Part0"), "Segment_2 Segment_4")
	s.refused("sales/t", "ls Fact/Part0/Segment_3", syscall.ENOENT)
	s.set("sales/t", "2", "loadStatus", "Marked for Delete", "modificationOrDeletionTimestamp", millis(0))
	s.equal("a listing straight after tablestatus was opened", s.sh("sales/t", "cat Metadata/tablestatus >/dev/null; ls Fact/Part0; ls Metadata/segments | wc -l; "+
		"cat Fact/Part0/Segment_2/* | wc -c"), "Segment_4 1 2062")
	s.set("sales/t", "3", "loadStatus", "Success")
	s.eventually("a commit shows by itself", func() bool { return s.sh("sales/t", "ls Fact/Part0") == "Segment_3 Segment_4" })
	s.eventually("the grace ends", func() bool { return s.sh("sales/t", "test -e Fact/Part0/Segment_2 || echo gone") == "gone" })
}

func TestAQueryOfAParkedSegmentFinishes(t *testing.T) {
	for name, files := range map[string]string{"02-multilevel": "Fact/Part0/Segment_0.2", "09-partitioned": "country=US"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, name, time.Minute)
			s.mount()
			planned := filepath.Join(s.dir, "planned")
			s.sh("sales/t", "find "+files+" Metadata/segments -type f -print0 >"+planned)
			sums := s.sh("sales/t", "xargs -0 cksum <"+planned)
			s.sh("sales/t", "mv .trash/Segment_1 Metadata/")
			s.equal("the files that the query planned to read", s.sh("sales/t", "xargs -0 cksum <"+planned), sums)
			s.equal("parked files in listings", s.sh("sales/t", "find . -name '0.[12]_*' | wc -l"), "0")
		})
	}
}

func TestEachOpenOfTablestatusReadsOneGoodVersion(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 0)
	s.mount()
	viewed, stored := filepath.Join(s.mnt, "sales/st2/Metadata/tablestatus"), filepath.Join(s.store, "sales/st2/Metadata/tablestatus")
	first := s.read(viewed)
	open, err := os.Open(viewed)
	s.check(err)
	defer func() { s.check(open.Close()) }()

	s.check(os.Rename(stored, stored+".write"))
	s.equal("while the engine replaces the file", s.read(viewed), first)
	s.equal("the listing meanwhile", s.sh("sales/st2", "ls Fact/Part0"), "Segment_0.1 Segment_4")
	s.check(os.Rename(stored+".write", stored))
	s.set("sales/st2", "4", "someLaterKey", "x")
	s.contains(s.read(viewed), "someLaterKey")
	old, err := io.ReadAll(open)
	s.check(err)
	s.equal("what was opened before", string(old), first)
}

func TestAnUnreadableTableAnswersEIOAndStopsNoOther(t *testing.T) {
	for why, text := range map[string]string{"is missing": "", "it is empty": " ", "not valid JSON": `[{"loadName":"0",`, "has no entries": "[]"} {
		t.Run(why, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "21-default-database", 3*time.Hour)
			if s.write("t/Metadata/tablestatus", text); text == "" {
				s.check(os.Remove(filepath.Join(s.store, "t/Metadata/tablestatus")))
			}
			before := s.files(filepath.Join(s.store, "t"))
			s.mount("--read-only")
			for _, script := range []string{"ls t", "ls t/Fact/Part0", "cat t/Metadata/tablestatus"} {
				s.refused(".", script, syscall.EIO)
			}
			s.contains(s.sh(".", "cat t/.trash/.countdown"), "Metadata/tablestatus", why)
			s.contains(s.run(1, "reap"), "t: Metadata/tablestatus", why, "restore")
			s.run(1, "status")
			s.equal("the damaged table", s.files(filepath.Join(s.store, "t")), before)
			s.equal("the other table's trash", s.trashed("nolocation.t"), "")
		})
	}
}

func TestSparksRegistrationChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, "09-partitioned", 0)
	s.mount("--read-only")
	s.unchangedBy(func() {
		schema := filepath.Join(s.store, "sales/t/Metadata/schema")
		s.equal("the draft", s.sh("sales/t/Metadata", "echo new >schema.write; echo er >>schema.write; cat schema.write; rm schema; mv schema.write schema; cmp schema "+schema), "new er")
		s.refused("sales/t/Metadata", "rm schema", syscall.EROFS)
		s.refused("sales/t/Metadata", "head -c 20M /dev/zero >schema.write", syscall.EFBIG)
		s.refused("sales/t", "mv .trash/Segment_0 .", syscall.EROFS)
		s.refused("sales/t", "touch .trash/Segment_0", syscall.EROFS)
	})
}

func TestAStreamingFileGrowsWhileItIsRead(t *testing.T) {
	t.Parallel()
	s := newSite(t, "18-streaming", 0)
	s.mount()
	const name = "sales/t/Fact/Part0/Segment_4/part-0-0_batchno0-0-4-0.snappy.carbondata"
	reader, err := os.Open(filepath.Join(s.mnt, name))
	s.check(err)
	defer func() { s.check(reader.Close()) }()
	before, err := io.ReadAll(reader)
	s.check(err)
	s.write(name, string(before)+"more rows")
	more, err := io.ReadAll(reader)
	s.check(err)
	s.equal("what was appended", string(more), "more rows")
	s.equal("a new reader", strings.TrimPrefix(s.read(filepath.Join(s.mnt, name)), string(before)), "more rows")
}

func TestOwnersAndModesAreTheStores(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 0)
	for name, mode := range map[string]os.FileMode{"Metadata/tablestatus": 0o640, "Metadata/schema": 0o600, "Fact/Part0/Segment_4": 0o750} {
		s.check(os.Chmod(filepath.Join(s.store, "sales/st2", name), mode))
	}
	s.mount()
	const stat = "stat -c '%a %u %g' Metadata/tablestatus Metadata/schema Fact/Part0/Segment_4"
	want := s.sh("../store/sales/st2", stat)
	s.equal("the mount", s.sh("sales/st2", stat), want)
	s.sh("sales/st2", "mv .trash/Segment_0 .")
	s.equal("the store after a write", s.sh("../store/sales/st2", stat), want)
}
