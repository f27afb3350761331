package reaper_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

func TestCheckFindsAFailedAttemptWhoseSourcesHaveGone(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "retried-compaction")
	s.dir = s.root + "/shop/orders"
	entries := s.entries()
	s.write(s.path(carbon.StatusFile), string(carbon.FormatStatus([]*carbon.Entry{entries[0].Claimed(), entries[3].Claimed(), entries[4]})))
	w := s.warehouse()
	table, err := w.Fresh(s.dir)
	s.must(err)
	findings := w.Survey(table, snapshot.ForDisplay).Check()
	if !slices.ContainsFunc(findings, func(f snapshot.Finding) bool {
		return f.Kind == "leak" && strings.Contains(f.Detail, "0.1 has 3 files of a compaction that failed")
	}) {
		t.Fatalf("check finds %+v", findings)
	}
}

func TestAQuietPassLooksIntoNoSegment(t *testing.T) {
	t.Parallel()
	calls := func(compactions int) int {
		top := t.TempDir()
		crashMust(t, storetest.Synthetic{Compactions: compactions, Live: compactions, Retired: storetest.CorpusTime}.Write(top+"/store"))
		s := faultsOpenAt(t, top)
		s.dir = s.root + "/" + storetest.SyntheticTable(0)
		s.must(s.reapFully())
		s.st.Restart()
		s.must(s.reap())
		s.want("writes", fmt.Sprint(s.st.Writes()), "[]")
		return len(s.st.Calls())
	}
	if small, large := calls(2), calls(40); small != large {
		t.Fatalf("a quiet pass makes %d calls with 4 live segments, and %d with 80", small, large)
	}
}
