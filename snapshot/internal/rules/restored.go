package rules

import (
	"path"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/format"
	"carbonfs/snapshot/journal"
)

// These are the rules for what a restore brings back, and for what it leaves in the trash.

// takenBackBy says what has retired or parked a segment, if only a restore may bring it back.
func (m *Metadata) takenBackBy(it *Item) string {
	if it.Entry != nil && format.TakenBackBy(it.Entry) != "" {
		return format.TakenBackBy(it.Entry)
	}
	if m.Journal.Note(it.Key).Restored != nil {
		return format.ByRestore
	}
	return ""
}

// NewUndone returns the item for the single files that one restore parked.
func (m *Metadata) NewUndone(note journal.Note) *Item {
	it := m.newItem(Leak, note.Key, "files of the statements that a restore or an undo took back", note.Park.At.UnixMilli())
	it.Name, it.Park = note.ParkedAt(), note.Park
	return it
}

// IsHistory tells the leaks that earlier versions need from those that are of no use.
func (it *Item) IsHistory() bool {
	base := path.Base(it.Name)
	kind := carbon.ParseName(base).Kind
	return it.Kind == Leak && (it.Park != nil || kind == carbon.SegmentFile || kind == carbon.Delta || carbon.UpdateFileStamp(base) != 0)
}

// Record lists files for the journal.
func Record(files *Files) (journal.Files, error) { return record(files, nil) }

// CheckReturn refuses to let a restore make a whole segment live again. outside
// is a location of it that is not in the table, if it has one.
func (t *Trash) CheckReturn(it *Item, outside string, f *Facts) error {
	switch {
	case outside != "" && it.Entry.Path == "" && it.Kind == Compacted:
		return Refuse("%s has files in the custom location %s, which the compaction moved into the table; choose a version from after that compaction", it.Key.ID, outside)
	case it.Kind == Parked && !it.Park.Moved && !f.Lost:
		return Doubt("the files of %s are still being parked; run `carbonfs reap` first", it.Key.ID)
	case it.Kind == Parked && t.byID[it.Key.ID] != nil && len(it.Park.Versions) > 0:
		return Refuse("the bloom or Lucene files of two segments %s have the same names, so one cannot take the other's place in one write; first restore a version that has no %[1]s", it.Key.ID)
	}
	return t.judge(f).checkIndexes(it)
}

// changedSinceRestore finds a statement that was reading a segment when a restore retired it, and has changed it since.
func (j *judge) changedSinceRestore(it *Item, restored *journal.Restored) error {
	deletions, err := j.facts.Deletions.Get()
	if slices.ContainsFunc(deletions.BySegment[it.Key.ID], func(row carbon.Deletion) bool {
		return row.Last > restored.Updates && carbon.ParseName(path.Base(row.File)).Stamp == it.Key.Start
	}) {
		return &Loss{it.Key.ID, "a MERGE or another statement changed segment " + it.Key.ID + " after a restore had retired it, so rows that it changed may now be read twice, or read though deleted",
			"restore the version before that statement, and run it again"}
	}
	return err
}
