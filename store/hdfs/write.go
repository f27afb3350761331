package hdfs

import (
	"bytes"
	"errors"
	"io/fs"
	"syscall"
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
	var holder string  // of the last attempt that may have made the file
	var made *fileInfo // if we saw that it did
	failures := 0      // of datanodes
	return s.do("create", name, func(c *client) error {
		if holder != "" {
			if done, err := c.undoCreate(name, holder, made, len(data)); done || err != nil {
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
		if err := made.usable(); err != nil && len(data) > 0 {
			return err
		}
		if err := c.giveAway(name, made, like); err != nil {
			return err
		}
		if err := writeAndSync(w, data); err != nil {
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

// Append implements store.Store. It waits for another writer, be it a dead one
// whose lease has yet to lapse, and never takes the lease away.
func (s *Store) Append(name string, data []byte) error {
	a := &appending{store: s, name: name, data: data}
	return s.do("append to", name, a.attempt)
}

// appending is what the attempts at one Append know of each other.
type appending struct {
	store *Store
	name  string
	data  []byte

	holder string    // may have been left with the lease
	asked  time.Time // when the namenode was last asked to end that lease
	before *fileInfo // the file before bytes were sent, once any may have been
}

// recoverAgain is how long the namenode gets to close a file before it is asked
// again. It may have given the job to a dead datanode, and would wait for the
// lease's hard limit. On old releases, asking too soon aborts a recovery under way.
const recoverAgain = 10 * time.Second

func (a *appending) attempt(c *client) error {
	if a.holder != "" && time.Since(a.asked) > recoverAgain {
		if err := c.dropLease(a.name, a.holder); err != nil {
			return err
		}
		a.asked = time.Now()
	}
	if a.before != nil {
		if done, err := a.outcome(c); done || err != nil {
			return err
		}
		a.before = nil
	}
	info, err := c.stat(a.name)
	if err == nil {
		err = info.usable()
	}
	if err != nil || len(a.data) == 0 {
		return err
	}
	c.writing = true
	w, err := c.Append(a.name)
	if err = explain(err); isFinal(err) && errors.Is(err, syscall.EWOULDBLOCK) {
		return notYet{err.Error()}
	}
	if a.holder, a.asked = c.Name(), (time.Time{}); err != nil {
		return err
	}
	a.before = info
	if err := writeAndSync(w, a.data); err != nil {
		return err
	}
	return a.store.finish(c, w)
}

// outcome tells whether an attempt that broke off added everything or nothing.
func (a *appending) outcome(c *client) (done bool, err error) {
	switch closed, err := c.isClosed(a.name); {
	case err != nil:
		return false, err
	case !closed:
		return false, notYet{"the namenode has not closed the file after a write broke off"}
	}
	info, err := c.stat(a.name)
	if err != nil {
		return false, err
	}
	switch added := info.Size() - a.before.Size(); {
	case info.st.Ino != a.before.st.Ino:
	case added == 0:
		return false, nil
	case added >= int64(len(a.data)):
		if landed, err := a.landed(c, info); landed || err != nil {
			return err == nil, err
		}
	}
	return false, fault{syscall.EIO, "the write broke off, and some of it may have been added"}
}

// landed tells our bytes from those that another writer added once the file was closed.
func (a *appending) landed(c *client, info *fileInfo) (bool, error) {
	st, err := a.store.openStream(c, sourceOf(a.name, info))
	if err != nil {
		return false, err
	}
	defer st.reader.Close() //nolint:errcheck // It only closes a socket.
	found := make([]byte, len(a.data))
	err = st.readAt(found, a.before.Size())
	return bytes.Equal(found, a.data), err
}

// dropLease has the namenode close a file, if holder, one of ours, has it open.
func (c *client) dropLease(name, holder string) error {
	if held, err := c.holds(name, anyFile, holder); !held {
		return err
	}
	blocks, err := c.locate(name)
	if err != nil {
		return err
	}
	// A namenode that has just started would recover the last block as empty.
	if last := blocks.part("lastBlock"); last.IsValid() && last.get("locs").List().Len() == 0 {
		return notYet{"no datanode has reported the file's last block"}
	}
	_, err = c.call("recoverLease", args{"src": name, "clientName": holder})
	return err
}
