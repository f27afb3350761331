package loop

import (
	"cmp"
	"context"
	"sync"
	"time"
)

const (
	// passes bounds the targets that are worked on at once. A pass that has run for
	// slowPass, as one with a backlog does, no longer counts, up to mostPasses in all.
	passes     = 4
	slowPass   = 5 * time.Second
	mostPasses = 64
	// settle lets a burst of changes end before a pass looks.
	settle = 100 * time.Millisecond
	// checkEvery bounds the time between two calls of Work.Check.
	checkEvery = 10 * time.Second
	// A target that stays busy for longer than this counts as failing.
	busyTooLong = 10 * time.Minute
)

// Loop schedules passes. Its methods are safe for concurrent use.
type Loop[M any] struct {
	work            Work[M]
	now             func() time.Time
	sweepEvery      time.Duration
	wake, wakeSweep chan struct{}

	mu      sync.Mutex
	targets map[Target]*state[M]
	// queue has the targets that are due, and running those in a pass, with its start.
	queue     []*state[M]
	running   map[*state[M]]time.Time
	workers   int
	nextSweep time.Time
	status    Status[M]
}

type state[M any] struct {
	Target
	version Version
	// next is when the next pass is due, and rested when one may follow a change.
	next, rested time.Time
	// taken is set from when it is queued until its pass ends. changed is set if it has changed since that began.
	taken, changed bool
	last           Result[M]
	// busySince is when the passes began to find it busy, and busyFor how long ago that was at the last one.
	busySince time.Time
	busyFor   time.Duration
}

func (t *state[M]) failed() bool {
	return t.last.Err != nil && (!t.last.Busy || t.busyFor > busyTooLong)
}

// New returns a loop that does nothing until it is run.
func New[M any](work Work[M], now func() time.Time, sweepEvery time.Duration) *Loop[M] {
	return &Loop[M]{
		work: work, now: now, sweepEvery: sweepEvery, wake: make(chan struct{}, 1), wakeSweep: make(chan struct{}, 1),
		running: map[*state[M]]time.Time{},
	}
}

// Run makes sweeps and passes until ctx ends or Work.Check fails. It returns once all have ended.
func (l *Loop[M]) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var all sync.WaitGroup
	defer func() {
		stop()
		all.Wait()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.targets, l.queue, l.nextSweep = nil, nil, time.Time{}
	}()
	if err := l.work.Check(); err != nil {
		return err
	}
	all.Go(func() { l.sweepOften(ctx) })
	for {
		workers, wait := l.queueDue()
		for range workers {
			all.Go(func() { l.makePasses(ctx) })
		}
		if !pause(ctx, wait, l.wake) {
			return nil
		}
		if err := l.work.Check(); err != nil {
			return err
		}
	}
}

// pause waits until the time is up or it is woken, and reports whether ctx goes on.
func pause(ctx context.Context, wait time.Duration, wake <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-wake:
		time.Sleep(settle / 4) // Wakings come in bursts.
	case <-time.After(wait):
	}
	return ctx.Err() == nil
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// queueDue returns how many workers to start, and how long nothing else is due.
func (l *Loop[M]) queueDue() (workers int, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, wait, failing := l.now(), checkEvery, len(l.status.Unsearched) > 0
	for _, t := range l.targets {
		switch failing = failing || t.failed(); {
		case t.taken:
		case !now.Before(t.next):
			t.taken, l.queue = true, append(l.queue, t)
		default:
			wait = min(wait, t.next.Sub(now))
		}
	}
	if len(l.queue) > 0 {
		wait = min(wait, slowPass)
	} else if len(l.running) == 0 && !failing {
		l.status.LastGoodPass = l.status.LastSweep
	}
	workers = max(0, min(len(l.queue), l.capacity()-l.workers))
	l.workers += workers
	return workers, wait
}

// capacity is how many passes may run now. The caller holds mu.
func (l *Loop[M]) capacity() int {
	slow := 0
	for _, began := range l.running {
		if time.Since(began) >= slowPass {
			slow++
		}
	}
	return min(passes+slow, mostPasses)
}

func (l *Loop[M]) makePasses(ctx context.Context) {
	for t := l.take(ctx); t != nil; t = l.take(ctx) {
		l.finish(t, l.work.Pass(ctx, t.Target, t.last))
	}
}

// take returns the next target of the queue, or nil if the worker is to end.
func (l *Loop[M]) take(ctx context.Context) *state[M] {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 || l.workers > l.capacity() || ctx.Err() != nil {
		l.workers--
		return nil
	}
	t := l.queue[0]
	l.queue, l.running[t], t.changed = l.queue[1:], time.Now(), false
	return t
}

func (l *Loop[M]) finish(t *state[M], result Result[M]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, retry := l.now(), l.sweepEvery
	if !result.Busy {
		t.busySince = time.Time{}
	} else {
		t.busySince = cmp.Or(t.busySince, now)
		t.busyFor = now.Sub(t.busySince)
		retry = min(retry, time.Second+t.busyFor/4)
	}
	t.last, t.taken, t.next = result, false, result.Again
	if result.Err != nil && now.Add(retry).Before(t.next) {
		t.next = now.Add(retry)
	}
	// A table that changes all the time gets at most a fifth of a worker.
	t.rested = now.Add(min(4*time.Since(l.running[t]), l.sweepEvery))
	if delete(l.running, t); t.changed {
		l.hasten(t)
	}
	if result.Gone && l.targets[t.Target] == t {
		delete(l.targets, t.Target)
	}
	signal(l.wake)
}

// hasten brings a target's pass forward. The caller holds mu.
func (l *Loop[M]) hasten(t *state[M]) {
	soon := l.now().Add(settle)
	if t.changed = true; t.rested.After(soon) {
		soon = t.rested
	}
	if soon.Before(t.next) {
		t.next = soon
	}
}

// Touch asks for a pass over a table. Any other folder may mean new tables, and asks for a sweep too.
func (l *Loop[M]) Touch(dir string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, isTable := range []bool{true, false} {
		if t := l.targets[Target{dir, isTable}]; t != nil {
			l.hasten(t)
		}
	}
	if soon := l.now().Add(time.Second); l.targets[Target{dir, true}] == nil && soon.Before(l.nextSweep) {
		l.nextSweep = soon
		signal(l.wakeSweep)
	}
	signal(l.wake)
}

// Status returns the loop's present state.
func (l *Loop[M]) Status() Status[M] {
	l.mu.Lock()
	defer l.mu.Unlock()
	status := l.status
	status.Failing = map[Target]error{}
	for _, t := range l.targets {
		if status.Memos = append(status.Memos, t.last.Memo); t.failed() {
			status.Failing[t.Target] = t.last.Err
		}
	}
	return status
}
