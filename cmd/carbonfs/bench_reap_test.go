package main_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/store"
	"carbonfs/store/storetest"
)

func benchLongAgo() time.Time { return time.Now().Add(-2 * time.Hour) }

// benchExpectSegments fails unless the first table has the files of just so many segments.
func benchExpectSegments(t testing.TB, root string, want int) {
	t.Helper()
	files := map[string]int{}
	benchMust(t, filepath.WalkDir(filepath.Join(root, storetest.SyntheticTable(0)), func(name string, _ fs.DirEntry, err error) error {
		files[filepath.Ext(name)]++
		return err
	}))
	if files[".segment"] != want || files[".carbondata"] != 2*want {
		t.Fatalf("%d segment files and %d data files are left, want those of %d segments", files[".segment"], files[".carbondata"], want)
	}
}

func TestSyntheticStoresAreSound(t *testing.T) {
	for name, partitions := range map[string]int{"plain": 0, "partitioned": 3} {
		t.Run(name, func(t *testing.T) {
			root, binary := t.TempDir(), storetest.Binary(t)
			benchMust(t, storetest.Synthetic{
				Tables: 2, Compactions: 2, Deleted: 3, Live: 2, Retired: benchLongAgo(), Partitions: partitions, Linked: true,
			}.Write(root))
			benchRun(t, binary, "check", root)
			var trash []struct{ Recallable bool }
			benchMust(t, json.Unmarshal(benchRun(t, binary, "trash", root, "--json"), &trash))
			recallable := 0
			for _, entry := range trash {
				if entry.Recallable {
					recallable++
				}
			}
			if want := 2 * (2*4 + 3); len(trash) != want || recallable != want {
				t.Fatalf("%d of %d entries are recallable, want all of %d", recallable, len(trash), want)
			}
			benchRun(t, binary, "reap", root)
			benchExpectSegments(t, root, 4)
			benchRun(t, binary, "check", root)
		})
	}
}

func BenchmarkReap(b *testing.B) {
	segments, binary := benchSize(10_000), storetest.Binary(b)
	on := func(remove func(root string)) func() time.Duration {
		return func() time.Duration {
			root, _ := benchScratchStore(b, storetest.Synthetic{Deleted: segments, Retired: benchLongAgo()})
			defer benchExpectSegments(b, root, 0)
			return benchTime(func() { remove(root) })
		}
	}
	benchCompare("Reap "+benchCount(segments)+" segments, whole process", "`rm -rf` of the same files", 0.8, 3,
		on(func(root string) { benchRun(b, binary, "reap", root) }),
		on(func(root string) {
			table := filepath.Join(root, storetest.SyntheticTable(0))
			benchRun(b, "rm", "-rf", table+"/Fact/Part0", table+"/Metadata/segments")
		}))
}

// benchLongestHold reaps the first table in this process, and returns the longest that it held tablestatus.lock.
func benchLongestHold(b *testing.B, root string) (longest time.Duration) {
	st, err := store.Open(root, store.Options{})
	benchMust(b, err)
	locks := store.NewLocks(st, store.Options{})
	r := reaper.New(snapshot.New(st, locks, snapshot.Options{Now: time.Now}), reaper.Config{
		LockHeld: func(held time.Duration) { longest = max(longest, held) },
	})
	_, err = r.Reap(b.Context(), reaper.Request{By: "benchmark"}, filepath.Join(st.Root(), storetest.SyntheticTable(0)))
	benchMust(b, err)
	benchMust(b, locks.Close())
	benchMust(b, st.Close())
	if longest == 0 {
		b.Fatal("the reap took no lock")
	}
	return longest
}

func BenchmarkLockHold(b *testing.B) {
	entries := benchSize(10_000)
	for _, due := range []int{4, entries} {
		var holds []time.Duration
		for range 3 {
			root, remove := benchScratchStore(b, storetest.Synthetic{Deleted: due, Live: entries - due, Retired: benchLongAgo()})
			holds = append(holds, benchLongestHold(b, root))
			benchExpectSegments(b, root, entries-due)
			remove()
		}
		held := benchMedian(holds)
		benchRow(fmt.Sprintf("Longest hold of `tablestatus.lock`, reaping %s of %s entries", benchCount(due), benchCount(entries)),
			"", "< 100 ms", benchMillis(held), held < 100*time.Millisecond)
	}
}

// benchCost runs carbonfs, and returns its time and its peak memory in bytes. GNU time
// reads the latter, because the figure for a child of ours starts at our own size.
func benchCost(b *testing.B, args ...string) (time.Duration, int) {
	report := filepath.Join(b.TempDir(), "peak")
	args = append([]string{"--format=%M", "--output=" + report, storetest.Binary(b)}, args...)
	took := benchTime(func() { benchRun(b, "time", args...) })
	text, err := os.ReadFile(report)
	benchMust(b, err)
	kibibytes, err := strconv.Atoi(strings.TrimSpace(string(text)))
	benchMust(b, err)
	return took, kibibytes << 10
}

// Of each table's entries, 40% are compacted, 30% deleted and 30% live.
func BenchmarkTenTimesTheSize(b *testing.B) {
	benchNeed(b, "time")
	const rounds, target = 3, 12
	sizes := [2]int{10 * benchSize(100), 100 * benchSize(100)}
	// The recall undoes one compaction, and the reap takes all that is left in the trash but its merged segment.
	commands := [][]string{{"trash"}, {"check"}, {"recall", storetest.SyntheticTable(0), "0"}, {"reap"}}
	for _, kind := range []string{"plain", "partitioned"} {
		times, peaks := make([][2][]time.Duration, len(commands)), make([][2][]int, len(commands))
		for range rounds {
			for side, size := range sizes {
				shape := storetest.Synthetic{Compactions: size / 10, Deleted: size / 10 * 3, Live: size / 10 * 2, Retired: benchLongAgo()}
				if kind == "partitioned" {
					// Both the number of partitions and the size of each grow.
					shape.Partitions = int(math.Sqrt(float64(size)))
				}
				root, remove := benchScratchStore(b, shape)
				for i, command := range commands {
					took, peak := benchCost(b, append([]string{command[0], root}, command[1:]...)...)
					times[i][side], peaks[i][side] = append(times[i][side], took), append(peaks[i][side], peak)
				}
				benchExpectSegments(b, root, shape.Compactions+shape.Live+4)
				remove()
			}
		}
		for i, command := range commands {
			work := fmt.Sprintf("`%s` at %s segments, %s", command[0], benchCount(sizes[1]), kind)
			against := "The same at " + benchCount(sizes[0])
			benchTimes(work+": time", against, target, benchMedian(times[i][1]), benchMedian(times[i][0]))
			large, small := benchMedian(peaks[i][1]), benchMedian(peaks[i][0])
			benchRatio(work+": memory", against, target, float64(large)/float64(small), fmt.Sprintf("%d MB / %d MB", large/1e6, small/1e6))
		}
	}
}
