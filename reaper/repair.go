package reaper

import (
	"context"
	"path"
	"slices"

	"carbonfs/reaper/internal/guard/owed"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Repair puts back the lost files that a table and its indexes need as they are now.
func (r *Reaper) Repair(ctx context.Context, req Request, dir string) (steps []Step, err error) {
	for _, table := range append(r.w.Relatives(dir), dir) {
		t, err := r.w.Guarded(table)
		if err != nil {
			return steps, err
		}
		if !t.HasLosses() {
			continue
		}
		needed, err := r.neededNow(table)
		if err != nil {
			return steps, err
		}
		events, err := r.guard.PutBack(ctx, ofGuard(req), t, needed)
		did, err := r.guardSteps(req, table, events, err)
		if steps = append(steps, did...); err != nil {
			return steps, err
		}
	}
	if len(steps) > 0 {
		r.refreshGuard(ctx, req, dir)
	}
	return steps, nil
}

// restoreWithLost first puts back what a version needs of the guard. To restore the current version is to repair it.
func (r *Reaper) restoreWithLost(ctx context.Context, req Request, dir string, what Restoring) ([]Step, error) {
	needs := &lostNeeds{segments: map[string]bool{}, files: map[string]bool{}}
	steps, err := r.withLost(ctx, req, dir, needs, func(r *Reaper, req Request) ([]Step, error) {
		return r.restore(ctx, req, dir, what, func(restoration *snapshot.Restoration) {
			for _, file := range restoration.Needs {
				needs.files[path.Join(dir, file.File.Path)] = true
			}
			// A source must learn that its merged segment is parked, or it could never be reaped.
			for _, retired := range restoration.Retiring {
				needs.segments[retired.Entry.ID] = true
			}
		})
	})
	if err != nil || len(needs.files)+len(needs.segments) > 0 || r.planner(dir) == nil {
		return steps, err
	}
	repaired, err := r.Repair(ctx, req, dir)
	if req.DryRun {
		steps = nil // The repair's plan has them too.
	}
	return append(steps, repaired...), err
}

func (r *Reaper) neededNow(dir string) (func(file string) bool, error) {
	whole, err := r.w.WithLost(dir).Fresh(dir)
	if err == nil {
		err = whole.Unreadable
	}
	if err != nil {
		return nil, err
	}
	live, err := r.w.Reread(dir)
	if err != nil {
		return nil, err
	}
	damaged := map[string]bool{}
	for _, f := range r.w.Survey(live, snapshot.ForChange).Check() {
		damaged[f.Segment] = damaged[f.Segment] || f.Damage
	}
	return func(file string) bool {
		if e := whole.ByID(owed.SegmentOf(file)); e != nil {
			isStale := carbon.ParseName(path.Base(file)).Kind == carbon.SegmentFile && path.Base(file) != e.SegmentFile
			return e.Status.Live() && !isStale && (damaged[e.ID] || live.Unreadable != nil)
		}
		return isVital(file) || len(whole.Entries) > 0 && file == path.Join(carbon.MetadataDir, whole.Entries[0].UpdateFile)
	}, nil
}

// isVital reports whether a table needs a file whatever its segments are.
func isVital(file string) bool {
	return slices.Contains([]string{carbon.SchemaFile, carbon.StatusFile, journal.Path, path.Join(carbon.LockDir, carbon.StatusLock)}, file)
}
