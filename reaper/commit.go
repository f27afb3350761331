package reaper

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

const (
	// maxSkew is how far our clock may be from the store's.
	maxSkew = 5 * time.Minute
	// Planning for more entries than this would keep engines waiting too long for the lock.
	planUnderLock = 500
)

// transact plans a change to one table and commits it. The plan that is
// committed was made from the very tablestatus, journal and policy that were
// read under the locks.
func (r *Reaper) transact(ctx context.Context, req Request, s *snapshot.Survey, planner func(*snapshot.Survey) (*plan, error)) (*plan, error) {
	for attempt := 1; ; attempt++ {
		p, err := planner(s)
		if err != nil || p.empty() || req.DryRun {
			return p, within(s, err)
		}
		large := len(s.Entries) > planUnderLock
		if large {
			p.encode(req.By)
			// A first sync waits for all that the disk has queued. No engine need wait with it.
			if err := r.sync(s.Dir); err != nil {
				return nil, within(s, err)
			}
		}
		held, err := r.lock(ctx, req.Wait, cleanLocks, s)
		if err != nil {
			return nil, err
		}
		if stale := !large || !r.isCurrent(p); stale && (!large || attempt == 3) {
			p, err = r.replan(s, planner)
		} else if stale {
			held.release()
			if s, err = r.survey(s.Dir); err != nil {
				return nil, err
			}
			continue
		}
		if err == nil && !p.empty() {
			err = r.commit(req, held, p)
		}
		held.release()
		return p, within(s, err)
	}
}

func (r *Reaper) replan(old *snapshot.Survey, planner func(*snapshot.Survey) (*plan, error)) (*plan, error) {
	s, err := r.resurvey(old)
	if err != nil {
		return nil, err
	}
	return planner(s)
}

// resurvey rereads a table whose locks were taken as old said.
func (r *Reaper) resurvey(old *snapshot.Survey) (*snapshot.Survey, error) {
	s, err := r.survey(old.Dir)
	if err == nil && s.Site != old.Site {
		return nil, refuse(ErrBusy, "%s: its lock settings have just changed; try again", s.Name)
	}
	return s, err
}

func (r *Reaper) isCurrent(p *plan) bool {
	t, err := r.w.Reread(p.Dir)
	if err != nil || t != p.Table || r.w.Now().Sub(p.Now) > time.Minute {
		return false
	}
	settings, err := r.w.Settings(p.Dir, snapshot.ForChange)
	if err != nil || !maps.Equal(settings.Values, p.Settings.Values) {
		return false
	}
	if p.history == nil {
		return true
	}
	info, err := r.st.Stat(p.Path(carbon.HistoryFile))
	if p.historyInfo == nil {
		return store.IsMissing(err)
	}
	return err == nil && info.Size() == p.historyInfo.Size() && info.ModTime().Equal(p.historyInfo.ModTime())
}

// writer makes the writes to one locked table.
type writer struct {
	r    *Reaper
	held *heldLocks
	s    *snapshot.Survey
	// journal is the state that the file now has.
	journal *journal.Journal
	// like and likeDir give what we create to the engine's account.
	like, likeDir fs.FileInfo
}

// open readies a table's journal for appending, and drops what a crash left staged.
func (r *Reaper) open(held *heldLocks, s *snapshot.Survey) (*writer, error) {
	w := &writer{r: r, held: held, s: s, journal: s.Journal, like: s.StatusInfo}
	var err error
	if w.likeDir, err = r.st.Stat(s.Path(carbon.MetadataDir)); err != nil {
		return nil, err
	}
	if w.like == nil {
		w.like = w.likeDir
	}
	if err := held.check(); err != nil {
		return nil, err
	}
	if !w.journal.Appendable {
		err = store.MkdirAll(r.st, s.Dir, s.Path(journal.Dir), w.likeDir)
	}
	if err != nil {
		return nil, err
	}
	// A staged file may go only once no journal can name it.
	if !w.journal.Appendable || w.journal.Bloated() || len(s.Staged) > 0 {
		err = w.rewriteJournal()
	}
	for _, name := range s.Staged {
		if err == nil {
			err = r.remove(s.Path(path.Join(journal.Dir, name)))
		}
	}
	return w, err
}

// remove takes a missing file for one that is removed.
func (r *Reaper) remove(name string) error {
	if err := r.st.Remove(name); !store.IsMissing(err) {
		return err
	}
	return nil
}

// stage writes a whole, synced file beside the journal, or leaves none.
func (w *writer) stage(name string, data []byte, like fs.FileInfo) (string, error) {
	name = w.s.Path(path.Join(journal.Dir, name))
	return name, w.r.create(name, data, like)
}

func (r *Reaper) create(name string, data []byte, like fs.FileInfo) error {
	err := r.st.Create(name, data, like)
	if err != nil {
		_ = r.remove(name) // The next change removes it otherwise.
	}
	return err
}

func (w *writer) rewriteJournal() error {
	data := w.journal.Compacted()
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
		if err := w.r.remove(w.s.Path(dir + "." + base + ".crc")); err != nil {
			return err
		}
	}
	if err := w.held.check(); err != nil {
		return err
	}
	if name == carbon.StatusFile {
		// A JVM loses its lock when any of its threads closes the lock file.
		if err := w.s.Unchanged(); err != nil {
			return err
		}
	}
	if err := w.r.st.Replace(staged, w.s.Path(name)); err != nil {
		return err
	}
	return w.r.sync(w.s.Path(path.Dir(name)), path.Dir(staged))
}

func (r *Reaper) sync(dirs ...string) error {
	for i, dir := range dirs {
		if i > 0 && dir == dirs[i-1] {
			continue
		}
		if err := r.st.Sync(dir); err != nil && !store.IsMissing(err) {
			return err
		}
	}
	return nil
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
	if err := w.held.check(); err != nil {
		return err
	}
	name := w.s.Path(journal.Path)
	if err := w.r.st.Append(name, line); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	data, info, err := w.r.st.ReadFile(name, journal.MaxBytes)
	if err != nil {
		return err
	}
	return w.writeWhole(journal.Path, append(data, line...), info)
}

// commit carries out a plan. After a failure the table is as it was, or as the
// plan leaves it; the staged file tells the next reader which.
func (r *Reaper) commit(req Request, held *heldLocks, p *plan) error {
	w, err := r.open(held, p.Survey)
	if err != nil {
		return err
	}
	for _, note := range p.unpark {
		if err := w.unpark(note); err != nil {
			return err
		}
	}
	if !p.changesStatus() && len(p.notes) == 0 {
		return nil
	}
	p.encode(req.By)
	if !p.changesStatus() {
		if p.timed {
			if err := r.probeClock(p.Path(path.Join(journal.Dir, stagedName())), w.like); err != nil {
				return err
			}
		}
		return w.appendLine(p.line)
	}
	staged, err := w.stage(p.record.Staged, p.status, w.like)
	if err != nil {
		return err
	}
	if err := w.prepare(p, staged); err != nil {
		_ = r.remove(staged) // No record names it yet, so the next change removes it otherwise.
		return err
	}
	if err := w.appendLine(p.line); err != nil {
		return err
	}
	return w.replace(staged, carbon.StatusFile)
}

// prepare does all that must be durable before the journal names the staged tablestatus.
func (w *writer) prepare(p *plan, staged string) error {
	if p.timed {
		if err := w.r.checkClock(staged); err != nil {
			return err
		}
	}
	if p.history == nil {
		return w.r.st.Sync(path.Dir(staged))
	}
	like := p.historyInfo
	if like == nil {
		like = w.like
	}
	return w.writeWhole(carbon.HistoryFile, p.history, like)
}

func (r *Reaper) probeClock(name string, like fs.FileInfo) error {
	if err := r.create(name, nil, like); err != nil {
		return err
	}
	if err := r.checkClock(name); err != nil {
		_ = r.remove(name) // The next change removes it otherwise.
		return err
	}
	return r.remove(name)
}

// checkClock compares our clock with the time that the store gave a new file.
func (r *Reaper) checkClock(name string) error {
	info, err := r.st.Stat(name)
	if err != nil {
		return err
	}
	skew, side := r.w.Now().Sub(info.ModTime()), "ahead of"
	if skew < 0 {
		side = "behind"
	}
	if skew.Abs() > maxSkew {
		return fmt.Errorf("this host's clock is %s %s the store's, so no deadline can be trusted; set the clocks right", journal.FormatDuration(skew.Abs()), side)
	}
	return nil
}
