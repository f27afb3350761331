package store

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"sync"

	"carbonfs/store/zookeeper"
)

// LockSite says where the engines lock one table.
type LockSite struct {
	// Table is the table's folder.
	Table string
	// Path, if set, is carbon.lock.path. The locks are then in its folder TableID.
	Path, TableID string
	// ZooKeeper, if set, lists the servers that hold the locks instead of files.
	ZooKeeper string
}

// Locks takes the engines' locks, wherever they are. It keeps the connections
// that this needs, and is safe for concurrent use.
type Locks struct {
	home Store
	opts Options

	mu      sync.Mutex
	stores  map[string]Store
	keepers map[string]*zookeeper.Locker
}

// NewLocks returns the locks for tables in home. opts opens other file systems.
func NewLocks(home Store, opts Options) *Locks {
	return &Locks{home: home, opts: opts, stores: map[string]Store{}, keepers: map[string]*zookeeper.Locker{}}
}

// Try takes a lock without waiting. A missing lock file is created if create is set.
func (l *Locks) Try(site LockSite, name string, create bool) (Lock, error) {
	if site.ZooKeeper != "" {
		keeper, err := l.keeper(site.ZooKeeper)
		if err != nil {
			return nil, err
		}
		return keeper.TryLock(l.url(site), name)
	}
	lock, err := l.tryFile(site, name, create)
	if err != nil {
		return nil, err
	}
	old, err := l.home.TryLock(oldPlace(site, name), nil)
	switch {
	case IsMissing(err):
		return lock, nil
	case err != nil:
		return nil, errors.Join(err, lock.Close())
	}
	return bothLocks{lock, old}, nil
}

// oldPlace is where releases up to 1.3.1 lock. That lock is taken too, if its file exists.
func oldPlace(site LockSite, name string) string { return path.Join(site.Table, name) }

type bothLocks [2]Lock

func (b bothLocks) Check() error { return errors.Join(b[0].Check(), b[1].Check()) }
func (b bothLocks) Close() error { return errors.Join(b[1].Close(), b[0].Close()) }

func (l *Locks) tryFile(site LockSite, name string, create bool) (Lock, error) {
	st, dir, err := l.folder(site)
	if err != nil {
		return nil, err
	}
	lock, err := st.TryLock(path.Join(dir, name), nil)
	if !create || !errors.Is(err, fs.ErrNotExist) {
		return lock, err
	}
	like, err := st.Stat(path.Join(dir, "tablestatus.lock"))
	if errors.Is(err, fs.ErrNotExist) {
		like, err = makeLockDir(st, dir, site)
	}
	if err != nil {
		return nil, err
	}
	return st.TryLock(path.Join(dir, name), like)
}

// makeLockDir never makes the table's own folder, which may have just been dropped.
func makeLockDir(st Store, dir string, site LockSite) (fs.FileInfo, error) {
	base := site.Table
	if site.Path != "" {
		base = st.Root()
	}
	like, err := st.Stat(base)
	if err != nil {
		return nil, err
	}
	return like, MkdirAll(st, base, dir, like)
}

// Held reports, without locking or writing, whether a lock is known to be held.
func (l *Locks) Held(site LockSite, name string) (bool, error) {
	if site.ZooKeeper != "" {
		keeper, err := l.keeper(site.ZooKeeper)
		if err != nil {
			return false, err
		}
		return keeper.Locked(l.url(site), name)
	}
	st, dir, err := l.folder(site)
	if err != nil {
		return false, err
	}
	if held, err := st.Locked(path.Join(dir, name)); held || err != nil {
		return held, err
	}
	return l.home.Locked(oldPlace(site, name))
}

// url names a table's locks in ZooKeeper. Engines fold carbon.lock.path to lower case.
func (l *Locks) url(site LockSite) string {
	if site.Path != "" {
		return strings.ToLower(site.Path) + "/" + site.TableID
	}
	return l.home.URL(site.Table)
}

func (l *Locks) folder(site LockSite) (Store, string, error) {
	if site.Path == "" {
		return l.home, path.Join(site.Table, "LockFiles"), nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	url := strings.ToLower(site.Path)
	if l.stores[url] == nil {
		st, err := Open(url, l.opts)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, "", fmt.Errorf("the lock path %s (engines fold it to lower case) does not exist; set lock-path to the engines' carbon.lock.path, or create it", url)
		}
		if err != nil {
			return nil, "", err
		}
		l.stores[url] = st
	}
	st := l.stores[url]
	return st, path.Join(st.Root(), site.TableID, "LockFiles"), nil
}

func (l *Locks) keeper(servers string) (*zookeeper.Locker, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keepers[servers] == nil {
		keeper, err := zookeeper.Dial(servers)
		if err != nil {
			return nil, err
		}
		l.keepers[servers] = keeper
	}
	return l.keepers[servers], nil
}

// Close ends the connections, but does not close the home store.
func (l *Locks) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for _, st := range l.stores {
		errs = append(errs, st.Close())
	}
	for _, keeper := range l.keepers {
		errs = append(errs, keeper.Close())
	}
	return errors.Join(errs...)
}
