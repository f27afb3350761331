package reaper

import (
	"context"
	"errors"
	"slices"

	"carbonfs/reaper/internal/commit"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// archive is the last commit of a round. It moves the entries of erased, whose
// files are verified gone, and those that had no files left, to the history.
func (r *Reaper) archive(ctx context.Context, req Request, claimed *claims, erased []journal.Note, isPart bool) ([]Step, error) {
	s, spent := claimed.survey, claimed.spent
	if len(erased)+len(spent) == 0 {
		return nil, nil
	}
	var err error
	if s == nil || len(erased) > 0 {
		if s, err = r.commits.Survey(claimed.dir); errors.Is(err, snapshot.ErrNotTable) {
			return nil, nil // It was dropped, or moved to the trash with its claims.
		} else if err != nil {
			return nil, err
		}
	}
	if claimed.busy {
		req.Wait = 0
	}
	p, err := r.apply(ctx, req, s, func(s *snapshot.Survey) (*commit.Plan, error) { return planArchive(s, erased, spent) })
	switch {
	case claimed.busy && errors.Is(err, ErrBusy):
		return nil, nil // The claim has already reported this busy lock.
	case err != nil || p.Empty():
		return nil, err
	case isPart:
		return archiveSteps(p), nil // The next part's commit compacts the journal.
	}
	return archiveSteps(p), r.compactJournal(ctx, req, p)
}

func planArchive(s *snapshot.Survey, erased []journal.Note, spent []*carbon.Entry) (*commit.Plan, error) {
	p, protected := commit.NewPlan(s), carbon.Protected(s.Entries)
	p.Cleans = true
	mayLeave := func(e *carbon.Entry) bool {
		return e != nil && !protected[e] && !s.WarnsCompaction(e) && !s.StageNeeds(e)
	}
	for _, note := range erased {
		// Another reaper may have been quicker.
		if now := s.Journal.Note(note.Key); s.IsCommitted(now) && slices.Equal(now.Claim.Paths, note.Claim.Paths) {
			p.Put(journal.Note{Key: note.Key})
			p.Step(ActionReap, note.ID, "")
			if e := s.Entry(note.Key); mayLeave(e) {
				p.Drop(e)
			}
		}
	}
	for _, old := range spent {
		if e := s.Entry(journal.KeyOf(old)); mayLeave(e) && e.JSON() == old.JSON() {
			p.Drop(e)
			p.Step(actionArchive, e.ID, "its files are gone")
		}
	}
	leaving := slices.DeleteFunc(slices.Clone(s.Entries), func(e *carbon.Entry) bool { return !p.Edits(e) })
	if len(leaving) == 0 {
		return p, nil
	}
	history, info, err := s.History()
	if err != nil {
		return nil, err
	}
	if all := snapshot.WithArchived(history, leaving); len(all) > len(history) {
		p.Archive(all, info)
	}
	return p, nil
}

// archiveSteps leaves out the steps that the deletion has reported.
func archiveSteps(p *commit.Plan) []Step {
	return slices.DeleteFunc(slices.Clone(p.Steps), func(step Step) bool { return step.Action != actionArchive })
}

// compactJournal rewrites the journal if the commit of p has left it mostly dead.
func (r *Reaper) compactJournal(ctx context.Context, req Request, p *commit.Plan) error {
	if !p.Journal().Bloated() {
		return nil
	}
	s, err := r.commits.Survey(p.Table.Dir)
	if err == nil {
		_, err = r.apply(ctx, req, s, func(s *snapshot.Survey) (*commit.Plan, error) {
			p := commit.NewPlan(s)
			p.Tidy = s.Journal.Bloated()
			return p, nil
		})
	}
	return err
}
