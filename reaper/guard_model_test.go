package reaper_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"sync"
	"testing"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/store/storetest"
)

// guardModel plays engines, accidents and operators at random against a guarded
// table. It knows the right rows, and what the trash has promised.
type guardModel struct {
	*guardWorld
	random *rand.Rand
	log    []string
	want   []string
	// rowsOf has the rows that each segment had when an engine last left it readable.
	rowsOf map[string][]string
	// promised has the deadline of each segment that a pass left recallable. It is zero under a hold.
	promised map[string]time.Time
	made     int
	counts   map[string]int
}

func (m *guardModel) Helper() {}

func (m *guardModel) Fatalf(format string, args ...any) {
	panic(guardFailure(fmt.Sprintf(format, args...)))
}

type guardFailure string

func TestGuardModel(t *testing.T) {
	t.Parallel()
	runs, counts := 24, map[string]int{}
	if testing.Short() {
		runs = 2
	} else if crashSoak {
		runs = 600
	}
	root, layouts := storetest.MemoryDir(t), []string{"plain", "partitioned", "secondary", "flat", "bloom", "updated"}
	images := map[string]crashImage{}
	for _, name := range layouts {
		images[name] = guardImage(t, guardLayout(name))
	}
	for run := range runs {
		layout, keeper := layouts[run/2%len(layouts)], guardKeepers[run%2]
		m := &guardModel{random: rand.New(rand.NewPCG(*crashSeed, uint64(run))), rowsOf: map[string][]string{}, counts: counts}
		func() {
			defer func() {
				if cause := recover(); cause != nil {
					if _, ok := cause.(guardFailure); !ok {
						panic(cause)
					}
					t.Fatalf("run %d, %s with %s: %v\nafter %q", run, layout, keeper, cause, m.log)
				}
			}()
			m.guardWorld = guardNewWorld(m, root, images[layout], guardLayout(layout), keeper)
			m.play(40)
		}()
	}
	t.Logf("count: %d runs, with %v", runs, counts)
	if counts["recall of a lost segment"] == 0 || counts["drop"] == 0 {
		t.Errorf("the runs never got to the guard: %v", counts)
	}
}

func (m *guardModel) note(format string, args ...any) {
	m.log = append(m.log, fmt.Sprintf(format, args...))
}

func (m *guardModel) play(steps int) {
	m.want = m.rows()
	m.passAndPromise()
	actions := []func(){
		m.loadRows, m.loadRows, m.compactSome, m.deleteOne, m.deleteARow, m.forceClean, m.forceClean, m.forceClean,
		m.wait, m.holdOne, m.releaseOne, m.recallOne, m.recallOne, m.recallOne, m.purgeOne, m.drop, m.loseFiles, m.deleteAndDrop, m.twoReapers,
	}
	for range steps {
		actions[m.random.IntN(len(actions))]()
		m.wantRows("now", m.want)
		m.passAndPromise()
		m.wantRows("after a pass", m.want)
	}
	m.drain()
	m.wantRows("after every deadline", m.want)
}

// shakily makes a change, a third of the time after a first try that crashed.
func (m *guardModel) shakily(change func() error, isDone func() bool) {
	m.st.SyncAll()
	if m.restart(); m.random.IntN(3) == 0 {
		n := 1 + m.random.IntN(40)
		m.note("crash at %d", n)
		m.st.FailNth(n, storetest.Call.Mutates, storetest.Fault{Crash: true, Effect: storetest.Effect(m.random.IntN(3))})
		_ = change() // It fails, unless it needs fewer writes.
		crashMust(m, m.st.PowerLoss(func(int) bool { return m.random.IntN(2) == 0 }))
		if m.restart(); isDone() {
			return
		}
	}
	crashMust(m, change())
	m.st.SyncAll()
}

// passAndPromise checks the promises of the last pass, and takes those of this one.
func (m *guardModel) passAndPromise() {
	m.shakily(m.pass, func() bool { return false })
	table := m.open(m.dir)
	for _, e := range table.entries {
		if segment, err := table.segment(e); err == nil && e.visible() {
			m.rowsOf[e.key()] = segment.allRows()
		}
	}
	whole, promised := m.whole(), map[string]time.Time{}
	listed := map[string]bool{}
	for _, it := range whole.Items {
		key := fmt.Sprint(it.Key.ID, "_", it.Key.Start)
		listed[key] = true
		if _, err := whole.Verdict(it); err == nil && it.Park == nil {
			if promised[key] = it.Deadline; it.Endless() {
				promised[key] = time.Time{}
			}
		}
	}
	for key, deadline := range m.promised {
		if (deadline.IsZero() || m.clock.Now().Before(deadline)) && !listed[key] {
			m.Fatalf("%s was promised until %v, and has left the trash:\n%s", key, deadline, whole.CountdownFile())
		}
	}
	m.promised = promised
}

// keepsRecallable checks that an accident takes nothing from the trash that could be recalled before it.
func (m *guardModel) keepsRecallable(accident func()) {
	before := maps.Clone(m.promised)
	accident()
	m.passAndPromise()
	for key, deadline := range before {
		if now, ok := m.promised[key]; !ok || deadline.IsZero() && !now.IsZero() {
			m.Fatalf("%s could be recalled until %v, and now until %v:\n%s", key, deadline, now, m.whole().CountdownFile())
		}
	}
}

func (m *guardModel) setRows(rows []string) { m.want = slices.Sorted(slices.Values(rows)) }

func (m *guardModel) loadRows() {
	m.made++
	rows, overwrite := []string{fmt.Sprint("a", m.made), fmt.Sprint("b", m.made), fmt.Sprint("c", m.made)}, m.random.IntN(4) == 0
	m.note("load %s, overwrite %v", m.load(rows, overwrite).id(), overwrite)
	if !overwrite {
		rows = append(rows, m.want...)
	}
	m.setRows(rows)
}

func (m *guardModel) pickLive() (crashEntry, bool) {
	table := m.open(m.dir)
	if ids := table.liveIDs(); len(ids) > 0 {
		return table.entry(ids[m.random.IntN(len(ids))]), true
	}
	return nil, false
}

func (m *guardModel) compactSome() {
	// The engine does not look whether the new id is in use, which the tests without the guard cover.
	table := m.open(m.dir)
	ids := table.liveIDs()
	if len(ids) < 2 || slices.ContainsFunc(ids, func(id string) bool {
		load, level := crashSplitID(id)
		return table.entry(fmt.Sprint(load, ".", level+1)) != nil
	}) {
		return
	}
	m.note("compact %q into %s", ids, m.compact(ids).id())
}

func (m *guardModel) without(rows []string) {
	m.setRows(slices.DeleteFunc(m.want, func(row string) bool { return slices.Contains(rows, row) }))
}

func (m *guardModel) deleteOne() {
	if e, ok := m.pickLive(); ok {
		m.note("delete %s", e.id())
		m.deleteSegment(e.id())
		m.without(m.rowsOf[e.key()])
	}
}

func (m *guardModel) deleteARow() {
	if e, ok := m.pickLive(); ok && len(m.rowsOf[e.key()]) > 1 {
		row := m.rowsOf[e.key()][0]
		m.note("delete a row of %s", e.id())
		m.deleteRow(e.id(), row, m.random.IntN(2) == 0)
		m.without([]string{row})
	}
}

func (m *guardModel) forceClean() {
	m.note("clean")
	m.keepsRecallable(m.clean)
}

func (m *guardModel) wait() {
	d := []time.Duration{10 * time.Minute, 40 * time.Minute, 3 * time.Hour}[m.random.IntN(3)]
	m.note("wait %v", d)
	m.clock.Advance(d)
}

func (m *guardModel) pickItem(suits func(*snapshot.Survey, *snapshot.Item) bool) (*snapshot.Survey, *snapshot.Item) {
	whole := m.whole()
	items := slices.DeleteFunc(slices.Clone(whole.Items), func(it *snapshot.Item) bool { return !suits(whole, it) })
	if len(items) == 0 {
		return nil, nil
	}
	return whole, items[m.random.IntN(len(items))]
}

func (m *guardModel) holdOne() {
	if _, it := m.pickItem(func(*snapshot.Survey, *snapshot.Item) bool { return true }); it != nil {
		m.note("hold %s", it.Name)
		crashMust(m, m.hold(it.Name))
	}
}

func (m *guardModel) releaseOne() {
	if _, it := m.pickItem(func(_ *snapshot.Survey, it *snapshot.Item) bool { return it.Hold != nil && it.HeldBy == it.Key.ID }); it != nil {
		m.note("release %s", it.Name)
		crashMust(m, m.release(it.Name))
		m.promised = nil
	}
}

func (m *guardModel) purgeOne() {
	if _, it := m.pickItem(func(_ *snapshot.Survey, it *snapshot.Item) bool { return it.Hold == nil }); it != nil && m.random.IntN(2) == 0 {
		m.note("purge %s", it.Name)
		crashMust(m, m.purge(it.Name))
		if m.restart(); m.whole().Item(it.Key) != nil {
			m.Fatalf("%s is still in the trash after its purge", it.Name)
		}
		delete(m.promised, fmt.Sprint(it.Key.ID, "_", it.Key.Start))
	}
}

func (m *guardModel) recallOne() {
	_, it := m.pickItem(func(s *snapshot.Survey, it *snapshot.Item) bool {
		_, err := s.Verdict(it)
		return err == nil && it.Park == nil
	})
	if it == nil {
		return
	}
	key := fmt.Sprint(it.Key.ID, "_", it.Key.Start)
	m.note("recall %s", it.Name)
	e := m.open(m.dir).entry(it.Key.ID)
	if e == nil || !e.visible() {
		m.counts["recall of a lost segment"]++
	}
	m.shakily(func() error { return m.recall(it.Key.ID) }, func() bool { return m.open(m.dir).entry(it.Key.ID).live() })
	if m.promised = nil; it.Entry.MergedInto == "" {
		m.setRows(append(m.want, m.rowsOf[key]...))
	} else if len(m.rows()) == len(m.want) {
		m.want = m.rows() // The reader names the corpus's rows after their files.
	}
}

func (m *guardModel) comeBack() {
	m.shakily(m.pass, func() bool { return false })
	m.shakily(m.recallTable, func() bool { return crashExists(m.dir) })
	m.counts["drop"]++
}

func (m *guardModel) drop() {
	m.keepsRecallable(func() {
		m.clock.Advance(time.Second)
		if m.random.IntN(3) == 0 {
			m.note("half of rm -rf")
			m.removeSome()
			_ = m.pass() // It may report the damage.
			m.st.SyncAll()
		}
		if m.random.IntN(2) == 0 {
			m.note("drop table")
			m.dropTable()
		} else {
			m.note("drop database")
			m.remove(m.db)
		}
		m.comeBack()
	})
}

func (m *guardModel) deleteAndDrop() {
	_, err := m.r.DeleteTable(context.Background(), crashRequest, m.dir)
	if errors.Is(err, snapshot.ErrUnsafe) {
		return // It is held.
	}
	crashMust(m, err)
	m.note("delete the table, and drop its database")
	m.keepsRecallable(func() {
		m.mustPass()
		m.clock.Advance(time.Second)
		m.remove(m.db)
		m.comeBack()
	})
}

// removeSome deletes files of a live segment.
func (m *guardModel) removeSome() bool {
	e, ok := m.pickLive()
	if ok {
		segment, err := m.open(m.dir).segment(e)
		crashMust(m, err)
		files := slices.Sorted(slices.Values(segment.files))
		m.random.Shuffle(len(files), func(i, j int) { files[i], files[j] = files[j], files[i] })
		for _, name := range files[:1+m.random.IntN(len(files))] {
			m.note("rm %s", name)
			m.remove(path.Join(m.dir, name))
		}
	}
	return ok
}

func (m *guardModel) loseFiles() {
	if m.layout.name == "bloom" || !m.removeSome() {
		return // An index that lacks files cannot be told from one that was dropped.
	}
	m.counts["lost files"]++
	_ = m.pass() // It may report the damage.
	if m.random.IntN(2) == 0 {
		m.note("wait a day")
		m.clock.Advance(24 * time.Hour)
		_ = m.pass()
	}
	m.shakily(func() error { return faultsErr(m.r.Repair(context.Background(), crashRequest, m.dir)) }, func() bool { return false })
}

func (m *guardModel) twoReapers() {
	m.note("clean, and two reapers")
	m.keepsRecallable(func() {
		m.clean()
		var both sync.WaitGroup
		errs := make([]error, 2)
		for i := range errs {
			w, r := m.process()
			both.Go(func() { _, errs[i] = guardPass(w, r, reaper.Request{By: "test", Wait: time.Minute}) })
		}
		both.Wait()
		crashMust(m, errors.Join(errs...))
	})
}
