package bench_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

func BenchmarkLostFiles(b *testing.B) {
	rig.Need(b, "time")
	many, binary := scaled(10_000), storetest.Binary(b)
	// Each accident happens to a covered table whose trash a pause has kept so far.
	passAfter := func(segments int, retired time.Time, accident func(table string)) usage {
		root, remove := scratchStore(b, storetest.Synthetic{Deleted: segments, Live: 1, Retired: retired})
		defer remove()
		rig.Output(b, binary, "policy", root, "guard=true", "paused=true")
		rig.Output(b, binary, "reap", root)
		rig.Output(b, binary, "policy", root, "paused=false")
		accident(filepath.Join(root, storetest.SyntheticTable(0)))
		return measure(b, 0, "reap", root)
	}
	clean := func(table string) { forceClean(b, table) }
	compare("The pass after a forced CLEAN FILES of "+commas(many)+" guarded segments", commas(many/10)+" segments", 12, 3,
		func() time.Duration { return passAfter(many, time.Now(), clean).time }, func() time.Duration { return passAfter(many/10, time.Now(), clean).time })
	loseOne := func(table string) { rig.Must(b, os.RemoveAll(filepath.Join(table, carbon.SegmentDir("1")))) }
	// The large backlog takes minutes, so it has one sample, between two small ones.
	before, large, after := passAfter(many, rig.LongAgo(), loseOne), passAfter(10*many, rig.LongAgo(), loseOne), passAfter(many, rig.LongAgo(), loseOne)
	printTimes("CPU of a guarded backlog of "+commas(10*many)+" segments, one of which has lost its files", commas(many)+" segments", 12, large.cpu, (before.cpu+after.cpu)/2)
	printMemory("Its peak memory", large.peak, 400e6)
}

// forceClean leaves a table as the engine's forced CLEAN FILES does.
func forceClean(b *testing.B, table string) {
	data, err := os.ReadFile(filepath.Join(table, carbon.StatusFile))
	rig.Must(b, err)
	entries, err := carbon.ParseStatus(string(data))
	rig.Must(b, err)
	var left, archived []*carbon.Entry
	protected := carbon.Protected(entries)
	for _, e := range entries {
		if e.Status.Live() {
			left = append(left, e)
			continue
		}
		rig.Must(b, os.RemoveAll(filepath.Join(table, carbon.SegmentDir(e.ID))))
		rig.Must(b, os.Remove(filepath.Join(table, carbon.SegmentsDir, e.SegmentFile)))
		if protected[e] {
			left = append(left, e.Claimed())
		} else {
			archived = append(archived, e.Claimed())
		}
	}
	status := filepath.Join(table, carbon.StatusFile)
	rig.Must(b, os.WriteFile(filepath.Join(table, carbon.HistoryFile), carbon.FormatStatus(archived), 0o644))
	rig.Must(b, os.WriteFile(status+".write", carbon.FormatStatus(left), 0o644))
	rig.Must(b, os.Rename(status+".write", status))
}
