package reaper

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"carbonfs/reaper/internal/commit"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// claiming says what a pass is to claim.
type claiming struct {
	action string
	// wanted picks from the trash and the leaks, or refuses the whole pass.
	wanted func(s *snapshot.Survey, candidates []*snapshot.Item) ([]*snapshot.Item, error)
	// limit, if not zero, bounds the claims of one commit.
	limit int
	// planned, if not nil, is shown each survey that claims were planned from.
	planned func(*snapshot.Survey)
	// keepGuard does the guard's part. Its failure stops nothing else.
	keepGuard func(*snapshot.Survey)
	// promised has the deadlines that the last pass of a loop found.
	promised map[journal.Key]time.Time
}

func (r *Reaper) due(s *snapshot.Survey, candidates []*snapshot.Item) ([]*snapshot.Item, error) {
	due := slices.DeleteFunc(candidates, func(it *snapshot.Item) bool { return !it.Due(s.Now) })
	if len(due) > 0 {
		if err := r.w.CheckShort(s.Settings, journal.Retention); err != nil {
			return nil, err
		}
	}
	return due, nil
}

func describe(key journal.Key) string {
	switch key.Kind {
	case journal.Leak:
		return key.ID
	case journal.Undone:
		return key.ParkedAt()
	}
	return "segment " + key.ID
}

// claims is the result of a round's first commit.
type claims struct {
	// plan is empty if that commit failed, and busy is then set if a lock was the cause.
	plan *commit.Plan
	busy bool
	// made has the step of each claim of this round, by its segment. steps are all the others.
	made  map[string]Step
	steps []Step
}

// claim commits the claims. It returns nil if the round must end.
func (r *Reaper) claim(ctx context.Context, req Request, s *snapshot.Survey, c claiming) (*claims, error) {
	p, err := r.apply(ctx, req, s, func(s *snapshot.Survey) (*commit.Plan, error) { return r.planClaims(req, s, c) })
	switch {
	case err != nil && c.action == ActionPurge:
		return nil, err
	case err != nil:
		return &claims{plan: commit.NewPlan(s), busy: errors.Is(err, ErrBusy)}, err
	}
	result := &claims{plan: p, made: map[string]Step{}}
	for _, step := range p.Steps {
		if step.Action == actionClaim || step.Action == ActionPurge {
			step.Action = c.action
			result.made[step.Segment] = step
		} else {
			result.steps = append(result.steps, step)
		}
	}
	if !req.DryRun && !p.Empty() {
		err = r.done(req, s.Dir, p.Steps)
	}
	return result, errors.Join(append(p.Stuck, err)...)
}

// stepOf describes the deletion of a claim's files.
func (c *claims) stepOf(note journal.Note) Step {
	step, made := c.made[note.ID]
	if !made {
		step = Step{Table: c.plan.Table.Name, Action: ActionReap, Segment: note.ID, Detail: "claimed earlier"}
	}
	step.Files, step.Bytes = note.Claim.Paths, note.Claim.Bytes
	return step
}

// preview returns the steps that the whole round would take.
func (c *claims) preview() []Step {
	steps := c.steps
	for _, note := range c.plan.Journal().Notes() {
		if note.Claim != nil {
			steps = append(steps, c.stepOf(note))
		}
	}
	if p, err := planArchive(c.plan.Survey, nil, c.spent()); err == nil {
		steps = append(steps, archiveSteps(p)...)
	}
	return steps
}

// spent returns the invisible entries that have no files left.
func (c *claims) spent() []*carbon.Entry {
	_, spent, _ := c.plan.Survey.Leaks() // The plan has reported that.
	return spent
}

// planClaims claims what is wanted, and brings the journal and the marks up to date.
func (r *Reaper) planClaims(req Request, s *snapshot.Survey, c claiming) (*commit.Plan, error) {
	if c.planned != nil {
		c.planned(s)
	}
	p := commit.NewPlan(s)
	p.Tidy = len(s.Staged) > 0 || s.Journal.Bloated()
	leaks, _, leakErr := s.Leaks()
	if leakErr != nil {
		p.Stuck = append(p.Stuck, fmt.Errorf("%s: its leaks are not reaped: %w", s.Name, leakErr))
	}
	candidates := slices.Concat(s.Items, leaks)
	wanted, err := c.wanted(s, slices.Clone(candidates))
	if err != nil {
		if c.action == ActionPurge {
			return nil, err
		}
		p.Stuck = append(p.Stuck, commit.Within(s.Name, err))
	}
	if len(wanted) > 0 {
		// A claim whose entry could never be archived would be stuck for good.
		if _, _, err := s.History(); err != nil {
			return nil, err
		}
	}
	r.claimEach(req, p, wanted, c)
	startCountdowns(p, candidates)
	recordGone(p, c.promised)
	markAll(p, s, false)
	forget(p, candidates, leakErr == nil, r.w.Orphans)
	r.leaveToGuard(p)
	return p, nil
}

func (r *Reaper) claimEach(req Request, p *commit.Plan, wanted []*snapshot.Item, c claiming) {
	s, free, claimed, lossy := p.Survey, map[string]bool{}, 0, false
	for i, deletion := range s.Deletions(wanted, req.AcceptLoss && c.action == ActionPurge) {
		it, idle, err := wanted[i], false, deletion.Reason
		if err == nil {
			// Locks are tried after the listing: an engine that starts later writes other files.
			idle, err = r.isIdle(req, s, it, free)
		}
		if err != nil {
			p.Stuck = append(p.Stuck, fmt.Errorf("%s: %s is not reaped: %w", s.Name, describe(it.Key), err))
		}
		if !idle || c.limit > 0 && claimed == c.limit {
			continue
		}
		claimed++
		step := r.claimOne(p, it, deletion.Files)
		if c.action == ActionPurge {
			step.Action = ActionPurge
		}
		if deletion.Lost != "" {
			step.Detail, lossy = step.Detail+"; ROWS ARE LOST: "+deletion.Lost, true
		}
	}
	if lossy {
		keepUnproven(p)
	}
}

func (r *Reaper) claimOne(p *commit.Plan, it *snapshot.Item, files journal.Files) *Step {
	claim := &journal.Claim{Files: files, Deadline: it.Deadline.UTC()}
	if slices.ContainsFunc(claim.Paths, path.IsAbs) {
		claim.Table = r.st.URL(p.Table.Dir)
	}
	if it.Kind.HasEntry() {
		p.Replace(p.Table.Entry(it.Key), it.Entry.Claimed())
	}
	p.Put(journal.Note{Key: it.Key, Claim: claim, Park: it.Park})
	step := p.Step(actionClaim, it.Key.ID, it.Reason)
	step.Files, step.Bytes, p.Timed = claim.Paths, claim.Bytes, true
	return step
}

// isIdle reports whether no engine can be writing an item's files. free remembers the locks that were tried.
func (r *Reaper) isIdle(req Request, s *snapshot.Survey, it *snapshot.Item, free map[string]bool) (bool, error) {
	for _, name := range s.LocksOf(it) {
		isFree, tried := free[name]
		var err error
		switch {
		case tried:
		// On HDFS, trying a lock changes its file, which is what a leaked lock is judged by.
		case req.DryRun || strings.HasPrefix(it.Key.ID, carbon.LockDir):
			var held bool
			held, err = r.w.Locks.Held(s.Site, name)
			isFree = !held
		default:
			isFree, err = r.commits.IsFree(s, name)
		}
		if free[name] = isFree && err == nil; !free[name] {
			return false, err
		}
	}
	return true, nil
}
