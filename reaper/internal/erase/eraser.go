// Package erase makes passes over tables. A pass claims what the rules say is due, deletes
// its files, and archives its entries. Locks are held to claim and to archive, never while deleting.
package erase

import (
	"context"
	"sync"

	"golang.org/x/time/rate"

	"carbonfs/reaper/internal/commit"
	"carbonfs/reaper/internal/tables"
	"carbonfs/snapshot"
	"carbonfs/store"
)

// The actions of steps.
const (
	actionReap    = tables.ActionReap
	actionPurge   = tables.ActionPurge
	actionClaim   = tables.ActionClaim
	actionGone    = tables.ActionGone
	actionArchive = "archive"
	actionMend    = "mend"
	actionSpare   = "spare"
)

// Config is what an Eraser borrows from the reaper.
type Config struct {
	// DeleteRate, unless it is zero, bounds the files deleted per second.
	DeleteRate float64
	// Progress, if not nil, is told of files that are about to be deleted, and of those that are gone.
	Progress func(planned, done int)
	// Audit writes steps to the audit log. Done does so for a commit, and tells the loop of it.
	Audit, Done func(req commit.Request, dir string, steps []commit.Step) error
	// CheckLease fails if this process may no longer delete.
	CheckLease func() error
	// KeepGuard has the guard record what a table has lost, and give up what is claimed.
	KeepGuard func(ctx context.Context, req commit.Request, dir string, settings snapshot.Settings) ([]commit.Step, error)
	// KeepAlarm, if not nil, may change the table's holds, and then returns steps. After an error nothing may be deleted.
	KeepAlarm func(ctx context.Context, req commit.Request, s *snapshot.Survey) ([]commit.Step, error)
}

// Eraser deletes in one store. It is safe for concurrent use.
type Eraser struct {
	// LargeBacklog is the number of due segments above which a table is reaped in parts.
	LargeBacklog int
	// LargestTrash is the number of segments in a trash above which only a purge deletes any.
	LargestTrash int

	w       *snapshot.Warehouse
	st      store.Store
	commits *commit.Committer
	cfg     Config

	pace      *rate.Limiter
	slots     chan struct{}
	reserving sync.Mutex
}

// New returns an Eraser that does nothing until asked.
func New(commits *commit.Committer, cfg Config) *Eraser {
	r := &Eraser{LargeBacklog: largeBacklog, LargestTrash: largestTrash, w: commits.Warehouse, st: commits.Store, commits: commits, cfg: cfg, slots: make(chan struct{}, commits.Parallel)}
	if cfg.DeleteRate > 0 {
		r.pace = rate.NewLimiter(rate.Limit(cfg.DeleteRate), 1)
	}
	return r
}
