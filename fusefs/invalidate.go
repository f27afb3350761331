package fusefs

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"carbonfs/snapshot"
)

const (
	// A polled table that nobody has asked about for this long leaves the kernel's caches instead.
	idleAfter = 2 * time.Minute
	// A reply that was on its way during an invalidation has landed by then.
	replyTime = 200 * time.Millisecond
)

type staleName struct {
	parent uint64
	name   string
}

// queue is an unbounded set of work for one goroutine.
type queue[T comparable] struct {
	mu    sync.Mutex
	items map[T]bool
	ready chan struct{}
}

func newQueue[T comparable]() *queue[T] {
	return &queue[T]{items: map[T]bool{}, ready: make(chan struct{}, 1)}
}

func (q *queue[T]) add(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items[item] = true
	signal(q.ready)
}

// next waits for work, and returns nil once done is closed.
func (q *queue[T]) next(done <-chan struct{}) map[T]bool {
	select {
	case <-done:
		return nil
	case <-q.ready:
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = map[T]bool{}
	return items
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// catchUp drops from the kernel's caches what differs in t, which is nil if
// the table is gone or idle. Listings go at once; names go soon after.
func (f *fileSystem) catchUp(tb *table, t *snapshot.Table) {
	var version uint64
	if t != nil {
		version = t.Version
	}
	tb.catchingUp.Lock()
	defer tb.catchingUp.Unlock()
	f.mu.Lock()
	if tb.version == version {
		f.mu.Unlock()
		return
	}
	first := tb.version == 0
	tb.version = version
	var folders []*node
	var visit func(n *node, rel string)
	visit = func(n *node, rel string) {
		stamp := version
		if t != nil && n.settled && n.kind != past {
			stamp = t.Stamp(rel, n.isDir)
		}
		switch {
		case n.settled && n.stamp == stamp:
		case n.isDir:
			n.stamp, folders = stamp, append(folders, n)
			f.expireLater(n, replyTime)
		case n.settled:
			f.dropName(n)
		}
		for name, c := range n.children {
			if c.kind == inside || c.kind == tableHistory || c.kind == past {
				visit(c, child(rel, name))
			}
		}
	}
	visit(tb.root, ".")
	f.mu.Unlock()
	for _, n := range folders {
		f.server.InodeNotify(n.id, 0, 0)
		if n != tb.root && (t == nil || n.kind == inside && !t.ShowsFolder(n.rel())) {
			f.mu.Lock()
			f.dropName(n)
			f.mu.Unlock()
		}
	}
	if t != nil && t.Unreadable != nil {
		f.cfg.Log.Error("the table answers EIO", "error", t.Unreadable)
	}
	if !first && f.cfg.Reaper != nil {
		f.cfg.Reaper.Wake(tb.dir)
	}
}

// dropName has the kernel look a node up again. The caller holds mu.
func (f *fileSystem) dropName(n *node) {
	if n.settled {
		n.settled = false
		f.staleName.add(staleName{n.parent.id, n.name})
	}
}

func (f *fileSystem) dropNames() {
	for names := f.staleName.next(f.ctx.Done()); names != nil; names = f.staleName.next(f.ctx.Done()) {
		for stale := range names {
			f.renaming.Lock()
			f.server.EntryNotify(stale.parent, stale.name)
			f.renaming.Unlock()
		}
	}
}

// notice takes the watcher's word that a folder has changed, or with "" that any may have.
func (f *fileSystem) notice(dir string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	affected := []map[*table]bool{f.tables[path.Dir(dir)]}
	if dir == "" {
		affected = slices.Collect(maps.Values(f.tables))
	}
	for _, tables := range affected {
		for tb := range tables {
			tb.checked = time.Time{}
			f.changed.add(tb)
		}
	}
}

func (f *fileSystem) followChanges() {
	for tables := f.changed.next(f.ctx.Done()); tables != nil; tables = f.changed.next(f.ctx.Done()) {
		for tb := range tables {
			f.watch(tb)          // Its folder may be a new one.
			_, _ = f.refresh(tb) // Requests report the error.
		}
		time.Sleep(5 * time.Millisecond) // One commit is several events.
	}
}

// poll follows the tables in use that cannot be watched.
func (f *fileSystem) poll() {
	for f.pause(f.brief) {
		var used, idle []*table
		f.mu.Lock()
		for _, tables := range f.tables {
			for tb := range tables {
				switch {
				case tb.watched || tb.idle:
				case time.Since(tb.used) > idleAfter:
					tb.idle, tb.checked, idle = true, time.Time{}, append(idle, tb)
				default:
					used = append(used, tb)
				}
			}
		}
		f.mu.Unlock()
		snapshot.Each(len(used), 8, func(i int) { _, _ = f.refresh(used[i]) }) // Requests report the error.
		for _, tb := range idle {
			f.catchUp(tb, nil)
		}
	}
}

// expire drops the listings that no change to a table's version would.
func (f *fileSystem) expire() {
	for f.pause(min(f.brief/4, replyTime)) {
		var due []uint64
		now := time.Now()
		f.mu.Lock()
		for n, at := range f.expiring {
			if now.After(at) {
				due = append(due, n.id)
				delete(f.expiring, n)
			}
		}
		maps.DeleteFunc(f.lingerings, func(_ lingeringKey, g lingering) bool { return now.After(g.until) })
		maps.DeleteFunc(f.drafts, func(_ *node, d *draft) bool { return now.After(d.until) })
		maps.DeleteFunc(f.lockFiles, func(_ lockFileKey, l *lockFile) bool { return l.open == 0 && now.After(l.until) })
		f.mu.Unlock()
		for _, id := range due {
			f.server.InodeNotify(id, 0, 0)
		}
	}
}

// pause reports whether the mount is still there afterwards.
func (f *fileSystem) pause(d time.Duration) bool {
	select {
	case <-f.ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// prune bounds our memory. The kernel forgets inodes only when it is short of
// memory itself, so it is asked to forget the oldest.
func (f *fileSystem) prune() {
	for {
		select {
		case <-f.ctx.Done():
			return
		case <-f.crowded:
		}
		f.mu.Lock()
		var old []*node
		for _, n := range f.nodes {
			if n.parent != nil && n.open == nil && n.id+uint64(f.cfg.maxNodes/2) < f.lastID {
				old = append(old, n)
			}
		}
		f.mu.Unlock()
		// Children are younger than their parents, and must go first.
		slices.SortFunc(old, func(a, b *node) int { return cmp.Compare(b.id, a.id) })
		for batch := range slices.Chunk(old, 512) {
			ids := make([]uint64, len(batch))
			for i, n := range batch {
				ids[i] = n.id
			}
			if f.server.PruneNotify(ids) != fuse.OK {
				f.pruneByName(batch)
			}
		}
		f.pause(replyTime)
	}
}

// pruneByName is for kernels before 6.18. It spares folders that have children, since a process may be in one.
func (f *fileSystem) pruneByName(nodes []*node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, n := range nodes {
		if len(n.children) == 0 {
			f.staleName.add(staleName{n.parent.id, n.name})
		}
	}
}
