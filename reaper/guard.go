package reaper

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"carbonfs/reaper/internal/commit"
	"carbonfs/reaper/internal/guard"
	"carbonfs/reaper/internal/loop"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// ActionUnguard is the step by which the guard gives something up.
const ActionUnguard = guard.ActionRelease

func (r *Reaper) newGuard() *guard.Guard {
	return guard.New(r.w, guard.Config{
		Lock:       r.commits.LockFile,
		Log:        r.cfg.Log,
		ProbeClock: r.commits.ProbeClock,
		WithRoom:   r.eraser.WithRoom,
		DeleteEach: r.eraser.DeleteEach,
		Expire:     r.expireClone,
		Progress:   r.cfg.Copied,
	})
}

func ofGuard(req Request) guard.Request { return guard.Request{Wait: req.Wait, DryRun: req.DryRun} }

// guardSteps turns the guard's events into steps, and reports those that have taken effect.
func (r *Reaper) guardSteps(req Request, dir string, events []guard.Event, err error) ([]Step, error) {
	var steps []Step
	for _, e := range events {
		steps = append(steps, Step{Table: e.Table, Action: e.Action, Detail: e.Detail, Bytes: e.Bytes, Files: e.Files, Alarm: e.Alarm})
		if e.Alarm && !req.DryRun {
			r.cfg.Log.Warn(e.Detail, "table", e.Table, "bytes", e.Bytes)
		}
	}
	if len(steps) == 0 || req.DryRun {
		return steps, err
	}
	return steps, errors.Join(err, r.done(req, dir, steps))
}

// keepGuard is the guard's part of a pass over a table. Where no policy names the guard, it makes no call.
func (r *Reaper) keepGuard(ctx context.Context, req Request, dir string, settings snapshot.Settings) ([]Step, error) {
	isOn := settings.Values[journal.Guard] == "true"
	if !isOn && settings.From[journal.Guard] != path.Join(dir, journal.PolicyPath) {
		return nil, nil
	}
	scope := dir
	if !isOn {
		scope = path.Dir(dir)
	}
	g, err := r.w.GuardOf(scope, snapshot.ForDisplay)
	var events []guard.Event
	switch {
	case g == nil:
		return nil, commit.Within(r.w.Name(dir), err)
	case isOn:
		events, err = r.guard.Keep(ctx, ofGuard(req), g, dir)
	case !settings.Paused:
		events, err = r.guard.Off(ctx, ofGuard(req), g, dir)
	}
	return r.guardSteps(req, dir, events, err)
}

// ReapGuard makes one pass over the guard of a folder, one of an Inventory's
// Guards. It lets expire only what was at or below the folders in scope.
func (r *Reaper) ReapGuard(ctx context.Context, req Request, folder string, scope []string) ([]Step, error) {
	var gap time.Duration
	if l := r.loop.Load(); l != nil {
		gap = l.sweep - l.sweep/10
	}
	var events []guard.Event
	settings, err := r.w.Settings(folder, snapshot.ForChange)
	switch {
	case err != nil || settings.From[journal.Guard] != path.Join(folder, journal.PolicyPath):
		return nil, nil // Its tables report a bad policy.
	case settings.Values[journal.Guard] == "true":
		events, err = r.guard.Sweep(ctx, ofGuard(req), r.w.GuardIn(folder), gap)
	case !settings.Paused:
		events, err = r.guard.Off(ctx, ofGuard(req), r.w.GuardIn(folder), folder)
	}
	steps, err := r.guardSteps(req, folder, events, err)
	if settings.Values[journal.Guard] != "true" {
		return steps, errors.Join(err, r.auditGone(req, r.w.GuardIn(folder)))
	}
	vanished, listErr := r.w.Vanished(r.w.GuardIn(folder), snapshot.ForChange)
	expired, expireErr := r.tables.Reap(ctx, req, slices.DeleteFunc(vanished, func(d *snapshot.DeletedTable) bool {
		return d.Flaw == nil && !slices.ContainsFunc(scope, func(dir string) bool { _, within := store.Within(dir, d.Origin()); return within })
	}))
	if steps = append(steps, expired...); gap == 0 {
		more, failed := r.unpin(ctx, req, r.w.GuardIn(folder), len(expired) > 0)
		steps, expireErr = append(steps, more...), errors.Join(expireErr, failed)
	}
	if len(steps) > 0 && !req.DryRun {
		r.eraser.KeepReserve(folder)
	}
	return steps, errors.Join(cmp.Or(err, listErr), expireErr, r.auditGone(req, r.w.GuardIn(folder)))
}

// guardPass is a loop's pass over a guard, which follows each sweep.
func (w work) guardPass(ctx context.Context, folder string, last error) (result loop.Result[memo]) {
	steps, err := w.r.ReapGuard(ctx, w.req, folder, w.dirs)
	if ctx.Err() == nil {
		w.report(folder, steps, err, last)
	}
	result.Err, result.Busy, result.Again = err, errors.Is(err, ErrBusy), w.r.w.Now().Add(journal.Day)
	if w.measure {
		vanished, _ := w.r.w.Vanished(w.r.w.GuardIn(folder), snapshot.ForDisplay) // The pass has reported that.
		for _, d := range vanished {
			result.Memo.usages = append(result.Memo.usages, w.r.w.DeletedUsage(d))
		}
	}
	return result
}

// UpdateGuard finds out what has vanished at and around dir since the last pass,
// if the guard is on there. Unlike a pass, it lets nothing expire.
func (r *Reaper) UpdateGuard(ctx context.Context, req Request, dir string) ([]Step, error) {
	g, err := r.w.GuardOf(dir, snapshot.ForDisplay)
	if g == nil {
		return nil, err
	}
	events, err := r.guard.Look(ctx, ofGuard(req), g, dir)
	return r.guardSteps(req, dir, events, err)
}

// refreshGuard is UpdateGuard for a change that stands whatever becomes of that.
func (r *Reaper) refreshGuard(ctx context.Context, req Request, dir string) {
	if _, err := r.UpdateGuard(ctx, req, dir); err != nil {
		r.cfg.Log.Warn("the guard is behind until the next pass", "error", err)
	}
}

// guardChange returns what setting guard=value in dir releases, as a function to
// call for the plan, and again once the policy is written.
func (r *Reaper) guardChange(ctx context.Context, dir string, settings journal.Policy) (func(Request) ([]Step, error), error) {
	value, isSet := settings[journal.Guard]
	var guards []*snapshot.Guard
	if isSet {
		if isTable, err := r.w.IsTable(dir); err != nil {
			return nil, err
		} else if isTable && value == "true" {
			return nil, commit.Refuse(snapshot.ErrUnsafe, "%s: a guard in a table would vanish with it; set guard=true in a folder above it, best in the warehouse", r.w.Name(dir))
		}
		if value != "true" {
			guards = append(guards, r.w.GuardIn(dir))
		} else if hdfs, ok := r.st.(interface{ CheckSnapshots(dir string) error }); ok {
			if err := hdfs.CheckSnapshots(dir); err != nil && r.w.Warn != nil {
				r.w.Warn("the guard can keep nothing yet: " + err.Error())
			}
		}
		// A policy that cannot be read is about to be corrected, and the next sweep goes by that.
		if before, _ := r.w.GuardOf(dir, snapshot.ForChange); before != nil && before.Folder != dir && value != "" {
			guards = append(guards, before)
		}
	}
	return func(req Request) (steps []Step, err error) {
		for _, g := range guards {
			events, offErr := r.guard.Off(ctx, ofGuard(req), g, dir)
			did, offErr := r.guardSteps(req, dir, events, offErr)
			steps, err = append(steps, did...), errors.Join(err, offErr)
		}
		return steps, err
	}, nil
}
