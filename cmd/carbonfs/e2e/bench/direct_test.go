package bench_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
)

// Direct I/O is a trade, so these rows show what it loses as well as what it gains.
func BenchmarkHDFSDirectIO(b *testing.B) {
	size := scaled(512) << 20
	s := uploadFiles(b, fastCluster(b), 1, size)
	scan := func(dir string, piece int) {
		f, err := os.Open(dir + "/0")
		rig.Must(b, err)
		for offset, buffer := 0, make([]byte, piece); offset < size; offset += piece {
			_, err := f.ReadAt(buffer, int64(offset))
			rig.Must(b, err)
		}
		rig.Must(b, f.Close())
	}
	for _, row := range []struct {
		work           string
		piece, earlier int
	}{
		{"first scan", 1 << 20, 0}, {"second scan", 1 << 20, 1}, {"third scan", 1 << 20, 2}, {"first scan in reads of 4 KiB", 4 << 10, 0},
	} {
		var took, cpu [2][]time.Duration
		for round := range 2 * 3 {
			side := round % 2
			m := s.Mount("--read-only", fmt.Sprint("--no-direct-io=", side == 1))
			for range row.earlier {
				scan(m.Dir, row.piece)
			}
			process := &mounted{pid: m.Pid()}
			before := process.cpu(b) + ownCPU(b)
			took[side] = append(took[side], timed(func() { scan(m.Dir, row.piece) }))
			cpu[side] = append(cpu[side], process.cpu(b)+ownCPU(b)-before)
			m.Unmount()
		}
		ours, theirs := median(took[0]), median(took[1])
		fmt.Printf("| HDFS, %s of %d MiB | The same with `--no-direct-io` | None | %.2f× (%s / %s; CPU of the mount and the reader %s / %s) | - |\n",
			row.work, size>>20, float64(ours)/float64(theirs), millis(ours), millis(theirs), millis(median(cpu[0])), millis(median(cpu[1])))
	}
}

// ownCPU includes the kernel's work on the page cache, which the reader pays for.
func ownCPU(b *testing.B) time.Duration {
	var usage syscall.Rusage
	rig.Must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
