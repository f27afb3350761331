package local_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"carbonfs/store/storetest"
)

func TestAHoldKeepsJustWhatItsRecallNeeds(t *testing.T) {
	t.Parallel()
	s := newSite(t, "02-multilevel", 3*time.Hour)
	s.unchangedBy(func() { s.run(0, "hold", "sales/t", "0", "--dry-run") })
	s.run(0, "hold", "sales/t", "0", "--reason", "case 17")
	s.run(0, "reap")
	s.equal("the trash", s.trashed("sales/t"), "0 0.1 1 2 3 4.1")
	for _, row := range s.trash() {
		s.equal("segment "+row.Segment, []any{row.Held, row.ExpiresAt == nil, row.Recallable, s.statuses("sales/t")[row.Segment]}, []any{true, true, true, "Failure"})
	}
	s.unchangedBy(func() {
		s.run(0, "reap", atOnce...)
		s.contains(s.run(1, "purge", "sales/t", "4.1", "--yes"), "hold on 0")
		s.contains(s.run(1, "release", "sales/t", "2"), "hold on 0")
		s.contains(s.run(1, "delete", "sales/t"), "held")
	})
	s.mount()
	s.contains(s.sh("sales/t", "ls .trash; cat .trash/.countdown"), "Segment_4.1@held", "held with 0 (case 17)")
	s.sh("sales/t", "mv .trash/Segment_0@held Fact/Part0/")
	s.equal("live", s.live("sales/t"), "0 1 2 3 4.1 8")
	s.hasRows("sales/t", "rows.tsv", 0)
}

func TestReleaseRestoresTheEntriesExactly(t *testing.T) {
	for _, name := range []string{"05-overwrite", "09-partitioned", "11-secondary-index"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, name, time.Minute)
			before := s.files(s.store, "LockFiles")
			s.run(0, "hold", "sales/t", "1", "--until", "2d")
			for _, e := range s.entries(filepath.Join(s.store, "sales/t/Metadata/tablestatus")) {
				if at, _ := strconv.ParseInt(e["modificationOrDeletionTimestamp"], 10, 64); e["loadName"] == "1" {
					s.equal("the mark", []any{e["loadStatus"], e["modificationOrdeletionTimesStamp"], time.Until(time.UnixMilli(at)).Round(time.Hour)}, []any{"Failure", fmt.Sprint(at), 48 * time.Hour})
				}
			}
			if name == "11-secondary-index" {
				s.equal("the twins", []string{s.statuses("sales/t_si")["3"], s.statuses("sales/t_si")["4"]}, []string{"Failure", "Marked for Delete"})
				s.contains(s.run(1, "purge", "sales/t_si", "3", "--yes"), "hold on 1 in sales/t")
			}
			s.run(0, "release", "sales/t", "1")
			s.equal("the store", s.files(s.store, "LockFiles", ".carbonfs"), before)
		})
	}
}

func TestAHoldOutlastsAnOverwriteAndALostJournal(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", 3*time.Hour)
	s.run(0, "hold", "sales/t", "3")
	s.set("sales/t", "3", "loadStatus", "Marked for Delete", "modificationOrdeletionTimesStamp", "")
	s.run(0, "reap")
	s.equal("the status", s.statuses("sales/t")["3"], "Failure")
	s.check(os.RemoveAll(filepath.Join(s.store, "sales/t/.carbonfs")))
	s.run(0, "reap", atOnce...)
	rows := s.trash()
	s.equal("the trash", []any{len(rows), rows[0].Name, rows[0].Recallable}, []any{1, "Segment_3@held", true})
	s.run(0, "release", "sales/t", "3")
	s.equal("after the release", []string{s.statuses("sales/t")["3"], s.trash()[0].State}, []string{"Marked for Delete", "counting"})
}

func TestAHoldOnATableCoversWhatItRetiresLater(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", 3*time.Hour)
	s.run(0, "hold", "sales.t")
	s.set("sales/t", "2", "loadStatus", "Marked for Delete", "modificationOrDeletionTimestamp", millis(2*time.Hour))
	s.run(0, "reap")
	s.equal("the trash", []string{s.trashed("sales/t"), s.statuses("sales/t")["2"]}, []string{"0 1 2 3 5", "Failure"})
	s.run(0, "release", "sales.t")
	s.run(0, "reap")
	s.equal("the trash after the release", s.trashed("sales/t"), "")
	s.equal("the archived status", s.entries(filepath.Join(s.store, "sales/t/Metadata/tablestatus.history"))[1]["loadStatus"], "Marked for Delete")
}

func TestARunningCompactionStillSeesThatItsSourceWasDeleted(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", time.Minute)
	release := s.holdLock("sales/t", "compaction.lock")
	s.run(0, "hold", "sales/t", "3")
	s.run(0, "purge", "sales/t", "1", "--yes")
	s.unchangedBy(func() { s.run(0, "reap") })
	state := func() []any {
		return []any{s.statuses("sales/t")["1"], s.exists("sales/t/Fact/Part0/Segment_1"), s.statuses("sales/t")["3"], s.trash()[1].Held}
	}
	s.equal("while it runs", state(), []any{"Marked for Delete", false, "Marked for Delete", true})
	release()
	s.run(0, "reap")
	s.equal("afterwards", state(), []any{"", false, "Failure", true})
}

func TestAHoldEnds(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", 3*time.Hour)
	s.run(0, "hold", "sales/t", "3", "--until", "3s")
	s.run(0, "hold", "sales/t", "1", "--until", "1h")
	s.mount("--startup-delay", "0s", "--sweep", "1h")
	s.awaitArchive("sales/t", "3")
	s.equal("the trash", s.trashed("sales/t"), "1")
}

func TestTouchHoldsAndNeverShortens(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 30*time.Minute)
	s.mount("--no-reap")
	left := func(script string) time.Duration {
		at, err := strconv.ParseInt(s.sh("sales/st2", script+" .trash/Segment_1@*; stat -c %Y .trash/Segment_3"), 10, 64)
		s.check(err)
		return time.Until(time.Unix(at, 0)).Round(10 * time.Minute)
	}
	s.equal("a time before the deadline", left("touch -d '+1 min'"), 30*time.Minute)
	s.equal("plain touch", left("touch"), time.Hour)
	s.equal("two days", left("touch -d '+48 hours'"), 48*time.Hour)
	s.equal("one day", left("touch -d '+24 hours'"), 48*time.Hour)
	s.equal("the past", left("touch -d yesterday"), 48*time.Hour)
	s.equal("the status", s.statuses("sales/st2")["3"], "Failure")
}

func TestTheShieldBindsEnginesButNotUs(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", time.Minute)
	deadline := *s.trash()[0].ExpiresAt
	s.run(0, "reap", "--shield")
	s.equal("the status", s.statuses("sales/t")["1"], "Failure")
	row := s.trash()[0]
	s.equal("the countdown", []any{*row.ExpiresAt, row.Held, row.Reason}, []any{deadline, false, "deleted"})
	s.unchangedBy(func() { s.run(0, "reap", "--shield") })
	s.run(0, "recall", "sales/t", "0")
	s.run(0, "purge", "sales/t", "1", "--yes")
	s.equal("the trash", s.trashed("sales/t"), "3 5")
}

func TestKeepSparesTheNewestRecallableGroups(t *testing.T) {
	for keep, want := range map[string]string{"1": "0.1 4.1", "2": "0.1 4 4.1 5 6 7", "3": "0 0.1 1 2 3 4 4.1 5 6 7"} {
		t.Run(keep, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "02-multilevel", 3*time.Hour)
			for id, age := range map[string]int{"0.1": 2, "4.1": 2, "0": 4, "1": 4, "2": 4, "3": 4} {
				s.set("sales/t", id, "modificationOrDeletionTimestamp", millis(time.Duration(age)*time.Hour))
			}
			s.run(0, "reap", "--keep", keep)
			s.equal("the trash", s.trashed("sales/t"), want)
		})
	}
	s := newSite(t, "07-update-after-compaction", 3*time.Hour)
	s.run(0, "reap", "--keep", "1")
	s.equal("a group that cannot be recalled", s.trashed("sales/t"), "")
}

func TestFlagsOnlyLengthenAPolicy(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 2*time.Hour)
	s.run(0, "policy", "retention=7d")
	table := *s
	table.store = filepath.Join(s.store, "sales/st2")
	s.onlyRecordedBy(func() {
		s.run(0, "reap", "sales/st2", "--retention", "1h")
		table.run(0, "reap", "--retention", "1h")
	})
	s.matches(strings.Split(s.run(0, "policy", "sales.st2", "--retention", "1h"), "\n")[1], "retention +7d +"+s.store+"/.carbonfs/policy")
	s.matches(strings.Split(s.run(0, "policy", "--retention", "8d"), "\n")[1], "retention +8d +flag")

	s.write("sales/st2/.carbonfs/policy", "\ufeff# nearer\r\n  Retention = 90M  # than the root's\r\nPAUSED=Yes\r\n")
	s.unchangedBy(func() {
		s.run(0, "reap")
		s.contains(s.run(1, "purge", "sales/st2", "--yes"), "paused")
	})
	s.equal("the state", s.trash()[0].State, "paused")
	s.run(0, "policy", "sales/st2", "paused=")
	s.contains(s.read(filepath.Join(s.store, "sales/st2/.carbonfs/policy")), "# nearer")
	s.run(0, "reap")
	s.equal("the trash", s.trashed("sales/st2"), "")
}

func TestATypoInAPolicyStopsReapingBeneathIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, "21-default-database", 3*time.Hour)
	s.write("nolocation.db/.carbonfs/policy", "keep=0\nretension=7d\n")
	s.contains(s.run(1, "reap"), "nolocation.db/t", "nolocation.db/.carbonfs/policy", "line 2", "retension")
	s.equal("the two trashes", []string{s.trashed("nolocation.db/t"), s.trashed("t")}, []string{"0", ""})

	s.write("nolocation.db/.carbonfs/policy", "retention=3m\n")
	s.contains(s.run(1, "reap"), "--allow-short-retention")
	s.run(0, "reap", "--allow-short-retention")
	s.equal("the trash", s.trashed("nolocation.db/t"), "")
}

func TestPurgeAsksFirst(t *testing.T) {
	t.Parallel()
	s := newSite(t, "21-default-database", 10*time.Minute)
	s.set("nolocation.db/t", "0", "modificationOrDeletionTimestamp", millis(30*time.Minute))
	s.unchangedBy(func() {
		s.contains(s.run(1, "purge", "t"), "not confirmed")
		s.contains(s.run(0, "purge", "--all", "--dry-run"), "purge", "10.3 kB")
		s.run(2, "purge", "--yes")
	})
	s.run(0, "purge", "--all", "--older-than", "20m", "--yes")
	s.equal("the two trashes", []string{s.trashed("nolocation.t"), s.trashed("t")}, []string{"", "0 1 2 3"})
	_, asked, code := s.exec("y\n", storetest.Binary(t), "purge", s.store, "default.t")
	s.contains(asked, "compacted into 0.1", "[y/N]")
	s.equal("the exit code", code, 0)
	s.equal("the data", s.files(s.store, "LockFiles", "Metadata", ".carbonfs"), s.files(filepath.Join(s.dir, "after-clean"), "LockFiles", "Metadata"))
}

func TestOneOldHoldDoesNotKeepTheJournalLarge(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", 3*time.Hour)
	s.run(0, "hold", "sales/t", "3", "--reason", "the lawyers")
	var records strings.Builder
	for i := range 50_000 {
		at := time.Now().Add(time.Duration(i-50_000) * 10 * time.Minute).Format(time.RFC3339)
		fmt.Fprintf(&records, `{"events":[{"at":%q,"action":"start-countdown","segments":["%d"]}],"notes":[{"id":"%[2]d","start":1,"seen":%[1]q}]}`+"\n", at, 100+i)
		fmt.Fprintf(&records, `{"events":[{"at":%q,"action":"reap","segments":["%d"]}],"notes":[{"id":"%[2]d","start":1}]}`+"\n", at, 100+i)
	}
	const journal = "sales/t/.carbonfs/journal"
	s.write(journal, s.read(filepath.Join(s.store, journal))+records.String())
	s.run(0, "reap")
	if size := len(s.read(filepath.Join(s.store, journal))); size >= 1<<20 {
		t.Errorf("the journal has %d bytes", size)
	}
	s.equal("the trash", s.trashed("sales/t"), "3")
	s.contains(s.run(0, "trash"), "the lawyers")
	s.contains(s.run(0, "log", "sales/t"), "50099", "0 1 5")
}
