package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/kept"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Vanished is what makes a DeletedTable one that only the guard has.
type Vanished struct {
	// Origin is where it was. Tables are its home, and then those of its indexes.
	Origin string
	Tables []*kept.Table
	// closed are the folders above it that not everyone could enter and list, and that are no longer there as they were.
	closed []journal.Access
}

// Bytes is the size of the table and its indexes.
func (v *Vanished) Bytes() (bytes int64) {
	for _, t := range v.Tables {
		bytes += t.Bytes
	}
	return bytes
}

// An index belongs to a table that vanished within this long of it.
const vanishTogether = 10 * time.Minute

// Vanished returns a guard's vanished tables, each in the trash of the nearest folder that is left.
func (w Catalog) Vanished(guard *kept.Guard, purpose table.Purpose) ([]*DeletedTable, error) {
	return w.someVanished(guard, purpose, func(*kept.Table) bool { return true })
}

// vanishedAmong returns the vanished tables in those of some homes that are a guard's, and the other homes.
// A home that no longer has a table gives one without a Dir.
func (w Catalog) vanishedAmong(homes []string, purpose table.Purpose) (all []*DeletedTable, others []string) {
	guards, wanted := map[string]bool{}, map[string]bool{}
	for _, home := range homes {
		if folder, ok := strings.CutSuffix(path.Dir(path.Dir(home)), "/"+journal.GuardDir); ok {
			guards[path.Join("/", folder)], wanted[home] = true, true
		} else {
			others = append(others, home)
		}
	}
	var failed error
	for folder := range guards {
		found, err := w.someVanished(w.GuardIn(folder), purpose, func(t *kept.Table) bool { return wanted[t.Home] })
		all, failed = append(all, found...), cmp.Or(failed, err)
	}
	for _, d := range all {
		delete(wanted, d.Home)
	}
	for home := range wanted {
		all = append(all, &DeletedTable{Home: home, Flaw: failed, Vanished: &Vanished{}})
	}
	return all, others
}

func (w Catalog) someVanished(guard *kept.Guard, purpose table.Purpose, wanted func(*kept.Table) bool) ([]*DeletedTable, error) {
	homes, err := guard.List(guard.VanishedDir())
	var all []*DeletedTable
	var parents, indexes []*kept.Table
	schemas := map[*kept.Table]*carbon.Schema{}
	var unread error
	for _, t := range homes {
		failed := t.Flaw
		switch {
		case strings.HasSuffix(t.Home, ClaimedSuffix), t.GuardRecord == nil && (t.Flaw == nil || !wanted(t)):
		case t.Flaw != nil:
			all = append(all, &DeletedTable{Folder: guard.Folder, Home: t.Home, Flaw: t.Flaw, Vanished: &Vanished{Origin: guard.Folder, Tables: []*kept.Table{t}}})
		default:
			// One whose schema cannot be read shows by itself.
			schemas[t], failed = cache.Reuse(w.Brief(), "schema in "+t.Home, time.Hour, func() (*carbon.Schema, error) { return w.Schema(t.Holding(carbon.SchemaFile)) })
			if schemas[t] != nil && schemas[t].IsIndex {
				indexes = append(indexes, t)
			} else {
				parents = append(parents, t)
			}
		}
		if rules.IsUnread(failed) && !strings.HasSuffix(t.Home, ClaimedSuffix) {
			unread = failed
		}
	}
	families := map[*kept.Table][]*kept.Table{}
	for _, index := range indexes {
		var parent *kept.Table
		apart := vanishTogether
		for _, t := range parents {
			// A table that was written after its index had gone is no longer what that index describes.
			if d := t.Vanished.Sub(index.Vanished).Abs(); d <= apart && !t.Status.After(index.Vanished) && path.Dir(t.Path) == path.Dir(index.Path) && schemas[t] != nil && schemas[index].Indexes(schemas[t]) {
				parent, apart = t, d
			}
		}
		if parent == nil || slices.ContainsFunc(families[parent], func(t *kept.Table) bool { return t.Path == index.Path }) {
			parents = append(parents, index)
		} else {
			families[parent] = append(families[parent], index)
		}
	}
	for _, t := range parents {
		if !wanted(t) {
			continue
		}
		d := w.vanishedTable(append([]*kept.Table{t}, families[t]...), purpose)
		// A table and its indexes share their holds and their deadline, and are recalled together.
		if schema := schemas[t]; unread != nil && (schema == nil || schema.IsIndex || schema.HasIndex) {
			d.Flaw = fmt.Errorf("%s neither expires nor can be recalled, since it may belong with a vanished table that cannot be read: %w; mend that, or move that table's folder out of the guard", w.Name(t.Origin()), unread)
		}
		all = append(all, d)
	}
	return all, err
}

func (w Catalog) rereadVanished(old *DeletedTable) *DeletedTable {
	var family []*kept.Table
	for i, was := range old.Vanished.Tables {
		t := was.Guard.Read(was.Home)
		if t.Flaw != nil || t.GuardRecord == nil && i == 0 {
			return &DeletedTable{Home: old.Home, Flaw: t.Flaw, Vanished: old.Vanished}
		}
		if t.GuardRecord != nil {
			family = append(family, t)
		}
	}
	return w.vanishedTable(family, table.ForChange)
}

func (w Catalog) vanishedTable(family []*kept.Table, purpose table.Purpose) *DeletedTable {
	t := family[0]
	m := &journal.Manifest{Table: path.Base(t.Path), At: t.Vanished, Deadline: t.Vanished.Add(t.Retention), Hold: t.Hold}
	for _, index := range family[1:] {
		if m.Indexes = append(m.Indexes, journal.IndexTable{Name: path.Base(index.Path), TableID: index.TableID}); index.Hold.Outlasts(m.Hold) {
			m.Hold = index.Hold
		}
	}
	d := &DeletedTable{Folder: path.Dir(t.Origin()), Home: t.Home, Dir: t.Copy(), Manifest: m, Vanished: &Vanished{t.Origin(), family, w.closedAbove(t)}, w: w.Warehouse}
	for ; d.Folder != t.Guard.Folder; d.Folder = path.Dir(d.Folder) {
		if info, err := w.Store.Stat(d.Folder); !store.IsMissing(err) && (err != nil || info.IsDir()) {
			break
		}
	}
	files, lost, err := w.lostSettings(t, purpose)
	if err != nil {
		d.Flaw = fmt.Errorf("%s: %w", w.Name(t.Origin()), err)
	}
	d.Settings = w.SettingsOf(append(files, rules.Adding(files, lost)...))
	m.Deadline = rules.VanishedDeadline(m, d.Settings)
	w.timeDeleted(d)
	d.item.Reason = "table vanished"
	return d
}

// lostSettings returns the policy files above a vanished table, and the settings that went with it.
func (w Catalog) lostSettings(t *kept.Table, purpose table.Purpose) (files, lost []rules.PolicyFile, err error) {
	files, err = w.PolicyFiles(path.Dir(t.Origin()), purpose)
	// A policy in its own place is that of a later table.
	files = append(files, rules.PolicyFile{Name: path.Join(t.Dir(), journal.PolicyPath)})
	return files, rules.LostSettings(files, t.Guard.Folder, t.Policies), err
}

// LostPolicy returns the settings that vanished with a table, and that it would lack in the folder into.
func (w Catalog) LostPolicy(t *kept.Table, into string) (journal.Policy, error) {
	_, lost, err := w.lostSettings(t, table.ForChange)
	there, thereErr := w.PolicyFiles(into, table.ForChange)
	policy := journal.Policy{}
	for _, file := range rules.Adding(there, lost) {
		maps.Copy(policy, file.Policy)
	}
	return policy, cmp.Or(err, thereErr)
}

// vanishedIn returns the vanished tables that show in a folder's trash, or that were in the folder.
// A guard further out may still keep some from before the folder had its own.
func (w Catalog) vanishedIn(folder string) (all []*DeletedTable, err error) {
	for scope := folder; ; {
		guard, _ := w.GuardOf(scope, table.ForDisplay) // Its tables report a bad policy.
		if guard == nil {
			return all, err
		}
		found, failed := w.vanishedFrom(guard, folder)
		all, err = append(all, found...), cmp.Or(err, failed)
		if scope = path.Dir(guard.Folder); scope == guard.Folder {
			return all, err
		}
	}
}

func (w Catalog) vanishedFrom(guard *kept.Guard, folder string) ([]*DeletedTable, error) {
	all, err := w.someVanished(guard, table.ForDisplay, func(t *kept.Table) bool {
		return t.GuardRecord == nil || strings.HasPrefix(t.Origin(), strings.TrimSuffix(folder, "/")+"/")
	})
	if errors.Is(err, fs.ErrPermission) {
		err = nil // The coverage of each table says that the guard is not for us to read.
	}
	return slices.DeleteFunc(all, func(d *DeletedTable) bool { return d.Folder != folder && path.Dir(d.Vanished.Origin) != folder }), err
}

// Origin is where the table was.
func (d *DeletedTable) Origin() string {
	if d.Vanished != nil {
		return d.Vanished.Origin
	}
	return path.Join(d.Folder, d.Manifest.Table)
}

// addGuards adds to an inventory of dir the guards that the policies of some folders
// name, and the folders in whose trash their vanished tables show.
func (w Catalog) addGuards(found *Inventory, dir string, folders []string) {
	for _, folder := range folders {
		settings, _ := w.Settings(folder, table.ForDisplay) // Its tables report a bad policy.
		guard, _ := w.GuardOf(folder, table.ForDisplay)
		switch {
		case settings.From[journal.Guard] == path.Join(folder, journal.PolicyPath) && guard == nil:
			found.Guards = append(found.Guards, folder)
		case guard != nil && !slices.Contains(found.Guards, guard.Folder):
			found.Guards = append(found.Guards, guard.Folder)
			all, _ := w.Vanished(guard, table.ForDisplay) // Listing a trash reports that.
			for _, d := range all {
				if _, below := store.Within(dir, d.Folder); below {
					found.Folders = append(found.Folders, d.Folder)
				}
			}
		}
	}
}

// closedAbove also counts a folder that is there with another access, as a database that was created again is.
func (w Catalog) closedAbove(t *kept.Table) (closed []journal.Access) {
	dir := t.Guard.Folder
	for i, name := range strings.Split(path.Dir(t.Path), "/") {
		if dir = path.Join(dir, name); name == "." || i >= len(t.Above) || t.Above[i].Mode&0o555 == 0o555 {
			continue
		}
		if info, err := w.Store.Stat(dir); err == nil && info.IsDir() {
			if st := store.Sys(info); t.Above[i] == (journal.Access{Mode: st.Mode & 0o7777, UID: st.Uid, GID: st.Gid}) {
				continue
			}
		}
		closed = append(closed, t.Above[i])
	}
	return closed
}

// IsPublic reports whether all who may enter the folder in whose trash it shows could also reach the table.
func (v *Vanished) IsPublic() bool { return len(v.closed) == 0 }

// Closed returns the access of the folders that vanished around it, if not everyone could enter and list them.
func (v *Vanished) Closed() []journal.Access { return v.closed }

// Mode is the mode to show in the trash for the table's own folder. It
// admits only those whom the folders that vanished around it admitted too.
func (v *Vanished) Mode(own fs.FileInfo) fs.FileMode {
	mode, st := own.Mode().Perm(), store.Sys(own)
	for _, above := range v.closed {
		var admitted fs.FileMode
		if above.Mode&0o111 == 0o111 {
			continue
		}
		if above.UID == st.Uid && above.Mode&0o100 != 0 {
			admitted |= 0o700
		}
		if above.GID == st.Gid && above.Mode&0o010 != 0 {
			admitted |= 0o070
		}
		mode &= admitted
	}
	return mode
}
