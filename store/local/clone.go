package local

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"
)

// CloneFile implements store.Linker.
func (s *Store) CloneFile(from, to string, progress func(int64) error) error {
	var st unix.Stat_t
	err := s.inParent(from, func(fromDir int, fromBase string) error {
		return s.inParent(to, func(toDir int, toBase string) error {
			if err := unix.Linkat(fromDir, fromBase, toDir, toBase, 0); err != nil || progress == nil {
				return err
			}
			return unix.Fstatat(toDir, toBase, &st, unix.AT_SYMLINK_NOFOLLOW)
		})
	})
	switch {
	case errors.Is(err, unix.EPERM):
		err = fmt.Errorf("%w; Linux lets only root, a file's owner and those who may write it make a hard link, and some file systems have none; run carbonfs as the engines' account", err)
	case errors.Is(err, unix.EXDEV):
		err = fmt.Errorf("%w; a hard link cannot lead to another file system; set guard=true in a folder on the table's own", err)
	case err == nil && progress != nil:
		return progress(st.Size)
	}
	return failed("link", from, err)
}

// CloneFolder implements store.Linker.
func (s *Store) CloneFolder(from, to string) error {
	const folder = unix.O_RDONLY | unix.O_DIRECTORY
	source, err := s.open(from, folder, 0)
	if err != nil {
		return failed("open", from, s.blameLink(from, err))
	}
	defer closeFD(source)
	like := &fileInfo{}
	if err := unix.Fstat(source, like.raw()); err != nil {
		return failed("stat", from, err)
	}
	like.st.Mode |= 0o700 // Or a read-only folder's clone could not be filled.
	return failed("mkdir", to, s.inParent(to, func(dir int, base string) error {
		if err := unix.Mkdirat(dir, base, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
		clone, err := unix.Openat(dir, base, folder|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer closeFD(clone)
		return imitateFolder(source, clone, like)
	}))
}

func imitateFolder(source, clone int, like fs.FileInfo) error {
	for _, acl := range []string{"system.posix_acl_access", "system.posix_acl_default"} {
		size, err := unix.Fgetxattr(source, acl, nil)
		value := make([]byte, max(size, 0))
		if err == nil {
			size, err = unix.Fgetxattr(source, acl, value)
		}
		switch {
		case err == nil:
			err = unix.Fsetxattr(clone, acl, value[:size], 0)
		case errors.Is(err, unix.ENODATA):
			err = unix.Fremovexattr(clone, acl) // It may have inherited one.
		}
		if err != nil && !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.ENOTSUP) {
			return err
		}
	}
	_, err := imitate(clone, true, like)
	return err
}

// manyFolders is where one sync of the file system gets cheaper than one for each folder.
const manyFolders = 256

// SyncFolders implements store.Linker.
func (s *Store) SyncFolders(dirs []string) error {
	if len(dirs) < manyFolders {
		for _, dir := range dirs {
			if err := s.Sync(dir); err != nil {
				return err
			}
		}
		return nil
	}
	fd, err := s.open(dirs[0], unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return failed("sync", dirs[0], err)
	}
	defer closeFD(fd)
	return failed("sync", dirs[0], unix.Syncfs(fd))
}
