package loop_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"carbonfs/reaper/internal/loop"
)

// store is work that records when it was asked for what.
type store struct {
	*loop.Loop[int]
	began time.Time
	ended chan error

	mu      sync.Mutex
	tables  map[loop.Target]loop.Version
	pass    func(ctx context.Context, dir string) loop.Result[int]
	lease   error
	sweeps  int
	passes  map[string][]time.Duration
	running int
	most    int
}

func table(i int) loop.Target { return loop.Target{Dir: fmt.Sprint("t", i), IsTable: true} }

func quiet(context.Context, string) loop.Result[int] { return loop.Result[int]{} }

// run starts a loop that sweeps once a minute. A pass that asks for no other gets one in a day.
func run(t *testing.T, tables int, pass func(context.Context, string) loop.Result[int]) *store {
	s := &store{began: time.Now(), ended: make(chan error, 1), tables: map[loop.Target]loop.Version{}, pass: pass, passes: map[string][]time.Duration{}}
	for i := range tables {
		s.tables[table(i)] = loop.Version{}
	}
	s.Loop = loop.New[int](s, time.Now, time.Minute)
	go func() { s.ended <- s.Run(t.Context()) }()
	t.Cleanup(func() { <-s.ended })
	return s
}

func (s *store) with(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *store) Sweep(map[loop.Target]bool) (found map[loop.Target]loop.Version, _ map[string]error) {
	s.with(func() { s.sweeps, found = s.sweeps+1, maps.Clone(s.tables) })
	return found, nil
}

func (s *store) Pass(ctx context.Context, target loop.Target, last loop.Result[int]) loop.Result[int] {
	s.with(func() {
		s.passes[target.Dir] = append(s.passes[target.Dir], time.Since(s.began).Truncate(time.Second))
		s.running++
		s.most = max(s.most, s.running)
	})
	defer s.with(func() { s.running-- })
	result := s.pass(ctx, target.Dir)
	if result.Memo = last.Memo + 1; result.Again.IsZero() {
		result.Again = time.Now().Add(24 * time.Hour)
	}
	return result
}

func (s *store) Check() (err error) {
	s.with(func() { err = s.lease })
	return err
}

func (s *store) wantPasses(t *testing.T, dir, want string) {
	t.Helper()
	s.with(func() {
		if got := fmt.Sprint(s.passes[dir]); got != want {
			t.Errorf("the passes over %s began at %s, want %s", dir, got, want)
		}
	})
}

func TestAQuietTableGetsOnePass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := run(t, 1, quiet)
		time.Sleep(time.Hour + time.Second)
		s.wantPasses(t, "t0", "[0s]")
		if status := s.Status(); time.Since(status.LastSweep) > time.Minute || !status.LastGoodPass.Equal(status.LastSweep) || fmt.Sprint(status.Memos) != "[1]" {
			t.Errorf("the status is %+v", status)
		}
	})
}

func TestAPassComesAtTheDeadlineAndAfterEachChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deadline := time.Now().Add(17 * time.Second)
		s := run(t, 1, func(context.Context, string) (result loop.Result[int]) {
			if time.Now().Before(deadline) {
				result.Again = deadline
			}
			return result
		})
		time.Sleep(30 * time.Second)
		for range 50 { // A burst makes one pass.
			s.Touch("t0")
			time.Sleep(time.Millisecond)
		}
		time.Sleep(10 * time.Second)
		s.with(func() { s.tables[table(0)] = loop.Version{Modified: 1} }) // Only the sweep sees this.
		time.Sleep(5 * time.Minute)
		s.wantPasses(t, "t0", "[0s 17s 30s 1m0s]")
	})
}

func TestAChangeOutsideTheTablesBringsTheSweepForward(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := run(t, 1, quiet)
		time.Sleep(10 * time.Second)
		s.with(func() { s.tables[table(1)] = loop.Version{} })
		s.Touch("")
		time.Sleep(5 * time.Second)
		s.wantPasses(t, "t1", "[11s]")
	})
}

func TestAChangeDuringAPassIsNotMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := run(t, 1, func(context.Context, string) loop.Result[int] {
			time.Sleep(2 * time.Second)
			return loop.Result[int]{}
		})
		time.Sleep(time.Second)
		s.Touch("t0")
		time.Sleep(time.Minute)
		s.wantPasses(t, "t0", "[0s 10s]") // It rests for four times as long as it worked.
	})
}

func TestABacklogBlocksNeitherSweepsNorOtherTables(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := run(t, 8, func(ctx context.Context, dir string) loop.Result[int] {
			if dir != "t8" {
				<-ctx.Done()
			}
			return loop.Result[int]{}
		})
		time.Sleep(30 * time.Second)
		s.with(func() { s.tables[table(8)] = loop.Version{} })
		time.Sleep(5 * time.Minute)
		s.wantPasses(t, "t8", "[1m0s]")
		s.with(func() {
			if s.sweeps != 6 || s.running != 8 {
				t.Errorf("there were %d sweeps, and %d passes are running", s.sweeps, s.running)
			}
		})
	})
}

func TestFourQuickPassesRunAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := run(t, 100, func(context.Context, string) loop.Result[int] {
			time.Sleep(time.Second)
			return loop.Result[int]{}
		})
		time.Sleep(30 * time.Second)
		s.with(func() {
			if s.most != 4 || len(s.passes) != 100 {
				t.Errorf("%d tables were done, up to %d at once", len(s.passes), s.most)
			}
		})
	})
}

func TestFailuresAreRetriedAndABusyTableFailsOnlyLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := run(t, 3, func(_ context.Context, dir string) loop.Result[int] {
			if dir == "t2" {
				return loop.Result[int]{}
			}
			return loop.Result[int]{Err: errors.New("no"), Busy: dir == "t0"}
		})
		time.Sleep(4 * time.Second)
		s.wantPasses(t, "t0", "[0s 1s 2s 3s]")
		time.Sleep(2 * time.Minute)
		s.wantPasses(t, "t1", "[0s 1m0s 2m0s]")
		if status := s.Status(); len(status.Failing) != 1 || status.Failing[table(1)] == nil || !status.LastGoodPass.IsZero() {
			t.Errorf("after two minutes the status is %+v", status)
		}
		time.Sleep(10 * time.Minute)
		if failing := s.Status().Failing; len(failing) != 2 {
			t.Errorf("after twelve, these fail: %v", failing)
		}
	})
}

func TestADroppedTableIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := run(t, 1, func(context.Context, string) loop.Result[int] {
			return loop.Result[int]{Err: errors.New("no table"), Gone: true}
		})
		time.Sleep(time.Second)
		if status := s.Status(); len(status.Failing)+len(status.Memos) > 0 {
			t.Errorf("the status is %+v", status)
		}
	})
}

func TestALostLeaseEndsEveryPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := run(t, 2, func(ctx context.Context, _ string) loop.Result[int] {
			<-ctx.Done()
			return loop.Result[int]{}
		})
		time.Sleep(time.Second)
		lost := errors.New("lost")
		s.with(func() { s.lease = lost })
		err := <-s.ended
		if s.ended <- err; !errors.Is(err, lost) || s.running != 0 || time.Since(s.began) > 11*time.Second {
			t.Errorf("it ended after %v with %v, and %d passes running", time.Since(s.began), err, s.running)
		}
	})
}
