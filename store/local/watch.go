package local

import (
	"errors"
	"fmt"
	"io"
	"path"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"
)

type watcher = interface {
	io.Closer
	Add(dir string) error
	Remove(dir string) error
}

const zfsMagic = 0x2fc12fc1

// Watch implements store.Store.
func (s *Store) Watch(changed func(dir string)) (watcher, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(s.root, &st); err != nil {
		return nil, failed("statfs", s.root, err)
	}
	switch uint32(st.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC,
		unix.F2FS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfsMagic:
	default:
		return nil, fmt.Errorf("%s may be shared with other hosts: %w", s.root, errors.ErrUnsupported)
	}
	w, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, failed("watch", s.root, err)
	}
	go func() {
		for {
			select {
			case event, ok := <-w.Events:
				if !ok {
					return
				}
				changed(path.Dir(event.Name))
				if event.Has(fsnotify.Remove | fsnotify.Rename) {
					changed(event.Name) // It may be a watched folder itself.
				}
			case _, ok := <-w.Errors:
				if !ok {
					return
				}
				changed("")
			}
		}
	}()
	return w, nil
}
