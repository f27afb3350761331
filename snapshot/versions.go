package snapshot

import (
	"sync"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/gather"
	"carbonfs/snapshot/internal/record"
	"carbonfs/snapshot/internal/report"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/rules/changes"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/internal/view"
)

// UnseenAreLost is the warning that goes with an earlier tablestatus in the place of a lost one.
const UnseenAreLost = rules.UnseenAreLost

// The values that come out of Versions.
type (
	// VersionRow is one line of a table's history.
	VersionRow = report.VersionRow
	// SegmentRow describes a live or retired segment.
	SegmentRow = report.SegmentRow
	// VersionTree is a version as a whole table of its own.
	VersionTree = view.VersionTree
	// Restoration is a restore with the files that it moves.
	Restoration = changes.Restoration
	// Outlook is what a change to the live segments does to the table as a whole.
	Outlook = changes.Outlook
)

const (
	// HistoryName is the name of a table's versions in the mount.
	HistoryName = view.HistoryName
	// RecordPath is the place, in a table's folder, of the record of its versions.
	RecordPath = record.Path
	// RecordTailPath has the newest lines of a long record on HDFS.
	RecordTailPath = record.TailPath
)

var (
	// ErrNoVersion matches the error for a name or a time that no version has.
	ErrNoVersion = versions.ErrUnknown
	// ErrStatusChanged is what Table.Unchanged returns when tablestatus has other content than was read.
	ErrStatusChanged = table.ErrStatusChanged
)

// VersionName names what happened at a time, as a version is named.
func VersionName(at time.Time, action string) string { return versions.Name(at.UnixMilli(), action) }

// ParseVersionTime reads the time in a version's name, or any other date and time that has a zone.
func ParseVersionTime(text string) (time.Time, bool) { return versions.ParseTime(text) }

// Versions is a table's history at one moment. It is safe for concurrent use.
type Versions struct {
	// Survey is the table. If that has lost its tablestatus, it has no entries.
	Survey *Survey
	// Damage is set if the record cannot be used. The versions are then all inferred.
	Damage error

	facts *gather.Versions
	trees sync.Map
}

// Versions returns the history of a table as it is now, also if it has lost its tablestatus.
// What only the guard keeps counts as there.
func (w *Warehouse) Versions(dir string) (*Versions, error) {
	return asVersions(gather.VersionsOf(w.inner(), dir))
}

// Versions returns the history that ends with the surveyed table.
func (s *Survey) Versions() (*Versions, error) { return asVersions(s.facts.Versions()) }

// SurveyToRestore is Survey for the one change that repairs a lost tablestatus.
func (w *Warehouse) SurveyToRestore(t *Table, purpose Purpose) *Survey {
	return asSurvey(gather.SurveyToRestore(t.inner(), purpose))
}

func asVersions(facts *gather.Versions, err error) (*Versions, error) {
	if err != nil {
		return nil, err
	}
	v := &Versions{Survey: asSurvey(facts.Survey), facts: facts}
	if facts.Damage != nil {
		v.Damage = facts.Survey.Errorf("%w", facts.Damage)
	}
	return v, nil
}

// Rows describes the versions, oldest first.
func (v *Versions) Rows() ([]VersionRow, error) { return report.Versions(v.facts) }

// Span returns the times of the first version and of the last, which are zero if there is none. wasEmpty is set if the table had no rows before the first.
func (v *Versions) Span() (first, last time.Time, wasEmpty bool) { return v.facts.Span() }

// MayHaveChanged reports whether a table may have had a statement since a time. It reads no version.
func (w *Warehouse) MayHaveChanged(dir string, since time.Time) (bool, error) {
	return gather.MayHaveChanged(w.inner(), dir, since)
}

// Notice asks for MSCK REPAIR TABLE if a partition has come back, or is nil.
func (v *Versions) Notice() error { return report.MetastoreNotice(v.facts.Survey) }

// Segments describes the segments that still have their files, in the order of their ids.
func (v *Versions) Segments() []SegmentRow { return report.Segments(v.facts) }

// Tree returns the version with a name, or the one in force at a time that is written as in a name.
// The error matches ErrNoVersion, or ErrUnsafe if the version is uncertain or incomplete.
func (v *Versions) Tree(name string) (*VersionTree, error) {
	index, err := v.facts.Named(name)
	if err != nil {
		return nil, err
	}
	tree, _ := v.trees.LoadOrStore(index, sync.OnceValues(func() (*VersionTree, error) { return view.Version(v.facts, index) }))
	return tree.(func() (*VersionTree, error))()
}

// Restore says what it takes to restore the version with a name or, if that is empty, the one
// in force at a time. It returns nil if the table is that version already.
func (v *Versions) Restore(name string, at time.Time, keepLoads bool) (*Restoration, error) {
	index, err := v.find(name, at)
	if err != nil {
		return nil, err
	}
	return v.facts.Restore(index, keepLoads)
}

func (v *Versions) find(name string, at time.Time) (int, error) {
	if name != "" {
		return v.facts.Named(name)
	}
	return v.facts.At(at)
}

// Undo says what it takes to undo the statements with some names. count asks for the table's rows before and after.
func (v *Versions) Undo(names []string, force, count bool) (*Restoration, error) {
	return v.facts.Undo(names, force, count)
}

// ColumnsLostSince says which columns a Restore to a time does not bring back, or is "".
func (v *Versions) ColumnsLostSince(at time.Time) (string, error) {
	columns, err := v.facts.Survey.Columns()
	if err != nil {
		return "", err
	}
	return v.facts.ColumnsLostSince(columns, at.UnixMilli()), nil
}

// Adoption returns the change that makes live the finished loads which neither tablestatus nor a version has.
func (v *Versions) Adoption() (*Change, error) { return v.facts.Adoption() }

// RecordChange says what the record lacks. It leaves out a statement that is still
// running, unless all is set. With tidy, it drops the versions whose files have been reaped.
func (v *Versions) RecordChange(all, tidy bool) (gather.RecordChange, error) {
	return v.facts.RecordChange(all, tidy)
}

// RecordIsCurrent reports whether the record is still as it was read.
func (v *Versions) RecordIsCurrent() bool { return v.facts.RecordIsCurrent() }

// Outlook says what a recall or a deletion of segments does to the table. Unless
// wholeTable is set, the counts may leave out segments that stay live.
func (s *Survey) Outlook(change *Change, wholeTable bool) Outlook {
	return s.facts.Outlook(change, wholeTable)
}

// ReplacementWarnings says why a recall that replaces live segments may not undo an overwrite.
func (s *Survey) ReplacementWarnings(change *Change) []string {
	return s.facts.ReplacementWarnings(change)
}

// VersionWith names the newest version that has these items live and can be restored, or is "".
func (s *Survey) VersionWith(items []*Item) string { return s.facts.VersionWith(items) }

// IsUndone reports whether a single file that the restore at a time parked is still of no use.
func (t *Table) IsUndone(file string, at int64) (bool, error) { return t.inner().IsUndone(file, at) }

// WasRecorded reports whether SetRecorded was called for this version of the table.
func (t *Table) WasRecorded() bool { return t.inner().WasRecorded() }

// SetRecorded spares later passes over a quiet table from reading its record.
func (t *Table) SetRecorded() { t.inner().SetRecorded() }

// ExpectCleaned is told of a tablestatus that only claims or archives this one's entries, and so makes no version.
func (t *Table) ExpectCleaned(status []byte) { t.inner().ExpectCleaned(status) }

// TraceRecall returns first, which is to lead tablestatus, with the trace of a recall that changes the table's rows.
func (s *Survey) TraceRecall(first *carbon.Entry, change *Change) *carbon.Entry {
	return s.facts.TraceRecall(first, change)
}
