package hdfs

import (
	"slices"
	"sync"
	"time"
)

const (
	maxIdle = 32
	// idleTime is short because each client calls its namenode every second, and
	// each stream ties up a thread of its datanode.
	idleTime = 5 * time.Second
)

// idle keeps connections between uses, the last used last.
type idle[T interface{ close() }] struct {
	mu     sync.Mutex
	items  []idleItem[T]
	isShut bool
}

type idleItem[T any] struct {
	value T
	since time.Time
}

// take removes and returns the last used of the items that fit.
func (p *idle[T]) take(fits func(T) bool) (value T, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, item := range slices.Backward(p.items) {
		if fits(item.value) {
			p.items = slices.Delete(p.items, i, i+1)
			return item.value, true
		}
	}
	return value, false
}

func (p *idle[T]) put(value T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.items = append(p.items, idleItem[T]{value, time.Now()})
	if p.isShut || len(p.items) > maxIdle {
		p.closeOldest()
	}
}

func (p *idle[T]) closeOldest() {
	p.items[0].value.close()
	p.items = slices.Delete(p.items, 0, 1)
}

func (p *idle[T]) closeOlder(than time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.items) > 0 && time.Since(p.items[0].since) >= than {
		p.closeOldest()
	}
}

func (p *idle[T]) shut() {
	p.mu.Lock()
	p.isShut = true
	p.mu.Unlock()
	p.closeOlder(0)
}

func (s *Store) closeUnused() {
	for sleep(s.ctx, idleTime/2) {
		s.streams.closeOlder(idleTime)
		s.clients.closeOlder(idleTime)
	}
}
