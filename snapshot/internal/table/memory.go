package table

import (
	"path"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
)

// What the caches may hold, in bytes.
const (
	tableBytes  = 96 << 20
	parsedBytes = 20 << 20
)

// Roughly what things take in memory, besides their text. The exported ones are for [Table.Grew]:
// a listed file, a segment's use of a folder, and a key in a map.
const (
	cachedSize = 200
	entrySize  = 450
	FileSize   = 450
	UseSize    = 250
	KeySize    = 100
)

// size is roughly what a table takes in memory, with all that it has worked out so far.
func (c cached) size() int {
	t := c.table
	return 10*cachedSize + len(t.status) + len(t.Entries)*entrySize + 3*t.journalBytes + int(t.bytes.Load())
}

// Grew counts something that the table has worked out, and now keeps.
func (t *Table) Grew(bytes int) {
	if t.bytes.Add(int64(bytes)); t.stored == nil {
		t.w.tables.Reweigh(t.Dir, cached.size)
	}
}

// parsedFiles holds what was made of files, by their identity.
type parsedFiles struct {
	*cache.Weighed[fileVersion, any]
}

func (p parsedFiles) Add(key fileVersion, value any) {
	size := cachedSize + len(key.name)
	switch v := value.(type) {
	case []byte:
		size += len(v)
	case []carbon.Location:
		for _, l := range v {
			size += KeySize + len(l.Dir) + len(l.Merged) + len(l.Files)*KeySize
		}
	case map[string]carbon.DataFile:
		size += 2*cachedSize + len(v)*KeySize
	case *carbon.Schema:
		size += 5 * cachedSize
	}
	p.Put(key, value, size)
}

// forget drops a table that is gone. Its files follow a moment later, together with those of others.
func (w *Warehouse) forget(dir string) {
	freed := w.tables.Remove(dir)
	if freed == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.gone == nil {
		w.gone = map[string]int{}
		time.AfterFunc(time.Second, w.forgetFiles)
	}
	w.gone[dir] = freed
}

func (w *Warehouse) forgetFiles() {
	w.mu.Lock()
	gone := w.gone
	w.gone = nil
	w.mu.Unlock()
	freed := w.parsed.Remove(slices.DeleteFunc(w.parsed.Keys(), func(key fileVersion) bool {
		dir, _, _ := strings.Cut(key.name, "\x00")
		for len(dir) > 1 && gone[dir] == 0 {
			dir = path.Dir(dir)
		}
		return gone[dir] == 0
	})...)
	for _, bytes := range gone {
		freed += bytes
	}
	// A process with nothing left to do would keep that memory for minutes.
	if w.unreturned.Add(int64(freed)) > 2<<20 {
		w.unreturned.Store(0)
		debug.FreeOSMemory()
	}
}
