package local_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"carbonfs/store/storetest"
)

// The accounts, as options of setpriv. The store belongs to the engine and its group.
var (
	accessEngine   = []string{"--reuid=4001", "--regid=4001", "--clear-groups"}
	accessMember   = []string{"--reuid=4002", "--regid=4002", "--groups=4001"}
	accessStranger = []string{"--reuid=4003", "--regid=4003", "--clear-groups"}
)

type accessSite struct{ *site }

// accessMount mounts a case for all users. Its group may write and others may read, until a script in the store says otherwise.
func accessMount(t *testing.T, name, script string) accessSite {
	t.Helper()
	if os.Geteuid() != 0 {
		storetest.Unavailable(t, "acting as other users needs root")
	}
	s := accessSite{newSite(t, name, time.Minute)}
	s.check(os.Chmod(filepath.Dir(s.dir), 0o755))
	s.sh("../store", "chmod 755 ..; chown -R 4001:4001 .; chmod -R u=rwX,g=rwX,o=rX .; carbonfs() { "+storetest.Binary(t)+` "$@"; }; `+script)
	s.mount("--allow-other", "--no-reap")
	return s
}

func (s accessSite) as(user []string, script string) (output string, ok bool) {
	s.Helper()
	stdout, stderr, code := s.exec("", "setpriv", append(user[:len(user):len(user)], "bash", "-ec", `cd "$0/sales"; `+script, s.mnt)...)
	return stdout + stderr, code == 0
}

func (s accessSite) may(user []string, script string) string {
	s.Helper()
	output, ok := s.as(user, script)
	if !ok {
		s.Fatalf("%s, as %s: %s", script, user[0], output)
	}
	return output
}

func (s accessSite) mayNot(user []string, scripts ...string) {
	s.Helper()
	s.unchangedBy(func() {
		for _, script := range scripts {
			if output, ok := s.as(user, script); ok || !strings.Contains(output, "Permission denied") && !strings.Contains(output, "not permitted") {
				s.Errorf("%s, as %s, was not denied: %.300q", script, user[0], output)
			}
		}
	})
}

var accessChanges = []string{
	"mv st2/.trash/Segment_1 st2/Fact/Part0/", "mv st2/.trash/Segment_1 st2/", "touch st2/.trash/Segment_1", "touch -d '1 year' st2/.trash/Segment_1",
	"mv st2/Fact/Part0/Segment_4 st2/.trash/", "mv st2 .trash/", "echo >st2/Metadata/schema.write",
}

func TestAccessToChangeNeedsWritePermissionOnMetadata(t *testing.T) {
	t.Parallel()
	s := accessMount(t, "01-minor", "chmod -R a+w .; chmod o-w sales/st2/Metadata")
	s.may(accessStranger, "cat st2/Fact/Part0/*/* st2/.trash/*/* st2/.trash/.countdown .trash/.countdown")
	s.mayNot(accessStranger, accessChanges...)

	s.may(accessMember, "touch st2/.trash/Segment_1; mv st2/.trash/Segment_1 st2/Fact/Part0/; mv st2/Fact/Part0/Segment_4 st2/.trash/")
	s.equal("live segments", s.live("sales/st2"), "0 1 2 3")
	s.contains(s.run(0, "log", "sales/st2"), "4002@")

	s.may(accessEngine, "mv st2 .trash/")
	s.mayNot(accessStranger, "mv .trash/st2@* mine", "touch .trash/st2@*")
	s.may(accessMember, "mv .trash/st2@* back")
	s.equal("live segments", s.live("sales/back"), "0 1 2 3")
}

func TestAccessToAPrivateTableIsDeniedByEveryWay(t *testing.T) {
	t.Parallel()
	for _, private := range []string{"sales/st2", "sales/st2/Metadata", "sales/st2/Metadata/tablestatus"} {
		t.Run(filepath.Base(private), func(t *testing.T) {
			t.Parallel()
			s := accessMount(t, "01-minor", "chmod o= "+private)
			// What one user has had cached must not serve the next.
			s.contains(s.may(accessMember, "cat st2/Metadata/tablestatus st2/.trash/.countdown >/dev/null; cat .trash/.countdown"), "compacted into 0.1")
			s.mayNot(accessStranger, append(accessChanges, "cat st2/Metadata/tablestatus", "cat st2/.trash/.countdown", "cat .trash/st2.trash/.countdown")...)
			if shown := s.may(accessStranger, "cat .trash/.countdown ../.trash/.countdown"); strings.Contains(shown, "st2") {
				t.Errorf("a stranger reads:\n%s", shown)
			}
		})
	}
}

func TestAccessThroughTheTrashIsThatOfTheRealPath(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, corpus, script, files string }{
		{"file", "01-minor", "chmod o= sales/st2/Fact/Part0/Segment_1/*", "st2/.trash/Segment_1/*"},
		{"segment", "01-minor", "chmod o= sales/st2/Fact/Part0/Segment_1", "st2/.trash/Segment_1/*"},
		{"facts", "01-minor", "chmod o= sales/st2/Fact", "st2/.trash/Segment_1/*"},
		{"partition", "09-partitioned", "chmod o= sales/t/country=IN", "t/.trash/Segment_3/country=IN/*/*"},
		{"parked", "01-minor", "chmod o= sales/st2/Fact; carbonfs recall . sales/st2 1", "st2/.trash/Segment_0.1/*"},
		{"parked partition", "09-partitioned", "chmod o= sales/t/country=IN; carbonfs recall . sales/t 1", "t/.trash/Segment_0.1/country=IN/*/*"},
		{"deleted table", "01-minor", "chmod o= sales/st2; carbonfs delete . sales/st2", ".trash/st2/Fact/Part0/Segment_4/*"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := accessMount(t, c.corpus, c.script)
			for _, file := range strings.Fields(s.may(accessMember, "cat "+c.files+" >/dev/null; echo "+c.files)) {
				s.may(accessMember, "cat "+file)
				s.mayNot(accessStranger, "cat "+file)
			}
		})
	}
}

func TestAccessIsOnlyTheMountersWithoutAllowOther(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		storetest.Unavailable(t, "acting as other users needs root")
	}
	s := accessSite{newSite(t, "01-minor", time.Minute)}
	s.check(os.Chmod(filepath.Dir(s.dir), 0o755))
	s.mount("--no-reap")
	s.mayNot(accessStranger, "ls")
}
