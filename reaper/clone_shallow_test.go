package reaper_test

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// lentWorld has a shallow clone that lasts for a day, and that alone needs its snapshot.
type lentWorld struct {
	*guardWorld
	clone, snapshot string
}

func newLentWorld(t *testing.T) *lentWorld {
	w := &lentWorld{guardWorld: snapshotWorld(t, "plain")}
	w.mustPass()
	w.clone, w.snapshot = path.Join(w.db, "old"), w.snapshots()[0]
	what := reaper.Cloning{Restoring: reaper.Restoring{At: w.clock.Now()}, Kind: snapshot.ShallowClone, Until: w.clock.Now().Add(journal.Day)}
	crashMust(t, faultsErr(w.r.Clone(t.Context(), crashRequest, w.dir, w.clone, what)))
	w.mustPass()
	return w
}

func (w *lentWorld) move(name string) {
	to := path.Join(w.root, name)
	crashMust(w.t, errors.Join(os.MkdirAll(path.Dir(to), 0o755), os.Rename(w.clone, to)))
	w.clone = to
}

func (w *lentWorld) delete() {
	crashMust(w.t, faultsErr(w.r.DeleteTable(context.Background(), crashRequest, w.clone)))
	w.mustPass()
}

func (w *lentWorld) recall() {
	crashMust(w.t, faultsErr(w.r.RecallTable(context.Background(), crashRequest, w.inTrash()[0], w.clone, false)))
}

// want checks whether the snapshot is still there, and whether the clone still points to it.
func (w *lentWorld) want(when string, kept, points bool) {
	w.t.Helper()
	names, _ := filepath.Glob(path.Join(w.clone, carbon.SegmentsDir, "*.segment")) // The pattern is sound.
	pointing := slices.ContainsFunc(names, func(name string) bool {
		data, err := os.ReadFile(name)
		crashMust(w.t, err)
		return strings.Contains(string(data), w.snapshot)
	})
	if has := slices.Contains(w.snapshots(), w.snapshot); has != kept || pointing != points {
		w.t.Fatalf("%s, the snapshot is kept: %v, want %v; the clone points to it: %v, want %v", when, has, kept, pointing, points)
	}
}

func TestAShallowCloneKeepsItsSnapshotWhereverItIs(t *testing.T) {
	t.Parallel()
	for name, story := range map[string]func(*lentWorld){
		"renamed":              func(w *lentWorld) { w.move("sales/older") },
		"in another database":  func(w *lentWorld) { w.move("scratch/old") },
		"deleted and recalled": func(w *lentWorld) { w.delete(); w.recall() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newLentWorld(t)
			story(w)
			w.mustPass()
			w.want("before its time", true, true)
			w.clock.Advance(journal.Day)
			w.mustPass()
			w.want("after its time", false, false)
			if !slices.ContainsFunc(w.findings(), func(f snapshot.Finding) bool { return strings.Contains(f.Remedy, "it is a shallow clone") }) {
				t.Errorf("check finds %+v", w.findings())
			}
		})
	}
}

func (w *lentWorld) findings() []snapshot.Finding {
	table, err := w.w.Reread(w.clone)
	crashMust(w.t, err)
	return w.w.Survey(table, snapshot.ForDisplay).Check()
}

func TestAShallowCloneExpiresInTheTrashToo(t *testing.T) {
	w := newLentWorld(t)
	w.delete()
	w.clock.Advance(journal.Day)
	w.mustPass()
	w.recall()
	w.want("after its time", false, false)
}

func TestAShallowCloneThatIsPurgedGivesUpItsSnapshot(t *testing.T) {
	w := newLentWorld(t)
	w.delete()
	crashMust(t, faultsErr(w.r.PurgeTable(t.Context(), crashRequest, w.inTrash()[0])))
	w.mustPass()
	w.want("after the purge", false, false)
}

func TestAWrongClockEndsNoLoan(t *testing.T) {
	w := newLentWorld(t)
	w.move("sales/.carbonfs/_temporary/clone-old/table") // It is about to appear.
	w.opts.Now = func() time.Time { return w.clock.Now().Add(2 * journal.Day) }
	w.restart()
	if _, err := w.r.ReapGuard(t.Context(), crashRequest, w.root, nil); err == nil || !strings.Contains(err.Error(), "clock") {
		t.Errorf("got the error %v, want one about the clock", err)
	}
	w.want("by a wrong clock", true, true)
}

func TestAShallowCloneExpiresOnlyUnderItsLocks(t *testing.T) {
	w := newLentWorld(t)
	like, err := w.store.Stat(w.clone)
	crashMust(t, err)
	lock, err := w.st.Store.TryLock(path.Join(w.clone, carbon.LockDir, carbon.CompactionLock), like)
	crashMust(t, err)
	w.clock.Advance(journal.Day)
	if err := w.pass(); !errors.Is(err, reaper.ErrBusy) {
		t.Errorf("got the error %v, want a busy lock", err)
	}
	w.want("during a compaction", true, true)
	crashMust(t, lock.Close())
	w.mustPass()
	w.want("after it", false, false)
}

func TestAReadOnlyShallowCloneLosesItsSnapshotAndIsNotWrittenTo(t *testing.T) {
	w := newLentWorld(t)
	w.write(path.Join(w.clone, journal.PolicyPath), []byte("lock-type=zookeeper\n"))
	w.clock.Advance(journal.Day)
	w.mustPass()
	w.want("after its time", false, true)
}

func TestAShallowCloneThatCannotBeFoundKeepsItsSnapshotForAnotherDay(t *testing.T) {
	t.Parallel()
	for name, isMended := range map[string]bool{"found again": true, "never found": false} {
		t.Run(name, func(t *testing.T) {
			w := newLentWorld(t)
			w.move("scratch/old")
			failingPass := func() {
				w.clock.Advance(journal.Day)
				w.restart()
				w.st.Inject(failing("List", "/scratch"))
				if err := w.pass(); err == nil {
					t.Fatal("the pass does not fail")
				}
			}
			failingPass()
			w.want("at its time", true, true)
			if isMended {
				w.mustPass()
			} else {
				failingPass()
			}
			w.want("in the end", false, !isMended)
		})
	}
}

func TestAShallowCloneInATrashThatCannotBeListedKeepsItsSnapshot(t *testing.T) {
	w := newLentWorld(t)
	crashMust(t, faultsErr(w.r.DeleteTable(t.Context(), crashRequest, w.clone)))
	w.passFailing("List", path.Dir(w.inTrash()[0].Dir))
	w.mustPass()
	w.recall()
	w.want("before its time", true, true)
}

func TestAShallowCloneThatIsUnreadAtItsTimeStillExpires(t *testing.T) {
	w := newLentWorld(t)
	w.clock.Advance(journal.Day)
	w.passFailing("ReadFile", path.Join(w.clone, carbon.StatusFile))
	w.mustPass()
	w.want("after its time", false, false)
}
