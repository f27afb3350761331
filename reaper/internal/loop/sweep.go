package loop

import "context"

// sweepOften runs by itself, so that no backlog of passes delays a sweep.
func (l *Loop[M]) sweepOften(ctx context.Context) {
	for {
		l.mu.Lock()
		wait := l.nextSweep.Sub(l.now())
		l.mu.Unlock()
		if wait <= 0 {
			l.sweep()
		}
		if !pause(ctx, min(wait, checkEvery), l.wakeSweep) {
			return
		}
	}
}

// sweep finds new targets, and those that changed unnoticed.
func (l *Loop[M]) sweep() {
	l.mu.Lock()
	known := make(map[Target]bool, len(l.targets))
	for target := range l.targets {
		known[target] = true
	}
	l.nextSweep = l.now().Add(l.sweepEvery)
	l.mu.Unlock()

	found, failing := l.work.Sweep(known)

	l.mu.Lock()
	defer l.mu.Unlock()
	targets := make(map[Target]*state[M], len(found))
	for target, version := range found {
		t := l.targets[target]
		if t == nil {
			t = &state[M]{Target: target, version: version}
		}
		if targets[target] = t; t.version != version {
			t.version = version
			l.hasten(t)
		}
	}
	l.targets, l.status.LastSweep, l.status.Unsearched = targets, l.now(), failing
	signal(l.wake)
}
