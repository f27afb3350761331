package local_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"carbonfs/store/storetest"
)

func TestDurationsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	s := newSite(t, "01-minor", 0)
	usual := *s.trash()[0].ExpiresAt
	for typed, want := range map[string]struct {
		d      time.Duration
		stored string
	}{
		"2w": {14 * day, "14d"}, "30 days": {30 * day, "30d"}, "1 day": {day, "1d"}, "90min": {90 * time.Minute, "1h30m"}, "1y": {365 * day, "365d"}, "+3d": {3 * day, "3d"},
	} {
		s.equal("--retention "+typed, s.trash("--retention", typed)[0].ExpiresAt.Sub(usual), want.d-time.Hour)
		s.run(0, "hold", "sales/st2", "0", "--until", typed, "--dry-run")
		s.run(0, "policy", "retention="+typed)
		s.contains(s.read(s.store+"/.carbonfs/policy"), "\nretention="+want.stored+"\n")
		s.run(0, "policy", "retention=")
	}
}

func TestACapitalMIsRefusedAsAmbiguous(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 3*time.Hour)
	s.unchangedBy(func() {
		for _, args := range [][]string{
			{"purge", "--all", "--yes", "--older-than", "6M"}, {"hold", "sales/st2", "--until", "6M"}, {"reap", "--retention=90M"}, {"reap", "--table-retention", "1d6M"},
			{"policy", "retention=90M"}, {"policy", "sales/st2", "table-retention = '90 M'"}, {"status", "--check", "--max-overdue", "6M"},
		} {
			s.contains(s.run(2, args[0], args[1:]...), "minutes or months")
		}
		_, stderr, code := s.exec("", "env", "CARBONFS_RETENTION=90M", storetest.Binary(t), "reap", s.store)
		s.contains(stderr, "minutes or months", "CARBONFS_RETENTION")
		s.equal("the exit code", code, 2)
	})
}

func TestCarbonPropertiesHasALimit(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 0)
	name := filepath.Join(s.dir, "carbon.properties")
	for _, line := range []string{"\n", "a=b\n", "#", `\`, "\\\n"} {
		s.check(os.WriteFile(name, []byte(strings.Repeat(line, 1<<20/len(line))), 0o644))
		s.run(0, "status", "--carbon-properties", name)
	}
	s.check(os.Truncate(name, 1<<40))
	s.contains(s.run(1, "status", "--carbon-properties", name), name, "limit of 1 MiB")
	s.contains(s.run(1, "status", "--carbon-properties", "/dev/zero"), "limit of 1 MiB")
}
