package erase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"carbonfs/reaper/internal/commit"
	"carbonfs/reaper/internal/guard"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// On a full disk, this many claims are written at a time.
const claimsWhenFull = 32

// A backlog of more than largeBacklog segments is reaped in parts, which bounds the memory
// that their claims take. Each part costs a survey, so there are at most backlogParts.
const (
	largeBacklog = 12_000
	backlogParts = 4
)

// Recording and reaping take about 4 kB of memory for each item of a trash, in a process that serves all other tables too.
const largestTrash = 250_000

// checkSize refuses to record and to reap a table whose trash is too large.
func (r *Eraser) checkSize(s *snapshot.Survey, action string) error {
	if action != actionReap || len(s.Items) <= r.LargestTrash {
		return nil
	}
	return fmt.Errorf("its trash has %d segments, and the reaper takes on at most %d, so it deletes none and records no versions; "+
		"run `carbonfs purge --older-than` once, on a host that has several GB of memory to spare", len(s.Items), r.LargestTrash)
}

// needsUpkeep reports whether a round has claims to finish, or entries to keep from the engines.
// Being right then comes before the memory, even in a trash that is too large.
func needsUpkeep(s *snapshot.Survey) bool {
	return s.Settings.Shield || s.Settings.Alarm > 0 || len(s.Journal.Notes()) > 0 || slices.ContainsFunc(s.Items, func(it *snapshot.Item) bool { return it.Hold != nil })
}

// backlogLimit returns how many claims one commit may have, or 0 for all.
func (r *Eraser) backlogLimit(s *snapshot.Survey) int {
	due := 0
	for _, it := range s.Items {
		if it.Due(s.Now) {
			due++
		}
	}
	if due <= r.LargeBacklog {
		return 0
	}
	return max(r.LargeBacklog, (due+backlogParts-1)/backlogParts)
}

// Pass makes rounds until one leaves nothing more to do.
func (r *Eraser) Pass(ctx context.Context, req commit.Request, dir string, c Claiming) ([]commit.Step, error) {
	if c.action = actionReap; c.Purge != nil {
		c.action = actionPurge
	}
	var steps []commit.Step
	var guardErr error
	c.keepGuard = func(settings snapshot.Settings) error {
		did, err := r.cfg.KeepGuard(ctx, req, dir, settings)
		// The pass may have made room on a full disk. No other failure is mended by a later call.
		if steps = append(steps, did...); guardErr == nil || guard.IsFull(guardErr) {
			guardErr = err
		}
		return err
	}
	for round := 1; ; round++ {
		did, again, err := r.round(ctx, req, dir, &c)
		steps = append(steps, did...)
		if guard.IsFull(err) && !c.diskFull && !req.DryRun {
			r.spendReserve()
			c.limit, c.diskFull = claimsWhenFull, true
			continue
		}
		// Leaks that are gone may let their entries be archived.
		if again && (round == 1 || c.limit > 0) && (err == nil || c.limit > 0) {
			continue
		}
		if len(steps) > 0 && !req.DryRun {
			r.KeepReserve(dir)
		}
		if !req.DryRun && c.tooLarge == nil && slices.ContainsFunc(steps, func(step commit.Step) bool { return step.Action == c.action }) {
			r.commits.RecordReaped(ctx, req, dir)
		}
		if errors.Is(err, guardErr) {
			return steps, err
		}
		return steps, errors.Join(err, guardErr)
	}
}

// round claims, deletes and archives once. A step that fails does not stop the
// next, which may have the work of an earlier pass to finish. again is set if
// the round may have made more work possible.
func (r *Eraser) round(ctx context.Context, req commit.Request, dir string, c *Claiming) (steps []commit.Step, again bool, err error) {
	s, settleErr := r.prepare(ctx, req, dir, *c)
	if s == nil {
		return nil, false, settleErr
	}

	if c.tooLarge = r.checkSize(s, c.action); c.tooLarge == nil {
		r.commits.RecordSeen(ctx, req, s)
	} else if !needsUpkeep(s) {
		return nil, false, errors.Join(settleErr, commit.Within(s.Name, c.tooLarge))
	}
	c.barred = c.tooLarge
	if r.cfg.KeepAlarm != nil {
		alarm, err := r.cfg.KeepAlarm(ctx, req, s)
		defer func() { steps = append(alarm, steps...) }()
		if c.barred = errors.Join(c.tooLarge, err); len(alarm) > 0 {
			// A dry run has made no hold, and so would show deletions that a real one spares.
			if s, err = r.commits.Survey(dir); err != nil || req.DryRun {
				return nil, false, errors.Join(settleErr, c.barred, err)
			}
		}
	}
	if c.action == actionReap && !req.DryRun {
		c.limit = cmp.Or(c.limit, r.backlogLimit(s))
	}
	settings, hasLosses, parent := s.Settings, s.Kept() != nil, ""
	if s.Schema != nil && s.Schema.IsIndex && slices.ContainsFunc(s.Entries, func(e *carbon.Entry) bool { return !e.Status.Live() }) {
		parent, _ = s.Parent() // Its own next pass archives otherwise.
	}
	claimed, claimErr := r.claim(ctx, req, s, *c)
	if claimed == nil {
		return nil, false, errors.Join(settleErr, claimErr)
	}
	if req.DryRun {
		return claimed.steps, false, errors.Join(settleErr, claimErr)
	}

	unguard := func() error {
		// The guard learns from the claims that these files were reaped, and gives them up. A record with losses must say so before the claims go.
		if err := c.keepGuard(settings); hasLosses {
			return err
		}
		return nil
	}
	erased, steps, eraseErr := r.eraseClaimed(ctx, req, claimed, unguard)
	archived, archiveErr := r.archive(ctx, req, claimed, erased, c.limit > 0 && !c.diskFull, func() { _ = unguard() })
	if parent != "" && len(erased)+len(archived) > 0 && archiveErr == nil {
		archiveErr = r.archiveSpent(ctx, req, parent)
	}
	if claimed.needsMending && !claimed.busy {
		mended, err := r.Mend(ctx, req, dir)
		archived, archiveErr = append(archived, mended...), errors.Join(archiveErr, err)
	}

	again = len(erased) > 0 && archiveErr == nil && !claimed.busy && !claimed.unaudited && (c.limit > 0 || slices.ContainsFunc(erased, isLeak))
	return slices.Concat(claimed.steps, steps, archived), again, errors.Join(settleErr, claimErr, eraseErr, archiveErr)
}

// prepare surveys a table, after finishing any change of its rows that is half
// done. It returns no survey if the table must not be changed.
func (r *Eraser) prepare(ctx context.Context, req commit.Request, dir string, c Claiming) (*snapshot.Survey, error) {
	purpose := snapshot.ForChange
	// The survey reports a bad policy.
	if settings, err := r.w.Settings(dir, snapshot.ForDisplay); err == nil && !req.DryRun && c.keepGuard(settings) == nil {
		purpose = snapshot.ForPass
	}
	s, err := r.commits.SurveyFor(dir, purpose)
	switch {
	case err != nil && s != nil && !s.Damaged && c.action == actionReap && !slices.ContainsFunc(s.Items, func(it *snapshot.Item) bool { return it.Due(s.Now) }):
		return nil, nil // It is read-only, and there is nothing that we would do.
	case err != nil:
		return nil, err
	case req.DryRun || !commit.IsHalfDone(s) && !s.IsWriting():
		return s, nil
	}
	var unsettled error
	if s.IsWriting() {
		unsettled = commit.Within(s.Name, r.commits.ClearWriting(ctx, s.Table))
	}
	if commit.IsHalfDone(s) {
		unsettled = errors.Join(unsettled, r.commits.Settle(ctx, req, s))
	}
	if s, err = r.commits.Survey(dir); err != nil {
		return nil, err
	}
	return s, unsettled
}

func isLeak(note journal.Note) bool { return note.Kind == journal.Leak }
