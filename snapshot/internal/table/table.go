package table

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/kept"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Table is one version of a table's metadata. It is immutable.
type Table struct {
	// Dir is the table's folder, and Name is that relative to the store.
	Dir, Name string
	// Version differs between any two versions that one Warehouse has read.
	Version uint64
	// Unreadable is set if we cannot tell which segments are live.
	Unreadable error

	// Entries are those of tablestatus, and StatusInfo is nil if there is none yet.
	Entries    []*carbon.Entry
	StatusInfo fs.FileInfo
	Journal    *journal.Journal
	// Staged names the staged files in journal.Dir.
	Staged []string

	w *Warehouse
	// st has the table's files. If the guard keeps something that it has lost, st has that too, and so have
	// Entries and Journal; kept is then the guard's record, and stored the table without all that.
	st     store.Store
	kept   *kept.Table
	stored *Table
	// keptErr is set if the guard may keep more than that.
	keptErr error
	// flaw is damage that stops all change, though perhaps not reading.
	flaw error

	status, statusName string
	journalSum         uint64
	journalBytes       int
	metadata           uint64
	missingSince       time.Time

	replacing, hasJournal, hasStage bool
	// newestUpdates is the tableupdatestatus with the latest time in its name, committed or not.
	newestUpdates rules.Write

	// lost is the table as it was read, if this one overlooks that tablestatus was lost.
	lost *Table

	meta *rules.Metadata
	// added has the folders of added segments that lie in the table: true if live.
	added map[string]bool
	// left has the time at which each segment stopped being live, if after the Warehouse started.
	left map[journal.Key]time.Time

	*derived
}

// derived is what a Table works out from other files, when first asked.
type derived struct {
	deletions    cache.Lazy[rules.Deletions]
	memos        cache.LazyBy[string, any]
	indexFolders sync.Map
	// bytes is roughly what all that takes in memory.
	bytes atomic.Int64
	// recorded is set once the record has the table's versions. cleaned is the sum of a tablestatus that has no others.
	recorded atomic.Bool
	cleaned  atomic.Uint64
	// writing is set while the table has a rules.WritingDir, which makes no new version of it.
	writing atomic.Bool
}

func (t *Table) index(prev *Table) {
	t.meta, t.added, t.left = rules.NewMetadata(t.Entries, t.Journal), map[string]bool{}, map[journal.Key]time.Time{}
	if t.flaw == nil && t.meta.Flaw != nil {
		t.flaw = t.Errorf("%w", t.meta.Flaw)
	}
	for _, e := range t.Entries {
		if dir, inside := t.addedAt(e); inside {
			t.added[dir] = t.added[dir] || rules.IsShown(e)
		}
		if e.Status.Retired() && e.End != 0 && t.w.ReaderGrace != 0 {
			t.noteDeparture(prev, journal.KeyOf(e), t.retiredSince(e))
		}
	}
	for _, note := range t.meta.Parked {
		t.noteDeparture(prev, note.Key, note.Park.At)
	}
}

// Meta returns the entries and the journal, indexed.
func (t *Table) Meta() *rules.Metadata { return t.meta }

// IsWriting reports whether the table has the files of an undo that is running, or that has died.
func (t *Table) IsWriting() bool { return t.Stored().writing.Load() }

// Warehouse returns what read the table.
func (t *Table) Warehouse() *Warehouse { return t.w }

// StatusName is the name in Metadata of the tablestatus that was read.
func (t *Table) StatusName() string { return t.statusName }

// Memo works something out once for this version of a table. An error is not kept.
func Memo[T any](t *Table, key string, compute func() (T, error)) (T, error) {
	value, err := t.memos.Get(key, func() (any, error) { return compute() })
	typed, _ := value.(T) // It is nil only if T is an interface.
	return typed, err
}

// Store has the table's files, with those that only the guard has if it comes from WithKept.
func (t *Table) Store() store.Store { return t.st }

// HasJournal reports whether there is a journal, be it only in the guard.
func (t *Table) HasJournal() bool { return t.hasJournal }

// Assuming returns the table as it would be with these notes in its journal.
func (t *Table) Assuming(notes []journal.Note) *Table {
	next := *t.Stored()
	next.Journal, next.derived = next.Journal.With(journal.Record{Notes: notes}, 0), &derived{}
	next.index(t.Stored())
	next.keptErr = t.keptErr
	return next.with(t.kept)
}

// Text makes a text once for this version of the table.
func (t *Table) Text(name string, compose func() ([]byte, error)) ([]byte, error) {
	return Memo(t, "text "+name, func() ([]byte, error) {
		text, err := compose()
		t.Grew(len(text))
		return text, err
	})
}

// Needs reports, from its name alone, whether a file is plainly in use.
func (t *Table) Needs(file string) bool {
	return len(t.added) > 0 && t.IsAdded(file) || t.meta.InUse(file, t.Supersedes)
}

// Flaw returns the damage to tablestatus or the journal that stops all change, or nil.
func (t *Table) Flaw() error { return t.flaw }

// Path makes a name absolute that is relative to the table.
func (t *Table) Path(name string) string {
	switch {
	case path.IsAbs(name):
		return name
	case name == ".":
		return t.Dir
	}
	return strings.TrimSuffix(t.Dir, "/") + "/" + name
}

// Errorf names the table in an error.
func (t *Table) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", t.Name, fmt.Errorf(format, args...))
}

// ErrStatusChanged is what Unchanged returns when tablestatus has other content than was read.
var ErrStatusChanged = fmt.Errorf("%s changed while we held its lock; check that the engines lock where the table's policy says", carbon.StatusFile)

// Unchanged fails if tablestatus no longer has the content that was read.
func (t *Table) Unchanged() error {
	if t.lost != nil && t.StatusInfo == nil {
		return t.isStillLost()
	}
	data, _, err := t.w.Store.ReadFile(t.Path(carbon.StatusFile), carbon.MaxStatusBytes)
	if err == nil && string(data) != t.status {
		err = ErrStatusChanged
	}
	return err
}

// History reads tablestatus.history. The FileInfo is nil if there is none.
func (t *Table) History() ([]*carbon.Entry, fs.FileInfo, error) {
	data, info, err := t.w.Store.ReadFile(t.Path(carbon.HistoryFile), carbon.MaxStatusBytes)
	if store.IsMissing(err) {
		return nil, nil, nil
	}
	if err != nil || len(data) == 0 {
		return nil, info, err
	}
	entries, err := carbon.ParseStatus(string(data))
	if err != nil {
		return nil, nil, fmt.Errorf("%w; correct it, or move it aside", &rules.Damage{File: carbon.HistoryFile, Err: err})
	}
	return entries, info, nil
}

// LiveEntries returns the entries that engines read.
func (t *Table) LiveEntries() []*carbon.Entry {
	return slices.DeleteFunc(slices.Clone(t.Entries), func(e *carbon.Entry) bool { return !e.Status.Live() })
}

// TrueEntries returns the entries without the marks of holds and of the shield.
func (t *Table) TrueEntries() []*carbon.Entry {
	entries := make([]*carbon.Entry, len(t.Entries))
	for i, e := range t.Entries {
		entries[i] = t.meta.Unmarked(e)
	}
	return entries
}
