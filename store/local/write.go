package local

import (
	"errors"
	"io/fs"
	"syscall"

	"golang.org/x/sys/unix"
)

// imitate gives fd the mode, owner and group of like, as far as we may, and
// reports whether the owner is now the same.
func imitate(fd int, isDir bool, like fs.FileInfo) (sameOwner bool, err error) {
	st := like.Sys().(*syscall.Stat_t)
	sameOwner = unix.Fchown(fd, int(st.Uid), int(st.Gid)) == nil
	if !sameOwner {
		// Without privilege the group can still be kept, if we are in it.
		_ = unix.Fchown(fd, -1, int(st.Gid))
	}
	mode := st.Mode & 0o777
	switch {
	case like.IsDir() && isDir:
		mode = st.Mode & 0o3777
	case like.IsDir():
		mode &= 0o666
	}
	return sameOwner, unix.Fchmod(fd, mode)
}

func writeAndSync(fd int, data []byte) error {
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		data = data[max(n, 0):]
	}
	return unix.Fsync(fd)
}

// Create implements store.Store.
func (s *Store) Create(name string, data []byte, like fs.FileInfo) error {
	fd, err := s.open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return failed("create", name, err)
	}
	defer closeFD(fd)
	if _, err := imitate(fd, false, like); err != nil {
		return failed("chmod", name, err)
	}
	return failed("write", name, writeAndSync(fd, data))
}

// Append implements store.Store.
func (s *Store) Append(name string, data []byte) error {
	fd, info, err := s.openRegular(name, unix.O_WRONLY|unix.O_APPEND)
	if err != nil {
		return failed("append to", name, err)
	}
	defer closeFD(fd)
	if err = writeAndSync(fd, data); err != nil {
		// Readers cope with a torn tail, but on a full disk it wastes the last blocks.
		_ = unix.Ftruncate(fd, info.Size())
	}
	return failed("append to", name, err)
}

// Mkdir implements store.Store.
func (s *Store) Mkdir(name string, like fs.FileInfo) error {
	return failed("mkdir", name, s.inParent(name, func(dir int, base string) error {
		if err := unix.Mkdirat(dir, base, uint32(like.Mode().Perm())|0o700); err != nil {
			return err
		}
		fd, err := unix.Openat(dir, base, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer closeFD(fd)
		_, err = imitate(fd, true, like)
		return err
	}))
}

// Replace implements store.Store.
func (s *Store) Replace(from, to string) error {
	return s.rename(from, to, unix.Renameat)
}

// Move implements store.Store.
func (s *Store) Move(from, to string) error {
	return s.rename(from, to, func(fromDir int, from string, toDir int, to string) error {
		err := unix.Renameat2(fromDir, from, toDir, to, unix.RENAME_NOREPLACE)
		if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOSYS) {
			return err
		}
		// NFS has no such flag.
		var st unix.Stat_t
		if unix.Fstatat(toDir, to, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
			return unix.EEXIST
		}
		return unix.Renameat(fromDir, from, toDir, to)
	})
}

func (s *Store) rename(from, to string, do func(int, string, int, string) error) error {
	return failed("rename "+from+" to", to, s.inParent(from, func(fromDir int, fromBase string) error {
		return s.inParent(to, func(toDir int, toBase string) error {
			return do(fromDir, fromBase, toDir, toBase)
		})
	}))
}

// Remove implements store.Store.
func (s *Store) Remove(name string) error { return s.unlink(name, 0) }

// RemoveDir implements store.Store.
func (s *Store) RemoveDir(name string) error {
	// Linux frees a folder's blocks with its last reference. Without this one it
	// would do so under the parent's lock, and other removals there would wait.
	if fd, err := s.open(name, unix.O_PATH, 0); err == nil {
		defer closeFD(fd)
	}
	return s.unlink(name, unix.AT_REMOVEDIR)
}

func (s *Store) unlink(name string, flags int) error {
	return failed("remove", name, s.inParent(name, func(dir int, base string) error {
		return unix.Unlinkat(dir, base, flags)
	}))
}

// Sync implements store.Store.
func (s *Store) Sync(dir string) error {
	fd, err := s.open(dir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return failed("sync", dir, err)
	}
	defer closeFD(fd)
	return failed("sync", dir, unix.Fsync(fd))
}
