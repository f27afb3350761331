package reaper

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
	cleanLocks = []string{carbon.CleanFilesLock, carbon.DeleteSegmentLock, carbon.StatusLock}
	rowLocks   = slices.Concat([]string{carbon.MetaLock, carbon.UpdateLock, carbon.CompactionLock}, cleanLocks)
	tableLocks = slices.Concat([]string{carbon.DropTableLock, carbon.StreamingLock}, rowLocks)
)

// heldLocks are all the locks of one change, perhaps of several tables.
type heldLocks struct {
	r *Reaper
	// status are the tablestatus locks, held since then.
	others, status []store.Lock
	since          time.Time
}

// lock takes the named locks of every table, or none. The engines' own orders
// conflict, so it never waits for one lock while it holds another.
func (r *Reaper) lock(ctx context.Context, wait time.Duration, names []string, tables ...*snapshot.Survey) (*heldLocks, error) {
	var held *heldLocks
	err := retryBusy(ctx, wait, func() error {
		held = &heldLocks{r: r}
		for _, name := range names {
			for _, s := range tables {
				if err := held.take(s, name); err != nil {
					held.release()
					return err
				}
			}
		}
		return nil
	})
	return held, err
}

func retryBusy(ctx context.Context, wait time.Duration, try func() error) error {
	giveUp := time.Now().Add(wait)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := try()
		if !errors.Is(err, ErrBusy) || !time.Now().Before(giveUp) {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(pause/2+mathrand.N(pause), time.Until(giveUp))):
		}
	}
}

func (h *heldLocks) take(s *snapshot.Survey, name string) error {
	// A tablestatus.lock of our own making would hide that the engines lock elsewhere.
	lock, err := h.r.w.Locks.Try(s.Site, name, name != carbon.StatusLock || s.MayCreateLock)
	switch {
	case store.IsBusy(err):
		return refuse(ErrBusy, "%s: an engine or another carbonfs holds %s; try again when it has finished", s.Name, name)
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

func (h *heldLocks) check() error {
	for _, lock := range slices.Concat(h.others, h.status) {
		if err := lock.Check(); err != nil {
			return err
		}
	}
	return nil
}

// releaseStatus lets engines commit again, while we go on to move files.
func (h *heldLocks) releaseStatus() {
	if len(h.status) > 0 {
		h.r.unlock(h.status...)
		if h.r.cfg.LockHeld != nil {
			h.r.cfg.LockHeld(time.Since(h.since))
		}
	}
	h.status = nil
}

func (h *heldLocks) release() {
	h.releaseStatus()
	h.r.unlock(h.others...)
	h.others = nil
}

func (r *Reaper) unlock(locks ...store.Lock) {
	for _, lock := range slices.Backward(locks) {
		if err := lock.Close(); err != nil {
			r.cfg.Log.Warn("a lock may stay held until it times out", "error", err)
		}
	}
}

// isFree proves that no engine holds a lock at this moment.
func (r *Reaper) isFree(req Request, s *snapshot.Survey, name string, touch bool) (bool, error) {
	if req.DryRun || !touch {
		held, err := r.w.Locks.Held(s.Site, name)
		return !held, err
	}
	lock, err := r.w.Locks.Try(s.Site, name, false)
	switch {
	case store.IsBusy(err):
		return false, nil
	case errors.Is(err, fs.ErrNotExist):
		return true, nil
	case err != nil:
		return false, err
	}
	return true, lock.Close()
}

// ownDir makes a folder's journal.Dir, and returns the folder's FileInfo.
func (r *Reaper) ownDir(folder string) (fs.FileInfo, error) {
	info, err := r.st.Stat(folder)
	if err != nil {
		return nil, err
	}
	return info, store.MkdirAll(r.st, folder, path.Join(folder, journal.Dir), info)
}

// lockFolder keeps other carbonfs processes from a folder's policy and deleted tables.
func (r *Reaper) lockFolder(ctx context.Context, wait time.Duration, folder string) (lock store.Lock, like fs.FileInfo, err error) {
	if like, err = r.ownDir(folder); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", r.w.Name(folder), err)
	}
	err = retryBusy(ctx, wait, func() error {
		lock, err = r.st.TryLock(path.Join(folder, journal.Dir, "lock"), like)
		if store.IsBusy(err) {
			return refuse(ErrBusy, "%s: another carbonfs is changing this folder; try again", r.w.Name(folder))
		}
		return err
	})
	return lock, like, err
}
