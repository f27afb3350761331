package reaper_test

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
)

// These stories are about policy files that go with their table.

func (w *guardWorld) setPolicy(dir, text string) {
	w.write(path.Join(dir, journal.PolicyPath), []byte(text))
}

func (w *guardWorld) wantSetting(dir, key, want string) {
	w.t.Helper()
	settings, err := w.w.Settings(dir, snapshot.ForChange)
	if crashMust(w.t, err); settings.Values[key] != want {
		w.t.Fatalf("%s has %s=%s, want %s", w.w.Name(dir), key, settings.Values[key], want)
	}
}

func TestARecalledTableHasThePolicyThatVanishedWithIt(t *testing.T) {
	for name, drop := range map[string]func(*guardWorld){
		"with its database": func(w *guardWorld) {
			w.setPolicy(w.db, "retention=30d\n")
			w.mustPass()
			w.remove(w.db)
			w.mustPass()
			crashMust(w.t, w.recallTable())
			w.wantSetting(w.db, journal.Retention, "30d")
		},
		"into a new database, whose own policy stays": func(w *guardWorld) {
			w.setPolicy(w.db, "retention=30d\n")
			w.mustPass()
			w.remove(w.db)
			w.mustPass()
			w.setPolicy(w.db, "keep=0\n")
			w.mustPass()
			crashMust(w.t, w.recallTable())
			w.wantSetting(w.db, journal.Retention, "60m")
		},
		"after a pass has met the drop halfway": func(w *guardWorld) {
			w.setPolicy(w.dir, "retention=30d\n")
			w.mustPass()
			w.clock.Advance(2 * journal.Day)
			w.remove(path.Join(w.dir, journal.Dir))
			w.mustPass()
			w.dropTable()
			w.mustPass()
			crashMust(w.t, w.recallTable())
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachGuard(t, "plain", func(_ *testing.T, w *guardWorld) {
				drop(w)
				for range 2 {
					w.clock.Advance(2 * journal.Day)
					w.mustPass()
				}
				w.wantSetting(w.dir, journal.Retention, "30d")
				w.wantTrash("after the recall", "0", "1", "2", "3")
			})
		})
	}
}

func TestAPauseThatVanishedStillKeepsTheTable(t *testing.T) {
	for name, drop := range map[string]func(*guardWorld){
		"its own": func(w *guardWorld) {
			w.setPolicy(w.dir, "paused=true\n")
			w.mustPass()
			w.dropTable()
		},
		"that of its database, set after the table had gone": func(w *guardWorld) {
			w.dropTable()
			w.mustPass()
			w.setPolicy(w.db, "paused=true\n")
			w.mustPass()
			w.remove(w.db)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
				drop(w)
				for range 2 {
					w.mustPass()
					w.clock.Advance(30 * journal.Day)
				}
				if err := faultsErr(w.r.PurgeTable(context.Background(), crashRequest, w.vanished())); err == nil || !strings.Contains(err.Error(), "paused=true") {
					t.Fatalf("the purge gives %v", err)
				}
				crashMust(t, faultsErr(w.r.RecallTable(context.Background(), crashRequest, w.vanished(), w.dir, true)))
				w.wantSetting(w.dir, journal.Paused, "true")
			})
		})
	}
}

func TestAPolicyThatIsChangedOnPurposeIsNotKept(t *testing.T) {
	eachGuard(t, "plain", func(_ *testing.T, w *guardWorld) {
		w.setPolicy(w.dir, "retention=30d\n")
		w.setPolicy(w.db, "paused=true\n")
		w.mustPass()
		w.remove(path.Join(w.dir, journal.PolicyPath))
		w.mustPass()
		w.clock.Advance(2 * journal.Day)
		w.mustPass()
		w.wantSetting(w.dir, journal.Retention, "60m")

		w.dropTable()
		w.mustPass()
		w.setPolicy(w.db, "# no longer paused\n")
		w.clock.Advance(8 * journal.Day)
		w.mustPass()
		w.wantNoExtraSpace("after the pause was lifted")
	})
}

func TestTheRetentionInARecordOfVersion1IsKept(t *testing.T) {
	eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
		records, err := filepath.Glob(path.Join(w.root, journal.GuardDir, "tables/*/record"))
		crashMust(t, err)
		data, err := os.ReadFile(records[0])
		crashMust(t, err)
		const old = `-table":1,"retention":2592000000000000,"retentionFrom":"sales/.carbonfs/policy"`
		w.write(records[0], []byte(strings.Replace(string(data), `-table":2`, old, 1)))
		w.remove(w.db)
		w.mustPass()
		if d := w.vanished(); d.Deadline.Sub(d.Manifest.At) != 30*journal.Day {
			t.Errorf("the table is kept for %v, want 30 days", d.Deadline.Sub(d.Manifest.At))
		}
	})
}

func TestATableThatAsksForAGuardOfItsOwnIsNotReapedUntilThatLineGoes(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "01-minor")
	s.write(s.path(journal.PolicyPath), "guard=true\n")
	s.changesNothing(s.reap, "move that line to the policy of the warehouse")
	s.must(faultsErr(s.process().SetPolicy(t.Context(), faultsRequest, s.dir, journal.Policy{journal.Guard: ""})))
	s.must(s.reap())
	s.want("tablestatus", s.status(), "(0) 4 0.1")
}
