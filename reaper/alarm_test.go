package reaper_test

import (
	"path"
	"strings"
	"testing"
	"time"

	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

func TestAnAlarmThatCannotJudgeStopsOnlyNewClaims(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "01-minor")
	s.write(path.Join(s.root, journal.PolicyPath), "alarm=50%\nalarm-since=2001-01-01T00:00:00Z\nshield=true\nretention=1d\n")
	// A statement has deleted segment 4, whose rows cannot be counted.
	s.retire("4")
	s.st.Inject(func(c storetest.Call) *storetest.Fault {
		if !c.Mutates() && strings.Contains(c.Name, "/Segment_4/") && strings.Contains(c.Name, ".carbonindex") {
			return &storetest.Fault{}
		}
		return nil
	})
	before := s.files()
	err := s.reap()
	s.want("the status of a shielded entry", string(s.entries()[0].Status), "Failure")
	s.fails(err, "alarm=off")

	s.clock.Advance(2 * journal.Day)
	s.fails(s.reap(), "sales/st2: nothing more is deleted")
	keys, err := s.process().Find(s.dir, []string{"0"})
	s.must(err)
	s.fails(faultsErr(s.process().Purge(s.Context(), faultsRequest, s.dir, keys)), "alarm=off")
	s.want("deleted", s.touchedSince(before), "")

	s.must(faultsErr(s.process().SetPolicy(s.Context(), faultsRequest, s.dir, journal.Policy{journal.Alarm: "off"})))
	s.must(s.reap())
	s.want("deleted without the alarm", s.touchedSince(before), "0 1 2 3 4")
}

func TestAnIndexWaitsForTheAlarmOfAParentWhosePolicyIsUnread(t *testing.T) {
	eachReadOf(t, "secondary", "t/"+journal.PolicyPath, func(w *guardWorld, arm func()) {
		crashMust(t, faultsErr(w.r.SetPolicy(t.Context(), crashRequest, w.dir, journal.Policy{journal.Alarm: "50%"})))
		w.clock.Advance(time.Minute)
		w.deleteSegment("0.1")
		w.clock.Advance(2 * time.Hour)
		arm()
		_, _ = w.r.Reap(t.Context(), crashRequest, w.dir+crashIndexSuffix) // It may report the failure.
		if !crashExists(path.Join(w.dir+crashIndexSuffix, "Fact/Part0/Segment_0.1")) {
			t.Fatal("the index has lost its part of what the alarm holds")
		}
	})
}
