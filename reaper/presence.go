package reaper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

const (
	// holderSuffix ends the name of the file, beside a lease, that says who holds it.
	holderSuffix = ".holder"
	// HDFS shows a dead process's lease as held for up to an hour, so there the holder renews that file.
	renewHolder = 2 * time.Minute
	holderLife  = 10 * time.Minute
)

// Holder is a process that reaps. One from the first release has only its Dirs.
type Holder struct {
	By    string    `json:"by"`
	PID   int       `json:"pid"`
	Since time.Time `json:"since"`
	// Dirs are the tables and folders that it reaps. In the file they are relative to the lease's folder.
	Dirs []string `json:"dirs"`
}

// Covers reports whether the process reaps a table or folder.
func (h Holder) Covers(dir string) bool {
	return slices.ContainsFunc(h.Dirs, func(reaped string) bool { _, inside := store.Within(reaped, dir); return inside })
}

// Holders returns the processes that reap any of dirs, whichever folder they were given as their store.
func (r *Reaper) Holders(dirs []string) ([]Holder, error) {
	var folders []string
	seen := map[string]bool{}
	for _, dir := range dirs {
		for ; !seen[dir]; dir = path.Dir(dir) {
			seen[dir], folders = true, append(folders, dir)
		}
	}
	slices.Sort(folders)
	found, errs := make([][]Holder, len(folders)), make([]error, len(folders))
	snapshot.Each(len(folders), r.cfg.Parallel, func(i int) { found[i], errs[i] = r.holdersIn(folders[i]) })
	return slices.DeleteFunc(slices.Concat(found...), func(h Holder) bool { return !slices.ContainsFunc(dirs, h.Covers) }), errors.Join(errs...)
}

func (r *Reaper) holdersIn(folder string) (holders []Holder, _ error) {
	infos, err := r.st.List(path.Join(folder, journal.Dir))
	if store.IsMissing(err) {
		return nil, nil
	}
	for _, info := range infos {
		if !strings.HasPrefix(info.Name(), leaseName) || strings.Contains(info.Name(), ".") {
			continue
		}
		lease := path.Join(folder, journal.Dir, info.Name())
		if held, err := r.st.Locked(lease); err != nil {
			return nil, err
		} else if !held {
			continue
		}
		var h Holder
		data, written, err := r.st.ReadFile(lease+holderSuffix, journal.MaxPolicyBytes)
		if err == nil && !store.IsLocal(r.st) && r.w.Now().Sub(written.ModTime()) > holderLife {
			continue
		}
		// The lease is the proof. Without the other file we only know less.
		if _ = json.Unmarshal(data, &h); info.Name() == leaseName {
			h.Dirs = []string{"."}
		}
		for i, dir := range h.Dirs {
			h.Dirs[i] = path.Join(folder, dir)
		}
		holders = append(holders, h)
	}
	return holders, err
}

// announce says beside the lease who holds it, until withdraw is called.
func (l *Loop) announce(ctx context.Context) (withdraw func()) {
	r, name := l.r, l.leasePath()+holderSuffix
	h := Holder{By: l.req.By, PID: os.Getpid(), Since: r.w.Now().UTC().Truncate(time.Second)}
	for _, dir := range l.dirs {
		rel, _ := store.Within(r.st.Root(), dir)
		h.Dirs = append(h.Dirs, rel)
	}
	write := func() {
		data, err := json.Marshal(h)
		like, statErr := r.st.Stat(r.st.Root())
		if err = errors.Join(err, statErr); err == nil {
			err = r.commits.WriteFile(name, append(data, '\n'), like)
		}
		if err != nil {
			r.cfg.Log.Warn("`carbonfs status` cannot say where this reaper runs", "error", err)
		}
	}
	write()
	renewing, stop := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for !store.IsLocal(r.st) {
			select {
			case <-renewing.Done():
				return
			case <-time.After(renewHolder):
				write()
			}
		}
	})
	return func() {
		stop()
		renewer.Wait()
		if ctx.Err() != nil { // Otherwise the lease is lost, and the file may be another's.
			_ = r.commits.Remove(name) // It means nothing once the lease is free.
		}
	}
}

// Unable says why the loop can do nothing at all, or is nil.
func (l *Loop) Unable() error {
	if err := l.leaseErr.Load(); err != nil {
		return fmt.Errorf("the lease cannot be taken: %w", *err)
	}
	l.mu.Lock()
	leading := l.lease != nil
	l.mu.Unlock()
	if !leading || !store.IsLocal(l.r.st) {
		return nil
	}
	// A disk can turn read-only under a lease. Trying for that again opens it for writing, and writes nothing.
	lease, err := l.r.st.TryLock(l.leasePath(), nil)
	if err == nil {
		l.r.commits.Unlock(lease)
	}
	if errors.Is(err, syscall.EROFS) {
		return fmt.Errorf("the store's disk is read-only: %w", syscall.EROFS)
	}
	return nil
}
