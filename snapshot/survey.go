package snapshot

import (
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/gather"
	"carbonfs/snapshot/internal/report"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Survey is a Table at one moment: its trash, deadlines and files. It
// remembers what it reads, so make a new one for each use.
// It is safe for concurrent use.
type Survey struct {
	*Table
	Now      time.Time
	Settings Settings
	// Schema is nil if only the metastore has it.
	Schema *carbon.Schema
	// Site is where the table is locked, and MayCreateLock is set if a policy says so.
	Site          store.LockSite
	MayCreateLock bool
	// Frozen says why the table must not be changed. Damaged is set if that is
	// something to repair, and not just a kind of table that we only read.
	Frozen  error
	Damaged bool
	// Items are the trash, in the order of their ids.
	Items []*Item

	facts *gather.Survey
}

func asSurvey(s *gather.Survey) *Survey {
	return &Survey{(*Table)(s.Table), s.Now, s.Settings, s.Schema, s.Site, s.MayCreateLock, s.Frozen, s.Damaged, s.Trash.Items, s}
}

// Indexes returns the table's secondary indexes, with no deadlines worked out.
// With an error, it returns those that it did find.
func (s *Survey) Indexes() (indexes []*Survey, _ error) {
	found, err := s.facts.Indexes()
	for _, index := range found {
		indexes = append(indexes, asSurvey(index))
	}
	return indexes, err
}

// Leaks returns the garbage that the engine leaves for ever, with its countdowns.
// spent are the invisible entries that have no files left.
func (s *Survey) Leaks() (leaks []*Item, spent []*carbon.Entry, err error) {
	left, err := s.facts.Leftovers()
	if err != nil {
		return nil, nil, err
	}
	return left.Leaks, left.Spent, nil
}

// Verdict says what recalling an item would do. The error matches ErrUnsafe or
// ErrBusy if the recall is refused; any other came from the store.
func (s *Survey) Verdict(it *Item) (*Recall, error) {
	verdict := s.facts.Verdicts([]*Item{it})[0]
	return verdict.Recall, verdict.Reason
}

// Deletable returns an item's files if they may be deleted, its deadline and holds aside.
func (s *Survey) Deletable(it *Item) (journal.Files, error) {
	deletion := s.Deletions([]*Item{it}, false)[0]
	return deletion.Files, deletion.Reason
}

// Recalling joins the verdicts on several items into one change.
func (s *Survey) Recalling(items []*Item) (*Change, error) {
	return s.facts.Trash.Join(items, s.facts.Verdicts(items))
}

// Deletions is Deletable for many items. acceptLoss allows those that may be the only copy of some rows.
func (s *Survey) Deletions(items []*Item, acceptLoss bool) []rules.Deletion {
	return s.facts.Deletable(items, acceptLoss)
}

// Parkable returns the files to move when a segment is parked.
func (s *Survey) Parkable(e *carbon.Entry) (journal.Files, error) { return s.facts.Parkable(e) }

// CheckIndependent refuses changes to the rows of a table that is frozen, is an index, or has or is a materialized view.
func (s *Survey) CheckIndependent() error { return s.facts.CheckIndependent() }

// CheckIdle refuses to take a whole table from under a load, a compaction or a MERGE.
func (s *Survey) CheckIdle() error { return s.facts.CheckIdle() }

// IsCurrent reports whether the metadata and the policy are as the survey found them.
func (s *Survey) IsCurrent() bool { return s.facts.IsCurrent() }

// Assuming returns the survey as it would be with these notes in the journal.
func (s *Survey) Assuming(notes []journal.Note) *Survey { return asSurvey(s.facts.Assuming(notes)) }

// Following returns one of Indexes with the deadlines that this survey gives it.
func (s *Survey) Following(index *Survey) *Survey { return asSurvey(s.facts.Following(index.facts)) }

// Parent returns the folder of the table that this index belongs to, or "" if it is gone.
func (s *Survey) Parent() (string, error) { return s.facts.Parent() }

// Item returns the item in the trash with this key, or nil.
func (s *Survey) Item(key journal.Key) *Item { return s.facts.Trash.Item(key) }

// Named returns the item that a user means by an entry's name, "Segment_<id>" or an id.
func (s *Survey) Named(name string) *Item { return s.facts.Trash.Named(name) }

// Twin returns the item in this index's trash that goes with an item of its parent, or nil.
func (s *Survey) Twin(of *Item) *Item { return s.facts.Trash.Twin(of) }

// Gone returns the segments that the journal knows from the trash, and whose entries an engine has cleaned.
func (s *Survey) Gone() []*Item { return s.facts.Trash.Gone(s.Settings.Shield) }

// LostData returns the items that have plainly lost their data files while their entries stay.
func (s *Survey) LostData(items []*Item) []*Item { return s.facts.LostData(items, false) }

// TableHold returns the hold on the whole table, if one is in force.
func (s *Survey) TableHold() *journal.Hold { return s.facts.Trash.TableHold() }

// MarkUntil is the deletion time that engines should see, or zero if they may see the true one.
func (s *Survey) MarkUntil(it *Item) time.Time { return rules.MarkUntil(it, s.Settings.Shield, s.Now) }

// LocksOf names the engines' locks that must all be free before an item's files are deleted.
func (s *Survey) LocksOf(it *Item) []string { return s.facts.Trash.Locks(it) }

// IsRunning reports whether a load is, or may be, still running.
func (s *Survey) IsRunning(e *carbon.Entry) bool { return s.facts.IsRunning(e) }

// WarnsCompaction reports whether an entry must keep its status and its place while a compaction runs.
func (s *Survey) WarnsCompaction(e *carbon.Entry) bool { return s.facts.WarnsCompaction(e) }

// StageNeeds reports whether an unfinished INSERT STAGE needs an entry to stay in tablestatus.
func (s *Survey) StageNeeds(e *carbon.Entry) bool { return s.facts.StageNeeds(e) }

// IsPartitioned reports whether the table's segments share partition folders.
func (s *Survey) IsPartitioned() (bool, error) { return s.facts.IsPartitioned() }

// Archivable returns those of some cleaned entries that may leave tablestatus now, each with the files to delete once it has.
func (s *Survey) Archivable(entries []*carbon.Entry) (map[*carbon.Entry]journal.Files, error) {
	return s.facts.Archivable(entries)
}

// Mends lists the cleaned entries that make some statement fail.
func (s *Survey) Mends() ([]rules.Mend, error) { return s.facts.Mends() }

// MendedSegmentFile returns the content for a cleaned entry's missing .segment file.
func (s *Survey) MendedSegmentFile(name string) ([]byte, error) {
	return s.facts.MendedSegmentFile(name)
}

// Files returns the files of an item as they are now.
func (s *Survey) Files(it *Item) (*Files, error) { return s.facts.Files(it) }

// Size returns the bytes of an item.
func (s *Survey) Size(it *Item) (int64, error) { return s.facts.Size(it) }

// Exported returns an item's files by their paths in its folder in the trash.
func (s *Survey) Exported(it *Item) (map[string]File, error) { return s.facts.Exported(it) }

// Countdown returns the trash of this table.
func (s *Survey) Countdown() Countdown { return report.TableCountdown(s.facts) }

// CountdownFile returns the content of the table's .countdown.
func (s *Survey) CountdownFile() []byte { return report.CountdownFile(s.facts) }

// LeakLines returns the countdown of the table's leaks, with prefix before each line.
func (s *Survey) LeakLines(prefix string) (text []byte) { return report.LeakLines(s.facts, prefix) }

// Usage adds up the table's bytes. withLeaks also finds its leaks and its damage, which takes longer.
func (s *Survey) Usage(withLeaks bool) Usage { return report.TableUsage(s.facts, withLeaks) }

// Check reports what is wrong with the table, and what it leaks.
func (s *Survey) Check() []Finding { return report.Check(s.facts) }

// Unregistered returns the partitions that have come back, and that the metastore may still lack.
func (s *Survey) Unregistered() []string { return s.facts.Unregistered() }
