package storetest

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"carbonfs/store"
)

// change is a change to the entries of a folder that is not yet durable.
type change struct {
	Call
	// lost is what the change removed or replaced, and content its data or its link's target.
	lost    fs.FileInfo
	content []byte
}

func (c *change) names() []string {
	if c.To == "" {
		return []string{c.Name}
	}
	return []string{c.Name, c.To}
}

// write makes a change, unless it is to fail first. victim is the name whose file it destroys.
func (f *Faulty) write(c Call, victim string, data []byte, do func(data []byte) error) error {
	effect, injected := f.enter(c)
	if effect == None || effect == Half && len(data) == 0 {
		return injected
	}
	if effect == Half {
		data = data[:len(data)/2]
	}
	f.writing.Lock()
	defer f.writing.Unlock()
	made := &change{Call: c}
	if err := made.remember(victim); err != nil {
		return err
	}
	if err := do(data); err != nil {
		return cmp.Or(injected, err)
	}
	if c.Op == "Create" || c.Op == "Append" || c.Op == "Mkdir" {
		f.stamp(c.Name)
	}
	if c.Op != "Append" && c.Op != "Sync" {
		for _, name := range made.names() {
			f.stamp(path.Dir(name))
		}
		rebase(f.unsynced, c.Name, c.To)
		f.unsynced = append(f.unsynced, made)
	}
	return injected
}

func (c *change) remember(name string) (err error) {
	if name == "" {
		return nil
	}
	switch c.lost, _ = os.Lstat(name); {
	case c.lost == nil:
	case c.lost.Mode().IsRegular():
		c.content, err = os.ReadFile(name)
	case c.lost.Mode()&fs.ModeSymlink != 0:
		var target string
		target, err = os.Readlink(name)
		c.content = []byte(target)
	}
	return err
}

// rebase keeps the names of changes true when a folder above them moves.
func rebase(changes []*change, from, to string) {
	for _, c := range changes {
		for _, name := range []*string{&c.Name, &c.To} {
			if rest, below := strings.CutPrefix(*name, from+"/"); below && to != "" {
				*name = path.Join(to, rest)
			}
		}
	}
}

func (f *Faulty) stamp(names ...string) {
	for _, name := range names {
		if f.clock != nil {
			_ = f.clock.Stamp(name) // Another goroutine may have removed it.
		}
	}
}

// Create implements store.Store.
func (f *Faulty) Create(name string, data []byte, like fs.FileInfo) error {
	return f.write(Call{Op: "Create", Name: name}, "", data, func(data []byte) error { return f.Store.Create(name, data, like) })
}

// Append implements store.Store.
func (f *Faulty) Append(name string, data []byte) error {
	return f.write(Call{Op: "Append", Name: name}, "", data, func(data []byte) error { return f.Store.Append(name, data) })
}

// Mkdir implements store.Store.
func (f *Faulty) Mkdir(name string, like fs.FileInfo) error {
	return f.write(Call{Op: "Mkdir", Name: name}, "", nil, func([]byte) error { return f.Store.Mkdir(name, like) })
}

// Replace implements store.Store.
func (f *Faulty) Replace(from, to string) error {
	return f.write(Call{"Replace", from, to}, to, nil, func([]byte) error { return f.Store.Replace(from, to) })
}

// Move implements store.Store.
func (f *Faulty) Move(from, to string) error {
	return f.write(Call{"Move", from, to}, "", nil, func([]byte) error { return f.Store.Move(from, to) })
}

// Remove implements store.Store.
func (f *Faulty) Remove(name string) error {
	return f.write(Call{Op: "Remove", Name: name}, name, nil, func([]byte) error { return f.Store.Remove(name) })
}

// RemoveDir implements store.Store.
func (f *Faulty) RemoveDir(name string) error {
	return f.write(Call{Op: "RemoveDir", Name: name}, name, nil, func([]byte) error { return f.Store.RemoveDir(name) })
}

// Sync implements store.Store. A rename is atomic, so syncing either of its folders makes it durable.
func (f *Faulty) Sync(dir string) error {
	return f.write(Call{Op: "Sync", Name: dir}, "", nil, func([]byte) error {
		_, err := f.Store.Stat(dir)
		if err == nil {
			f.persist(func(i int) bool {
				return slices.ContainsFunc(f.unsynced[i].names(), func(name string) bool { return path.Dir(name) == dir })
			})
		}
		return err
	})
}

// persist makes changes durable, with the earlier changes to the same names, on which they rest.
func (f *Faulty) persist(durable func(i int) bool) {
	var left []*change
	settled := map[string]bool{}
	for i, c := range slices.Backward(f.unsynced) {
		if !durable(i) && !settled[c.Name] && !settled[c.To] {
			left = append(left, c)
			continue
		}
		for _, name := range c.names() {
			settled[name] = true
		}
	}
	slices.Reverse(left)
	f.unsynced = left
}

// Unsynced counts the changes that a loss of power could drop.
func (f *Faulty) Unsynced() int {
	f.writing.Lock()
	defer f.writing.Unlock()
	return len(f.unsynced)
}

// SyncAll makes every change durable. Call it before changing the store behind the wrapper's back.
func (f *Faulty) SyncAll() {
	f.writing.Lock()
	defer f.writing.Unlock()
	f.unsynced = nil
}

// PowerLoss drops the changes that are not durable, and then restarts. A disk
// may have written any of them: if survives is not nil, it picks those by
// their place among the Unsynced ones, oldest first.
func (f *Faulty) PowerLoss(survives func(i int) bool) error {
	defer f.Restart()
	f.writing.Lock()
	defer f.writing.Unlock()
	if survives != nil {
		f.persist(survives)
	}
	var errs []error
	for i, c := range slices.Backward(f.unsynced) {
		// A change inside a folder that is durably gone leaves nothing to undo.
		if err := c.undo(); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		if c.To != "" {
			rebase(f.unsynced[:i], c.To, c.Name)
		}
	}
	f.unsynced = nil
	return errors.Join(errs...)
}

func (c *change) undo() (err error) {
	name := cmp.Or(c.To, c.Name)
	switch {
	case c.To != "":
		err = os.Rename(c.To, c.Name)
	case c.lost == nil:
		err = os.RemoveAll(c.Name)
	}
	switch {
	case err != nil || c.lost == nil:
		return err
	case c.lost.Mode()&fs.ModeSymlink != 0:
		return os.Symlink(string(c.content), name)
	case c.lost.IsDir():
		err = os.Mkdir(name, c.lost.Mode().Perm())
	default:
		err = os.WriteFile(name, c.content, c.lost.Mode().Perm())
	}
	if err != nil {
		return err
	}
	_ = os.Chown(name, int(store.Sys(c.lost).Uid), int(store.Sys(c.lost).Gid)) // Only root can, and only root needs to.
	return os.Chtimes(name, c.lost.ModTime(), c.lost.ModTime())
}
