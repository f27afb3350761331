package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"carbonfs/reaper/internal/clone"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// CopyCommands returns the commands with which the servers can do the copying for ToTrash.
func (g *Guard) CopyCommands(d *snapshot.DeletedTable, into string) (commands []string) {
	parent := d.Vanished.Tables[0]
	// Only the staging folder in the home is private before the recall has begun.
	if inHome, err := parent.Guard.SharesZone(into); err != nil || !inHome {
		return nil
	}
	for _, t := range d.Vanished.Tables {
		if command := clone.Command(g.st, withoutScratch(g.st), t.Copy(), path.Join(parent.Staging(), journal.TablesDir, path.Base(t.Path))); command != "" {
			commands = append(commands, command)
		}
	}
	return commands
}

// OwnerAdvice returns a function that says what to run if a vanished table has come back at target with another owner.
func (g *Guard) OwnerAdvice(d *snapshot.DeletedTable) func(target string) string {
	t := d.Vanished.Tables[0]
	owner := cmp.Or(t.CopiedOut[t.Snapshot].Owner, clone.Owner(g.st, t.Copy()))
	return func(target string) string {
		advice := clone.OwnerAdvice(g.st, owner, target, target)
		if advice != "" && len(d.Vanished.Tables) > 1 {
			advice += ", and the same for its index tables"
		}
		return advice
	}
}

// RemakesZone reports whether a recall into a folder has to make that an encryption zone again, or an earlier try has just done so.
func (g *Guard) RemakesZone(d *snapshot.DeletedTable, into string) bool {
	t := d.Vanished.Tables[0]
	if shares, err := t.Guard.SharesZone(path.Dir(t.Copy())); err != nil || shares || into != path.Dir(t.Origin()) {
		return false // If that is wrong, the copying refuses.
	}
	is, err := g.st.Stat(into)
	if was, wasErr := g.st.Stat(path.Dir(t.Copy())); err != nil || wasErr != nil || store.Sys(was).Ino == store.Sys(is).Ino {
		return store.IsMissing(err)
	}
	infos, err := g.st.List(into)
	return err == nil && !slices.ContainsFunc(infos, func(info fs.FileInfo) bool { return !strings.HasPrefix(info.Name(), ".") })
}

// ToTrash makes an ordinary deleted table of a vanished one, in the trash of the
// folder into, and returns its home. It makes that folder again if it was one
// of those above the table. The table gets all its lost files and segments too.
func (g *Guard) ToTrash(ctx context.Context, req Request, d *snapshot.DeletedTable, into string) (home string, err error) {
	home = path.Join(into, journal.DeletedDir, HomeName(d.Manifest.At))
	remakesZone := g.RemakesZone(d, into)
	if remakesZone {
		if err := g.remake(d.Vanished.Tables[0], into, true, func(string) error { return nil }); err != nil {
			return home, g.failed(d.Vanished.Origin, err)
		}
	}
	err = g.stage(ctx, req, d.Vanished.Tables[0], tableStagingDir, into, func(staging string, like fs.FileInfo) error {
		if err := g.copyTables(ctx, d, path.Join(staging, journal.TablesDir), like); errors.Is(err, fs.ErrPermission) && !store.IsLocal(g.st) {
			return g.failed(d.Vanished.Origin, fmt.Errorf("%w; if another account ran distcp, give %s to this one, and recall again", err, staging))
		} else if err != nil {
			return g.failed(d.Vanished.Origin, fmt.Errorf("the table is not back yet, and another recall goes on from here: %w", err))
		}
		return g.WithVanished(ctx, req, d, func(h Homes) error {
			now := g.w.RereadDeleted(d)
			if now.Dir == "" || now.Flaw != nil {
				return cmp.Or(now.Flaw, ErrGone)
			}
			if err := h.s.adopt(now, staging, home, remakesZone); err != nil {
				return g.failed(d.Vanished.Origin, err)
			}
			// The table goes before its indexes, or after a crash it could be recalled without them.
			for _, t := range now.Vanished.Tables {
				if err := h.s.claim(t); err != nil {
					return g.failed(d.Vanished.Origin, err)
				}
			}
			return nil
		})
	})
	if store.IsMissing(err) {
		if _, statErr := g.st.Stat(d.Home); store.IsMissing(statErr) {
			err = fmt.Errorf("%s: %w", g.w.Name(d.Vanished.Origin), ErrGone)
		}
	}
	return home, err
}

func (g *Guard) copyTables(ctx context.Context, d *snapshot.DeletedTable, tables string, like fs.FileInfo) error {
	if err := store.MkdirAll(g.st, path.Dir(tables), tables, like); err != nil {
		return err
	}
	var rewrites []func() error
	job := g.newJob()
	for _, t := range d.Vanished.Tables {
		whole := g.w.Over(map[string]*snapshot.Guarded{t.Copy(): t})
		to := path.Join(tables, path.Base(t.Path))
		if err := job.Tree(withoutScratch(whole.Store), t.Copy(), to); err != nil {
			return err
		}
		rewrites = append(rewrites, func() error { return g.relist(whole, t, to) })
	}
	if err := job.Run(ctx); err != nil {
		return err
	}
	for _, rewrite := range rewrites {
		if err := rewrite(); err != nil {
			return err
		}
	}
	return job.Sync()
}

// relist gives a staged table the lost entries of its record. A file that it replaces may be a hard link.
func (g *Guard) relist(whole *snapshot.Warehouse, t *snapshot.Guarded, to string) error {
	table, err := whole.Fresh(t.Copy())
	if err != nil {
		return nil // It has no metadata left.
	}
	if IsUnread(table.Flaw()) {
		return table.Flaw()
	}
	lost := table.LostEntries()
	if len(lost) == 0 || table.Flaw() != nil {
		return nil // A table that is damaged comes back as it was.
	}
	history, _, err := table.History()
	if IsUnread(err) {
		return err
	}
	files := map[string][]byte{carbon.StatusFile: carbon.FormatStatus(table.Entries), journal.Path: table.Journal.Compacted()}
	if len(history) > 0 {
		files[carbon.HistoryFile] = carbon.FormatStatus(journal.WithoutLost(history, lost))
	}
	if updates := table.Entries[0].UpdateFile; carbon.UpdateFileStamp(updates) != 0 {
		name := path.Join(carbon.MetadataDir, updates)
		data, _, err := whole.Store.ReadFile(table.Path(name), carbon.MaxStatusBytes)
		if err == nil {
			files[name] = journal.WithDeletions(data, carbon.UpdateFileStamp(updates), lost)
		} else if !store.IsMissing(err) {
			return err
		}
	}
	metadata, err := g.st.Stat(path.Join(to, carbon.MetadataDir))
	if err == nil {
		err = store.MkdirAll(g.st, to, path.Join(to, journal.Dir), metadata)
	}
	for name, data := range files {
		if err == nil {
			// Hadoop would hold the new file to the old one's checksum.
			err = errors.Join(g.remove(path.Join(to, name)), g.remove(path.Join(to, path.Dir(name), "."+path.Base(name)+".crc")))
		}
		if err == nil {
			err = g.st.Create(path.Join(to, name), data, table.StatusInfo)
		}
	}
	return cmp.Or(err, g.st.Sync(path.Join(to, journal.Dir)))
}

// adopt renames the staged tables, with a manifest, to the home of a deleted table.
func (s *session) adopt(d *snapshot.DeletedTable, staging, home string, remakesZone bool) error {
	into := strings.TrimSuffix(path.Dir(home), "/"+journal.DeletedDir)
	parent := d.Vanished.Tables[0]
	if err := s.remake(parent, into, remakesZone, func(dir string) error { return s.restoreFolderPolicy(parent, dir) }); err != nil {
		return err
	}
	for _, t := range d.Vanished.Tables {
		if err := s.restorePolicy(t, path.Join(staging, journal.TablesDir, path.Base(t.Path)), into); err != nil {
			return err
		}
	}
	like, err := s.st.Stat(into)
	if err != nil {
		return err
	}
	manifest, err := d.Manifest.Format()
	if err != nil {
		return err
	}
	name := path.Join(staging, journal.ManifestFile)
	for _, step := range []func() error{
		func() error { return s.remove(name) },
		func() error { return s.st.Create(name, manifest, like) },
		func() error { return s.st.(store.Cloner).CloneFolder(into, staging) },
		func() error { return s.st.(store.Cloner).CloneFolder(into, path.Join(staging, journal.TablesDir)) },
		func() error { return s.st.Sync(staging) },
		func() error { return store.MkdirAll(s.st, into, path.Dir(home), like) },
		s.lock.Check,
		func() error { return s.st.Move(staging, home) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return cmp.Or(s.st.Sync(path.Dir(home)), s.st.Sync(d.Home))
}

// remake makes the vanished folders above a table again as they were, down to into, and calls made with each.
// With RemakesZone, into counts as made, since the recall begins by making it a zone.
func (g *Guard) remake(t *snapshot.Guarded, into string, remakesZone bool, made func(dir string) error) error {
	rel, job := ".", g.newJob()
	for i, name := range strings.Split(t.Path, "/") {
		rel = path.Join(rel, name)
		dir := path.Join(t.Guard.Folder, rel)
		if _, onTheWay := store.Within(dir, into); !onTheWay || i >= len(t.Above) {
			break
		}
		_, err := g.st.Stat(dir)
		switch {
		case err == nil && remakesZone && dir == into:
			err = job.Zone(path.Join(t.Root(t.Snapshot), rel), dir)
		case err == nil:
			continue
		case !store.IsMissing(err):
			return err
		case t.Snapshot == "":
			err = store.MkdirAll(g.st, path.Dir(dir), dir, t.Above[i].Info())
		default: // On HDFS owners are names, which only the snapshot has.
			err = job.Folder(path.Join(t.Root(t.Snapshot), rel), dir)
		}
		if err == nil {
			err = made(dir)
		}
		if err != nil {
			return err
		}
	}
	return job.Sync()
}
