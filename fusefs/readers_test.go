package fusefs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

const t0 = "sales/t0"

// workload is a table that an engine loads and compacts while it is read, recalled and reaped.
type workload struct {
	*mounted
	// entries and files are all that the engine will ever write, by segment id.
	entries map[string]*carbon.Entry
	files   map[string][]string
	// content has each file's bytes, by its path in the table.
	content map[string][]byte

	loads, queries, recalls atomic.Int64
	claimed                 sync.Map
}

// contentOf differs for each name, and is as likely to be passed through as not.
func contentOf(name string) []byte {
	seed := sha256.Sum256([]byte(path.Base(name)))
	data := make([]byte, 1000+int(seed[0])+int(seed[1]&1)*passthroughAbove)
	_, _ = rand.NewChaCha8(seed).Read(data)
	return data
}

// newWorkload leaves a table with no segments in root.
func newWorkload(t *testing.T, root string, compactions, partitions int) *workload {
	must(t, storetest.Synthetic{Compactions: compactions, Partitions: partitions}.Write(root))
	dir := filepath.Join(root, t0)
	w := &workload{entries: map[string]*carbon.Entry{}, files: map[string][]string{}, content: map[string][]byte{}}
	entries, err := readStatus(dir)
	must(t, err)
	for _, e := range entries {
		w.entries[e.ID] = e.Revived()
	}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if file := carbon.ParseName(path.Base(name)); file.ID != "" {
			w.files[file.ID] = append(w.files[file.ID], name)
			if w.content[name], err = os.ReadFile(filepath.Join(dir, name)); file.Kind == carbon.Data {
				w.content[name] = contentOf(name)
			}
			err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
		}
		return err
	}))
	must(t, errors.Join(os.RemoveAll(dir+"/Fact"), os.WriteFile(filepath.Join(dir, carbon.StatusFile), []byte("[]"), 0o644)))
	return w
}

// write adds a segment, and retires the sources that it was merged from.
func (w *workload) write(id string, sources ...string) {
	for _, name := range w.files[id] {
		// The reaper may remove a partition's folder while that is still empty.
		if !eventually(func() bool {
			return os.MkdirAll(path.Dir(w.real(t0+"/"+name)), 0o755) == nil && os.WriteFile(w.real(t0+"/"+name), w.content[name], 0o644) == nil
		}) {
			w.t.Fatalf("%s cannot be written", name)
		}
	}
	commit(w.t, w.real(t0), func(entries []*carbon.Entry) []*carbon.Entry {
		for i, e := range entries {
			if slices.Contains(sources, e.ID) {
				entries[i] = e.Merged(id, time.Now().UnixMilli())
			}
		}
		return append(entries, w.entries[id])
	})
}

// recall moves an entry out of the trash, and reports whether that was still possible.
func (w *workload) recall(id string) bool {
	name := carbon.SegmentName(id)
	err := os.Rename(w.at(t0+"/.trash/"+name), w.at(t0+"/recalled"+strconv.FormatInt(w.recalls.Load(), 10)))
	if err == nil {
		w.recalls.Add(1)
	} else if !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.EPERM) && !errors.Is(err, syscall.EBUSY) {
		w.t.Errorf("recalling %s: %v", id, err)
	}
	return err == nil
}

// play loads and compacts. It undoes two compactions in three, and redoes half of those.
func (w *workload) play(compactions int) {
	for group := range compactions {
		var sources []string
		for load := 4 * group; load < 4*group+4; load++ {
			sources = append(sources, strconv.Itoa(load))
			if load > 0 { // The table starts with that one.
				w.write(strconv.Itoa(load))
			}
			w.loads.Add(1)
			w.awaitQueries()
		}
		w.write(sources[0]+".1", sources...)
		if group%3 != 2 && w.recall(sources[1]) && group%3 == 1 {
			w.awaitQueries()
			w.recall(sources[0] + ".1")
		}
	}
}

func (w *workload) awaitQueries() {
	want := w.queries.Load() + 16
	if !eventually(func() bool { return w.queries.Load() >= want || w.t.Failed() }) {
		w.t.Fatal("the readers hang")
	}
}

// query plans from tablestatus, which must give each committed load once, and reads some of the newest segments.
func (w *workload) query(random *rand.Rand) error {
	committed := w.loads.Load()
	entries, err := readStatus(w.at(t0))
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e *carbon.Entry) bool { return !e.Status.Live() })
	slices.SortFunc(entries, func(a, b *carbon.Entry) int { return carbon.CompareIDs(a.ID, b.ID) })
	next := int64(0)
	for _, e := range entries {
		if carbon.LoadNumber(e.ID) != next {
			return fmt.Errorf("load %d is not read once: %s", next, carbon.FormatStatus(entries))
		}
		if next++; carbon.IsMergedID(e.ID) {
			next += 3
		}
	}
	if next < committed {
		return fmt.Errorf("tablestatus has %d loads, and %d were committed before it was opened", next, committed)
	}
	for range 2 {
		id := entries[max(0, len(entries)-1-random.IntN(5))].ID
		for _, name := range w.files[id] {
			err := w.verify(w.at(t0+"/"+name), name)
			if _, claimed := w.claimed.Load(id); err != nil && (!claimed || !isGone(err)) {
				return fmt.Errorf("segment %s was live, and is not reaped: %w", id, err)
			}
		}
	}
	return nil
}

func isGone(err error) bool { return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ESTALE) }

func (w *workload) verify(at, name string) error {
	data, err := os.ReadFile(at)
	if err == nil && !bytes.Equal(data, w.content[name]) {
		err = fmt.Errorf("%s has wrong bytes: %d of them, for %d", at, len(data), len(w.content[name]))
	}
	return err
}

// browse walks the view or the trash, where anything may vanish, but nothing may be wrong.
func (w *workload) browse(top string) error {
	return filepath.WalkDir(w.at(top), func(at string, d fs.DirEntry, err error) error {
		if err == nil && d.Name() == countdownName {
			_, err = os.ReadFile(at)
		} else if err == nil {
			files := w.files[carbon.ParseName(d.Name()).ID]
			if i := slices.IndexFunc(files, func(name string) bool {
				return strings.HasSuffix(at, "/"+strings.TrimPrefix(name, carbon.FactDir+"/")) || strings.HasPrefix(name, "Fact") && path.Base(name) == d.Name()
			}); i >= 0 {
				err = w.verify(at, files[i])
			}
		}
		if isGone(err) {
			return nil
		}
		return err
	})
}

func (w *workload) read(ctx context.Context, reader int) {
	random := rand.New(rand.NewPCG(uint64(reader), 0))
	for ctx.Err() == nil && !w.t.Failed() {
		var err error
		switch reader {
		case 0:
			err = w.browse(t0)
		case 1, 2:
			err = w.browse(t0 + "/.trash")
		default:
			err = w.query(random)
			w.queries.Add(1)
		}
		if err != nil {
			w.t.Errorf("reader %d: %v", reader, err)
		}
	}
}

func openDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

func TestReadersGetRightBytesWhileSegmentsComeAndGo(t *testing.T) {
	compactions := 9
	if os.Getenv("CARBONFS_SOAK") != "" {
		compactions = 90
	} else if testing.Short() {
		compactions = 3
	}
	// A finalizer would close a leaked file, so collect only when memory calls for it.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	for _, c := range []struct {
		name       string
		partitions int
		setup
	}{
		{"plain", 0, setup{}},
		{"partitioned", 5, setup{Config: Config{NoPassthrough: true}}},
		{"polled and crowded", 0, setup{unwatched: true, Config: Config{maxNodes: 50}}},
	} {
		goroutines, descriptors := runtime.NumGoroutine(), openDescriptors(t)
		t.Run(c.name, func(t *testing.T) { readWhileChanging(t, c.setup, compactions, c.partitions) })
		if !eventually(func() bool { return runtime.NumGoroutine() <= goroutines && openDescriptors(t) <= descriptors }) {
			t.Fatalf("%d goroutines became %d, and %d descriptors %d", goroutines, runtime.NumGoroutine(), descriptors, openDescriptors(t))
		}
	}
}

func readWhileChanging(t *testing.T, s setup, compactions, partitions int) {
	s.root = storetest.MemoryDir(t)
	w := newWorkload(t, s.root, compactions, partitions)
	s.options = snapshot.Options{Flags: journal.Policy{journal.Retention: "700ms"}, AllowShortRetention: true}
	var claims atomic.Int64
	s.audit = func(_ string, steps []reaper.Step) error {
		for _, step := range steps {
			if step.Action == "claim" {
				w.claimed.Store(step.Segment, true)
				claims.Add(1)
			}
		}
		return nil
	}
	w.mounted = &mounted{t: t, root: s.root}
	w.write("0")
	w.mounted = s.mount(t)

	reading, stopReading := context.WithCancel(t.Context())
	reaping, stopReaping := context.WithCancel(t.Context())
	var readers, loop sync.WaitGroup
	defer func() { stopReading(); stopReaping(); readers.Wait(); loop.Wait() }()
	loop.Go(func() { w.reaper.NewLoop("test", []string{s.root}, time.Second, true).Run(reaping) })
	for reader := range 32 {
		readers.Go(func() { w.read(reading, reader) })
	}
	w.play(compactions)
	eventually(func() bool { return claims.Load() > 0 || t.Failed() })
	stopReading()
	readers.Wait()
	t.Logf("%d queries, %d recalls and %d segments reaped", w.queries.Load(), w.recalls.Load(), claims.Load())
	if t.Failed() || w.recalls.Load() == 0 || claims.Load() == 0 {
		t.Fatal("segments must come back and go while readers get right answers")
	}

	// A file that counted as open for ever would keep its segment in the trash.
	w.awaitListing(t0+"/.trash", countdownName)
	must(t, w.query(rand.New(rand.NewPCG(0, 0))))
	if !eventually(func() bool {
		w.fs.server.EntryNotify(1, "sales")
		return w.census() == census{nodes: 1}
	}) {
		t.Errorf("the kernel has dropped every name, and the mount still has %+v", w.census())
	}
}
