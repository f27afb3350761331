package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Name returns a folder's path relative to the store, as users give it.
func (w *Warehouse) Name(dir string) string {
	name, inside := store.Within(w.Store.Root(), dir)
	if !inside {
		return dir
	}
	if name == "." {
		return path.Base(dir)
	}
	return name
}

// IsTable reports whether a folder is a table, readable or not.
func (w *Warehouse) IsTable(dir string) (bool, error) {
	if _, err := w.Store.Stat(path.Join(dir, carbon.SchemaFile)); err == nil {
		return true, nil
	}
	infos, err := w.Store.List(path.Join(dir, carbon.MetadataDir))
	switch {
	case store.IsMissing(err):
		return false, nil
	case errors.Is(err, syscall.ELOOP), errors.Is(err, fs.ErrPermission):
		_, err := w.Store.Stat(path.Join(dir, carbon.MetadataDir))
		return err == nil, nil
	}
	return slices.ContainsFunc(infos, marksTable), err
}

// Inventory is what lies at and below a folder.
type Inventory struct {
	Tables []string
	// Folders are those that hold tables, or may hold deleted ones.
	Folders []string
	// Errors are for folders that could not be searched.
	Errors []error
}

// Discover finds the tables at and below dir, outside hidden folders.
// It does not look again at those for which known, if not nil, is true.
func (w *Warehouse) Discover(dir string, known func(dir string) bool) Inventory {
	var found Inventory
	for level := []string{dir}; len(level) > 0; {
		visits := make([]visit, len(level))
		Each(len(level), parallelReads, func(i int) {
			if visits[i].table = known != nil && known(level[i]); !visits[i].table {
				visits[i] = w.visit(level[i])
			}
		})
		var next []string
		for i, v := range visits {
			switch {
			case v.err != nil:
				found.Errors = append(found.Errors, fmt.Errorf("%s: cannot look for tables: %w; check your access to it", w.Name(level[i]), v.err))
			case v.table:
				found.Tables = append(found.Tables, level[i])
				if level[i] != dir {
					found.Folders = append(found.Folders, path.Dir(level[i]))
				}
			case v.ours:
				found.Folders = append(found.Folders, level[i])
			}
			next = append(next, v.children...)
		}
		level = next
	}
	slices.Sort(found.Tables)
	slices.Sort(found.Folders)
	found.Folders = slices.Compact(found.Folders)
	return found
}

type visit struct {
	table, ours bool
	children    []string
	err         error
}

func (w *Warehouse) visit(dir string) visit {
	infos, err := w.Store.List(dir)
	if store.IsMissing(err) {
		return visit{}
	}
	v := visit{err: err}
	for _, info := range infos {
		name := info.Name()
		if name == carbon.MetadataDir {
			if table, err := w.IsTable(dir); table || err != nil {
				return visit{table: table, err: err}
			}
		}
		v.ours = v.ours || name == journal.Dir
		if maySearch(info) {
			v.children = append(v.children, path.Join(dir, name))
		}
	}
	return v
}

func maySearch(info fs.FileInfo) bool {
	return info.IsDir() && !strings.HasPrefix(info.Name(), ".") && info.Name() != "lost+found"
}

// HoldsTables reports whether a folder with these entries has a table or a deleted table in it.
func (w *Warehouse) HoldsTables(dir string, infos []fs.FileInfo) bool {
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
	})
}

// Spellings returns the folders that a TABLE argument may mean, the likeliest first.
func (w *Warehouse) Spellings(name string) ([]string, error) {
	root := w.Store.Root()
	if inside, ok := store.Within(root, path.Clean(name)); ok {
		name = inside
	}
	if name == "" || path.IsAbs(name) || slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return part == ".." || part == journal.Dir }) {
		return nil, fmt.Errorf("%s: give a table's path inside the store, such as sales/orders", name)
	}
	dirs := []string{path.Join(root, name)}
	if db, table, ok := strings.Cut(name, "."); ok && db != "" && table != "" && !strings.Contains(name, "/") {
		dirs = append(dirs, path.Join(root, db, table), path.Join(root, db+".db", table))
		if db == "default" {
			dirs = append(dirs, path.Join(root, table))
		}
	}
	if name == path.Base(root) {
		dirs = append(dirs, root)
	}
	return dirs, nil
}

// Resolve returns the table, or folder of tables, that a TABLE argument means.
func (w *Warehouse) Resolve(name string) (dir string, isTable bool, err error) {
	dirs, err := w.Spellings(name)
	if err != nil {
		return "", false, err
	}
	for _, dir := range dirs {
		info, err := w.Store.Stat(dir)
		if store.IsMissing(err) || err == nil && !info.IsDir() {
			continue
		}
		if err == nil {
			isTable, err = w.IsTable(dir)
		}
		if err != nil {
			return "", false, fmt.Errorf("%s: %w", name, err)
		}
		return dir, isTable, nil
	}
	return "", false, fmt.Errorf("%s: %w in %s; `carbonfs status` lists the tables", name, errNoTable, w.Store.URL(w.Store.Root()))
}

var errNoTable = errors.New("no such table")

// HasTrash reports whether any trash at or below dir has entries.
func (w *Warehouse) HasTrash(dir string) bool {
	found := w.Discover(dir, w.tables.Contains)
	return slices.ContainsFunc(found.Tables, func(dir string) bool {
		t, err := w.Fresh(dir)
		return err == nil && (t.hasRetired || (t.hasLoading || len(t.parked) > 0 || w.Orphans) && len(w.Survey(t, ForDisplay).Items) > 0)
	}) || slices.ContainsFunc(found.Folders, func(folder string) bool {
		deleted, _ := w.Deleted(folder, ForDisplay) // Its countdown reports that.
		return slices.ContainsFunc(deleted, func(d *DeletedTable) bool { return d.Dir != "" })
	})
}
