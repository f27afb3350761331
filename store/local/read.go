package local

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

type file = interface {
	io.ReaderAt
	io.Closer
	Stat() (fs.FileInfo, error)
}

type fileInfo struct {
	name string
	st   syscall.Stat_t
}

// raw lets x/sys fill in the standard library's twin of its own structure.
func (i *fileInfo) raw() *unix.Stat_t { return (*unix.Stat_t)(unsafe.Pointer(&i.st)) }

func (i *fileInfo) Name() string       { return i.name }
func (i *fileInfo) Size() int64        { return i.st.Size }
func (i *fileInfo) ModTime() time.Time { return time.Unix(i.st.Mtim.Unix()) }
func (i *fileInfo) IsDir() bool        { return i.st.Mode&unix.S_IFMT == unix.S_IFDIR }
func (i *fileInfo) Sys() any           { return &i.st }

func (i *fileInfo) Mode() fs.FileMode {
	perm := fs.FileMode(i.st.Mode).Perm()
	switch i.st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return perm
	case unix.S_IFDIR:
		return perm | fs.ModeDir
	case unix.S_IFLNK:
		return perm | fs.ModeSymlink
	}
	return perm | fs.ModeIrregular
}

// Stat implements store.Store.
func (s *Store) Stat(name string) (fs.FileInfo, error) {
	fd, err := s.open(name, unix.O_PATH, 0)
	if err != nil {
		return nil, failed("stat", name, err)
	}
	defer closeFD(fd)
	info := &fileInfo{name: path.Base(name)}
	if err := unix.Fstat(fd, info.raw()); err != nil {
		return nil, failed("stat", name, err)
	}
	return info, nil
}

var direntBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// List implements store.Store.
func (s *Store) List(dir string) ([]fs.FileInfo, error) {
	fd, err := s.open(dir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, failed("list", dir, s.blameLink(dir, err))
	}
	defer closeFD(fd)
	buf := direntBuffers.Get().(*[32 << 10]byte)
	defer direntBuffers.Put(buf)
	names := make([]string, 0, 8)
	for {
		n, err := unix.Getdents(fd, buf[:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return nil, failed("list", dir, err)
		}
		if n == 0 {
			break
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
	infos := make([]fs.FileInfo, 0, len(names))
	for _, name := range names {
		info := &fileInfo{name: name}
		switch err := unix.Fstatat(fd, name, info.raw(), unix.AT_SYMLINK_NOFOLLOW); {
		case err == nil:
			infos = append(infos, info)
		case !errors.Is(err, unix.ENOENT):
			return nil, failed("stat", path.Join(dir, name), err)
		}
	}
	return infos, nil
}

// ListNames is List for a caller that needs only names and types. That spares a look at each entry.
func (s *Store) ListNames(dir string) ([]fs.DirEntry, error) {
	fd, err := s.open(dir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, failed("list", dir, s.blameLink(dir, err))
	}
	folder := os.NewFile(uintptr(fd), dir)
	defer folder.Close() //nolint:errcheck // It was not written.
	entries, err := folder.ReadDir(-1)
	if err != nil {
		return nil, err
	}
	return entries, nil
}

// Readlink implements store.Store.
func (s *Store) Readlink(name string) (target string, err error) {
	err = s.inParent(name, func(dir int, base string) error {
		buf := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(dir, base, buf)
		target = string(buf[:max(n, 0)])
		return err
	})
	return target, failed("readlink", name, err)
}

// openRegular does not wait for the writer of a named pipe, as open(2) would.
func (s *Store) openRegular(name string, flags int) (int, *fileInfo, error) {
	fd, err := s.open(name, flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return -1, nil, err
	}
	info := &fileInfo{name: path.Base(name)}
	switch err = unix.Fstat(fd, info.raw()); {
	case err != nil:
	case info.IsDir():
		err = unix.EISDIR
	case !info.Mode().IsRegular():
		err = unix.EINVAL
	default:
		return fd, info, nil
	}
	closeFD(fd)
	return -1, nil, err
}

// Open implements store.Store.
func (s *Store) Open(name string) (file, error) {
	fd, _, err := s.openRegular(name, unix.O_RDONLY)
	if err != nil {
		return nil, failed("open", name, err)
	}
	// Without O_NONBLOCK the runtime does not try to poll the file.
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0); err != nil {
		closeFD(fd)
		return nil, failed("open", name, err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// ReadFile implements store.Store.
func (s *Store) ReadFile(name string, limit int64) ([]byte, fs.FileInfo, error) {
	fd, info, err := s.openRegular(name, unix.O_RDONLY)
	if err != nil {
		return nil, nil, failed("read", name, err)
	}
	defer closeFD(fd)
	if info.Size() > limit {
		return nil, nil, failed("read", name, unix.EFBIG)
	}
	data := make([]byte, info.Size())
	for done := 0; done < len(data); {
		n, err := unix.Read(fd, data[done:])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, nil, failed("read", name, err)
		case n == 0:
			return data[:done], info, nil
		default:
			done += n
		}
	}
	return data, info, nil
}
