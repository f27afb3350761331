package fusefs

import (
	"context"
	"errors"
	"io/fs"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"carbonfs/reaper"
	"carbonfs/snapshot"
)

// errnos has every answer but EIO. EXDEV must never be among them: it would make mv copy and delete.
var errnos = []struct {
	err   error
	errno syscall.Errno
}{
	{errUnreadable, syscall.EIO},
	{snapshot.ErrUnsafe, syscall.EPERM},
	{reaper.ErrBusy, syscall.EBUSY},
	{reaper.ErrExpired, syscall.ETIME},
	{reaper.ErrNotFound, syscall.ENOENT},
	{snapshot.ErrNotTable, syscall.ENOENT},
	{syscall.EROFS, syscall.EROFS},
	{syscall.ESTALE, syscall.ESTALE},
	{syscall.ENOTDIR, syscall.ENOTDIR},
	{syscall.ENAMETOOLONG, syscall.ENAMETOOLONG},
	{syscall.ENOSPC, syscall.ENOSPC},
	{syscall.EMFILE, syscall.ENFILE},
	{fs.ErrNotExist, syscall.ENOENT},
	{fs.ErrPermission, syscall.EACCES},
	{context.Canceled, syscall.EINTR},
}

// errUnreadable keeps the cause of a table's being unreadable from passing for the answer.
var errUnreadable = errors.New("the table is unreadable")

func (f *fileSystem) status(err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	for _, e := range errnos {
		if errors.Is(err, e.err) {
			return fuse.Status(e.errno)
		}
	}
	f.cfg.Log.Error("answering EIO", "error", err)
	return fuse.EIO
}
