package fusefs

import (
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"carbonfs/snapshot/carbon"
)

// DROP TABLE takes locks before it unregisters a table, so without lock files
// nothing that is registered through the mount could be unregistered. They can
// be created and opened for writing, but stay empty and exist only in memory.
// The kernel keeps the locks on a mount's files to itself, so none reaches the store.
const (
	maxLockFiles = 4096
	lockFileLife = time.Minute
)

// lockFile is guarded by fileSystem.mu.
type lockFile struct {
	owner fuse.Owner
	// until is when it goes, unless it is open.
	until time.Time
	open  int
}

type lockFileKey struct {
	folder *node
	name   string
}

func (l *lockFile) found(name string) found {
	c := found{name: name, kind: lockInMemory, attr: fuse.Attr{Nlink: 1, Owner: l.owner}}
	c.setTime(l.until.Add(-lockFileLife))
	return c.as(syscall.S_IFREG|0o666, 0)
}

// isTableFolder reports whether n is the named folder of a table, or of one of its versions.
func (n *node) isTableFolder(name string) bool {
	return n.isDir && (n.kind == inside && n.rel() == name || n.kind == past && n.detail.rel == name)
}

func isLockFile(folder *node, name string) bool {
	return strings.HasSuffix(name, ".lock") && folder.isTableFolder(carbon.LockDir)
}

// isLockFile is also true of a lock file that the store has.
func (n *node) isLockFile() bool { return !n.isDir && n.parent != nil && isLockFile(n.parent, n.name) }

func (f *fileSystem) createLockFile(folder *node, name string, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	key := lockFileKey{folder, name}
	f.mu.Lock()
	if f.lockFiles[key] == nil {
		if len(f.lockFiles) >= maxLockFiles {
			f.mu.Unlock()
			return fuse.Status(syscall.ENOSPC)
		}
		f.lockFiles[key] = &lockFile{owner: in.Owner, until: time.Now().Add(lockFileLife)}
	}
	c := f.lockFiles[key].found(name)
	n := f.link(folder, &c, folder.in, 0, &out.EntryOut)
	f.mu.Unlock()
	out.Fh, out.OpenFlags = f.addHandle(f.openLockFile(n)), fuse.FOPEN_DIRECT_IO
	return fuse.OK
}

// openLockFile never opens the store's own file, if there is one.
func (f *fileSystem) openLockFile(n *node) *handle {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := &handle{node: n, lockFile: f.lockFiles[lockFileKey{n.parent, n.name}]}
	if h.lockFile != nil {
		h.lockFile.open++
	}
	return h
}

// close is for a lock file that may be nil. The caller holds mu.
func (l *lockFile) close() {
	if l != nil {
		l.open, l.until = l.open-1, time.Now().Add(lockFileLife)
	}
}

// findInMemory finds a lock file or a schema's draft.
func (f *fileSystem) findInMemory(parent *node, name string) (found, bool) {
	if !strings.HasSuffix(name, ".lock") {
		return f.findDraft(parent, name)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if l := f.lockFiles[lockFileKey{parent, name}]; l != nil {
		return l.found(name), true
	}
	return found{}, false
}
