package catalog

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Inventory is what lies at and below a folder.
type Inventory struct {
	Tables []string
	// Folders are those that hold tables, or may hold deleted ones.
	Folders []string
	// Links are the symbolic links that lead to tables. Those tables are passed over.
	Links []string
	// Guards are the folders whose policies turn a guard on or off for what was found.
	Guards []string
	// Errors are for folders that could not be searched.
	Errors []error
}

// Discover finds the tables at and below dir, outside hidden folders, and in other tables too.
// It does not look again at or into those for which known, if not nil, is true.
func (w Catalog) Discover(dir string, known func(dir string) bool) Inventory {
	var found Inventory
	var policies []string
	for level := []visit{{dir: dir}}; len(level) > 0; {
		cache.Each(len(level), table.ParallelReads, func(i int) {
			if level[i].table = known != nil && known(level[i].dir); !level[i].table {
				w.visit(&level[i])
			}
		})
		var next []visit
		for _, v := range level {
			switch {
			case v.err != nil:
				found.Errors = append(found.Errors, fmt.Errorf("%s: cannot look for tables: %w; check your access to it", w.Name(v.dir), v.err))
			case v.table:
				found.Tables = append(found.Tables, v.dir)
				if v.dir != dir {
					found.Folders = append(found.Folders, path.Dir(v.dir))
				}
			case v.ours:
				found.Folders = append(found.Folders, v.dir)
			}
			if v.err == nil && (v.ours && !v.table || v.dir == dir) {
				policies = append(policies, v.dir)
			}
			next, found.Links = append(next, v.children...), append(found.Links, v.links...)
		}
		level = next
	}
	slices.Sort(found.Links)
	for _, link := range found.Links {
		w.Warnf("%s: %s; %s", w.Name(link), LinkDetail, LinkRemedy)
	}
	w.addGuards(&found, dir, policies)
	slices.Sort(found.Tables)
	slices.Sort(found.Folders)
	found.Folders = slices.Compact(found.Folders)
	return found
}

type visit struct {
	dir string
	// inTable is set below a table's own folder.
	inTable, table, ours bool
	children             []visit
	links                []string
	err                  error
}

func (w Catalog) visit(v *visit) {
	infos, err := table.ListNames(w.Store, v.dir)
	if store.IsMissing(err) {
		return
	}
	if v.err = err; slices.ContainsFunc(infos, func(info fs.DirEntry) bool { return info.Name() == carbon.MetadataDir }) {
		v.table, v.err = w.IsTable(v.dir)
	}
	inTable := v.inTable || v.table
	for _, info := range infos {
		v.ours = v.ours || info.Name() == journal.Dir
		if info.Type()&fs.ModeSymlink != 0 && w.leadsToTables(table.Join(v.dir, info.Name())) {
			v.links = append(v.links, table.Join(v.dir, info.Name()))
		}
		if v.err == nil && maySearch(info) && (!inTable || MayHoldTable(info.Name())) {
			v.children = append(v.children, visit{dir: path.Join(v.dir, info.Name()), inTable: inTable})
		}
	}
}

// MayHoldTables is false of a table with these entries if Discover would find nothing inside it.
func MayHoldTables(infos []fs.FileInfo) bool {
	return slices.ContainsFunc(infos, func(info fs.FileInfo) bool {
		return info.Mode()&fs.ModeSymlink != 0 || maySearch(info) && MayHoldTable(info.Name())
	})
}

// MayHoldTable is false of the folders in a table that are the engine's own.
func MayHoldTable(name string) bool {
	return !carbon.IsPartition(name) && !carbon.IsID(name) && carbon.ParseName(name).Kind == carbon.Unknown &&
		!slices.Contains([]string{carbon.MetadataDir, path.Dir(carbon.FactDir), carbon.LockDir, "_temporary"}, name)
}

// named is what a FileInfo and a DirEntry share.
type named interface {
	Name() string
	IsDir() bool
}

func maySearch(info named) bool {
	return info.IsDir() && !strings.HasPrefix(info.Name(), ".") && info.Name() != "lost+found"
}

// HoldsTables reports whether a folder with these entries has a table or a deleted table in it.
func (w Catalog) HoldsTables(dir string, infos []fs.FileInfo) bool {
	return slices.ContainsFunc(infos, func(info fs.FileInfo) bool {
		if info.Name() == journal.Dir {
			_, err := w.Store.Stat(path.Join(dir, journal.DeletedDir))
			return err == nil
		}
		if !maySearch(info) {
			return false
		}
		table, _ := w.IsTable(path.Join(dir, info.Name())) // What cannot be read is not known to be one.
		return table
	}) || w.hasVanished(dir)
}

func (w Catalog) hasVanished(folder string) bool {
	vanished, _ := w.vanishedIn(folder) // What cannot be read is not known to be there.
	return len(vanished) > 0
}
