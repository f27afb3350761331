package bench_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/reaper"
	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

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

// memory returns a figure of /proc/PID/status in bytes.
func (m *mounted) memory(b *testing.B, name string) int {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(m.pid) + "/status")
	rig.Must(b, err)
	_, status, _ = bytes.Cut(status, []byte(name+":"))
	var kibibytes int
	_, err = fmt.Sscan(string(status), &kibibytes)
	rig.Must(b, err)
	return kibibytes << 10
}

func printMemory(work string, used, limit int) {
	printRow(work, "", fmt.Sprintf("< %d MB", limit/1e6), fmt.Sprintf("%d MB", used/1e6), used < limit)
}

// Each table has 100 segments in 20 partitions, and is read through the mount before it goes.
func BenchmarkTablesThatHaveGone(b *testing.B) {
	tables := scaled(500)
	root, _ := scratchStore(b, storetest.Synthetic{Tables: tables, Live: 100, Partitions: 20, Linked: true})
	m := mount(b, root, "--sweep", "2s").settle(b)
	rig.Equal(b, "data files", len(rig.Output(b, "find", m.dir, "-name", "*.carbondata", "-printf", ".")), 200*tables)
	rig.Must(b, os.RemoveAll(filepath.Join(root, filepath.Dir(storetest.SyntheticTable(0)))))
	time.Sleep(10 * time.Second)
	printMemory("Memory after "+commas(tables)+" partitioned tables have come and gone", m.settle(b).memory(b, "VmRSS"), 100e6)
}

// Of the entries, 60% are sources of compactions, 20% deleted and 20% live.
func BenchmarkOneLargeTable(b *testing.B) {
	rig.Need(b, "time")
	entries := scaled(100_000)
	shape := storetest.Synthetic{Compactions: entries * 15 / 100, Deleted: entries / 5, Live: entries / 20, DataFiles: 1, Retired: rig.LongAgo()}
	root, _ := scratchStore(b, shape)
	report := func(what string, peak int) {
		printMemory("Peak memory of "+what+", on one table of "+commas(entries)+" entries, most of them retired", peak, 400e6)
	}
	_, peak := cost(b, "trash", root)
	report("`trash`", peak)

	m := mount(b, root).settle(b)
	lines := bytes.Count(rig.Output(b, "cat", filepath.Join(m.dir, storetest.SyntheticTable(0), ".trash/.countdown")), []byte("\n"))
	rig.Equal(b, "lines of the countdown", lines, 1+4*shape.Compactions+shape.Deleted)
	report("a mount that shows its countdown", m.memory(b, "VmHWM"))
	m.unmount()

	_, peak = cost(b, "reap", root)
	rig.ExpectSegments(b, root, shape.Compactions+shape.Live)
	report("`reap`", peak)
}
