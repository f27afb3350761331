package snapshot

import (
	"path"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/catalog"
	"carbonfs/snapshot/internal/kept"
	"carbonfs/snapshot/internal/report"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

type (
	// Guard reads what the guard of one folder keeps.
	Guard = kept.Guard
	// Guarded is one table's home in a Guard.
	Guarded = kept.Table
	// Comparison is the difference between a table and the guard's copy of it.
	Comparison = kept.Comparison
	// Overlay is the read-only store of a Warehouse that has some tables' losses back.
	Overlay = kept.Overlay
	// Vanished is what makes a DeletedTable one that only the guard has.
	Vanished = catalog.Vanished
	// Coverage is what the guard does for one table.
	Coverage = report.Coverage
)

// GuardIn returns the guard that a folder has, had or could have.
func (w *Warehouse) GuardIn(folder string) *Guard { return w.inner().GuardIn(folder) }

// GuardOf returns the guard that covers a table or folder, or nil if it is off there.
func (w *Warehouse) GuardOf(dir string, purpose Purpose) (*Guard, error) {
	return w.inner().GuardOf(dir, purpose)
}

// Guarded returns the home of a table that is guarded, or nil. It may have no record yet.
func (w *Warehouse) Guarded(dir string) (*Guarded, error) { return w.inner().Guarded(dir) }

// Over returns a read-only Warehouse in which the folders that are the keys of tables have their losses back.
func (w *Warehouse) Over(tables map[string]*Guarded) *Warehouse {
	return (*Warehouse)(w.inner().Over(tables))
}

// WithLost returns a Warehouse in which a table and its relatives have back all
// that the guard keeps of them. If that is nothing, or not for us to read, it is w.
func (w *Warehouse) WithLost(dir string) *Warehouse {
	tables := map[string]*Guarded{}
	for _, dir := range append(w.Relatives(dir), dir) {
		if t, _ := w.Guarded(dir); t.HasLosses() {
			tables[dir] = t
		}
	}
	if len(tables) == 0 {
		return w
	}
	return w.Over(tables)
}

// WithLost returns s, since every survey has all that the guard keeps of its table.
func (s *Survey) WithLost() *Survey { return s }

// Account brings the guard's record of the table at dir up to date with a comparison. It writes nothing.
// missed are the files that are newly lost, and spent those that the copy is to give up.
// clock, unless it is nil, gives the time from which a countdown may run.
func (w *Warehouse) Account(t *Guarded, dir string, c *Comparison, clock func() (time.Time, error)) (missed []journal.LostFile, spent []string, _ error) {
	return w.inner().Account(t, dir, c, clock)
}

// Look is Account for a table as it is now, with a comparison of its own.
func (w *Warehouse) Look(t *Guarded, dir string, clock func() (time.Time, error)) (missed []journal.LostFile, _ error) {
	return w.inner().Look(t, dir, clock)
}

// Stored returns the table as the store has it. That of a survey also has what only the guard keeps.
func (t *Table) Stored() *Table { return (*Table)(t.inner().Stored()) }

// Kept returns the guard's record of a surveyed table, or nil if that has nothing lost.
func (t *Table) Kept() *Guarded { return t.inner().Kept() }

// LostEntries returns those of a surveyed table's entries that only the guard has.
func (t *Table) LostEntries() []journal.LostEntry { return t.inner().LostEntries() }

// LostAmong returns those that only the guard has of some files, and of the files of some segments.
func (s *Survey) LostAmong(names []string, segments []journal.Key) ([]string, error) {
	return s.facts.LostAmong(names, segments)
}

// IsScratch reports whether a folder is one that a load fills and then removes. The guard leaves those out.
func IsScratch(name string) bool { return kept.IsScratch(name) }

// Locate returns the name under which the store has a file of a table, which may be one that only the guard keeps.
func (t *Table) Locate(name string) (string, error) { return t.inner().Locate(name) }

// Vanished returns a guard's vanished tables, each in the trash of the nearest folder that is left.
func (w *Warehouse) Vanished(guard *Guard, purpose Purpose) ([]*DeletedTable, error) {
	return w.catalog().Vanished(guard, purpose)
}

// RereadDeleted returns a table as it is in the trash now. It reads no other, however many there are.
func (w *Warehouse) RereadDeleted(d *DeletedTable) *DeletedTable { return w.catalog().RereadDeleted(d) }

// CheckCopy fails if the guard could not keep all that the live rows of a vanished table need.
func (w *Warehouse) CheckCopy(d *DeletedTable) error { return report.CheckCopy(w.catalog(), d) }

// LostPolicy returns the settings that vanished with a table, and that it would lack in the folder into.
func (w *Warehouse) LostPolicy(t *Guarded, into string) (journal.Policy, error) {
	return w.catalog().LostPolicy(t, into)
}

// Relatives returns a table's secondary indexes, or an index's parent and the other indexes of that.
func (w *Warehouse) Relatives(dir string) []string { return w.catalog().Relatives(dir) }

// TableID returns the id in a table's schema, or "" if it has no such file.
func (w *Warehouse) TableID(dir string) (string, error) { return w.inner().TableID(dir) }

// KeepsLossesUntil returns the time before which this process releases none of a
// table's lost files: the end of its start-up delay, or later while one is open.
func (w *Warehouse) KeepsLossesUntil(t *Guarded, s Settings) time.Time {
	return w.inner().KeepsLossesUntil(t, s)
}

// SnapshotsOf returns the guard whose snapshots have a table or folder, even one with guard=false, or nil.
func (w *Warehouse) SnapshotsOf(dir string) *Guard {
	if _, ok := w.Store.(store.Snapshotter); !ok {
		return nil
	}
	for ; ; dir = path.Dir(dir) {
		// A bad policy stops every deletion below it.
		if guard, _ := w.GuardOf(dir, ForDisplay); guard != nil || dir == "/" {
			return guard
		}
	}
}

// Pins measures what a guard's older snapshots hold on to.
func (w *Warehouse) Pins(guard *Guard) ([]report.Pin, error) { return report.Pins(w.catalog(), guard) }

// DatedHold returns the hold that an entry's deletion time stands for, or nil if that is not in the future.
func DatedHold(e *carbon.Entry, now time.Time) *journal.Hold { return rules.DatedHold(e, now) }
