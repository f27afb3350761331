package local_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
)

func TestStatusSaysWhereTheReaperRuns(t *testing.T) {
	t.Parallel()
	s := newSite(t, "21-default-database", time.Minute)
	host, err := os.Hostname()
	s.check(err)
	s.contains(s.run(0, "status"), "No reaper is running.")

	// One reaps a part of the store, and is seen from above.
	part := *s
	part.store, part.mnt = s.store+"/nolocation.db", s.mnt+"2"
	pid := s.pidIn(part.mount())
	s.eventually("it reaps", func() bool { return strings.Contains(s.log(), "msg=reaping") })
	s.contains(s.run(0, "status"), "A reaper is running on "+part.store+": ", fmt.Sprintf("@%s, process %d, since ", host, pid), "No reaper is running on the other 1 table.")
	s.check(syscall.Kill(pid, syscall.SIGKILL))
	s.eventually("its death shows", func() bool { return strings.Contains(s.run(0, "status"), "No reaper is running.") })

	// One reaps the whole store, and is seen from below.
	pid = s.pidIn(s.mount())
	s.eventually("the second shows", func() bool { return strings.Contains(part.run(0, "status"), fmt.Sprint("process ", pid)) })
	var tables []struct{ Reaper string }
	s.decode(&tables, "status")
	s.equal("tables", len(tables), 2)
	for _, table := range tables {
		s.contains(table.Reaper, fmt.Sprint("process ", pid))
	}
}

func TestStatusPagesIfNothingEnforcesAShieldOrAHold(t *testing.T) {
	t.Parallel()
	for name, protect := range map[string][]string{"shield": {"policy", "shield=true"}, "hold": {"hold", "sales/t"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "04-deleted", time.Minute)
			s.run(0, protect[0], protect[1:]...)
			s.run(0, "reap")
			s.run(0, "status", "--check")

			s.set("sales/t", "2", "loadStatus", "Marked for Delete", "modificationOrDeletionTimestamp", millis(0))
			s.contains(s.run(1, "status", "--check"), "sales/t: a shield or hold is not in force on 1 segment, and no reaper runs")
			s.contains(s.run(0, "status"), "not in force on 1 segment")

			// A reaper that is waiting for the lock will see to it.
			release := s.holdLock("sales/t", "tablestatus.lock")
			s.mount()
			s.eventually("it reaps", func() bool { return strings.Contains(s.log(), "msg=reaping") })
			s.contains(s.run(0, "status", "--check"), "not in force on 1 segment")
			release()
			s.eventually("the segment is marked", func() bool { return !strings.Contains(s.run(0, "status", "--check"), "not in force") })
		})
	}
}

func TestAStoreWithNoTablesIsNotHealthy(t *testing.T) {
	t.Parallel()
	s := &site{T: t, dir: t.TempDir(), store: t.TempDir()}
	s.contains(s.run(1, "status", "--check"), "holds no CarbonData table")
	s.contains(s.run(0, "trash"), "holds no CarbonData table")
	s.run(0, "status")
}

func TestAReaperOnAReadOnlyDiskIsNotHealthy(t *testing.T) {
	t.Parallel()
	rig.Need(t, "mkfs.ext4")
	const ask = `
		carbonfs mount small/store mnt --background --metrics-addr 127.0.0.1:0 --log-file log >/dev/null
		get() { exec 3<>/dev/tcp/127.0.0.1/$(sed -n 's/.*address=127.0.0.1://p' log); printf 'GET %s HTTP/1.0\r\n\r\n' $1 >&3; cat <&3; }
		await() { for try in $(seq 600); do get /healthz | grep -q "$1" && return; sleep 0.05; done; }
		`
	for name, script := range map[string]string{
		"from the start": "mount -o remount,ro small" + ask,
		// That is how ext4 answers an error, whatever files are open.
		"after an error": ask + "await 'ok: reaping'; until grep -q msg=reaping log; do sleep 0.05; done; mount -o remount,abort small 2>/dev/null || true",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "01-minor", time.Minute)
			s.contains(s.privately(`truncate -s 32M disk; mkfs.ext4 -q disk; mkdir small; mount -o loop,errors=remount-ro disk small; cp -r store small/
				`+script+"\n await read-only; get /healthz; get /metrics"), fmt.Sprint("HTTP/1.0 ", http.StatusServiceUnavailable), "cannot reap", "read-only", "carbonfs_reaping 0")
		})
	}
}

func TestAPolicysDryRunSaysHowManyBytesMove(t *testing.T) {
	t.Parallel()
	s := newSite(t, "21-default-database", 3*time.Hour)
	s.run(0, "policy", "retention=1d")
	effect := func(args ...string) map[string]int64 {
		var steps []struct {
			Table, Action string
			Bytes         int64
		}
		s.unchangedBy(func() { s.decode(&steps, "policy", append(args, "--dry-run")...) })
		moved := map[string]int64{}
		for _, step := range steps[1:] {
			moved[step.Table+" "+step.Action] = step.Bytes
		}
		return moved
	}
	s.equal("a much shorter retention", effect("retention=2h"), map[string]int64{"t due": 8248, "nolocation.db/t due": 2062})
	s.equal("none", effect("retention="), map[string]int64{"t due": 8248, "nolocation.db/t due": 2062})
	s.equal("a shorter one for a table", effect("t", "retention=12h"), map[string]int64{"t sooner": 8248})
	s.equal("a longer one", effect("nolocation.db", "retention=2w"), map[string]int64{"nolocation.db/t longer": 2062})
	s.equal("a pause", effect("t", "paused=true"), map[string]int64{"t longer": 8248})
	s.equal("the same one", effect("retention=24h"), map[string]int64{})
	s.contains(s.run(0, "policy", "retention=2h", "--dry-run"), "10.3 kB would become due now, 0 B would become due sooner, and 0 B would be kept longer")

	s.run(0, "hold", "t")
	s.run(0, "policy", "nolocation.db/t", "retention=1d")
	s.equal("under a hold, or a nearer policy", effect("retention=2h"), map[string]int64{})
	s.run(0, "delete", "nolocation.db/t")
	s.equal("whether a deleted table is kept longer", effect("table-retention=30d")["nolocation.db longer"] > 4000, true)
}

func TestACapitalMInAPolicyFileStillMeansMinutes(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", time.Minute)
	usual := *s.trash()[0].ExpiresAt
	s.write(".carbonfs/policy", "retention=90M\n")
	s.equal("the deadline's move", s.trash()[0].ExpiresAt.Sub(usual), 30*time.Minute)
	for _, command := range []string{"trash", "policy", "reap"} {
		out := s.run(0, command)
		s.contains(out, "warning: "+s.store+"/.carbonfs/policy has retention=90M")
		s.equal("warnings", strings.Count(out, "M means minutes"), 1)
	}
	s.mount("--read-only")
	s.eventually("the log warns", func() bool { return strings.Contains(s.log(), "M means minutes") })
}

func TestParkedFilesWithNoRecordAreReported(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", time.Minute)
	s.sh("..", "cp -a store backup")
	s.run(0, "recall", "sales/st2", "0")
	s.equal("the check", s.run(0, "check"), "No damage in 1 table.\n")
	s.sh("..", "cp -a backup/. store/")
	parked := s.files(s.store + "/sales/st2/.carbonfs/parked")
	s.contains(s.run(0, "check"), "unrecorded", "4 in all", ".carbonfs/parked/0.1_", " kB)")
	s.contains(s.run(0, "status"), " kB is parked with no record")
	s.run(0, "reap", atOnce...)
	s.equal("the parked files", s.files(s.store+"/sales/st2/.carbonfs/parked"), parked)

	s.check(os.RemoveAll(s.store + "/sales/st2/.carbonfs/parked"))
	s.equal("the check after the remedy", s.run(0, "check"), "No damage in 1 table.\n")
}

func TestMarkingAgainStaysOutOfTheLog(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", time.Minute)
	audit := filepath.Join(s.dir, "audit")
	s.run(0, "hold", "sales/t", "0", "--reason", "case 17")
	before := s.run(0, "log", "sales/t")
	for range 3 {
		s.set("sales/t", "0", "loadStatus", "Marked for Delete") // As each INSERT OVERWRITE does.
		s.run(0, "reap", "--audit-log", audit)
		s.equal("the status", s.statuses("sales/t")["0"], "Failure")
	}
	s.contains(before, "case 17", "mark")
	s.equal("marks in the log", strings.Count(s.run(0, "log", "sales/t"), " mark "), strings.Count(before, " mark "))
	s.equal("marks in the audit log", strings.Count(s.read(audit), `"action":"mark"`), 3)
}
