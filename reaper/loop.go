package reaper

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

const (
	// passes bounds the tables that are worked on at once.
	passes = 4
	// settle lets a burst of changes end before a pass looks.
	settle = 100 * time.Millisecond
)

// Loop reaps in the background: when a deadline passes, when a table changes, and on a timer.
type Loop struct {
	r       *Reaper
	req     Request
	dirs    []string
	sweep   time.Duration
	measure bool
	wake    chan struct{}

	mu        sync.Mutex
	lease     store.Lock
	watcher   store.Watcher
	targets   map[string]*target
	nextSweep time.Time
	running   int
	status    Status
}

// target is a table, or a folder that may have deleted tables.
type target struct {
	dir     string
	isTable bool
	// seen is the folder whose change calls for a pass, as the last pass found it.
	seen fs.FileInfo
	// next is when the next pass is due, and rested when one may follow a change.
	next, rested     time.Time
	running, changed bool
	outcome
}

// Status is what a Loop has seen. The usages are there only if it was asked to measure.
type Status struct {
	// Standby is set while another process holds the lease.
	Standby bool
	// LastSweep is when the store was last searched, and LastGoodPass when a sweep last found no table failing.
	LastSweep, LastGoodPass time.Time
	Usages                  []snapshot.Usage
	// Failing has the error of each table or folder whose last pass failed.
	Failing map[string]error
	// LostEarly counts the entries that an engine deleted before our deadline.
	LostEarly int
}

// NewLoop returns a loop over the tables at and below dirs. A Reaper can run one at a time.
func (r *Reaper) NewLoop(by string, dirs []string, sweep time.Duration, measure bool) *Loop {
	// A locked table is tried again later, so that it does not hold up the others.
	req := Request{By: by, Wait: time.Second}
	return &Loop{r: r, req: req, dirs: dirs, sweep: sweep, measure: measure, wake: make(chan struct{}, 1), targets: map[string]*target{}}
}

// Status returns the loop's present state.
func (l *Loop) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	status := l.status
	status.Failing = maps.Clone(l.status.Failing)
	for _, t := range l.targets {
		status.Usages = append(status.Usages, t.usages...)
		if t.failed() {
			if status.Failing == nil {
				status.Failing = map[string]error{}
			}
			status.Failing[l.r.w.Name(t.dir)] = t.err
		}
	}
	return status
}

func (l *Loop) setState(change func(*Status)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.status)
}

// Run reaps whenever it holds the lease, until ctx ends. It returns with every lock given back.
func (l *Loop) Run(ctx context.Context) {
	l.r.loop.Store(l)
	defer l.r.loop.Store(nil)
	for ctx.Err() == nil {
		lease, err := l.awaitLease(ctx)
		if err != nil {
			return
		}
		l.r.cfg.Log.Info("reaping", "store", l.r.st.URL(l.r.st.Root()))
		l.lead(ctx, lease)
		if lease != nil {
			l.r.unlock(lease)
		}
	}
}

func (l *Loop) lead(ctx context.Context, lease store.Lock) {
	watcher, err := l.r.st.Watch(l.notice)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		l.r.cfg.Log.Warn("changes are noticed only by the sweep", "error", err)
	}
	l.mu.Lock()
	l.lease, l.watcher, l.nextSweep = lease, watcher, time.Time{}
	l.mu.Unlock()
	ctx, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	due := make(chan *target)
	for range passes {
		workers.Go(func() {
			for t := range due {
				l.work(ctx, t)
			}
		})
	}
	if err := l.schedule(ctx, due); err != nil {
		l.r.cfg.Log.Warn("the lease may be lost", "error", err)
	}
	stop()
	close(due)
	workers.Wait()
	if watcher != nil {
		_ = watcher.Close() // It has written nothing.
	}
	l.mu.Lock()
	l.lease, l.watcher, l.targets, l.running = nil, nil, map[string]*target{}, 0
	l.mu.Unlock()
}

// schedule hands out passes until ctx ends or the lease is lost.
func (l *Loop) schedule(ctx context.Context, due chan<- *target) error {
	for {
		if err := l.r.checkLease(); err != nil {
			return err
		}
		l.mu.Lock()
		sweep := !l.r.w.Now().Before(l.nextSweep)
		l.mu.Unlock()
		if sweep {
			l.search()
		}
		targets, next := l.takeDue()
		for _, t := range targets {
			select {
			case due <- t:
			case <-ctx.Done():
				return nil
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-l.wake:
			time.Sleep(settle / 4)
		case <-time.After(min(next.Sub(l.r.w.Now()), 5*leasePoll)):
		}
	}
}

func (l *Loop) takeDue() (due []*target, next time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, next := l.r.w.Now(), l.nextSweep
	failing := len(l.status.Failing) > 0
	for _, t := range l.targets {
		switch failing = failing || t.failed(); {
		case t.running:
		case !now.Before(t.next):
			t.running, t.changed, due = true, false, append(due, t)
		case t.next.Before(next):
			next = t.next
		}
	}
	if l.running += len(due); l.running == 0 && !failing {
		l.status.LastGoodPass = l.status.LastSweep
	}
	return due, next
}

// trigger is the folder that changes whenever a target does.
func (t *target) trigger() string {
	if t.isTable {
		return path.Join(t.dir, carbon.MetadataDir)
	}
	return path.Join(t.dir, journal.DeletedDir)
}

// search finds new tables, and those that changed unnoticed. A quiet table costs it one call.
func (l *Loop) search() {
	l.mu.Lock()
	known, watcher := maps.Clone(l.targets), l.watcher
	l.nextSweep = l.r.w.Now().Add(l.sweep)
	l.mu.Unlock()
	found, failing := map[string]*target{}, map[string]error{}
	for _, dir := range l.dirs {
		inventory := l.r.w.Discover(dir, func(dir string) bool { return known[dir] != nil && known[dir].isTable })
		for _, dir := range append(inventory.Folders, dir) {
			found[dir] = &target{dir: dir}
		}
		for _, dir := range inventory.Tables {
			found[dir] = &target{dir: dir, isTable: true}
		}
		if err := errors.Join(inventory.Errors...); err != nil {
			failing[l.r.w.Name(dir)] = err
		}
	}
	targets := slices.Collect(maps.Values(found))
	snapshot.Each(len(targets), l.r.cfg.Parallel, func(i int) {
		t := targets[i]
		t.seen, _ = l.r.st.Stat(t.trigger()) // Without it, a pass finds out why.
		if watcher != nil && (!t.isTable || known[t.dir] == nil) {
			// The sweep covers what cannot be watched.
			if _ = watcher.Add(t.trigger()); !t.isTable {
				_ = watcher.Add(t.dir)
			}
		}
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, err := range failing {
		if old := l.status.Failing[name]; old == nil || old.Error() != err.Error() {
			l.r.cfg.Log.Error("some folders cannot be searched", "error", err)
		}
	}
	l.status.LastSweep, l.status.Failing = l.r.w.Now(), failing
	for dir, t := range found {
		if old := l.targets[dir]; old != nil && (old.isTable == t.isTable || old.running) {
			if found[dir] = old; !sameVersion(old.seen, t.seen) {
				old.seen = t.seen
				l.hasten(old)
			}
		}
	}
	l.targets = found
}

func sameVersion(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return store.Sys(a).Ino == store.Sys(b).Ino && a.ModTime().Equal(b.ModTime())
}

// notice takes the watcher's word that a folder's entries changed.
func (l *Loop) notice(dir string) {
	if table, ok := cutSuffix(dir, carbon.MetadataDir); ok {
		l.touch(table)
	} else if folder, ok := cutSuffix(dir, journal.DeletedDir); ok {
		l.touch(folder)
	} else {
		l.touch("")
	}
}

func cutSuffix(dir, suffix string) (string, bool) {
	if n := len(dir) - len(suffix) - 1; n > 0 && dir[n:] == "/"+suffix {
		return dir[:n], true
	}
	return "", false
}

// touch asks for a pass over a table. Anything else may mean new tables, and asks for a sweep too.
func (l *Loop) touch(dir string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.targets[dir]
	if t != nil {
		l.hasten(t)
	}
	if soon := l.r.w.Now().Add(time.Second); (t == nil || !t.isTable) && soon.Before(l.nextSweep) {
		l.nextSweep = soon
	}
	l.signal()
}

// hasten brings a target's pass forward. The caller holds mu.
func (l *Loop) hasten(t *target) {
	soon := l.r.w.Now().Add(settle)
	if t.changed = true; t.rested.After(soon) {
		soon = t.rested
	}
	if soon.Before(t.next) {
		t.next = soon
	}
}

func (l *Loop) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Loop) work(ctx context.Context, t *target) {
	began := time.Now()
	result := l.visit(ctx, t)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.status.LostEarly += result.lost
	t.outcome, t.running, t.next = result, false, result.again
	// A table that changes all the time gets at most a fifth of a worker.
	t.rested = l.r.w.Now().Add(min(4*time.Since(began), l.sweep))
	if t.changed {
		l.hasten(t)
	}
	if l.running--; errors.Is(result.err, snapshot.ErrNotTable) && l.targets[t.dir] == t {
		delete(l.targets, t.dir)
	}
	l.signal()
}
