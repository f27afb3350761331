package bench_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/onhdfs"
	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

// These count bytes and calls, so they need no quiet machine.

func BenchmarkHDFSReapCalls(b *testing.B) {
	segments := scaled(1000)
	local, doomed := onhdfs.ManyDeleted(b, segments)
	s := onhdfs.Upload(b, fastCluster(b), local)
	counter := s.CountCalls()
	s.Run("reap")
	byMethod, inFlight := counter.Take()
	s.AwaitReaped(local, segments)
	total := 0
	for _, n := range byMethod {
		total += n
	}
	b.Log(byMethod)
	printRow("Namenode calls for each of "+commas(segments)+" reaped segments", fmt.Sprint(len(doomed)/segments, " files and folders each"), "≤ 8",
		fmt.Sprintf("%.1f, with up to %d at once", float64(total)/float64(segments), inFlight), total <= 8*segments)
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
	rig.Equal(b, "data files left", len(filesIn(b, root, ".carbondata")), shape.Compactions+shape.Live)
	report("`reap`", peak)
}

func BenchmarkMillionSegments(b *testing.B) {
	const segments = 1000
	tables := scaled(1000)
	m := mount(b, keptStore(b, storetest.Synthetic{Tables: tables, Live: segments, DataFiles: 1, Linked: true}))
	var found int
	took := timed(func() { found = len(rig.Output(b, "find", m.dir, "-name", "*.carbondata", "-printf", ".")) })
	if found != tables*segments {
		b.Fatalf("the walk found %d of %d data files", found, tables*segments)
	}
	peak := m.memory(b, "VmHWM")
	printRow(fmt.Sprintf("Peak memory in a full walk of %s segments in %s tables", commas(found), commas(tables)), "", "< 500 MB",
		fmt.Sprintf("%d MB (the walk took %.0f s)", peak/1e6, took.Seconds()), peak < 500e6)
}
