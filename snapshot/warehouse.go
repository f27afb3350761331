package snapshot

import (
	"io/fs"
	"time"

	"carbonfs/snapshot/internal/catalog"
	"carbonfs/snapshot/internal/gather"
	"carbonfs/snapshot/internal/report"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Warehouse reads the tables of one store, and caches them. Tables are named by
// their folders' absolute paths. It is safe for concurrent use.
type Warehouse table.Warehouse

// New returns a Warehouse that has read nothing yet.
func New(st store.Store, locks *store.Locks, opts Options) *Warehouse {
	return (*Warehouse)(table.New(st, locks, opts))
}

func (w *Warehouse) inner() *table.Warehouse { return (*table.Warehouse)(w) }

func (w *Warehouse) catalog() catalog.Catalog { return catalog.Of(w.inner()) }

func asTable(t *table.Table, err error) (*Table, error) { return (*Table)(t), err }

// Cached returns the table as it was last read. If it is not in the cache, Cached reads it.
func (w *Warehouse) Cached(dir string) (*Table, error) { return asTable(w.inner().Cached(dir)) }

// Fresh returns the table as it is now. It reads only if a file's identity has changed.
func (w *Warehouse) Fresh(dir string) (*Table, error) { return asTable(w.inner().Fresh(dir)) }

// Peek is Fresh for a caller that is deleting files. It goes by tablestatus and the journal alone.
func (w *Warehouse) Peek(t *Table) (*Table, error) { return asTable(w.inner().Peek(t.inner())) }

// Reread returns the table as it is now, trusting nothing but its files' content.
func (w *Warehouse) Reread(dir string) (*Table, error) { return asTable(w.inner().Reread(dir)) }

// Survey takes stock of a table. Trouble is reported in Frozen.
func (w *Warehouse) Survey(t *Table, purpose Purpose) *Survey {
	return asSurvey(gather.NewSurvey(t.inner(), purpose))
}

// Reading records that a file of a table is open, until done is called. Its segment is not reaped meanwhile.
func (w *Warehouse) Reading(table, file string) (done func()) { return w.inner().Reading(table, file) }

// Settings returns those in force for a table or folder.
func (w *Warehouse) Settings(dir string, purpose Purpose) (Settings, error) {
	return w.inner().Settings(dir, purpose)
}

// CheckShort refuses to delete by a retention under an hour that nobody asked for.
func (w *Warehouse) CheckShort(s Settings, key string) error { return w.inner().CheckShort(s, key) }

// AllowsLocation reports whether --allow-location covers a path outside a table.
func (w *Warehouse) AllowsLocation(name string) bool { return w.inner().AllowsLocation(name) }

// Name returns a folder's path relative to the store, as users give it.
func (w *Warehouse) Name(dir string) string { return w.inner().Name(dir) }

// Spellings returns the folders that a TABLE argument may mean, the likeliest first.
func (w *Warehouse) Spellings(name string) ([]string, error) { return w.catalog().Spellings(name) }

// Resolve returns the table, or folder of tables, that a TABLE argument means.
func (w *Warehouse) Resolve(name string) (dir string, isTable bool, err error) {
	return w.catalog().Resolve(name)
}

// IsTable reports whether a folder is a table, readable or not.
func (w *Warehouse) IsTable(dir string) (bool, error) { return w.inner().IsTable(dir) }

// Discover finds the tables at and below dir. It does not look into those for which known, if not nil, is true.
func (w *Warehouse) Discover(dir string, known func(dir string) bool) Inventory {
	return w.catalog().Discover(dir, known)
}

// HoldsTables reports whether a folder with these entries has a table or a deleted table in it.
func (w *Warehouse) HoldsTables(dir string, infos []fs.FileInfo) bool {
	return w.catalog().HoldsTables(dir, infos)
}

// HasTrash reports whether any trash at or below dir has entries.
func (w *Warehouse) HasTrash(dir string) bool { return gather.HasTrash(w.inner(), dir) }

// IndexesOf returns those secondary indexes of a table that can be found.
func (w *Warehouse) IndexesOf(dir string) (indexes []string) { return w.catalog().IndexesOf(dir) }

// Below returns every file and folder in dir, which is absolute.
func (w *Warehouse) Below(dir string) (journal.Files, error) { return w.inner().Below(dir) }

// CheckAlone refuses to move or delete a table's folder that has another table in it.
func (w *Warehouse) CheckAlone(dir string) error { return w.catalog().CheckAlone(dir) }

// Deleted returns all that a folder has of deleted tables, newest first.
func (w *Warehouse) Deleted(folder string, purpose Purpose) ([]*DeletedTable, error) {
	return w.catalog().Deleted(folder, purpose)
}

// DroppedSince returns the tables in the trash of some folders that were dropped after a time, oldest first.
func (w *Warehouse) DroppedSince(found Inventory, at time.Time) ([]*DeletedTable, error) {
	return w.catalog().DroppedSince(found, at)
}

// Homes returns the folders in which a folder keeps its deleted tables, and the guard those that vanished from it.
func (w *Warehouse) Homes(folder string) ([]string, error) { return w.catalog().Homes(folder) }

// DeletedIn is Deleted for some of one folder's homes. It numbers equal names among those alone.
func (w *Warehouse) DeletedIn(homes []string, purpose Purpose) []*DeletedTable {
	return w.catalog().DeletedIn(homes, purpose)
}

// StrayIndexes returns the index tables that have yet to follow a deleted table into the trash.
func (w *Warehouse) StrayIndexes(d *DeletedTable) []string { return w.catalog().StrayIndexes(d) }

// DeletedUsage gives the bytes of a table in the trash.
func (w *Warehouse) DeletedUsage(d *DeletedTable) Usage { return report.DeletedUsage(w.catalog(), d) }

// CheckDeleted reports what is wrong with a folder's deleted tables.
func (w *Warehouse) CheckDeleted(folder string) []Finding {
	return report.CheckDeleted(w.catalog(), folder)
}

// Countdown reads the trash of all that was found, but for what allowed, if not nil, denies.
func (w *Warehouse) Countdown(found Inventory, allowed func(name string) bool) Countdown {
	return report.StoreCountdown(w.catalog(), found, allowed)
}

// TrueName returns a table's name in SQL, since a renamed table keeps its folder.
func (w *Warehouse) TrueName(dir string) string { return w.catalog().TrueName(dir) }

// DeletedTrueName is TrueName for a table in the trash.
func (w *Warehouse) DeletedTrueName(d *DeletedTable) string { return w.catalog().DeletedTrueName(d) }

// SQL writes the statements that bring the metastore up to date after a change.
func (w *Warehouse) SQL() report.SQL { return report.NewSQL(w.catalog()) }

// MayHoldTables is false of a table with these entries if Discover would find nothing inside it.
func MayHoldTables(infos []fs.FileInfo) bool { return catalog.MayHoldTables(infos) }
