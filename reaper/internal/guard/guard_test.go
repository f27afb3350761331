package guard_test

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"carbonfs/reaper/internal/commit"
	"carbonfs/reaper/internal/guard"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
	"carbonfs/store/storetest"
)

// site is a store that an engine wrote, with one table that the guard covers.
type site struct {
	*testing.T
	g         *guard.Guard
	w         *snapshot.Warehouse
	st        *storetest.Faulty
	skew      time.Duration
	root, dir string
	// files are those of live segment 4.
	files []string
}

func newSite(t *testing.T) *site {
	s, clock := &site{T: t, root: path.Join(storetest.Unpack(t, "04-deleted"), "store")}, storetest.NewClock(storetest.CorpusTime)
	st, err := store.Open(s.root, store.Options{})
	s.must(err)
	t.Cleanup(func() { s.must(st.Close()) })
	s.dir, s.st = path.Join(s.root, "sales/t"), storetest.NewFaulty(st, clock)
	s.files, err = fs.Glob(os.DirFS(s.dir), carbon.SegmentDir("4")+"/*")
	s.must(err)
	now := func() time.Time { return clock.Now().Add(s.skew) }
	s.w = snapshot.New(s.st, store.NewLocks(s.st, store.Options{}), snapshot.Options{Now: now})
	commits := &commit.Committer{Disk: commit.Disk{Store: s.st, Now: now}, Warehouse: s.w, Log: slog.New(slog.DiscardHandler)}
	s.g = guard.New(s.w, guard.Config{
		Lock: commits.LockFile, ProbeClock: commits.ProbeClock, Progress: func(_, _ int64) {},
		WithRoom: func(write func() error) error { return write() },
		DeleteEach: func(_ context.Context, names []string, remove func(string) error) (err error) {
			for _, name := range names {
				err = errors.Join(err, remove(name))
			}
			return err
		},
	})
	s.setPolicy("guard=true")
	s.want(guard.ActionCover)(s.look())
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) setPolicy(text string) {
	s.must(os.MkdirAll(path.Join(s.root, journal.Dir), 0o755))
	s.must(os.WriteFile(path.Join(s.root, journal.PolicyPath), []byte(text), 0o644))
}

func (s *site) look() ([]guard.Event, error) {
	return s.g.Look(s.Context(), guard.Request{}, s.w.GuardIn(s.root), s.dir)
}

// want returns a check that a call has succeeded with events of these actions.
func (s *site) want(actions ...string) func([]guard.Event, error) []guard.Event {
	return func(events []guard.Event, err error) []guard.Event {
		s.Helper()
		if err != nil || !slices.EqualFunc(events, actions, func(e guard.Event, action string) bool { return e.Action == action }) {
			s.Fatalf("got %+v and %v, want %v", events, err, actions)
		}
		return events
	}
}

func (s *site) home() *snapshot.Guarded {
	home, err := s.w.Guarded(s.dir)
	s.must(err)
	return home
}

func (s *site) read(dir, name string) string {
	s.Helper()
	data, err := os.ReadFile(path.Join(dir, name))
	s.must(err)
	return string(data)
}

func (s *site) vanished() []*snapshot.DeletedTable {
	all, err := s.w.Deleted(path.Dir(s.dir), snapshot.ForChange)
	s.must(err)
	return all
}

func TestDeletedFilesAreKeptAndPutBackWithoutReplacingAny(t *testing.T) {
	s := newSite(t)
	content, folder := s.read(s.dir, s.files[1]), path.Join(s.dir, carbon.SegmentDir("4"))
	s.must(os.RemoveAll(folder))
	if got := s.want(guard.ActionVanish)(s.look())[0].Files; !slices.Equal(got, s.files) {
		t.Errorf("it keeps %v, want %v", got, s.files)
	}
	s.want()(s.look())
	s.must(os.Mkdir(folder, 0o755))
	s.must(os.WriteFile(path.Join(s.dir, s.files[0]), []byte("newer"), 0o644))
	s.want(guard.ActionPutBack)(s.g.PutBack(s.Context(), guard.Request{}, s.home(), func(string) bool { return true }))
	if s.read(s.dir, s.files[0]) != "newer" || s.read(s.dir, s.files[1]) != content {
		t.Error("a file was replaced, or came back with other content")
	}
	if s.want()(s.look()); s.home().HasLosses() {
		t.Errorf("it still has the losses %+v", s.home().Losses)
	}
}

func TestADroppedTableIsKeptWholeAndAMovedOneIsFollowed(t *testing.T) {
	s := newSite(t)
	content := s.read(s.dir, s.files[1])
	s.must(os.Rename(s.dir, s.dir+"2"))
	s.dir += "2"
	if s.want()(s.look()); s.home().Dir() != s.dir || len(s.vanished()) > 0 {
		t.Fatalf("after a move, it has the table at %s", s.home().Dir())
	}
	s.must(os.RemoveAll(s.dir))
	alarm := s.want(guard.ActionVanish)(s.look())[0].Alarm
	if all := s.vanished(); !alarm || len(all) != 1 || s.read(all[0].Dir, s.files[1]) != content {
		t.Errorf("after a drop, the trash has %v (alarm: %v)", all, alarm)
	}
}

func TestWhatCannotBeReadHasNotVanished(t *testing.T) {
	s := newSite(t)
	s.st.Inject(func(c storetest.Call) *storetest.Fault {
		if strings.HasPrefix(c.Name, s.dir) {
			return &storetest.Fault{}
		}
		return nil
	})
	if events, err := s.look(); err == nil || len(events) > 0 {
		t.Errorf("got %+v and %v", events, err)
	}
	s.st.Restart()
	if s.want()(s.look()); s.home().HasLosses() || len(s.vanished()) > 0 {
		t.Error("the table has lost files, or has vanished")
	}
}

func TestALossCountsFromTheTimeOfTheStore(t *testing.T) {
	s := newSite(t)
	s.skew = -30 * journal.Day
	s.must(os.Remove(path.Join(s.dir, s.files[1])))
	s.want(guard.ActionVanish)(s.look())
	if at := s.home().Losses[0].At; at.Sub(storetest.CorpusTime).Abs() > time.Minute {
		t.Errorf("it counts from %v, want %v", at, storetest.CorpusTime)
	}
}

func TestOffGivesUpNothingUntilThePolicySaysSo(t *testing.T) {
	s := newSite(t)
	s.must(os.Remove(path.Join(s.dir, s.files[1])))
	s.want(guard.ActionVanish)(s.look())
	off := func(req guard.Request) ([]guard.Event, error) {
		return s.g.Off(s.Context(), req, s.w.GuardIn(s.root), s.root)
	}
	kept := s.home().Links()
	s.want()(off(guard.Request{}))
	s.want(guard.ActionRelease)(off(guard.Request{DryRun: true}))
	s.read(kept, s.files[1])

	s.setPolicy("guard=false")
	e := s.want(guard.ActionRelease)(off(guard.Request{}))[0]
	if _, err := os.Stat(kept); !errors.Is(err, fs.ErrNotExist) || !e.Alarm || !slices.Equal(e.Files, s.files[1:2]) {
		t.Errorf("the copy gives %v, after %+v", err, e)
	}
	s.read(s.dir, s.files[0])
}

func TestAVanishedTableKeepsAHoldWhoseReleaseMayNotHaveBeenCommitted(t *testing.T) {
	const staged = journal.StagedPrefix + "1"
	s, key := newSite(t), journal.Key{ID: "0"}
	held := new(journal.Journal).With(journal.Record{Notes: []journal.Note{{Key: key, Hold: &journal.Hold{Reason: "audit"}}}}, 0)
	release := journal.Record{Notes: []journal.Note{{Key: key}}, Staged: staged}
	s.must(os.MkdirAll(path.Join(s.dir, journal.Dir), 0o755))
	s.must(os.WriteFile(path.Join(s.dir, journal.Dir, staged), nil, 0o644))
	s.must(os.WriteFile(path.Join(s.dir, journal.Path), append(held.Compacted(), release.Line()...), 0o644))
	s.want()(s.look())
	s.must(os.RemoveAll(s.dir))
	s.st.FailNth(1, func(c storetest.Call) bool { return c.Op == "Stat" && path.Base(c.Name) == staged }, storetest.Fault{})
	if s.want(guard.ActionVanish)(s.look()); !s.vanished()[0].Endless() {
		t.Error("the vanished table is not held")
	}
}
