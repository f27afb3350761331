package bench_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/snapshot"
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
