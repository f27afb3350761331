package erase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"sync"

	"carbonfs/reaper/internal/commit"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

var errVoid = errors.New("the claim no longer stands")

// eraseClaimed deletes the files of all committed claims, whoever made them.
// unguard then takes them out of the guard. It returns the claims that may now be archived.
func (r *Eraser) eraseClaimed(ctx context.Context, req commit.Request, claimed *claims, unguard func() error) (erased []journal.Note, steps []commit.Step, err error) {
	var t *snapshot.Table
	if claimed.survey != nil {
		t = claimed.survey.Table
	} else if t, err = r.w.Reread(claimed.dir); err != nil {
		return nil, nil, err
	}
	erasures, err := r.eraseAll(ctx, t, claimed.keepsNamed, slices.DeleteFunc(t.Journal.Notes(), func(note journal.Note) bool { return !t.IsCommitted(note) }))
	if len(erasures) > 0 {
		if failed := unguard(); failed != nil {
			return nil, nil, errors.Join(err, fmt.Errorf("%s: its entries stay claimed until the guard can give up their files: %w", t.Name, failed))
		}
	}
	var audited []commit.Step
	for _, e := range erasures {
		step := claimed.stepOf(e.Note)
		if len(e.spared) > 0 {
			step.Files = slices.DeleteFunc(slices.Clone(step.Files), func(name string) bool { return slices.Contains(e.spared, name) })
			step.Bytes = max(0, step.Bytes-e.sparedBytes)
			spare := commit.Step{Table: t.Name, Action: actionSpare, Segment: e.ID, Detail: "not deleted, since they are in use again", Files: e.spared, Bytes: e.sparedBytes}
			steps, audited = append(steps, spare), append(audited, spare)
		}
		erased, steps = append(erased, e.Note), append(steps, step)
		step.Action = actionGone
		audited = append(audited, step)
	}
	if len(audited) > 0 {
		if failed := r.cfg.Audit(req, t.Dir, audited); failed != nil {
			return nil, steps, errors.Join(err, fmt.Errorf("%s: its entries stay claimed until the audit log can be written: %w", t.Name, failed))
		}
	}
	return erased, steps, err
}

// erasure is the deletion of one claim's files.
type erasure struct {
	journal.Note
	keepsNamed bool
	err        error

	mu sync.Mutex
	// spared are the files that a live segment seems to need, or that have been replaced since the claim.
	spared      []string
	sparedBytes int64
}

// eraseAll returns the claims whose files are durably gone. A failure stops only its own claim.
// With keepsNamed, it leaves the .segment files that entries name: archive deletes those.
func (r *Eraser) eraseAll(ctx context.Context, t *snapshot.Table, keepsNamed bool, claims []journal.Note) ([]*erasure, error) {
	if len(claims) == 0 {
		return nil, nil
	}
	// Whoever committed may have died before syncing.
	if err := r.commits.Sync(t.Path(carbon.MetadataDir), t.Path(journal.Dir)); err != nil {
		return nil, fmt.Errorf("%s: %w", t.Name, err)
	}
	erasures, planned := make([]*erasure, len(claims)), 0
	for i, note := range claims {
		erasures[i], planned = &erasure{Note: note, keepsNamed: keepsNamed}, planned+len(note.Claim.Paths)
	}
	r.progress(planned, 0)
	l := &lookout{r: r, dir: t.Dir, table: t}
	snapshot.Each(len(claims), r.commits.Parallel, func(i int) {
		erasures[i].err = r.eraseClaim(ctx, l, erasures[i], max(1, r.commits.Parallel/len(claims)))
	})
	if errors.Is(l.err, snapshot.ErrNotTable) {
		return nil, nil // It was dropped, or moved to the trash with its claims.
	}
	if err := errors.Join(l.err, ctx.Err()); err != nil {
		return nil, err
	}
	var errs []error
	touched := map[string]bool{}
	for _, e := range erasures {
		if e.err == nil {
			addParents(touched, e.Claim.Files)
		} else if !errors.Is(e.err, errVoid) {
			errs = append(errs, fmt.Errorf("%s: %s stays claimed until its files can be deleted: %w", t.Name, e.Describe(), e.err))
		}
	}
	dirs := slices.Sorted(maps.Keys(touched))
	synced := make([]error, len(dirs))
	snapshot.Each(len(dirs), r.commits.Parallel, func(i int) { synced[i] = r.commits.Sync(t.Path(dirs[i])) })
	if err := cmp.Or(synced...); err != nil {
		return nil, errors.Join(append(errs, fmt.Errorf("%s: %w", t.Name, err))...)
	}
	return slices.DeleteFunc(erasures, func(e *erasure) bool { return e.err != nil }), errors.Join(errs...)
}

// eraseFile deletes one file of a claim, unless it is no longer the one that was claimed.
func (r *Eraser) eraseFile(t *snapshot.Table, e *erasure, name string) error {
	if e.keepsNamed && t.NamesFile(name) && !t.Needs(name) {
		return nil
	}
	ours, err := r.commits.IsRecorded(t, e.Claim.Files, name)
	if err != nil {
		return err
	}
	if _, reusable := e.Claim.Versions[name]; ours && commit.IsLockFile(name) {
		// One that has been taken since the claim is spared.
		if err := r.commits.RemoveUnderLocks(t.Dir, name); !store.IsBusy(err) {
			return err
		}
	} else if ours && reusable {
		return r.commits.Remove(t.Path(name))
	} else if ours {
		return r.commits.RemoveListed(t.Path(name))
	}
	info, err := r.st.Stat(t.Path(name))
	if store.IsMissing(err) {
		return nil
	}
	if err == nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.spared, e.sparedBytes = append(e.spared, name), e.sparedBytes+info.Size()
	}
	return err
}

// addParents adds the folders that a deletion changed. A segment's own folder
// counts too, since an unknown file may have kept it.
func addParents(touched map[string]bool, files journal.Files) {
	for _, name := range slices.Concat(files.Paths, files.Dirs) {
		touched[path.Dir(name)] = true
	}
}

func (r *Eraser) eraseClaim(ctx context.Context, l *lookout, e *erasure, workers int) error {
	claim := e.Claim
	// Data goes before the indexes that name it, and those before the .segment file.
	var phases [3][]string
	for _, name := range claim.Paths {
		if path.IsAbs(name) && !r.w.AllowsLocation(name) && !r.isOwnClaim(l.dir, claim) {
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
		t, err := l.current()
		if err == nil && !t.IsCommitted(t.Journal.Note(e.Key)) {
			err = errVoid
		}
		return t, err
	}
	for _, names := range phases {
		err := r.eraseEach(ctx, names, workers, func(name string) error {
			t, err := table()
			if err != nil {
				return err
			}
			return r.eraseFile(t, e, name)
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
			if err := r.commits.RemoveIfEmpty(t.Path(dir)); err != nil {
				return err
			}
		}
	}
	return nil
}

// isOwnClaim reports whether a claim can be trusted to lead outside its table:
// it was made for this very table, in a journal that no lesser account owns.
func (r *Eraser) isOwnClaim(dir string, claim *journal.Claim) bool {
	info, err := r.st.Stat(path.Join(dir, journal.Path))
	return err == nil && claim.Table == r.st.URL(dir) && store.IsLocal(r.st) && int(store.Sys(info).Uid) == os.Geteuid()
}
