package catalog

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/kept"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// ClaimedSuffix ends the name of a deleted table's folder once it is past recall.
const ClaimedSuffix = kept.ClaimedSuffix

// DeletedTable is a whole table in the trash of the folder that held it.
type DeletedTable struct {
	// Folder held the table. Home is its folder in journal.DeletedDir.
	Folder, Home string
	// Dir is the table's own folder now. It is empty unless the table is in the trash.
	Dir string
	// Name is its name in the trash.
	Name string
	// Manifest is nil if it is missing, or if Flaw is set.
	Manifest *journal.Manifest
	Claimed  bool
	// Flaw says why it must be left as it is.
	Flaw error
	// Vanished is set if only the guard has it. Home is then in the guard, Dir
	// is the guard's copy, and Folder is the nearest that is left.
	Vanished *Vanished

	Settings rules.Settings
	// Deadline, Hold and Waiting repeat those of its item.
	Deadline time.Time
	Hold     *journal.Hold
	Waiting  bool

	item rules.Item
	w    *table.Warehouse
}

// ItemOf returns the countdown of a deleted table.
func ItemOf(d *DeletedTable) *rules.Item { return &d.item }

// Due reports whether the reaper may claim the table.
func (d *DeletedTable) Due(now time.Time) bool {
	return d.Dir != "" && d.Flaw == nil && d.item.Due(now)
}

// Endless reports whether a hold without end covers the table.
func (d *DeletedTable) Endless() bool { return d.item.Endless() }

// Deleted returns all that a folder has of deleted tables, newest first,
// including those that are half deleted, half recalled or half reaped.
func (w Catalog) Deleted(folder string, purpose table.Purpose) ([]*DeletedTable, error) {
	homes, err := w.Homes(folder)
	return w.DeletedIn(homes, purpose), err
}

// Homes returns the folders in which a folder keeps its deleted tables, and the guard those that vanished from it.
func (w Catalog) Homes(folder string) (homes []string, _ error) {
	dir := path.Join(folder, journal.DeletedDir)
	infos, err := w.Store.List(dir)
	if err != nil && !store.IsMissing(err) {
		return nil, fmt.Errorf("%s: %w", w.Name(folder), err)
	}
	for _, info := range infos {
		if info.IsDir() {
			homes = append(homes, table.Join(dir, info.Name()))
		}
	}
	vanished, err := w.vanishedIn(folder)
	for _, d := range vanished {
		homes = append(homes, d.Home)
	}
	return homes, err
}

// DeletedIn is Deleted for some of one folder's homes. Tables with one name and
// one deadline are numbered, so their names are right only if all are given.
func (w Catalog) DeletedIn(homes []string, purpose table.Purpose) (all []*DeletedTable) {
	all, homes = w.vanishedAmong(homes, purpose)
	for _, home := range homes {
		d := &DeletedTable{Folder: path.Clean(strings.TrimSuffix(path.Dir(home), journal.DeletedDir)), Home: home}
		if d.Claimed = strings.HasSuffix(d.Home, ClaimedSuffix); !d.Claimed {
			if err := w.readDeleted(d, purpose); err != nil {
				d.Flaw = fmt.Errorf("%s: %w", w.Name(d.Home), err)
			}
		}
		all = append(all, d)
	}
	slices.SortFunc(all, func(a, b *DeletedTable) int { return strings.Compare(path.Base(b.Home), path.Base(a.Home)) })
	names := map[string]*rules.Item{}
	for _, d := range all {
		if d.w = w.Warehouse; d.Dir != "" {
			d.Name = rules.EntryName(d.Manifest.Table, &d.item, names)
			names[d.Name] = &d.item
		}
	}
	return all
}

// RereadDeleted returns a table as it is in the trash now. It reads no other, however many there are.
func (w Catalog) RereadDeleted(old *DeletedTable) (d *DeletedTable) {
	if old.Vanished == nil {
		d = w.DeletedIn([]string{old.Home}, table.ForChange)[0]
	} else if d = w.rereadVanished(old); d.Dir != "" {
		d.Name = rules.EntryName(d.Manifest.Table, &d.item, nil)
	}
	if strings.HasPrefix(old.Name, d.Name) {
		d.Name = old.Name // It may have a number, to tell it from another.
	}
	return d
}

func (w Catalog) readDeleted(d *DeletedTable, purpose table.Purpose) error {
	tables := path.Join(d.Home, journal.TablesDir)
	data, _, err := w.Store.ReadFile(path.Join(d.Home, journal.ManifestFile), journal.MaxPolicyBytes)
	if store.IsMissing(err) {
		infos, err := w.Store.List(tables)
		if len(infos) > 0 {
			return errors.New("it holds tables but no manifest; move them out by hand, or restore the manifest")
		}
		if store.IsMissing(err) {
			return nil
		}
		return err
	}
	if err != nil {
		return err
	}
	if d.Manifest, err = journal.ParseManifest(data); err != nil {
		return fmt.Errorf("%w; restore it, or move the tables out by hand", &rules.Damage{File: journal.ManifestFile, Err: err})
	}
	if strings.ContainsRune(d.Manifest.Table, utf8.RuneError) {
		infos, err := w.Store.List(tables)
		if err != nil && !store.IsMissing(err) {
			return err
		}
		mendNames(d.Manifest, infos)
	}
	dir := path.Join(tables, d.Manifest.Table)
	if _, err := w.Store.Stat(dir); store.IsMissing(err) {
		return nil
	} else if err != nil {
		return err
	}
	d.Dir = dir
	d.Settings, err = w.Settings(dir, purpose)
	w.timeDeleted(d)
	return err
}

// mendNames corrects a manifest in which an earlier release wrote U+FFFD for each byte that was not UTF-8.
func mendNames(m *journal.Manifest, tables []fs.FileInfo) {
	for _, info := range tables {
		if string([]rune(info.Name())) == m.Table {
			m.Table = info.Name()
		}
	}
}

// timeDeleted gives a table in the trash its deadline.
func (w Catalog) timeDeleted(d *DeletedTable) {
	d.item = *rules.NewDeletedTable(d.Manifest)
	rules.Deadlines([]*rules.Item{&d.item}, rules.Timing{
		Now: w.Now(), Settings: d.Settings, NotBefore: w.NotBefore(d.Settings), Open: map[*rules.Item]bool{&d.item: len(w.OpenFiles(d.Dir)) > 0},
	})
	d.Deadline, d.Hold, d.Waiting = d.item.Deadline, d.item.Hold, d.item.Waiting && !w.Now().Before(d.item.Deadline)
}

// IsNamed reports whether the table is in the trash under this name, with or without its deadline.
func (d *DeletedTable) IsNamed(name string) bool {
	return d.Dir != "" && (d.Name == name || d.Manifest.Table == name)
}

// DeletedNamed returns those of some deleted tables that a name may mean. An entry's
// own name comes before a table's, which can look like one. Tables that were never
// loaded come last, since such a one may only have stood in for the table that is meant.
func DeletedNamed(all []*DeletedTable, name string) []*DeletedTable {
	if i := slices.IndexFunc(all, func(d *DeletedTable) bool { return d.Dir != "" && d.Name == name }); i >= 0 {
		return all[i : i+1]
	}
	var loaded, empty []*DeletedTable
	named := slices.DeleteFunc(slices.Clone(all), func(d *DeletedTable) bool { return !d.IsNamed(name) })
	for _, d := range named {
		if len(named) > 1 && d.isEmpty() {
			empty = append(empty, d)
		} else {
			loaded = append(loaded, d)
		}
	}
	return append(loaded, empty...)
}

// isEmpty reports whether a table is known to have no entries.
func (d *DeletedTable) isEmpty() bool {
	if d.w == nil {
		return false
	}
	t, err := d.w.Fresh(d.holding(carbon.StatusFile))
	return err == nil && t.Unreadable == nil && len(t.Entries) == 0
}

// DeletedSize returns the bytes of a deleted table and its indexes.
func (w Catalog) DeletedSize(d *DeletedTable) int64 {
	if d.Vanished != nil {
		return d.Vanished.Bytes()
	}
	size, _ := cache.Reuse(w.Brief(), d.Home, time.Hour, func() (int64, error) {
		files, err := w.Below(path.Join(d.Home, journal.TablesDir)) // A size that is unknown shows as none.
		return files.Bytes, err
	})
	return size
}

// StrayIndexes returns the index tables that have yet to follow a deleted table into the trash.
func (w Catalog) StrayIndexes(d *DeletedTable) []string {
	var names []string
	for _, index := range d.Manifest.Indexes {
		if _, err := w.Store.Stat(path.Join(d.Home, journal.TablesDir, index.Name)); err == nil {
			continue
		}
		// One that cannot be read is not known to be ours, and stays where it is.
		if schema, _ := w.Schema(path.Join(d.Folder, index.Name)); schema != nil && schema.TableID == index.TableID {
			names = append(names, index.Name)
		}
	}
	return names
}

// CheckAlone refuses to move or delete a table's folder that has another table in it, at any depth.
func (w Catalog) CheckAlone(dir string) error {
	files, err := w.Below(dir)
	if err != nil {
		return fmt.Errorf("it may have another table inside it: %w", err)
	}
	return rules.CheckAlone(files.Paths)
}

// DroppedSince returns the tables in the trash of some folders that were dropped after a time. The oldest come first.
func (w Catalog) DroppedSince(found Inventory, at time.Time) (dropped []*DeletedTable, failed error) {
	for _, folder := range found.Folders {
		all, err := w.Deleted(folder, table.ForDisplay)
		failed = errors.Join(failed, err)
		for _, d := range all {
			if d.Dir != "" && d.Manifest != nil && d.Manifest.At.After(at) {
				dropped = append(dropped, d)
			}
		}
	}
	slices.SortFunc(dropped, func(a, b *DeletedTable) int { return a.Manifest.At.Compare(b.Manifest.At) })
	return dropped, failed
}
