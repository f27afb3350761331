package rules

import (
	"path"
	"slices"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Fact is something that was read, or the error met in reading it. The zero
// value is a fact that nobody gathered.
type Fact[T any] struct {
	value    T
	err      error
	gathered bool
}

// Read makes a fact of the result of a read.
func Read[T any](value T, err error) Fact[T] { return Fact[T]{value, err, true} }

// Get fails unless the fact is known.
func (f Fact[T]) Get() (T, error) {
	if !f.gathered {
		return f.value, ErrNotGathered
	}
	return f.value, f.err
}

// Facts are what a table's files say, beyond its Metadata. A decision needs only
// some of them: [Trash.RecallNeeds] and [Trash.DeletionNeeds] say which.
type Facts struct {
	// Frozen says why the table must not be changed.
	Frozen error
	// Lost is set if it has lost its tablestatus. No pass then finishes a change, so a restore does that first.
	Lost bool
	// Guard says why it is unknown what the guard keeps of the table, or of its parent.
	Guard error
	// Schema is nil if only the metastore has it.
	Schema *carbon.Schema
	// HasView is true if a materialized view reads the table.
	HasView   Fact[bool]
	Deletions Fact[Deletions]
	// History has the entries of tablestatus.history.
	History Fact[[]*carbon.Entry]
	// Uncommitted is the newest tableupdatestatus that is newer than the current one.
	Uncommitted Write
	// Running has the loads that are, or may be, still running.
	Running Fact[[]*carbon.Entry]
	// Stage is the id of the segment that an unfinished INSERT STAGE needs, or "".
	Stage Fact[string]

	Contents map[journal.Key]Fact[*Contents]
	Files    map[journal.Key]Fact[*Files]
	// Owners says, by folder, which files live segments need.
	Owners map[string]Fact[*Owners]
	// Unindexed names, by segment, a bloom or Lucene index that has no files for it, or is "".
	Unindexed map[journal.Key]Fact[string]
	// LateDeltas names, by parked segment, a delta or a tableupdatestatus that a statement wrote
	// after it left, and which began before that, or is "".
	LateDeltas map[journal.Key]Fact[string]

	// Indexes are the table's secondary indexes.
	Indexes Fact[[]Index]
	// Twins has, in an index, what keeps the parent's twin of a segment, if anything does.
	Twins map[journal.Key]error
}

// Index is a secondary index, with the facts about its twins of the segments in question.
type Index struct {
	Name string
	*Trash
	Facts *Facts
}

// Segment is an entry, and where its files are: in the table if Home is "", or else parked there.
type Segment struct {
	*carbon.Entry
	Home string
}

// Needs are the segments that a decision must know about.
type Needs struct {
	// Counted need Contents. Returning need Unindexed and their twins too, and Parked need Files.
	Counted   []Segment
	Returning []*Item
	Parked    []*carbon.Entry
	// Late need LateDeltas.
	Late    []*Item
	History bool
}

// Write is a file that an engine has written and not committed. Its name is "" if there is none.
type Write struct {
	Name string
	At   time.Time
}

// Contents is what a segment's files hold.
type Contents struct {
	Folders []Folder
	// Flaw is the Damage of the first file that is missing, cut short or unreadable.
	Flaw error
	// NoSegmentFile is set if that is its .segment file. Folders then has the segment's own folder.
	NoSegmentFile bool
	// DataLost is set if a data file is missing.
	DataLost bool
	// Opaque is set for streamed and foreign files, whose rows cannot be counted.
	Opaque bool
	// Unrecorded is the newest delta that tableupdatestatus does not account for.
	Unrecorded Write
	// LostDeletions is set if a data file has deltas, and no row in tableupdatestatus.
	LostDeletions bool
}

// Folder is the part of a segment that lies in one folder.
type Folder struct {
	// Dir is relative to the table, or absolute if outside it.
	Dir string
	// Dropped is set if the partition was dropped or overwritten, and Remote if it
	// is on another file system. Nothing else is known of it then.
	Dropped, Remote bool
	// Rows are those that engines read. Written includes the deleted ones.
	Rows, Written int64
	// IndexLost is set if the counts lack an index, and Uncounted if they lack data files that are there.
	IndexLost, Uncounted bool
}

// Rows is the number of rows that engines read.
func (c *Contents) Rows() (rows int64) {
	for _, f := range c.Folders {
		rows += f.Rows
	}
	return rows
}

func (c *Contents) find(match func(Folder) bool) (Folder, bool) {
	for _, f := range c.Folders {
		if match(f) {
			return f, true
		}
	}
	return Folder{}, false
}

func (c *Contents) has(match func(Folder) bool) bool { return slices.ContainsFunc(c.Folders, match) }

func isDropped(f Folder) bool   { return f.Dropped }
func isKept(f Folder) bool      { return !f.Dropped }
func isOutside(f Folder) bool   { return !f.Dropped && path.IsAbs(f.Dir) }
func isRemote(f Folder) bool    { return !f.Dropped && f.Remote }
func lacksIndex(f Folder) bool  { return f.IndexLost }
func isUncounted(f Folder) bool { return f.Uncounted }

// Deletions are the rows of the current tableupdatestatus.
type Deletions struct {
	// BySegment has them by segment id.
	BySegment map[string][]carbon.Deletion
	// first has, by block, the time of the oldest delta that engines read.
	first map[string]int64
}

// NewDeletions indexes the rows of a tableupdatestatus.
func NewDeletions(bySegment map[string][]carbon.Deletion) Deletions {
	d := Deletions{bySegment, map[string]int64{}}
	for _, rows := range bySegment {
		for _, row := range rows {
			if earlier, twice := d.first[row.Block]; !row.Whole && (!twice || row.First < earlier) {
				d.first[row.Block] = row.First
			}
		}
	}
	return d
}

// Supersedes reports whether name is a delta whose deletions a later delta has taken over.
func (d Deletions) Supersedes(name carbon.Name) bool {
	return name.Kind == carbon.Delta && name.Stamp != 0 && name.Stamp < d.first[name.Block]
}
