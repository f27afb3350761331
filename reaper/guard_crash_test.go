package reaper_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

// guardChange is a change that involves the guard, and is to be interrupted.
type guardChange struct {
	name, layout string
	// prepare starts from a covered store, unless it is nil. It returns the rows that the table is to have in the end.
	prepare func(w *guardWorld) []string
	run     func(w *guardWorld) error
	// isDone says that running it again would be refused. finish, if not nil, checks the result.
	isDone func(w *guardWorld) bool
	finish func(w *guardWorld)
}

func guardCleaned(w *guardWorld) []string {
	w.clean()
	w.mustPass()
	return w.rows()
}

func guardDropped(w *guardWorld) []string {
	rows := guardCleaned(w)
	w.remove(w.db)
	w.mustPass()
	return rows
}

func guardIsLive(id string) func(*guardWorld) bool {
	return func(w *guardWorld) bool { return w.open(w.dir).entry(id).live() }
}

var guardChanges = []guardChange{
	{name: "first pass", layout: "plain", run: (*guardWorld).pass},
	{name: "pass after a load", layout: "partitioned", run: (*guardWorld).pass, prepare: func(w *guardWorld) []string {
		w.load([]string{"a", "b"}, false)
		return w.rows()
	}},
	{name: "pass after a clean", layout: "secondary", run: (*guardWorld).pass,
		prepare: func(w *guardWorld) []string { w.clean(); return w.rows() },
		finish:  func(w *guardWorld) { crashMust(w.t, w.recall("0")) },
	},
	{name: "pass after a drop", layout: "secondary", run: (*guardWorld).pass,
		prepare: func(w *guardWorld) []string { defer w.dropTable(); return w.rows() },
		finish:  func(w *guardWorld) { crashMust(w.t, w.recallTable()) },
	},
	{name: "reap", layout: "plain", run: (*guardWorld).pass,
		prepare: func(w *guardWorld) []string { w.clock.Advance(2 * time.Hour); return w.rows() },
		finish:  func(w *guardWorld) { w.wantTrash("after the reap") },
	},
	{name: "release", layout: "partitioned", run: (*guardWorld).pass,
		prepare: func(w *guardWorld) []string { defer w.clock.Advance(2 * time.Hour); return guardCleaned(w) },
		finish:  func(w *guardWorld) { w.wantNoExtraSpace("after the deadline") },
	},
	{name: "recall a database", layout: "secondary", prepare: guardDropped, run: (*guardWorld).recallTable,
		isDone: func(w *guardWorld) bool { return crashExists(w.dir) },
		finish: func(w *guardWorld) { crashMust(w.t, w.recall("0")) },
	},
	{name: "expire a database", layout: "plain", run: (*guardWorld).pass,
		prepare: func(w *guardWorld) []string { guardDropped(w); w.clock.Advance(8 * journal.Day); return nil },
		finish:  func(w *guardWorld) { w.wantNoExtraSpace("after the deadline") },
	},
	{name: "undo a cleaned compaction", layout: "secondary", prepare: guardCleaned, isDone: guardIsLive("0"),
		run: func(w *guardWorld) error { return w.recall("0") },
	},
	{name: "recall a held segment", layout: "partitioned", isDone: guardIsLive("0.1"),
		prepare: func(w *guardWorld) []string {
			old := w.rows()
			w.deleteSegment("0.1")
			crashMust(w.t, w.hold("0.1"))
			w.mustPass()
			w.load([]string{"a", "b"}, true)
			w.clean()
			w.mustPass()
			w.clock.Advance(journal.Day)
			w.mustPass()
			lost := w.whole().Named("0.1")
			if lost == nil || lost.Hold == nil {
				w.t.Fatalf("the hold is lost:\n%s", w.whole().CountdownFile())
			}
			return slices.Sorted(slices.Values(append(guardRowsOf(old, "0.1"), "a", "b")))
		},
		run: func(w *guardWorld) error { return w.recall("0.1") },
	},
	{name: "restore past a clean", layout: "secondary", isDone: guardIsLive("0"),
		prepare: func(w *guardWorld) []string {
			w.load([]string{"a", "b"}, true)
			guardCleaned(w)
			return guardCorpusRows(w.versions()[0].Rows)
		},
		run: func(w *guardWorld) error {
			v, err := w.w.Versions(w.dir)
			if err != nil {
				return err
			}
			rows, err := v.Rows()
			if err != nil {
				return err
			}
			return w.restore(rows[0].Version)
		},
	},
	{name: "repair", layout: "plain",
		prepare: func(w *guardWorld) []string {
			rows := w.rows()
			w.remove(path.Join(w.dir, "Metadata/segments"), path.Join(w.dir, "Fact/Part0/Segment_4"))
			w.restart()
			crashMust(w.t, faultsErr(w.r.UpdateGuard(context.Background(), crashRequest, w.dir)))
			return rows
		},
		run: func(w *guardWorld) error { return faultsErr(w.r.Repair(context.Background(), crashRequest, w.dir)) },
		// The retired segments have lost their .segment files too, which the test's reader minds.
		finish: func(w *guardWorld) { crashMust(w.t, w.recall("0")) },
	},
	{name: "purge", layout: "plain", prepare: guardCleaned, run: func(w *guardWorld) error { return w.purge("1") },
		isDone: func(w *guardWorld) bool { return w.whole().Named("1") == nil },
		finish: func(w *guardWorld) { w.wantTrash("after the purge", "0!", "2!", "3!") },
	},
	{name: "turn off", layout: "plain", run: func(w *guardWorld) error { return w.setGuard(w.root, "false") },
		prepare: func(w *guardWorld) []string { guardDropped(w); return nil },
		finish: func(w *guardWorld) {
			if w.wantNoExtraSpace("with the guard off"); len(w.snapshots()) > 0 {
				w.t.Fatalf("with the guard off, the snapshots %q are left", w.snapshots())
			}
		},
	},
}

// guardRowsOf picks from rows those that the reader named after a segment's files.
func guardRowsOf(rows []string, id string) []string {
	return slices.DeleteFunc(slices.Clone(rows), func(row string) bool { return !strings.Contains(row, "-"+id+"-") })
}

// guardCorpusRows stands for so many rows of the corpus, which guardSameRows only counts.
func guardCorpusRows(count *int64) []string {
	return slices.Repeat([]string{".carbondata#"}, int(*count))
}

var guardFaults = []struct {
	name      string
	fault     storetest.Fault
	powerLoss bool
}{
	{"power loss", storetest.Fault{Crash: true}, true},
	{"power loss after", storetest.Fault{Crash: true, Effect: storetest.Whole}, true},
	{"kill halfway", storetest.Fault{Crash: true, Effect: storetest.Half}, false},
	{"full disk", storetest.Fault{Err: syscall.ENOSPC, ForGood: true}, false},
	{"lost reply", storetest.Fault{Effect: storetest.Whole}, false},
}

// A quick run tries about this many failures of each change. A soak run tries each of guardFaults at every write, and fails every read.
const guardSampled = 16

func TestGuardCrashAtEveryPoint(t *testing.T) {
	if testing.Short() {
		t.Skip("SKIPPED: -short leaves out the guard's failure points")
	}
	t.Parallel()
	for _, change := range guardChanges {
		for _, keeper := range guardKeepers {
			t.Run(change.name+"/"+keeper, func(t *testing.T) {
				t.Parallel()
				image, root := guardImage(t, guardLayout(change.layout)), storetest.MemoryDir(t)
				calls := change.try(t, root, image, keeper, func(*guardWorld) {}, func(*guardWorld) {})
				writes := len(slices.DeleteFunc(slices.Clone(calls), func(c storetest.Call) bool { return !c.Mutates() }))
				possible, tried := writes*len(guardFaults)+len(calls)-writes, 0
				if writes == 0 {
					t.Fatal("the change writes nothing")
				}
				random := rand.New(rand.NewPCG(*crashSeed, uint64(len(change.name))))
				attempt := func(name string, among int, arm, after func(*guardWorld)) {
					if crashSoak || random.IntN(2*among) < guardSampled {
						tried++
						change.try(guardReport{t, name}, root, image, keeper, arm, after)
					}
				}
				for n := 1; n <= writes; n++ {
					for _, f := range guardFaults {
						attempt(fmt.Sprintf("%s at write %d", f.name, n), writes*len(guardFaults)/2+1,
							func(w *guardWorld) { w.st.FailNth(n, storetest.Call.Mutates, f.fault) },
							func(w *guardWorld) {
								if f.powerLoss {
									crashMust(w.t, w.st.PowerLoss(func(int) bool { return random.IntN(3) == 0 }))
								}
							})
					}
				}
				for n := 1; n <= len(calls)-writes; n++ {
					attempt(fmt.Sprintf("error at read %d", n), 2*(len(calls)-writes), func(w *guardWorld) {
						w.st.FailNth(n, func(c storetest.Call) bool { return !c.Mutates() }, storetest.Fault{})
					}, func(*guardWorld) {})
				}
				t.Logf("count: %d of %d failures tried and survived", tried, possible)
			})
		}
	}
}

// guardReport names the failure in each message.
type guardReport struct {
	*testing.T
	failure string
}

func (r guardReport) Fatalf(format string, args ...any) {
	r.Helper()
	r.T.Fatalf("%s: %s", r.failure, fmt.Sprintf(format, args...))
}

// try makes the change under a failure, does it again, and then asks all of the guard that it promises.
func (c guardChange) try(t crashFailer, root string, image crashImage, keeper string, arm, after func(*guardWorld)) []storetest.Call {
	w := guardNewWorld(t, root, image, guardLayout(c.layout), keeper)
	want := w.rows()
	if c.prepare != nil {
		w.mustPass()
		want = c.prepare(w)
	}
	before, wasSound := crashQuery(w.dir)
	w.st.SyncAll()
	w.restart()
	arm(w)
	_ = c.run(w) // It may fail, or get by.
	calls := w.st.Calls()
	after(w)
	w.restart()
	if now, err := crashQuery(w.dir); crashExists(w.dir) && (wasSound == nil || errors.Is(wasSound, os.ErrNotExist) && before == nil && c.isDone != nil) {
		if err != nil || !guardSameRows(now, before) && !guardSameRows(now, want) {
			t.Fatalf("straight afterwards a reader gets neither version: %v\n%s", err, crashDiff(want, now))
		}
	}
	if c.isDone == nil || !c.isDone(w) {
		crashMust(t, c.run(w))
	}
	w.mustPass()
	if c.finish != nil {
		c.finish(w)
	}
	if want != nil {
		w.wantRows("in the end", want)
		w.mustPass()
		w.clock.Advance(time.Second)
		w.dropTable()
		w.mustPass()
		crashMust(t, w.recallTable())
		w.wantRows("after a DROP TABLE was undone", want)
		if indexes, _ := filepath.Glob(w.dir + crashIndexSuffix); (len(indexes) > 0) != (c.layout == "secondary") {
			t.Fatalf("after a DROP TABLE was undone, the indexes are %q", indexes)
		}
	}
	w.drain()
	return calls
}
