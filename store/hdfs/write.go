package hdfs

import (
	"errors"
	"io/fs"
	"time"

	gohdfs "github.com/colinmarc/hdfs/v2"
)

// Create implements store.Store.
func (s *Store) Create(name string, data []byte, like fs.FileInfo) error {
	mode := like.Mode().Perm()
	if like.IsDir() {
		mode &= 0o666
	}
	return s.create(name, data, mode, like)
}

func (s *Store) create(name string, data []byte, mode fs.FileMode, like fs.FileInfo) error {
	return s.createWith(name, len(data), mode, like, func(w *gohdfs.FileWriter) error { return writeAndSync(w, data) })
}

// createWith makes a file of size bytes, which write writes and syncs in each attempt.
func (s *Store) createWith(name string, size int, mode fs.FileMode, like fs.FileInfo, write func(*gohdfs.FileWriter) error) error {
	var holder string  // of the last attempt that may have made the file
	var made *fileInfo // if we saw that it did
	failures := 0      // of datanodes
	return s.do("create", name, func(c *client) error {
		if holder != "" {
			if done, err := c.undoCreate(name, holder, made, size); done || err != nil {
				return err
			}
		}
		defaults, err := c.ServerDefaults()
		if err != nil {
			return err
		}
		holder, c.writing = c.Name(), true
		replicas := defaults.Replication
		if failures > 1 {
			// The library cannot turn down a dead datanode, and a small cluster offers
			// it every time. With fewer at first, the namenode makes up the rest.
			replicas = min(replicas, 2)
		}
		w, err := c.CreateFile(name, replicas, defaults.BlockSize, mode)
		if err != nil {
			return err
		}
		if made, err = c.stat(name); err != nil {
			return err
		}
		if err := made.usable(); err != nil && size > 0 {
			return err
		}
		if err := c.giveAway(name, made, like); err != nil {
			return err
		}
		if err := write(w); err != nil {
			failures++
			return err
		}
		if replicas < defaults.Replication {
			if _, err := c.call("setReplication", args{"src": name, "replication": uint32(defaults.Replication)}); err != nil {
				return err
			}
		}
		return s.finish(c, w)
	})
}

// undoCreate deletes the file of an attempt that broke off, unless that attempt got to the end.
func (c *client) undoCreate(name, holder string, made *fileInfo, size int) (done bool, err error) {
	switch held, err := c.holds(name, anyFile, holder); {
	case err != nil:
		return false, err
	case held:
		_, err = c.call("delete", args{"src": name, "recursive": false})
		return false, err
	}
	found, err := c.stat(name)
	if isMissing(err) {
		return false, nil
	}
	return err == nil && made != nil && found.st.Ino == made.st.Ino && found.Size() == int64(size), err
}

func writeAndSync(w *gohdfs.FileWriter, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	_, err := w.Write(data)
	if err == nil {
		err = w.Sync()
	}
	return fromDatanode(err)
}

// finish closes a file, which the namenode allows once a datanode has reported its last block.
func (s *Store) finish(c *client, w *gohdfs.FileWriter) error {
	deadline := time.Now().Add(s.timeout / 3)
	err := w.Close()
	for pause := time.Millisecond; gohdfs.IsErrReplicating(err) && time.Now().Before(deadline); pause = min(2*pause, 200*time.Millisecond) {
		time.Sleep(pause)
		err = w.Close()
	}
	c.writing = err != nil
	return fromDatanode(err)
}

// Append implements store.Store. The library appends to just the replicas that
// the namenode knows of, and gives them no new generation stamp. A replica that
// was left out can then win a recovery, which drops acknowledged bytes.
func (s *Store) Append(name string, _ []byte) error {
	return s.failed("append to", name, errors.ErrUnsupported)
}
