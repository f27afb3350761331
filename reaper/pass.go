package reaper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
)

// On a full disk, this many claims are written at a time.
const claimsWhenFull = 32

// Reap makes one pass over a table: it finishes what was committed before,
// claims what is due, deletes it and archives it. It returns what it did, and
// all that it could not.
func (r *Reaper) Reap(ctx context.Context, req Request, dir string) ([]Step, error) {
	return r.pass(ctx, req, dir, claiming{action: ActionReap, wanted: r.due})
}

// Purge reaps items now, whatever their deadlines. A hold refuses it.
func (r *Reaper) Purge(ctx context.Context, req Request, dir string, keys []journal.Key) ([]Step, error) {
	return r.pass(ctx, req, dir, claiming{action: ActionPurge, wanted: func(s *snapshot.Survey, candidates []*snapshot.Item) ([]*snapshot.Item, error) {
		if s.Settings.Paused {
			return nil, refuse(snapshot.ErrUnsafe, "%s: %s sets paused=true; lift that with `carbonfs policy` first", s.Name, s.Settings.From[journal.Paused])
		}
		byKey := make(map[journal.Key]*snapshot.Item, len(candidates))
		for _, it := range candidates {
			byKey[it.Key] = it
		}
		var wanted []*snapshot.Item
		for _, key := range keys {
			switch it := byKey[key]; {
			case it == nil && s.Entry(key) != nil && s.Entry(key).Status.Live():
				return nil, notInTrash(s, key.ID)
			case it == nil: // It has been claimed meanwhile.
			case it.Hold != nil:
				return nil, refuse(snapshot.ErrUnsafe, "%s: %s is kept by the hold on %s; release that first", s.Name, describe(key), it.HeldBy)
			default:
				wanted = append(wanted, it)
				delete(byKey, key)
			}
		}
		return wanted, nil
	}})
}

// Purgeable returns the keys of all in a table that was retired at least age
// ago, and counts the segments that it leaves out because they are held.
func (r *Reaper) Purgeable(dir string, age time.Duration) (keys []journal.Key, held int, err error) {
	t, err := r.w.Reread(dir)
	if err != nil {
		return nil, 0, err
	}
	s := r.w.Survey(t, snapshot.ForDisplay)
	if s.Damaged {
		return nil, 0, s.Frozen
	}
	leaks, _, _ := s.Leaks() // The purge itself reports that.
	for _, it := range slices.Concat(s.Items, leaks) {
		switch {
		case age > 0 && s.Now.Sub(it.Since) < age:
		case it.Hold == nil:
			keys = append(keys, it.Key)
		case it.Key.Kind != journal.Leak:
			held++
		}
	}
	return keys, held, nil
}

func (r *Reaper) pass(ctx context.Context, req Request, dir string, c claiming) ([]Step, error) {
	var steps []Step
	for round := 1; ; round++ {
		did, again, err := r.round(ctx, req, dir, c)
		steps = append(steps, did...)
		if isFull(err) && c.limit == 0 && !req.DryRun {
			r.spendReserve()
			c.limit = claimsWhenFull
			continue
		}
		// Leaks that are gone may let their entries be archived.
		if again && (round == 1 || c.limit > 0) && (err == nil || c.limit > 0) {
			continue
		}
		if len(steps) > 0 && !req.DryRun {
			r.keepReserve(dir)
		}
		return steps, err
	}
}

// round claims, deletes and archives once. again is set if that may have made more work possible.
func (r *Reaper) round(ctx context.Context, req Request, dir string, c claiming) (steps []Step, again bool, err error) {
	s, err := r.survey(dir)
	if err != nil {
		if s != nil && !s.Damaged && c.action == ActionReap && !slices.ContainsFunc(s.Items, func(it *snapshot.Item) bool { return it.Due(s.Now) }) {
			err = nil // It is read-only, and there is nothing that we would do.
		}
		return nil, false, err
	}
	var errs []error
	if !req.DryRun && (isFollowing(s.Table) || len(unmoved(s.Table)) > 0) {
		errs = append(errs, r.settleFamily(ctx, req, s))
		if s, err = r.survey(dir); err != nil {
			return nil, false, err
		}
	}
	reasons := map[string]string{}
	p, claimErr := r.transact(ctx, req, s, func(s *snapshot.Survey) (*plan, error) { return r.planClaims(req, s, c) })
	if errs = append(errs, claimErr); claimErr == nil {
		s, errs = p.Survey, append(errs, p.stuck...)
		for _, step := range p.steps {
			if step.Action == actionClaim || step.Action == ActionPurge {
				reasons[step.Segment] = step.Detail
			} else {
				steps = append(steps, step)
			}
		}
	} else if p = newPlan(s); c.action == ActionPurge {
		return nil, false, claimErr
	}
	if req.DryRun {
		return append(steps, r.preview(p, c, reasons)...), false, errors.Join(errs...)
	}
	if !p.empty() {
		errs = append(errs, r.done(req, dir, p.steps))
	}
	if errors.Is(claimErr, ErrBusy) {
		req.Wait = 0
	}
	finished, again, err := r.finish(ctx, req, p, c, reasons)
	if errors.Is(claimErr, ErrBusy) && errors.Is(err, ErrBusy) {
		err = nil // Once is enough.
	}
	return append(steps, finished...), again, errors.Join(append(errs, err)...)
}

func committed(t *snapshot.Table) []journal.Note {
	return slices.DeleteFunc(t.Journal.Notes(), func(note journal.Note) bool { return !isCommitted(t, note) })
}

func reaped(t *snapshot.Table, claims []journal.Note, c claiming, reasons map[string]string) []Step {
	steps := make([]Step, len(claims))
	for i, note := range claims {
		steps[i] = Step{Table: t.Name, Action: c.action, Segment: note.ID, Detail: reasons[note.ID], Bytes: note.Claim.Bytes, Files: note.Claim.Paths}
		if steps[i].Detail == "" {
			steps[i].Action, steps[i].Detail = ActionReap, "claimed earlier"
		}
	}
	return steps
}

func archives(p *plan) []Step {
	return slices.DeleteFunc(slices.Clone(p.steps), func(step Step) bool { return step.Action != actionArchive })
}

// preview returns the steps that finish would take after p.
func (r *Reaper) preview(p *plan, c claiming, reasons map[string]string) []Step {
	claims := slices.DeleteFunc(p.Journal.With(journal.Record{Notes: p.notes}, 0).Notes(), func(note journal.Note) bool { return note.Claim == nil })
	steps := reaped(p.Table, claims, c, reasons)
	_, spent, _ := p.Leaks() // The plan has reported that.
	if archive, err := planArchive(p.Survey, nil, spent); err == nil {
		steps = append(steps, archives(archive)...)
	}
	return steps
}

// finish deletes the files of all committed claims, whoever made them, and archives their entries.
func (r *Reaper) finish(ctx context.Context, req Request, p *plan, c claiming, reasons map[string]string) (steps []Step, again bool, err error) {
	t := p.Table
	if !p.empty() {
		if t, err = r.w.Reread(p.Dir); err != nil {
			return nil, false, err
		}
	}
	var gone []journal.Note
	var errs []error
	if claims := committed(t); len(claims) > 0 {
		gone, errs = r.deleteClaimed(ctx, t, claims)
	}
	steps = reaped(t, gone, c, reasons)
	if len(gone) > 0 && r.cfg.Audit != nil {
		verified := slices.Clone(steps)
		for i := range verified {
			verified[i].Action = actionGone
		}
		if err := r.cfg.Audit(req.By, verified); err != nil {
			return steps, false, errors.Join(append(errs, fmt.Errorf("%s: its entries stay claimed until the audit log can be written: %w", t.Name, err))...)
		}
	}
	_, spent, _ := p.Leaks() // The plan has reported that.
	s := p.Survey
	if t != p.Table || len(gone) > 0 {
		if s, err = r.survey(p.Dir); errors.Is(err, snapshot.ErrNotTable) {
			return steps, false, errors.Join(errs...)
		}
	}
	var archive *plan
	if err == nil {
		archive, err = r.transact(ctx, req, s, func(s *snapshot.Survey) (*plan, error) { return planArchive(s, gone, spent) })
	}
	if err == nil && !archive.empty() {
		steps, err = append(steps, archives(archive)...), r.compact(ctx, req, archive)
		again = c.limit > 0 || slices.ContainsFunc(gone, func(note journal.Note) bool { return note.Kind == journal.Leak })
	}
	return steps, again, errors.Join(append(errs, err)...)
}

// compact rewrites the journal if the commit of p has left it mostly dead.
func (r *Reaper) compact(ctx context.Context, req Request, p *plan) error {
	if !p.Journal.With(p.record, len(p.line)).Bloated() {
		return nil
	}
	s, err := r.survey(p.Dir)
	if err == nil {
		_, err = r.transact(ctx, req, s, func(s *snapshot.Survey) (*plan, error) {
			p := newPlan(s)
			p.tidy = s.Journal.Bloated()
			return p, nil
		})
	}
	return err
}
