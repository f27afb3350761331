package reaper

import (
	"cmp"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"carbonfs/reaper/internal/commit"
	"carbonfs/reaper/internal/erase"
	"carbonfs/reaper/internal/guard"
	"carbonfs/reaper/internal/tables"
	"carbonfs/snapshot"
	"carbonfs/store"
)

// Refusals, besides snapshot.ErrUnsafe. Nothing was changed.
var (
	ErrBusy     = snapshot.ErrBusy
	ErrExpired  = tables.ErrExpired
	ErrNotFound = snapshot.ErrNotFound
)

// DefaultParallel is the default bound on deletions under way at once.
const DefaultParallel = 16

// Config sets a Reaper's pace and its reporting. Every field may be left zero.
type Config struct {
	// DeleteRate bounds the files deleted per second, and Parallel those deleted at once.
	DeleteRate float64
	Parallel   int

	Log *slog.Logger
	// Audit is told of each step once it is done. An entry stays claimed until its deletion is audited.
	Audit func(by string, steps []Step) error
	// Progress is told of files that are about to be deleted, and of those that are gone.
	Progress func(planned, done int)
	// LockHeld is told for how long tablestatus.lock was held.
	LockHeld func(time.Duration)
	// Copied is told of bytes that the guard, a clone or an undo is about to copy, and of those that are done.
	Copied func(planned, done int64)
}

// Request says who asks for a change, and how.
type Request = commit.Request

// Step is one thing that a change does.
type Step = commit.Step

// The actions of steps.
const (
	ActionReap          = tables.ActionReap
	ActionPurge         = tables.ActionPurge
	ActionDelete        = tables.ActionDelete
	actionClaim         = tables.ActionClaim
	actionGone          = tables.ActionGone
	actionEngineDeleted = "engine-deleted"
	actionPolicy        = "policy"
)

// Reaper changes the tables of one store. It is safe for concurrent use.
// Tables and folders are named by their absolute paths.
type Reaper struct {
	w       *snapshot.Warehouse
	st      store.Store
	cfg     Config
	commits *commit.Committer
	guard   *guard.Guard
	tables  *tables.Trash
	eraser  *erase.Eraser

	// judged has the judgement of each table that has an alarm.
	judged sync.Map
	// loop, while one runs, is told of changes.
	loop atomic.Pointer[Loop]
}

// New returns a Reaper that does nothing until asked.
func New(w *snapshot.Warehouse, cfg Config) *Reaper {
	cfg.Parallel = cmp.Or(cfg.Parallel, DefaultParallel)
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	r := &Reaper{w: w, st: w.Store, cfg: cfg}
	r.commits = &commit.Committer{Disk: commit.Disk{Store: w.Store, Now: func() time.Time { return w.Now() }}, Warehouse: w, Log: cfg.Log, Parallel: cfg.Parallel, LockHeld: cfg.LockHeld, Copied: cfg.Copied}
	r.eraser = erase.New(r.commits, erase.Config{
		DeleteRate: cfg.DeleteRate, Progress: cfg.Progress, Audit: r.audit, Done: r.done, CheckLease: r.checkLease, KeepGuard: r.keepGuard, KeepAlarm: r.keepAlarm,
	})
	r.guard = r.newGuard()
	r.tables = r.newTables()
	return r
}

// done reports steps that have taken effect.
func (r *Reaper) done(req Request, dir string, steps []Step) error {
	r.Wake(dir)
	if err := r.audit(req, dir, steps); err != nil {
		return fmt.Errorf("%s: the change was made, but the audit log was not written: %w", steps[0].Table, err)
	}
	return nil
}

func (r *Reaper) audit(req Request, dir string, steps []Step) error {
	if r.cfg.Audit == nil || len(steps) == 0 {
		return nil
	}
	return r.cfg.Audit(req.By, r.deferGone(req, dir, steps))
}

// Wake tells the background loop, if one runs, that a table or folder has changed.
func (r *Reaper) Wake(dir string) {
	if l := r.loop.Load(); l != nil {
		l.schedule.Touch(dir)
	}
}
