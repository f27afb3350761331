package reaper

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"carbonfs/reaper/internal/guard"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// leasePoll is how often a standby tries for the lease, and the holder checks it.
const leasePoll = 2 * time.Second

const leaseName = "lease"

// leasePath differs for each choice of tables, so that no loop stands by for one that skips its tables.
func (l *Loop) leasePath() string {
	root, name := l.r.st.Root(), leaseName
	if !slices.Contains(l.dirs, root) {
		var names []string
		for _, dir := range slices.Sorted(slices.Values(l.dirs)) {
			names = append(names, l.r.w.Name(dir))
		}
		name = fmt.Sprintf("%s-%08x", leaseName, crc32.ChecksumIEEE([]byte(strings.Join(names, "\x00"))))
	}
	return path.Join(root, journal.Dir, name)
}

// awaitLease returns once this process may reap. The lease only saves work, as
// two reapers at once are harmless, so it is nil if none can be written.
func (l *Loop) awaitLease(ctx context.Context) (store.Lock, error) {
	log, said := l.r.cfg.Log, ""
	for {
		lease, err := l.r.st.TryLock(l.leasePath(), nil)
		if errors.Is(err, fs.ErrNotExist) {
			var like fs.FileInfo
			if like, err = l.r.commits.OwnDir(l.r.st.Root()); err == nil {
				lease, err = l.r.st.TryLock(l.leasePath(), like)
			}
		}
		l.standby.Store(store.IsBusy(err))
		unwritable := errors.Is(err, fs.ErrPermission) || guard.IsFull(err)
		if err == nil || unwritable || store.IsBusy(err) {
			l.leaseErr.Store(nil)
		} else {
			l.leaseErr.Store(&err)
		}
		switch {
		case err == nil:
			return lease, nil
		case unwritable:
			log.Warn("no lease can be written, so other hosts may do the same work", "error", err)
			return nil, nil
		case store.IsBusy(err) && said != "busy":
			said = "busy"
			log.Info("standing by, as another carbonfs holds the lease")
		case !store.IsBusy(err) && said != "failed":
			said = "failed"
			log.Error("cannot take the lease", "error", err)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(leasePoll):
		}
	}
}

// checkLease fails if a loop runs, and may have lost its lease.
func (r *Reaper) checkLease() error {
	l := r.loop.Load()
	if l == nil {
		return nil
	}
	l.mu.Lock()
	lease := l.lease
	l.mu.Unlock()
	if lease == nil {
		return nil
	}
	return lease.Check()
}
