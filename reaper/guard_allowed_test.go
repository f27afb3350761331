package reaper_test

import (
	"strings"
	"testing"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

func TestSettingTheGuardSaysAtOnceThatSnapshotsAreNotAllowed(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "01-minor")
	st := s.st.WithSnapshots()
	for dir, warns := range map[string]bool{s.root: false, s.root + "/sales": true} {
		for _, dryRun := range []bool{true, false} {
			var warning string
			w := snapshot.New(st, store.NewLocks(st, store.Options{}), snapshot.Options{Now: s.clock.Now, Warn: func(text string) { warning = text }})
			r := reaper.New(w, reaper.Config{})
			s.must(faultsErr(r.SetPolicy(s.Context(), reaper.Request{DryRun: dryRun}, dir, journal.Policy{journal.Guard: "true"})))
			if strings.Contains(warning, "does not allow snapshots") != warns {
				t.Errorf("for %s the warning is %q", dir, warning)
			}
		}
	}
}
