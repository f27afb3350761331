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
	v, err := s.warehouse().Versions(s.dir)
	s.must(err)
	rows, err := v.Rows()
	s.must(err)
	earlier := rows[3].Version

	s.changesNothing(func() error {
		return faultsErr(s.process().Restore(s.Context(), faultsRequest, s.dir, reaper.Restoring{Name: earlier}))
	}, "cannot be moved aside; copy the rows of the earlier version with SQL, from `carbonfs clone`")
	s.must(faultsErr(s.process().Clone(s.Context(), faultsRequest, s.dir, s.root+"/sales/old", reaper.Cloning{Restoring: reaper.Restoring{Name: earlier}})))

	// No recall offers that restore either.
	if err := s.recall("0"); err == nil || strings.Contains(err.Error(), "carbonfs restore") {
		t.Errorf("the recall got %v", err)
	}
}
