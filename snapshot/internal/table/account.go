package table

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/kept"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Account brings the guard's record of the table at dir up to date with a comparison. It writes nothing.
// missed are the files that are newly lost, and spent those that the copy is to give up:
// what carbonfs has reaped, and what nobody can want back. If that starts a countdown,
// it asks clock for the time, since ours may be wrong. With nil it takes ours.
func (w *Warehouse) Account(k *kept.Table, dir string, c *kept.Comparison, clock func() (time.Time, error)) (missed []journal.LostFile, spent []string, _ error) {
	if len(c.Missed)+len(k.Losses)+len(k.Entries)+len(k.Released) == 0 && c.From.Snapshot == "" && !w.hasCleaned(dir) {
		return nil, nil, nil
	}
	t, err := w.Fresh(dir) // Read after the comparison, the journal explains each move of ours that it saw.
	isSound := err == nil && t.flaw == nil
	now := w.Now().UTC()
	if clock != nil && (len(c.Missed) > 0 || isSound && t.meta.HasCleaned(k.Entries)) {
		if now, err = clock(); err != nil {
			return nil, nil, err
		}
	}
	var parked map[string]bool
	if isSound && t.hasJournal {
		parked = t.meta.ParkedPaths()
	}
	reaped := map[string]bool{}
	for _, name := range slices.Concat(k.Reaped, k.Released) {
		reaped[name] = true
	}
	if isSound {
		for _, name := range t.Reaped() {
			reaped[name] = true
		}
	}
	if spent, k.Released = k.Released, nil; c.From.Snapshot != "" {
		k.Reaped = slices.Sorted(maps.Keys(reaped)) // A snapshot goes on showing them.
	}
	has := func(name string) rules.Fact[bool] {
		_, err := w.Store.Stat(path.Join(dir, name))
		if store.IsMissing(err) {
			return rules.Read(false, nil)
		}
		return rules.Read(true, err)
	}
	for i := range k.Losses {
		k.Losses[i].Files = slices.DeleteFunc(k.Losses[i].Files, func(file journal.LostFile) bool {
			isSpent := reaped[file.Path] || parked[file.Path] || rules.IsMergedShard(file.Path, has)
			if strings.HasPrefix(file.Path, journal.ParkedDir) { // A pass may have missed it while it was moving back.
				isSpent = reaped[file.Path] || parked != nil && !parked[file.Path] && k.JournalMissed.IsZero()
			}
			if isSpent {
				spent = append(spent, file.Path)
			}
			return isSpent || c.Back[file.Path]
		})
	}
	for _, file := range c.Missed {
		if reaped[file.Path] || !rules.IsLoss(file, parked) || rules.IsMergedShard(file.Path, has) {
			spent = append(spent, file.Path)
		} else {
			missed = append(missed, file.LostFile)
		}
	}
	if c.From.Snapshot == "" { // The claims that name them may be finished before the copy has given them up.
		k.Released = slices.DeleteFunc(slices.Clone(spent), func(name string) bool { return !reaped[name] })
	}
	slices.SortFunc(missed, func(a, b journal.LostFile) int { return strings.Compare(a.Path, b.Path) })
	loss := c.From
	loss.At, loss.Files = now, missed
	if k.Losses = slices.DeleteFunc(append(k.Losses, loss), func(loss journal.Loss) bool { return len(loss.Files) == 0 }); !isSound {
		return missed, spent, nil
	}
	return missed, spent, t.findLostEntries(k, c.Copy, now)
}

// Reaped returns the files of the table's committed claims.
func (t *Table) Reaped() (paths []string) {
	for _, note := range t.Journal.Notes() {
		if !t.meta.IsCommitted(note) {
			continue
		}
		if paths = append(paths, note.Claim.Paths...); note.Park != nil { // The copy may be from before they were parked.
			paths = append(paths, slices.DeleteFunc(slices.Clone(note.Park.Paths), func(name string) bool { return note.Park.Versions[name] != 0 })...)
		}
	}
	return slices.DeleteFunc(paths, func(name string) bool { return path.IsAbs(name) || t.Needs(name) })
}

func (w *Warehouse) hasCleaned(dir string) bool {
	t, err := w.Cached(dir)
	return err == nil && t.meta.HasCleaned(nil)
}

// findLostEntries gives a record the entries that its lost files had.
func (t *Table) findLostEntries(k *kept.Table, copied string, now time.Time) error {
	if !k.HasLosses() && !t.meta.HasCleaned(nil) {
		return nil
	}
	history, _, err := t.History()
	if err != nil {
		return err
	}
	known, fresh := t.meta.LostEntries(k.GuardRecord, history, now, func(e *carbon.Entry) bool {
		name := carbon.SegmentDir(e.ID)
		if e.SegmentFile != "" {
			name = Join(carbon.SegmentsDir, e.SegmentFile)
		}
		_, err := t.st.Stat(path.Join(copied, name))
		return !store.IsMissing(err)
	})
	if len(fresh) > 0 {
		err = t.findDeletions(kept.NewOverlay(t.st, map[string]*kept.Table{t.Dir: k}), fresh)
	}
	if err == nil {
		k.Entries = append(known, fresh...)
	}
	return err
}

// findDeletions gives entries their rows of the newest tableupdatestatus, lost or not, that was in force and has any.
func (t *Table) findDeletions(st store.Store, entries []journal.LostEntry) error {
	infos, err := st.List(t.Path(carbon.MetadataDir))
	for _, info := range infos {
		stamp := carbon.UpdateFileStamp(info.Name())
		if stamp == 0 || stamp > carbon.UpdateFileStamp(t.meta.UpdateFile()) {
			continue
		}
		data, _, err := st.ReadFile(t.Path(Join(carbon.MetadataDir, info.Name())), carbon.MaxStatusBytes)
		if err != nil && !store.IsMissing(err) {
			return err
		}
		rows, _ := carbon.UpdateRows(string(data)) // One that a killed statement left half written was never in force.
		for i := range entries {
			// Before the segment began, its id may have been another's.
			if e := &entries[i]; len(rows[e.ID]) > 0 && stamp > max(e.DeletedAt, e.Start) {
				e.Deletions, e.DeletedAt = rows[e.ID], stamp
			}
		}
	}
	return err
}

// Look is Account for a table as it is now, with a comparison of its own.
func (w *Warehouse) Look(k *kept.Table, dir string, clock func() (time.Time, error)) (missed []journal.LostFile, _ error) {
	state, err := k.Guard.State()
	if err != nil || k.Covered.IsZero() {
		return nil, err
	}
	c, err := k.Compare(dir, k.Base(cmp.Or(state, &journal.GuardState{})), nil)
	if err != nil {
		return nil, err
	}
	if c.From.Snapshot != "" {
		c.Back = nil // No snapshot has them there yet.
	}
	missed, _, err = w.Account(k, dir, c, clock)
	return missed, err
}
