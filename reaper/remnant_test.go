package reaper_test

import (
	"os"
	"path"
	"strings"
	"testing"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

func (s *faultsSite) deleteLeavingARemnant() (recall func() error) {
	s.must(faultsErr(s.process().DeleteTable(s.Context(), faultsRequest, s.dir)))
	s.write(s.path(snapshot.RecordPath), "")
	s.write(s.path(path.Join(carbon.LockDir, carbon.StatusLock)), "")
	return func() error {
		deleted, err := s.warehouse().Deleted(path.Dir(s.dir), snapshot.ForChange)
		s.must(err)
		return faultsErr(s.process().RecallTable(s.Context(), faultsRequest, deleted[0], s.dir, false))
	}
}

func TestAFolderInWhichAnEngineHoldsALockIsNoRemnant(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "01-minor")
	recall := s.deleteLeavingARemnant()
	release := s.lock(carbon.StatusLock)
	s.changesNothing(recall, "is taken")
	release()
	s.must(recall())
}

func TestARecallOverARemnantSurvivesAFailureAtAnyRemoval(t *testing.T) {
	t.Parallel()
	for n := 1; ; n++ {
		s := faultsOpen(t, "11-secondary-index")
		before, status := s.files(), s.status()
		recall := s.deleteLeavingARemnant()
		s.st.FailNth(n, func(c storetest.Call) bool {
			return strings.HasPrefix(c.Op, "Remove") && !strings.Contains(c.Name, journal.DeletedDir)
		}, storetest.Fault{})
		err := recall()
		if s.st.Restart(); err != nil {
			if _, err := os.Stat(s.path(carbon.StatusFile)); err == nil {
				t.Fatalf("removal %d failed, and the table came back all the same", n)
			}
			if left, _ := os.ReadDir(s.dir); len(left) == 0 {
				s.fails(recall(), "is taken by an empty folder; remove that")
				s.must(os.Remove(s.dir))
			}
			s.must(recall())
		}
		s.want("tablestatus", s.status(), status)
		s.want("changed", s.touchedSince(before), "")
		if err == nil {
			if n < 4 {
				t.Fatalf("only %d removals were tried", n)
			}
			return
		}
	}
}
