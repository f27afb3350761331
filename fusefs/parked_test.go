package fusefs

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
	"carbonfs/store/storetest"
)

// movesWatched calls look before and after each move, one at a time.
type movesWatched struct {
	store.Store
	mu   *sync.Mutex
	look func()
}

func (s movesWatched) Move(from, to string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.look()
	defer s.look()
	return s.Store.Move(from, to)
}

func TestASegmentThatIsBeingParkedIsListedWhole(t *testing.T) {
	eachWayOfNoticing(t, func(t *testing.T, s setup) {
		must(t, storetest.Synthetic{Compactions: 1, DataFiles: 3, Retired: time.Now().Add(-time.Minute)}.Write(s.root))
		if s.unwatched {
			s.Poll = time.Hour // The mount's picture of the table is then from before the recall.
		}
		m := s.mount(t)
		const merged = facts + "/Segment_0.1"
		files, err := filepath.Glob(m.real(merged + "/*"))
		must(t, err)
		for i := range files {
			files[i] = filepath.Base(files[i])
		}
		m.awaitListing(facts, "Segment_0.1")

		// Another process makes the recall, and then the redo.
		st, err := store.Open(s.root, store.Options{})
		must(t, err)
		looks := 0
		st = movesWatched{st, &sync.Mutex{}, func() {
			if looks++; looks == 1 || looks == 2 {
				return // A listing from before the first move would be cached, and hide the fault.
			}
			if got := m.ls(merged); got != strings.Join(files, " ") {
				t.Errorf("look %d: the folder lists %q", looks, got)
			}
			for _, name := range files {
				if _, err := os.ReadFile(m.at(merged + "/" + name)); err != nil {
					t.Errorf("look %d: %v", looks, err)
				}
			}
			if n := m.fs.nodeAt(merged); n != nil {
				m.fs.server.InodeNotify(n.id, 0, 0)
			}
		}}
		w := snapshot.New(st, store.NewLocks(st, store.Options{}), snapshot.Options{Now: time.Now})
		r := reaper.New(w, reaper.Config{Parallel: 1})
		for _, id := range []string{"0", "0.1"} {
			var keys []journal.Key
			keys, err = r.Find(m.real(t0), []string{id})
			must(t, err)
			_, err = r.Recall(t.Context(), reaper.Request{Wait: patience}, m.real(t0), keys, nil)
			must(t, err)
		}
		if looks < 4*len(files) {
			t.Errorf("only %d looks", looks)
		}
	})
}

func (f *fileSystem) nodeAt(name string) *node {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := f.nodes[1]
	for part := range strings.SplitSeq(name, "/") {
		if n = n.children[part]; n == nil {
			break
		}
	}
	return n
}
