package commit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Settling finishes a change of rows that its parent table has committed, and takes back one that it has not.
// In a table that has lost its tablestatus, it goes by the journal alone.

func isFollowing(t *snapshot.Table) bool {
	return slices.ContainsFunc(t.Journal.Notes(), func(note journal.Note) bool { return note.Follows != nil })
}

// IsHalfDone reports whether a change of the table's rows has yet to be settled.
func IsHalfDone(s *snapshot.Survey) bool {
	return isFollowing(s.Table) || len(Unmoved(s.Table)) > 0 || hasPlaced(s.Table)
}

// hasPlaced reports whether the table may have files of an undo that was not committed.
func hasPlaced(t *snapshot.Table) bool {
	return slices.ContainsFunc(t.Staged, func(name string) bool { return strings.HasSuffix(name, listSuffix) })
}

func isFamilyHalfDone(s *snapshot.Survey) bool {
	indexes, _ := s.Indexes() // The verdict will report that.
	return IsHalfDone(s) || slices.ContainsFunc(indexes, IsHalfDone)
}

// Settle settles a table and its relatives, given any table that the change touched.
func (c *Committer) Settle(ctx context.Context, req Request, s *snapshot.Survey) error {
	indexes, _ := s.Indexes() // Each index that is left out settles in its own pass.
	family := append(indexes, s)
	if isFollowing(s.Table) {
		dir, err := s.Parent()
		if err != nil {
			return Within(s.Name, err)
		}
		if dir != "" {
			parent, err := c.Survey(dir)
			if err != nil {
				return err
			}
			family = append(family, parent)
		}
	}
	plans := EmptyPlans(family)
	held, err := c.Lock(ctx, req.Wait, RowLocks, plans...)
	if err != nil {
		return err
	}
	defer held.Release()
	return c.settleLocked(req, held, plans)
}

// EmptyPlans returns a plan that changes nothing for each table, so that [Committer.Lock] locks them.
func EmptyPlans(tables []*snapshot.Survey) (plans []*Plan) {
	for _, s := range tables {
		plans = append(plans, NewPlan(s))
	}
	return plans
}

// settleLocked takes the plans of a family whose last table is the parent, if there still is one.
func (c *Committer) settleLocked(req Request, held *Locks, family []*Plan) error {
	var errs []error
	for _, p := range family {
		if schema := p.Survey.Schema; schema != nil && schema.IsIndex {
			errs = append(errs, Within(p.Table.Name, c.followParent(req, held, p.Table.Dir, family[len(family)-1].Table.Dir)))
		}
	}
	if p := family[len(family)-1]; hasPlaced(p.Table) || len(p.Files) > 0 {
		t, err := held.Reread(p.Table.Dir)
		if err == nil && hasPlaced(t) {
			_, err = held.open(t)
		}
		errs = append(errs, Within(p.Table.Name, err))
	}
	held.ReleaseStatus()
	for _, p := range family {
		if err := held.FinishParking(p.Table.Dir); err != nil {
			errs = append(errs, fmt.Errorf("%s: the files of a parked segment have not all moved: %w", p.Table.Name, err))
		}
	}
	return errors.Join(errs...)
}

func (c *Committer) followParent(req Request, held *Locks, indexDir, parentDir string) (err error) {
	var parent *snapshot.Table
	if parentDir != indexDir {
		if parent, err = held.Reread(parentDir); err != nil {
			return err
		}
		// The index must not outrun a commit that a power cut could still take back.
		if err := c.Store.Sync(parent.Path(carbon.MetadataDir)); err != nil {
			return err
		}
	}
	index, err := held.Reread(indexDir)
	if err != nil {
		return err
	}
	p := NewLockedPlan(index, c.Warehouse.Now())
	parent.Lead(p.Draft)
	return held.Commit(req.By, p)
}
