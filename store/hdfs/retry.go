package hdfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"syscall"
	"time"
)

const (
	// maxClientAge is far below the life of the encryption key that a client
	// fetches once and never again.
	maxClientAge = 10 * time.Minute
	// outagePause is how long calls fail at once after one found no namenode.
	outagePause = time.Second
)

// outage records a call that found no namenode. Those that follow do not each
// wait out the timeout, or a command that makes many would seem to hang.
type outage struct {
	at  time.Time
	err error
}

// do runs attempt until it succeeds, fails for good or runs out of time.
func (s *Store) do(op, name string, attempt func(*client) error) error {
	var err error = syscall.EINVAL
	if isClean(name) {
		err = s.doWithin(s.timeout, attempt)
	}
	return s.failed(op, name, err)
}

func isClean(name string) bool { return path.IsAbs(name) && path.Clean(name) == name }

func (s *Store) failed(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: s.URL(name), Err: err}
}

func (s *Store) doWithin(limit time.Duration, attempt func(*client) error) error {
	if last := s.outage.Load(); last != nil {
		switch since := time.Since(last.at); {
		case since < outagePause:
			return last.err
		case since < outagePause+s.timeout:
			limit = 0
		}
	}
	deadline := time.Now().Add(limit)
	for tries, pause := 1, 5*time.Millisecond; s.ctx.Err() == nil; tries++ {
		epoch := s.active.Load()
		err := s.try(epoch, attempt)
		if err == nil || isFinal(err) {
			if s.outage.Load() != nil {
				s.outage.Store(nil)
			}
			return err
		}
		var wait notYet
		answered := errors.As(err, &wait)
		if !answered {
			// Retires every connection to this namenode, and turns to the next.
			s.active.CompareAndSwap(epoch, epoch+1)
		}
		if !answered && tries < len(s.namenodes) {
			continue
		}
		if left := time.Until(deadline); left > 0 {
			sleep(s.ctx, min(pause, left))
			pause = min(2*pause, 500*time.Millisecond)
			continue
		}
		if answered {
			s.outage.Store(nil)
			return fault{syscall.EIO, wait.Error()}
		}
		err = fault{syscall.EIO, fmt.Sprintf("cannot reach HDFS at %s: %v", s.namenode(epoch), err)}
		s.outage.Store(&outage{time.Now(), err})
		return err
	}
	return fs.ErrClosed
}

func (s *Store) try(epoch uint64, attempt func(*client) error) (err error) {
	c, ok := s.clients.take(func(c *client) bool { return c.epoch == epoch })
	if !ok {
		if c, err = s.connect(epoch); err != nil {
			// Not wrapped: a missing ticket cache must not pass for a missing file.
			return errors.New(err.Error())
		}
	}
	err = explain(attempt(c))
	switch {
	case c.kept:
	case err == nil || isFinal(err):
		s.reuse(c)
	default:
		c.close()
	}
	return err
}

func (s *Store) reuse(c *client) {
	if c.kept = false; c.writing || time.Since(c.born) > maxClientAge {
		c.close()
		return
	}
	s.clients.put(c)
}

// sleep reports whether ctx outlasted d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
