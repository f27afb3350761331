// Package store is the one interface through which carbonfs reads, writes and
// locks storage. It knows nothing about tables.
//
// Names are clean, absolute, slash-separated paths on the store's file system.
// They may lie outside Root, because policies, lock files and custom partitions
// do; keeping changes inside a table is the caller's duty. No call follows a
// symbolic link in any part of a name: it fails with ELOOP or ENOTDIR instead.
//
// The interface uses only standard types, so that back ends need not import it.
// Errors match fs.ErrNotExist, fs.ErrExist, fs.ErrPermission or a syscall.Errno.
package store

import (
	"errors"
	"io"
	"io/fs"
	"syscall"
)

// File is open for reading. ReadAt is safe for concurrent use, and sees what
// is appended after the open. On local disk a File is an *os.File.
type File = interface {
	io.ReaderAt
	io.Closer
	Stat() (fs.FileInfo, error)
}

// Lender is a File that can be read without copying from its cache.
type Lender = interface {
	// Lend returns size bytes, or fewer at the end of the file. They must not
	// be changed, nor used after giveBack.
	Lend(size int, offset int64) (pieces [][]byte, giveBack func(), err error)
}

// Lock is a held lock. Closing it gives it back.
type Lock = interface {
	io.Closer
	// Check fails if the lock may have been lost, or its file was replaced.
	Check() error
}

// Watcher reports changes to the entries of the folders added to it.
type Watcher = interface {
	io.Closer
	Add(dir string) error
	Remove(dir string) error
}

// Store is a file system that holds tables. It is safe for concurrent use.
//
// Sys of every fs.FileInfo is a *syscall.Stat_t, whose Ino tells a file from
// one that replaced it. A parameter named like is a FileInfo from the same
// Store: what is created gets its mode, and its owner and group where we may
// set them. A file made like a folder gets only its read and write bits.
// Changes to a folder's entries are durable only after Sync.
type Store interface {
	io.Closer

	// Root is the folder that the user named, with symbolic links resolved.
	Root() string
	// URL spells a name as users and engines do.
	URL(name string) string
	// Space gives the file system's size and free space in bytes.
	Space() (total, free uint64, err error)

	Stat(name string) (fs.FileInfo, error)
	// List returns a folder's entries in no particular order.
	List(dir string) ([]fs.FileInfo, error)
	Readlink(name string) (string, error)
	Open(name string) (File, error)
	// ReadFile returns one whole version of a regular file, and that version's
	// FileInfo. A file of more than limit bytes fails with EFBIG, unread.
	// The bytes are the caller's to keep: the Store never changes them again.
	ReadFile(name string, limit int64) ([]byte, fs.FileInfo, error)

	// Create makes a file that must not exist, and syncs its content.
	// After a failure a short file may remain.
	Create(name string, data []byte, like fs.FileInfo) error
	// Append adds to a file that must exist, and syncs it.
	// After a failure any part of data may have been added. It fails with
	// errors.ErrUnsupported where a failure could also cost earlier bytes.
	Append(name string, data []byte) error
	Mkdir(name string, like fs.FileInfo) error
	// Replace atomically renames a file over another, which need not exist.
	Replace(from, to string) error
	// Move atomically renames a file or folder to a name that must not exist.
	Move(from, to string) error
	// Remove deletes a file or a symbolic link, never a folder.
	Remove(name string) error
	// RemoveDir deletes an empty folder, or fails with ENOTEMPTY.
	RemoveDir(name string) error
	Sync(dir string) error

	// TryLock locks a file the way CarbonData does, without waiting. If like
	// is nil the file must exist; otherwise it is created so that the owner of
	// like can lock it too. IsBusy recognises the error for a lock that is
	// held, be it by this process.
	TryLock(name string, like fs.FileInfo) (Lock, error)
	// Locked reports, without writing or locking, whether a file is known to
	// be locked. A missing file is not. Only TryLock proves a lock free.
	Locked(name string) (bool, error)

	// Watch calls changed with the folder whose entries changed, or with ""
	// when events were lost. It fails with errors.ErrUnsupported where other
	// hosts could make changes unseen.
	Watch(changed func(dir string)) (Watcher, error)
}

// IsBusy reports whether err says that someone else holds a lock.
func IsBusy(err error) bool { return errors.Is(err, syscall.EWOULDBLOCK) }

// IsMissing reports whether err says that a name does not exist.
func IsMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// Sys returns the owner, group and identity of a file.
func Sys(info fs.FileInfo) *syscall.Stat_t {
	if st, ok := info.Sys().(*syscall.Stat_t); ok {
		return st
	}
	return &syscall.Stat_t{}
}
