package rules

import (
	"cmp"
	"path"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// What engines still ask of a cleaned entry, one that is invisible and has lost
// its data. INSERT OVERWRITE of a partition opens the .segment file of every
// entry that tablestatus had when it began, and fails if one is missing.

// NamesFile reports whether a file is the .segment file that an entry names, or
// the checksum of that. In a partitioned table, it must stay while that is so.
func (m *Metadata) NamesFile(file string) bool {
	name := carbon.ParseName(path.Base(file))
	e := m.byID[name.ID]
	return e != nil && e.SegmentFile == name.Base && path.Dir(file) == carbon.SegmentsDir
}

// LastFiles returns what is to be deleted once a cleaned entry has left the
// tablestatus of a partitioned table. segmentFiles are those with its id. It must
// stay while an overwrite runs, and while it alone accounts for a file that one wrote.
func (m *Metadata) LastFiles(segmentFiles []File, running []*carbon.Entry) (files journal.Files, mayLeave bool) {
	if slices.ContainsFunc(running, func(e *carbon.Entry) bool { return e.Status == carbon.OverwriteInProgress }) ||
		slices.ContainsFunc(segmentFiles, func(f File) bool { return f.Name.Kind == carbon.SegmentFile && !m.NamesFile(f.Path) }) {
		return files, false
	}
	named := slices.DeleteFunc(slices.Clone(segmentFiles), func(f File) bool { return !m.NamesFile(f.Path) })
	files, err := record(&Files{List: named}, nil)
	return files, err == nil
}

// IsIndexed reports whether an index still has an entry with the id of one of its parent's. The parent's must then
// stay, since INSERT OVERWRITE looks up each of an index's ids in the parent, and fails if one is missing.
func IsIndexed(e *carbon.Entry, indexes []*Metadata) bool {
	return slices.ContainsFunc(indexes, func(index *Metadata) bool { return index.byID[e.ID] != nil })
}

// IsNeedlesslyFirst reports whether an entry is protected only by its place, where no entry names a tableupdatestatus.
// An overwrite turns the order of an index's entries round, so that any may come first.
func (m *Metadata) IsNeedlesslyFirst(e *carbon.Entry) bool {
	return e == m.Entries[0] && e.ID != "0" && !slices.ContainsFunc(m.Entries, func(o *carbon.Entry) bool { return o.UpdateFile != "" }) &&
		slices.ContainsFunc(m.Entries, func(o *carbon.Entry) bool { return carbon.LoadNumber(o.ID) > carbon.LoadNumber(e.ID) })
}

// Mend is a cleaned entry that makes some statement fail, and what cures that.
type Mend struct {
	Stored, Mended *carbon.Entry
	// Write is set if the .segment file that Mended names is missing.
	Write bool
	// Why says what the entry lacks, and which statement fails.
	Why string
}

// Mends lists the cleaned entries that lack something. has tells which .segment files exist.
// A visible entry is never among them: an empty .segment file would make it seem to have no rows.
func (m *Metadata) Mends(partitioned bool, has func(name string) bool) (mends []Mend) {
	// Engines before 1.3.1 have partitions and no .segment files.
	partitioned = partitioned && slices.ContainsFunc(m.Entries, func(e *carbon.Entry) bool { return e.SegmentFile != "" })
	for _, e := range m.Entries {
		if !IsPastRecall(e) || IsShown(e) || !carbon.IsID(e.ID) {
			continue
		}
		mend := Mend{Stored: e, Mended: e.WithStartTime(), Why: "no loadStartTime, so DELETE … WHERE SEGMENT.STARTTIME fails"}
		if partitioned && !has(e.SegmentFile) {
			name := cmp.Or(e.SegmentFile, carbon.SegmentFileName(e.ID, e.Start))
			mend.Mended, mend.Write = mend.Mended.WithSegmentFile(name), !has(name)
			mend.Why = "no .segment file, so INSERT OVERWRITE of a partition fails"
		}
		if mend.Write || mend.Mended != e {
			mends = append(mends, mend)
		}
	}
	return mends
}
