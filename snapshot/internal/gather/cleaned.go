package gather

import (
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// noLocations is the .segment file of a segment that has no files.
const noLocations = `{"locationMap":{}}`

// Archivable returns those of some cleaned entries that may leave tablestatus now,
// each with the files to delete once it has.
func (s *Survey) Archivable(entries []*carbon.Entry) (map[*carbon.Entry]journal.Files, error) {
	leaving, protected := map[*carbon.Entry]journal.Files{}, carbon.Protected(s.Entries)
	indexes, err := s.Indexes()
	if err != nil {
		if slices.ContainsFunc(entries, func(e *carbon.Entry) bool { return e != nil && !protected[e] }) {
			s.Warehouse().Warnf("%s: the entries of its reaped segments stay in %s, since an index may need them: %v", s.Name, carbon.StatusFile, err)
		}
		return leaving, nil
	}
	var ofIndexes []*rules.Metadata
	for _, index := range indexes {
		ofIndexes = append(ofIndexes, index.Stored().Meta())
	}
	for _, e := range entries {
		if e != nil && (!protected[e] || s.IsIndex() && s.Meta().IsNeedlesslyFirst(e)) && !s.WarnsCompaction(e) && !s.StageNeeds(e) && !rules.IsIndexed(e, ofIndexes) {
			leaving[e] = journal.Files{}
		}
	}
	if partitioned, err := s.IsPartitioned(); err != nil || !partitioned {
		return leaving, err
	}
	segments, err := s.Listing(carbon.SegmentsDir)
	if err != nil {
		return nil, err
	}
	running := s.runningLoads()
	for e := range leaving {
		if files, mayLeave := s.Meta().LastFiles(segments.ByID(e.ID), running); mayLeave {
			leaving[e] = files
		} else {
			delete(leaving, e)
		}
	}
	return leaving, nil
}

// Mends lists the cleaned entries that make some statement fail.
func (s *Survey) Mends() ([]rules.Mend, error) {
	partitioned, err := s.IsPartitioned()
	if err != nil || !partitioned {
		return s.Stored().Meta().Mends(false, nil), err
	}
	segments, err := s.Listing(carbon.SegmentsDir)
	if err != nil {
		return nil, err
	}
	return s.Stored().Meta().Mends(true, func(name string) bool {
		file, ok := segments.ByName(name)
		return ok && !file.Lost
	}), nil
}

// MendedSegmentFile returns the content for a cleaned entry's missing .segment
// file. While the guard keeps the segment, only the true one leads to its rows.
func (s *Survey) MendedSegmentFile(name string) ([]byte, error) {
	data, _, err := s.Store().ReadFile(s.Path(table.Join(carbon.SegmentsDir, name)), carbon.MaxFileBytes)
	if store.IsMissing(err) {
		return []byte(noLocations), nil
	}
	return data, err
}

// claimedIfReaped makes an entry that was lost with tablestatus invisible again, if nothing but its .segment file is left.
func (s *Survey) claimedIfReaped(e *carbon.Entry) *carbon.Entry {
	partitioned, _ := s.IsPartitioned() // If that is unknown, it returns to the trash.
	files, err := s.EntryFiles(e)
	if !partitioned || err != nil || e.Path != "" || len(files.Outside) > 0 || slices.ContainsFunc(files.List, func(f File) bool { return !f.Aside }) {
		return e
	}
	return e.Claimed()
}
