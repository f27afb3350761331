package reaper_test

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/snapshot/journal"
	"carbonfs/store"
	"carbonfs/store/storetest"
)

func TestGuardKeepsACleanedSegmentUntilItsOwnDeadline(t *testing.T) {
	eachGuard(t, "plain", func(_ *testing.T, w *guardWorld) {
		deadline := w.whole().Named("0").Deadline
		w.clean()
		w.clock.Advance(deadline.Sub(w.clock.Now()) - time.Second)
		w.mustPass()
		w.wantTrash("a second before the deadline", "0", "1", "2", "3")
		w.clock.Advance(time.Second)
		w.mustPass()
		w.wantTrash("at the deadline")
		w.wantNoExtraSpace("at the deadline")
	})
}

// The reaper cannot see the hold on a cleaned segment, and reaps the merged segment that its recall needs.
func TestGuardKeepsWhatTheHoldOnACleanedSegmentNeeds(t *testing.T) {
	eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
		rows := w.rows()
		w.clean()
		w.mustPass()
		crashMust(t, w.hold("0"))
		w.compact([]string{"0.1", "4"})
		w.mustPass()
		if err := w.purge("0.1"); err == nil || !strings.Contains(err.Error(), "the hold on 0") {
			t.Errorf("the purge of 0.1 gives %v", err)
		}
		w.clock.Advance(journal.Day)
		w.mustPass()
		w.mustPass()
		crashMust(t, w.recall("0"))
		w.wantRows("after the recall", rows)
		w.drain()
	})
}

// openLooKeng's INSERT OVERWRITE deletes the old folders itself, and leaves their entries.
func TestGuardKeepsWhatAnOverwriteDeletesAtOnce(t *testing.T) {
	eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
		rows, all := w.rows(), w.versions()
		old, err := filepath.Glob(w.dir + "/Fact/Part0/*")
		crashMust(t, err)
		w.load([]string{"a"}, true)
		w.remove(old...)
		w.mustPass()
		w.clock.Advance(10 * time.Minute)
		w.mustPass()
		crashMust(t, w.restore(all[len(all)-1].Version))
		// The test's reader would miss the files of the compacted segments, which stay in the guard.
		crashMust(t, w.recall("0"))
		w.wantRows("after the restore", rows)
		w.drain()
	})
}

func TestRestoringTheCurrentVersionPutsBackALostTablestatus(t *testing.T) {
	eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
		rows := w.rows()
		w.remove(path.Join(w.dir, crashStatusFile))
		w.restart()
		crashMust(t, faultsErr(w.r.UpdateGuard(context.Background(), crashRequest, w.dir)))
		all := w.versions()
		crashMust(t, w.restore(all[len(all)-1].Version))
		w.wantRows("after the restore", rows)
		w.wantTrash("after the restore", "0", "1", "2", "3")
	})
}

func TestReapingKeepsTheRecordOfAVersionThatTheGuardHas(t *testing.T) {
	eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
		crashMust(t, w.hold("0"))
		doomed := w.load([]string{"a"}, false)
		w.deleteSegment(doomed.id())
		w.mustPass()
		first := w.versions()[0]
		for _, id := range []string{"0", "1", "2", "3"} {
			w.commit(func(t *crashTable) {
				t.entry(id)["visibility"] = "false"
				w.erase(t, t.entry(id))
			})
		}
		w.clock.Advance(2 * time.Hour)
		w.mustPass()
		w.mustPass()
		if now := w.versions()[0]; now.Version != first.Version || !now.Restorable {
			t.Fatalf("the oldest version is %+v, and was %+v", now, first)
		}
	})
}

func TestAVanishedTableCannotBeChangedWhereItIs(t *testing.T) {
	t.Parallel()
	layout := guardLayout("plain")
	w := guardNewWorld(t, storetest.MemoryDir(t), guardImage(t, layout), layout, "links")
	w.mustPass()
	w.dropTable()
	w.mustPass()
	if _, err := w.r.Delete(context.Background(), crashRequest, w.inTrash()[0].Dir, []string{"4"}); err == nil || !strings.Contains(err.Error(), "recall the table first") {
		t.Errorf("got %v", err)
	}
}

func TestGuardTellsANewTableFromTheOneThatHadItsFolder(t *testing.T) {
	eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
		rows, other := w.rows(), path.Join(storetest.Unpack(t, "04-deleted"), "store/sales/t")
		// The folder stays, as if the new one had been given the same inode.
		inside, err := filepath.Glob(w.dir + "/*")
		w.remove(inside...)
		crashMust(t, errors.Join(err, os.CopyFS(w.dir, os.DirFS(other))))
		w.mustPass()
		if err := w.recallTable(); err == nil || !strings.Contains(err.Error(), "is taken") {
			t.Fatalf("a recall onto the new table gives %v", err)
		}
		old := w.inTrash()[0]
		w.dir += "_old"
		crashMust(t, faultsErr(w.r.RecallTable(context.Background(), crashRequest, old, w.dir, false)))
		w.wantRows("under another name", rows)
	})
}

func TestAVanishedTableKeepsTheRetentionOfAPolicyThatVanishedToo(t *testing.T) {
	eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
		w.write(path.Join(w.db, journal.PolicyPath), []byte("table-retention=30d\n"))
		w.load([]string{"a"}, false)
		w.mustPass()
		w.remove(w.db)
		w.mustPass()
		w.clock.Advance(29 * journal.Day)
		w.mustPass()
		if len(w.inTrash()) != 1 {
			t.Fatal("the table has gone before its time")
		}
		w.clock.Advance(2 * journal.Day)
		w.mustPass()
		w.wantNoExtraSpace("after 30 days")
	})
}

func TestADamagedRecordReleasesNothingAndStopsNoOtherTable(t *testing.T) {
	eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
		w.clean()
		w.mustPass()
		records, err := filepath.Glob(path.Join(w.root, journal.GuardDir, "tables/*/record"))
		crashMust(t, err)
		sound, err := os.ReadFile(records[0])
		crashMust(t, err)
		w.write(records[0], []byte(`{"carbonfs-guard-table":3}`))
		kept := w.onlyInGuard()
		crashMust(t, os.CopyFS(w.db+"/other", os.DirFS(path.Join(storetest.Unpack(t, "04-deleted"), "store/sales/t"))))
		for range 3 {
			w.clock.Advance(30 * journal.Day)
			if err := w.pass(); err == nil || !strings.Contains(err.Error(), "newer carbonfs") {
				t.Fatalf("the pass gives %v", err)
			}
		}
		now := w.onlyInGuard()
		if i := slices.IndexFunc(kept, func(name string) bool { return !slices.Contains(now, name) }); i >= 0 {
			t.Fatalf("%s was released", kept[i])
		}
		if other, err := w.w.Guarded(w.db + "/other"); err != nil || other.GuardRecord == nil || other.Covered.IsZero() {
			t.Fatalf("the other table is not covered: %v", err)
		}
		w.write(records[0], sound)
		w.drain()
	})
}

// The links hold the space of what is reaped, so on a full disk they must go without a write.
func TestGuardGivesSpaceBackOnAFullDisk(t *testing.T) {
	t.Parallel()
	layout := guardLayout("plain")
	w := guardNewWorld(t, storetest.MemoryDir(t), guardImage(t, layout), layout, "links")
	w.mustPass()
	w.clock.Advance(2 * time.Hour)
	w.st.Inject(func(c storetest.Call) *storetest.Fault {
		if (c.Op == "Create" || c.Op == "Mkdir") && strings.Contains(c.Name, journal.GuardDir) {
			return &storetest.Fault{Err: syscall.ENOSPC}
		}
		return nil
	})
	if err := w.pass(); err == nil || !strings.Contains(err.Error(), "free some space") {
		t.Errorf("the pass gives %v", err)
	}
	w.wantTrash("after the pass")
	if extra := slices.DeleteFunc(w.onlyInGuard(), func(name string) bool { return !strings.Contains(name, "/Fact/") }); len(extra) > 0 {
		t.Errorf("the guard still has %q", extra)
	}
}

func TestARecallThatWasCutOffCopiesNothingTwice(t *testing.T) {
	eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
		rows := w.rows()
		w.dropTable()
		w.mustPass()
		copies := func() (n int) {
			for _, c := range w.st.Writes() {
				if c.Op == "Create" && strings.HasSuffix(c.Name, ".carbondata") && strings.Contains(c.Name, "staging") {
					n++
				}
			}
			return n
		}
		w.restart()
		w.st.FailNth(1, func(c storetest.Call) bool { return c.Op == "Create" && path.Base(c.Name) == journal.ManifestFile }, storetest.Fault{Crash: true})
		if err := w.recallTable(); err == nil || copies() == 0 || crashExists(w.dir) {
			t.Fatalf("the first recall gives %v after %d copies", err, copies())
		}
		w.restart()
		if crashMust(t, w.recallTable()); copies() > 0 {
			t.Errorf("the second recall copies %d files again", copies())
		}
		w.wantRows("after the second recall", rows)
	})
}

func TestGuardCostsFollowWhatChanged(t *testing.T) {
	t.Parallel()
	for _, keeper := range guardKeepers {
		t.Run(keeper, func(t *testing.T) {
			t.Parallel()
			var calls []int
			for _, segments := range []int{10, 100} {
				source := t.TempDir()
				crashMust(t, storetest.Synthetic{Live: segments, Retired: storetest.CorpusTime}.Write(source))
				w := guardNewWorld(t, storetest.MemoryDir(t), crashCopy(t, source), crashLayout{table: "t0"}, keeper)
				// A folder that has just changed is always looked at again.
				time.Sleep(1100 * time.Millisecond)
				w.mustPass()
				w.mustPass()
				if writes := w.st.Writes(); len(writes) > 0 {
					t.Fatalf("a pass with nothing to do writes %v", writes)
				}
				w.load([]string{"a"}, false)
				w.mustPass()
				calls = append(calls, len(slices.DeleteFunc(w.st.Calls(), func(c storetest.Call) bool {
					// The reaper itself reads each .segment file.
					return strings.HasSuffix(c.Name, ".segment") && c.Op == "ReadFile"
				})))
			}
			if calls[0] != calls[1] {
				t.Errorf("the pass after a load makes %d calls with 10 segments, and %d with 100", calls[0], calls[1])
			}
		})
	}
}

func TestAGuardThatIsOffIsNeverLookedAt(t *testing.T) {
	t.Parallel()
	layout := guardLayout("plain")
	w := guardNewWorld(t, storetest.MemoryDir(t), guardImage(t, layout), layout, "links")
	w.remove(path.Join(w.root, journal.PolicyPath))
	w.clock.Advance(2 * time.Hour)
	w.mustPass()
	w.wantTrash("after the pass")
	for _, c := range w.st.Calls() {
		if _, inside := store.Within(path.Join(w.root, journal.GuardDir), c.Name); inside {
			t.Errorf("the pass calls %v", c)
		}
	}
}

func TestAPurgeOfWhatOnlyTheGuardHasLeavesNoEntryBehind(t *testing.T) {
	t.Parallel()
	layout := guardLayout("plain")
	for op, fault := range map[string]storetest.Fault{"Create": {Err: syscall.ENOSPC}, "RemoveDir": {Effect: storetest.Whole}} {
		w := guardNewWorld(t, storetest.MemoryDir(t), guardImage(t, layout), layout, "links")
		w.mustPass()
		guardCleaned(w)
		w.st.Inject(func(c storetest.Call) *storetest.Fault {
			if c.Op == op && strings.Contains(c.Name, journal.GuardDir) && (path.Base(c.Name) == "record.next" || path.Base(c.Name) == "Segment_1") {
				return &fault
			}
			return nil
		})
		if err := w.purge("1"); err == nil || !strings.Contains(err.Error(), "stay claimed") {
			t.Errorf("with a failure of %s, the purge gives %v", op, err)
		}
		w.restart()
		w.mustPass()
		w.wantTrash("after a failure of "+op, "0!", "2!", "3!")
	}
}
