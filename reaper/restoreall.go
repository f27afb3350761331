package reaper

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// actionLeave is the step for a table that a restore leaves as it is. Its detail says what the user must do.
const actionLeave = "leave"

// RestoreAll makes each table that was found what it was at one time. It plans them all first, and changes none if one
// refuses. It is not atomic, and running it again finishes the job. It only names the tables that were created or dropped since.
func (r *Reaper) RestoreAll(ctx context.Context, req Request, found snapshot.Inventory, what Restoring) ([]Step, error) {
	dropped, err := r.w.DroppedSince(found, what.At)
	plan := req
	plan.DryRun = true
	steps, planErr := r.restoreEach(ctx, plan, found.Tables, what, dropped)
	if err = errors.Join(append(found.Errors, err, planErr)...); err != nil {
		return nil, errors.Join(err, errors.New("no table was changed; run it again once nothing is in the way, or restore the other tables one by one"))
	}
	if !req.DryRun {
		if steps, err = r.restoreEach(ctx, req, found.Tables, what, dropped); err != nil {
			err = errors.Join(err, fmt.Errorf("some tables are not restored yet; run it again with the time %s", journal.FormatTime(what.At)))
		}
	}
	for _, d := range dropped {
		steps = append(steps, Step{Table: r.w.Name(d.Origin()), Action: actionLeave, Detail: "it " + r.pointTo(d, what.At)})
	}
	return steps, err
}

// pointTo says how to get a table back that was dropped after a time.
func (r *Reaper) pointTo(d *snapshot.DeletedTable, at time.Time) string {
	as := ""
	if _, err := r.st.Stat(d.Origin()); err == nil {
		as = " --as NAME"
	}
	return fmt.Sprintf("was dropped at %s, and is in the trash; bring it back with `carbonfs recall STORE %s%s`, and then restore that to %s",
		d.Manifest.At.UTC().Format(time.RFC3339), store.Quoted(r.w.Name(path.Join(path.Dir(d.Origin()), d.Name))), as, journal.FormatTime(at))
}

// predecessor points to the table that had a live one's name at a time, or is "".
func (r *Reaper) predecessor(dir string, at time.Time) string {
	dropped, _ := r.w.DroppedSince(snapshot.Inventory{Folders: []string{path.Dir(dir)}}, at) // It is only for the hint.
	if i := slices.IndexFunc(dropped, func(d *snapshot.DeletedTable) bool { return d.Origin() == dir }); i >= 0 {
		return "; an earlier table of that name " + r.pointTo(dropped[i], at)
	}
	return ""
}

func (r *Reaper) restoreEach(ctx context.Context, req Request, dirs []string, what Restoring, dropped []*snapshot.DeletedTable) ([]Step, error) {
	const parallel = 8
	steps, errs := make([][]Step, len(dirs)), make([]error, len(dirs))
	snapshot.Each(len(dirs), parallel, func(i int) {
		if errs[i] = ctx.Err(); errs[i] == nil {
			hasPredecessor := slices.ContainsFunc(dropped, func(d *snapshot.DeletedTable) bool { return d.Origin() == dirs[i] })
			steps[i], errs[i] = r.restoreIfChanged(ctx, req, dirs[i], what, hasPredecessor)
		}
	})
	if ctx.Err() != nil {
		errs = []error{errors.New("it was interrupted")}
	}
	return slices.Concat(steps...), errors.Join(errs...)
}

// restoreIfChanged leaves a table alone that has had no statement since, even one that could not be restored.
func (r *Reaper) restoreIfChanged(ctx context.Context, req Request, dir string, what Restoring, hasPredecessor bool) ([]Step, error) {
	if changed, err := r.w.MayHaveChanged(dir, what.At); err != nil || !changed {
		return nil, err
	}
	v, err := r.w.Versions(dir)
	if err != nil {
		return nil, err
	}
	s, at := v.Survey, what.At.Truncate(time.Millisecond)
	first, last, wasEmpty := v.Span()
	switch {
	case s.Schema != nil && s.Schema.Created > at.UnixMilli(), hasPredecessor && (first.IsZero() || first.After(at)):
		return []Step{{Table: s.Name, Action: actionLeave, Detail: "it was created since; if it should not be there, `carbonfs delete` it"}}, nil
	case s.Schema != nil && s.Schema.IsView: // The tables that it reads refuse.
		return nil, nil
	case !last.After(at) && s.StatusInfo != nil || first.IsZero():
		lost, err := v.ColumnsLostSince(at)
		return r.keepSchema(dir, lost), err
	case first.After(at) && wasEmpty && !what.KeepLoads:
		var live []string
		for _, e := range s.Entries {
			if e.Status.Live() {
				live = append(live, e.ID)
			}
		}
		if len(live) == 0 {
			return nil, nil
		}
		return r.Delete(ctx, req, dir, live)
	}
	return r.Restore(ctx, req, dir, what)
}
