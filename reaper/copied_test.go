package reaper_test

import (
	"strings"
	"testing"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
)

// openLooKeng has written the absolute path of segment 4, which a copy of the store does not have.
func TestCheckSaysHowToRepairACopyThatLeadsToItsOriginal(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "olk-14-killed-update-wipes-segment-files")
	s.dir = s.root + "/default/crash"
	s.edit(s.glob("Metadata/segments/4_*"), "/default/crash/", "/elsewhere/crash/")
	w := s.warehouse()
	table, err := w.Fresh(s.dir)
	s.must(err)
	for _, finding := range w.Survey(table, snapshot.ForDisplay).Check() {
		if _, line, found := strings.Cut(finding.Remedy, "with this one line: "); found {
			s.write(s.path(carbon.SegmentsDir+"/"+table.ByID(finding.Segment).SegmentFile), line)
		}
	}
	s.sound()
}
