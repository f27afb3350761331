package hdfs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	// renewEvery is well within the minute after which others may take a lease.
	renewEvery = 10 * time.Second
	// appendToNewBlock leaves a lock file's content, if it has any, untouched.
	appendToNewBlock uint32 = 0x02 | 0x20
	// anyFile in place of a file's id means whichever file has the name.
	anyFile uint64 = 0
)

type lock = interface {
	io.Closer
	Check() error
}

// heldLock is the lease on a file that is open for appending.
//
// HDFS has one lease for each client name. Each lock has a name of its own, not
// that of a connection: it outlives failovers, no other call holds up its
// renewal, and it lapses as soon as nobody means to hold it.
type heldLock struct {
	store        *Store
	name, holder string
	id           uint64
	close        func() error
}

// TryLock implements store.Store.
func (s *Store) TryLock(name string, like fs.FileInfo) (lock, error) {
	host, _ := os.Hostname() // It only helps people who read the namenode's messages.
	l := &heldLock{store: s, name: name, holder: fmt.Sprintf("carbonfs_%s_%d_%s", host, os.Getpid(), rand.Text()[:16])}
	err := l.take()
	if errors.Is(err, syscall.ENOENT) && like != nil {
		// Like the engine's own lock files, it is open to every account.
		if err = s.create(name, nil, 0o666, like); err == nil || errors.Is(err, syscall.EEXIST) {
			err = l.take()
		}
	}
	if err != nil {
		return nil, err
	}
	renewing, stop := context.WithCancel(s.ctx)
	go func() {
		for sleep(renewing, renewEvery) {
			_ = s.do("renew the lock", name, l.renew) // Check tells whether it mattered.
		}
	}()
	l.close = sync.OnceValue(func() error {
		stop()
		s.locks.Delete(l)
		err := s.do("unlock", name, l.release)
		if err != nil {
			go l.releaseLater()
		}
		return err
	})
	s.locks.Store(l, nil)
	return l, nil
}

func (l *heldLock) take() error {
	unsure := false
	err := l.store.do("lock", l.name, func(c *client) error {
		if unsure {
			if taken, err := l.adopt(c); taken || err != nil {
				return err
			}
		}
		reply, err := c.call("append", args{"src": l.name, "clientName": l.holder, "flag": appendToNewBlock})
		if err == nil {
			l.id = reply.part("stat").get("fileId").Uint()
		}
		unsure = unsure || !isFinal(err)
		return err
	})
	if err != nil && unsure {
		orphan := *l
		go orphan.releaseLater()
	}
	return err
}

// adopt finds out whether an attempt whose reply was lost took the lease.
func (l *heldLock) adopt(c *client) (taken bool, err error) {
	info, err := c.stat(l.name)
	if err != nil {
		return false, err
	}
	if taken, err = c.holds(l.name, info.st.Ino, l.holder); taken {
		l.id = info.st.Ino
	}
	return taken, err
}

func (l *heldLock) renew(c *client) error {
	_, err := c.call("renewLease", args{"clientName": l.holder})
	return err
}

// release names the file by its id, so it works after a move. The namenode
// refuses it if the lease has gone to someone else.
func (l *heldLock) release(c *client) error {
	reply, err := c.call("complete", args{"src": l.name, "clientName": l.holder, "fileId": l.id})
	switch {
	case isNotHeld(err):
		return nil
	case err == nil && !reply.get("result").Bool():
		return notYet{"the namenode will not close the file yet"}
	}
	return err
}

// releaseLater spares engines a wait: a namenode that comes back gives every lease a new minute.
func (l *heldLock) releaseLater() {
	for giveUp := time.Now().Add(time.Hour); time.Now().Before(giveUp) && sleep(l.store.ctx, 2*outagePause); {
		if err := l.store.try(l.store.active.Load(), l.release); err == nil || isFinal(err) {
			return
		}
	}
}

func (l *heldLock) Close() error { return l.close() }

// Check asks the namenode. After it, nobody can take the lease for a minute, short of force.
func (l *heldLock) Check() error {
	err := l.store.do("check", l.name, func(c *client) error {
		if err := l.renew(c); err != nil {
			return err
		}
		switch held, err := c.holds(l.name, l.id, l.holder); {
		case err != nil:
			return err
		case !held:
			return fault{syscall.ENOLCK, "its lease is no longer ours"}
		}
		info, err := c.stat(l.name)
		if err == nil && info.st.Ino != l.id {
			return fault{syscall.ENOLCK, "it was replaced while we held it"}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("the lock may be lost: %w", err)
	}
	return nil
}

// holds uses fsync, which changes nothing, and which only the lease's holder may call.
func (c *client) holds(name string, id uint64, holder string) (bool, error) {
	_, err := c.call("fsync", args{"src": name, "client": holder, "fileId": id})
	if isNotHeld(err) {
		return false, nil
	}
	return err == nil, err
}

func isNotHeld(err error) bool { return isMissing(err) || errors.Is(err, syscall.ENOLCK) }

// Locked implements store.Store. A dead holder's file counts as locked until
// someone tries for it, or the namenode's hard limit on leases passes.
func (s *Store) Locked(name string) (locked bool, err error) {
	err = s.do("test the lock", name, func(c *client) error {
		reply, err := c.call("isFileClosed", args{"src": name})
		if locked = err == nil && !reply.get("result").Bool(); isMissing(err) {
			return nil
		}
		return err
	})
	return locked, err
}
