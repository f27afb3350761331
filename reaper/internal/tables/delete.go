package tables

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"carbonfs/reaper/internal/commit"
	"carbonfs/reaper/internal/guard"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Delete moves a table and its secondary indexes into the trash of their
// folder. The rename of the table's own folder is the commit.
func (t *Trash) Delete(ctx context.Context, req commit.Request, dir string) ([]commit.Step, error) {
	family, err := t.deletableFamily(dir)
	if err != nil {
		return nil, err
	}
	s, folder := family[0], path.Dir(dir)
	steps := []commit.Step{{Table: s.Name, Action: ActionDelete, Detail: "the table" + renamed(path.Base(dir), t.w.TrueName(dir)), Bytes: s.Usage(false).Live}}
	dirs := []string{dir}
	for _, index := range family[1:] {
		dirs = append(dirs, index.Dir)
		steps = append(steps, commit.Step{Table: index.Name, Action: ActionDelete, Detail: "with its parent", Bytes: index.Usage(false).Live})
	}
	steps[0].SQL = t.w.SQL().Drop(dirs)
	if req.DryRun {
		return steps, nil
	}
	folderLock, like, err := t.commits.LockFolder(ctx, req.Wait, folder)
	if err != nil {
		return nil, err
	}
	defer t.commits.Unlock(folderLock)
	held, family, err := t.lockFamily(ctx, req, family)
	if err != nil {
		return nil, err
	}
	defer held.Release()
	d, err := t.prepareHome(req, family, like)
	if err == nil {
		err = cmp.Or(held.Check(), folderLock.Check())
	}
	if err == nil {
		err = t.moveTable(dir, d.Dir)
	}
	if err != nil {
		return nil, commit.Within(s.Name, err)
	}
	if err := t.bringIndexes(d); err != nil {
		t.log.Warn("the table is deleted, and the next pass will move its indexes", "table", s.Name, "error", err)
	}
	t.logEvent(req, d.Dir, ActionDelete, "the table", "")
	return steps, t.cfg.Done(req, folder, steps)
}

// renamed tells the user of a table whose name in SQL is not its folder's.
func renamed(folder, name string) string {
	if name != folder {
		return ", which was renamed to " + name + " and kept the folder " + folder
	}
	return ""
}

// lockFamily locks a table and its indexes. It surveys them again only if they have changed.
func (t *Trash) lockFamily(ctx context.Context, req commit.Request, family []*snapshot.Survey) (*commit.Locks, []*snapshot.Survey, error) {
	held, err := t.commits.Lock(ctx, req.Wait, commit.TableLocks, commit.EmptyPlans(family)...)
	if err != nil || !held.Waited() && !slices.ContainsFunc(family, func(s *snapshot.Survey) bool { return !s.IsCurrent() }) {
		return held, family, err
	}
	locked, err := t.deletableFamily(family[0].Dir)
	if err == nil && !slices.EqualFunc(family, locked, func(a, b *snapshot.Survey) bool { return a.Site == b.Site }) {
		err = commit.Refuse(snapshot.ErrBusy, "%s: its indexes have just changed; try again", family[0].Name)
	}
	if err != nil {
		held.Release()
	}
	return held, locked, err
}

// deletableFamily returns a table and then its indexes, if nothing keeps them from the trash.
func (t *Trash) deletableFamily(dir string) ([]*snapshot.Survey, error) {
	s, err := t.commits.Survey(dir)
	if err != nil {
		return nil, err
	}
	if dir == t.st.Root() {
		return nil, commit.Refuse(snapshot.ErrUnsafe, "%s: a table's trash is in its database; give that as STORE", s.Name)
	}
	indexes, err := s.Indexes()
	if err = cmp.Or(s.CheckIndependent(), err); err != nil {
		return nil, fmt.Errorf("%s: the table cannot be deleted: %w", s.Name, err)
	}
	family := append([]*snapshot.Survey{s}, indexes...)
	for _, s := range family {
		if s.TableHold() != nil || slices.ContainsFunc(slices.Concat(s.Items, s.WithLost().Items), func(it *snapshot.Item) bool { return it.Hold != nil }) {
			return nil, commit.Refuse(snapshot.ErrUnsafe, "%s: the table, or a segment in its trash, is held; release that first", s.Name)
		}
		if err := cmp.Or(s.CheckIdle(), t.w.CheckAlone(s.Dir)); err != nil {
			return nil, fmt.Errorf("%s: the table cannot be deleted: %w", s.Name, err)
		}
	}
	return family, nil
}

func (t *Trash) prepareHome(req commit.Request, family []*snapshot.Survey, like fs.FileInfo) (*snapshot.DeletedTable, error) {
	s := family[0]
	m := &journal.Manifest{Table: path.Base(s.Dir), At: s.Now.UTC(), By: req.By, Deadline: s.Now.UTC()}
	if s.Settings.From[journal.TableRetention] != snapshot.FromDefault {
		m.Deadline = m.At.Add(s.Settings.TableRetention)
	}
	for _, index := range family[1:] {
		m.Indexes = append(m.Indexes, journal.IndexTable{Name: path.Base(index.Dir), TableID: index.Schema.TableID})
	}
	d := &snapshot.DeletedTable{Folder: path.Dir(s.Dir), Manifest: m}
	d.Home = path.Join(d.Folder, journal.DeletedDir, guard.HomeName(m.At))
	d.Dir = path.Join(d.Home, journal.TablesDir, m.Table)
	if err := store.MkdirAll(t.st, d.Folder, path.Dir(d.Dir), like); err != nil {
		return nil, err
	}
	if err := t.writeManifest(d); err != nil {
		return nil, err
	}
	return d, t.commits.CheckClock(path.Join(d.Home, journal.ManifestFile))
}
