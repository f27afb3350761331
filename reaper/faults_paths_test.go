package reaper_test

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

func TestTwoEntriesWithOneIDStopAllChange(t *testing.T) {
	faultsEachLayout(t, func(s *faultsSite) {
		entries := s.entries()
		twin := entries[5].Retired(carbon.MarkedForDelete, storetest.CorpusTime.UnixMilli())
		for _, text := range []string{twin.JSON(), strings.Replace(twin.JSON(), `"loadStartTime":"1798`, `"loadStartTime":"1797`, 1)} {
			s.write(s.path(carbon.StatusFile), strings.Replace(string(carbon.FormatStatus(entries)), "},", "},"+text+",", 1))
			s.changesNothing(s.reapFully, "two entries with the id 0.1")
			s.changesNothing(func() error { return s.recall("1") }, "two entries with the id 0.1")
		}
	})
}

func TestPathInTablestatusStopsAllChange(t *testing.T) {
	t.Parallel()
	for _, edit := range [][3]string{
		{`"loadName":"1"`, `"loadName":"1/../Segment_4"`, "not a segment id"},
		{`"loadName":"1"`, `"loadName":"/"`, "not a segment id"},
		{`"loadName":"1"`, `"loadName":"1\u0000"`, "not a segment id"},
		{`"segmentFile":"1_`, `"segmentFile":"../../../t/Metadata/segments/1_`, "not a plain file name"},
		{`"segmentFile":"1_`, `"segmentFile":"/1_`, "not a plain file name"},
	} {
		s := faultsOpen(t, "01-minor")
		s.edit(s.path(carbon.StatusFile), edit[0], edit[1])
		s.changesNothing(s.reapFully, edit[2])
	}
}

// withNeighbour copies the table to sales/other, whose files have the very names that the table's metadata gives.
func (s *faultsSite) withNeighbour() string {
	other := s.root + "/sales/other"
	s.must(os.CopyFS(other, os.DirFS(s.dir)))
	return other
}

func TestLocationLeadsNoDeleteAstray(t *testing.T) {
	t.Parallel()
	const own = "/Fact/Part0/Segment_1"
	for name, c := range map[string]struct {
		location string
		relative bool
		cause    string
	}{
		"up":       {"/../other" + own, true, "could lead out"},
		"absolute": {"OTHER" + own, false, "--allow-location"},
		"URL":      {"file://OTHER" + own, false, "--allow-location"},
		"prefix":   {"OTHER/../other" + own, false, "could lead out"},
		"link":     {"/link" + own, true, "symbolic link"},
		"remote":   {"s3a://bucket" + own, false, "another file system"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := faultsOpen(t, "01-minor")
			other, file := s.withNeighbour(), s.glob("Metadata/segments/1_*")
			s.options.AllowLocations = []string{s.root + "/sales/oth"}
			s.must(os.Symlink(other, s.path("link")))
			s.edit(file, own, strings.Replace(c.location, "OTHER", other, 1))
			s.edit(file, `"isRelative":true`, fmt.Sprintf(`"isRelative":%t`, c.relative))
			before := s.files()
			s.fails(s.reapFully(), c.cause)
			deleted, status := "0 2 3", "(0) [1] 4 0.1"
			if c.cause == "could lead out" || c.cause == "symbolic link" {
				// The rows of 1 are unknown, so nothing proves that 0.1 has all its sources' rows.
				deleted, status = "", "[0] [1] [2] [3] 4 0.1"
			}
			s.want("deleted", s.touchedSince(before), deleted)
			s.want("tablestatus", s.status(), status)
		})
	}
}

func TestRetiredEntryThatNamesALiveSegmentsFilesIsNotReaped(t *testing.T) {
	faultsEachLayout(t, func(s *faultsSite) {
		s.write(s.glob("Metadata/segments/1_*"), s.read(s.glob("Metadata/segments/4_*")))
		entries := s.entries()
		s.edit(s.path(carbon.StatusFile), entries[2].SegmentFile, entries[5].SegmentFile)
		before := s.files()
		s.fails(s.reapFully(), "a live segment also uses")
		s.want("deleted", s.touchedSince(before), "") // The sources now seem to have more rows than 0.1.
	})
}

func TestSymbolicLinkIsNeverFollowed(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Fact", "Fact/Part0/Segment_1", "Fact/Part0/Segment_0.1", "Metadata", "Metadata/segments", "Metadata/tablestatus",
		"Metadata/tablestatus.history", "LockFiles", "LockFiles/clean_files.lock", ".carbonfs", ".carbonfs/journal", ".carbonfs/parked", ".Trash"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := faultsOpen(t, "01-minor")
			s.write(s.path(carbon.HistoryFile), "[]")
			s.write(s.path("LockFiles/clean_files.lock"), "")
			s.write(s.path(journal.Path), `{"carbonfs-journal":1}`+"\n")
			s.write(s.path(".Trash/1700000000000/Segment_9/9_1.carbonindexmerge"), "old")
			s.must(os.Mkdir(s.path(journal.ParkedDir), 0o755))
			other := s.withNeighbour()
			s.must(errors.Join(os.RemoveAll(s.path(name)), os.Symlink(other+"/"+name, s.path(name))))
			refusals := errors.Join(s.recall("2"), s.reapFully())
			for _, c := range s.st.Writes() {
				if strings.HasPrefix(c.Name, other) || strings.HasPrefix(c.To, other) {
					t.Errorf("%v", c)
				}
			}
			pristine := faultsOpen(t, "01-minor")
			for file, content := range pristine.files() {
				if rest, ok := strings.CutPrefix(file, pristine.dir); ok && s.read(other+rest) != content {
					t.Errorf("%s has changed", other+rest)
				}
			}
			s.want("the neighbour's records", s.read(other+"/"+carbon.HistoryFile)+s.read(other+"/"+journal.Path), `[]{"carbonfs-journal":1}`+"\n")
			s.read(other + "/.Trash/1700000000000/Segment_9/9_1.carbonindexmerge")
			if parked, _ := os.ReadDir(other + "/" + journal.ParkedDir); len(parked) > 0 {
				t.Error("files were parked in the neighbour")
			}
			if refusals == nil && name != ".carbonfs/parked" {
				t.Error("nothing was refused")
			}
		})
	}
}

func TestLinkInASegmentOrADeletedTableGoesWithoutItsTarget(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "01-minor")
	other, file := s.withNeighbour(), s.fileOf("1")
	s.must(errors.Join(os.Remove(file), os.Symlink(strings.Replace(file, s.dir, other, 1), file), os.Symlink(other, s.path("link"))))
	before := s.files()
	s.must(s.reap())
	s.must(faultsErr(s.process().DeleteTable(s.Context(), faultsRequest, s.dir)))
	s.clock.Advance(8 * journal.Day)
	s.must(faultsErr(s.process().ReapFolder(s.Context(), faultsRequest, path.Dir(s.dir))))
	s.want("deleted", s.touchedSince(before), "0 0.1 1 2 3 4 store/sales/st2/Metadata/schema")
	if left, err := s.warehouse().Deleted(path.Dir(s.dir), snapshot.ForChange); len(left) > 0 || err != nil {
		t.Errorf("the deleted table is still there: %v", err)
	}
}

func TestDamagedClaimDeletesNothingThatIsLiveOrOutside(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "01-minor")
	other := s.withNeighbour()
	s.must(s.reap())
	s.must(os.Symlink(other, s.path("link")))
	live := strings.TrimPrefix(s.fileOf("4"), s.dir+"/")
	claim := func(table string, paths ...string) {
		note := journal.Note{Key: journal.Key{ID: "9"}, Claim: &journal.Claim{Files: journal.Files{Paths: paths}, Table: table}}
		s.write(s.path(journal.Path), `{"carbonfs-journal":1}`+"\n"+string(journal.Record{Notes: []journal.Note{note}}.Line()))
	}
	for _, c := range [][3]string{
		{"", "../other/" + live, "outside the table"},
		{"", other + "/" + live, "outside the table"},
		{"", "link/" + live, "symbolic link"},
		{other, other + "/" + live, "--allow-location"},
	} {
		claim(c[0], c[1])
		s.changesNothing(s.reap, c[2])
	}
	if os.Geteuid() == 0 { // Whoever owns a table must not be able to aim root's reaper.
		claim(s.dir, other+"/"+live)
		s.must(os.Chown(s.path(journal.Path), 4321, 4321))
		s.changesNothing(s.reap, "--allow-location")
	}
	before := s.files()
	claim("", live, carbon.SchemaFile, carbon.StatusFile, carbon.SegmentsDir+"/"+s.entries()[1].SegmentFile)
	s.must(s.reap())
	s.want("deleted", s.touchedSince(before), "")
	s.sound()
}

// faultsCopied returns a store with a custom partition location, and a function that copies it.
func faultsCopied(t *testing.T) (original *faultsSite, copyIt func() *faultsSite) {
	s := faultsOpen(t, "10-partition-overwrite-drop")
	for _, pattern := range []string{"Metadata/segments/4_*", "Metadata/segments/5_*"} {
		s.edit(s.glob(pattern), "/srv/carbon/10-partition-overwrite-drop", s.top)
	}
	return s, func() *faultsSite {
		top := t.TempDir()
		s.must(os.CopyFS(top+"/store", os.DirFS(s.root)))
		return faultsOpenAt(t, top)
	}
}

func TestCopiedStoreLeavesTheOriginalsFilesAlone(t *testing.T) {
	t.Parallel()
	s, copyIt := faultsCopied(t)
	before := s.files()
	early := copyIt()
	early.fails(early.reapFully(), "--allow-location")
	early.want("tablestatus", early.status(), "0 3 4 [5] 6")
	s.want("deleted from the original", s.touchedSince(before), "")

	// A copy made in the middle of a pass has the original's claim too.
	s.options.AllowLocations = []string{s.top + "/external"}
	s.st.FailNth(1, func(c storetest.Call) bool { return c.Op == "Sync" && path.Base(c.Name) == carbon.MetadataDir }, storetest.Fault{Crash: true})
	s.fails(s.reap(), "input/output error")
	s.st.Restart()
	late := copyIt()
	late.fails(late.reapFully(), "a copy")
	s.want("deleted from the original", s.touchedSince(before), "")

	s.must(s.reapFully())
	for name := range before {
		if _, err := os.Stat(name); strings.HasPrefix(name, s.top+"/external/") && (err == nil) != (carbon.ParseName(path.Base(name)).ID == "4") {
			t.Errorf("of the custom location, only the files of 4 must stay; %s: %v", name, err)
		}
	}
}
