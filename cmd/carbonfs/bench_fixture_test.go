package main_test

import (
	"bytes"
	"context"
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

	"carbonfs/store/storetest"
)

// The benchmarks take their own samples and print Markdown rows, so scripts/bench
// runs each once. They fail for a wrong result, never for a slow one.

func benchMust(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// benchSize divides a size by CARBONFS_BENCH_SHRINK. Rows name the size that was used.
func benchSize(full int) int {
	divisor, _ := strconv.Atoi(os.Getenv("CARBONFS_BENCH_SHRINK")) // Unset means full size.
	return max(1, full/max(1, divisor))
}

func benchCount(n int) string { return humanize.Comma(int64(n)) }

func benchNeed(t testing.TB, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		storetest.Unavailable(t, "%v", err)
	}
}

func benchNeedFUSE(t testing.TB) {
	t.Helper()
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		storetest.Unavailable(t, "no FUSE: %v", err)
	}
	benchMust(t, device.Close())
}

// benchRun runs a program that must succeed, and returns its standard output.
func benchRun(t testing.TB, program string, args ...string) []byte {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stderr, command.WaitDelay = &stderr, 5*time.Second
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s %.200q: %v\n%.2000s%.2000s", program, args, err, &stderr, output)
	}
	return output
}

// benchDir returns a temporary folder on the disk under test, and a function that removes it early.
func benchDir(b *testing.B) (dir string, remove func()) {
	dir, err := os.MkdirTemp(os.Getenv("CARBONFS_BENCH_DIR"), "scratch-")
	benchMust(b, err)
	remove = func() { benchMust(b, os.RemoveAll(dir)) }
	b.Cleanup(remove)
	return dir, remove
}

// benchScratchStore returns a store to change, with all of it on disk.
func benchScratchStore(b *testing.B, shape storetest.Synthetic) (root string, remove func()) {
	root, remove = benchDir(b)
	benchMust(b, shape.Write(root))
	syscall.Sync()
	return root, remove
}

// benchStore returns a store that must stay as it is: CARBONFS_BENCH_DIR keeps it for later runs.
func benchStore(b *testing.B, shape storetest.Synthetic) string {
	cache := os.Getenv("CARBONFS_BENCH_DIR")
	if cache == "" {
		root, _ := benchScratchStore(b, shape)
		return root
	}
	root := filepath.Join(cache, fmt.Sprintf("store-%.6x", sha256.Sum256(fmt.Appendf(nil, "%+v", shape))))
	if _, err := os.Stat(root); err != nil {
		partial, _ := benchScratchStore(b, shape)
		benchMust(b, os.Rename(partial, root))
	}
	return root
}

type benchMounted struct {
	dir, log string
	pid      int
	// ready is how long `carbonfs mount --background` took.
	ready   time.Duration
	unmount func()
}

// benchMount mounts a store as a user would, reaper included.
func benchMount(b *testing.B, root string, flags ...string) *benchMounted {
	benchNeedFUSE(b)
	binary, m := storetest.Binary(b), &benchMounted{dir: b.TempDir(), log: filepath.Join(b.TempDir(), "log")}
	var output []byte
	m.ready = benchTime(func() {
		output = benchRun(b, binary, append([]string{"mount", "--background", "--log-file", m.log, root, m.dir}, flags...)...)
	})
	m.unmount = sync.OnceFunc(func() {
		benchRun(b, binary, "unmount", "--force", m.dir)
		// A process that is still ending would disturb the next sample.
		benchAwait(b, "the mount's process to end", func() bool { stat := m.stat(); return stat == nil || stat[0] == "Z" })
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
func (m *benchMounted) stat() []string {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", m.pid))
	if err != nil {
		return nil
	}
	return strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
}

func (m *benchMounted) cpu(b *testing.B) time.Duration {
	const tick = 10 * time.Millisecond
	stat := m.stat()
	if stat == nil {
		b.Fatal("the mount's process has ended")
	}
	var user, system int
	_, err := fmt.Sscan(stat[11]+" "+stat[12], &user, &system)
	benchMust(b, err)
	return time.Duration(user+system) * tick
}

// settle waits for the end of the first look over the store.
func (m *benchMounted) settle(b *testing.B) *benchMounted {
	benchAwait(b, "the mount to go quiet", func() bool {
		before := m.cpu(b)
		time.Sleep(500 * time.Millisecond)
		return m.cpu(b)-before <= 20*time.Millisecond
	})
	return m
}

func benchAwait(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func benchBindfs(b *testing.B, root string, flags ...string) *benchMounted {
	benchNeedFUSE(b)
	benchNeed(b, "bindfs")
	m := &benchMounted{dir: b.TempDir()}
	benchRun(b, "bindfs", append(flags, "--no-allow-other", root, m.dir)...)
	m.unmount = sync.OnceFunc(func() { benchRun(b, "fusermount3", "-uz", m.dir) })
	b.Cleanup(m.unmount)
	return m
}

func benchTime(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

// benchWarm times work right after an untimed run, since another side may have cost it its caches.
func benchWarm(work func(dir string), dir string) func() time.Duration {
	return func() time.Duration {
		work(dir)
		return benchTime(func() { work(dir) })
	}
}

func benchMedian[T ~int | ~int64](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// benchCompare samples both sides in turn, swapping their order each round, and prints the ratio of their medians.
func benchCompare(work, against string, target float64, rounds int, ours, theirs func() time.Duration) {
	var times [2][]time.Duration
	for round := range rounds {
		for turn := range 2 {
			side := (round + turn) % 2
			times[side] = append(times[side], [2]func() time.Duration{ours, theirs}[side]())
		}
	}
	benchTimes(work, against, target, benchMedian(times[0]), benchMedian(times[1]))
}

func benchTimes(work, against string, target float64, ours, theirs time.Duration) {
	benchRatio(work, against, target, float64(ours)/float64(theirs), benchMillis(ours)+" / "+benchMillis(theirs))
}

func benchMillis(d time.Duration) string {
	if d < 100*time.Millisecond {
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	}
	return benchCount(int(d.Milliseconds())) + " ms"
}

func benchRatio(work, against string, target, ratio float64, detail string) {
	benchRow(work, against, fmt.Sprintf("≤ %g×", target), fmt.Sprintf("%.2f× (%s)", ratio, detail), ratio <= target)
}

func benchRow(work, against, target, measured string, met bool) {
	verdict := "missed"
	if met {
		verdict = "met"
	}
	fmt.Printf("| %s | %s | %s | %s | %s |\n", work, against, target, measured, verdict)
}
