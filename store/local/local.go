// Package local is the store on a locally mounted file system. It follows no
// symbolic link, so that none can lead a change out of a table.
package local

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Store implements store.Store.
type Store struct {
	root string
	// walk is set once the kernel turns out to lack openat2 (before Linux 5.6).
	walk atomic.Bool
}

// Open opens the store in the folder dir.
func Open(dir string) (*Store, error) {
	root, err := filepath.Abs(dir)
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	s := &Store{root: root}
	var info fs.FileInfo
	if err == nil {
		info, err = s.Stat(root)
	}
	switch {
	case dir == "" || errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("store %s: %w; give the folder of a warehouse, a database or a table", dir, fs.ErrNotExist)
	case err != nil:
		return nil, fmt.Errorf("store %s: %w; check the path and your access to it", dir, err)
	case !info.IsDir():
		return nil, fmt.Errorf("store %s: %w; give the folder of a warehouse, a database or a table", dir, unix.ENOTDIR)
	}
	return s, nil
}

// Root implements store.Store.
func (s *Store) Root() string { return s.root }

// URL implements store.Store.
func (s *Store) URL(name string) string { return name }

// Close implements store.Store.
func (s *Store) Close() error { return nil }

// Space implements store.Store.
func (s *Store) Space() (total, free uint64, err error) {
	total, _, free, err = s.Capacity()
	return total, free, err
}

// Capacity is Space with the bytes in use. Reserved blocks are neither used nor free.
func (s *Store) Capacity() (total, used, free uint64, err error) {
	var st unix.Statfs_t
	if err := unix.Statfs(s.root, &st); err != nil {
		return 0, 0, 0, failed("statfs", s.root, err)
	}
	block := uint64(st.Frsize)
	return st.Blocks * block, (st.Blocks - st.Bfree) * block, st.Bavail * block, nil
}

// open opens name without following a symbolic link in any of its parts.
func (s *Store) open(name string, flags int, mode uint32) (int, error) {
	if !path.IsAbs(name) || path.Clean(name) != name {
		return -1, unix.EINVAL
	}
	flags |= unix.O_CLOEXEC | unix.O_NOFOLLOW
	for !s.walk.Load() {
		how := unix.OpenHow{Flags: uint64(flags), Mode: uint64(mode), Resolve: unix.RESOLVE_NO_SYMLINKS}
		fd, err := unix.Openat2(unix.AT_FDCWD, name, &how)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.ENOSYS):
			s.walk.Store(true)
		default:
			return fd, err
		}
	}
	return openByWalking(name, flags, mode)
}

func openByWalking(name string, flags int, mode uint32) (int, error) {
	const folder = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	if name == "/" {
		return unix.Open(name, flags, mode)
	}
	dir, err := unix.Open("/", folder, 0)
	if err != nil {
		return -1, err
	}
	parts := strings.Split(name[1:], "/")
	for _, part := range parts[:len(parts)-1] {
		next, err := unix.Openat(dir, part, folder, 0)
		closeFD(dir)
		if err != nil {
			return -1, err
		}
		dir = next
		var st unix.Stat_t
		if unix.Fstat(dir, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFLNK {
			closeFD(dir)
			return -1, unix.ELOOP
		}
	}
	defer closeFD(dir)
	return unix.Openat(dir, parts[len(parts)-1], flags, mode)
}

// inParent runs do on the last part of name, in its open folder.
func (s *Store) inParent(name string, do func(dir int, base string) error) error {
	if path.Clean(name) != name {
		return unix.EINVAL
	}
	dir, err := s.open(path.Dir(name), unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer closeFD(dir)
	return s.blameLink(path.Dir(name), do(dir, path.Base(name)))
}

// blameLink turns ENOTDIR into ELOOP if dir is a symbolic link, since callers
// take ENOTDIR to mean that nothing is there.
func (s *Store) blameLink(dir string, err error) error {
	if errors.Is(err, unix.ENOTDIR) {
		if info, statErr := s.Stat(dir); statErr == nil && info.Mode()&fs.ModeSymlink != 0 {
			return unix.ELOOP
		}
	}
	return err
}

// closeFD is for descriptors that were not written to, or were synced.
func closeFD(fd int) { _ = unix.Close(fd) }

func failed(op, name string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ELOOP):
		err = linkError{}
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

type linkError struct{}

func (linkError) Error() string { return "the path has a symbolic link, which carbonfs never follows" }
func (linkError) Unwrap() error { return unix.ELOOP }
