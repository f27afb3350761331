package table

import (
	"hash/maphash"
	"path"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

type cached struct {
	table *Table
	stamp stamp
	racy  bool
}

// Cached returns the table as it was last read. If it is not in the cache, Cached reads it.
func (w *Warehouse) Cached(dir string) (*Table, error) {
	if c, ok := w.tables.Get(dir); ok {
		return c.table, nil
	}
	return w.Fresh(dir)
}

// Fresh returns the table as it is now. It reads only if a file's identity has changed.
func (w *Warehouse) Fresh(dir string) (*Table, error) { return w.refresh(dir, false) }

// Peek is Fresh for a caller that is deleting files, and so keeps changing the
// folders that Fresh looks at. It goes by tablestatus and the journal alone.
func (w *Warehouse) Peek(t *Table) (*Table, error) {
	if c, ok := w.tables.Get(t.Dir); ok && c.table == t && t.flaw == nil {
		if now := w.stamp(t.Dir); now.metadata.ino == t.metadata && now.status == c.stamp.status && now.journal == c.stamp.journal {
			return t, nil
		}
	}
	return w.Fresh(t.Dir)
}

// Reread returns the table as it is now, trusting nothing but its files' content.
func (w *Warehouse) Reread(dir string) (*Table, error) { return w.refresh(dir, true) }

// refresh fails only with ErrNotTable. Any other trouble makes the Table unreadable.
func (w *Warehouse) refresh(dir string, force bool) (*Table, error) {
	turn := &w.loading[maphash.String(w.seed, dir)%uint64(len(w.loading))]
	turn.Lock()
	defer turn.Unlock()
	old, _ := w.tables.Get(dir)
	before := w.stamp(dir)
	if !force && old.table != nil && !old.racy && old.stamp == before {
		return old.table, nil
	}
	// The journal and tablestatus must be of one moment, though we hold no lock.
	for attempt := 1; ; attempt++ {
		t, err := w.load(w.Store, dir, old.table, before)
		if err != nil {
			w.forget(dir)
			return nil, err
		}
		if k := w.over[dir]; k != nil {
			return t.with(k), nil
		}
		after := before
		if t.hasJournal {
			after = w.stamp(dir)
		}
		if steady := after.status == before.status && after.journal == before.journal; steady || attempt == 5 {
			recent := w.Now().Sub(time.Unix(0, before.newest())).Abs() < racyWindow
			c := cached{t, before, recent || !steady || t.flaw != nil}
			w.tables.Put(dir, c, c.size())
			return t, nil
		}
		before = after
	}
}

type stamp struct{ metadata, status, segments, journal Identity }

func (s stamp) newest() int64 {
	return max(s.metadata.mtime, s.status.mtime, s.segments.mtime, s.journal.mtime)
}

func (w *Warehouse) stamp(dir string) stamp {
	of := func(name string) Identity {
		info, err := w.Store.Stat(path.Join(dir, name))
		if err != nil {
			return Identity{} // It differs from any file's, so load will meet the error.
		}
		return Identify(info)
	}
	if metadata := of(carbon.MetadataDir); metadata != (Identity{}) {
		return stamp{metadata, of(carbon.StatusFile), of(carbon.SegmentsDir), of(journal.Path)}
	}
	return stamp{}
}

// IsCached reports whether a table has been read, and is still in the cache.
func (w *Warehouse) IsCached(dir string) bool { return w.tables.Contains(dir) }
