package reaper_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

// modelRun plays one history on a real store and on the model.
type modelRun struct {
	*crashWorld
	*modelTable
	rt     *rapid.T
	counts map[string]int
	// bound is set while every hold and shield should be marked against the engine's cleanup.
	bound bool
	// cut is set from a crash until the next whole pass.
	cut bool
	// damaged is a live merged segment that has lost a file or a row.
	damaged *modelSegment
}

func TestModel(t *testing.T) {
	modelDefaults(t)
	root, counts := storetest.MemoryDir(t), map[string]int{}
	empty := modelEmptyTables(t)
	rapid.Check(t, func(rt *rapid.T) {
		layout := crashLayouts[rapid.IntRange(0, len(crashLayouts)-1).Draw(rt, "layout")]
		layout.foreign = ""
		empty[layout.name].restore(rt, root)
		m := &modelRun{
			crashWorld: crashNewWorld(rt, root, layout, storetest.CorpusTime),
			modelTable: &modelTable{policy: time.Hour}, rt: rt, counts: counts,
		}
		defer func() {
			if rt.Failed() {
				rt.Log("the store:\n" + strings.Join(m.describe(), "\n"))
			}
		}()
		for range 4 {
			m.insert(false)
		}
		rt.Repeat(m.actions())
		m.setPolicy(journal.Policy{journal.Paused: "", journal.Keep: ""})
		m.drain()
		m.wantRows("once the trash is empty", m.rows())
		counts["histories"]++
	})
	var summary []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		summary = append(summary, fmt.Sprintf("%d %s", counts[name], name))
	}
	t.Log("count: " + strings.Join(summary, ", "))
}

// modelEmptyTables returns each layout's table with nothing loaded.
func modelEmptyTables(t *testing.T) map[string]crashImage {
	empty := map[string]crashImage{}
	for _, layout := range crashLayouts {
		image := crashCopy(t, path.Join(storetest.Unpack(t, layout.corpus), "store"))
		maps.DeleteFunc(image, func(name string, file crashFile) bool {
			if file.dir {
				return strings.Count(name, "/") > 1 && !slices.Contains([]string{"Metadata", "LockFiles", crashBloomDir}, path.Base(name))
			}
			return !slices.Contains([]string{"schema", "tablestatus", "tablestatus.lock"}, path.Base(name))
		})
		for name := range image {
			if path.Base(name) == "tablestatus" {
				image[name] = crashFile{at: storetest.CorpusTime, data: []byte("[]")}
			}
		}
		empty[layout.name] = image
	}
	return empty
}

// modelDefaults makes a quick run the same each time, and leaves alone the flags that were given.
func modelDefaults(t *testing.T) {
	defaults := map[string]string{"rapid.checks": "80", "rapid.steps": "60", "rapid.seed": "1", "rapid.nofailfile": "true"}
	if crashSoak {
		defaults["rapid.checks"], defaults["rapid.seed"] = "2000", "0"
	} else if testing.Short() {
		defaults["rapid.checks"] = "30" // rapid then runs a fifth of them.
	}
	flag.Visit(func(f *flag.Flag) { delete(defaults, f.Name) })
	for name, value := range defaults {
		f := flag.Lookup(name)
		crashMust(t, f.Value.Set(value))
		t.Cleanup(func() { crashMust(t, f.Value.Set(f.DefValue)) })
	}
}

// actions gives the steps that build deep lineages, and those that undo them, several chances.
func (m *modelRun) actions() map[string]func(*rapid.T) {
	actions := map[string]func(*rapid.T){"": func(*rapid.T) { m.compare() }}
	for _, action := range []struct {
		name   string
		weight int
		do     func()
	}{
		{"load", 3, func() { m.insert(false) }},
		{"overwrite", 1, func() { m.insert(true) }},
		{"compact", 4, m.merge},
		{"compact and lose a row", 1, m.mergeLosing},
		{"damage a merged segment", 1, m.damage},
		{"change rows", 2, m.changeRows},
		{"delete", 1, m.deleteOne},
		{"clean files", 1, m.cleanFiles},
		{"recall", 5, m.recall},
		{"redo", 1, m.redo},
		{"hold", 2, m.hold},
		{"release", 1, m.release},
		{"purge", 1, m.purge},
		{"reap", 3, m.reap},
		{"wait", 2, m.wait},
		{"restart", 1, m.reboot},
		{"set policy", 1, m.changePolicy},
	} {
		for i := range action.weight {
			// The number comes first, since rapid favours the names that sort first.
			actions[fmt.Sprint(action.weight-i, " ", action.name)] = func(*rapid.T) {
				action.do()
				m.clock.Advance(time.Second) // An action that is skipped must leave no trace.
				m.counts["steps"]++
			}
		}
	}
	return actions
}

func modelPick[T any](m *modelRun, label string, from ...T) T {
	if len(from) == 0 {
		m.rt.Skip("there is no " + label)
	}
	return rapid.SampledFrom(from).Draw(m.rt, label)
}

func (m *modelRun) oneIn(n int, label string) bool {
	return rapid.IntRange(1, n).Draw(m.rt, label) == n
}

// engineRuns comes before each commit of the engine.
func (m *modelRun) engineRuns() {
	m.st.SyncAll()
	m.bound = false
}

func (m *modelRun) record(e crashEntry, rows []string) *modelSegment {
	start, err := strconv.ParseInt(e.start(), 10, 64)
	crashMust(m.t, err)
	s := &modelSegment{key: journal.Key{ID: e.id(), Start: start}, rows: rows}
	for _, old := range m.segments {
		if old.key.ID == s.key.ID && !strings.Contains(s.key.ID, ".") {
			m.t.Fatalf("the engine was led to use the id %s again", s.key.ID)
		}
	}
	m.segments = append(m.segments, s)
	return s
}

func (m *modelRun) insert(overwrite bool) {
	var rows []string
	for i := range rapid.IntRange(1, 5).Draw(m.rt, "rows") {
		rows = append(rows, fmt.Sprintf("r%d.%d", len(m.segments), i))
	}
	m.engineRuns()
	for _, s := range m.in(modelLive) {
		if overwrite {
			s.retire(m.clock.Now(), time.Time{})
		}
	}
	m.record(m.load(rows, overwrite), rows)
}

func (m *modelRun) merge() { m.mergeSome(false) }

func (m *modelRun) mergeSome(lossy bool) *modelSegment {
	live := m.in(modelLive)
	if len(live) < 2 {
		m.rt.Skip("there is nothing to compact")
	}
	sources := rapid.SliceOfNDistinct(rapid.SampledFrom(live), 2, min(3, len(live)), (*modelSegment).String).Draw(m.rt, "sources")
	var ids, rows []string
	for _, s := range sources {
		ids, rows = append(ids, s.key.ID), append(rows, s.rows...)
	}
	m.engineRuns()
	before := m.clock.Now()
	lost := ""
	if lossy {
		lost, rows = rows[0], rows[1:]
	}
	merged := m.record(m.compactLosing(ids, lost), rows)
	merged.sources, merged.lossy = sources, lossy
	for _, s := range sources {
		s.retire(before, m.clock.Now())
		s.into = merged
	}
	return merged
}

// changeRows is a DELETE, or an UPDATE, which puts the new row into a new segment.
func (m *modelRun) changeRows() {
	s := modelPick(m, "live segment", m.in(modelLive)...)
	row := modelPick(m, "row", s.rows...)
	m.engineRuns()
	before := m.clock.Now()
	m.deleteRow(s.key.ID, row, m.oneIn(2, "merge the deltas"))
	s.rows, s.changes = slices.DeleteFunc(slices.Clone(s.rows), func(r string) bool { return r == row }), s.changes+1
	if len(s.rows) == 0 {
		s.retire(before, m.clock.Now())
	}
	if m.oneIn(2, "update") {
		m.record(m.load([]string{row + "'"}, false), []string{row + "'"})
	}
}

func (m *modelRun) deleteOne() {
	s, before := modelPick(m, "live segment", m.in(modelLive)...), m.clock.Now()
	if m.engineRuns(); m.oneIn(2, "by the engine") {
		m.deleteSegment(s.key.ID)
	} else {
		_, err := m.r.Delete(context.Background(), crashRequest, m.dir, []string{s.key.ID})
		crashMust(m.t, err)
	}
	s.retire(before, m.clock.Now())
}

// died takes what has left the trash out of the model, and returns it.
func (m *modelRun) died() (dead []*modelSegment) {
	survey := m.survey(m.dir)
	for _, s := range m.in(modelRetired, modelParked) {
		if survey.Item(s.key) == nil {
			s.state, dead = modelGone, append(dead, s)
		}
	}
	return dead
}

func (m *modelRun) cleanFiles() {
	// An index that is cleaned while it lags behind its table loses segments for good.
	if m.cut {
		m.reap()
		return
	}
	now, spared := m.clock.Now(), map[*modelSegment]bool{}
	for _, s := range m.in(modelRetired, modelParked) {
		c := m.countdown(s, now)
		spared[s] = s.state == modelParked || m.bound && (c.held || m.shield && now.Before(c.earliest))
	}
	m.st.SyncAll()
	m.clean()
	for _, s := range m.died() {
		m.expectAlarm(s, now)
		if spared[s] {
			m.t.Fatalf("CLEAN FILES deleted %v, which is parked, held or shielded", s)
		}
	}
	// A table can be marked before its index is.
	if crashExists(m.dir + crashIndexSuffix) {
		index := m.open(m.dir + crashIndexSuffix)
		for _, s := range m.in(modelRetired) {
			if twin := index.entry(s.key.ID); !s.unindexed && (twin == nil || !twin.visible()) {
				if s.unindexed = true; spared[s] {
					m.t.Fatalf("CLEAN FILES deleted the index of %v, which is held or shielded", s)
				}
			}
		}
	}
}

// mayCrash runs a change, now and then into a crash, or into read errors, and reports whether it met either.
func (m *modelRun) mayCrash(change func() error) (crashed bool, err error) {
	if !m.oneIn(4, "crash") {
		return m.mayFailReads(change)
	}
	n := rapid.IntRange(1, 40).Draw(m.rt, "at write")
	m.st.Restart()
	m.st.FailNth(n, storetest.Call.Mutates, storetest.Fault{Crash: true, Effect: modelPick(m, "effect", storetest.None, storetest.Half)})
	err = change()
	crashed = len(m.st.Writes()) >= n
	if m.st.Restart(); !crashed {
		return false, err
	}
	if m.oneIn(2, "power loss") {
		crashMust(m.t, m.st.PowerLoss(nil))
	}
	m.counts["crashes"]++
	m.cut, m.bound = true, false
	m.start()
	return true, nil
}

func (m *modelRun) recall() {
	m.bringBack(modelPick(m, "segment in the trash", m.in(modelRetired, modelParked)...))
}
func (m *modelRun) redo() { m.bringBack(modelPick(m, "parked segment", m.in(modelParked)...)) }

func (m *modelRun) bringBack(s *modelSegment) {
	before, apply := m.clock.Now(), m.planRecall(s)
	crashed, err := m.mayCrash(func() error { return crashRecall(m.crashWorld, []journal.Key{s.key}) })
	e := m.open(m.dir).entry(s.key.ID)
	switch live := e.live() && e.start() == strconv.FormatInt(s.key.Start, 10); {
	case live && apply == nil:
		m.t.Fatalf("%v was recalled, which the model forbids", s)
	case live:
		crashMust(m.t, err)
		m.counts[map[modelState]string{modelRetired: "recalls", modelParked: "redos"}[s.state]]++
		m.bound = false
		apply(before, m.clock.Now())
	case crashed:
	case apply != nil || !errors.Is(err, snapshot.ErrUnsafe):
		m.t.Fatalf("%v was not recalled; the model allows it: %v; the error: %v", s, apply != nil, err)
	default:
		m.counts["refusals"]++
	}
}

// holdOf returns the hold of a segment or, for nil, of the table.
func (m *modelRun) holdOf(s *modelSegment) (*time.Time, []journal.Key) {
	if s == nil {
		return &m.heldUntil, nil
	}
	return &s.heldUntil, []journal.Key{s.key}
}

func (m *modelRun) hold() {
	held, keys := m.holdOf(modelPick(m, "thing to hold", append(m.in(modelRetired, modelParked), nil)...))
	until, end := time.Time{}, modelForever
	if length := modelPick(m, "length", 0, 20*time.Minute, 5*time.Hour); length != 0 {
		until = m.clock.Now().Add(length).Truncate(time.Second)
		end = until
	}
	_, err := m.r.Hold(context.Background(), crashRequest, m.dir, keys, until, "")
	crashMust(m.t, err)
	*held, m.bound = modelLater(*held, end), true
}

func (m *modelRun) release() {
	held, keys := m.holdOf(modelPick(m, "hold", slices.DeleteFunc(append(m.in(modelRetired, modelParked), nil), func(s *modelSegment) bool {
		held, _ := m.holdOf(s)
		return !held.After(m.clock.Now())
	})...))
	_, err := m.r.Release(context.Background(), crashRequest, m.dir, keys)
	crashMust(m.t, err)
	*held = time.Time{}
}

func (m *modelRun) purge() {
	s := modelPick(m, "segment in the trash", m.in(modelRetired, modelParked)...)
	refused := m.paused || m.countdown(s, m.clock.Now()).held
	_, err := m.r.Purge(context.Background(), crashRequest, m.dir, []journal.Key{s.key})
	if dead := m.died(); refused && (!errors.Is(err, snapshot.ErrUnsafe) || len(dead) > 0) || !refused && (err != nil || !slices.Equal(dead, []*modelSegment{s})) {
		m.t.Fatalf("a purge of %v took %v; the model refuses it: %v; the error: %v", s, dead, refused, err)
	}
}

func (m *modelRun) reap() {
	now, survey := m.clock.Now(), m.survey(m.dir)
	before := map[*modelSegment]modelCountdown{}
	// Which segments are the newest is not settled while an undo is half done, or an overwrite not yet seen.
	ranked := !m.cut
	for _, s := range m.in(modelRetired, modelParked) {
		before[s], ranked = m.countdown(s, now), ranked && !s.latest.IsZero()
	}
	crashed, err := m.mayCrash(m.pass)
	if m.damaged == nil {
		crashMust(m.t, err)
	}
	for _, s := range m.died() {
		if s.isOnlyCopy(m.damaged) {
			m.t.Fatalf("%v died, though %v, which replaced it, is damaged", s, m.damaged)
		}
		if shown := survey.Item(s.key); m.paused || shown.Kept && ranked || m.clock.Now().Before(modelLater(before[s].earliest, shown.Deadline)) {
			m.t.Fatalf("%v died at %v, before its time; on show was %s, kept: %v", s, now, shown.Name, shown.Kept)
		}
		m.counts["deaths"]++
	}
	if crashed {
		return
	}
	for _, s := range m.in(modelRetired, modelParked) {
		if !m.paused && m.damaged == nil && !now.Before(before[s].latest) && !m.survey(m.dir).Item(s.key).Kept {
			m.t.Fatalf("%v is due at %v, and outlives a pass", s, now)
		}
		if s.latest.IsZero() {
			s.latest = m.clock.Now()
		}
	}
	m.cut, m.bound = false, true
	m.check(true)
}

// wait jumps by some time, or to either side of a deadline.
func (m *modelRun) wait() {
	jumps := []time.Duration{10 * time.Minute, 61 * time.Minute, 3 * journal.Day}
	for _, it := range m.survey(m.dir).Items {
		if left := it.Deadline.Sub(m.clock.Now()); !it.Endless() && left > 2*time.Second {
			jumps = append(jumps, left-1500*time.Millisecond, left-500*time.Millisecond)
		}
	}
	m.clock.Advance(modelPick(m, "jump", jumps...))
	if m.oneIn(2, "then reap") {
		m.clock.Advance(time.Second)
		m.reap()
	}
}

func (m *modelRun) start() {
	if m.started = (time.Time{}); m.opts.LongRunning {
		m.started = m.clock.Now()
	}
	m.restart()
}

func (m *modelRun) reboot() {
	m.opts.LongRunning, m.opts.Flags = m.oneIn(2, "long-running"), nil
	if m.flag = modelPick(m, "--retention", 0, 90*time.Minute); m.flag != 0 {
		m.opts.Flags = journal.Policy{journal.Retention: m.flag.String()}
	}
	m.bound = false
	m.start()
}

func (m *modelRun) setPolicy(policy journal.Policy) {
	_, err := m.r.SetPolicy(context.Background(), crashRequest, m.db, policy)
	crashMust(m.t, err)
	m.clock.Advance(time.Second)
	m.bound = false
}

func (m *modelRun) changePolicy() {
	m.policy = modelPick(m, "retention", time.Hour, 2*time.Hour, journal.Day)
	m.shield, m.paused, m.keep = m.oneIn(2, "shield"), m.oneIn(6, "paused"), modelPick(m, "keep", 0, 0, 1)
	m.setPolicy(journal.Policy{
		journal.Retention: m.policy.String(), journal.Keep: strconv.Itoa(m.keep),
		journal.Shield: strconv.FormatBool(m.shield), journal.Paused: strconv.FormatBool(m.paused),
	})
}

// compare checks the store, and the trash on show, against the model.
func (m *modelRun) compare() {
	m.wantRows("in the end", m.rows())
	m.check(false)
	m.checkHistory()
	survey, trash := m.survey(m.dir), m.in(modelRetired, modelParked)
	if len(survey.Items) != len(trash) {
		m.t.Fatalf("the trash has %d entries, and the model has %v", len(survey.Items), trash)
	}
	kept, recallable := false, false
	for _, s := range trash {
		it, c := survey.Item(s.key), m.countdown(s, survey.Now)
		switch {
		case it == nil:
			m.t.Fatalf("the trash lacks %v", s)
		case (it.Hold != nil) != c.held || it.Endless() != c.earliest.Equal(modelForever):
			m.t.Fatalf("%v shows as %s with the hold %+v, and the model has %+v", s, it.Name, it.Hold, c)
		case !it.Endless() && (it.Deadline.Before(c.earliest) || it.Deadline.After(c.latest)):
			m.t.Fatalf("%v shows the deadline %v, and the model has %+v", s, it.Deadline.UTC(), c)
		}
		_, err := survey.Verdict(it)
		if allowed := m.planRecall(s) != nil; allowed != (err == nil) && !m.cut {
			m.t.Fatalf("the model allows a recall of %v: %v; the verdict: %v", s, allowed, err)
		}
		kept, recallable = kept || it.Kept, recallable || err == nil
	}
	// What is half parked is not known to be past recall, so it is kept too.
	if kept != (m.keep > 0 && recallable) && (!m.cut || m.keep == 0 || !kept) {
		m.t.Fatalf("with keep=%d, something is kept: %v; something is recallable: %v", m.keep, kept, recallable)
	}
}
