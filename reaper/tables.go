package reaper

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// DeleteTable moves a table and its secondary indexes into the trash of their
// folder. The rename of the table's own folder is the commit.
func (r *Reaper) DeleteTable(ctx context.Context, req Request, dir string) ([]Step, error) {
	family, err := r.deletableFamily(dir)
	if err != nil {
		return nil, err
	}
	s, folder := family[0], path.Dir(dir)
	steps := []Step{{Table: s.Name, Action: ActionDelete, Detail: "the table", Bytes: s.Usage(false).Live, SQL: r.dropSQL(family)}}
	for _, index := range family[1:] {
		steps = append(steps, Step{Table: index.Name, Action: ActionDelete, Detail: "with its parent", Bytes: index.Usage(false).Live})
	}
	if req.DryRun {
		return steps, nil
	}
	folderLock, like, err := r.lockFolder(ctx, req.Wait, folder)
	if err != nil {
		return nil, err
	}
	defer r.unlock(folderLock)
	held, err := r.lock(ctx, req.Wait, tableLocks, family...)
	if err != nil {
		return nil, err
	}
	defer held.release()
	locked, err := r.deletableFamily(dir)
	if err != nil {
		return nil, err
	}
	if !slices.EqualFunc(family, locked, func(a, b *snapshot.Survey) bool { return a.Site == b.Site }) {
		return nil, refuse(ErrBusy, "%s: its indexes have just changed; try again", s.Name)
	}
	d, err := r.prepareHome(req, locked, like)
	if err == nil {
		err = cmp.Or(held.check(), folderLock.Check())
	}
	if err == nil {
		err = r.moveTable(dir, d.Dir)
	}
	if err != nil {
		return nil, within(s, err)
	}
	if err := r.bringIndexes(d); err != nil {
		r.cfg.Log.Warn("the table is deleted, and the next pass will move its indexes", "table", s.Name, "error", err)
	}
	r.logEvent(req, d.Dir, ActionDelete, "the table")
	return steps, r.done(req, folder, steps)
}

// moveTable is the commit of a table's deletion or recall.
func (r *Reaper) moveTable(from, to string) error {
	if err := r.st.Move(from, to); err != nil {
		return err
	}
	if err := r.sync(path.Dir(to), path.Dir(from)); err != nil {
		return fmt.Errorf("the table has moved, but a power cut could take that back: %w", err)
	}
	return nil
}

// deletableFamily returns a table and then its indexes, if nothing keeps them from the trash.
func (r *Reaper) deletableFamily(dir string) ([]*snapshot.Survey, error) {
	s, err := r.survey(dir)
	if err != nil {
		return nil, err
	}
	if dir == r.st.Root() {
		return nil, refuse(snapshot.ErrUnsafe, "%s: a table's trash is in its database; give that as STORE", s.Name)
	}
	indexes, err := s.Indexes()
	if err = cmp.Or(s.CheckIndependent(), err); err != nil {
		return nil, fmt.Errorf("%s: the table cannot be deleted: %w", s.Name, err)
	}
	family := append([]*snapshot.Survey{s}, indexes...)
	for _, s := range family {
		if s.TableHold() != nil || slices.ContainsFunc(s.Items, func(it *snapshot.Item) bool { return it.Hold != nil }) {
			return nil, refuse(snapshot.ErrUnsafe, "%s: the table, or a segment in its trash, is held; release that first", s.Name)
		}
		if i := slices.IndexFunc(s.Entries, s.IsRunning); i >= 0 {
			return nil, refuse(ErrBusy, "%s: segment %s is being loaded; try again when that has finished", s.Name, s.Entries[i].ID)
		}
	}
	return family, nil
}

func (r *Reaper) prepareHome(req Request, family []*snapshot.Survey, like fs.FileInfo) (*snapshot.DeletedTable, error) {
	s := family[0]
	m := &journal.Manifest{Table: path.Base(s.Dir), At: s.Now.UTC(), By: req.By, Deadline: s.Now.UTC()}
	if s.Settings.From[journal.TableRetention] != snapshot.FromDefault {
		m.Deadline = m.At.Add(s.Settings.TableRetention)
	}
	for _, index := range family[1:] {
		m.Indexes = append(m.Indexes, journal.IndexTable{Name: path.Base(index.Dir), TableID: index.Schema.TableID})
	}
	if data, err := m.Format(); err != nil {
		return nil, err
	} else if read, err := journal.ParseManifest(data); err != nil || read.Table != m.Table {
		return nil, refuse(snapshot.ErrUnsafe, "%s: its folder's name is not UTF-8; rename it first", s.Name)
	}
	d := &snapshot.DeletedTable{Folder: path.Dir(s.Dir), Manifest: m}
	d.Home = path.Join(d.Folder, journal.DeletedDir, m.At.Format("20060102T150405.000Z-")+rand.Text()[:8])
	d.Dir = path.Join(d.Home, journal.TablesDir, m.Table)
	if err := store.MkdirAll(r.st, d.Folder, path.Dir(d.Dir), like); err != nil {
		return nil, err
	}
	if err := r.writeManifest(d, like); err != nil {
		return nil, err
	}
	return d, r.checkClock(path.Join(d.Home, journal.ManifestFile))
}

func (r *Reaper) writeManifest(d *snapshot.DeletedTable, like fs.FileInfo) error {
	data, err := d.Manifest.Format()
	if err != nil {
		return err
	}
	return r.writeFile(path.Join(d.Home, journal.ManifestFile), data, like)
}

// bringIndexes moves the indexes of a deleted table in after it.
func (r *Reaper) bringIndexes(d *snapshot.DeletedTable) error {
	if err := r.sync(path.Dir(d.Dir), d.Folder); err != nil {
		return err
	}
	for _, name := range r.w.StrayIndexes(d) {
		if err := r.st.Move(path.Join(d.Folder, name), path.Join(path.Dir(d.Dir), name)); err != nil {
			return err
		}
	}
	return r.sync(path.Dir(d.Dir), d.Folder)
}

// logEvent notes, in the journal of a table that only we can reach, what was done to it as a whole.
func (r *Reaper) logEvent(req Request, dir, action, detail string) {
	t, err := r.w.Reread(dir)
	if err == nil {
		err = t.Flaw()
	}
	var w *writer
	if err == nil {
		w, err = r.open(&heldLocks{r: r}, r.w.Survey(t, snapshot.ForChange))
	}
	if err == nil {
		err = w.append(journal.Record{Events: []journal.Event{{At: r.w.Now().UTC(), By: req.By, Action: action, Detail: detail}}})
	}
	if err != nil {
		r.cfg.Log.Warn("the table's log lacks this event", "table", r.w.Name(dir), "action", action, "error", err)
	}
}

// withDeleted runs change on a table in the trash as it is under its folder's lock.
// In a dry run it takes no lock, and like is nil.
func (r *Reaper) withDeleted(ctx context.Context, req Request, old *snapshot.DeletedTable, change func(d *snapshot.DeletedTable, like fs.FileInfo) ([]Step, error)) ([]Step, error) {
	var like fs.FileInfo
	if !req.DryRun {
		lock, info, err := r.lockFolder(ctx, req.Wait, old.Folder)
		if err != nil {
			return nil, err
		}
		defer r.unlock(lock)
		like = info
	}
	all, err := r.w.Deleted(old.Folder, snapshot.ForChange)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(all, func(d *snapshot.DeletedTable) bool { return d.Home == old.Home && (d.Dir != "" || d.Flaw != nil) })
	if i < 0 {
		return nil, refuse(ErrNotFound, "%s: it has just been recalled or reaped", r.deletedName(old))
	}
	if all[i].Flaw != nil {
		return nil, refuse(snapshot.ErrUnsafe, "%v", all[i].Flaw)
	}
	steps, err := change(all[i], like)
	if err != nil || req.DryRun {
		return steps, err
	}
	return steps, r.done(req, old.Folder, steps)
}

func (r *Reaper) deletedName(d *snapshot.DeletedTable) string {
	return r.w.Name(path.Join(d.Folder, d.Manifest.Table))
}

// RecallTable moves a deleted table to the free path target, and its indexes beside it.
func (r *Reaper) RecallTable(ctx context.Context, req Request, deleted *snapshot.DeletedTable, target string, expired bool) ([]Step, error) {
	return r.withDeleted(ctx, req, deleted, func(d *snapshot.DeletedTable, like fs.FileInfo) ([]Step, error) {
		name := r.deletedName(d)
		if !expired && !r.w.Now().Before(d.Deadline) {
			return nil, refuse(ErrExpired, "%s: its deadline passed at %s; `carbonfs recall --expired` still brings it back", name, d.Deadline.UTC().Format(time.RFC3339))
		}
		if err := r.chooseNames(d, target); err != nil {
			return nil, fmt.Errorf("%s cannot be recalled: %w", name, err)
		}
		steps := []Step{{Table: r.w.Name(target), Action: actionRecall, Detail: "the table " + d.Name, SQL: r.refreshSQL(target, d.Manifest.Indexes, target != path.Join(d.Folder, d.Manifest.Table))}}
		if req.DryRun {
			return steps, nil
		}
		if err := r.bringIndexes(d); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if err := r.writeManifest(d, like); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		r.logEvent(req, d.Dir, actionRecall, "the table, as "+r.w.Name(target))
		if err := r.moveTable(d.Dir, target); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if err := r.vacate(d); err != nil {
			r.cfg.Log.Warn("the table is recalled, and the next pass will move its indexes", "table", name, "error", err)
		}
		return steps, nil
	})
}

// chooseNames checks the target, and finds a free name beside it for each index.
func (r *Reaper) chooseNames(d *snapshot.DeletedTable, target string) error {
	into, name := path.Dir(target), path.Base(target)
	inside, ok := store.Within(r.st.Root(), target)
	if !ok || isReserved(name) || strings.Contains("/"+inside, "/.") {
		return refuse(snapshot.ErrUnsafe, "%q is a name that carbonfs or CarbonData reserves, or lies outside the store; choose another", name)
	}
	for dir := into; len(dir) >= len(r.st.Root()) && dir != "/"; dir = path.Dir(dir) {
		if table, err := r.w.IsTable(dir); err != nil || table {
			return cmp.Or(err, refuse(snapshot.ErrUnsafe, "%s is a table; choose a free name outside it", r.w.Name(dir)))
		}
	}
	taken := map[string]bool{name: true}
	var unknown error
	free := func(name string) bool {
		_, err := r.st.Stat(path.Join(into, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			unknown = err
		}
		return errors.Is(err, fs.ErrNotExist)
	}
	if !free(name) {
		return cmp.Or(unknown, refuse(snapshot.ErrUnsafe, "the name %s is taken; choose another, with `carbonfs recall --as NAME` or as mv's target", r.w.Name(target)))
	}
	d.Manifest.Into = into
	strays := r.w.StrayIndexes(d)
	for i := range d.Manifest.Indexes {
		index := &d.Manifest.Indexes[i]
		if index.As = index.Name; taken[index.As] || !free(index.As) && (into != d.Folder || !slices.Contains(strays, index.Name)) {
			if index.As = name + "_" + index.Name; taken[index.As] || !free(index.As) {
				return cmp.Or(unknown, refuse(snapshot.ErrUnsafe, "both %s and %s are taken, so its index has no name; choose another for the table", index.Name, index.As))
			}
		}
		taken[index.As] = true
	}
	return unknown
}

func isReserved(name string) bool {
	return !carbon.IsBaseName(name) || strings.HasPrefix(name, ".") || strings.HasSuffix(name, snapshot.TrashName) ||
		snapshot.PlainName(name) != name || name == "_system" || name == carbon.MetadataDir || name == "lost+found"
}

// vacate sends the indexes after a table that has left the trash, or never came, and removes its home.
func (r *Reaper) vacate(d *snapshot.DeletedTable) error {
	tables := path.Join(d.Home, journal.TablesDir)
	if m := d.Manifest; m != nil {
		into := d.Folder
		if _, inside := store.Within(r.st.Root(), m.Into); inside && m.Into != "" {
			into = m.Into
		}
		if err := r.sync(into, tables); err != nil {
			return err
		}
		for _, index := range m.Indexes {
			if _, err := r.st.Stat(path.Join(tables, index.Name)); store.IsMissing(err) {
				continue
			}
			if err := r.st.Move(path.Join(tables, index.Name), path.Join(into, cmp.Or(index.As, index.Name))); err != nil {
				return err
			}
		}
		if err := r.sync(into, tables); err != nil {
			return err
		}
	}
	if err := r.st.RemoveDir(tables); err != nil && !store.IsMissing(err) {
		return err
	}
	manifest := path.Join(d.Home, journal.ManifestFile)
	if err := cmp.Or(r.remove(manifest+stagedSuffix), r.remove(manifest)); err != nil {
		return err
	}
	return r.st.RemoveDir(d.Home)
}

// HoldTable holds a deleted table, until a time or else for good.
func (r *Reaper) HoldTable(ctx context.Context, req Request, deleted *snapshot.DeletedTable, until time.Time, reason string) ([]Step, error) {
	return r.withDeleted(ctx, req, deleted, func(d *snapshot.DeletedTable, like fs.FileInfo) ([]Step, error) {
		d.Manifest.Hold = longer(d.Manifest.Hold, &journal.Hold{Until: until.UTC(), Reason: reason, By: req.By})
		return r.updateManifest(req, d, like, actionHold, describeHold(d.Manifest.Hold))
	})
}

// ReleaseTable ends the hold on a deleted table.
func (r *Reaper) ReleaseTable(ctx context.Context, req Request, deleted *snapshot.DeletedTable) ([]Step, error) {
	return r.withDeleted(ctx, req, deleted, func(d *snapshot.DeletedTable, like fs.FileInfo) ([]Step, error) {
		if d.Manifest.Hold == nil {
			return nil, refuse(ErrNotFound, "%s: the deleted table is not held", r.deletedName(d))
		}
		d.Manifest.Hold = nil
		return r.updateManifest(req, d, like, actionRelease, "")
	})
}

func (r *Reaper) updateManifest(req Request, d *snapshot.DeletedTable, like fs.FileInfo, action, detail string) ([]Step, error) {
	if !req.DryRun {
		if err := r.writeManifest(d, like); err != nil {
			return nil, fmt.Errorf("%s: %w", r.deletedName(d), err)
		}
		r.logEvent(req, d.Dir, action, detail)
	}
	return []Step{{Table: r.deletedName(d), Action: action, Detail: detail}}, nil
}
