package reaper_test

import (
	"context"
	"errors"
	"os"
	"path"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

// In these stories the guard fails once to read one of its own files, or one that it keeps.

// eachReadOf plays a story afresh for each time that it reads a file of this name after calling arm, and fails that one read.
func eachReadOf(t *testing.T, layout, name string, story func(w *guardWorld, arm func())) {
	t.Parallel()
	image := guardImage(t, guardLayout(layout))
	for _, keeper := range guardKeepers {
		for nth, reached := 1, true; reached; nth += crashStride() {
			w := guardNewWorld(t, storetest.MemoryDir(t), image, guardLayout(layout), keeper)
			w.mustPass()
			reads := 0
			story(w, func() {
				w.restart()
				w.st.FailNth(nth, func(c storetest.Call) bool {
					matches := c.Op == "ReadFile" && strings.HasSuffix(c.Name, "/"+name)
					if matches {
						reads++
					}
					return matches
				}, storetest.Fault{})
			})
			if reached = reads >= nth; reads == 0 {
				t.Fatalf("with %s, %s is never read", keeper, name)
			}
		}
	}
}

// recallDespite recalls the table, with a second try if the failure has stopped the first.
func (w *guardWorld) recallDespite(arm func()) {
	arm()
	_ = w.recallTable()
	if w.restart(); !crashExists(w.dir) {
		crashMust(w.t, w.recallTable())
	}
	w.mustPass()
}

func TestADroppedTableWhoseRecordIsUnreadKeepsItsFiles(t *testing.T) {
	eachReadOf(t, "plain", "record", func(w *guardWorld, arm func()) {
		rows := w.rows()
		w.dropTable()
		arm()
		_ = w.pass()
		w.mustPass()
		crashMust(t, w.recallTable())
		w.wantRows("after the recall", rows)
	})
}

func TestARecalledTableLeavesNoIndexBehindWhoseRecordIsUnread(t *testing.T) {
	eachReadOf(t, "secondary", "record", func(w *guardWorld, arm func()) {
		guardDropped(w)
		if w.recallDespite(arm); !crashExists(w.dir + crashIndexSuffix) {
			t.Fatal("the index has not come back")
		}
	})
}

func TestARecalledTableWhoseHistoryIsUnreadHasNoEntryTwice(t *testing.T) {
	eachReadOf(t, "plain", carbon.HistoryFile, func(w *guardWorld, arm func()) {
		guardDropped(w)
		w.recallDespite(arm)
		w.checkHistory()
		w.wantTrash("after the recall", "0", "1", "2", "3")
	})
}

func TestATableWhoseLostJournalIsUnreadKeepsItsHold(t *testing.T) {
	eachReadOf(t, "plain", journal.Path, func(w *guardWorld, arm func()) {
		crashMust(t, faultsErr(w.r.Hold(context.Background(), crashRequest, w.dir, nil, time.Time{}, "audit")))
		w.mustPass()
		w.remove(path.Join(w.dir, journal.Path))
		_ = w.pass() // It reports the loss.
		w.deleteSegment("4")
		w.clock.Advance(2 * time.Hour)
		arm()
		_ = w.pass()
		if e := w.open(w.dir).entry("4"); !e.visible() || !crashExists(path.Join(w.dir, "Fact/Part0/Segment_4")) {
			t.Fatal("a segment of a held table is deleted")
		}
	})
}

// passFailing makes a pass in a new process, in which every call of a kind whose name ends so fails.
func (w *guardWorld) passFailing(op, suffix string) {
	w.restart()
	w.st.Inject(failing(op, suffix))
	_ = w.pass() // It may report the failure, or get by.
	w.restart()
}

func TestARecordThatIsUnreadInTwoSweepsKeepsItsSnapshot(t *testing.T) {
	w := snapshotWorld(t, "plain")
	w.mustPass()
	w.load([]string{"a"}, false)
	rows, written := w.rows(), false
	// The sweep writes the record, and fails to read it back.
	w.st.Inject(func(c storetest.Call) *storetest.Fault {
		if c.Op == "Replace" && strings.HasSuffix(c.To, "/record") {
			written = true
		} else if strings.HasSuffix(c.Name, "/record") && c.Op == "ReadFile" && written {
			return &storetest.Fault{}
		}
		return nil
	})
	_, _ = w.r.ReapGuard(t.Context(), crashRequest, w.root, nil) // It may report the failure.
	w.dropTable()
	w.passFailing("ReadFile", "/record")
	w.mustPass()
	crashMust(t, w.recallTable())
	w.wantRows("after the recall", rows)
	w.drain()
}

func TestADroppedTableWhosePolicyIsUnreadKeepsItsRetention(t *testing.T) {
	eachReadOf(t, "plain", "sales/"+journal.PolicyPath, func(w *guardWorld, arm func()) {
		w.setPolicy(w.db, "table-retention=30d\n")
		w.dropTable()
		arm()
		_, _ = w.r.ReapGuard(context.Background(), crashRequest, w.root, nil) // It may report the failure.
		w.mustPass()
		w.setPolicy(w.db, "table-retention=1d\n")
		if d := w.vanished(); d.Deadline.Sub(d.Manifest.At) != 30*journal.Day {
			t.Fatalf("the table is kept for %v, want 30 days", d.Deadline.Sub(d.Manifest.At))
		}
	})
}

func TestAPauseThatIsUnreadOnceStillOutlivesADrop(t *testing.T) {
	eachReadOf(t, "plain", "st2/"+journal.PolicyPath, func(w *guardWorld, arm func()) {
		w.setPolicy(w.dir, "paused=true\n")
		arm()
		_, _ = w.r.ReapGuard(context.Background(), crashRequest, w.root, nil) // It may report the failure.
		w.mustPass()
		w.dropTable()
		if w.mustPass(); !w.vanished().Settings.Paused {
			t.Fatal("the vanished table is not paused")
		}
	})
}

func TestADeletedTableWhoseManifestIsUnreadKeepsItsHoldInTheGuard(t *testing.T) {
	eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
		crashMust(t, faultsErr(w.r.DeleteTable(t.Context(), crashRequest, w.dir)))
		crashMust(t, faultsErr(w.r.HoldTable(t.Context(), crashRequest, w.inTrash()[0], time.Time{}, "audit")))
		w.mustPass()
		w.write(path.Join(w.root, "notes.txt"), nil) // With snapshots, only a change makes a sweep look.
		w.passFailing("ReadFile", "/"+journal.ManifestFile)
		w.remove(w.db)
		if w.mustPass(); !w.vanished().Endless() {
			t.Fatal("after DROP DATABASE, the table is not held")
		}
	})
}

func TestAVanishedTableAndItsIndexShareAHoldThoughOneIsUnread(t *testing.T) {
	for name, unread := range map[string]func(table, index *snapshot.Guarded) string{
		"the table's record": func(table, _ *snapshot.Guarded) string { return table.RecordFile() },
		"the table's schema": func(table, _ *snapshot.Guarded) string { return path.Join(table.Copy(), carbon.SchemaFile) },
		"the index's schema": func(_, index *snapshot.Guarded) string { return path.Join(index.Copy(), carbon.SchemaFile) },
	} {
		t.Run(name, func(t *testing.T) {
			eachGuard(t, "secondary", func(t *testing.T, w *guardWorld) {
				w.dropTable()
				w.mustPass()
				d := w.vanished()
				crashMust(t, faultsErr(w.r.HoldTable(t.Context(), crashRequest, d, time.Time{}, "audit")))
				w.clock.Advance(8 * journal.Day)
				w.passFailing("ReadFile", unread(d.Vanished.Tables[0], d.Vanished.Tables[1]))
				if len(w.vanished().Vanished.Tables) != 2 {
					t.Fatal("the index of a held table is deleted")
				}
			})
		})
	}
}

func TestAVanishedTableStaysForTheHoldOnAnIndexWhoseRecordIsUnread(t *testing.T) {
	eachGuard(t, "secondary", func(t *testing.T, w *guardWorld) {
		crashMust(t, faultsErr(w.r.Hold(t.Context(), crashRequest, w.dir+crashIndexSuffix, nil, time.Time{}, "audit")))
		w.mustPass()
		w.dropTable()
		w.mustPass()
		w.clock.Advance(8 * journal.Day)
		w.mustPass()
		w.passFailing("ReadFile", w.vanished().Vanished.Tables[1].RecordFile())
		if len(w.vanished().Vanished.Tables) != 2 {
			t.Fatal("a held table is deleted")
		}
	})
}

func TestAJournalThatHasJustBeenLostIsNotReplacedAfterAFailedRead(t *testing.T) {
	for _, name := range []string{"record", "st2/" + journal.PolicyPath} {
		t.Run(path.Base(name), func(t *testing.T) {
			eachReadOf(t, "plain", name, func(w *guardWorld, arm func()) {
				crashMust(t, faultsErr(w.r.Hold(context.Background(), crashRequest, w.dir, nil, time.Time{}, "audit")))
				w.mustPass()
				w.remove(path.Join(w.dir, journal.Path))
				w.deleteSegment("4")
				w.clock.Advance(2 * time.Hour)
				arm()
				for range 2 {
					_, _ = w.r.Reap(context.Background(), crashRequest, w.dir) // It reports the loss, or the failure.
				}
				if !crashExists(path.Join(w.dir, "Fact/Part0/Segment_4")) {
					t.Fatal("a segment of a held table is deleted")
				}
			})
		})
	}
}

func TestWhatAHoldNeedsStaysMarkedWhileTheRecordIsUnread(t *testing.T) {
	eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
		w.holdCleanedSource()
		w.passFailing("ReadFile", "/record")
		if w.clean(); !crashExists(path.Join(w.dir, "Fact/Part0/Segment_0.1")) {
			t.Fatal("CLEAN FILES has deleted a segment that a hold needs")
		}
	})
}

// holdCleanedSource holds segment 0, which only the guard has. Its recall needs 0.1, which is in the trash.
func (w *guardWorld) holdCleanedSource() {
	w.clean()
	w.mustPass()
	crashMust(w.t, w.hold("0"))
	w.compact([]string{"0.1", "4"})
	w.mustPass()
}

func TestATableThatIsBackKeepsWhatItsHoldNeedsUntilTheGuardKnowsIt(t *testing.T) {
	for name, leave := range map[string]func(w *guardWorld, away string){
		"moved back": func(w *guardWorld, away string) {
			crashMust(w.t, os.Rename(w.dir, away))
			w.mustPass()
		},
		"replaced by a copy": func(w *guardWorld, away string) {
			crashMust(w.t, os.CopyFS(away, os.DirFS(w.dir)))
			w.dropTable()
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachGuard(t, "plain", func(t *testing.T, w *guardWorld) {
				w.holdCleanedSource()
				rows, away := w.rows(), path.Join(w.root, ".Trash")
				leave(w, away)
				w.clock.Advance(journal.Day)
				crashMust(t, os.Rename(away, w.dir))
				w.passFailing("Stat", journal.GuardDir)
				w.mustPass()
				crashMust(t, w.recall("0"))
				w.wantRows("after the recall", rows)
			})
		})
	}
}

func TestARecallGivesNoOldPolicyToANewDatabaseThatItFailsToSee(t *testing.T) {
	t.Parallel()
	layout := guardLayout("plain")
	image := guardImage(t, layout)
	for nth := 1; nth <= 3; nth++ {
		w := guardNewWorld(t, storetest.MemoryDir(t), image, layout, "links")
		w.setPolicy(w.root, "guard=true\nretention=30d\n")
		w.setPolicy(w.db, "retention=2h\n")
		w.mustPass()
		w.remove(w.db)
		w.mustPass()
		crashMust(t, os.Mkdir(w.db, 0o755))
		// Once the table has been copied, one look at the database fails.
		isCopied := false
		w.recallDespite(func() {
			w.st.FailNth(nth, func(c storetest.Call) bool {
				isCopied = isCopied || c.Mutates() && strings.Contains(c.Name, "/staging-table/")
				return isCopied && c.Op == "Stat" && c.Name == w.db
			}, storetest.Fault{})
		})
		w.wantSetting(w.db, journal.Retention, "30d")
	}
}

func TestARetentionThatOnlyTheGuardHasIsNotTakenForNone(t *testing.T) {
	eachGuard(t, "plain", func(_ *testing.T, w *guardWorld) {
		w.setPolicy(w.db, "retention=30d\n")
		w.mustPass()
		w.remove(path.Join(w.db, journal.PolicyPath))
		w.clock.Advance(2 * time.Hour)
		w.passFailing("Stat", "/record")
		w.wantTrash("after the pass", "0", "1", "2", "3")
	})
}

func TestARecallWaitsUntilTheIndexCanBeRead(t *testing.T) {
	eachGuard(t, "secondary", func(t *testing.T, w *guardWorld) {
		guardDropped(w)
		record := w.vanished().Vanished.Tables[1].RecordFile()
		w.restart()
		w.st.Inject(failing("ReadFile", record))
		if w.recallTable() == nil || crashExists(w.dir) {
			t.Fatal("the table is recalled without its index")
		}
	})
}

func TestATableIsNotClonedWhileItsMetadataCannotBeRead(t *testing.T) {
	eachGuard(t, "partitioned", func(t *testing.T, w *guardWorld) {
		for name, op := range map[string]string{carbon.SchemaFile: "Stat", journal.Path: "ReadFile", journal.PolicyPath: "ReadFile"} {
			w.restart()
			w.st.Inject(failing(op, path.Join(w.dir, name)))
			_, err := w.r.Clone(t.Context(), crashRequest, w.dir, w.dir+"_old", reaper.Cloning{Restoring: reaper.Restoring{At: w.clock.Now()}})
			if !errors.Is(err, syscall.EIO) || strings.Count(err.Error(), "sales/t: ") != 1 || crashExists(w.dir+"_old") {
				t.Errorf("with %s unread, the clone gives %v", name, err)
			}
		}
	})
}
