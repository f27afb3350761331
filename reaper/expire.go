package reaper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"carbonfs/reaper/internal/commit"
	"carbonfs/reaper/internal/guard"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
)

// ReapFolder makes one pass over a folder's deleted tables: it finishes what
// was begun, and deletes for good those that are due.
func (r *Reaper) ReapFolder(ctx context.Context, req Request, folder string) ([]Step, error) {
	all, err := r.w.Deleted(folder, snapshot.ForChange)
	errs := []error{err}
	all = slices.DeleteFunc(all, func(d *snapshot.DeletedTable) bool { return d.Vanished != nil }) // Those are for ReapGuard.
	if !req.DryRun && slices.ContainsFunc(all, r.isAstray) {
		errs = append(errs, r.settleDeleted(ctx, req, folder))
	}
	var steps []Step
	for _, d := range all {
		var did []Step
		switch err = d.Flaw; {
		case d.Claimed:
			did, err = r.eraseHome(ctx, req, d.Home, Step{Table: r.w.Name(d.Home), Action: ActionReap, Detail: "claimed earlier"})
		case d.Due(r.w.Now()):
			did, err = r.expire(ctx, req, d, ActionReap, func(d *snapshot.DeletedTable) (bool, error) {
				return d.Due(r.w.Now()), r.w.CheckShort(d.Settings, journal.TableRetention)
			})
		}
		if steps = append(steps, did...); !errors.Is(err, ErrNotFound) {
			errs = append(errs, err)
		}
	}
	return steps, errors.Join(errs...)
}

// isAstray reports whether a deletion or a recall of a table is half done.
func (r *Reaper) isAstray(d *snapshot.DeletedTable) bool {
	return d.Vanished == nil && !d.Claimed && d.Flaw == nil && (d.Dir == "" || len(r.w.StrayIndexes(d)) > 0)
}

func (r *Reaper) settleDeleted(ctx context.Context, req Request, folder string) error {
	lock, _, err := r.commits.LockFolder(ctx, req.Wait, folder)
	if err != nil {
		return err
	}
	defer r.commits.Unlock(lock)
	all, err := r.w.Deleted(folder, snapshot.ForChange)
	errs := []error{err}
	for _, d := range all {
		switch {
		case !r.isAstray(d):
			continue
		case d.Dir == "":
			err = r.vacate(d)
		default:
			err = r.bringIndexes(d)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: index tables cannot follow their parent: %w", r.w.Name(d.Home), err))
		}
	}
	return errors.Join(errs...)
}

// PurgeTable deletes a table in the trash for good, whatever its deadline. A hold refuses it.
func (r *Reaper) PurgeTable(ctx context.Context, req Request, deleted *snapshot.DeletedTable) ([]Step, error) {
	check := func(d *snapshot.DeletedTable) (bool, error) {
		switch {
		case d.Hold != nil:
			return false, commit.Refuse(snapshot.ErrUnsafe, "the deleted table is held; release it first")
		case d.Settings.Paused:
			return false, commit.Refuse(snapshot.ErrUnsafe, "%s sets paused=true; lift that with `carbonfs policy` first", d.Settings.From[journal.Paused])
		}
		return true, nil
	}
	if deleted.Vanished != nil {
		return r.purgeVanished(ctx, req, deleted, check)
	}
	return r.expire(ctx, req, deleted, ActionPurge, check)
}

// expire claims a deleted table by renaming its home, and then erases that without a lock.
func (r *Reaper) expire(ctx context.Context, req Request, deleted *snapshot.DeletedTable, action string, wanted func(*snapshot.DeletedTable) (bool, error)) ([]Step, error) {
	name, home := r.deletedName(deleted), deleted.Home
	claims, err := r.withDeleted(ctx, req, deleted, func(d *snapshot.DeletedTable, like fs.FileInfo) ([]Step, error) {
		ok, err := wanted(d)
		if ok && err == nil {
			err = cmp.Or(r.w.EngineFlaw, r.w.CheckAlone(d.Dir))
		}
		if ok && err == nil && !req.DryRun {
			home += snapshot.ClaimedSuffix
			err = r.claimHome(d, like)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if !ok {
			return nil, nil
		}
		return []Step{{Table: name, Action: actionClaim, Detail: "the deleted table " + d.Name}}, nil
	})
	if err != nil || len(claims) == 0 {
		return nil, err
	}
	return r.eraseHome(ctx, req, home, Step{Table: name, Action: action, Detail: claims[0].Detail})
}

func (r *Reaper) claimHome(d *snapshot.DeletedTable, like fs.FileInfo) error {
	probe := path.Join(d.Home, journal.ManifestFile+commit.StagedSuffix)
	if err := r.commits.Remove(probe); err != nil {
		return err
	}
	err := r.commits.ProbeClock(probe, like)
	if guard.IsFull(err) {
		r.spendReserve()
		err = r.commits.ProbeClock(probe, like)
	}
	if err != nil {
		return err
	}
	return r.st.Move(d.Home, d.Home+snapshot.ClaimedSuffix)
}

// eraseHome deletes all in a claimed home. It follows no link, and knows no location outside.
func (r *Reaper) eraseHome(ctx context.Context, req Request, home string, step Step) ([]Step, error) {
	files, err := r.w.Below(home)
	step.Files, step.Bytes = files.Paths, files.Bytes
	if err == nil && req.DryRun {
		return []Step{step}, nil
	}
	if err == nil {
		// Whoever claimed it may have died before syncing.
		err = r.st.Sync(path.Dir(home))
	}
	if err == nil {
		r.forgetGuarded(ctx, req, home)
	}
	r.progress(len(files.Paths), 0)
	for batch := range slices.Chunk(files.Paths, batchFiles) {
		if err != nil {
			break
		}
		if err = r.checkLease(); err == nil {
			err = r.eraseEach(ctx, batch, r.cfg.Parallel, func(name string) error { return r.commits.RemoveListed(path.Join(home, name)) })
		}
	}
	for _, dir := range files.Dirs {
		if err == nil {
			err = r.commits.RemoveIfEmpty(path.Join(home, dir))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: the deleted table stays claimed until its files can be deleted: %w", step.Table, err)
	}
	gone := step
	gone.Action = actionGone
	return []Step{step}, r.done(req, path.Dir(path.Dir(path.Dir(home))), []Step{gone})
}
