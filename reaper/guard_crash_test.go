package reaper_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"carbonfs/reaper"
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
	{name: "alarm", layout: "plain", run: (*guardWorld).pass,
		prepare: func(w *guardWorld) []string {
			rows := w.rows()
			crashMust(w.t, faultsErr(w.r.SetPolicy(context.Background(), crashRequest, w.root, journal.Policy{journal.Alarm: "50%"})))
			w.clock.Advance(time.Minute)
			w.deleteSegment("0.1")
			w.clock.Advance(2 * time.Hour)
			return rows
		},
		finish: func(w *guardWorld) { crashMust(w.t, w.recall("0.1")) },
	},
	{name: "clone", layout: "partitioned", prepare: (*guardWorld).rows,
		isDone: func(w *guardWorld) bool { return crashExists(w.dir + "_old") },
		run: func(w *guardWorld) error {
			return faultsErr(w.r.Clone(context.Background(), crashRequest, w.dir, w.dir+"_old", reaper.Cloning{Restoring: reaper.Restoring{At: w.clock.Now()}}))
		},
		finish: func(w *guardWorld) {
			if rows, err := crashQuery(w.dir + "_old"); err != nil || !guardSameRows(rows, w.rows()) {
				w.t.Fatalf("the clone has the wrong rows: %v\n%s", err, crashDiff(w.rows(), rows))
			}
		},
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

type guardFault struct {
	name      string
	fault     storetest.Fault
	powerLoss bool
}

var guardWriteFaults = []guardFault{
	{"power loss", storetest.Fault{Crash: true}, true},
	{"power loss after", storetest.Fault{Crash: true, Effect: storetest.Whole}, true},
	{"kill halfway", storetest.Fault{Crash: true, Effect: storetest.Half}, false},
	{"full disk", storetest.Fault{Err: syscall.ENOSPC, ForGood: true}, false},
	{"lost reply", storetest.Fault{Effect: storetest.Whole}, false},
}

var guardReadFaults = []guardFault{{name: "one error"}, {name: "lasting errors", fault: storetest.Fault{ForGood: true}}}

// guardPoint is one way for one call to fail. Names in the guard are random, and reads run in
// parallel, so a call is known by the lines of code that led to it, and by how often they have.
type guardPoint struct {
	guardFault
	route string
	nth   int
}

// guardRoute returns the lines of carbonfs that are making a call.
func guardRoute(c storetest.Call) string {
	callers := make([]uintptr, 64)
	frames, route := runtime.CallersFrames(callers[:runtime.Callers(0, callers)]), c.Op
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		if strings.HasPrefix(frame.Function, "carbonfs/") && !strings.HasSuffix(frame.File, "_test.go") && !strings.Contains(frame.Function, "storetest.") {
			route += fmt.Sprintf(" %s:%d", path.Base(frame.File), frame.Line)
		}
	}
	return route
}

// points makes the change once, and returns the failures of the first and the last call by each route.
func (c guardChange) points(t *testing.T, root string, image crashImage, keeper string) (points []guardPoint) {
	var mu sync.Mutex
	counts, faults, writes := map[string]int{}, map[string][]guardFault{}, false
	c.try(t, root, image, keeper, func(w *guardWorld) {
		w.st.Inject(func(call storetest.Call) *storetest.Fault {
			mu.Lock()
			defer mu.Unlock()
			route := guardRoute(call)
			counts[route]++
			if faults[route] = guardReadFaults; call.Mutates() {
				faults[route], writes = guardWriteFaults, true
			}
			return nil
		})
	}, func(*guardWorld) {})
	if !writes {
		t.Fatal("the change writes nothing")
	}
	for _, route := range slices.Sorted(maps.Keys(counts)) {
		for _, f := range faults[route] {
			if points = append(points, guardPoint{f, route, 1}); counts[route] > 1 && !f.fault.ForGood {
				points = append(points, guardPoint{f, route, counts[route]})
			}
		}
	}
	return points
}

func (p guardPoint) arm(w *guardWorld) {
	var seen atomic.Int64
	w.st.Inject(func(call storetest.Call) *storetest.Fault {
		if seen.Load() < int64(p.nth) && strings.HasPrefix(p.route, call.Op+" ") && guardRoute(call) == p.route && seen.Add(1) == int64(p.nth) {
			return &p.fault
		}
		return nil
	})
}

// A quick run tries this many failures of each change, half of them at writes. A soak run tries all.
const guardSampled = 20

func TestGuardCrashAtEveryPoint(t *testing.T) {
	if testing.Short() {
		t.Skip("SKIPPED: -short leaves out the guard's failure points")
	}
	t.Parallel()
	var possible, survived atomic.Int64
	t.Cleanup(func() {
		t.Logf("count: %d of %d failures with the guard tried and survived", survived.Load(), possible.Load())
	})
	for _, change := range guardChanges {
		for _, keeper := range guardKeepers {
			t.Run(change.name+"/"+keeper, func(t *testing.T) {
				t.Parallel()
				image, root := guardImage(t, guardLayout(change.layout)), storetest.MemoryDir(t)
				points, tried := change.points(t, root, image, keeper), map[bool]int{}
				possible.Add(int64(len(points)))
				// Each point draws its own lot, so the sample does not depend on the order of the calls.
				lot := func(p guardPoint) *rand.Rand { return crashLot(t, p.name, p.route, p.nth > 1) }
				slices.SortFunc(points, func(a, b guardPoint) int { return cmp.Compare(lot(a).Uint64(), lot(b).Uint64()) })
				for _, p := range points {
					atWrite := slices.Contains(guardWriteFaults, p.guardFault)
					if tried[atWrite]++; tried[atWrite] > guardSampled/2 && !crashSoak {
						continue
					}
					random := lot(p)
					if crashSurvives(t, fmt.Sprintf("%s at call %d of %s", p.name, p.nth, p.route), func(t crashFailer) {
						change.try(t, root, image, keeper, p.arm, func(w *guardWorld) {
							if p.powerLoss {
								crashMust(t, w.st.PowerLoss(func(int) bool { return random.IntN(3) == 0 }))
							}
						})
					}) {
						survived.Add(1)
					}
				}
			})
		}
	}
}

// try makes the change under a failure, does it again, and then asks all of the guard that it promises.
func (c guardChange) try(t crashFailer, root string, image crashImage, keeper string, arm, after func(*guardWorld)) {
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
}
