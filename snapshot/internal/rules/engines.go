package rules

import (
	"time"

	"carbonfs/snapshot/carbon"
)

// A free lock does not prove that an engine is idle. These are the other signs that one is at work.

const (
	// A load's entry comes before its lock, so a free lock proves nothing at first.
	lockDelay = time.Minute
	// commitWindow is how long after its last write a statement is taken to be able to commit.
	commitWindow = time.Hour
)

// LoadLocks names the locks of which a running load holds one. INSERT STAGE and
// a stream's handoff take no lock on their segment.
func LoadLocks(id string) []string {
	return []string{carbon.SegmentLock(id), "ingest.lock", "handoff.lock"}
}

// CompactionLocks names the locks of which a running compaction of a source holds one.
// A JVM loses the table's lock when another of its statements is refused it.
func CompactionLocks(source string) []string {
	return []string{carbon.CompactionLock, carbon.SegmentLock(source)}
}

// Locks names the locks that must all be free before an item's files are deleted.
func (m *Metadata) Locks(it *Item) []string {
	id, _ := carbon.SegmentID(it.Key.ID) // A leak is named after its segment's folder.
	if it.Kind != Leak {
		id = it.Key.ID
	}
	switch ancestor := m.LiveAncestor(id); {
	case it.Lock == "":
		return nil
	case it.Lock == carbon.SegmentLock(id):
		return LoadLocks(id)
	case it.Lock == carbon.CompactionLock && ancestor != nil:
		return CompactionLocks(ancestor.ID)
	}
	return []string{it.Lock}
}

// IsRunning reports whether a load is, or may be, still running. locked says whether one of its LoadLocks is held.
func IsRunning(e *carbon.Entry, locked Fact[bool], now time.Time) bool {
	held, err := locked.Get()
	return e.Status.Loading() && !e.Invisible && (held || err != nil || now.Sub(time.UnixMilli(e.Start)) < lockDelay)
}

// MayBeDead reports whether a load began long enough ago to be dead.
func MayBeDead(e *carbon.Entry, now time.Time, retention time.Duration) bool {
	return e.Status.Loading() && !e.Invisible && e.Start <= now.Add(-retention).UnixMilli()
}

// IsDead reports whether a load has left its locks free and its files alone for a whole retention.
func IsDead(e *carbon.Entry, locked Fact[bool], files Fact[*Files], now time.Time, retention time.Duration) bool {
	found, err := files.Get()
	return MayBeDead(e, now, retention) && !IsRunning(e, locked, now) && err == nil && LastChange(found) <= now.Add(-retention).UnixMilli()
}

// MayBeCompacting reports whether a compaction that is running could have a
// deleted segment among its sources. It gives up if it finds one marked for
// delete, and otherwise makes the deleted rows live again.
func MayBeCompacting(e *carbon.Entry) bool {
	return e.Status == carbon.MarkedForDelete && e.MergedInto == ""
}

// CheckCommitted refuses a change while a statement that takes no lock, as MERGE, could still commit w.
func CheckCommitted(w Write, now time.Time) error {
	if w.Name == "" || now.Sub(w.At) >= commitWindow {
		return nil
	}
	return Busy("a MERGE, UPDATE or DELETE has written %s and not committed it; try again when that has finished; if it has failed or was lost, run it again, or wait until %s",
		w.Name, w.At.Add(commitWindow).UTC().Format(time.RFC3339))
}

// CheckIdle refuses a recall or a restore that a running statement would make wrong.
func (t *Trash) CheckIdle(f *Facts) error {
	running, err := f.Running.Get()
	if err != nil {
		return err
	}
	for _, e := range running {
		if e.Status == carbon.OverwriteInProgress {
			return Busy("an INSERT OVERWRITE is running as segment %s; try again when it has finished", e.ID)
		}
	}
	return CheckCommitted(f.Uncommitted, t.Now)
}
