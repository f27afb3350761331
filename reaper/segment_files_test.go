package reaper_test

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

// lacking names the entries on which the engine's partition overwrite would fail.
func (s *faultsSite) lacking() string {
	var ids []string
	for _, e := range s.entries() {
		if info, err := os.Stat(s.path(carbon.SegmentsDir + "/" + e.SegmentFile)); (err != nil || info.IsDir()) && !e.Status.Loading() {
			ids = append(ids, e.ID)
		}
	}
	return strings.Join(ids, " ")
}

// segmentFiles gives the id of each file in Metadata/segments.
func (s *faultsSite) segmentFiles() string {
	files, err := os.ReadDir(s.path(carbon.SegmentsDir))
	s.must(err)
	var ids []string
	for _, file := range files {
		ids = append(ids, carbon.ParseName(file.Name()).ID)
	}
	slices.Sort(ids)
	return strings.Join(ids, " ")
}

// findingKinds lists what check finds, with an exclamation mark for damage.
func (s *faultsSite) findingKinds() string {
	w := s.warehouse()
	t, err := w.Reread(s.dir)
	s.must(err)
	var found []string
	for _, f := range w.Survey(t, snapshot.ForDisplay).Check() {
		found = append(found, f.Kind+" "+f.Segment+map[bool]string{true: "!"}[f.Damage])
	}
	return strings.Join(found, ", ")
}

// cleanedByEngine returns 09-partitioned as the engine's forced CLEAN FILES left it.
func cleanedByEngine(t *testing.T) *faultsSite {
	top := storetest.Unpack(t, "09-partitioned")
	crashMust(t, os.RemoveAll(top+"/store"))
	crashMust(t, os.Rename(top+"/after-clean", top+"/store"))
	return faultsOpenAt(t, top)
}

func TestEveryEntryOfAPartitionedTableKeepsItsSegmentFileWhereverAPassDies(t *testing.T) {
	t.Parallel()
	for n, died := 1, true; died; n += crashStride() {
		s := faultsOpen(t, "09-partitioned")
		// Deleting data is all one step, as far as these files go.
		s.st.FailNth(n, func(c storetest.Call) bool { return c.Mutates() && !strings.Contains(c.Name, "=") }, storetest.Fault{Crash: true})
		died = s.reap() != nil
		s.want(fmt.Sprint("entries without their file after a crash at write ", n), s.lacking(), "")
		s.st.Restart()
		s.must(s.reap())
		s.want("tablestatus", s.status(), "(0) 4 0.1")
		s.want(".segment files", s.segmentFiles(), "0 0.1 4")
		s.want("findings", s.findingKinds(), "")
	}
}

func TestAPassListsTheSegmentFilesThatItDeletesAndNoOthers(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "09-partitioned")
	steps, err := s.process().Reap(t.Context(), faultsRequest, s.dir)
	s.must(err)
	var listed []string
	for _, step := range steps {
		for _, file := range step.Files {
			if path.Dir(file) == carbon.SegmentsDir {
				listed = append(listed, step.Action+" "+step.Segment)
			}
		}
	}
	s.want("steps with a .segment file", strings.Join(listed, ", "), "reap 1, reap 2, reap 3")
	s.st.Restart()
	s.must(s.reapFully())
	s.want("the writes of later passes", fmt.Sprint(s.st.Writes()), "[]")
}

func TestTheHighestEntrysSegmentFileGoesAfterTheNextLoad(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "09-partitioned")
	s.retire("4")
	s.must(s.reap())
	s.want("tablestatus", s.status(), "(0) (4) 0.1")
	s.want(".segment files", s.segmentFiles(), "0 0.1 4")
	s.beginLoad(carbon.InProgress)
	s.must(s.reap())
	s.want("tablestatus", s.status(), "(0) 0.1 [5]")
	s.want(".segment files", s.segmentFiles(), "0 0.1")
}

// beginLoad starts load 5, and holds its lock.
func (s *faultsSite) beginLoad(status carbon.Status) {
	e, err := carbon.ParseEntry(fmt.Sprintf(`{"loadName":"5","loadStatus":%q,"loadStartTime":"%d"}`, status, s.clock.Now().UnixMilli()))
	s.must(err)
	s.appendEntry(e)
	s.lock(carbon.SegmentLock("5"))
}

func TestARunningOverwriteFindsTheSegmentFilesOfAllEntriesThatItSaw(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "09-partitioned")
	s.beginLoad(carbon.OverwriteInProgress)
	s.must(s.reap())
	s.want("tablestatus", s.status(), "(0) (1) (2) (3) 4 0.1 [5]")
	s.want(".segment files", s.segmentFiles(), "0 0.1 1 2 3 4")

	// It gives retired segments new files too, and names those of which a partition is left.
	for i, id := range []string{"0", "1"} {
		old, name := s.entries()[i].SegmentFile, carbon.SegmentFileName(id, s.clock.Now().UnixMilli())
		s.write(s.path(carbon.SegmentsDir+"/"+name), s.read(s.path(carbon.SegmentsDir+"/"+old)))
		if id == "0" {
			s.edit(s.path(carbon.StatusFile), old, name)
		}
	}
	s.dropEntry("5")
	s.must(s.reapFully())
	s.want("tablestatus", s.status(), "(0) 4 0.1")
	s.want("entries without their file", s.lacking(), "")
	s.want(".segment files", s.segmentFiles(), "0 0.1 4")
}

func TestAClaimWhoseSegmentFilesAnEarlierReleaseDeletedIsFinished(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "09-partitioned")
	s.st.FailNth(1, func(c storetest.Call) bool { return strings.HasSuffix(c.Name, ".carbondata") && c.Op == "Remove" }, storetest.Fault{Crash: true})
	s.fails(s.reap(), "crashed")
	s.st.Restart()
	for name := range s.files() {
		if id := carbon.ParseName(path.Base(name)).ID; (id == "0" || id == "1") && strings.HasPrefix(name, s.dir) {
			s.must(os.Remove(name))
		}
	}
	s.must(s.reap())
	s.want("tablestatus", s.status(), "(0) 4 0.1")
	s.want(".segment files", s.segmentFiles(), "0 0.1 4")
	s.want("findings", s.findingKinds(), "")
}

func TestWhatCleanFilesLeftIsReportedAndMendedWhereverThePassDies(t *testing.T) {
	t.Parallel()
	for n, died := 1, true; died; n += crashStride() {
		s := cleanedByEngine(t)
		s.want("findings", s.findingKinds(), "blocks-engine 0!")
		status := s.read(s.path(carbon.StatusFile))
		s.st.FailNth(n, storetest.Call.Mutates, storetest.Fault{Crash: true, Effect: storetest.Half})
		died = s.reap() != nil
		s.st.Restart()
		s.must(s.reap())
		s.want("the file", s.read(s.glob("Metadata/segments/0_*")), `{"locationMap":{}}`)
		s.want("tablestatus", s.read(s.path(carbon.StatusFile)), status)
		s.want("findings", s.findingKinds(), "")
	}
}

func TestADryRunShowsAMendAndWritesNothing(t *testing.T) {
	t.Parallel()
	s := cleanedByEngine(t)
	planned, err := s.process().Reap(t.Context(), reaper.Request{DryRun: true}, s.dir)
	s.must(err)
	s.want("writes", fmt.Sprint(s.st.Writes()), "[]")
	done, err := s.process().Reap(t.Context(), faultsRequest, s.dir)
	s.must(err)
	s.want("the plan", fmt.Sprint(planned), fmt.Sprint(done))
	if len(done) != 1 || done[0].Action != "mend" {
		t.Fatalf("the pass did %+v", done)
	}
}

func TestATableFromBeforeSegmentFilesIsGivenNone(t *testing.T) {
	t.Parallel()
	s := cleanedByEngine(t)
	entries := s.entries()
	for i, e := range entries {
		entries[i] = e.WithSegmentFile("")
	}
	s.write(s.path(carbon.StatusFile), string(carbon.FormatStatus(entries)))
	s.must(os.RemoveAll(s.path(carbon.SegmentsDir)))
	s.must(s.reap())
	s.want("the first entry", s.entries()[0].JSON(), entries[0].JSON())
}

func TestAMendedSegmentIsNotCountedAsEmptyInTheHistory(t *testing.T) {
	t.Parallel()
	s := cleanedByEngine(t)
	s.must(s.reap())
	versions, err := s.warehouse().Versions(s.dir)
	s.must(err)
	rows, err := versions.Rows()
	s.must(err)
	if first := rows[0]; first.Rows != nil || first.Restorable {
		t.Fatalf("the version of the first load is %+v", first)
	}
}

func TestAMendKeepsWhatTheGuardHasRecallable(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "09-partitioned")
	s.clock.Advance(-2 * time.Hour)
	s.write(s.root+"/"+journal.PolicyPath, "guard=true\n")
	s.must(s.reap())
	name := s.glob("Metadata/segments/0_*")
	original := s.read(name)
	for file := range s.files() {
		if carbon.ParseName(path.Base(file)).ID == "0" && strings.HasPrefix(file, s.dir) {
			s.must(os.Remove(file))
		}
	}
	entries := s.entries()
	entries[0] = entries[0].Claimed()
	s.write(s.path(carbon.StatusFile), string(carbon.FormatStatus(entries)))
	s.must(s.reap())
	s.want("the mended file", s.read(name), original)
	s.must(s.recall("0"))
	s.want("tablestatus", s.status(), "0 1 2 3 4")
	s.sound()
}

func TestPlaceholdersOfEarlierReleasesAreMended(t *testing.T) {
	t.Parallel()
	for name, added := range map[string]string{"01-minor": "", "09-partitioned": `,"segmentFile":"7_0.segment"`} {
		s := faultsOpen(t, name)
		const old = `{"loadName":"7","loadStatus":"Marked for Delete","visibility":"false"`
		e, err := carbon.ParseEntry(old + "}")
		s.must(err)
		s.appendEntry(e)
		s.want("findings", s.findingKinds(), "blocks-engine 7!")
		s.must(s.reapFully())
		s.want("the entry", s.dropEntry("7").JSON(), old+`,"loadStartTime":"0"`+added+"}")
	}
}

func TestARestoredTablestatusHasAllThatTheEngineNeeds(t *testing.T) {
	t.Parallel()
	for _, placeholders := range []bool{false, true} {
		restoreLostStatus(faultsOpen(t, "09-partitioned"), placeholders)
	}
}

func restoreLostStatus(s *faultsSite, placeholders bool) {
	s.retire("4")
	s.must(s.reap())
	if placeholders { // An earlier release left nothing of the reaped segments.
		s.must(errors.Join(os.Remove(s.glob("Metadata/segments/0_*")), os.Remove(s.glob("Metadata/segments/4_*"))))
	}
	versions, err := s.warehouse().Versions(s.dir)
	s.must(err)
	rows, err := versions.Rows()
	s.must(err)
	s.must(os.Remove(s.path(carbon.StatusFile)))
	s.must(faultsErr(s.process().Restore(s.Context(), faultsRequest, s.dir, reaper.Restoring{Name: rows[len(rows)-1].Version})))
	s.want("tablestatus", s.status(), "(0) 0.1 (4)")
	s.want("entries without their file", s.lacking(), "")
	s.want("entries with a start time", fmt.Sprint(strings.Count(s.read(s.path(carbon.StatusFile)), "loadStartTime")), "3")
	s.must(s.reapFully())
	s.want(".segment files", s.segmentFiles(), "0 0.1 4")
	s.want("findings", s.findingKinds(), "")
}
