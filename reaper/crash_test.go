package reaper_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

var (
	crashSeed   = flag.Uint64("crash.seed", 1, "picks the failures that a quick run samples, and what survives a loss of power")
	crashUpdate = flag.Bool("crash.update", false, "rewrite the golden traces")
)

// A quick run cuts the power at every write, fails each for good on the plain
// layout, and tries one in this many of the other failures. With -short
// it tries one in crashShortened of those, on one layout for each change.
const crashSampled, crashShortened = 32, 8

// crashChange is a change that is to be interrupted.
type crashChange struct {
	name         string
	prepare, run func(w *crashWorld) error
	// changesRows is set if a query gets more or fewer rows afterwards.
	changesRows bool
	// only names the one layout to try it on, if not all.
	only string
	// lost has the table lose its tablestatus after prepare.
	lost bool
}

func (c crashChange) layouts() []crashLayout {
	return slices.DeleteFunc(slices.Clone(crashLayouts), func(layout crashLayout) bool { return c.only != "" && layout.name != c.only })
}

func crashOnSegment(id string, do func(w *crashWorld, keys []journal.Key) error) func(*crashWorld) error {
	return func(w *crashWorld) error {
		keys, err := w.r.Find(w.dir, []string{id})
		if err != nil {
			return err
		}
		return do(w, keys)
	}
}

func crashRecall(w *crashWorld, keys []journal.Key) error {
	_, err := w.r.Recall(context.Background(), crashRequest, w.dir, keys, nil)
	return err
}

var crashHold = crashOnSegment("0", func(w *crashWorld, keys []journal.Key) error {
	_, err := w.r.Hold(context.Background(), crashRequest, w.dir, keys, time.Time{}, "audit")
	return err
})

func crashDeleteTable(w *crashWorld) error {
	_, err := w.r.DeleteTable(context.Background(), crashRequest, w.dir)
	return err
}

// crashThenWait lets d pass after a change, if there is one.
func crashThenWait(change func(*crashWorld) error, d time.Duration) func(*crashWorld) error {
	return func(w *crashWorld) (err error) {
		if change != nil {
			err = change(w)
		}
		w.clock.Advance(d)
		return err
	}
}

var crashChanges = slices.Concat(crashRestores, crashUndos, []crashChange{
	{name: "reap", prepare: crashThenWait(nil, 2*time.Hour), run: (*crashWorld).pass},
	{name: "reap-parked", prepare: crashThenWait(crashOnSegment("0", crashRecall), 2*time.Hour), run: (*crashWorld).pass},
	{name: "recall", run: crashOnSegment("0", crashRecall)},
	{name: "recall-two-levels", only: "secondary", run: crashOnSegment("0", crashRecall), prepare: func(w *crashWorld) error {
		w.compact(w.open(w.dir).liveIDs())
		return nil
	}},
	{name: "redo", prepare: crashOnSegment("0", crashRecall), run: crashOnSegment("0.1", crashRecall)},
	{name: "hold", run: crashHold},
	{name: "release", prepare: crashHold, run: crashOnSegment("0", func(w *crashWorld, keys []journal.Key) error {
		_, err := w.r.Release(context.Background(), crashRequest, w.dir, keys)
		return err
	})},
	{name: "delete", changesRows: true, run: func(w *crashWorld) error {
		_, err := w.r.Delete(context.Background(), crashRequest, w.dir, w.open(w.dir).liveIDs()[:1])
		return err
	}},
	{name: "delete-table", changesRows: true, run: crashDeleteTable},
	{name: "recall-table", changesRows: true, prepare: crashDeleteTable, run: func(w *crashWorld) error {
		deleted, err := w.w.Deleted(w.db, snapshot.ForChange)
		if err == nil {
			_, err = w.r.RecallTable(context.Background(), crashRequest, deleted[0], w.dir, false)
		}
		return err
	}},
	{name: "expire-table", prepare: crashThenWait(crashDeleteTable, 8*journal.Day), run: (*crashWorld).pass},
	{name: "compact-journal", run: (*crashWorld).pass, prepare: func(w *crashWorld) error {
		if err := errors.Join(crashHold(w), w.pass()); err != nil {
			return err
		}
		name := path.Join(w.dir, journal.Path)
		data, err := os.ReadFile(name)
		dead := journal.Record{Events: []journal.Event{{At: w.clock.Now(), Action: "hold", Detail: strings.Repeat("x", 30_000)}}}
		w.write(name, append(data, bytes.Repeat(dead.Line(), 9)...))
		return err
	}},
})

// crashAfter is what happens between a failure and the next pass.
type crashAfter struct {
	name string
	// survives picks among n changes that were not synced. If it is nil, the power stays on.
	survives func(i, n int, random *rand.Rand) bool
	// engine commits, and returns the rows that this adds.
	engine func(w *crashWorld) []string
}

func crashNothing(int, int, *rand.Rand) bool { return false }

var crashPowerLoss = crashAfter{name: "power loss", survives: crashNothing}

var crashAfters = func() []crashAfter {
	afters := []crashAfter{
		{name: "restart"},
		{name: "power loss that spares the last change", survives: func(i, n int, _ *rand.Rand) bool { return i == n-1 }},
		{name: "power loss that spares some changes", survives: func(_, _ int, random *rand.Rand) bool { return random.IntN(2) == 0 }},
	}
	for _, after := range []crashAfter{
		{name: "a load", engine: func(w *crashWorld) []string { w.load([]string{"new"}, false); return []string{"new"} }},
		{name: "CLEAN FILES", engine: func(w *crashWorld) []string { w.clean(); return nil }},
		// After an undo this makes the parked id again, in the same folder.
		{name: "a compaction", engine: func(w *crashWorld) []string { w.compact(w.open(w.dir).liveIDs()); return nil }},
	} {
		afters = append(afters, crashAfter{"restart and " + after.name, nil, after.engine}, crashAfter{"power loss and " + after.name, crashNothing, after.engine})
	}
	return afters
}()

// crashPoint is one way for one call to fail. A call is known by how many equal ones
// came before it, since reads run in parallel. The zero call stands for the change's end.
type crashPoint struct {
	call  storetest.Call
	nth   int
	fault storetest.Fault
	after crashAfter
}

func (p crashPoint) String() string {
	how := "fails once"
	if p.fault.Crash {
		how = "crashes"
	} else if p.fault.ForGood {
		how = "fails for good"
	}
	if p.nth == 0 {
		return "the change ends, then " + p.after.name
	}
	return fmt.Sprintf("%v (#%d) %s with %s effect, then %s", p.call, p.nth, how, []string{"no", "half its", "its whole"}[p.fault.Effect], p.after.name)
}

// crashPoints lists the failures of a change that makes these calls. A crash at a
// read leaves what a crash at the next write does, so only writes crash.
func crashPoints(calls []storetest.Call) (points []crashPoint) {
	seen := map[storetest.Call]int{}
	for _, call := range append(calls, storetest.Call{}) {
		if call.Op != "" {
			seen[call]++
		}
		add := func(fault storetest.Fault, afters ...crashAfter) {
			for _, after := range afters {
				points = append(points, crashPoint{call, seen[call], fault, after})
			}
		}
		carryOn := crashAfter{name: "the process carries on"}
		if call.Op != "" {
			add(storetest.Fault{}, carryOn)
			add(storetest.Fault{ForGood: true}, carryOn)
		}
		if call.Mutates() {
			add(storetest.Fault{}, crashPowerLoss)
			add(storetest.Fault{Effect: storetest.Whole}, carryOn, crashPowerLoss)
		}
		if call.Mutates() || call.Op == "" {
			add(storetest.Fault{Crash: true}, append([]crashAfter{crashPowerLoss}, crashAfters...)...)
		}
		if call.Op == "Create" || call.Op == "Append" {
			add(storetest.Fault{Effect: storetest.Half}, carryOn)
			add(storetest.Fault{Effect: storetest.Half, Crash: true}, crashPowerLoss, crashAfters[0])
		}
	}
	return points
}

// crashScene is one change to one layout, and its two right outcomes.
type crashScene struct {
	crashChange
	layout crashLayout
	root   string
	image  crashImage
	now    time.Time
	calls  []storetest.Call
	// files has the files of each segment that the table starts with.
	files         map[string][]string
	before, after crashOutcome
}

type crashOutcome struct {
	// rows are what a query gets at once, and store is the description after the next pass.
	rows, store []string
}

func crashNewScene(t *testing.T, layout crashLayout, change crashChange) *crashScene {
	corpus := storetest.Unpack(t, layout.corpus)
	s := &crashScene{crashChange: change, layout: layout, root: storetest.MemoryDir(t), files: map[string][]string{}}
	crashCopy(t, path.Join(corpus, "store")).restore(t, s.root)
	w := crashNewWorld(t, s.root, layout, storetest.CorpusTime)
	listed, err := os.ReadFile(path.Join(corpus, "rows.tsv"))
	crashMust(t, err)
	if got, want := len(w.query()), bytes.Count(listed, []byte("\n"))-1; got != want {
		t.Fatalf("the test's reader gets %d rows, and CarbonData got %d", got, want)
	}
	if layout.foreign != "" {
		w.write(path.Join(w.dir, layout.foreign), []byte("not ours"))
	}
	if change.prepare != nil {
		crashMust(t, change.prepare(w))
	}
	if crashExists(w.dir) {
		table := w.open(w.dir)
		for _, e := range table.entries {
			segment, err := table.segment(e)
			crashMust(t, err)
			s.files[e.key()] = segment.files
		}
	}
	if change.lost {
		crashMust(t, os.Remove(path.Join(w.dir, crashStatusFile)))
	}
	s.image, s.now = crashCopy(t, s.root), w.clock.Advance(time.Minute)

	var unchanged []string
	if !change.lost {
		s.before, unchanged = s.start(t).outcome(), s.start(t).describe()
	}
	w = s.start(t)
	crashMust(t, change.run(w))
	for _, call := range w.st.Calls() {
		s.calls = append(s.calls, s.steady(call))
	}
	changed := w.describe()
	s.after = w.outcome()
	if slices.Equal(changed, unchanged) || (len(s.before.rows) != len(s.after.rows)) != change.changesRows {
		t.Fatalf("the change does nothing, or turns %d rows into %d", len(s.before.rows), len(s.after.rows))
	}
	return s
}

func (s *crashScene) start(t crashFailer) *crashWorld {
	s.image.restore(t, s.root)
	w := crashNewWorld(t, s.root, s.layout, s.now)
	w.undated = s.lost
	return w
}

func (s *crashScene) steady(call storetest.Call) storetest.Call {
	for _, name := range []*string{&call.Name, &call.To} {
		if rest, inside := strings.CutPrefix(*name, s.root); inside {
			*name = path.Join(".", crashSteady(rest))
		}
	}
	return call
}

// query returns the table's rows, or none while it is deleted. A deleted table must stay readable.
func (w *crashWorld) query() []string {
	w.t.Helper()
	trashed, err := filepath.Glob(path.Join(w.db, journal.DeletedDir, "*", journal.TablesDir, w.layout.table))
	crashMust(w.t, err)
	for _, dir := range trashed {
		if !strings.Contains(dir, snapshot.ClaimedSuffix) {
			_, err := crashQuery(dir)
			crashMust(w.t, err)
		}
	}
	if !crashExists(w.dir) {
		return nil
	}
	rows, err := crashQuery(w.dir)
	crashMust(w.t, err)
	return rows
}

func (w *crashWorld) outcome() crashOutcome {
	rows := w.query()
	w.recover(rows)
	return crashOutcome{rows, w.describe()}
}

// recover makes the next pass, which must finish all that was begun and leave the rows alone.
func (w *crashWorld) recover(rows []string) {
	w.t.Helper()
	w.clock.Advance(10 * time.Second)
	if err := w.pass(); err != nil {
		w.t.Fatalf("the next pass fails: %v", err)
	}
	w.wantRows("after the next pass", rows)
	w.check(true)
	w.checkHistory()
}

func (w *crashWorld) wantRows(when string, want []string) {
	w.t.Helper()
	if got := w.query(); !slices.Equal(got, want) {
		w.t.Fatalf("%s a query gets %d rows for %d:%s", when, len(got), len(want), crashDiff(want, got))
	}
}

// checkRecords fails if an entry has left tablestatus before its files, unless the journal has it.
func (s *crashScene) checkRecords(w *crashWorld) {
	if !crashExists(w.dir) {
		return
	}
	table := w.open(w.dir)
	for key, files := range s.files {
		id, _, _ := strings.Cut(key, "_")
		if table.entry(id).key() == key || slices.ContainsFunc(w.survey(w.dir).Journal.Notes(), func(n journal.Note) bool { return n.ID == id && n.Park != nil }) {
			continue
		}
		for _, name := range files {
			// In a partitioned table an entry's .segment file goes last, by a claim of its own.
			claims := func(n journal.Note) bool {
				return n.ID == id && n.Claim != nil && path.Dir(name) == carbon.SegmentsDir && slices.Contains(n.Claim.Paths, name)
			}
			if crashExists(path.Join(w.dir, name)) && !slices.ContainsFunc(w.survey(w.dir).Journal.Notes(), claims) {
				w.t.Fatalf("nothing records segment %s, and its file %s is still there", id, name)
			}
		}
	}
}

// try runs the change into one failure, and reports whether the call was reached.
func (s *crashScene) try(t crashFailer, p crashPoint, random *rand.Rand) bool {
	w := s.start(t)
	var count atomic.Int64
	w.st.Inject(func(call storetest.Call) *storetest.Fault {
		if call.Op == p.call.Op && s.steady(call) == p.call && count.Add(1) == int64(p.nth) {
			return &p.fault
		}
		return nil
	})
	acknowledged := s.run(w) == nil
	w.st.Restart()
	if n := w.st.Unsynced(); p.after.survives != nil {
		crashMust(t, w.st.PowerLoss(func(i int) bool { return p.after.survives(i, n, random) }))
	}
	if p.fault.Crash || p.after.survives != nil {
		w.restart()
	}
	w.clock.Advance(time.Second)
	if s.lost && !acknowledged && !crashExists(path.Join(w.dir, crashStatusFile)) {
		s.restoreAgain(w)
	}

	rows := w.query()
	if acknowledged || !slices.Equal(rows, s.before.rows) {
		w.wantRows("after the failure", s.after.rows)
	}
	w.check(false)
	s.checkRecords(w)

	// An engine cannot write while a table and its index are apart.
	if p.after.engine != nil && crashExists(w.dir) && crashExists(w.dir+crashIndexSuffix) == (s.layout.name == "secondary") {
		w.st.SyncAll()
		rows = slices.Sorted(slices.Values(append(p.after.engine(w), rows...)))
		w.wantRows("after the engine's commit", rows)
		w.check(false)
		w.recover(rows)
		w.drain()
		w.wantRows("once the trash is empty", rows)
		return count.Load() >= int64(p.nth)
	}

	w.recover(rows)
	switch got := w.describe(); {
	case slices.Equal(got, s.after.store):
	case acknowledged:
		t.Fatalf("the change was acknowledged, and the next pass leaves it incomplete:%s", crashDiff(s.after.store, got))
	case !slices.Equal(got, s.before.store):
		t.Fatalf("the next pass leaves the change half done. Against the whole change:%s", crashDiff(s.after.store, got))
	default:
		if err := s.run(w); err != nil {
			t.Fatalf("a second try fails: %v", err)
		}
		rows = s.after.rows
		w.wantRows("after a second try", rows)
	}
	// Nothing may rest on what a dead process left unsynced.
	if w.st.Unsynced() > 0 && p.after.survives == nil {
		crashMust(t, w.st.PowerLoss(nil))
		w.restart()
		if got := w.query(); !slices.Equal(got, s.before.rows) {
			w.wantRows("after a later power loss", rows)
		}
		w.check(false)
		s.checkRecords(w)
	}
	return count.Load() >= int64(p.nth)
}

// crashReport names the failure point in each message.
type crashReport struct {
	*testing.T
	point string
}

type crashStop struct{}

func (r crashReport) Fatalf(format string, args ...any) {
	r.Helper()
	r.Errorf("%v:\n%s", r.point, fmt.Sprintf(format, args...))
	panic(crashStop{})
}

// crashSurvives tries one failure point, and lets the test go on to the next even if this one goes wrong.
func crashSurvives(t *testing.T, point string, try func(crashFailer)) bool {
	defer func() {
		if cause := recover(); cause != nil && cause != (crashStop{}) {
			panic(fmt.Sprintf("%v: %v", point, cause))
		}
	}()
	try(crashReport{t, point})
	return true
}

// crashLot returns random numbers that depend only on the seed, the test and a failure point.
func crashLot(t *testing.T, point ...any) *rand.Rand {
	hash := fnv.New64a()
	_, _ = fmt.Fprint(hash, append([]any{t.Name()}, point...)...) // A hash takes all that is written.
	return rand.New(rand.NewPCG(*crashSeed, hash.Sum64()))
}

func TestCrashAtEveryPoint(t *testing.T) {
	t.Parallel()
	var calls, writes, possible, survived atomic.Int64
	t.Cleanup(func() {
		t.Logf("count: %d storage calls, of which %d write; %d of %d failures tried and survived", calls.Load(), writes.Load(), survived.Load(), possible.Load())
	})
	for _, change := range crashChanges {
		for i, layout := range change.layouts() {
			if testing.Short() && i > 0 {
				break
			}
			t.Run(change.name+"/"+layout.name, func(t *testing.T) {
				t.Parallel()
				s := crashNewScene(t, layout, change)
				points, wrong := crashPoints(s.calls), 0
				calls.Add(int64(len(s.calls)))
				writes.Add(int64(len(s.writes())))
				possible.Add(int64(len(points)))
				for _, p := range points {
					random, reached := crashLot(t, p), false
					always := p.fault.Crash && p.after.name == crashPowerLoss.name || p.fault.ForGood && p.call.Mutates() && layout.name == "plain"
					if random.IntN(crashSampled) != 0 && !always && !crashSoak || testing.Short() && random.IntN(crashShortened) != 0 {
						continue
					}
					switch ok := crashSurvives(t, p.String(), func(t crashFailer) { reached = s.try(t, p, random) }); {
					case !ok:
						if wrong++; wrong == 3 {
							t.FailNow()
						}
					case reached:
						survived.Add(1)
					case p.call.Mutates():
						t.Errorf("%v: the call was never made", p)
					}
				}
			})
		}
	}
}

func (s *crashScene) writes() []storetest.Call {
	return slices.DeleteFunc(slices.Clone(s.calls), func(call storetest.Call) bool { return !call.Mutates() })
}

// The order of writes is what makes a crash safe, so a change to it must be seen in review.
func TestCrashOrderOfWrites(t *testing.T) {
	for _, change := range crashChanges {
		if change.name != "reap" && change.name != "recall" && (change.name != "undo-new-segment" || change.only != "plain") && (change.name != "restore-reused-id" || change.only != "plain") {
			continue
		}
		var trace strings.Builder
		for _, call := range crashNewScene(t, crashLayouts[0], change).writes() {
			trace.WriteString(strings.ReplaceAll(call.String(), "sales/st2/", "") + "\n")
		}
		golden := filepath.Join("testdata", change.name+".trace")
		if *crashUpdate {
			crashMust(t, os.WriteFile(golden, []byte(trace.String()), 0o644))
		}
		want, err := os.ReadFile(golden)
		crashMust(t, err)
		if trace.String() != string(want) {
			t.Errorf("the writes differ from %s; if they should, run this test with -crash.update:\n%s", golden, &trace)
		}
	}
}

// An engine may commit between any two of our calls, unless we hold its lock just then.
func TestCrashLocksAtEveryWrite(t *testing.T) {
	t.Parallel()
	for _, change := range crashChanges {
		for _, layout := range change.layouts() {
			if testing.Short() && layout.name != "plain" {
				continue
			}
			s := crashNewScene(t, layout, change)
			w := s.start(t)
			w.st.Inject(func(call storetest.Call) *storetest.Fault {
				table, commits := strings.CutSuffix(call.To, "/"+crashStatusFile)
				deletes := call.Op == "Remove" && strings.HasSuffix(call.Name, ".carbondata")
				if deletes {
					table = w.dir
				}
				if commits || deletes {
					if held, err := w.st.Store.Locked(path.Join(table, "LockFiles/tablestatus.lock")); err != nil || held != commits {
						t.Errorf("%s/%s: at %v, tablestatus.lock is held: %v (%v)", change.name, layout.name, s.steady(call), held, err)
					}
				}
				return nil
			})
			crashMust(t, change.run(w))
		}
	}
}
