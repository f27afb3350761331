package local_test

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

func TestMistakesInTheCommandLine(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 3*time.Hour)
	s.unchangedBy(func() {
		for _, args := range [][]string{
			{"reap", "--retention", "59m"}, {"reap", "--retention", "soon"}, {"reap", "--retention"}, {"reap", "--dryrun"}, {"reap", "--watch", "--dry-run"},
			{"reap", "--audit-log", "--dry-run"}, {"reap", ""}, {"reap", "--delete-rate", "-1"}, {"recall"}, {"mount"}, {"frobnicate"},
			{"hold", "sales/st2", "--until", "2001-01-01"}, {"policy", "retention=5m"}, {"policy", "colour=blue"},
		} {
			if out := s.run(2, args[0], args[1:]...); strings.Count(out, "\n") != 1 || !strings.Contains(out, "--help") {
				t.Errorf("%q prints %q", args, out)
			}
		}
		s.contains(s.run(0, "reap", "--help"), "--dry-run", "CARBONFS_RETENTION")
		s.contains(s.run(0, "reap", "sales/st2", "--dry-run"), "Dry run")
		s.contains(s.run(1, "recall", "sales/st2", "4"), "is live")
		s.contains(s.run(1, "delete", "sales"), "not a CarbonData table")
		s.contains(s.run(1, "reap", "../after-clean"), "inside the store")
	})
	s.contains(s.run(1, "reap", "sales/nope", "sales/st2"), "sales/nope: no such table")
	s.equal("the table that was named rightly", s.trashed("sales/st2"), "")
	version, _, _ := s.exec("", storetest.Binary(t), "--version")
	s.matches(version, `carbonfs version \d+\.\d+\.\d+\n`)
}

func TestFlagsComeFromTheEnvironment(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 3*time.Hour)
	s.onlyRecordedBy(func() {
		out, _, _ := s.exec("", "env", "CARBONFS_RETENTION=4h", storetest.Binary(t), "reap", "file://"+s.store)
		s.contains(out, "Nothing to do.")
		_, _, code := s.exec("", "env", "CARBONFS_YES=1", storetest.Binary(t), "purge", s.store, "--all")
		s.equal("the exit code of a purge that only a variable confirms", code, 1)
	})
}

func TestBadPlacesToMount(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 0)
	s.mount()
	s.check(os.Mkdir(filepath.Join(s.store, "inner"), 0o755))
	for point, why := range map[string]string{"mnt": "busy", "after-clean": "not empty", "store/inner": "inside the store", "nowhere": "mkdir", "rows.tsv": "not a directory"} {
		if out := s.run(1, "mount", filepath.Join(s.dir, point), "--background"); strings.Count(out, "\n") != 1 || !strings.Contains(out, why) {
			t.Errorf("mounting on %s prints %q", point, out)
		}
	}
	_, out, _ := s.exec("", storetest.Binary(t), "unmount", s.store)
	s.contains(out, "not a carbonfs mount")
	s.store += "-gone"
	s.contains(s.run(1, "mount", s.mnt), s.store, "does not exist", "give the folder")
}

func TestADeadMountIsCleared(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 0)
	kill := func(signal syscall.Signal) {
		pid := s.pidIn(s.mount())
		s.equal("the mount", s.sh(".", "ls"), "sales")
		s.check(syscall.Kill(pid, signal))
		s.eventually("the process ends", func() bool { return hasEnded(pid) })
	}
	kill(syscall.SIGKILL)
	kill(syscall.SIGKILL)
	_, _, code := s.exec("", storetest.Binary(t), "unmount", s.mnt)
	s.equal("after unmount", []any{code, s.sh(".", "ls")}, []any{0, ""})
	kill(syscall.SIGTERM)
	s.equal("after SIGTERM", s.sh(".", "ls"), "")
}

func TestStatusSaysWhenToPage(t *testing.T) {
	t.Parallel()
	s := newSite(t, "21-default-database", 3*time.Hour)
	s.run(0, "hold", "nolocation.t")
	lines := strings.Split(s.run(0, "status"), "\n")
	s.matches(lines[1], `t +1 +2.1 kB +8.2 kB +0 B +8.2 kB +0 B +-`)
	s.matches(lines[2], `nolocation.db/t +1 +2.0 kB +2.0 kB +2.0 kB +0 B +0 B +-`)
	s.contains(s.run(1, "status", "--check"), "t: 8.2 kB has been overdue for 2h")
	s.run(0, "status", "--check", "--max-overdue", "3h")
	s.run(0, "reap")
	s.run(0, "status", "--check")
	var usages []map[string]any
	s.decode(&usages, "status", "nolocation.db")
	s.equal("the JSON", usages, []map[string]any{{
		"table": "nolocation.db/t", "live_segments": 1.0, "trashed_segments": 1.0, "live_bytes": 2062.0, "trashed_bytes": 2062.0, "held_bytes": 2062.0, "overdue_bytes": 0.0, "leaked_bytes": 0.0,
	}})
}

func TestTheAuditLogSaysWhoDidWhat(t *testing.T) {
	t.Parallel()
	s := newSite(t, "04-deleted", time.Minute)
	audit := filepath.Join(s.dir, "audit")
	s.mount("--no-reap", "--audit-log", audit, "--log-format", "json")
	s.sh("sales/t", "mv .trash/Segment_0 .; mv Fact/Part0/Segment_2 .trash/; touch -d tomorrow .trash/Segment_1")
	s.run(0, "purge", "sales/t", "3", "--yes", "--audit-log", audit)
	var got []string
	for line := range strings.Lines(s.read(audit)) {
		var r struct {
			Time                       time.Time
			By, Table, Action, Segment string
			Files                      []string
			Bytes                      int
		}
		s.check(json.Unmarshal([]byte(line), &r))
		if got = append(got, r.Action+" "+r.Segment); r.Time.IsZero() || !strings.Contains(r.By, "@") || r.Table != "sales/t" || r.Segment == "3" && (len(r.Files) != 4 || r.Bytes != 2062) {
			t.Errorf("the record %s", line)
		}
	}
	s.equal("the audit log", got, []string{"recall 0", "delete 2", "hold 1", "mark 1", "purge 3", "verified-gone 3"})
	for line := range strings.Lines(s.log()) {
		s.equal("JSON in "+line, json.Valid([]byte(line)), true)
	}
	s.contains(s.run(0, "log", "sales/t"), "recall", "delete", "hold", "purge")
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	s := newSite(t, "21-default-database", time.Minute)
	s.mount("--metrics-addr", "127.0.0.1:0", "--sweep", "200ms")
	address := regexp.MustCompile(`address=(\S+)`).FindStringSubmatch(s.log())[1]
	await := func(path, pattern string) {
		s.Helper()
		s.eventually(pattern, func() bool {
			response, err := http.Get("http://" + address + path)
			s.check(err)
			body, err := io.ReadAll(response.Body)
			s.check(errors.Join(err, response.Body.Close()))
			return response.StatusCode == http.StatusOK && regexp.MustCompile(`(?m)^`+pattern+`$`).Match(body)
		})
	}
	await("/healthz", "ok: reaping, with 0 tables failing")
	await("/metrics", `carbonfs_trashed_bytes{table="t"} 8248`)
	await("/metrics", `carbonfs_last_good_pass_timestamp_seconds 1\..*`)
	s.sh("t", "touch -d tomorrow .trash/Segment_0")
	await("/metrics", `carbonfs_held_bytes{table="t"} 8248`)
	await("/metrics", `carbonfs_lock_hold_seconds_count [1-9]`)
	await("/metrics", `carbonfs_deleted_early_by_engine_total 0`)
	s.set("nolocation.db/t", "0", "visibility", "false")
	await("/metrics", `carbonfs_deleted_early_by_engine_total 1`)
	s.write("t/Metadata/tablestatus", "{")
	await("/metrics", `carbonfs_failing_tables 1`)
}

func TestOnlyOneOfTwoMountsReaps(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 3*time.Hour)
	pid := s.pidIn(s.mount())
	s.eventually("the first reaps", func() bool { return strings.Contains(s.log(), "msg=reaping") })
	other := *s
	other.mnt += "2"
	other.mount("--startup-delay", "0s")
	s.eventually("the second stands by", func() bool { return strings.Contains(s.log(), "standing by") })
	s.equal("the trash", s.trashed("sales/st2"), "0 1 2 3")
	s.check(syscall.Kill(pid, syscall.SIGKILL))
	s.awaitArchive("sales/st2", "3")
}

func TestALongReapShowsProgressOnATerminal(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 3*time.Hour)
	out, _, _ := s.exec("", "script", "-qec", storetest.Binary(t)+" reap "+s.store+" --delete-rate 8", os.DevNull)
	s.contains(out, "deleting", "/16)", "deletes 8.2 kB for good")
}

func TestTheDemo(t *testing.T) {
	t.Parallel()
	rig.NeedFUSE(t)
	s := &site{T: t, dir: t.TempDir()}
	s.store, s.mnt = filepath.Join(s.dir, "demo/store"), filepath.Join(s.dir, "demo/mnt")
	out, stderr, code := s.exec("", "env", "-C", "/", storetest.Binary(t), "demo", filepath.Join(s.dir, "demo"), "--background")
	if code != 0 {
		t.Fatal(stderr)
	}
	s.stopAtEnd(out, s.mnt)
	var script []string
	for line := range strings.Lines(out) {
		if strings.HasPrefix(line, "  ") {
			script = append(script, line)
		}
	}
	s.contains(strings.Join(strings.Fields(s.typed(0, ".", strings.Join(script, ""))), " "), "Segment_0 Segment_1 Segment_2 Segment_3 Segment_4", "brings back 3")
	soon := 0
	for _, row := range s.trash() {
		if time.Until(*row.ExpiresAt) < 2*time.Minute {
			soon++
		}
	}
	s.equal("countdowns that run out within two minutes", soon, 1)
}
