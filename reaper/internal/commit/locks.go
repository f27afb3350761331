package commit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	mathrand "math/rand/v2"
	"path"
	"slices"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Every set has clean_files.lock, which so keeps two of us apart, and ends
// with tablestatus.lock, which engines wait for most.
var (
	CleanLocks = []string{carbon.CleanFilesLock, carbon.DeleteSegmentLock, carbon.StatusLock}
	RowLocks   = slices.Concat([]string{carbon.MetaLock, carbon.UpdateLock, carbon.CompactionLock}, CleanLocks)
	TableLocks = slices.Concat([]string{carbon.DropTableLock, carbon.StreamingLock}, RowLocks)
)

// Locks are all the locks of one change, perhaps of several tables.
type Locks struct {
	c *Committer
	// waited is how long it took to find them all free.
	waited time.Duration
	// status has each tablestatus.lock, and others has the rest. since is when the first of status was taken.
	others, status []store.Lock
	since          time.Time
	// statusless are the tables that were known to have no tablestatus, as in a restore.
	statusless []string
}

// Lock takes the plans' own locks and the named ones in each plan's table, or none.
// The engines' own orders conflict, so it never waits for one lock while it holds another.
func (c *Committer) Lock(ctx context.Context, wait time.Duration, names []string, plans ...*Plan) (*Locks, error) {
	var held *Locks
	began := time.Now()
	err := retryBusy(ctx, wait, func() error {
		held = &Locks{c: c, waited: time.Since(began)}
		err := held.takeAll(names, plans)
		if err != nil {
			held.Release()
		}
		return err
	})
	return held, err
}

func (h *Locks) takeAll(names []string, plans []*Plan) error {
	for _, p := range plans {
		if p.Table.StatusInfo == nil {
			h.statusless = append(h.statusless, p.Table.Dir)
		}
		for _, name := range p.Locks {
			if err := h.take(p.Survey, name); err != nil {
				return err
			}
		}
	}
	for _, name := range names {
		for _, p := range plans {
			if err := h.take(p.Survey, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// Waited reports whether an engine held a lock for long enough to write files that no metadata shows.
func (h *Locks) Waited() bool { return h.waited > time.Second }

// Reread returns a locked table as it is now, and fails if it must not be changed.
func (h *Locks) Reread(dir string) (*snapshot.Table, error) {
	t, err := h.c.Warehouse.Reread(dir)
	if err == nil && t.Flaw() != nil && slices.Contains(h.statusless, dir) {
		t = h.c.Warehouse.SurveyToRestore(t, snapshot.ForChange).Table
	}
	if err == nil && t.Flaw() != nil {
		return nil, Refuse(snapshot.ErrUnsafe, "%v", t.Flaw())
	}
	return t, err
}

func retryBusy(ctx context.Context, wait time.Duration, try func() error) error {
	giveUp := time.Now().Add(wait)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := try()
		if !errors.Is(err, snapshot.ErrBusy) || !time.Now().Before(giveUp) {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(pause/2+mathrand.N(pause), time.Until(giveUp))):
		}
	}
}

func (h *Locks) take(s *snapshot.Survey, name string) error {
	// A tablestatus.lock of our own making would hide that the engines lock elsewhere.
	lock, err := h.c.Warehouse.Locks.Try(s.Site, name, name != carbon.StatusLock || s.MayCreateLock)
	switch {
	case store.IsBusy(err):
		return Refuse(snapshot.ErrBusy, "%s: an engine or another carbonfs holds %s; try again when it has finished", s.Name, name)
	case name == carbon.StatusLock && s.StatusInfo == nil && errors.Is(err, fs.ErrNotExist):
		return nil // Nothing was ever loaded.
	case err != nil:
		return fmt.Errorf("%s: cannot take %s: %w", s.Name, name, err)
	case name != carbon.StatusLock:
		h.others = append(h.others, lock)
	default:
		if h.status = append(h.status, lock); len(h.status) == 1 {
			h.since = time.Now()
		}
	}
	return nil
}

// Check fails if a lock may have been lost.
func (h *Locks) Check() error {
	for _, lock := range slices.Concat(h.others, h.status) {
		if err := lock.Check(); err != nil {
			return err
		}
	}
	return nil
}

// ReleaseStatus lets engines commit again, while we go on to move files.
func (h *Locks) ReleaseStatus() {
	if len(h.status) > 0 {
		h.c.Unlock(h.status...)
		if h.c.LockHeld != nil {
			h.c.LockHeld(time.Since(h.since))
		}
	}
	h.status = nil
}

// Release gives all the locks back.
func (h *Locks) Release() {
	h.ReleaseStatus()
	h.c.Unlock(h.others...)
	h.others = nil
}

// Unlock gives locks back, and logs a failure.
func (c *Committer) Unlock(locks ...store.Lock) {
	for _, lock := range slices.Backward(locks) {
		if err := lock.Close(); err != nil {
			c.Log.Warn("a lock may stay held until it times out", "error", err)
		}
	}
}

// LockFolder keeps other carbonfs processes from a folder's policy and deleted tables, and from a table's record of versions.
func (c *Committer) LockFolder(ctx context.Context, wait time.Duration, folder string) (lock store.Lock, like fs.FileInfo, err error) {
	if like, err = c.OwnDir(folder); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", c.Warehouse.Name(folder), err)
	}
	if lock, err = c.LockFile(ctx, wait, path.Join(folder, journal.Dir, "lock"), like); errors.Is(err, snapshot.ErrBusy) {
		err = Refuse(snapshot.ErrBusy, "%s: another carbonfs is changing this folder; try again", c.Warehouse.Name(folder))
	}
	return lock, like, err
}

// LockFile takes a lock of carbonfs's own, and makes its file like another if there is none.
func (c *Committer) LockFile(ctx context.Context, wait time.Duration, name string, like fs.FileInfo) (lock store.Lock, err error) {
	err = retryBusy(ctx, wait, func() error {
		if lock, err = c.Store.TryLock(name, like); store.IsBusy(err) {
			return Refuse(snapshot.ErrBusy, "another carbonfs holds %s; try again", name)
		}
		return err
	})
	return lock, err
}
