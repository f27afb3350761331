package fusefs

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/store"
	"carbonfs/store/storetest"
)

// patience is how long a test waits for what must happen soon. It says nothing about speed.
const patience = 30 * time.Second

// setup says what to mount. Only root is needed.
type setup struct {
	root string
	Config
	options snapshot.Options
	audit   func(by string, steps []reaper.Step) error
	// unwatched makes the store one that other hosts could change.
	unwatched bool
	wrap      func(store.Store) store.Store
}

// mounted is a kernel mount that this process serves.
type mounted struct {
	*Mount
	t      *testing.T
	root   string
	reaper *reaper.Reaper
}

type unwatchedStore struct{ store.Store }

func (unwatchedStore) Watch(func(string)) (store.Watcher, error) { return nil, errors.ErrUnsupported }

func (s setup) mount(t *testing.T) *mounted {
	t.Helper()
	st, err := store.Open(s.root, store.Options{})
	must(t, err)
	if s.unwatched {
		st = unwatchedStore{st}
	}
	if s.wrap != nil {
		st = s.wrap(st)
	}
	s.options.Now, s.options.ReaderGrace = time.Now, time.Hour
	w := snapshot.New(st, store.NewLocks(st, store.Options{}), s.options)
	s.Log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelError}))
	s.Reaper = reaper.New(w, reaper.Config{Log: s.Log, Audit: s.audit})
	m, err := New(w, t.TempDir(), s.Config)
	if err != nil {
		storetest.Unavailable(t, "no FUSE mount: %v", err)
	}
	// A process that waits for its own mount cannot even be killed, so a hang must end the mount.
	limit := 10 * time.Minute
	if deadline, ok := t.Deadline(); ok {
		limit = time.Until(deadline) * 9 / 10
	}
	watchdog := time.AfterFunc(limit, func() {
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
		t.Errorf("the test hangs; forcing the mount off: %v", unmount(m.point, true))
	})
	t.Cleanup(func() {
		watchdog.Stop()
		must(t, m.Unmount())
		<-m.Done()
	})
	return &mounted{m, t, s.root, s.Reaper}
}

// eachWayOfNoticing runs a test on a store that is watched, and on one that is polled.
func eachWayOfNoticing(t *testing.T, test func(t *testing.T, s setup)) {
	t.Parallel()
	for _, name := range []string{"watched", "polled"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, setup{root: storetest.MemoryDir(t), unwatched: name == "polled", Config: Config{Poll: 200 * time.Millisecond}})
		})
	}
}

// at and real give a name's path in the mount and in the store.
func (m *mounted) at(name string) string   { return filepath.Join(m.point, name) }
func (m *mounted) real(name string) string { return filepath.Join(m.root, name) }

// ls returns the sorted names in a folder of the mount, or the error.
func (m *mounted) ls(dir string) string {
	entries, err := os.ReadDir(m.at(dir))
	if err != nil {
		return errors.Unwrap(err).Error()
	}
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = snapshot.PlainName(e.Name())
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func (m *mounted) awaitListing(dir, want string) {
	m.t.Helper()
	if !eventually(func() bool { return m.ls(dir) == want }) {
		m.t.Fatalf("%s lists %q, want %q", dir, m.ls(dir), want)
	}
}

// census counts what the mount remembers.
type census struct{ nodes, handles, tables, expiring int }

func (m *mounted) census() census {
	m.fs.mu.Lock()
	defer m.fs.mu.Unlock()
	return census{len(m.fs.nodes), len(m.fs.handles), len(m.fs.tables), len(m.fs.expiring)}
}

func eventually(done func() bool) bool {
	for giveUp := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(giveUp) {
			return false
		}
	}
	return true
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readStatus(table string) ([]*carbon.Entry, error) {
	data, err := os.ReadFile(filepath.Join(table, carbon.StatusFile))
	if err != nil {
		return nil, err
	}
	return carbon.ParseStatus(string(data))
}

// commit changes a table in the store as an engine on local disk does: under
// its lock, and deleting tablestatus just before it renames the new one.
func commit(t *testing.T, table string, change func([]*carbon.Entry) []*carbon.Entry) {
	t.Helper()
	st, err := store.Open(table, store.Options{})
	must(t, err)
	var lock store.Lock
	eventually(func() bool {
		lock, err = st.TryLock(filepath.Join(table, carbon.LockDir, carbon.StatusLock), nil)
		return !store.IsBusy(err)
	})
	must(t, err)
	entries, err := readStatus(table)
	must(t, err)
	name := filepath.Join(table, carbon.StatusFile)
	must(t, os.WriteFile(name+".write", carbon.FormatStatus(change(entries)), 0o644))
	must(t, errors.Join(os.Remove(name), os.Rename(name+".write", name), lock.Close(), st.Close()))
}

// retiring marks a segment for delete.
func retiring(id string) func([]*carbon.Entry) []*carbon.Entry {
	return func(entries []*carbon.Entry) []*carbon.Entry {
		i := slices.IndexFunc(entries, func(e *carbon.Entry) bool { return e.ID == id })
		entries[i] = entries[i].Retired(carbon.MarkedForDelete, time.Now().UnixMilli())
		return entries
	}
}
