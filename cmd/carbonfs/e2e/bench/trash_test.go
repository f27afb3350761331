package bench_test

import (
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
