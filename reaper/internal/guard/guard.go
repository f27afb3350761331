// Package guard keeps whatever vanishes from a guarded table until its deadline,
// and puts it back when asked. It writes only in the guard's own folder, except
// in PutBack and ToTrash.
//
// All changes to one guard are made in a session, under that guard's lock. Each
// can be cut off at any point and done again: a file joins the copy before a
// record relies on it, and leaves it only after the record has let it go.
package guard

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"sync"
	"syscall"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// The actions of events.
const (
	// ActionCover is a table's first copy.
	ActionCover = "guard"
	// ActionVanish is the loss of files, or of a whole table.
	ActionVanish = "vanish"
	// ActionRelease gives up what only the guard had.
	ActionRelease = "unguard"
	ActionPutBack = "put-back"
)

// Event is something that the guard did, or in a dry run would do.
type Event struct {
	Table, Action, Detail string
	Bytes                 int64
	Files                 []string
	// Alarm is set if someone should be told at once.
	Alarm bool
}

// Request says how a change is to be made.
type Request struct {
	// Wait is how long a busy lock is retried.
	Wait   time.Duration
	DryRun bool
}

// Config is what a Guard borrows from the reaper.
type Config struct {
	// Lock takes the lock of a file, making that like another, and retries while it is busy.
	Lock func(ctx context.Context, wait time.Duration, name string, like fs.FileInfo) (store.Lock, error)
	// ProbeClock fails if our clock is far from the store's, which it learns by making a file.
	ProbeClock func(name string, like fs.FileInfo) error
	// WithRoom calls write, and on a full disk calls it again after giving up the reserve.
	WithRoom func(write func() error) error
	// DeleteEach calls remove for every name, at the pace that deletions may have.
	DeleteEach func(ctx context.Context, names []string, remove func(name string) error) error
	// Expire makes a shallow clone fail from now on. Its error matches snapshot.ErrUnsafe if the clone must not be changed.
	Expire func(ctx context.Context, dir string, snapshots []string) error
	// Progress, if not nil, is told of bytes that are about to be copied, and of those that are done.
	Progress func(planned, done int64)
	Log      *slog.Logger
}

// Guard keeps the guards of one store. It is safe for concurrent use.
type Guard struct {
	w   *snapshot.Warehouse
	st  store.Store
	cfg Config
	// turns has a *sync.Mutex for each guard, so that our own sessions queue up and do not find its lock busy.
	turns sync.Map
	// places has, for each guard, the records by their paths, as lastAt has listed them.
	places sync.Map
}

// New returns a Guard that does nothing until asked.
func New(w *snapshot.Warehouse, cfg Config) *Guard { return &Guard{w: w, st: w.Store, cfg: cfg} }

// A keeper holds on to files after they are deleted. It is made for one session.
type keeper interface {
	// begin returns the folder that shows the guarded one as it is to be kept,
	// or "" if nothing is to be kept now. With sweep it may cost what the guard's
	// size does. It takes no snapshot within gap of the last.
	begin(sweep bool, gap time.Duration) (view string, err error)
	// isStale reports whether the copy of a table that has not moved needs a look in a sweep.
	isStale(t *snapshot.Guarded) bool
	// keep brings the copy up to date with the table at rel in the view. What
	// has left the table stays in the copy that update.From names. An update that
	// comes with an error still says what has left, which a full disk needs given up.
	keep(t *snapshot.Guarded, rel string, isSame func() error) (*update, error)
	// pin makes t.Copy last, for a table that has vanished.
	pin(t *snapshot.Guarded)
	// drop gives up files that have left the table, and that no record names.
	drop(t *snapshot.Guarded, files []string) error
	// end gives up what no record needs any more. behind are the homes that could not be brought up to date.
	end(behind map[string]bool) error
}

// update is what keep has done and found.
type update struct {
	*snapshot.Comparison
	// problem says what the copy lacks.
	problem error
	// finish, if not nil, is to be called once the record has taken all this in.
	finish func() error
}

// session is the work on one guard under its lock. A dry run has no lock, and writes nothing.
type session struct {
	*Guard
	ctx    context.Context
	req    Request
	guard  *snapshot.Guard
	keeper keeper
	// like is the guard's own folder, whose owner and mode all in it get.
	like fs.FileInfo
	lock store.Lock

	view    string
	hasRead bool
	// tables has the homes that were read, and saved what their records say on disk.
	tables            map[string]*snapshot.Guarded
	saved             map[string]string
	hadLosses, behind map[string]bool
	// guarded has the folders that a sweep has found this guard to cover.
	guarded  map[string]bool
	policies map[string]policyFile
	// probe compares our clock with the store's, the first time that it is called.
	probe func() error
	// search is liveHomes, likewise.
	search func() (map[string]bool, error)
	events []Event
	// closing is set if the guard has been turned off.
	closing bool
	// claimed are the homes to erase once the lock is given back.
	claimed []string
}

func (g *Guard) inSession(ctx context.Context, req Request, guard *snapshot.Guard, work func(*session) error) ([]Event, error) {
	s := &session{
		Guard: g, ctx: ctx, req: req, guard: guard,
		tables: map[string]*snapshot.Guarded{}, saved: map[string]string{}, hadLosses: map[string]bool{}, behind: map[string]bool{},
		guarded: map[string]bool{}, policies: map[string]policyFile{},
	}
	s.probe, s.search = sync.OnceValue(s.checkClock), sync.OnceValues(s.liveHomes)
	switch st := g.st.(type) {
	case store.Snapshotter:
		s.keeper = &snapshots{session: s, hdfs: st}
	case store.Linker:
		s.keeper = &links{session: s, disk: st}
	default:
		return nil, fmt.Errorf("%s: this store has neither hard links nor snapshots; set guard=false", g.w.Name(guard.Folder))
	}
	if req.DryRun {
		err := work(s)
		return s.events, err
	}
	err := s.locked(work)
	for _, home := range s.claimed {
		err = errors.Join(err, s.erase(home))
	}
	return s.events, err
}

func (s *session) locked(work func(*session) error) error {
	turn, _ := s.turns.LoadOrStore(s.guard.Folder, &sync.Mutex{})
	turn.(*sync.Mutex).Lock()
	defer turn.(*sync.Mutex).Unlock()
	err := s.makeDir()
	if err == nil {
		s.lock, err = s.cfg.Lock(s.ctx, s.req.Wait, path.Join(s.guard.Dir(), lockFile), s.like)
	}
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; a guard admits only root and the account that made it, so run as that, or give %s to this account with chown -R", err, s.guard.Dir())
	}
	if err != nil {
		return s.failed(s.guard.Folder, err)
	}
	return errors.Join(work(s), s.lock.Close())
}

const lockFile = "lock"

// makeDir makes the guard's folder private. Hard links have their files' modes,
// but not the protection of the folders above them, and records name those files.
func (s *session) makeDir() (err error) {
	if s.like, err = s.st.Stat(s.guard.Dir()); !store.IsMissing(err) {
		return err
	}
	folder, err := s.st.Stat(s.guard.Folder)
	if err != nil {
		return err
	}
	if err := store.MkdirAll(s.st, s.guard.Folder, path.Dir(s.guard.Dir()), folder); err != nil {
		return err
	}
	private := journal.Access{Mode: 0o700, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}.Info()
	if err := store.MkdirAll(s.st, s.guard.Folder, s.guard.Dir(), private); err != nil {
		return err
	}
	s.like, err = s.st.Stat(s.guard.Dir())
	return err
}

// failed names the table, and adds the remedy for a full disk.
func (g *Guard) failed(dir string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EDQUOT):
		err = fmt.Errorf("%w; raise the quota, since even a purge must first write a little", err)
	case IsFull(err):
		err = fmt.Errorf("%w; free some space, for one with `carbonfs purge`", err)
	}
	return fmt.Errorf("%s: the guard: %w", g.w.Name(dir), err)
}

// IsFull reports whether err says that a disk or a quota is full.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// IsUnread tells a file that could not be read from one that is gone or damaged. Another try may give another answer.
func IsUnread(err error) bool {
	_, isOfStore := errors.AsType[*fs.PathError](err)
	return isOfStore && !store.IsMissing(err)
}

// checkClock compares our clock with the store's. Where no file can be made for that, ours must do.
func (s *session) checkClock() error {
	if s.req.DryRun {
		return nil
	}
	probe := path.Join(s.guard.Dir(), "clock")
	err := s.remove(probe)
	if err == nil {
		err = s.cfg.WithRoom(func() error { return s.cfg.ProbeClock(probe, s.like) })
	}
	if !IsFull(err) {
		return err
	}
	return nil
}

// now is the time from which a countdown may run. If our clock is far from the store's, it is the store's.
func (s *session) now() (time.Time, error) {
	var skew interface{ Ahead() time.Duration }
	if err := s.probe(); errors.As(err, &skew) {
		return s.w.Now().Add(-skew.Ahead()).UTC(), nil
	} else if err != nil {
		return time.Time{}, err
	}
	return s.w.Now().UTC(), nil
}

func (s *session) report(t *snapshot.Guarded, e Event) {
	e.Table = s.w.Name(t.Origin())
	s.events = append(s.events, e)
}

// read returns a home as this session has it.
func (s *session) read(home string) *snapshot.Guarded {
	if s.tables[home] == nil {
		t := s.guard.Read(home)
		s.hasRead = true
		if s.tables[home] = t; t.GuardRecord != nil {
			data, _ := t.Format() // What was read can be written.
			s.saved[home], s.hadLosses[home] = string(data), len(t.Losses) > 0
		}
	}
	return s.tables[home]
}

// save writes a record, if it has changed.
func (s *session) save(t *snapshot.Guarded) error {
	data, err := t.Format()
	if err != nil || s.req.DryRun || s.saved[t.Home] == string(data) {
		return err
	}
	if s.saved[t.Home] == "" {
		if err := store.MkdirAll(s.st, s.guard.Dir(), t.Home, s.like); err != nil {
			return err
		}
	}
	// A recall that was cut off may have left copies of what is no longer lost.
	if s.hadLosses[t.Home] && len(t.Losses) == 0 && t.Vanished.IsZero() {
		// One that has just moved its last file in still needs the folder.
		elsewhere, _ := s.elsewhere(t.Home, stagingDir) // Otherwise it goes with the home.
		if left, _ := s.st.List(cmp.Or(elsewhere, path.Join(t.Home, stagingDir))); len(left) > 0 {
			if err := s.unstage(s.ctx, t.Home, stagingDir); err != nil {
				return err
			}
		}
	}
	if err := s.write(t.RecordFile(), data); err != nil {
		return err
	}
	s.saved[t.Home] = string(data)
	return nil
}

// write atomically and durably replaces a file of the guard.
func (s *session) write(name string, data []byte) error { return s.writeLike(name, data, s.like) }

func (s *session) writeLike(name string, data []byte, like fs.FileInfo) error {
	staged := name + ".next"
	if err := s.lock.Check(); err != nil {
		return err
	}
	err := s.st.Create(staged, data, like)
	if errors.Is(err, fs.ErrExist) {
		if err = s.st.Remove(staged); err == nil {
			err = s.st.Create(staged, data, like)
		}
	}
	if err == nil {
		err = s.st.Replace(staged, name)
	}
	if err != nil {
		return err
	}
	return s.st.Sync(path.Dir(name))
}

func (g *Guard) remove(name string) error {
	if err := g.st.Remove(name); !store.IsMissing(err) {
		return err
	}
	return nil
}

// HomeName names the folder that keeps a table which was deleted, or vanished, at a time. Names sort by that time.
func HomeName(at time.Time) string { return at.Format("20060102T150405.000Z-") + rand.Text()[:8] }
