package gather

import (
	"fmt"
	"hash/maphash"
	"maps"
	"path"
	"slices"
	"time"

	"carbonfs/snapshot/internal/kept"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
)

// GuardIn returns the guard that a folder has, had or could have.
func (w *Warehouse) GuardIn(folder string) *kept.Guard {
	guard, _ := w.guards.LoadOrStore(folder, kept.Open(w.Store, folder))
	return guard.(*kept.Guard)
}

// GuardOf returns the guard that covers a table or folder, or nil if it is off there.
func (w *Warehouse) GuardOf(dir string, purpose Purpose) (*kept.Guard, error) {
	settings, err := w.Settings(dir, purpose)
	if err != nil || settings.Values[journal.Guard] != "true" {
		return nil, err
	}
	policy := settings.From[journal.Guard]
	folder := path.Dir(path.Dir(policy))
	switch isTable, err := reuse(w, "is a table: "+folder, purpose.maxAge(), func() (bool, error) { return w.IsTable(folder) }); {
	case err != nil:
		return nil, err
	case !isTable:
		return w.GuardIn(folder), nil
	}
	guard, err := w.GuardOf(path.Dir(folder), purpose)
	if guard == nil && err == nil {
		err = fmt.Errorf("%s sets guard=true, but a guard in a table would vanish with it; move that line to the policy of the warehouse", policy)
	}
	return guard, err
}

// Guarded returns the home of a table that is guarded, or nil. It may have no record yet.
func (w *Warehouse) Guarded(dir string) (*kept.Table, error) {
	guard, err := w.GuardOf(dir, ForDisplay)
	if guard == nil {
		return nil, err
	}
	info, err := w.Store.Stat(dir)
	if err != nil {
		return nil, err
	}
	t := guard.Read(guard.HomeOf(info))
	if t.GuardRecord == nil {
		return t, nil
	}
	// A dropped table's inode can pass to another before the guard has noticed.
	// One whose schema is damaged is taken to be the same.
	if id, _ := w.TableID(dir); !t.Vanished.IsZero() || id != "" && t.TableID != "" && id != t.TableID {
		t.GuardRecord = nil
	}
	return t, nil
}

// Over returns a read-only Warehouse in which the folders that are the keys of tables have their losses back.
func (w *Warehouse) Over(tables map[string]*kept.Table) *Warehouse {
	over := New(kept.NewOverlay(w.Store, tables), w.Locks, w.Options)
	over.started, over.Warn = w.started, nil
	return over
}

// WithLost returns a Warehouse in which a table and its relatives have back all
// that the guard keeps of them. If that is nothing, or not for us to read, it is w.
func (w *Warehouse) WithLost(dir string) *Warehouse {
	if _, isOver := w.Store.(*kept.Overlay); isOver {
		return w
	}
	t, _ := w.Guarded(dir) // Its coverage reports that.
	if t == nil {
		return w
	}
	tables := map[string]*kept.Table{dir: t}
	for _, relative := range w.Relatives(dir) {
		tables[relative], _ = w.Guarded(relative)
	}
	if maps.DeleteFunc(tables, func(_ string, t *kept.Table) bool { return !t.HasLosses() }); len(tables) == 0 {
		return w
	}
	var version maphash.Hash
	version.SetSeed(w.seed)
	for _, dir := range slices.Sorted(maps.Keys(tables)) {
		record, _ := tables[dir].Format() // What was read can be written.
		_, _ = fmt.Fprintf(&version, "%q%s", dir, record)
	}
	over, ok := w.overlays.Get(version.Sum64())
	if !ok {
		over = w.Over(tables)
		w.overlays.Add(version.Sum64(), over)
	}
	return over
}

// cachedOverlays is small, since each has caches of its own.
const cachedOverlays = 16

// WithLost returns the survey of the table with all that the guard keeps of it. If that is nothing, it is s.
func (s *Survey) WithLost() *Survey {
	if s.Settings.Values[journal.Guard] != "true" {
		return s
	}
	if whole := s.w.WithLost(s.Dir); whole != s.w {
		if t, err := whole.Fresh(s.Dir); err == nil { // Otherwise it has just been dropped.
			return whole.Survey(t, s.purpose)
		}
	}
	return s
}

// Locate returns the name under which the store has a file of the table, which may be one that only the guard keeps.
func (t *Table) Locate(name string) (string, error) {
	if overlay, ok := t.w.Store.(*kept.Overlay); ok {
		return overlay.Locate(t.Path(name))
	}
	return t.Path(name), nil
}

// IsLost reports whether only the guard has some of an item's files.
func (s *Survey) IsLost(it *Item) bool {
	overlay, ok := s.w.Store.(*kept.Overlay)
	if !ok {
		return false
	}
	files, err := s.Files(it)
	return err == nil && slices.ContainsFunc(files.List, func(f File) bool { return overlay.Keeps(s.Path(f.Path)) })
}

// Relatives returns a table's secondary indexes, or an index's parent and the other indexes of that.
func (w *Warehouse) Relatives(dir string) []string {
	schema, _ := w.schema(dir) // Whatever is done to the table reports that.
	if schema == nil || !schema.IsIndex {
		return w.IndexesOf(dir)
	}
	found, _ := w.familyOf(dir, familyMaxAge)
	for _, other := range found.siblings {
		if schema.Indexes(other.schema) {
			return slices.DeleteFunc(append(w.IndexesOf(other.dir), other.dir), func(d string) bool { return d == dir })
		}
	}
	return nil
}

// TableID returns the id in a table's schema, or "" if it has no such file.
func (w *Warehouse) TableID(dir string) (string, error) {
	schema, err := w.schema(dir)
	if schema == nil {
		return "", err
	}
	return schema.TableID, nil
}

// KeepsLossesUntil returns the time before which this process releases none of a
// table's lost files: the end of its start-up delay, or later while one is open.
func (w *Warehouse) KeepsLossesUntil(t *kept.Table, s rules.Settings) time.Time {
	open := w.openFiles(t.Dir())
	for _, loss := range t.Losses {
		if len(open) > 0 && slices.ContainsFunc(loss.Files, func(f journal.LostFile) bool { return open[path.Join(t.CopyOf(loss), f.Path)] }) {
			return w.Now().Add(time.Hour)
		}
	}
	return w.notBefore(s)
}
