package hdfs

import (
	"errors"
	"io/fs"
	"path"
	"syscall"
	"time"
)

// Mkdir implements store.Store.
func (s *Store) Mkdir(name string, like fs.FileInfo) error {
	asked := false
	return s.do("mkdir", name, func(c *client) error {
		info, err := c.stat(name)
		if isMissing(err) {
			asked = true
			mode := like.Sys().(*syscall.Stat_t).Mode & 0o1777
			if _, err := c.call("mkdirs", args{"src": name, "masked": args{"perm": mode}, "createParent": false}); err != nil {
				return err
			}
			info, err = c.stat(name)
		}
		if err != nil {
			return err
		}
		if !asked || !info.IsDir() {
			return syscall.EEXIST
		}
		return c.giveAway(name, info, like)
	})
}

// giveAway gives what we made the owner and group of like, as far as we may.
func (c *client) giveAway(name string, made *fileInfo, like fs.FileInfo) error {
	model, ok := like.(*fileInfo)
	if !ok {
		return nil
	}
	if made.owner != model.owner {
		if err := explain(c.Chown(name, model.owner, model.group)); !errors.Is(err, syscall.EACCES) {
			return err
		}
	}
	if made.group != model.group {
		// Only the superuser may change an owner, but any member the group.
		if err := explain(c.Chown(name, "", model.group)); !errors.Is(err, syscall.EACCES) {
			return err
		}
	}
	return nil
}

// Replace implements store.Store.
func (s *Store) Replace(from, to string) error { return s.rename(from, to, true) }

// Move implements store.Store.
func (s *Store) Move(from, to string) error { return s.rename(from, to, false) }

func (s *Store) rename(from, to string, overwrite bool) error {
	op := "rename " + from + " to"
	if !isClean(from) {
		return s.failed(op, to, syscall.EINVAL)
	}
	var moving *fileInfo
	return s.do(op, to, func(c *client) error {
		source, err := c.stat(from)
		switch {
		case moving == nil && err == nil:
			moving = source
		case moving == nil, err != nil && !isMissing(err):
			return err
		case err != nil || source.st.Ino != moving.st.Ino:
			return c.arrived(moving, to, fault{syscall.EIO, "the namenode's reply was lost, and the file is now under neither name"})
		}
		if _, err = c.call("rename2", args{"src": from, "dst": to, "overwriteDest": overwrite}); !isFinal(err) || from == to {
			return err
		}
		// An earlier attempt may have been overtaken by our look, and beaten this one.
		if err = c.arrived(moving, to, err); !isFinal(err) || !errors.Is(err, syscall.EIO) {
			return err
		}
		// The namenode has no exception of its own for a file against a folder.
		switch target, statErr := c.stat(to); {
		case statErr != nil:
		case !overwrite:
			return syscall.EEXIST
		case target.IsDir():
			return syscall.EISDIR
		}
		return err
	})
}

// arrived returns nil if the file is now called name, and otherwise if it is not.
func (c *client) arrived(file *fileInfo, name string, otherwise error) error {
	switch found, err := c.stat(name); {
	case err == nil && found.st.Ino == file.st.Ino:
		return nil
	case err != nil && !isFinal(err):
		return err
	}
	return otherwise
}

// Remove implements store.Store.
func (s *Store) Remove(name string) error { return s.remove(name, false) }

// RemoveListed is Remove, in one call, for a file that the caller has listed and whose
// name is never used again. An empty folder of that name would be removed too.
func (s *Store) RemoveListed(name string) error {
	return s.do("remove", name, func(c *client) error {
		reply, err := c.call("delete", args{"src": name, "recursive": false})
		if err != nil {
			return absent(err)
		}
		if reply.get("result").Bool() {
			s.emptying.Add(path.Dir(name), time.Now())
			return nil
		}
		// The namenode does not say why it deleted nothing.
		if _, err = c.stat(name); err == nil {
			err = fault{syscall.EIO, "the namenode did not delete it"}
		}
		return err
	})
}

// RemoveDir implements store.Store.
func (s *Store) RemoveDir(name string) error { return s.remove(name, true) }

// justNow is for how long a deletion inside a folder shows that it is one.
const justNow = time.Second

// remove looks first, since HDFS has one call for files and empty folders alike.
// Having just deleted a file in a folder is as good as a look at it.
func (s *Store) remove(name string, folder bool) error {
	var doomed *fileInfo
	asked := false
	return s.do("remove", name, func(c *client) error {
		if at, _ := s.emptying.Peek(name); folder && !asked && time.Since(at) < justNow {
			asked = true
			s.emptying.Remove(name)
			reply, err := c.call("delete", args{"src": name, "recursive": false})
			if err != nil || reply.get("result").Bool() {
				return err
			}
			asked = false // Nothing was deleted, and a look will say why.
		}
		info, err := c.stat(name)
		switch {
		case asked && isMissing(err), doomed != nil && err == nil && info.st.Ino != doomed.st.Ino:
			return nil
		case err != nil:
			return err
		case info.IsDir() && !folder:
			return syscall.EISDIR
		case !info.IsDir() && folder:
			return syscall.ENOTDIR
		}
		doomed, asked = info, true
		_, err = c.call("delete", args{"src": name, "recursive": false})
		return err
	})
}

// Sync implements store.Store. The namenode syncs each change before it replies.
func (s *Store) Sync(string) error { return nil }
