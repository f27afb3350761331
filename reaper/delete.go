package reaper

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// The table and the lease are checked again after this many files or this long.
const (
	batchFiles = 512
	batchTime  = 500 * time.Millisecond
)

var errVoid = errors.New("the claim no longer stands")

// guard watches over a deletion that holds no lock.
type guard struct {
	r   *Reaper
	dir string

	mu      sync.Mutex
	table   *snapshot.Table
	checked time.Time
	files   int
	err     error
}

// current returns the table as it was at the start of this batch.
func (g *guard) current() (*snapshot.Table, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.files++; g.err != nil || g.files < batchFiles && time.Since(g.checked) < batchTime {
		return g.table, g.err
	}
	if g.err = g.r.checkLease(); g.err == nil {
		g.table, g.err = g.r.w.Peek(g.table)
	}
	if g.err == nil {
		g.err = g.table.Flaw()
	}
	g.files, g.checked = 0, time.Now()
	return g.table, g.err
}

// deleteClaimed deletes the files of a table's committed claims, and returns
// the claims whose files are durably gone. A failure stops only its own claim.
func (r *Reaper) deleteClaimed(ctx context.Context, t *snapshot.Table, claims []journal.Note) ([]journal.Note, []error) {
	// Whoever committed may have died before syncing.
	if err := r.sync(t.Path(carbon.MetadataDir), t.Path(journal.Dir)); err != nil {
		return nil, []error{fmt.Errorf("%s: %w", t.Name, err)}
	}
	planned := 0
	for _, note := range claims {
		planned += len(note.Claim.Paths)
	}
	r.progress(planned, 0)
	g := &guard{r: r, dir: t.Dir, table: t}
	results := make([]error, len(claims))
	snapshot.Each(len(claims), r.cfg.Parallel, func(i int) {
		results[i] = r.deleteClaim(ctx, g, claims[i], max(1, r.cfg.Parallel/len(claims)))
	})
	if errors.Is(g.err, snapshot.ErrNotTable) {
		return nil, nil // It was dropped, or moved to the trash with its claims.
	}
	if err := errors.Join(g.err, ctx.Err()); err != nil {
		return nil, []error{err}
	}
	var gone []journal.Note
	var errs []error
	touched := map[string]bool{}
	for i, note := range claims {
		if results[i] == nil {
			gone = append(gone, note)
			addParents(touched, note.Claim.Files)
		} else if !errors.Is(results[i], errVoid) {
			errs = append(errs, fmt.Errorf("%s: %s stays claimed until its files can be deleted: %w", t.Name, describe(note.Key), results[i]))
		}
	}
	dirs := slices.Sorted(maps.Keys(touched))
	synced := make([]error, len(dirs))
	snapshot.Each(len(dirs), r.cfg.Parallel, func(i int) { synced[i] = r.sync(t.Path(dirs[i])) })
	if err := firstOf(synced); err != nil {
		return nil, append(errs, fmt.Errorf("%s: %w", t.Name, err))
	}
	return gone, errs
}

// addParents adds the folders that a deletion changed. A segment's own folder
// counts too, since an unknown file may have kept it.
func addParents(touched map[string]bool, files journal.Files) {
	for _, name := range slices.Concat(files.Paths, files.Dirs) {
		touched[path.Dir(name)] = true
	}
}

func (r *Reaper) deleteClaim(ctx context.Context, g *guard, note journal.Note, workers int) error {
	claim := note.Claim
	// Data goes before the indexes that name it, and those before the .segment file.
	var phases [3][]string
	for _, name := range claim.Paths {
		if path.IsAbs(name) && !r.w.AllowsLocation(name) && !r.isOwnClaim(g.dir, claim) {
			return fmt.Errorf("%s is outside the table, and was claimed for %s; unless this table is a copy of that, pass --allow-location", name, claim.Table)
		}
		switch carbon.ParseName(path.Base(name)).Kind {
		case carbon.Index:
			phases[1] = append(phases[1], name)
		case carbon.SegmentFile:
			phases[2] = append(phases[2], name)
		default:
			phases[0] = append(phases[0], name)
		}
	}
	table := func() (*snapshot.Table, error) {
		t, err := g.current()
		if err == nil && !isCommitted(t, t.Journal.Note(note.Key)) {
			err = errVoid
		}
		return t, err
	}
	for _, names := range phases {
		err := r.deleteEach(ctx, names, workers, func(name string) error {
			t, err := table()
			if err != nil {
				return err
			}
			if ours, err := r.isRecorded(t, claim.Files, name); err != nil || !ours {
				return err
			}
			return r.remove(t.Path(name))
		})
		if err != nil {
			return err
		}
	}
	for _, dir := range claim.Dirs {
		t, err := table()
		if err != nil {
			return err
		}
		if _, live := t.LiveSegmentAt(dir); !live {
			if err := r.removeIfEmpty(t.Path(dir)); err != nil {
				return err
			}
		}
	}
	return nil
}

// isOwnClaim reports whether a claim can be trusted to lead outside its table:
// it was made for this very table, in a journal that no lesser account owns.
func (r *Reaper) isOwnClaim(dir string, claim *journal.Claim) bool {
	info, err := r.st.Stat(path.Join(dir, journal.Path))
	return err == nil && claim.Table == r.st.URL(dir) && store.IsLocal(r.st) && int(store.Sys(info).Uid) == os.Geteuid()
}

// deleteEach calls remove for every name, within the bounds on rate and parallelism.
func (r *Reaper) deleteEach(ctx context.Context, names []string, workers int, remove func(name string) error) error {
	errs := make([]error, len(names))
	snapshot.Each(len(names), workers, func(i int) {
		if errs[i] = ctx.Err(); errs[i] == nil && r.pace != nil {
			errs[i] = r.pace.Wait(ctx)
		}
		if errs[i] == nil {
			r.slots <- struct{}{}
			errs[i] = remove(names[i])
			<-r.slots
			r.progress(0, 1)
		}
	})
	return firstOf(errs)
}

func (r *Reaper) progress(planned, done int) {
	if r.cfg.Progress != nil {
		r.cfg.Progress(planned, done)
	}
}
