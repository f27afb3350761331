package commit

import (
	"cmp"
	"errors"
	"io/fs"
	"path"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// writer makes the writes to one locked table.
type writer struct {
	c    *Committer
	held *Locks
	t    *snapshot.Table
	// journal is the state that the file now has.
	journal *journal.Journal
	// like and likeDir give what we create to the engine's account.
	like, likeDir fs.FileInfo
}

// open readies a table's journal for appending, and drops what a crash left staged.
func (h *Locks) open(t *snapshot.Table) (*writer, error) {
	c := h.c
	w := &writer{c: c, held: h, t: t, journal: t.Journal}
	var err error
	if w.likeDir, err = c.Store.Stat(t.Path(carbon.MetadataDir)); err != nil {
		return nil, err
	}
	w.like = cmp.Or(t.StatusInfo, w.likeDir)
	if err := h.Check(); err != nil {
		return nil, err
	}
	if !w.journal.Appendable {
		err = store.MkdirAll(c.Store, t.Dir, t.Path(journal.Dir), w.likeDir)
	}
	if err != nil {
		return nil, err
	}
	// A staged file may go only once no journal can name it.
	if !w.journal.Appendable || w.journal.Bloated() || len(t.Staged) > 0 {
		err = w.rewriteJournal()
	}
	for _, name := range t.Staged {
		if err == nil {
			err = errors.Join(w.removeCopies(name), w.removePlaced(name))
		}
	}
	for _, name := range t.Staged {
		if err == nil {
			err = c.Remove(t.Path(path.Join(journal.Dir, name)))
		}
	}
	return w, err
}

// stage writes a whole, synced file beside the journal, or leaves none.
func (w *writer) stage(name string, data []byte, like fs.FileInfo) (string, error) {
	name = w.t.Path(path.Join(journal.Dir, name))
	return name, w.c.Create(name, data, like)
}

func (w *writer) rewriteJournal(coming ...journal.Note) error {
	data := w.journal.CompactedFor(coming)
	err := w.writeWhole(journal.Path, data, w.like)
	if err == nil {
		w.journal, err = journal.Parse(data, func(string) bool { return false })
	}
	return err
}

// writeWhole gives a file of the table new content, all at once.
func (w *writer) writeWhole(name string, data []byte, like fs.FileInfo) error {
	staged, err := w.stage(stagedName(), data, like)
	if err != nil {
		return err
	}
	return w.replace(staged, name)
}

// replace durably renames a staged file into place, unless a lock may be lost.
func (w *writer) replace(staged, name string) error {
	if dir, base := path.Split(name); dir == carbon.MetadataDir+"/" {
		// Hadoop's checksum of the old content would make the new one unreadable.
		if err := w.c.Remove(w.t.Path(dir + "." + base + ".crc")); err != nil {
			return err
		}
	}
	if err := w.held.Check(); err != nil {
		return err
	}
	if name == carbon.StatusFile {
		// A JVM loses its lock when any of its threads closes the lock file.
		if err := w.t.Unchanged(); err != nil {
			return err
		}
	}
	if err := w.c.Store.Replace(staged, w.t.Path(name)); err != nil {
		return err
	}
	return w.c.Sync(w.t.Path(path.Dir(name)), path.Dir(staged))
}

// append adds a record that needs no change to tablestatus.
func (w *writer) append(record journal.Record) error {
	line := record.Line()
	if err := w.appendLine(line); err != nil {
		return err
	}
	w.journal = w.journal.With(record, len(line))
	return nil
}

func (w *writer) appendLine(line []byte) error {
	if err := w.held.Check(); err != nil {
		return err
	}
	name := w.t.Path(journal.Path)
	if err := w.c.Store.Append(name, line); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	data, info, err := w.c.Store.ReadFile(name, journal.MaxBytes)
	if err != nil {
		return err
	}
	return w.writeWhole(journal.Path, append(data, line...), info)
}

// Commit carries out a plan. After a failure the table is as it was, or as the
// plan leaves it; the staged file tells the next reader which.
func (h *Locks) Commit(by string, p *Plan) error {
	if p.Empty() {
		return nil
	}
	w, err := h.open(p.Table)
	if err != nil {
		return err
	}
	if !w.journal.Admits(p.Notes()) {
		if err := w.rewriteJournal(p.Notes()...); err != nil {
			return err
		}
	}
	for _, back := range p.Unparks {
		if err := w.unpark(back.Note, back.Paths); err != nil {
			return err
		}
	}
	for name, data := range p.writes {
		if err := store.MkdirAll(h.c.Store, p.Table.Dir, p.Table.Path(path.Dir(name)), w.likeDir); err != nil {
			return err
		}
		if err := w.writeWhole(name, data, w.like); err != nil {
			return err
		}
	}
	if err := w.restoreDeletions(p); err != nil {
		return err
	}
	if !p.ChangesStatus() && len(p.Notes()) == 0 && len(p.Steps) == 0 {
		return nil
	}
	p.encode(by)
	if !p.ChangesStatus() {
		if p.Timed {
			if err := h.c.ProbeClock(p.Table.Path(path.Join(journal.Dir, stagedName())), w.like); err != nil {
				return err
			}
		}
		return w.appendLine(p.line)
	}
	writeSchema, err := w.editSchema(p)
	if err != nil {
		return err
	}
	staged, err := w.stage(p.record.Staged, p.status, w.like)
	if err != nil {
		return err
	}
	if err := w.prepare(p, staged); err != nil {
		_ = h.c.Remove(staged) // No record names it yet, so the next change removes it otherwise.
		return err
	}
	if err := w.copySegmentFiles(p); err != nil {
		return err
	}
	if err := w.placeFiles(p); err != nil {
		return err
	}
	if err := w.appendLine(p.line); err != nil {
		return err
	}
	if err := w.replace(staged, carbon.StatusFile); err != nil {
		return err
	}
	if len(p.Files) > 0 {
		_ = h.c.Remove(p.Table.Path(path.Join(journal.Dir, listOf(p.record.Staged)))) // The next change removes it otherwise.
	}
	return writeSchema()
}

// editSchema works out a plan's new schema, and returns what writes it. That comes after the
// commit, so that running the change again finishes it.
func (w *writer) editSchema(p *Plan) (write func() error, _ error) {
	if p.Schema == nil {
		return func() error { return nil }, nil
	}
	data, like, err := w.c.Store.ReadFile(w.t.Path(carbon.SchemaFile), carbon.MaxFileBytes)
	if err == nil {
		data, err = p.Schema(data)
	}
	return func() error { return w.writeWhole(carbon.SchemaFile, data, like) }, err
}

// prepare does all that must be durable before the journal names the staged tablestatus.
func (w *writer) prepare(p *Plan, staged string) error {
	if p.Timed {
		if err := w.c.CheckClock(staged); err != nil {
			return err
		}
	}
	if p.history == nil {
		return w.c.Store.Sync(path.Dir(staged))
	}
	if p.early != nil {
		return w.replace(p.early.name, carbon.HistoryFile)
	}
	return w.writeWhole(carbon.HistoryFile, p.history, cmp.Or(p.historyInfo, w.like))
}

// Record adds to the journal of a table that only we can reach, and so need not lock.
func (c *Committer) Record(dir string, compose func(*snapshot.Table) journal.Record) error {
	held := &Locks{c: c}
	t, err := held.Reread(dir)
	if err != nil {
		return err
	}
	w, err := held.open(t)
	if err != nil {
		return err
	}
	return w.append(compose(t))
}
