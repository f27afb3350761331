package hdfs_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/onhdfs"
	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

func TestHDFSStatusSaysWhereTheReaperRuns(t *testing.T) {
	t.Parallel()
	s := onhdfs.Case(t, storetest.SharedCluster(t), "01-minor")
	rig.Contains(t, s.Run("status"), "No reaper is running.")
	mount := s.Mount()
	rig.Await(t, "the mount to reap", func() bool { return strings.Contains(mount.Log(), "msg=reaping") })
	rig.Contains(t, s.Run("status"), "A reaper is running on "+s.URL, fmt.Sprint("process ", mount.Pid()))

	// The namenode still shows the lease as held, but the reaper's note of itself grows old.
	mount.Kill()
	s.Java("dfs", "-touch", "-m", "-t", time.Now().Add(-48*time.Hour).Format("20060102:150405"), s.Root+"/.carbonfs/lease.holder")
	rig.Contains(t, s.Run("status"), "No reaper is running.")
}

func TestHDFSLockPathWithoutASchemeIsWarnedOf(t *testing.T) {
	t.Parallel()
	s := onhdfs.Case(t, storetest.SharedCluster(t), "01-minor")
	warns := func(args ...string) bool {
		output, code := s.Exec("sh", append([]string{"-c", `"$0" "$@" 2>&1`, storetest.Binary(t), args[0], s.URL}, args[1:]...)...)
		rig.Equal(t, "the exit code with "+output, code, 0)
		return strings.Count(output, "which has no scheme") == 1
	}
	locks, properties := t.TempDir(), t.TempDir()+"/carbon.properties"
	for text, want := range map[string]bool{
		"carbon.lock.path=" + locks: true, "carbon.lock.type=HDFSLOCK\ncarbon.lock.path=" + locks: true, "carbon.lock.path=" + s.URL: false, "": false,
	} {
		rig.Must(t, os.WriteFile(properties, []byte(text), 0o644))
		rig.Equal(t, "a warning for "+text, warns("trash", "--carbon-properties", properties), want)
	}
	rig.Equal(t, "a warning when it is set", warns("policy", "lock-path="+locks), true)
	rig.Equal(t, "a warning afterwards", warns("status"), true)
}

func TestHDFSReapMakesFewCallsForEachSegment(t *testing.T) {
	t.Parallel()
	calls := func(segments int) map[string]int {
		local, _ := onhdfs.ManyDeleted(t, segments)
		s := onhdfs.Upload(t, storetest.SharedCluster(t), local)
		counter := s.CountCalls()
		s.Run("reap")
		byMethod, _ := counter.Take()
		s.AwaitReaped(local, segments)
		return byMethod
	}
	few, many, total := calls(10), calls(60), 0
	for method, n := range many {
		total += n - few[method]
	}
	// Each has four files and a folder to delete, the folder to list, and its .segment file to read in three calls.
	if each := float64(total) / 50; each > 9.5 {
		t.Errorf("%.1f calls for each segment: %v, against %v", each, many, few)
	}
}
