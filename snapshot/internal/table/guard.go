package table

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"carbonfs/snapshot/internal/cache"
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
	switch isTable, err := cache.Reuse(w.brief, "is a table: "+folder, purpose.MaxAge(), func() (bool, error) { return w.IsTable(folder) }); {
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

// lossesMaxAge spares the guard a listing for each new table.
const lossesMaxAge = 5 * time.Second

// checkNotBack fails if a table without a record may be one that has come back, and whose earlier record has losses.
func (w *Warehouse) checkNotBack(guard *kept.Guard, dir string) error {
	homes, err := cache.Reuse(w.brief, "homes with losses in "+guard.Folder, lossesMaxAge, func() ([]*kept.Table, error) {
		homes, err := guard.Homes()
		if i := slices.IndexFunc(homes, func(t *kept.Table) bool { return rules.IsUnread(t.Flaw) }); i >= 0 {
			return nil, homes[i].Flaw
		}
		return slices.DeleteFunc(homes, func(t *kept.Table) bool { return !t.HasLosses() }), err
	})
	if err != nil || len(homes) == 0 {
		return err
	}
	id, err := w.TableID(dir)
	if id != "" && slices.ContainsFunc(homes, func(t *kept.Table) bool { return t.TableID == id && (!t.Vanished.IsZero() || t.Dir() == dir) }) {
		return errors.New("it has yet to match this table with its earlier record, which its next sweep does")
	}
	return err
}

// Over returns a read-only Warehouse in which the folders that are the keys of tables have their losses back.
func (w *Warehouse) Over(tables map[string]*kept.Table) *Warehouse {
	over := New(kept.NewOverlay(w.Store, tables), w.Locks, w.Options)
	over.started, over.Warn, over.over = w.started, nil, tables
	return over
}
