package reaper

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"carbonfs/reaper/internal/commit"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
)

// splitLost tells the keys of lost segments from the others. t is nil if the table has no losses.
func (r *Reaper) splitLost(dir string, keys []journal.Key) (t *snapshot.Guarded, lost, others []journal.Key) {
	if t, _ = r.w.Guarded(dir); !t.HasLosses() { // What cannot be read has no key either.
		return nil, nil, keys
	}
	for _, key := range keys {
		if key == lostFiles || slices.ContainsFunc(t.Entries, func(e journal.LostEntry) bool { return e.Key == key }) {
			lost = append(lost, key)
		} else {
			others = append(others, key)
		}
	}
	return t, lost, others
}

// changeLostHolds gives lost segments the hold that change returns for their
// present one, and leaves the other keys to changeOthers.
func (r *Reaper) changeLostHolds(ctx context.Context, req Request, dir string, keys []journal.Key, change func(*journal.Hold) *journal.Hold,
	changeOthers func(*Reaper, Request, []journal.Key) ([]Step, error),
) (steps []Step, err error) {
	t, lost, others := r.splitLost(dir, keys)
	if len(lost) == 0 {
		return changeOthers(r, req, keys)
	}
	dryRun := req
	dryRun.DryRun = true
	if _, err := changeOthers(cmp.Or(r.planner(dir), r), dryRun, keys); err != nil {
		return nil, err
	}
	err = r.guard.EditEntries(ctx, ofGuard(req), t.Guard, dir, func(all []journal.LostEntry) []journal.LostEntry {
		for i := range all {
			if e := &all[i]; slices.Contains(lost, e.Key) {
				step := Step{Table: r.w.Name(dir), Action: actionRelease, Segment: e.ID}
				if e.Hold = change(e.Hold); e.Hold != nil {
					step.Action, step.Detail = actionHold, describeHold(e.Hold)
				}
				steps = append(steps, step)
			}
		}
		return all
	})
	if err != nil {
		return nil, err
	}
	if !req.DryRun {
		err = errors.Join(r.logLostHolds(ctx, req, dir, steps), r.done(req, dir, steps))
	}
	if len(others) == 0 {
		return steps, err
	}
	more, othersErr := changeOthers(r, req, others)
	return append(steps, more...), errors.Join(err, othersErr)
}

// logLostHolds notes the steps in the table's log, and sees that its journal has no older word on these holds.
func (r *Reaper) logLostHolds(ctx context.Context, req Request, dir string, steps []Step) error {
	s, err := r.commits.Survey(dir)
	if err == nil {
		_, err = r.apply(ctx, req, s, func(s *snapshot.Survey) (*commit.Plan, error) {
			p := commit.NewPlan(s)
			p.Steps = steps
			r.leaveToGuard(p)
			return p, nil
		})
	}
	return err
}
