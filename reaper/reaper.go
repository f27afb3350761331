package reaper

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"carbonfs/snapshot"
	"carbonfs/store"
)

// Refusals, besides snapshot.ErrUnsafe. Nothing was changed.
var (
	ErrBusy     = errors.New("busy")
	ErrExpired  = errors.New("expired")
	ErrNotFound = errors.New("not found")
)

type refusal struct {
	kind error
	why  string
}

func (r *refusal) Error() string { return r.why }
func (r *refusal) Unwrap() error { return r.kind }

func refuse(kind error, format string, args ...any) error {
	return &refusal{kind, fmt.Sprintf(format, args...)}
}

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
}

// Request says who asks for a change, and how.
type Request struct {
	By string
	// Wait is how long a busy lock is retried.
	Wait   time.Duration
	DryRun bool
}

// The actions of steps.
const (
	ActionReap    = "reap"
	ActionPurge   = "purge"
	actionRecall  = "recall"
	ActionDelete  = "delete"
	actionClaim   = "claim"
	actionGone    = "verified-gone"
	actionPark    = "park"
	actionMerge   = "compact"
	actionHold    = "hold"
	actionRelease = "release"
	actionSight   = "start-countdown"
	actionMark    = "mark"
	actionUnmark  = "unmark"
	actionArchive = "archive"
	actionPolicy  = "policy"
)

// Step is one thing that a change does. Its JSON keys are a promise to users.
type Step struct {
	Table  string `json:"table"`
	Action string `json:"action"`
	// Segment is an id, the name of a leak, or empty for the table as a whole.
	Segment string `json:"segment"`
	Detail  string `json:"detail,omitempty"`
	Bytes   int64  `json:"bytes"`
	// Files are those deleted or moved, relative to the table.
	Files []string `json:"files,omitempty"`
	// SQL is what the metastore still needs to be told.
	SQL []string `json:"sql,omitempty"`
}

// Reaper changes the tables of one store. It is safe for concurrent use.
// Tables and folders are named by their absolute paths.
type Reaper struct {
	w   *snapshot.Warehouse
	st  store.Store
	cfg Config

	pace      *rate.Limiter
	slots     chan struct{}
	reserving sync.Mutex
	// loop, while one runs, is told of changes.
	loop atomic.Pointer[Loop]
}

// New returns a Reaper that does nothing until asked.
func New(w *snapshot.Warehouse, cfg Config) *Reaper {
	cfg.Parallel = cmp.Or(cfg.Parallel, DefaultParallel)
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	r := &Reaper{w: w, st: w.Store, cfg: cfg, slots: make(chan struct{}, cfg.Parallel)}
	if cfg.DeleteRate > 0 {
		r.pace = rate.NewLimiter(rate.Limit(cfg.DeleteRate), 1)
	}
	return r
}

// survey rereads a table, and fails if it must not be changed.
func (r *Reaper) survey(dir string) (*snapshot.Survey, error) {
	t, err := r.w.Reread(dir)
	if err != nil {
		return nil, err
	}
	s := r.w.Survey(t, snapshot.ForChange)
	if s.Frozen != nil {
		return s, refuse(snapshot.ErrUnsafe, "%v", s.Frozen)
	}
	return s, nil
}

// done reports steps that have taken effect.
func (r *Reaper) done(req Request, dir string, steps []Step) error {
	r.Wake(dir)
	if r.cfg.Audit == nil || len(steps) == 0 {
		return nil
	}
	if err := r.cfg.Audit(req.By, steps); err != nil {
		return fmt.Errorf("%s: the change was made, but the audit log was not written: %w", steps[0].Table, err)
	}
	return nil
}

// Wake tells the background loop, if one runs, that a table or folder has changed.
func (r *Reaper) Wake(dir string) {
	if l := r.loop.Load(); l != nil {
		l.touch(dir)
	}
}

// within prefixes an error with its table, unless it is a refusal, which names that already.
func within(s *snapshot.Survey, err error) error {
	if _, named := errors.AsType[*refusal](err); err == nil || named {
		return err
	}
	return fmt.Errorf("%s: %w", s.Name, err)
}
