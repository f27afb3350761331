package bench_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"path/filepath"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

func BenchmarkCopyOutOfTheTrash(b *testing.B) {
	files, partitions := scaled(50_000), scaled(5_000)
	for _, row := range []struct {
		work, live string
		shape      storetest.Synthetic
		want       int
	}{
		{commas(files) + " files", "Fact/Part0/Segment_1", storetest.Synthetic{DataFiles: files}, files + 1},
		{commas(partitions) + " partitions", "day=*", storetest.Synthetic{DataFiles: partitions, Partitions: partitions}, 2 * partitions},
	} {
		row.shape.Deleted, row.shape.Live, row.shape.Retired = 1, 1, rig.LongAgo()
		root, remove := scratchStore(b, row.shape)
		copying := func(from string) func() time.Duration {
			return func() time.Duration {
				m, into := mount(b, root, "--no-reap").settle(b), storetest.MemoryDir(b)
				defer m.unmount()
				before := m.cpu(b)
				took := timed(func() {
					rig.Output(b, "sh", "-c", `cd "$0" && cp -r `+from+` "$1"`, filepath.Join(m.dir, storetest.SyntheticTable(0)), into)
				})
				b.Logf("cp -r %s: %s, and %s of the mount's CPU", from, millis(took), millis(m.cpu(b)-before))
				rig.Equal(b, "files copied", countFiles(b, into), row.want)
				rig.Output(b, "find", into, "-mindepth", "1", "-delete")
				return took
			}
		}
		compare(fmt.Sprintf("`cp -r` of a trash entry with %s", row.work), "A live segment", 1.2, 3, copying(".trash/Segment_0"), copying(row.live))
		remove()
	}
}

func countFiles(b *testing.B, root string) (n int) {
	rig.Must(b, filepath.WalkDir(root, func(_ string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			n++
		}
		return err
	}))
	return n
}

func BenchmarkManyDeletedTables(b *testing.B) {
	works := []string{"`mv` to the trash", "`ls -l`", "`purge`"}
	many := scaled(2000)
	var took [2][3][]time.Duration
	for round := range 2 * 3 {
		side, tables := round%2, []int{many, many / 10}[round%2]
		root, remove := scratchStore(b, storetest.Synthetic{Tables: tables, Live: 1})
		m := mount(b, root, "--no-reap").settle(b)
		for i, work := range []func(){
			func() { rig.Output(b, "sh", "-c", `cd "$0"/sales && mv t* .trash/`, m.dir) },
			func() {
				rig.Equal(b, "tables listed", bytes.Count(rig.Output(b, "ls", "-l", m.dir+"/sales/.trash"), []byte("@expires-")), tables)
			},
			func() { rig.Output(b, storetest.Binary(b), "purge", root, "--all", "--yes") },
		} {
			before := m.cpu(b)
			took[side][i] = append(took[side][i], timed(work))
			b.Logf("%s of %d: %s of the mount's CPU", works[i], tables, millis(m.cpu(b)-before))
		}
		rig.Equal(b, "files left", countFiles(b, root+"/sales/.carbonfs/deleted"), 0)
		m.unmount()
		remove()
	}
	for i, work := range works {
		printTimes(fmt.Sprintf("%s of %s deleted tables", work, commas(many)), commas(many/10)+" tables", 12, median(took[0][i]), median(took[1][i]))
	}
}
