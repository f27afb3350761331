package reaper_test

import (
	"os"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

// These stories have a pass come at a bad moment.

// passBefore has another process make a pass ahead of the first call that match accepts.
func (w *guardWorld) passBefore(match func(storetest.Call) bool) {
	var done atomic.Bool
	w.st.Inject(func(c storetest.Call) *storetest.Fault {
		if match(c) && !done.Swap(true) {
			w.skewedPass(0)
		}
		return nil
	})
}

func TestAPassDuringARestoreLeavesNoParkedFileLost(t *testing.T) {
	eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
		versions := w.versions()
		crashMust(t, w.recall("0"))
		w.mustPass()
		w.passBefore(func(c storetest.Call) bool { return c.Op == "Replace" && c.To == path.Join(w.dir, crashStatusFile) })
		crashMust(t, w.restore(versions[len(versions)-1].Version))
		w.mustPass()
		w.dropTable()
		w.mustPass()
		crashMust(t, w.recallTable())
		w.mustPass()
		w.check(false)
	})
}

func TestAPassDoesNotFailARepairWhoseFilesAreAllBack(t *testing.T) {
	eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
		rows := w.rows()
		w.remove(path.Join(w.dir, "Metadata/segments", w.open(w.dir).entry("0.1")["segmentFile"]))
		w.skewedPass(0)
		w.passBefore(func(c storetest.Call) bool { return c.Op == "Sync" && strings.HasSuffix(c.Name, "/staging") })
		crashMust(t, faultsErr(w.r.Repair(t.Context(), crashRequest, w.dir)))
		w.wantRows("after the repair", rows)
	})
}

func TestTheFirstPassOverATableThatIsBackKnowsItsHolds(t *testing.T) {
	eachGuard(t, "nested", func(t *testing.T, w *guardWorld) {
		w.load([]string{"a"}, false)
		first := w.load([]string{"b"}, false).id()
		merged := w.compact([]string{first, w.load([]string{"c"}, false).id()}).id()
		w.load([]string{"d"}, false)
		w.mustPass()
		w.clean()
		w.mustPass()
		crashMust(t, w.hold(first))
		w.compact([]string{merged, w.load([]string{"e"}, false).id()})
		w.mustPass()
		rows, away := w.rows(), path.Join(w.root, ".Trash")
		crashMust(t, os.Rename(w.dir, away))
		w.mustPass()
		w.clock.Advance(journal.Day)
		crashMust(t, os.Rename(away, w.dir))
		w.mustPass()
		crashMust(t, w.recall(first))
		w.wantRows("after the recall", rows)
	})
}

func TestABackupWithAllFilesDoesNotStandInForALaterTable(t *testing.T) {
	for name, story := range map[string]func(w *guardWorld, copyBack func()){
		"it has retired what was live": func(w *guardWorld, copyBack func()) {
			w.dropTable()
			w.mustPass()
			copyBack()
			w.deleteSegment("0.1")
		},
		"a pass had met the drop halfway": func(w *guardWorld, copyBack func()) {
			id := w.load([]string{"a"}, false).id()
			w.mustPass()
			w.remove(path.Join(w.dir, "Fact/Part0/Segment_"+id), path.Join(w.dir, "Metadata/segments"), path.Join(w.dir, journal.Dir))
			w.skewedPass(0)
			w.dropTable()
			copyBack()
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
				backup := path.Join(w.root, ".backup")
				crashMust(t, os.CopyFS(backup, os.DirFS(w.dir)))
				story(w, func() { crashMust(t, os.Rename(backup, w.dir)) })
				w.mustPass()
				w.vanished()
			})
		})
	}
}

func TestAParkedMetadataFolderHidesNoLossFromAPass(t *testing.T) {
	eachGuard(t, "partitioned", func(t *testing.T, w *guardWorld) {
		id := w.load([]string{"a", "b", "c"}, false).id()
		w.mustPass()
		rows, versions := w.rows(), w.versions()
		w.deleteRow(id, "a", false)
		w.mustPass()
		crashMust(t, w.restore(versions[len(versions)-1].Version)) // That parks a tableupdatestatus.
		w.deleteSegment(id)
		w.mustPass()
		var doomed []string
		w.cleanBy(func(t *crashTable, e crashEntry) { doomed = append(doomed, w.toErase(t, e)...) })
		w.mustPass()
		for _, name := range doomed {
			if crashExists(name) {
				w.remove(name)
			}
		}
		w.mustPass()
		crashMust(t, w.recall(id))
		w.wantRows("after the recall", rows)
	})
}

func TestARecallThatCrashesLeavesNoCopyOfTheTableWithoutItsIndex(t *testing.T) {
	eachGuard(t, "secondary", func(t *testing.T, w *guardWorld) {
		guardDropped(w)
		w.restart()
		w.st.FailNth(2, func(c storetest.Call) bool { return strings.HasSuffix(c.To, snapshot.ClaimedSuffix) }, storetest.Fault{Crash: true})
		if w.recallTable() == nil {
			t.Fatal("the recall does not crash")
		}
		w.restart()
		for _, d := range w.inTrash() {
			if d.IsNamed(w.layout.table) && len(d.Manifest.Indexes) == 0 {
				t.Errorf("%s is in the trash without its index", d.Home)
			}
		}
	})
}

func TestReapedFilesLeaveTheGuardThoughTheFirstTryFails(t *testing.T) {
	t.Parallel()
	w := guardNewWorld(t, storetest.MemoryDir(t), guardImage(t, guardLayout("plain")), guardLayout("plain"), "links")
	w.mustPass()
	w.clock.Advance(2 * time.Hour)
	w.st.FailNth(1, func(c storetest.Call) bool {
		return c.Op == "Remove" && strings.Contains(c.Name, journal.GuardDir) && strings.HasSuffix(c.Name, ".segment")
	}, storetest.Fault{ForGood: true})
	if w.pass() == nil {
		t.Fatal("the pass does not fail")
	}
	w.mustPass()
	w.wantNoExtraSpace("after the next pass")
}
