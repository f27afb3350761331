package reaper_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
	"carbonfs/store/storetest"
)

// faultsSite is one table of the corpus, at a time when all dated entries in its trash are due.
type faultsSite struct {
	*testing.T
	// top holds the store and all that lies around it.
	top, root, dir string
	clock          *storetest.Clock
	st             *storetest.Faulty
	options        snapshot.Options
	// skew is how far our clock is ahead of the store's.
	skew time.Duration
}

var faultsRequest = reaper.Request{By: "test"}

func faultsOpen(t *testing.T, name string) *faultsSite {
	t.Helper()
	return faultsOpenAt(t, storetest.Unpack(t, name))
}

func faultsOpenAt(t *testing.T, top string) *faultsSite {
	t.Helper()
	s := &faultsSite{T: t, top: top, root: top + "/store", dir: top + "/store/sales/t", clock: storetest.NewClock(storetest.CorpusTime.Add(2 * time.Hour))}
	if _, err := os.Stat(s.dir); err != nil {
		s.dir = s.root + "/sales/st2"
	}
	st, err := store.Open(s.root, store.Options{})
	s.must(err)
	s.st = storetest.NewFaulty(st, s.clock)
	return s
}

func (s *faultsSite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *faultsSite) fails(err error, cause string) {
	s.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		s.Fatalf("got the error %v, want one that says %q", err, cause)
	}
}

func (s *faultsSite) want(what, got, want string) {
	s.Helper()
	if got != want {
		s.Fatalf("%s: got %q, want %q", what, got, want)
	}
}

// process returns the reaper of a process that has just started.
func (s *faultsSite) process() *reaper.Reaper { return reaper.New(s.warehouse(), reaper.Config{}) }

func (s *faultsSite) warehouse() *snapshot.Warehouse {
	s.options.Now = func() time.Time { return s.clock.Now().Add(s.skew) }
	return snapshot.New(s.st, store.NewLocks(s.st, store.Options{}), s.options)
}

func (s *faultsSite) reap() error {
	return faultsErr(s.process().Reap(s.Context(), faultsRequest, s.dir))
}

func faultsErr(_ []reaper.Step, err error) error { return err }

// reapFully also waits out the countdowns that a first pass starts.
func (s *faultsSite) reapFully() error {
	err := s.reap()
	s.clock.Advance(2 * time.Hour)
	return errors.Join(err, s.reap())
}

func (s *faultsSite) recall(id string) error {
	r := s.process()
	keys, err := r.Find(s.dir, []string{id})
	if err != nil {
		return err
	}
	return faultsErr(r.Recall(s.Context(), faultsRequest, s.dir, keys, nil))
}

func (s *faultsSite) path(name string) string { return filepath.Join(s.dir, name) }

// glob returns the first match of a pattern in the table.
func (s *faultsSite) glob(pattern string) string {
	s.Helper()
	names, err := filepath.Glob(s.path(pattern))
	if len(names) == 0 {
		s.Fatalf("nothing matches %s: %v", pattern, err)
	}
	return names[0]
}

func (s *faultsSite) read(name string) string {
	s.Helper()
	data, err := os.ReadFile(name)
	s.must(err)
	return string(data)
}

func (s *faultsSite) write(name, text string) {
	s.Helper()
	s.must(errors.Join(os.MkdirAll(path.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644), s.clock.Stamp(name)))
}

// edit replaces text in a file, as a person with an editor does.
func (s *faultsSite) edit(name, old, with string) {
	s.Helper()
	text := s.read(name)
	if !strings.Contains(text, old) {
		s.Fatalf("%s lacks %s", name, old)
	}
	s.write(name, strings.Replace(text, old, with, 1))
}

func (s *faultsSite) entries() []*carbon.Entry {
	s.Helper()
	entries, err := carbon.ParseStatus(s.read(s.path(carbon.StatusFile)))
	s.must(err)
	return entries
}

// status lists the ids in tablestatus: live ones bare, retired ones in brackets, and claimed ones in parentheses.
func (s *faultsSite) status() string {
	s.Helper()
	var ids []string
	for _, e := range s.entries() {
		switch {
		case e.Invisible:
			ids = append(ids, "("+e.ID+")")
		case e.Status.Live():
			ids = append(ids, e.ID)
		default:
			ids = append(ids, "["+e.ID+"]")
		}
	}
	return strings.Join(ids, " ")
}

// files returns the content of all files at the site, apart from locks and our own records.
func (s *faultsSite) files() map[string]string {
	s.Helper()
	files := map[string]string{}
	s.must(filepath.WalkDir(s.top, func(name string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() && !strings.HasSuffix(name, ".lock") && path.Base(path.Dir(name)) != journal.Dir {
			files[name] = s.read(name)
		}
		return err
	}))
	return files
}

// touchedSince names what has been deleted or changed: a segment's files by its id, and others by their paths.
// The table's own tablestatus and history are left out.
func (s *faultsSite) touchedSince(before map[string]string) string {
	s.Helper()
	touched, now := map[string]bool{}, s.files()
	for name, content := range before {
		if after, ok := now[name]; ok && after == content || strings.HasPrefix(name, s.path(carbon.StatusFile)) {
			continue
		}
		if id := carbon.ParseName(path.Base(name)).ID; id != "" && strings.HasPrefix(name, s.dir+"/") {
			touched[id] = true
		} else {
			touched[strings.TrimPrefix(name, s.top+"/")] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(touched)), " ")
}

// changesNothing wants a change to fail for a cause, and to leave every file as it was.
func (s *faultsSite) changesNothing(change func() error, cause string) {
	s.Helper()
	before := s.files()
	s.fails(change(), cause)
	if !maps.Equal(before, s.files()) {
		s.Fatalf("files have changed: %s; tablestatus has %s", s.touchedSince(before), s.status())
	}
}

// sound wants check to find no damage, and no file left of the segments that are gone.
func (s *faultsSite) sound(gone ...string) {
	s.Helper()
	w := s.warehouse()
	t, err := w.Reread(s.dir)
	s.must(err)
	for _, finding := range w.Survey(t, snapshot.ForDisplay).Check() {
		if finding.Damage || finding.Kind == "unfinished" {
			s.Fatalf("check finds %+v", finding)
		}
	}
	files := s.files()
	for _, e := range t.Entries {
		if w.Survey(t, snapshot.ForDisplay).Schema.IsPartitioned {
			delete(files, s.path(carbon.SegmentsDir+"/"+e.SegmentFile)) // It stays with its entry.
		}
	}
	for name := range files {
		if strings.HasPrefix(name, s.dir+"/") && slices.Contains(gone, carbon.ParseName(path.Base(name)).ID) {
			s.Fatalf("%s is left", name)
		}
	}
}

// before plays an engine just before the first call of a kind whose name has a part, and holds up all other calls meanwhile.
func (s *faultsSite) before(op, part string, engine func()) {
	var mu sync.Mutex
	played := false
	s.st.Inject(func(c storetest.Call) *storetest.Fault {
		mu.Lock()
		defer mu.Unlock()
		if !played && c.Op == op && strings.Contains(strings.TrimPrefix(c.Name, s.dir), part) {
			played = true
			engine()
		}
		return nil
	})
	s.Cleanup(func() {
		if !played {
			s.Errorf("there was no %s of %s", op, part)
		}
	})
}

// lock takes one of the table's locks, as an engine does.
func (s *faultsSite) lock(name string) (release func()) {
	s.Helper()
	like, err := s.st.Store.Stat(s.dir)
	s.must(err)
	lock, err := s.st.Store.TryLock(s.path("LockFiles/"+name), like)
	s.must(err)
	s.Cleanup(func() { _ = lock.Close() })
	return func() { s.must(lock.Close()) }
}

// withdraw makes a segment one that is not yet committed: a load in progress, or a compaction with no entry. commit finishes it.
func (s *faultsSite) withdraw(id string) (commit func()) {
	entry := s.dropEntry(id)
	if carbon.IsMergedID(id) {
		return func() { s.appendEntry(entry) }
	}
	loading, err := carbon.ParseEntry(fmt.Sprintf(`{"loadName":%q,"loadStatus":"In Progress","loadStartTime":"%d"}`, id, entry.Start))
	s.must(err)
	s.appendEntry(loading)
	return func() {
		s.dropEntry(id)
		s.appendEntry(entry)
	}
}

func (s *faultsSite) dropEntry(id string) *carbon.Entry {
	entries := s.entries()
	i := slices.IndexFunc(entries, func(e *carbon.Entry) bool { return e.ID == id })
	entry := entries[i]
	s.write(s.path(carbon.StatusFile), string(carbon.FormatStatus(slices.Delete(entries, i, i+1))))
	return entry
}

func (s *faultsSite) appendEntry(e *carbon.Entry) {
	s.write(s.path(carbon.StatusFile), string(carbon.FormatStatus(append(s.entries(), e))))
}

// retire marks a segment as an engine does, with a time long past.
func (s *faultsSite) retire(id string) {
	entries := s.entries()
	i := slices.IndexFunc(entries, func(e *carbon.Entry) bool { return e.ID == id })
	entries[i] = entries[i].Retired(carbon.MarkedForDelete, storetest.CorpusTime.UnixMilli())
	s.write(s.path(carbon.StatusFile), string(carbon.FormatStatus(entries)))
}

// faultsEachLayout runs a story on a plain, a partitioned and a flat table, in each of which 0 to 3 became 0.1.
func faultsEachLayout(t *testing.T, story func(s *faultsSite)) {
	t.Parallel()
	for _, name := range []string{"01-minor", "09-partitioned", "19-flat-folder"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := faultsOpen(t, name)
			if name == "19-flat-folder" { // Give it the entries of the other two.
				s.dropEntry("5")
				for name := range s.files() {
					if carbon.ParseName(path.Base(name)).ID == "5" {
						s.must(os.Remove(name))
					}
				}
				entries := s.entries()
				entries[4] = entries[4].Revived()
				s.write(s.path(carbon.StatusFile), string(carbon.FormatStatus(entries)))
			}
			story(s)
		})
	}
}

// fileOf returns a data file of a segment.
func (s *faultsSite) fileOf(id string) string {
	for _, name := range slices.Sorted(maps.Keys(s.files())) {
		if file := carbon.ParseName(path.Base(name)); file.ID == id && file.Kind == carbon.Data && strings.HasPrefix(name, s.dir+"/") {
			return name
		}
	}
	s.Fatalf("segment %s has no data file", id)
	return ""
}

// crashStride is the step from one write at which a test crashes to the next.
func crashStride() int {
	if testing.Short() {
		return 7
	}
	return 1
}

// failing fails every call of a kind whose name ends so.
func failing(op, suffix string) func(storetest.Call) *storetest.Fault {
	return func(c storetest.Call) *storetest.Fault {
		if c.Op == op && strings.HasSuffix(c.Name, suffix) {
			return &storetest.Fault{}
		}
		return nil
	}
}
