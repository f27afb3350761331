package reaper_test

import (
	"os"
	"path"
	"strings"
	"testing"

	"carbonfs/reaper"
)

func TestASegmentThatCannotBeParkedNamesAStepThatWorks(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "01-minor")
	// The merged segment lies outside the table.
	outside := s.top + "/external/Segment_0.1"
	s.must(os.MkdirAll(path.Dir(outside), 0o755))
	s.must(os.Rename(s.path("Fact/Part0/Segment_0.1"), outside))
	segment := s.glob("Metadata/segments/0.1_*.segment")
	s.edit(segment, `"/Fact/Part0/Segment_0.1"`, `"`+outside+`"`)
	s.edit(segment, `"isRelative":true`, `"isRelative":false`)
	s.options.AllowLocations = []string{s.top}
	earlier := s.version(3)

	s.changesNothing(func() error {
		return faultsErr(s.process().Restore(s.Context(), faultsRequest, s.dir, reaper.Restoring{Name: earlier}))
	}, "cannot be moved aside; copy the rows of the earlier version with SQL, from `carbonfs clone`")
	s.must(faultsErr(s.process().Clone(s.Context(), faultsRequest, s.dir, s.root+"/sales/old", reaper.Cloning{Restoring: reaper.Restoring{Name: earlier}})))

	// No recall offers that restore either.
	if err := s.recall("0"); err == nil || strings.Contains(err.Error(), "carbonfs restore") {
		t.Errorf("the recall got %v", err)
	}
}

func (s *faultsSite) version(index int) string {
	v, err := s.warehouse().Versions(s.dir)
	s.must(err)
	rows, err := v.Rows()
	s.must(err)
	return rows[index].Version
}

func TestARefusedUndoOffersNoRestoreThatIsRefusedToo(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "22-bloom-after-compaction")
	err := faultsErr(s.process().Undo(s.Context(), faultsRequest, s.dir, []string{s.version(1)}, false))
	s.fails(err, "`carbonfs clone` "+s.version(0))
	if strings.Contains(err.Error(), "`carbonfs restore`") {
		t.Errorf("the undo got %v", err)
	}
	before := reaper.Restoring{Name: s.version(0)}
	s.fails(faultsErr(s.process().Restore(s.Context(), faultsRequest, s.dir, before)), "bloom")
	s.must(faultsErr(s.process().Clone(s.Context(), faultsRequest, s.dir, s.root+"/sales/old", reaper.Cloning{Restoring: before})))
}

func TestTheSourcesOfABadSegmentThatWasDeletedComeBackByARestore(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "01-minor")
	before := reaper.Restoring{Name: s.version(3)}
	s.must(faultsErr(s.process().Delete(s.Context(), faultsRequest, s.dir, []string{"0.1"})))
	s.must(os.Remove(s.fileOf("0.1")))
	s.fails(s.reap(), "`carbonfs restore` a version from before that compaction")
	s.fails(s.recall("0"), "is not live")
	s.must(faultsErr(s.process().Restore(s.Context(), faultsRequest, s.dir, before)))
	s.want("tablestatus", s.status(), "0 1 2 3 [4]")
}

func TestNobodyIsToldToWaitForADeadLoad(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "16-crashed-load")
	s.fails(faultsErr(s.process().Delete(s.Context(), faultsRequest, s.dir, []string{"3"})), "`carbonfs purge` deletes it now")
	keys, err := s.process().Find(s.dir, []string{"3"})
	s.must(err)
	s.must(faultsErr(s.process().Purge(s.Context(), faultsRequest, s.dir, keys)))
}

func TestARecallInAReadOnlyTablePointsToAClone(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "15-multi-version")
	s.fails(s.recall("0"), "`carbonfs clone`")
	s.must(faultsErr(s.process().Clone(s.Context(), faultsRequest, s.dir, s.root+"/sales/old", reaper.Cloning{Restoring: reaper.Restoring{Name: s.version(0)}})))
}
