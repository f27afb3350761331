package reaper_test

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

// A part of this size ends in the middle of a compaction's sources.
const backlogPart = 3

// withBacklog has 0 to 3 compacted into 0.1 and 4 to 7 into 4.1. 8 to 10 are deleted, and 11 and 12 live.
func withBacklog(t *testing.T) *faultsSite {
	top := storetest.MemoryDir(t)
	crashMust(t, storetest.Synthetic{Compactions: 2, Deleted: 3, Live: 2, Retired: storetest.CorpusTime}.Write(top+"/store"))
	crashMust(t, os.Rename(path.Join(top, "store", storetest.SyntheticTable(0)), top+"/store/sales/t"))
	return faultsOpenAt(t, top)
}

const backlogReaped = "(0) 0.1 4.1 11 12"

func (s *faultsSite) reapInParts(req reaper.Request) ([]reaper.Step, error) {
	return s.process().InPartsOf(backlogPart).Reap(s.Context(), req, s.dir)
}

func (s *faultsSite) count(op, suffix string) int {
	return len(slices.DeleteFunc(s.st.Calls(), func(c storetest.Call) bool { return c.Op != op || !strings.HasSuffix(c.String(), suffix) }))
}

func TestABacklogIsReapedInPartsAsItsDryRunSays(t *testing.T) {
	t.Parallel()
	s := withBacklog(t)
	planned, err := s.reapInParts(reaper.Request{DryRun: true})
	s.must(err)
	steps, err := s.reapInParts(faultsRequest)
	s.must(err)
	s.want("the steps", fmt.Sprint(steps), fmt.Sprint(planned))
	s.want("tablestatus", s.status(), backlogReaped)
	// Each of the four parts is claimed and archived. Only the first needs a look at the versions, and the end another.
	s.want("commits, and reads of the record", fmt.Sprint(s.count("Replace", carbon.StatusFile), s.count("ReadFile", snapshot.RecordPath)), "8 2")
	s.sound(strings.Fields("0 1 2 3 4 5 6 7 8 9 10")...)
}

func TestSourcesThatMustStayHoldUpNoPartOfABacklog(t *testing.T) {
	t.Parallel()
	s := withBacklog(t)
	s.must(os.Remove(s.fileOf("0.1")))
	before := s.files()
	s.fails(faultsErr(s.reapInParts(faultsRequest)), "the sources of segment 0.1 may be the only copy")
	s.want("deleted", s.touchedSince(before), "10 4 5 6 7 8 9")
}

func TestAMergedSegmentThatBreaksBetweenPartsKeepsTheSourcesThatAreLeft(t *testing.T) {
	t.Parallel()
	s := withBacklog(t)
	merged := s.fileOf("0.1")
	s.before("RemoveDir", "Segment_0", func() { s.must(os.Remove(merged)) })
	s.fails(faultsErr(s.reapInParts(faultsRequest)), "segment 3 is not reaped")
	s.want("tablestatus", s.status(), "(0) [3] 0.1 4.1 11 12")
}

func TestACommitBetweenTwoPartsIsRecordedBeforeTheNext(t *testing.T) {
	t.Parallel()
	s := withBacklog(t)
	commit := s.withdraw("12")
	release := s.lock(carbon.SegmentLock("12"))
	s.before("RemoveDir", "Segment_0", func() { commit(); release() })
	recorded := ""
	r := reaper.New(s.warehouse(), reaper.Config{Audit: func(_ string, steps []reaper.Step) error {
		if steps[0].Segment == "3" && recorded == "" {
			recorded = s.read(s.path(snapshot.RecordPath))
		}
		return nil
	}})
	s.must(faultsErr(r.InPartsOf(backlogPart).Reap(s.Context(), faultsRequest, s.dir)))
	if !strings.Contains(recorded, `"added":["12"]`) {
		t.Errorf("when the second part was claimed, the record had:\n%s", recorded)
	}
}

func TestAClaimThatIsNotAuditedEndsABacklog(t *testing.T) {
	t.Parallel()
	s, failure := withBacklog(t), errors.New("the audit log is away")
	r := reaper.New(s.warehouse(), reaper.Config{Audit: func(string, []reaper.Step) (err error) {
		err, failure = failure, nil
		return err
	}})
	s.fails(faultsErr(r.InPartsOf(backlogPart).Reap(s.Context(), faultsRequest, s.dir)), "the audit log is away")
	s.want("tablestatus", s.status(), "(0) [3] 0.1 [4] [5] [6] [7] 4.1 [8] [9] [10] 11 12")
}

func TestABusyLockEndsABacklogThatHasClaimsLeftOver(t *testing.T) {
	t.Parallel()
	s := withBacklog(t)
	s.st.FailNth(1, func(c storetest.Call) bool { return c.Op == "RemoveDir" }, storetest.Fault{Crash: true})
	s.fails(faultsErr(s.reapInParts(faultsRequest)), "crashed")
	s.st.Restart()
	release := s.lock(carbon.StatusLock)
	rounds := 0
	r := reaper.New(s.warehouse(), reaper.Config{Audit: func(string, []reaper.Step) error {
		if rounds++; rounds > 1 {
			return errors.New("the same claims were finished again")
		}
		return nil
	}})
	if err := faultsErr(r.InPartsOf(backlogPart).Reap(s.Context(), faultsRequest, s.dir)); !errors.Is(err, reaper.ErrBusy) || rounds != 1 {
		t.Fatalf("after %d rounds the pass gives %v", rounds, err)
	}
	release()
	s.must(faultsErr(s.reapInParts(faultsRequest)))
	s.want("tablestatus", s.status(), backlogReaped)
}

func TestABacklogIsFinishedAfterACrashAtAnyWrite(t *testing.T) {
	t.Parallel()
	for n := 1; ; n += crashStride() {
		s := withBacklog(t)
		before := s.files()
		s.st.FailNth(n, storetest.Call.Mutates, storetest.Fault{Crash: true})
		_, _ = s.reapInParts(faultsRequest) // A crash while it records versions gives no error.
		crashed := len(s.st.Writes()) >= n
		s.st.Restart()
		s.must(faultsErr(s.reapInParts(faultsRequest)))
		s.want(fmt.Sprint("tablestatus after a crash at write ", n), s.status(), backlogReaped)
		s.want("deleted", s.touchedSince(before), "0 1 10 2 3 4 5 6 7 8 9")
		s.sound(strings.Fields("0 1 2 3 4 5 6 7 8 9 10")...)
		if !crashed {
			return
		}
	}
}

// reapTooLarge makes a pass for which even one segment in the trash is too many.
func (s *faultsSite) reapTooLarge() {
	s.Helper()
	s.fails(faultsErr(s.process().TakingOnAtMost(0).Reap(s.Context(), faultsRequest, s.dir)), "the reaper takes on at most 0")
}

func TestATrashThatIsTooLargeStillHasItsHoldsMarked(t *testing.T) {
	t.Parallel()
	s := withBacklog(t)
	s.must(faultsErr(s.process().Hold(s.Context(), faultsRequest, s.dir, nil, time.Time{}, "audit")))
	s.retire("11")
	before := s.files()
	s.reapTooLarge()
	entries := s.entries()
	s.want("the status of segment 11", string(entries[len(entries)-2].Status), string(carbon.Failure))
	s.want("deleted", s.touchedSince(before), "")
	s.fails(os.Remove(s.path(snapshot.RecordPath)), "no such file")
}

func TestATrashThatIsTooLargeHasItsClaimsFinishedAndGetsNoMore(t *testing.T) {
	t.Parallel()
	s := withBacklog(t)
	before := s.files()
	s.st.FailNth(1, func(c storetest.Call) bool { return c.Op == "RemoveDir" }, storetest.Fault{Crash: true})
	s.fails(faultsErr(s.reapInParts(faultsRequest)), "crashed")
	s.st.Restart()
	s.reapTooLarge()
	s.want("tablestatus", s.status(), "(0) [3] 0.1 [4] [5] [6] [7] 4.1 [8] [9] [10] 11 12")
	s.want("deleted", s.touchedSince(before), "0 1 2")
	s.sound("0", "1", "2")
}

func TestATrashThatIsTooLargeHasItsRecallFinished(t *testing.T) {
	t.Parallel()
	s := withBacklog(t)
	s.st.FailNth(1, func(c storetest.Call) bool { return c.Op == "Move" }, storetest.Fault{Crash: true})
	s.must(s.recall("0")) // It is committed, though the merged segment's files have not moved.
	s.st.Restart()
	merged := s.glob("Fact/Part0/Segment_0.1/*")
	s.reapTooLarge()
	s.want("tablestatus", s.status(), "0 1 2 3 [4] [5] [6] [7] 4.1 [8] [9] [10] 11 12")
	s.fails(os.Remove(merged), "no such file")
	s.sound()
}

func TestATrashThatIsTooLargeIsStillShielded(t *testing.T) {
	t.Parallel()
	s := withBacklog(t)
	s.changesNothing(func() error { return faultsErr(s.process().TakingOnAtMost(0).Reap(s.Context(), faultsRequest, s.dir)) }, "sales/t: its trash has 11 segments")
	s.write(s.path(journal.PolicyPath), "shield=true\nretention=1d\n")
	s.reapTooLarge()
	s.want("the status of segment 0", string(s.entries()[0].Status), string(carbon.Failure))
}
