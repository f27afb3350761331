package bench_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/store"
	"carbonfs/store/storetest"
)

func BenchmarkReap(b *testing.B) {
	segments, binary := scaled(10_000), storetest.Binary(b)
	on := func(remove func(root string)) func() time.Duration {
		return func() time.Duration {
			root, _ := scratchStore(b, storetest.Synthetic{Deleted: segments, Retired: rig.LongAgo()})
			defer rig.ExpectSegments(b, root, 0)
			return timed(func() { remove(root) })
		}
	}
	compare("Reap "+commas(segments)+" deleted segments, whole process", "`rm -rf` of the same files", 0.7, 3,
		on(func(root string) { rig.Output(b, binary, "reap", root) }),
		on(func(root string) {
			table := filepath.Join(root, storetest.SyntheticTable(0))
			rig.Output(b, "rm", "-rf", table+"/Fact/Part0", table+"/Metadata/segments")
		}))
}

func BenchmarkReapCompacted(b *testing.B) {
	compactions, binary := scaled(10_000)/4, storetest.Binary(b)
	on := func(remove func(root string)) func() time.Duration {
		return func() time.Duration {
			root, _ := scratchStore(b, storetest.Synthetic{Compactions: compactions, Retired: rig.LongAgo()})
			defer rig.ExpectSegments(b, root, compactions)
			return timed(func() { remove(root) })
		}
	}
	compare("Reap "+commas(4*compactions)+" compacted segments, with the proof that the merged ones are whole", "`rm -rf` of the same files", 1, 3,
		on(func(root string) { rig.Output(b, binary, "reap", root) }),
		on(func(root string) {
			sources := []string{"-c", `cd "$0" && rm -rf "$@"`, filepath.Join(root, storetest.SyntheticTable(0))}
			names, err := os.ReadDir(filepath.Join(sources[2], carbon.SegmentsDir))
			rig.Must(b, err)
			for _, file := range names {
				if id := carbon.ParseName(file.Name()).ID; !carbon.IsMergedID(id) {
					sources = append(sources, carbon.SegmentDir(id), carbon.SegmentsDir+"/"+file.Name())
				}
			}
			rig.Output(b, "sh", sources...)
		}))
}

// longestHold changes the first table in this process, and returns the longest that it held tablestatus.lock.
func longestHold(b *testing.B, root string, change func(*reaper.Reaper, context.Context, reaper.Request, string) ([]reaper.Step, error)) (longest time.Duration) {
	st, err := store.Open(root, store.Options{})
	rig.Must(b, err)
	locks := store.NewLocks(st, store.Options{})
	r := reaper.New(snapshot.New(st, locks, snapshot.Options{Now: time.Now}), reaper.Config{
		LockHeld: func(held time.Duration) { longest = max(longest, held) },
	})
	_, err = change(r, b.Context(), reaper.Request{By: "benchmark"}, filepath.Join(st.Root(), storetest.SyntheticTable(0)))
	rig.Must(b, err)
	rig.Must(b, locks.Close())
	rig.Must(b, st.Close())
	if longest == 0 {
		b.Fatal("the change took no lock")
	}
	return longest
}

func BenchmarkLockHold(b *testing.B) {
	entries := scaled(10_000)
	for _, due := range []int{4, entries} {
		var holds []time.Duration
		for range 3 {
			root, remove := scratchStore(b, storetest.Synthetic{Deleted: due, Live: entries - due, Retired: rig.LongAgo()})
			holds = append(holds, longestHold(b, root, (*reaper.Reaper).Reap))
			rig.ExpectSegments(b, root, entries-due)
			remove()
		}
		printHold(fmt.Sprintf("Longest hold of `tablestatus.lock`, reaping %s of %s entries", commas(due), commas(entries)), median(holds))
	}
}

func printHold(work string, held time.Duration) {
	printRow(work, "", "< 100 ms", millis(held), held < 100*time.Millisecond)
}

func BenchmarkLongHistory(b *testing.B) {
	hold := func(archived int) func() time.Duration {
		entries := make([]string, archived)
		for i := range entries {
			entries[i] = fmt.Sprintf(`{"timestamp":"1700000000500","loadStatus":"Compacted","loadName":"1.%d","dataSize":"1200","indexSize":"600",`+
				`"modificationOrDeletionTimestamp":"1700000009000","loadStartTime":"1700000000000","mergedLoadName":"0.1","visibility":"false"}`, i+1)
		}
		return func() time.Duration {
			root, remove := scratchStore(b, storetest.Synthetic{Deleted: 4, Live: 2, Retired: rig.LongAgo()})
			defer remove()
			history, err := os.Create(filepath.Join(root, storetest.SyntheticTable(0), carbon.HistoryFile))
			rig.Must(b, err)
			_, err = history.WriteString("[" + strings.Join(entries, ",") + "]")
			rig.Must(b, err)
			rig.Must(b, history.Sync())
			rig.Must(b, history.Close())
			defer rig.ExpectSegments(b, root, 2)
			return longestHold(b, root, (*reaper.Reaper).Reap)
		}
	}
	long := scaled(200_000)
	compare("Hold of `tablestatus.lock`, reaping 4 segments with "+commas(long)+" entries in the history", "The same with 10", 3, 5, hold(long), hold(10))
}

// cost returns the time and the peak memory of a command.
func cost(b *testing.B, args ...string) (time.Duration, int) {
	used := measure(b, 0, args...)
	return used.time, used.peak
}

// Of each table's entries, 40% are compacted, 30% deleted and 30% live.
func BenchmarkTenTimesTheSize(b *testing.B) {
	rig.Need(b, "time")
	const rounds, target = 3, 12
	sizes := [2]int{10 * scaled(100), 100 * scaled(100)}
	// The recall undoes one compaction, and the reap takes all that is left in the trash but its merged segment.
	commands := [][]string{{"trash"}, {"check"}, {"recall", storetest.SyntheticTable(0), "0"}, {"reap"}}
	for _, kind := range []string{"plain", "partitioned"} {
		times, peaks := make([][2][]time.Duration, len(commands)), make([][2][]int, len(commands))
		for range rounds {
			for side, size := range sizes {
				shape := storetest.Synthetic{Compactions: size / 10, Deleted: size / 10 * 3, Live: size / 10 * 2, Retired: rig.LongAgo()}
				if kind == "partitioned" {
					// Both the number of partitions and the size of each grow.
					shape.Partitions = int(math.Sqrt(float64(size)))
				}
				root, remove := scratchStore(b, shape)
				for i, command := range commands {
					took, peak := cost(b, append([]string{command[0], root}, command[1:]...)...)
					times[i][side], peaks[i][side] = append(times[i][side], took), append(peaks[i][side], peak)
				}
				rig.ExpectSegments(b, root, shape.Compactions+shape.Live+4)
				remove()
			}
		}
		for i, command := range commands {
			work := fmt.Sprintf("`%s` at %s segments, %s", command[0], commas(sizes[1]), kind)
			against := "The same at " + commas(sizes[0])
			printTimes(work+": time", against, target, median(times[i][1]), median(times[i][0]))
			large, small := median(peaks[i][1]), median(peaks[i][0])
			printRatio(work+": memory", against, target, float64(large)/float64(small), fmt.Sprintf("%d MB / %d MB", large/1e6, small/1e6))
		}
	}
}
