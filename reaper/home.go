package reaper

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"carbonfs/reaper/internal/commit"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
)

// A home is the folder in .carbonfs that holds one deleted table.

// moveTable is the commit of a table's deletion or recall.
func (r *Reaper) moveTable(from, to string) error {
	if err := r.st.Move(from, to); err != nil {
		return err
	}
	if err := r.commits.Sync(path.Dir(to), path.Dir(from)); err != nil {
		return fmt.Errorf("the table has moved, but a power cut could take that back: %w", err)
	}
	return nil
}

func (r *Reaper) writeManifest(d *snapshot.DeletedTable, like fs.FileInfo) error {
	data, err := d.Manifest.Format()
	if err != nil {
		return err
	}
	return r.commits.WriteFile(path.Join(d.Home, journal.ManifestFile), data, like)
}

// bringIndexes moves the indexes of a deleted table in after it.
func (r *Reaper) bringIndexes(d *snapshot.DeletedTable) error {
	if err := r.commits.Sync(path.Dir(d.Dir), d.Folder); err != nil {
		return err
	}
	for _, name := range r.w.StrayIndexes(d) {
		if err := r.st.Move(path.Join(d.Folder, name), path.Join(path.Dir(d.Dir), name)); err != nil {
			return err
		}
	}
	return r.commits.Sync(path.Dir(d.Dir), d.Folder)
}

// withDeleted runs change on a table in the trash as it is under its folder's lock.
// In a dry run it takes no lock, and like is nil.
func (r *Reaper) withDeleted(ctx context.Context, req Request, old *snapshot.DeletedTable, change func(d *snapshot.DeletedTable, like fs.FileInfo) ([]Step, error)) ([]Step, error) {
	var like fs.FileInfo
	if !req.DryRun {
		lock, info, err := r.commits.LockFolder(ctx, req.Wait, old.Folder)
		if err != nil {
			return nil, err
		}
		defer r.commits.Unlock(lock)
		like = info
	}
	d := r.w.DeletedIn([]string{old.Home}, snapshot.ForChange)[0]
	if d.Dir == "" && d.Flaw == nil {
		return nil, commit.Refuse(ErrNotFound, "%s: it has just been recalled or reaped", r.deletedName(old))
	}
	if d.Flaw != nil {
		return nil, commit.Refuse(snapshot.ErrUnsafe, "%v", d.Flaw)
	}
	if strings.HasPrefix(old.Name, d.Name) {
		d.Name = old.Name // It may have a number, to tell it from another.
	}
	steps, err := change(d, like)
	if err != nil || req.DryRun {
		return steps, err
	}
	return steps, r.done(req, old.Folder, steps)
}

func (r *Reaper) deletedName(d *snapshot.DeletedTable) string {
	return r.w.Name(d.Origin())
}

// logEvent notes, in the journal of a table that only we can reach, what was done to it as a whole.
// oldName, if set, is a name in its schema that no longer holds.
func (r *Reaper) logEvent(req Request, dir, action, detail, oldName string) {
	err := r.commits.Record(dir, func(t *snapshot.Table) journal.Record {
		record := journal.Record{Events: []journal.Event{{At: r.w.Now().UTC(), By: req.By, Action: action, Detail: detail}}}
		if note := t.Journal.Note(wholeTable); oldName != "" {
			note.OldName = oldName
			record.Notes = []journal.Note{note}
		}
		return record
	})
	if err != nil {
		r.cfg.Log.Warn("the table's log lacks this event", "table", r.w.Name(dir), "action", action, "error", err)
	}
}
