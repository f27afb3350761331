package reaper_test

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

const longHistory = 4000

func withLongHistory(t *testing.T) *faultsSite {
	s := faultsOpen(t, "01-minor")
	entries := make([]string, longHistory)
	for i := range entries {
		entries[i] = fmt.Sprintf(`{"loadName":"1.%d","loadStatus":"Marked for Delete","visibility":"false","loadStartTime":"1"}`, i+1)
	}
	s.write(s.path(carbon.HistoryFile), "["+strings.Join(entries, ",")+"]")
	return s
}

func (s *faultsSite) wantArchived(count int) {
	s.Helper()
	history, err := carbon.ParseStatus(s.read(s.path(carbon.HistoryFile)))
	s.must(err)
	left, _ := filepath.Glob(s.path(journal.Dir + "/" + journal.EarlyPrefix + "*"))
	s.want("the history, and files left", fmt.Sprint(len(history)-longHistory, left), fmt.Sprint(count, " []"))
	s.want("tablestatus", s.status(), "(0) 4 0.1")
}

func TestALongHistoryIsWrittenBeforeTheLocksAreTaken(t *testing.T) {
	t.Parallel()
	s := withLongHistory(t)
	s.must(s.reap())
	s.wantArchived(3)
	calls := s.st.Calls()
	written := slices.IndexFunc(calls, func(c storetest.Call) bool { return c.Op == "Create" && strings.Contains(c.Name, journal.EarlyPrefix) })
	if written < 0 || !slices.ContainsFunc(calls[written:], func(c storetest.Call) bool { return c.Op == "TryLock" && path.Base(c.Name) == carbon.StatusLock }) {
		t.Fatal("the history was not written before the last lock")
	}
}

func TestAnEntryThatAnEngineArchivesMeanwhileStaysInTheHistory(t *testing.T) {
	t.Parallel()
	s := withLongHistory(t)
	s.before("Create", journal.EarlyPrefix, func() {
		s.edit(s.path(carbon.HistoryFile), "}]", `},{"loadName":"2.1","loadStatus":"Marked for Delete"}]`)
	})
	s.must(s.reap())
	s.wantArchived(4)
}

func TestACrashLosesNothingOfALongHistory(t *testing.T) {
	t.Parallel()
	for _, op := range []string{"Create", "Replace"} {
		for _, effect := range []storetest.Effect{storetest.None, storetest.Half, storetest.Whole} {
			s := withLongHistory(t)
			s.st.FailNth(1, func(c storetest.Call) bool { return c.Op == op && strings.Contains(c.Name, journal.EarlyPrefix) }, storetest.Fault{Crash: true, Effect: effect})
			s.fails(s.reap(), "")
			s.st.Restart()
			s.must(s.reap())
			s.clock.Advance(2 * time.Hour)
			s.must(s.reap())
			s.wantArchived(3)
		}
	}
}
