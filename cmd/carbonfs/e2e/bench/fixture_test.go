package bench_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/dustin/go-humanize"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

// The benchmarks take their own samples and print Markdown rows, so scripts/bench
// runs each once. They fail for a wrong result, never for a slow one.

// scaled divides a size by CARBONFS_BENCH_SHRINK. Rows name the size that was used.
func scaled(full int) int {
	divisor, _ := strconv.Atoi(os.Getenv("CARBONFS_BENCH_SHRINK")) // Unset means full size.
	return max(1, full/max(1, divisor))
}

func commas(n int) string { return humanize.Comma(int64(n)) }

// scratchDir returns a temporary folder on the disk under test, and a function that removes it early.
func scratchDir(b *testing.B) (dir string, remove func()) {
	dir, err := os.MkdirTemp(os.Getenv("CARBONFS_BENCH_DIR"), "scratch-")
	rig.Must(b, err)
	remove = func() { rig.Must(b, os.RemoveAll(dir)) }
	b.Cleanup(remove)
	return dir, remove
}

// scratchStore returns a store to change, with all of it on disk.
func scratchStore(b *testing.B, shape storetest.Synthetic) (root string, remove func()) {
	root, remove = scratchDir(b)
	rig.Must(b, shape.Write(root))
	syscall.Sync()
	return root, remove
}

// keptStore returns a store that must stay as it is: CARBONFS_BENCH_DIR keeps it for later runs.
func keptStore(b *testing.B, shape storetest.Synthetic) string {
	cache := os.Getenv("CARBONFS_BENCH_DIR")
	if cache == "" {
		root, _ := scratchStore(b, shape)
		return root
	}
	root := filepath.Join(cache, fmt.Sprintf("store-%.6x", sha256.Sum256(fmt.Appendf(nil, "%+v", shape))))
	if _, err := os.Stat(root); err != nil {
		partial, _ := scratchStore(b, shape)
		rig.Must(b, os.Rename(partial, root))
	}
	return root
}

type mounted struct {
	dir, log string
	pid      int
	// ready is how long `carbonfs mount --background` took.
	ready   time.Duration
	unmount func()
}

// mount mounts a store as a user would, reaper included.
func mount(b *testing.B, root string, flags ...string) *mounted {
	rig.NeedFUSE(b)
	binary, m := storetest.Binary(b), &mounted{dir: b.TempDir(), log: filepath.Join(b.TempDir(), "log")}
	var output []byte
	m.ready = timed(func() {
		output = rig.Output(b, binary, append([]string{"mount", "--background", "--log-file", m.log, root, m.dir}, flags...)...)
	})
	m.unmount = sync.OnceFunc(func() {
		rig.Output(b, binary, "unmount", "--force", m.dir)
		// A process that is still ending would disturb the next sample.
		rig.Await(b, "the mount's process to end", func() bool { stat := m.stat(); return stat == nil || stat[0] == "Z" })
	})
	b.Cleanup(m.unmount)
	pid := regexp.MustCompile(`process (\d+)`).FindSubmatch(output)
	if pid == nil {
		b.Fatalf("the mount does not name its process:\n%s", output)
	}
	m.pid, _ = strconv.Atoi(string(pid[1])) // They are digits.
	return m
}

// stat returns the fields of /proc/PID/stat from the state on, or nil if the process is gone.
func (m *mounted) stat() []string {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", m.pid))
	if err != nil {
		return nil
	}
	return strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
}

func (m *mounted) cpu(b *testing.B) time.Duration {
	const tick = 10 * time.Millisecond
	stat := m.stat()
	if stat == nil {
		b.Fatal("the mount's process has ended")
	}
	var user, system int
	_, err := fmt.Sscan(stat[11]+" "+stat[12], &user, &system)
	rig.Must(b, err)
	return time.Duration(user+system) * tick
}

// settle waits for the end of the first look over the store.
func (m *mounted) settle(b *testing.B) *mounted {
	rig.Await(b, "the mount to go quiet", func() bool {
		before := m.cpu(b)
		time.Sleep(500 * time.Millisecond)
		return m.cpu(b)-before <= 20*time.Millisecond
	})
	return m
}

func bindfs(b *testing.B, root string, flags ...string) *mounted {
	rig.NeedFUSE(b)
	rig.Need(b, "bindfs")
	m := &mounted{dir: b.TempDir()}
	rig.Output(b, "bindfs", append(flags, "--no-allow-other", root, m.dir)...)
	m.unmount = sync.OnceFunc(func() { rig.Output(b, "fusermount3", "-uz", m.dir) })
	b.Cleanup(m.unmount)
	return m
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

// warm times work right after an untimed run, since another side may have cost it its caches.
func warm(work func(dir string), dir string) func() time.Duration {
	return func() time.Duration {
		work(dir)
		return timed(func() { work(dir) })
	}
}

func median[T ~int | ~int64](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// compare samples both sides in turn, swapping their order each round, and prints the ratio of their medians.
func compare(work, against string, target float64, rounds int, ours, theirs func() time.Duration) {
	took := medians(rounds, ours, theirs)
	printTimes(work, against, target, took[0], took[1])
}

func printTimes(work, against string, target float64, ours, theirs time.Duration) {
	printRatio(work, against, target, float64(ours)/float64(theirs), millis(ours)+" / "+millis(theirs))
}

func millis(d time.Duration) string {
	if d < 100*time.Millisecond {
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	}
	return commas(int(d.Milliseconds())) + " ms"
}

func printRatio(work, against string, target, ratio float64, detail string) {
	printRow(work, against, fmt.Sprintf("≤ %g×", target), fmt.Sprintf("%.2f× (%s)", ratio, detail), ratio <= target)
}

func printRow(work, against, target, measured string, met bool) {
	verdict := "missed"
	if met {
		verdict = "met"
	}
	fmt.Printf("| %s | %s | %s | %s | %s |\n", work, against, target, measured, verdict)
}

// syntheticEntry is the entry of a load without files, as long as the engine writes it.
func syntheticEntry(id int, status carbon.Status) string {
	at := rig.LongAgo().UnixMilli() + int64(id)
	return fmt.Sprintf(`{"timestamp":"%d","loadStatus":%q,"loadName":"%d","dataSize":"1200","indexSize":"468","loadStartTime":"%[1]d","segmentFile":"%[3]d_%[1]d.segment"}`, at, status, id)
}

// usage is what one command took. peak is its memory in bytes.
type usage struct {
	time, cpu time.Duration
	peak      int
}

// measure runs a command that must end with an exit code. GNU time is its parent, since a child of ours would start with our own peak.
func measure(b *testing.B, code int, args ...string) (u usage) {
	report := filepath.Join(b.TempDir(), "usage")
	cmd := exec.CommandContext(b.Context(), "time", append([]string{"--quiet", "--format=%U %S %M", "--output=" + report, storetest.Binary(b)}, args...)...)
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	u.time = timed(func() { _ = cmd.Run() })
	if cmd.ProcessState.ExitCode() != code {
		b.Fatalf("%v: %v\n%s", args, cmd.ProcessState, &complaints)
	}
	text, err := os.ReadFile(report)
	rig.Must(b, err)
	var user, system float64
	_, err = fmt.Sscan(string(text), &user, &system, &u.peak)
	rig.Must(b, err)
	return usage{u.time, time.Duration((user + system) * float64(time.Second)), u.peak << 10}
}
