package bench_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/onhdfs"
	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

func quietTables(tables int) storetest.Synthetic {
	return storetest.Synthetic{Tables: tables, Live: 2, Linked: true}
}

func BenchmarkMountReady(b *testing.B) {
	// "The same time" allows for the noise of a ratio near 1.
	const same = 1.2
	ready := func(tables int) func() time.Duration {
		root := keptStore(b, quietTables(tables))
		return func() time.Duration {
			m := mount(b, root)
			defer m.unmount()
			return m.ready
		}
	}
	many := scaled(10_000)
	compare("Mount ready, "+commas(many)+" tables", "The same with 10 tables", same, 15, ready(many), ready(10))
}

// Every table has its versions recorded.
func BenchmarkQuietTables(b *testing.B) {
	// The window is the default --sweep, so it has one sweep in it.
	tables, window := scaled(10_000), time.Duration(scaled(60))*time.Second
	root, _ := scratchStore(b, quietTables(tables))
	for _, with := range []string{"history", "history and the guard"} {
		rig.Output(b, storetest.Binary(b), "policy", root, fmt.Sprint("guard=", with != "history"))
		rig.Output(b, storetest.Binary(b), "reap", root)
		m := mount(b, root, "--sweep", window.String()).settle(b)
		before := m.cpu(b)
		time.Sleep(window)
		share := 100 * float64(m.cpu(b)-before) / float64(window)
		printRow(fmt.Sprintf("%s quiet tables with %s, over %.0f s", commas(tables), with, window.Seconds()), "", "< 1% of a core", fmt.Sprintf("%.2f%%", share), share < 1)
		m.unmount()
	}
}

// The calls are counted on their way to a real namenode. The window is long
// enough for what the reaper does only every tenth sweep.
func BenchmarkQuietTablesOnHDFS(b *testing.B) {
	const sweeps, sweep = 20, time.Second
	tables := scaled(100)
	s := onhdfs.Upload(b, storetest.StartCluster(b, storetest.PlainHDFS), keptStore(b, quietTables(tables)))
	requests := s.Overhear()
	s.Mount("--sweep", sweep.String())
	aboutTables := func(sent string) int {
		return strings.Count(sent, s.Root+"/"+strings.TrimSuffix(storetest.SyntheticTable(0), "0"))
	}
	// The window opens after the first passes, shortly before a sweep, since sweeps drift later.
	time.Sleep(3 * sweep)
	rig.Await(b, "a pause between sweeps", func() bool {
		time.Sleep(sweep / 5)
		return aboutTables(requests.Take()) == 0
	})
	rig.Await(b, "a sweep", func() bool { return aboutTables(requests.Take()) > 0 })
	time.Sleep(sweep * 4 / 5)
	requests.Take()
	time.Sleep(sweeps * sweep)
	sent := requests.Take()
	calls, all := aboutTables(sent), strings.Count(sent, "hdfs.protocol.ClientProtocol")
	if calls == 0 || all < calls {
		b.Fatalf("counted %d calls, %d of them about tables", all, calls)
	}
	printRow(fmt.Sprintf("%s quiet tables on HDFS, over %d sweeps", commas(tables), sweeps), "", "≤ 1 namenode call a table per sweep",
		fmt.Sprintf("%.2f (and %.0f per sweep for the store)", float64(calls)/float64(tables*sweeps), float64(all-calls)/sweeps), calls <= tables*sweeps)
}

func BenchmarkTrashBeyondTheLimit(b *testing.B) {
	rig.Need(b, "time")
	root, _ := scratchStore(b, storetest.Synthetic{Live: 1})
	entries := make([]string, 1_000_000)
	for i := range entries {
		entries[i] = syntheticEntry(i, carbon.MarkedForDelete)
	}
	rig.Must(b, os.WriteFile(filepath.Join(root, storetest.SyntheticTable(0), carbon.StatusFile), []byte("["+strings.Join(entries, ",")+"]"), 0o644))
	used := measure(b, 1, "reap", root)
	printRow("Refusing to reap a trash of "+commas(len(entries))+" segments", "", "< 2,000 MB", fmt.Sprintf("%d MB, in %.0f s", used.peak/1e6, used.time.Seconds()), used.peak < 2000e6)
}
