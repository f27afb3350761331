package main

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"carbonfs/snapshot"
	"carbonfs/store"
)

// SQL ignores case, and a renamed table keeps its folder. So a TABLE argument
// that spells no folder may still mean a table, if it can mean only one.

// resolve returns the table, or folder of tables, that a TABLE argument means.
func (o *opened) resolve(name string) (dir string, isTable bool, err error) {
	dir, isTable, err = o.w.Resolve(o.inStore(name))
	if err == nil {
		return dir, isTable, o.checkRivals(name, dir)
	}
	spellings, _ := o.w.Spellings(o.inStore(name)) // Resolve has given that error.
	for _, spelled := range spellings {
		info, statErr := o.w.Store.Stat(spelled)
		if statErr == nil && info.Mode()&fs.ModeSymlink != 0 {
			return "", false, fmt.Errorf("%s: %s; %s", name, snapshot.LinkDetail, snapshot.LinkRemedy)
		}
		if !store.IsMissing(statErr) {
			return "", false, err
		}
	}
	if deleted, unknown := o.deletedSpelled(name); len(deleted) > 0 || unknown != nil {
		return "", false, err
	}
	switch like, unknown := o.lookalikes(name); {
	case unknown != nil:
		return "", false, fmt.Errorf("%s: %w", name, unknown)
	case len(like) == 0:
		return "", false, err
	case len(like) > 1:
		return "", false, o.ambiguous(name, like)
	default:
		isTable, err = o.w.IsTable(like[0])
		return like[0], isTable, err
	}
}

func (o *opened) ambiguous(name string, dirs []string) error {
	return fmt.Errorf("%s is %w, since it could mean the folder %s; give the path of the one that you mean", name, errAmbiguous, strings.Join(column(dirs, o.w.Name), " or "))
}

// checkRivals refuses db.table if that folder's table has been renamed, and another has taken its name in SQL.
func (o *opened) checkRivals(name, dir string) error {
	_, table, isSQL := strings.Cut(name, ".")
	if !isSQL || table != path.Base(dir) || strings.Contains(name, "/") || strings.EqualFold(o.w.TrueName(dir), table) {
		return nil
	}
	like, err := o.childrenLike(path.Dir(dir), table, true)
	if err == nil && len(like) > 1 {
		return o.ambiguous(name, like)
	}
	return err
}

// lookalikes returns the folders that a name spells if case is ignored, and the tables that have it in SQL.
func (o *opened) lookalikes(name string) (like []string, _ error) {
	root := o.w.Store.Root()
	if o.storeIsTable() && (strings.EqualFold(name, path.Base(root)) || strings.EqualFold(name, o.w.TrueName(root))) {
		return []string{root}, nil
	}
	err := o.eachPlaceFor(name, func(folder, base string) error {
		found, err := o.childrenLike(folder, base, true)
		like = append(like, found...)
		return err
	})
	return distinct(like), err
}

// eachPlaceFor calls look with each folder in which a name may lie if case is ignored, and the name's last part.
func (o *opened) eachPlaceFor(name string, look func(folder, base string) error) error {
	root := o.w.Store.Root()
	spellings, _ := o.w.Spellings(strings.ToLower(name)) // What cannot be spelled is like nothing.
	for _, spelled := range spellings {
		rel, _ := store.Within(root, spelled)
		parts, folders := strings.Split(rel, "/"), []string{root}
		for _, part := range parts[:len(parts)-1] {
			var below []string
			for _, folder := range folders {
				found, err := o.childrenLike(folder, part, false)
				if err != nil {
					return err
				}
				below = append(below, found...)
			}
			folders = below
		}
		for _, folder := range folders {
			if err := look(folder, parts[len(parts)-1]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *opened) childrenLike(folder, name string, inSQL bool) ([]string, error) {
	infos, err := o.w.Store.List(folder)
	like := make([]string, len(infos))
	snapshot.Each(len(infos), 8, func(i int) {
		base := infos[i].Name()
		if dir := path.Join(folder, base); infos[i].IsDir() && base[0] != '.' && (strings.EqualFold(base, name) || inSQL && strings.EqualFold(o.w.TrueName(dir), name)) {
			like[i] = dir
		}
	})
	like = slices.DeleteFunc(like, func(dir string) bool { return dir == "" })
	slices.Sort(like)
	return like, err
}

// deletedNamed returns the tables in the trash that a TABLE argument may mean, the likeliest first.
func (o *opened) deletedNamed(name string) (named []*snapshot.DeletedTable, err error) {
	named, err = o.deletedSpelled(name)
	_, table, isSQL := strings.Cut(name, ".")
	// Another table may have had the name in SQL since this one was renamed.
	isRenamed := len(named) > 0 && isSQL && !strings.Contains(name, "/") && named[0].Manifest.Table == table && !strings.EqualFold(o.w.DeletedTrueName(named[0]), table)
	if len(named) > 0 && !isRenamed || err != nil {
		return named, err
	}
	named = nil
	var dirs []string
	err = o.eachPlaceFor(name, func(folder, base string) error {
		all, err := o.w.Deleted(folder, snapshot.ForDisplay)
		for _, d := range all {
			if d.Dir != "" && (strings.EqualFold(d.Manifest.Table, base) || strings.EqualFold(o.w.DeletedTrueName(d), base)) {
				named, dirs = append(named, d), append(dirs, path.Join(folder, d.Manifest.Table))
			}
		}
		return err
	})
	if dirs = distinct(dirs); err == nil && len(dirs) > 1 {
		err = o.ambiguous(name, dirs)
	}
	if err != nil || len(named) == 0 {
		return nil, err
	}
	return snapshot.DeletedNamed(named, named[0].Manifest.Table), nil
}

// deletedSpelled is deletedNamed for a name that is spelled exactly.
func (o *opened) deletedSpelled(name string) ([]*snapshot.DeletedTable, error) {
	name = o.inStore(name)
	if folder, entry := path.Split(path.Clean(name)); path.Base(folder) == snapshot.TrashName {
		name = path.Join(folder, "..", entry)
	}
	dirs, err := o.w.Spellings(name)
	for _, dir := range dirs {
		if dir == o.w.Store.Root() {
			continue
		}
		all, err := o.w.Deleted(path.Dir(dir), snapshot.ForDisplay)
		if err != nil {
			return nil, err
		}
		if all = snapshot.DeletedNamed(all, path.Base(dir)); len(all) > 0 {
			return all, nil
		}
	}
	return nil, err
}

// sayRenamed gives the name in SQL of each table in a report whose folder has another.
func (o *opened) sayRenamed(tables []string) {
	for _, table := range distinct(tables) {
		dir := path.Join(o.w.Store.Root(), table)
		if name := o.w.TrueName(dir); name != path.Base(dir) {
			say(o.App.ErrWriter, "carbonfs: %s has been renamed, and is %s in SQL", table, name)
		}
	}
}

// column returns one value of each row.
func column[T any](rows []T, value func(T) string) (values []string) {
	for _, row := range rows {
		values = append(values, value(row))
	}
	return values
}
