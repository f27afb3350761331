package fusefs

import (
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// ghostLife is how long a name outlives the last move of the mv that used it.
const ghostLife = 2 * time.Second

type ghostKey struct{ folder, name string }

// ghost is a name that resolves for a moment, unlisted. mv looks at each
// destination after moving to it, and at each source that its shell had listed,
// though the first recall has brought the others back too.
type ghost struct {
	until time.Time
	pid   uint32
	// key and parked say which entry of the trash the name meant.
	key    journal.Key
	parked bool
}

func (ghost) found(name string) found {
	c := found{name: name, kind: phantom, attr: fuse.Attr{Mode: syscall.S_IFDIR | 0o777, Nlink: 1}}
	c.setTime(time.Now())
	return c
}

func (f *fileSystem) ghost(folder *node, name string) (ghost, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.ghosts) == 0 {
		return ghost{}, false
	}
	g, ok := f.ghosts[ghostKey{folder.place(), name}]
	return g, ok
}

// haunt leaves a ghost at a move's destination, and keeps the caller's other ghosts alive.
func (f *fileSystem) haunt(folder *node, name string, caller *fuse.Caller) {
	f.mu.Lock()
	defer f.mu.Unlock()
	until := time.Now().Add(ghostLife)
	for key, g := range f.ghosts {
		if g.pid == caller.Pid && g.key != (journal.Key{}) {
			g.until = until
			f.ghosts[key] = g
		}
	}
	if folder.kind != tableTrash {
		f.ghosts[ghostKey{folder.place(), name}] = ghost{until: until, pid: caller.Pid}
	}
}

// hauntTrash leaves a ghost for each name of before that a change has taken away.
func (f *fileSystem) hauntTrash(trash *node, before *trashPicture, caller *fuse.Caller) {
	after, err := f.trashOf(trash.in, true)
	if err != nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	place, until := trash.place(), time.Now().Add(ghostLife)
	for _, it := range before.Items {
		if now := after.Item(it.Key); now != nil && now.Name == it.Name && (now.Park != nil) == (it.Park != nil) {
			continue
		}
		for _, name := range []string{it.Name, carbon.SegmentName(it.Key.ID)} {
			// What the caller's shell listed is older than what its own moves have made.
			if old, ok := f.ghosts[ghostKey{place, name}]; before.Named(name) == it && (!ok || old.pid != caller.Pid) {
				f.ghosts[ghostKey{place, name}] = ghost{until, caller.Pid, it.Key, it.Park != nil}
			}
		}
	}
}
