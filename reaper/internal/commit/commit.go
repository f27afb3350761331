package commit

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/store"
)

// A plan is made this many times outside the locks. If the table has changed
// each time, it is made once more under them, so that a busy table is not starved.
const attempts = 3

// Planning for more entries than this takes long enough for the disk to queue writes meanwhile.
const largeTable = 500

// Request says who asks for a change, and how.
type Request struct {
	By string
	// Wait is how long a busy lock is retried.
	Wait   time.Duration
	DryRun bool
	// NoCount leaves the table's rows out of the steps, since counting them reads every live segment's indexes.
	NoCount bool
	// AcceptLoss lets a purge delete what may be the only copy of some rows.
	AcceptLoss bool
}

// Committer commits plans to the tables of one store. It is safe for concurrent use.
type Committer struct {
	Disk
	Warehouse *snapshot.Warehouse
	Log       *slog.Logger
	// Parallel bounds the files that are moved at once.
	Parallel int
	// LockHeld, if not nil, is told for how long tablestatus.lock was held.
	LockHeld func(time.Duration)
	// Copied, if not nil, is told of bytes that are about to be copied, and of those that are done.
	Copied func(planned, done int64)
}

// Survey rereads a table, and fails if it must not be changed.
func (c *Committer) Survey(dir string) (*snapshot.Survey, error) {
	return c.SurveyFor(dir, snapshot.ForChange)
}

// SurveyFor is Survey with a purpose of the caller's. If it refuses a table, it still returns the survey.
func (c *Committer) SurveyFor(dir string, purpose snapshot.Purpose) (*snapshot.Survey, error) {
	t, err := c.Warehouse.Reread(dir)
	if err != nil {
		return nil, err
	}
	s := c.Warehouse.Survey(t, purpose)
	if s.Frozen != nil {
		return s, Refuse(snapshot.ErrUnsafe, "%v", s.Frozen)
	}
	return s, nil
}

// Change is one change to a table, and perhaps to its indexes.
type Change struct {
	// Locks are taken in each table that has a plan.
	Locks []string
	// Survey, if not nil, takes the place of [Committer.Survey] when the change is planned again.
	Survey func(dir string) (*snapshot.Survey, error)
	// Plan gathers and decides. It returns one plan for each table, in the order of their commits.
	Plan func(*snapshot.Survey) ([]*Plan, error)
	// First, if not nil, writes what must come before the locks and the commits. It
	// reports whether that has changed the table's files, so that it must be planned again.
	First func([]*Plan) (again bool, err error)
	// Then, if not nil, runs under the locks after the commits, also if one of them failed.
	Then func(*Locks, []*Plan)
}

// Apply plans a change from s, and unless it is a dry run commits those very
// plans. Under the locks it only checks that what they rest on still holds.
func (c *Committer) Apply(ctx context.Context, req Request, s *snapshot.Survey, change Change) ([]*Plan, error) {
	if change.Survey == nil {
		change.Survey = c.Survey
	}
	shop := &workshop{c: c}
	defer shop.close()
	for attempt := 1; ; attempt++ {
		plans, err := change.Plan(s)
		if err == nil && change.First != nil {
			var again bool
			if again, err = change.First(plans); again && err == nil {
				if attempt > attempts {
					return nil, Refuse(snapshot.ErrBusy, "%s: an engine keeps deleting the files that come back; try again when it has finished", s.Name)
				}
				if s, err = change.Survey(s.Dir); err != nil {
					return nil, err
				}
				continue
			}
		}
		if err != nil || req.DryRun || !slices.ContainsFunc(plans, func(p *Plan) bool { return !p.Empty() }) {
			return plans, Within(s.Name, err)
		}
		defer c.dropEarly(plans)
		if err := c.ready(plans, req.By); err != nil {
			return nil, Within(s.Name, err)
		}
		if err := shop.prepare(ctx, req, plans); err != nil {
			return nil, Within(s.Name, err)
		}
		began := time.Now()
		held, err := c.Lock(ctx, req.Wait, change.Locks, plans...)
		if err != nil {
			return nil, err
		}
		req.Wait -= time.Since(began)
		stale := held.Waited() && attempt < attempts || slices.ContainsFunc(plans, c.isStale)
		if stale && attempt < attempts {
			held.Release()
			if s, err = change.Survey(s.Dir); err != nil {
				return nil, err
			}
			continue
		}
		defer held.Release()
		if stale {
			if plans, err = c.replan(s, change, plans); err != nil {
				return nil, err
			}
			if err := shop.prepare(ctx, req, plans); err != nil {
				return nil, Within(s.Name, err)
			}
		}
		return plans, held.commitAll(req.By, change, plans)
	}
}

// ready does the slow parts of a commit that need no lock.
func (c *Committer) ready(plans []*Plan, by string) error {
	for _, p := range plans {
		if err := p.unarchive(); err != nil {
			return err
		}
		if err := c.writeEarly(p); err != nil {
			return err
		}
		if p.encode(by); p.Cleans && p.status != nil {
			p.Table.ExpectCleaned(p.status)
		}
		if len(p.Table.Entries) <= largeTable {
			continue
		}
		// A first sync waits for all that the disk has queued. No engine need wait with it.
		if err := c.Sync(p.Table.Dir); err != nil {
			return err
		}
	}
	return nil
}

func (c *Committer) isStale(p *Plan) bool {
	if !p.Survey.IsCurrent() {
		return true
	}
	for _, name := range p.Requires {
		if _, err := c.Store.Stat(p.Table.Path(name)); err != nil {
			return true
		}
	}
	if p.history == nil {
		return false
	}
	info, err := c.Store.Stat(p.Table.Path(carbon.HistoryFile))
	if p.historyInfo == nil {
		return !store.IsMissing(err)
	}
	return err != nil || info.Size() != p.historyInfo.Size() || !info.ModTime().Equal(p.historyInfo.ModTime())
}

// replan plans under the locks that were taken for old.
func (c *Committer) replan(s *snapshot.Survey, change Change, old []*Plan) ([]*Plan, error) {
	s, err := change.Survey(s.Dir)
	if err != nil {
		return nil, err
	}
	plans, err := change.Plan(s)
	again := false
	if err == nil && change.First != nil {
		again, err = change.First(plans)
	}
	for _, p := range plans {
		err = cmp.Or(err, p.unarchive())
	}
	if err == nil && (again || !slices.EqualFunc(old, plans, func(a, b *Plan) bool { return a.Survey.Site == b.Survey.Site && slices.Equal(a.Locks, b.Locks) })) {
		return nil, Refuse(snapshot.ErrBusy, "%s: its segments, its indexes or its lock settings have just changed; try again", s.Name)
	}
	return plans, Within(s.Name, err)
}

func (h *Locks) commitAll(by string, change Change, plans []*Plan) error {
	if change.Then != nil {
		defer change.Then(h, plans)
	}
	for _, p := range plans {
		if err := h.Commit(by, p); err != nil {
			return Within(p.Table.Name, err)
		}
	}
	return nil
}

// Clean makes a change of one commit to one table, under the locks of a cleanup.
func (c *Committer) Clean(ctx context.Context, req Request, s *snapshot.Survey, planner func(*snapshot.Survey) (*Plan, error)) (*Plan, error) {
	plans, err := c.Apply(ctx, req, s, Change{Locks: CleanLocks, Plan: func(s *snapshot.Survey) ([]*Plan, error) {
		p, err := planner(s)
		return []*Plan{p}, err
	}})
	if err != nil {
		return nil, err
	}
	return plans[0], nil
}
