package reaper_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

// withLossBelow plays a story on a table in which 0 and 1 became 0.1, which lost the row a.
// Then 0.1 and 2 became 0.2, soundly. Two passes have come since all deadlines passed.
func withLossBelow(t *testing.T, story func(t *testing.T, w *crashWorld, keys func(...string) []journal.Key)) {
	t.Parallel()
	empty := modelEmptyTables(t)
	for _, name := range []string{"plain", "partitioned", "secondary"} {
		t.Run(name, func(t *testing.T) {
			root, layout := storetest.MemoryDir(t), guardLayout(name)
			layout.foreign = ""
			empty[name].restore(t, root)
			w := crashNewWorld(t, root, layout, storetest.CorpusTime)
			for _, rows := range [][]string{{"a", "b"}, {"c"}, {"d"}} {
				w.load(rows, false)
			}
			w.compactLosing([]string{"0", "1"}, "a")
			w.compact([]string{"0.1", "2"})
			w.r.InPartsOf(1)
			for range 2 {
				w.clock.Advance(2 * time.Hour)
				if err := w.pass(); err == nil || !strings.Contains(err.Error(), "the compaction into 0.1 lost rows") {
					t.Fatalf("the pass gives %v", err)
				}
			}
			wantTrashed(t, w, "0 0.1 1 2")
			story(t, w, func(ids ...string) []journal.Key {
				keys, err := w.r.Find(w.dir, ids)
				crashMust(t, err)
				return keys
			})
		})
	}
}

func wantTrashed(t *testing.T, w *crashWorld, want string) {
	t.Helper()
	var ids []string
	for _, it := range w.survey(w.dir).Items {
		ids = append(ids, it.Key.ID)
	}
	if got := strings.Join(ids, " "); got != want {
		t.Fatalf("the trash has %q, want %q", got, want)
	}
}

func TestRowsThatALowerCompactionLostCanStillBeRecalled(t *testing.T) {
	withLossBelow(t, func(t *testing.T, w *crashWorld, keys func(...string) []journal.Key) {
		damage := slices.DeleteFunc(w.survey(w.dir).Check(), func(f snapshot.Finding) bool { return !f.Damage })
		if len(damage) != 1 || damage[0].Kind != "only-copy" || damage[0].Segment != "0.1" {
			t.Errorf("check finds %+v", damage)
		}
		crashMust(t, crashRecall(w, keys("0")))
		if got := fmt.Sprint((&guardWorld{crashWorld: w}).rows()); got != "[a b c d]" {
			t.Errorf("the table has the rows %s", got)
		}
	})
}

func TestPurgingWhatALowerCompactionLostFreesTheLevelAbove(t *testing.T) {
	withLossBelow(t, func(t *testing.T, w *crashWorld, keys func(...string) []journal.Key) {
		accepting := crashRequest
		accepting.AcceptLoss = true
		crashMust(t, faultsErr(w.r.Purge(context.Background(), accepting, w.dir, keys("0", "1"))))
		crashMust(t, w.pass())
		wantTrashed(t, w, "")
	})
}

func TestPurgingTheLevelAboveKeepsWhatALowerCompactionLost(t *testing.T) {
	withLossBelow(t, func(t *testing.T, w *crashWorld, keys func(...string) []journal.Key) {
		accepting := crashRequest
		accepting.AcceptLoss = true
		crashMust(t, faultsErr(w.r.Purge(context.Background(), accepting, w.dir, keys("0.1", "2"))))
		if err := w.pass(); err == nil {
			t.Error("the pass does not say what it keeps")
		}
		wantTrashed(t, w, "0 1")
	})
}
