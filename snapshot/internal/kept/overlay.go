package kept

import (
	"io/fs"
	"path"
	"syscall"
	"time"

	"carbonfs/store"
)

// Overlay is a read-only store in which some tables have their lost files back.
// What the store itself has always comes first.
type Overlay struct {
	store.Store
	// lost has, by folder and name, where the guard keeps a file or a folder on the way to one.
	lost map[string]map[string]string
	// missed has the time at which each lost file was found gone.
	missed map[string]time.Time
}

// NewOverlay lays the losses of each table over the folder that is its key.
func NewOverlay(st store.Store, tables map[string]*Table) *Overlay {
	o := &Overlay{Store: st, lost: map[string]map[string]string{}, missed: map[string]time.Time{}}
	for dir, t := range tables {
		for _, loss := range t.Losses {
			from := t.CopyOf(loss)
			for _, file := range loss.Files {
				o.missed[path.Join(dir, file.Path)] = loss.At
				for name := file.Path; name != "."; name = path.Dir(name) {
					o.add(path.Join(dir, name), path.Join(from, name))
				}
			}
		}
	}
	return o
}

func (o *Overlay) add(name, kept string) {
	dir, base := path.Dir(name), path.Base(name)
	if o.lost[dir] == nil {
		o.lost[dir] = map[string]string{}
	}
	o.lost[dir][base] = kept
}

// fallBack tries a name in the store, and then in the guard.
func fallBack[T any](o *Overlay, name string, do func(string) (T, error)) (T, error) {
	result, err := do(name)
	if kept := o.lost[path.Dir(name)][path.Base(name)]; kept != "" && store.IsMissing(err) {
		return do(kept)
	}
	return result, err
}

// Locate returns the name under which the store itself has a file or folder of the overlay.
func (o *Overlay) Locate(name string) (string, error) {
	if !o.Keeps(name) {
		return name, nil
	}
	return fallBack(o, name, func(name string) (string, error) {
		_, err := o.Store.Stat(name)
		return name, err
	})
}

// Keeps reports whether the guard has a file as a lost one.
func (o *Overlay) Keeps(name string) bool { return o.lost[path.Dir(name)][path.Base(name)] != "" }

// Missed returns when a lost file was found gone, and the zero time for any other.
func (o *Overlay) Missed(name string) time.Time { return o.missed[name] }

// Rewrites is always false, since the overlay changes no file's content. Nothing calls it; it stays because it has been released.
func (o *Overlay) Rewrites(string) bool { return false }

// Stat implements store.Store.
func (o *Overlay) Stat(name string) (fs.FileInfo, error) { return fallBack(o, name, o.Store.Stat) }

// Readlink implements store.Store.
func (o *Overlay) Readlink(name string) (string, error) { return fallBack(o, name, o.Store.Readlink) }

// Open implements store.Store.
func (o *Overlay) Open(name string) (store.File, error) { return fallBack(o, name, o.Store.Open) }

// List implements store.Store.
func (o *Overlay) List(dir string) ([]fs.FileInfo, error) {
	infos, err := o.Store.List(dir)
	if o.lost[dir] == nil || err != nil && !store.IsMissing(err) {
		return infos, err
	}
	has, copies := map[string]bool{}, map[string]bool{}
	for _, info := range infos {
		has[info.Name()] = true
	}
	for name, kept := range o.lost[dir] {
		if !has[name] {
			copies[path.Dir(kept)] = true
		}
	}
	for from := range copies {
		kept, err := o.Store.List(from)
		if err != nil && !store.IsMissing(err) {
			return nil, err
		}
		for _, info := range kept {
			if !has[info.Name()] && o.lost[dir][info.Name()] == path.Join(from, info.Name()) {
				infos = append(infos, lostInfo{info})
			}
		}
	}
	return infos, nil
}

// ReadFile implements store.Store.
func (o *Overlay) ReadFile(name string, limit int64) (data []byte, info fs.FileInfo, err error) {
	data, err = fallBack(o, name, func(name string) (data []byte, err error) {
		data, info, err = o.Store.ReadFile(name, limit)
		return data, err
	})
	return data, info, err
}

// lostInfo describes a file that a listing has from the guard.
type lostInfo struct{ fs.FileInfo }

// IsLost reports whether an entry of a listing is one that only the guard has.
func IsLost(info fs.FileInfo) bool {
	_, lost := info.(lostInfo)
	return lost
}

func readOnly(name string) error { return &fs.PathError{Op: "change", Path: name, Err: syscall.EROFS} }

// Create implements store.Store.
func (o *Overlay) Create(name string, _ []byte, _ fs.FileInfo) error { return readOnly(name) }

// Append implements store.Store.
func (o *Overlay) Append(name string, _ []byte) error { return readOnly(name) }

// Mkdir implements store.Store.
func (o *Overlay) Mkdir(name string, _ fs.FileInfo) error { return readOnly(name) }

// Replace implements store.Store.
func (o *Overlay) Replace(from, _ string) error { return readOnly(from) }

// Move implements store.Store.
func (o *Overlay) Move(from, _ string) error { return readOnly(from) }

// Remove implements store.Store.
func (o *Overlay) Remove(name string) error { return readOnly(name) }

// RemoveDir implements store.Store.
func (o *Overlay) RemoveDir(name string) error { return readOnly(name) }

// TryLock implements store.Store.
func (o *Overlay) TryLock(name string, _ fs.FileInfo) (store.Lock, error) { return nil, readOnly(name) }
