package local_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"carbonfs/store/storetest"
)

func (s *site) awaitArchive(table, id string) {
	s.Helper()
	s.eventually("segment "+id+" leaves tablestatus", func() bool {
		text, err := os.ReadFile(filepath.Join(s.store, table, "Metadata/tablestatus"))
		return err == nil && !strings.Contains(string(text), `"loadName":"`+id+`"`)
	})
}

func TestAMountLeftAloneEndsAsTheEngineDoes(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 0)
	s.mount("--retention", "2s", "--allow-short-retention", "--sweep", "1h")
	s.awaitArchive("sales/st2", "3")
	s.equal("the store", s.picture(s.store), s.cleaned())
	s.equal("the trash", s.sh("sales/st2", "ls .trash; ls Fact/Part0"), "Segment_0.1 Segment_4")

	// Only the change itself can wake the reaper, as the sweep is an hour away.
	s.set("sales/st2", "0.1", "loadStatus", "Marked for Delete", "modificationOrDeletionTimestamp", millis(0))
	s.awaitArchive("sales/st2", "0.1")
	s.equal("its folder", s.exists("sales/st2/Fact/Part0/Segment_0.1"), false)
}

func TestMountingToRescueDeletesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 3*time.Hour)
	before := s.files(s.store)
	out := s.mount("--sweep", "50ms")
	s.eventually("the mount has looked", func() bool { return strings.Contains(s.log(), "8.2 kB in the trash will be deleted, from 2") })
	s.contains(out, filepath.Join(s.mnt, ".trash/.countdown"))
	s.eventually("the reaper has passed", func() bool { return s.exists(".carbonfs/reserve") })
	s.equal("the store", s.files(s.store, ".carbonfs"), before)
	s.contains(s.sh("sales/st2", "cat .trash/.countdown"), "0 59m")
	s.sh("sales/st2", "mv .trash/Segment_2@* Fact/Part0/")
	s.equal("live", s.live("sales/st2"), "0 1 2 3 4")
}

func TestAnEnginesLockKeepsUsOutAndItsCommitSurvives(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", 3*time.Hour)
	release := s.holdLock("sales/t", "tablestatus.lock")
	before := s.files(filepath.Join(s.store, "sales"), "LockFiles")
	s.mount("--startup-delay", "0s")
	command := exec.Command(storetest.Binary(t), "reap", s.store)
	s.check(command.Start())
	s.eventually("the mount meets the lock", func() bool { return strings.Contains(s.log(), "waiting for a lock") })
	s.equal("the store", withoutRecords(s.files(filepath.Join(s.store, "sales"), "LockFiles")), before)

	s.set("sales/t", "3", "loadStatus", "Success", "modificationOrDeletionTimestamp", "")
	s.commit("sales/t", func(entries []map[string]string) []map[string]string {
		return append(entries, map[string]string{"loadName": "6", "loadStatus": "In Progress", "loadStartTime": millis(0)})
	})
	release()
	s.check(command.Wait())
	s.awaitArchive("sales/t", "5")
	s.equal("tablestatus", s.statuses("sales/t"), map[string]string{"0": "Marked for Delete", "2": "Success", "3": "Success", "4": "Success", "6": "In Progress"})
	s.hasRows("sales/t", "rows.tsv", 3)
	s.equal("entries in the history", len(s.entries(filepath.Join(s.store, "sales/t/Metadata/tablestatus.history"))), 2)
}

func TestOverwrittenDataCountsFromTheFirstSighting(t *testing.T) {
	t.Parallel()
	s := newSite(t, "05-overwrite", 0)
	written := time.Now().Add(-3 * time.Hour).Truncate(time.Second)
	s.check(os.Chtimes(filepath.Join(s.store, "sales/t/Metadata/tablestatus"), written, written))
	s.equal("the deadline before a sighting", s.trash()[0].ExpiresAt.Equal(written.Add(time.Hour)), true)
	s.contains(s.run(0, "reap"), "start-countdown")
	deadline := *s.trash()[0].ExpiresAt
	s.equal("the deadline is about an hour away", time.Until(deadline) > 55*time.Minute, true)
	s.set("sales/t", "4", "someLaterKey", "x")
	s.unchangedBy(func() { s.run(0, "reap") })
	s.equal("the deadline after another commit", *s.trash()[0].ExpiresAt, deadline)
	s.ageSightings("sales/t", 61*time.Minute)
	s.run(0, "reap")
	s.equal("the trash", s.trashed("sales/t"), "")
}

func TestALoadIsDeadOnlyIfUnlockedAndQuiet(t *testing.T) {
	t.Parallel()
	s := newSite(t, "16-crashed-load", 0)
	s.set("sales/t", "3", "loadStartTime", millis(3*time.Hour))
	s.sh("../store/sales/t", "touch -d '-59 min' Fact/Part0/Segment_3/*")
	s.equal("the trash, with a file written lately", s.trashed("sales/t"), "2")
	s.sh("../store/sales/t", "touch -d '-61 min' Fact/Part0/Segment_3/*")
	release := s.holdLock("sales/t", "Segment_3.lock")
	s.run(0, "reap", atOnce...)
	s.equal("a load that holds its lock", s.statuses("sales/t")["3"], "In Progress")
	release()
	s.run(0, "reap")
	s.equal("the trash", s.trashed("sales/t"), "3")
	s.ageSightings("sales/t", 61*time.Minute)
	s.run(0, "reap")
	s.equal("its folder", s.exists("sales/t/Fact/Part0/Segment_3"), false)
}

func TestAFailureEntryIsReaped(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", 0)
	s.set("sales/t", "2", "loadStatus", "Failure")
	s.contains(s.run(1, "recall", "sales/t", "2"), "never finished")
	s.run(0, "reap", atOnce...)
	s.equal("its entry and folder", []any{s.statuses("sales/t")["2"], s.exists("sales/t/Fact/Part0/Segment_2")}, []any{"", false})
}

func TestASegmentWaitsForItsReader(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", 3*time.Hour)
	s.mount(append(atOnce, "--startup-delay", "0s")...)
	found, _ := filepath.Glob(filepath.Join(s.mnt, "sales/t/Fact/Part0/Segment_2/*.carbondata"))
	reader, err := os.Open(found[0])
	s.check(err)
	s.sh("sales/t", "mv Fact/Part0/Segment_2 .trash/; mv Fact/Part0/Segment_4 .trash/x")
	s.awaitArchive("sales/t", "4")
	s.contains(s.sh("sales/t", "cat .trash/.countdown"), "2 waiting")
	s.check(reader.Close())
	s.awaitArchive("sales/t", "2")
}

func TestSourcesStayWhileTheMergedSegmentIsLost(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 3*time.Hour)
	s.sh("../store/sales/st2", "rm -r Fact/Part0/Segment_0.1")
	s.onlyRecordedBy(func() { s.contains(s.run(1, "reap"), "the only copy", "Segment_0.1") })
}

func TestUnknownFilesAreLeftAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", 3*time.Hour)
	names := []string{"Fact/Part0/Segment_1/notes.txt", "backup/1/old.txt", "Metadata/segments/README", "Fact/Part0/Segment_1.bak/x.carbondata"}
	for _, name := range names {
		s.write("sales/t/"+name, "mine")
	}
	s.run(0, "reap", append(atOnce, "--orphans")...)
	for _, name := range names {
		s.equal(name, s.read(filepath.Join(s.store, "sales/t", name)), "mine")
	}
	s.equal("the segment's own files", s.exists("sales/t/Fact/Part0/Segment_1/*carbon*"), false)
}
