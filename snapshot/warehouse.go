package snapshot

import (
	"errors"
	"hash/maphash"
	"io/fs"
	"path"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

const (
	cachedTables = 20_000
	// cachedEntries bounds the tablestatus entries of all cached tables together.
	cachedEntries = 100_000
	cachedFiles   = 100_000
	// A file changed this recently could change again without its times showing it.
	racyWindow = time.Second
	// parallelReads hides the latency of a remote store.
	parallelReads = 8
)

// ErrNotTable is the error for a folder that is not, or is no longer, a table.
var ErrNotTable = errors.New("not a CarbonData table")

// Options are one process's settings. Policy files have the rest.
type Options struct {
	Now func() time.Time
	// Flags can lengthen what policy files set.
	Flags journal.Policy
	// Engine has the lock settings from carbon.properties, and EngineFlaw says
	// why they make the whole store read-only.
	Engine     journal.Policy
	EngineFlaw error
	// EngineTrash, if longer than a week, is how long the engines keep their own trash.
	EngineTrash time.Duration

	AllowShortRetention bool
	// AllowLocations are the folders outside a table in which its files may be deleted.
	AllowLocations []string
	// Orphans puts files that no metadata accounts for into the trash.
	Orphans bool

	// LongRunning holds every deadline back until StartupDelay after New.
	// A nil delay means the table's retention, up to an hour.
	LongRunning  bool
	StartupDelay *time.Duration
	// ReaderGrace is how long the paths of a segment retired after New keep opening.
	ReaderGrace time.Duration
}

// Warehouse reads the tables of one store, and caches them. Tables are named by
// their folders' absolute paths. It is safe for concurrent use.
type Warehouse struct {
	Store store.Store
	Locks *store.Locks
	Options

	started time.Time
	seed    maphash.Seed
	// loading keeps an older read of a table from replacing a newer one.
	loading [256]sync.Mutex
	// parsed holds what was made of files, by their identity.
	parsed *lru.Cache[fileVersion, any]
	// brief holds look-ups that displays may reuse for a moment.
	brief *lru.Cache[string, briefly]

	mu      sync.Mutex
	tables  *lru.Cache[string, cached]
	weight  int
	reading map[string]map[string]int
}

type cached struct {
	table *Table
	stamp stamp
	racy  bool
}

// New returns a Warehouse that has read nothing yet.
func New(st store.Store, locks *store.Locks, opts Options) *Warehouse {
	w := &Warehouse{Store: st, Locks: locks, Options: opts, started: opts.Now(), seed: maphash.MakeSeed(), reading: map[string]map[string]int{}}
	// These fail only for a size below one.
	w.tables, _ = lru.NewWithEvict(cachedTables, func(_ string, c cached) { w.weight -= len(c.table.Entries) })
	w.parsed, _ = lru.New[fileVersion, any](cachedFiles)
	w.brief, _ = lru.New[string, briefly](cachedTables)
	return w
}

// Cached returns the table as it was last read, if it is still in the cache.
func (w *Warehouse) Cached(dir string) (*Table, error) {
	if c, ok := w.tables.Get(dir); ok {
		return c.table, nil
	}
	return w.Fresh(dir)
}

// Fresh returns the table as it is now. It reads only if a file's identity has changed.
func (w *Warehouse) Fresh(dir string) (*Table, error) { return w.refresh(dir, false) }

// Peek is Fresh for a caller that is deleting files, and so keeps changing the
// folders that Fresh looks at. It goes by tablestatus and the journal alone.
func (w *Warehouse) Peek(t *Table) (*Table, error) {
	if c, ok := w.tables.Peek(t.Dir); ok && c.table == t && t.flaw == nil {
		if now := w.stamp(t.Dir); now.metadata.ino == t.metadata && now.status == c.stamp.status && now.journal == c.stamp.journal {
			return t, nil
		}
	}
	return w.Fresh(t.Dir)
}

// Reread returns the table as it is now, trusting nothing but its files' content.
func (w *Warehouse) Reread(dir string) (*Table, error) { return w.refresh(dir, true) }

// refresh fails only with ErrNotTable. Any other trouble makes the Table unreadable.
func (w *Warehouse) refresh(dir string, force bool) (*Table, error) {
	turn := &w.loading[maphash.String(w.seed, dir)%uint64(len(w.loading))]
	turn.Lock()
	defer turn.Unlock()
	old, _ := w.tables.Get(dir)
	before := w.stamp(dir)
	if !force && old.table != nil && !old.racy && old.stamp == before {
		return old.table, nil
	}
	// The journal and tablestatus must be of one moment, though we hold no lock.
	for attempt := 1; ; attempt++ {
		t, err := w.load(dir, old.table, before)
		if err != nil {
			w.remember(dir, cached{})
			return nil, err
		}
		after := before
		if t.hasJournal {
			after = w.stamp(dir)
		}
		if steady := after.status == before.status && after.journal == before.journal; steady || attempt == 5 {
			recent := w.Now().Sub(time.Unix(0, before.newest())).Abs() < racyWindow
			w.remember(dir, cached{t, before, recent || !steady || t.flaw != nil})
			return t, nil
		}
		before = after
	}
}

func (w *Warehouse) remember(dir string, c cached) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tables.Remove(dir)
	if c.table == nil {
		return
	}
	w.tables.Add(dir, c)
	for w.weight += len(c.table.Entries); w.weight > cachedEntries && w.tables.Len() > 4; {
		w.tables.RemoveOldest()
	}
}

// identity changes whenever a file is written or replaced.
type identity struct {
	ino                uint64
	size, mtime, ctime int64
}

func identify(info fs.FileInfo) identity {
	st := store.Sys(info)
	return identity{st.Ino, info.Size(), info.ModTime().UnixNano(), st.Ctim.Nano()}
}

type stamp struct{ metadata, status, segments, journal identity }

func (s stamp) newest() int64 {
	return max(s.metadata.mtime, s.status.mtime, s.segments.mtime, s.journal.mtime)
}

func (w *Warehouse) stamp(dir string) stamp {
	of := func(name string) identity {
		info, err := w.Store.Stat(path.Join(dir, name))
		if err != nil {
			return identity{} // It differs from any file's, so load will meet the error.
		}
		return identify(info)
	}
	if metadata := of(carbon.MetadataDir); metadata != (identity{}) {
		return stamp{metadata, of(carbon.StatusFile), of(carbon.SegmentsDir), of(journal.Path)}
	}
	return stamp{}
}

type fileVersion struct {
	name string
	identity
}

// damage is the error for a file that was read, and makes no sense.
type damage struct {
	file string
	err  error
}

func (d *damage) Error() string { return d.file + " is damaged: " + d.err.Error() }
func (d *damage) Unwrap() error { return d.err }

func isDamage(err error) bool {
	_, ok := errors.AsType[*damage](err)
	return ok
}

// parseFile reads and parses a file, unless it has already seen that version.
func parseFile[T any](w *Warehouse, name string, info fs.FileInfo, parse func([]byte) (T, error)) (T, error) {
	var zero T
	if known, ok := w.parsed.Get(fileVersion{name, identify(info)}); ok {
		if value, ok := known.(T); ok {
			return value, nil
		}
	}
	data, info, err := w.Store.ReadFile(name, carbon.MaxFileBytes)
	if err != nil {
		return zero, err
	}
	value, err := parse(data)
	if err != nil {
		return zero, &damage{name, err}
	}
	w.parsed.Add(fileVersion{name, identify(info)}, value)
	return value, nil
}

type briefly struct {
	value any
	at    time.Time
}

// reuse returns a look-up's last result if it is younger than maxAge, or else repeats it.
func reuse[T any](w *Warehouse, key string, maxAge time.Duration, lookUp func() (T, error)) (T, error) {
	now := w.Now()
	if b, ok := w.brief.Get(key); ok && now.Sub(b.at).Abs() < maxAge {
		return b.value.(T), nil
	}
	value, err := lookUp()
	if err == nil {
		w.brief.Add(key, briefly{value, now})
	}
	return value, err
}

// Reading records that a file of a table is open, until done is called.
// Its segment is not reaped meanwhile.
func (w *Warehouse) Reading(table, file string) (done func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reading[table] == nil {
		w.reading[table] = map[string]int{}
	}
	open := w.reading[table]
	open[file]++
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if open[file]--; open[file] == 0 {
			delete(open, file)
		}
		if len(open) == 0 {
			delete(w.reading, table)
		}
	}
}

func (w *Warehouse) openFiles(table string) map[string]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	open := map[string]bool{}
	for file := range w.reading[table] {
		open[file] = true
	}
	return open
}

func (w *Warehouse) sum(text string) uint64 { return maphash.String(w.seed, text) }
