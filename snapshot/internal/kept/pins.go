package kept

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"time"

	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Pin is one of the guard's snapshots that is older than the current one. It
// keeps all that it has and that has been deleted since, owed or not.
type Pin struct {
	Snapshot string
	// Tables are those that need it.
	Tables []*Table
	// Marked is set if it has been deleted, and HDFS keeps it all the same.
	Marked bool
	rules.Pinning
}

// Pins measures the older snapshots, oldest first. That costs a listing of each
// folder that has changed since. Of those that are marked, it takes only the oldest.
func (g *Guard) Pins() ([]Pin, error) {
	if _, ok := g.st.(store.Snapshotter); !ok {
		return nil, nil
	}
	state, err := g.State()
	if state == nil {
		return nil, err
	}
	ours, marked, err := g.Snapshots(state)
	marked = marked[:min(1, len(marked))]
	old := append(slices.DeleteFunc(ours, func(name string) bool { return name >= state.Snapshot }), marked...)
	if err != nil || len(old) == 0 {
		return nil, err
	}
	homes, err := g.Homes()
	if err != nil {
		return nil, err
	}
	_, free, err := g.st.Space()
	if err != nil {
		return nil, err
	}
	needs, upTo := g.Needs(state, homes)
	m := &measuring{Guard: g, owed: map[uint64]bool{}}
	pins := make([]Pin, len(old))
	for i, name := range slices.Sorted(slices.Values(old)) {
		pins[i] = Pin{Snapshot: name, Tables: needs[name], Marked: slices.Contains(marked, name)}
		pins[i].Free, pins[i].Unknown = free, name <= upTo
		if loan := state.LoanOf(name); loan != nil {
			pins[i].Lent = loan.Clone + " reads from it until " + loan.Until.Format(time.RFC3339)
		}
		for _, t := range needs[name] {
			pins[i].Unknown = m.addOwed(&pins[i], t, state) != nil || pins[i].Unknown
		}
	}
	for i := range pins {
		pins[i].Unknown = m.addPinned(&pins[i]) != nil || pins[i].Unknown
	}
	return pins, nil
}

// measuring tells files by their Ino, which is the same in each snapshot and after a move.
type measuring struct {
	*Guard
	owed map[uint64]bool
}

func (m *measuring) addOwed(p *Pin, t *Table, state *journal.GuardState) error {
	if t.Vanished.IsZero() && t.Base(state) == p.Snapshot {
		p.Behind = true
	}
	if _, err := m.st.Stat(t.Staging()); !store.IsMissing(err) {
		p.Recalling = true
	}
	wanted := map[string]map[string]bool{}
	for _, name := range t.Owed(state)[p.Snapshot] {
		dir := path.Join(t.Root(p.Snapshot), path.Dir(name))
		if wanted[dir] == nil {
			wanted[dir] = map[string]bool{}
		}
		wanted[dir][path.Base(name)] = true
	}
	for dir, names := range wanted {
		infos, err := m.st.List(dir)
		if err != nil {
			return err
		}
		infos = slices.DeleteFunc(infos, func(info fs.FileInfo) bool { return !names[info.Name()] })
		sizes := map[uint64]int64{}
		for _, info := range infos {
			if err := m.addSizes(sizes, dir, info); err != nil {
				return err
			}
		}
		for ino, size := range sizes {
			m.owed[ino], p.Owed = true, p.Owed+size
		}
		if len(infos) > 0 {
			shares, err := m.SharesZone(path.Join(dir, infos[0].Name()))
			if err != nil {
				return err
			}
			p.Zoned = p.Zoned || !shares
		}
	}
	return nil
}

func (m *measuring) addPinned(p *Pin) error {
	hdfs := m.st.(store.Snapshotter)
	paths, err := hdfs.Changes(m.Folder, p.Snapshot, "")
	changed := map[string]bool{}
	for _, name := range paths {
		for ; !changed[name]; name = path.Dir(name) {
			changed[name] = true
		}
	}
	root, left, arrived := hdfs.InSnapshot(m.Folder, p.Snapshot), map[uint64]int64{}, map[uint64]int64{}
	var compare func(rel string) error
	compare = func(rel string) error {
		before, beforeErr := m.list(path.Join(root, rel))
		after, afterErr := m.list(path.Join(m.Folder, rel))
		errs := []error{beforeErr, afterErr}
		for name, was := range before {
			if is := after[name]; is == nil || store.Sys(is).Ino != store.Sys(was).Ino {
				errs = append(errs, m.addSizes(left, path.Join(root, rel), was))
				continue
			}
			delete(after, name)
			// Without the list of changes, every folder is compared.
			if was.IsDir() && (err != nil || changed[path.Join(rel, name)]) {
				errs = append(errs, compare(path.Join(rel, name)))
			}
		}
		for _, is := range after {
			errs = append(errs, m.addSizes(arrived, path.Join(m.Folder, rel), is))
		}
		return errors.Join(errs...)
	}
	failed := compare(".")
	for ino, size := range left {
		if _, moved := arrived[ino]; !moved && !m.owed[ino] {
			p.Pinned += size
		}
	}
	return failed
}

// addSizes adds an entry of a folder, or all the files below it.
func (m *measuring) addSizes(sizes map[uint64]int64, dir string, info fs.FileInfo) error {
	if !info.IsDir() {
		sizes[store.Sys(info).Ino] = info.Size()
		return nil
	}
	dir = path.Join(dir, info.Name())
	infos, err := m.list(dir)
	for _, info := range infos {
		if err == nil {
			err = m.addSizes(sizes, dir, info)
		}
	}
	return err
}

// list counts nothing in a folder that has just gone, or that is private.
func (m *measuring) list(dir string) (map[string]fs.FileInfo, error) {
	infos, err := m.st.List(dir)
	if store.IsMissing(err) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	return byName(infos), err
}
