package reaper

import (
	"fmt"
	"path"
	"slices"
	"strings"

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

// planClaims is the first commit of a pass. It claims what is wanted, records
// first sightings, renews marks, and forgets what no longer exists.
func (r *Reaper) planClaims(req Request, s *snapshot.Survey, c claiming) (*plan, error) {
	if c.planned != nil {
		c.planned(s)
	}
	p := newPlan(s)
	p.tidy = len(s.Staged) > 0 || s.Journal.Bloated()
	leaks, _, leakErr := s.Leaks()
	if leakErr != nil {
		p.stuck = append(p.stuck, fmt.Errorf("%s: its leaks are not reaped: %w", s.Name, leakErr))
	}
	candidates := slices.Concat(s.Items, leaks)
	wanted, err := c.wanted(s, slices.Clone(candidates))
	if err != nil {
		if c.action == ActionPurge {
			return nil, err
		}
		p.stuck = append(p.stuck, within(s, err))
	}
	if len(wanted) > 0 {
		// A claim whose entry could never be archived would be stuck for good.
		if _, _, err := s.History(); err != nil {
			return nil, err
		}
	}
	r.claim(req, p, wanted, c)
	for _, it := range candidates {
		if note := p.note(it.Key); it.Unseen && note.Claim == nil {
			note.Seen, p.timed = it.Since.UTC(), true
			p.put(note)
			p.step(actionSight, it.Key.ID, it.Reason)
		}
	}
	p.markAll(s, false)
	p.forget(candidates, leakErr == nil, r.w.Orphans)
	return p, nil
}

func (r *Reaper) claim(req Request, p *plan, wanted []*snapshot.Item, c claiming) {
	files, errs := make([]journal.Files, len(wanted)), make([]error, len(wanted))
	snapshot.Each(len(wanted), r.cfg.Parallel, func(i int) { files[i], errs[i] = p.Deletable(wanted[i]) })
	// Locks are tried after the listing: an engine that starts later writes other files.
	free, claims := map[string]bool{"": true}, 0
	for i, it := range wanted {
		if _, tried := free[it.Lock]; !tried && errs[i] == nil {
			// On HDFS, trying a lock changes its file, which is what a leaked lock is judged by.
			free[it.Lock], errs[i] = r.isFree(req, p.Survey, it.Lock, !strings.HasPrefix(it.Key.ID, carbon.LockDir))
		}
		if errs[i] != nil {
			p.stuck = append(p.stuck, fmt.Errorf("%s: %s is not reaped: %w", p.Name, describe(it.Key), errs[i]))
			continue
		}
		if !free[it.Lock] || c.limit > 0 && claims == c.limit {
			continue
		}
		claims++
		claim := &journal.Claim{Files: files[i], Deadline: it.Deadline.UTC()}
		if slices.ContainsFunc(claim.Paths, path.IsAbs) {
			claim.Table = r.st.URL(p.Dir)
		}
		if stored := p.Entry(it.Key); stored != nil && it.Key.Kind == journal.Segment {
			p.edits[stored] = it.Entry.Claimed()
		}
		p.put(journal.Note{Key: it.Key, Claim: claim, Park: it.Park})
		action := actionClaim
		if c.action == ActionPurge {
			action = ActionPurge
		}
		step := p.step(action, it.Key.ID, it.Reason)
		step.Files, step.Bytes, p.timed = claim.Paths, claim.Bytes, true
	}
}

func describe(key journal.Key) string {
	if key.Kind == journal.Leak {
		return key.ID
	}
	return "segment " + key.ID
}

// forget drops the notes about what is live again or gone, so that a segment
// which is retired anew gets a whole countdown.
func (p *plan) forget(present []*snapshot.Item, knowsLeaks, knowsOrphans bool) {
	keep := make(map[journal.Key]bool, len(present))
	for _, it := range present {
		keep[it.Key] = true
	}
	for _, note := range p.Journal.Notes() {
		if _, planned := p.noted[note.Key]; note.Claim != nil && !isCommitted(p.Table, note) && !planned {
			p.put(journal.Note{Key: note.Key})
		}
		e := p.Entry(note.Key)
		switch {
		case keep[note.Key] || note.Claim != nil || note.Park != nil || note.Follows != nil:
		case note.Kind == journal.Table && note.Hold.InForce(p.Now):
		case note.Kind == journal.Leak && !knowsLeaks, note.Kind == journal.Orphan && !knowsOrphans:
		case e != nil && e.Status.Loading() && !e.Invisible && !p.IsRunning(e):
			// A process with a shorter retention may already count it as dead.
		default:
			p.put(journal.Note{Key: note.Key})
			p.timed = p.timed || note.Hold != nil
		}
	}
}

// isCommitted reports whether tablestatus agrees that a claimed segment is past
// recall. The engine's CLEAN FILES drops claimed entries and leaves their files.
func isCommitted(t *snapshot.Table, note journal.Note) bool {
	if note.Claim == nil {
		return false
	}
	switch note.Kind {
	case journal.Segment:
		e := t.Entry(note.Key)
		return e == nil || e.Invisible && !e.Status.Live()
	case journal.Orphan:
		return t.ByID(note.ID) == nil || carbon.IsMergedID(note.ID)
	default:
		return true
	}
}

// planArchive is the last commit of a pass. It moves the entries of gone, whose
// files are verified gone, and those of spent, which had none, to the history.
func planArchive(s *snapshot.Survey, gone []journal.Note, spent []*carbon.Entry) (*plan, error) {
	p := newPlan(s)
	leaving := map[*carbon.Entry]bool{}
	for _, note := range gone {
		// Another reaper may have been quicker.
		if now := s.Journal.Note(note.Key); isCommitted(s.Table, now) && slices.Equal(now.Claim.Paths, note.Claim.Paths) {
			p.put(journal.Note{Key: note.Key})
			p.step(ActionReap, note.ID, "")
			if note.Kind == journal.Segment {
				leaving[s.Entry(note.Key)] = true
			}
		}
	}
	protected := carbon.Protected(s.Entries)
	for _, old := range spent {
		if e := s.Entry(journal.KeyOf(old)); e != nil && e.JSON() == old.JSON() && !protected[e] && !s.WarnsCompaction(e) {
			leaving[e] = true
			p.step(actionArchive, e.ID, "its files are gone")
		}
	}
	var archived []*carbon.Entry
	for _, e := range s.Entries {
		if leaving[e] && !protected[e] && !s.WarnsCompaction(e) {
			p.edits[e], archived = nil, append(archived, e)
		}
	}
	if len(archived) == 0 {
		return p, nil
	}
	history, info, err := s.History()
	if err != nil {
		return nil, err
	}
	if all := snapshot.WithArchived(history, archived); len(all) > len(history) {
		p.history, p.historyInfo = carbon.FormatStatus(all), info
	}
	return p, nil
}
