package engine_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

// shortRetention is a few steps long, so that entries expire all through the run.
var shortRetention = []string{"--retention", "15s", "--allow-short-retention"}

// A walk takes random steps on one table.
type walk struct {
	*model
	deleted map[string]rowSet // the rows of the segments that the walk deleted
}

// A step takes a random number to choose with, and returns what it did, or "" if it cannot be taken.
var moves = []struct {
	weight int
	take   func(w *walk, choice int) string
}{
	{26, func(w *walk, _ int) string { w.insert(1); return "INSERT" }},
	{8, (*walk).updateRow},
	{10, (*walk).deleteSome},
	{20, (*walk).compactSome},
	{5, (*walk).deleteSegment},
	{25, (*walk).recall},
	{4, func(w *walk, _ int) string { w.reap(); return "reap" }},
	{2, func(w *walk, _ int) string { w.cleanFiles(); return "CLEAN FILES" }},
}

// The seed fixes the choices. What the reaper has taken by then depends on time.
func TestEngineMatchesAModelWithAReaperAlongside(t *testing.T) {
	seed, steps := setting(t, "CARBONFS_ENGINE_SEED", 1), setting(t, "CARBONFS_ENGINE_STEPS", 210)
	store := newWarehouse(t)
	var walks []*walk
	for _, kind := range []tableKind{plain, partitioned, indexed} {
		walk := &walk{store.create(kind.name, kind), map[string]rowSet{}}
		walk.insert(2)
		walks = append(walks, walk)
	}
	stopReaper := startReaper(t, store.root)

	var weighted []int
	for i, step := range moves {
		weighted = append(weighted, slices.Repeat([]int{i}, step.weight)...)
	}
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	taken := map[string]int{}
	for n := 1; n <= steps; {
		// Ten steps in a row on one table let a recall come before the deadline.
		walk := walks[n/10%len(walks)]
		did := moves[weighted[random.IntN(len(weighted))]].take(walk, random.Int())
		if did == "" {
			continue
		}
		taken[did]++
		walk.check(fmt.Sprintf("seed %d, step %d (%s)", seed, n, did))
		n++
	}
	t.Logf("seed %d: %v", seed, taken)
	for _, step := range []string{"INSERT", "UPDATE", "DELETE", "compaction", "reap", "undo or redo"} {
		if taken[step] == 0 {
			t.Errorf("the run had no %s, so it proves too little", step)
		}
	}

	for _, walk := range walks {
		walk.insert(2)
		walk.compact("major")
	}
	for _, walk := range walks {
		rig.Await(t, "the reaper alongside empties the trash", func() bool { return len(walk.trash()) == 0 })
	}
	stopReaper()
	for _, walk := range walks {
		walk.reap() // finishes whatever the signal cut short
		live := walk.live(walk.name)
		walk.expect("at the end", live...)
		walk.expectFiles("at the end", live...)
	}
}

func (w *walk) anyRow(choice int) (id int, ok bool) {
	if len(w.rows) == 0 {
		return 0, false
	}
	return slices.Sorted(maps.Keys(w.rows))[choice%len(w.rows)], true
}

func (w *walk) updateRow(choice int) string {
	id, ok := w.anyRow(choice)
	if !ok || !w.kind.updates {
		return ""
	}
	w.update(id, fmt.Sprint("u", choice%1000))
	return "UPDATE"
}

// deleteSome deletes one row, or now and then all that is left of a load, which can empty a segment.
func (w *walk) deleteSome(choice int) string {
	id, ok := w.anyRow(choice / 4)
	switch {
	case !ok:
		return ""
	case choice%4 == 0:
		w.deleteRows(id/100*100, id/100*100+99)
	default:
		w.deleteRows(id, id)
	}
	return "DELETE"
}

func (w *walk) compactSome(choice int) string {
	before := w.live(w.name)
	w.compact([]string{"minor", "major"}[choice%2])
	if slices.Equal(before, w.live(w.name)) {
		return ""
	}
	return "compaction"
}

func (w *walk) deleteSegment(choice int) string {
	live := w.live(w.name)
	if len(live) < 2 {
		return ""
	}
	segment := live[choice%len(live)]
	w.deleted[segment] = w.rowsOf(segment)
	w.forget(w.deleted[segment])
	if choice/len(live)%2 == 0 {
		w.sql("DELETE FROM TABLE %s WHERE SEGMENT.ID IN (%s)", w.model, segment)
	} else {
		w.carbonfs("delete", segment)
	}
	return "segment deletion"
}

// recall tries any entry of the trash, and holds carbonfs to the verdict that it showed.
func (w *walk) recall(choice int) string {
	entries := w.trash(shortRetention...)
	if len(entries) == 0 {
		return ""
	}
	entry := entries[choice%len(entries)]
	// A parked segment can share its id with another entry, and either may be meant.
	namesakes := slices.DeleteFunc(slices.Clone(entries), func(e trashEntry) bool { return e.Segment != entry.Segment })
	if len(namesakes) > 1 {
		return ""
	}
	_, output, code := rig.Run(w.t, storetest.Binary(w.t), "recall", w.root, w.path(), entry.Segment)
	// A recall can need other entries, so any passed deadline excuses a refusal.
	expired := slices.ContainsFunc(entries, func(e trashEntry) bool { return e.ExpiresAt.Before(time.Now()) })
	switch {
	case code == 1 && (!entry.Recallable || expired):
		return "refused recall"
	case code != 0 || !entry.Recallable:
		w.t.Fatalf("recalling %+v exited %d:\n%s\n%s", entry, code, output, w.describe())
	}
	if !slices.Contains(w.live(w.name), entry.Segment) {
		w.t.Fatalf("%s is not live after its recall:\n%s\n%s", entry.Segment, output, w.describe())
	}
	rows, deleted := w.deleted[entry.Segment]
	if !deleted {
		return "undo or redo"
	}
	maps.Copy(w.rows, rows)
	delete(w.deleted, entry.Segment)
	return "recall of a deleted segment"
}

// startReaper runs `reap --watch`, and returns a function that stops it.
func startReaper(t *testing.T, root string) (stop func()) {
	t.Helper()
	var log bytes.Buffer
	reaper := exec.Command(storetest.Binary(t),
		append([]string{"reap", "--watch", root, "--startup-delay", "0s"}, shortRetention...)...)
	reaper.Stdout, reaper.Stderr = &log, &log
	rig.Must(t, reaper.Start())
	stop = func() {
		if reaper.ProcessState != nil {
			return
		}
		rig.Must(t, reaper.Process.Signal(syscall.SIGTERM))
		if err := reaper.Wait(); err != nil {
			t.Errorf("the reaper ended badly: %v", err)
		}
		if t.Failed() {
			t.Logf("the reaper's log ends:\n%s", log.Bytes()[max(0, log.Len()-4096):])
		}
	}
	t.Cleanup(stop)
	return stop
}

func setting(t *testing.T, variable string, otherwise int) int {
	t.Helper()
	text := os.Getenv(variable)
	if text == "" {
		return otherwise
	}
	n, err := strconv.Atoi(text)
	rig.Must(t, err)
	return n
}
