package reaper_test

import (
	"path"
	"strings"
	"testing"

	"carbonfs/reaper"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

func (s *faultsSite) clone(name string) error {
	return faultsErr(s.process().Clone(s.Context(), faultsRequest, s.dir, path.Join(s.root, name), reaper.Cloning{Restoring: reaper.Restoring{At: s.clock.Now()}}))
}

// The original's lock file is from before its engines were told to lock elsewhere.
func TestACloneIsNotLockedInItsFolderIfItsOriginalIsNot(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"lock-path=" + t.TempDir(), "lock-type=zookeeper"} {
		s := faultsOpen(t, "01-minor")
		s.write(path.Join(s.root, "sales", journal.PolicyPath), policy+"\n")
		s.must(s.clone("scratch/old"))
		s.fails(faultsErr(s.process().Delete(s.Context(), faultsRequest, s.root+"/scratch/old", []string{"4"})), "its engines lock elsewhere")
	}
}

func TestACloneFailsNoCommandThatRunsBesideIt(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "01-minor")
	s.before("TryLock", "sales/.carbonfs/lock", func() { s.must(faultsOpenAt(t, s.top).clone("sales/old")) })
	s.must(faultsErr(s.process().SetPolicy(s.Context(), faultsRequest, s.root+"/sales", journal.Policy{journal.Keep: "1"})))
}

func TestACloneThatFailsLeavesNoNewDatabase(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "01-minor")
	s.st.FailNth(1, func(c storetest.Call) bool { return c.Op == "Move" && strings.HasSuffix(c.To, "scratch/old") }, storetest.Fault{})
	s.fails(s.clone("scratch/old"), "was not made")
	if crashExists(s.root + "/scratch") {
		t.Error("the database's folder is left")
	}
}
