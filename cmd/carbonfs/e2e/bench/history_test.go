package bench_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/onhdfs"
	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/store"
	"carbonfs/store/storetest"
)

func versionsOf(b *testing.B, root string) (rows []snapshot.VersionRow) {
	rig.Must(b, json.Unmarshal(rig.Output(b, storetest.Binary(b), "history", root, storetest.SyntheticTable(0), "--json"), &rows))
	return rows
}

func BenchmarkHistory(b *testing.B) {
	many, binary := scaled(10_000), storetest.Binary(b)
	large, _ := scratchStore(b, storetest.Synthetic{Compactions: many / 5})
	small, _ := scratchStore(b, storetest.Synthetic{Compactions: many / 50})
	work := "`history` of a table with " + commas(len(versionsOf(b, large))) + " versions"
	run := func(command, root string) func() time.Duration {
		return func() time.Duration {
			return timed(func() { rig.Output(b, binary, command, root, storetest.SyntheticTable(0)) })
		}
	}
	compare(work, "`trash` of that table", 2, 3, run("history", large), run("trash", large))
	compare(work, "The same with a tenth as many", 12, 3, run("history", large), run("history", small))
}

func BenchmarkHistoryOfALargeTable(b *testing.B) {
	rig.Need(b, "time")
	many, peak := scaled(100_000), 0
	history := func(segments int) func() time.Duration {
		root := keptStore(b, storetest.Synthetic{Compactions: segments / 5})
		return func() time.Duration {
			used := measure(b, 0, "history", root, storetest.SyntheticTable(0))
			peak = max(peak, used.peak)
			return used.cpu
		}
	}
	compare("CPU of `history` of "+commas(many)+" segments", commas(many/10)+" segments", 12, 3, history(many), history(many/10))
	printMemory("Its peak memory", peak, 400e6)
}

func BenchmarkRestore(b *testing.B) {
	count, binary, table := scaled(1000), storetest.Binary(b), storetest.SyntheticTable(0)
	compare("`restore` across "+commas(count)+" versions", "A recall of as many segments", 2, 3, func() time.Duration {
		root, remove := scratchStore(b, storetest.Synthetic{Live: count + 1})
		defer remove()
		first := versionsOf(b, root)[0].Version
		return timed(func() { rig.Output(b, binary, "restore", root, table, first) })
	}, func() time.Duration {
		root, remove := scratchStore(b, storetest.Synthetic{Deleted: count, Live: 1})
		defer remove()
		args := []string{"recall", root, table}
		for id := range count {
			args = append(args, fmt.Sprint(id))
		}
		return timed(func() { rig.Output(b, binary, args...) })
	})

	var holds []time.Duration
	for range 3 {
		root, remove := scratchStore(b, storetest.Synthetic{Live: count + 1})
		first := reaper.Restoring{Name: versionsOf(b, root)[0].Version}
		holds = append(holds, longestHold(b, root, func(r *reaper.Reaper, ctx context.Context, req reaper.Request, dir string) ([]reaper.Step, error) {
			return r.Restore(ctx, req, dir, first)
		}))
		remove()
	}
	printHold("Longest hold of `tablestatus.lock` in that restore", median(holds))
}

// newestVersion returns the first table's folder in a mount, and the same in its newest version.
func newestVersion(b *testing.B, root string) (live, past string) {
	versions := versionsOf(b, root)
	live = filepath.Join(mount(b, root).settle(b).dir, storetest.SyntheticTable(0))
	return live, filepath.Join(live, snapshot.HistoryName, versions[len(versions)-1].Version, filepath.Base(live))
}

func BenchmarkReadingAVersion(b *testing.B) {
	const against, large, small = "The live view", 1 << 20, 4 << 10
	inTable := func(root string) (names []string) {
		for _, name := range filesIn(b, root, ".carbondata") {
			names = append(names, strings.TrimPrefix(name, storetest.SyntheticTable(0)))
		}
		return names
	}
	buffer, offsets := make([]byte, large), make([]int64, scaled(256))
	for i := range offsets {
		offsets[i] = int64(i) * large
	}
	root, _ := scratchStore(b, storetest.Synthetic{Live: 1, DataFiles: 1, DataBytes: len(offsets) * large})
	names := inTable(root)
	live, past := newestVersion(b, root)
	scan := func(dir string) { readAt(b, dir+names[0], buffer, offsets...) }
	compare("Sequential 1 MiB reads in a version", against, 1.1, 31, warm(scan, past), warm(scan, live))

	segments := scaled(1000)
	root, _ = scratchStore(b, storetest.Synthetic{Live: segments, DataBytes: small})
	names = inTable(root)
	live, past = newestVersion(b, root)
	read := func(dir string) {
		for _, name := range names {
			readAt(b, dir+name, buffer[:small], 0)
		}
	}
	compare("Open, read and close "+commas(len(names))+" files of 4 KiB in a version", against, 1.1, 15, warm(read, past), warm(read, live))
	list := func(dir string) {
		rig.Equal(b, "data files listed", bytes.Count(rig.Output(b, "ls", "-lR", dir+"/Fact"), []byte(".carbondata\n")), len(names))
	}
	compare("`ls -lR` over "+commas(segments)+" segments in a version", against, 1.1, 15, warm(list, past), warm(list, live))
}

func BenchmarkRecordOneCommit(b *testing.B) {
	entries, binary, table := scaled(10_000), storetest.Binary(b), storetest.SyntheticTable(0)
	root, _ := scratchStore(b, storetest.Synthetic{Live: entries})
	stat := func() os.FileInfo {
		info, err := os.Stat(filepath.Join(root, table, snapshot.RecordPath))
		rig.Must(b, err)
		return info
	}
	rig.Output(b, binary, "delete", root, table, "1")
	before := stat()
	rig.Output(b, binary, "recall", root, table, "1")
	written := stat().Size()
	if os.SameFile(before, stat()) {
		written -= before.Size()
	}
	printRow("Recording one commit on a table of "+commas(entries)+" entries", "", "< 4 kB written", fmt.Sprint(written, " B"), written < 4000)
}

// The commits are enough for one merge of the record's tail, which the mean includes.
func BenchmarkRecordOneCommitOnHDFS(b *testing.B) {
	const commits = 200
	entries, table := scaled(10_000), storetest.SyntheticTable(0)
	// Recording loads needs only their entries.
	root, _ := scratchStore(b, storetest.Synthetic{Live: 1})
	loads := make([]*carbon.Entry, entries+commits)
	for i := range loads {
		var err error
		loads[i], err = carbon.ParseEntry(syntheticEntry(i, carbon.Success))
		rig.Must(b, err)
	}
	s := onhdfs.Upload(b, fastCluster(b), root)
	st := openInProcess(b, s)
	counted, dir := &countingStore{Store: st}, path.Join(s.Root, table)
	r := reaper.New(snapshot.New(counted, store.NewLocks(st, store.Options{}), snapshot.Options{Now: time.Now}), reaper.Config{})
	like, err := st.Stat(dir)
	rig.Must(b, err)
	var written []int
	for count := entries; count <= len(loads); count++ {
		status := path.Join(dir, carbon.StatusFile)
		rig.Must(b, errors.Join(st.Create(status+".write", carbon.FormatStatus(loads[:count]), like), st.Replace(status+".write", status)))
		counted.bytes = 0
		_, err := r.Reap(b.Context(), reaper.Request{By: "bench"}, dir)
		rig.Must(b, err)
		written = append(written, counted.bytes)
	}
	total := 0
	for _, bytes := range written[1:] {
		total += bytes
	}
	rig.Equal(b, "commits that were not recorded", slices.Contains(written, 0), false)
	printRow(fmt.Sprintf("Recording each of %d commits on HDFS, on a table of %s entries", commits, commas(entries)), "", "< 64 kB written",
		fmt.Sprintf("%d kB in the mean (median %d kB, most %d kB)", total/commits/1000, median(written[1:])/1000, slices.Max(written[1:])/1000), total/commits < 64_000)
}

// countingStore counts the bytes that are written to a table's record.
type countingStore struct {
	store.Store
	bytes int
}

func (s *countingStore) Create(name string, data []byte, like os.FileInfo) error {
	if strings.Contains(name, snapshot.RecordPath) {
		s.bytes += len(data)
	}
	return s.Store.Create(name, data, like)
}
