package erase

import (
	"cmp"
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

// Claiming says what a pass is to claim.
type Claiming struct {
	// Purge, if not nil, picks from the trash and the leaks, or refuses the whole pass. Otherwise all that is due is claimed.
	Purge func(s *snapshot.Survey, candidates []*snapshot.Item) ([]*snapshot.Item, error)
	// Unchanged, if not nil, is shown each survey that gave nothing to commit.
	Unchanged func(*snapshot.Survey)
	// Promised has the deadlines that the last pass of a loop found.
	Promised map[journal.Key]time.Time

	action string
	// limit, if not zero, bounds the claims of one commit: those of a backlog, or more tightly those on a full disk.
	limit    int
	diskFull bool
	// barred, if not nil, says why this round may claim nothing. It does the rest of its work.
	// tooLarge is one such reason, which also stops the recording of versions.
	barred, tooLarge error
	// keepGuard does the guard's part. Its failure stops nothing else.
	keepGuard func(snapshot.Settings) error
}

func (r *Eraser) due(s *snapshot.Survey, candidates []*snapshot.Item) ([]*snapshot.Item, error) {
	due := slices.DeleteFunc(candidates, func(it *snapshot.Item) bool { return !it.Due(s.Now) })
	if len(due) > 0 {
		if err := r.w.CheckShort(s.Settings, journal.Retention); err != nil {
			return nil, err
		}
	}
	return due, nil
}

// claims is the result of a round's first commit.
type claims struct {
	dir, table string
	// survey is set if the commit was not needed, or failed. Otherwise its memory is free for the rest of the round.
	survey *snapshot.Survey
	// busy is set if a lock made the commit fail, and unaudited if the audit log lacks it.
	busy, unaudited bool
	// spent are the invisible entries that have no files left.
	spent []*carbon.Entry
	// keepsNamed is set if a .segment file must stay while an entry names it. staying has
	// those of the protected entries, and needsMending is set if an entry lacks its own.
	keepsNamed, needsMending bool
	staying                  map[string]bool
	// made has the step of each claim of this round, by its segment. steps are all the others.
	made  map[string]commit.Step
	steps []commit.Step
}

func newClaims(p *commit.Plan) *claims {
	c := &claims{dir: p.Table.Dir, table: p.Table.Name, made: map[string]commit.Step{}}
	_, c.spent, _ = p.Survey.Leaks() // The plan has reported that.
	mends, _ := p.Survey.Mends()     // That too.
	partitioned, err := p.Survey.IsPartitioned()
	c.keepsNamed, c.needsMending, c.staying = partitioned || err != nil, len(mends) > 0, map[string]bool{}
	for e := range carbon.Protected(p.Table.Entries) {
		c.staying[strings.Clone(e.SegmentFile)] = c.keepsNamed
	}
	if p.Empty() {
		c.survey = p.Survey
	}
	return c
}

// claim commits the claims. It returns nil if the round must end.
func (r *Eraser) claim(ctx context.Context, req commit.Request, s *snapshot.Survey, c Claiming) (*claims, error) {
	p, err := r.commits.Clean(ctx, req, s, func(s *snapshot.Survey) (*commit.Plan, error) { return r.planClaims(req, s, c) })
	switch {
	case err != nil && c.action == actionPurge:
		return nil, err
	case err != nil:
		result := newClaims(commit.NewPlan(s))
		if result.busy = errors.Is(err, snapshot.ErrBusy); req.DryRun {
			result.preview(commit.NewPlan(s))
		}
		return result, err
	}
	result := newClaims(p)
	for _, step := range p.Steps {
		if step.Action == actionClaim || step.Action == actionPurge {
			step.Action = c.action
			result.made[step.Segment] = step
		} else {
			result.steps = append(result.steps, step)
		}
	}
	if req.DryRun {
		result.preview(p)
	} else if !p.Empty() {
		err = r.cfg.Done(req, s.Dir, p.Steps)
		result.unaudited = err != nil
	}
	return result, errors.Join(append(p.Stuck, err)...)
}

// stepOf describes the deletion of a claim's files.
func (c *claims) stepOf(note journal.Note) commit.Step {
	step, made := c.made[note.ID]
	if !made {
		step = commit.Step{Table: c.table, Action: actionReap, Segment: note.ID, Detail: "claimed earlier"}
	}
	step.Files, step.Bytes = note.Claim.Paths, note.Claim.Bytes
	if stays := func(file string) bool { return c.staying[carbon.ParseName(path.Base(file)).Base] }; c.keepsNamed && slices.ContainsFunc(step.Files, stays) {
		step.Files = slices.DeleteFunc(slices.Clone(step.Files), stays)
	}
	return step
}

// preview adds the steps that the rest of the round would take after p.
func (c *claims) preview(p *commit.Plan) {
	for _, note := range p.Journal().Notes() {
		if note.Claim != nil {
			c.steps = append(c.steps, c.stepOf(note))
		}
	}
	if archiving, err := planArchive(p.Survey, nil, c.spent); err == nil {
		c.steps = append(c.steps, archiveSteps(archiving)...)
	}
	protected := carbon.Protected(p.Table.Entries)
	if mending, err := planMends(p.Survey, func(e *carbon.Entry) bool { return protected[e] }); err == nil {
		c.steps = append(c.steps, mending.Steps...)
	}
}

// planClaims claims what is wanted, and brings the journal and the marks up to date.
func (r *Eraser) planClaims(req commit.Request, s *snapshot.Survey, c Claiming) (*commit.Plan, error) {
	p := commit.NewPlan(s)
	p.Cleans, p.Tidy = true, len(s.Staged) > 0 || s.Journal.Bloated()
	leaks, _, leakErr := s.Leaks()
	if leakErr != nil {
		p.Stuck = append(p.Stuck, fmt.Errorf("%s: its leaks are not reaped: %w", s.Name, leakErr))
	}
	candidates := slices.Concat(s.Items, leaks)
	pick := c.Purge
	if pick == nil {
		pick = r.due
	}
	wanted, err := pick(s, slices.Clone(candidates))
	if c.barred != nil {
		wanted, err = nil, c.barred
	}
	if err != nil {
		if c.action == actionPurge {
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
	p.Upkeep(candidates, c.Promised, leakErr == nil, r.w.Orphans)
	if c.Unchanged != nil && p.Empty() {
		c.Unchanged(s)
	}
	return p, nil
}

// claimEach claims what it may of wanted, but stops once it has between half the limit and all of it.
func (r *Eraser) claimEach(req commit.Request, p *commit.Plan, wanted []*snapshot.Item, c Claiming) {
	for room := cmp.Or(c.limit, len(wanted)); room > c.limit/2 && len(wanted) > 0; {
		count := min(room, len(wanted))
		room -= r.claimAll(req, p, wanted[:count], c.action)
		wanted = wanted[count:]
	}
}

// claimAll returns how many it has claimed.
func (r *Eraser) claimAll(req commit.Request, p *commit.Plan, wanted []*snapshot.Item, action string) (claimed int) {
	s, free, lossy := p.Survey, map[string]bool{}, false
	logged, url := actionClaim, r.st.URL(s.Dir)
	if action == actionPurge {
		logged = action
	}
	for i, deletion := range s.Deletions(wanted, req.AcceptLoss && action == actionPurge) {
		it, idle, err := wanted[i], false, deletion.Reason
		if err == nil {
			// Locks are looked at after the listing: an engine that starts later writes other files.
			idle, err = r.isIdle(s, it, free)
		}
		if err != nil {
			p.Stuck = append(p.Stuck, fmt.Errorf("%s: %s is not reaped: %w", s.Name, it.Key.Describe(), err))
		}
		if !idle {
			continue
		}
		claimed++
		p.Claim(it, deletion, logged, url)
		lossy = lossy || deletion.Lost != ""
	}
	if lossy {
		p.KeepUnproven()
	}
	return claimed
}

// isIdle reports whether no engine can be writing an item's files. free remembers the locks that were looked at.
func (r *Eraser) isIdle(s *snapshot.Survey, it *snapshot.Item, free map[string]bool) (bool, error) {
	for _, name := range s.LocksOf(it) {
		if _, seen := free[name]; !seen {
			held, err := r.w.Locks.Held(s.Site, name)
			if err != nil {
				return false, err
			}
			free[name] = !held
		}
		if !free[name] {
			return false, nil
		}
	}
	return true, nil
}
