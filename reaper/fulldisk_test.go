package reaper_test

import (
	"errors"
	"fmt"
	"os"
	"path"
	"syscall"
	"testing"

	"carbonfs/snapshot/journal"
)

// eachFullDisk plays a story on a disk that fill leaves without bytes, and on one that it leaves without inodes.
func eachFullDisk(t *testing.T, story func(t *testing.T, w *guardWorld, fill func())) {
	t.Parallel()
	layout := guardLayout("plain")
	for name, size := range map[string]int{"no bytes": 4096, "no inodes": 0} {
		t.Run(name, func(t *testing.T) {
			top, fillers := t.TempDir(), 0
			mountDisk(t, top, fmt.Sprintf("size=2m,nr_inodes=%d", 400+size))
			story(t, guardNewWorld(t, top+"/store", guardImage(t, layout), layout, "links"), func() {
				var err error
				for ; err == nil; fillers++ {
					err = os.WriteFile(fmt.Sprint(top, "/", fillers), make([]byte, size), 0o644)
				}
				if !errors.Is(err, syscall.ENOSPC) {
					t.Fatal(err)
				}
			})
		})
	}
}

func TestADroppedTableIsFreedOnAFullDisk(t *testing.T) {
	for name, free := range map[string]func(w *guardWorld, fill func()){
		"by a purge": func(w *guardWorld, _ func()) {
			crashMust(w.t, faultsErr(w.r.UpdateGuard(t.Context(), crashRequest, w.dir)))
			crashMust(w.t, faultsErr(w.r.PurgeTable(t.Context(), crashRequest, w.vanished())))
		},
		"by a purge, after the reserve was used up": func(w *guardWorld, fill func()) {
			w.remove(path.Join(w.root, journal.Dir, "reserve"), path.Join(w.root, journal.Dir, "spare"))
			fill()
			crashMust(w.t, faultsErr(w.r.UpdateGuard(t.Context(), crashRequest, w.dir)))
			fill()
			crashMust(w.t, faultsErr(w.r.PurgeTable(t.Context(), crashRequest, w.vanished())))
		},
		"at its deadline": func(w *guardWorld, fill func()) {
			w.mustPass()
			fill()
			w.clock.Advance(8 * journal.Day)
			w.mustPass()
		},
		"by guard=false": func(w *guardWorld, _ func()) { crashMust(w.t, w.setGuard(w.root, "false")) },
	} {
		t.Run(name, func(t *testing.T) {
			eachFullDisk(t, func(_ *testing.T, w *guardWorld, fill func()) {
				w.mustPass()
				w.dropTable()
				fill()
				free(w, fill)
				w.wantNoExtraSpace("afterwards")
			})
		})
	}
}

func TestSegmentsAndTablesAreReapedOnAFullDisk(t *testing.T) {
	eachFullDisk(t, func(t *testing.T, w *guardWorld, fill func()) {
		w.mustPass()
		// No carbonfs has changed such a table yet, so its own files are all still to be made.
		w.setPolicy(w.root, "guard=false\n")
		w.mustPass()
		w.remove(path.Join(w.dir, journal.Dir), path.Join(w.dir, "LockFiles/clean_files.lock"), path.Join(w.dir, "LockFiles/delete_segment.lock"))
		fill()
		w.clock.Advance(journal.Day)
		w.mustPass()
		w.wantTrash("after the pass")

		crashMust(t, faultsErr(w.r.DeleteTable(t.Context(), crashRequest, w.dir)))
		fill()
		w.clock.Advance(8 * journal.Day)
		w.mustPass()
		if left := w.inTrash(); len(left) > 0 {
			t.Errorf("%s is still in the trash", left[0].Name)
		}
	})
}

func TestWhatOnlyTheGuardHasIsReapedOnAFullDisk(t *testing.T) {
	eachFullDisk(t, func(_ *testing.T, w *guardWorld, fill func()) {
		w.mustPass()
		guardCleaned(w)
		fill()
		w.clock.Advance(journal.Day)
		w.mustPass()
		w.wantTrash("after the pass")
		w.wantNoExtraSpace("after the pass")
	})
}
