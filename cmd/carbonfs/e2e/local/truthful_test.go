package local_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/store/storetest"
)

// mvAround moves segments 1 and 3 of 04-deleted out of the trash, and calls
// meanwhile when the mount has begun on the first.
func (s *site) mvAround(meanwhile func()) (output string, ok bool) {
	s.Helper()
	mount := s.pidIn(s.mount("--no-reap"))
	// A recall makes update.lock just before it finds compaction.lock busy.
	s.check(os.RemoveAll(filepath.Join(s.store, "sales/t/LockFiles/update.lock")))
	release := s.holdLock("sales/t", "compaction.lock")
	var out bytes.Buffer
	mv := exec.Command("timeout", "120", "sh", "-c", `cd "$0" && LC_ALL=C mv -v .trash/Segment_1@* .trash/Segment_3@* Fact/Part0/`, s.mnt+"/sales/t")
	mv.Stdout, mv.Stderr = &out, &out
	s.check(mv.Start())
	s.eventually("the recall waits for the lock", func() bool { return s.exists("sales/t/LockFiles/update.lock") })
	func() {
		// However long this takes, the mount must not give up on the lock.
		s.check(syscall.Kill(mount, syscall.SIGSTOP))
		defer func() { s.check(syscall.Kill(mount, syscall.SIGCONT)) }()
		meanwhile()
		release()
	}()
	err := mv.Wait()
	return out.String(), err == nil
}

func TestMvSaysRenamedOnlyOfWhatCameBack(t *testing.T) {
	for name, meanwhile := range map[string]func(*site){
		"purged": func(s *site) { s.run(0, "purge", "sales/t", "3", "--yes") },
		"deleted by an engine": func(s *site) {
			s.commit("sales/t", func(entries []map[string]string) []map[string]string { return slices.Delete(entries, 3, 4) })
			s.sh("../store/sales/t", "rm -r Fact/Part0/Segment_3")
		},
		"given another name": func(s *site) { s.set("sales/t", "3", "modificationOrDeletionTimestamp", millis(-time.Hour)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "04-deleted", time.Minute)
			output, ok := s.mvAround(func() { meanwhile(s) })
			statuses := s.statuses("sales/t")
			s.equal("segment 1", statuses["1"], "Success")
			s.equal("mv's word on segment 3, and its success, after\n"+output,
				[]bool{strings.Contains(output, "renamed '.trash/Segment_3"), ok}, slices.Repeat([]bool{statuses["3"] == "Success"}, 2))
		})
	}
}

func TestAFileThatIsSparedIsNotReportedAsGone(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", 3*time.Hour)
	// By its name, this file belongs to live segment 2.
	spared := s.sh("../store/sales/t", "f=$(ls Fact/Part0/Segment_2 | tail -1); cp Fact/Part0/Segment_2/$f Fact/Part0/Segment_1/; echo Fact/Part0/Segment_1/$f")
	audit := filepath.Join(s.dir, "audit")
	stdout, stderr, _ := s.exec("", storetest.Binary(t), "reap", s.store, "--audit-log", audit)
	s.equal("the file", s.exists("sales/t/"+spared), true)
	s.contains(stdout+stderr, filepath.Base(spared))
	for line := range strings.Lines(s.read(audit)) {
		var record struct{ Action, Segment string }
		s.check(json.Unmarshal([]byte(line), &record))
		if record.Segment == "1" && record.Action == "verified-gone" {
			t.Errorf("the audit log has %s", line)
		}
	}
	s.equal("the other segments' files", s.exists("sales/t/Fact/Part0/Segment_[035]"), false)
}

func TestWhatAnEngineDeletedIsRecorded(t *testing.T) {
	files := func(s *site) { s.sh("../store/sales/t", "rm -r Fact/Part0/Segment_1 Metadata/segments/1_*") }
	entry := func(s *site) {
		s.commit("sales/t", func(entries []map[string]string) []map[string]string { return slices.Delete(entries, 1, 2) })
	}
	for name, clean := range map[string]func(*site){
		"its files":           files,
		"its entry and files": func(s *site) { entry(s); files(s) },
		"hidden, as 2.0.1 does": func(s *site) {
			s.set("sales/t", "1", "visibility", "false")
			files(s)
		},
	} {
		for _, hold := range [][]string{{"sales/t", "1"}, {"sales/t"}} {
			t.Run(name+", under a hold on "+strings.Join(hold, " "), func(t *testing.T) {
				t.Parallel()
				s := newSite(t, "04-deleted", time.Minute)
				s.run(0, "hold", hold...)
				clean(s)
				isGone := func(row trashRow) bool { return row.Segment == "1" && row.State == "gone" && !row.Recallable }
				for range 2 {
					s.equal("a gone entry in the trash", slices.ContainsFunc(s.trash(), isGone), true)
					s.contains(s.run(1, "recall", "sales/t", "1"), "engine")
					s.contains(s.run(1, "status", "--check"), "sales/t", "engine")
					s.exec("", storetest.Binary(t), "reap", s.store)
					s.equal("records in the log", strings.Count(s.run(0, "log", "sales/t"), "engine-deleted"), 1)
				}
				s.run(0, "release", hold...)
				s.run(0, "status", "--check")
				s.run(0, "reap", atOnce...)
				s.equal("the trash", s.trashed("sales/t"), "")
			})
		}
	}
}

func TestAnEngineMayDeleteWhatIsNotHeld(t *testing.T) {
	t.Parallel()
	s := newSite(t, "05-overwrite", 0)
	s.contains(s.run(0, "reap"), "start-countdown")
	for name := range s.files(s.store, ".carbonfs") {
		s.check(os.Remove(filepath.Join(s.store, name)))
	}
	for name, content := range s.files(filepath.Join(s.dir, "after-clean")) {
		s.write(name, content)
	}
	s.run(0, "reap")
	s.contains(s.run(0, "log", "sales/t"), "engine-deleted")
	s.contains(s.run(1, "recall", "sales/t", "1"), "engine")
	s.isSound()
}

// The engine renames a table in its schema, and leaves the folder as it is.
func TestSQLNamesARenamedTableAsTheEngineKnowsIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, "20-sdk-empty-renamed", time.Minute)
	dropsTheTrueName := func(output string) {
		s.Helper()
		s.contains(output, "DROP TABLE sales.new_name;", "old_name")
		if strings.Contains(output, "TABLE sales.old_name") {
			t.Fatalf("this would drop whichever table is now called old_name:\n%s", output)
		}
	}
	dropsTheTrueName(s.run(0, "delete", "sales/old_name", "--dry-run"))
	dropsTheTrueName(s.run(0, "delete", "sales/old_name"))
	s.contains(s.run(0, "recall", "sales/old_name"), "new_name")
	s.mount("--no-reap")
	s.sh("sales", "mv old_name .trash/")
	dropsTheTrueName(s.log())
}
