package table

import (
	"cmp"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/kept"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// WithKept returns the table with all that the guard keeps of it. If that is nothing, it is t.
func (t *Table) WithKept(purpose Purpose) *Table {
	if t.stored != nil {
		return t
	}
	k, err := t.w.Guarded(t.Dir)
	switch {
	case k == nil && (err == nil || store.IsMissing(err)):
		return t
	case k == nil:
	case k.GuardRecord == nil && k.Flaw == nil && purpose != ForDisplay:
		err = t.w.checkNotBack(k.Guard, t.Dir)
	case k.GuardRecord == nil:
		err = k.Flaw
	case purpose != ForPass || t.meta.HasCleaned(k.Entries):
		_, err = t.w.Look(k, t.Dir, nil)
	}
	if err == nil {
		return t.with(k)
	}
	unsure := *t.with(k)
	unsure.stored, unsure.keptErr = t, err
	return &unsure
}

// with lays the losses of a record over the table.
func (t *Table) with(k *kept.Table) *Table {
	if k == nil || !k.HasLosses() {
		return t
	}
	overlay := kept.NewOverlay(t.w.Store, map[string]*kept.Table{t.Dir: k})
	all := *t
	all.st, all.derived = overlay, &derived{}
	// A tablestatus that is being replaced, or a journal that someone has moved aside as damaged, is not lost.
	// One that the guard has and could not read may have holds, so its flaw stops all change.
	if t.StatusInfo == nil && !t.replacing && overlay.Keeps(t.Path(carbon.StatusFile)) || !t.hasJournal && overlay.Keeps(t.Path(journal.Path)) {
		if mended, err := t.w.load(overlay, t.Dir, nil, stamp{}); err == nil && (mended.flaw == nil || rules.IsUnread(mended.flaw)) {
			all = *mended
		}
	}
	all.stored, all.kept = t, k
	all.meta = all.meta.WithLost(k.Entries)
	all.Entries, all.Journal = all.meta.Entries, all.meta.Journal
	return &all
}

// Stored returns the table as the store has it, without what only the guard keeps.
func (t *Table) Stored() *Table { return cmp.Or(t.stored, t) }

// Kept returns the guard's record of the table, or nil if that has nothing lost.
func (t *Table) Kept() *kept.Table { return t.kept }

// LostEntries returns those of its entries that only the guard has.
func (t *Table) LostEntries() []journal.LostEntry {
	if t.kept == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(t.kept.Entries), func(lost journal.LostEntry) bool { return !t.meta.IsLost(lost.Key) })
}

// Locate returns the name under which the store has a file of the table, which may be one that only the guard keeps.
func (t *Table) Locate(name string) (string, error) {
	if overlay, ok := t.st.(*kept.Overlay); ok {
		return overlay.Locate(t.Path(name))
	}
	return t.Path(name), nil
}

// OnlyGuardHas reports whether only the guard has a file.
func (t *Table) OnlyGuardHas(name string) bool {
	at, err := t.Locate(name)
	return err == nil && at != t.Path(name)
}

// PutBackRemedy says how to get back the files that the table needs, and that only the guard has.
func (t *Table) PutBackRemedy() string {
	return "the guard has its files, so put them back with `carbonfs recall STORE " + t.Name + "`"
}

// KeptErr says why the guard may keep more of the table than Kept has, or is nil.
func (t *Table) KeptErr() error { return t.keptErr }
