package reaper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// rowChange is a change to which segments are live, in terms that apply to a
// table and to its secondary indexes alike.
type rowChange struct {
	revive []*snapshot.Item
	park   []snapshot.Undone
	// merge go into the segment that a redo revives.
	merge  []*carbon.Entry
	delete []*carbon.Entry
	// detail says what the whole change does, and warnings what to know of single segments.
	detail   string
	warnings map[*snapshot.Item]string
}

// changeRows commits a rowChange in three steps. The indexes first give up the
// segments that are leaving, then the parent changes, and then the indexes take
// on the segments that have come. In between an index only lacks segments,
// which engines then scan; a segment of the wrong generation would hide rows.
func (r *Reaper) changeRows(ctx context.Context, req Request, dir string, locks []string, decide func(*snapshot.Survey) (*rowChange, error)) ([]Step, error) {
	s, err := r.survey(dir)
	if err == nil && !req.DryRun && r.isUnsettled(s) {
		if err = r.settleFamily(ctx, req, s); err == nil {
			s, err = r.survey(dir)
		}
	}
	if err != nil {
		return nil, err
	}
	plans, err := planRows(s, decide)
	if err != nil || req.DryRun {
		return stepsOf(plans), err
	}
	family := surveysOf(plans)
	held, err := r.lock(ctx, req.Wait, locks, family...)
	if err != nil {
		return nil, err
	}
	defer held.release()
	if s, err = r.resurvey(s); err != nil {
		return nil, err
	}
	if plans, err = planRows(s, decide); err != nil {
		return nil, err
	}
	if !slices.EqualFunc(family, surveysOf(plans), func(a, b *snapshot.Survey) bool { return a.Site == b.Site }) {
		return nil, refuse(ErrBusy, "%s: its indexes have just changed; try again", s.Name)
	}
	for _, p := range plans {
		if err == nil && !p.empty() {
			err = within(p.Survey, r.commit(req, held, p))
		}
	}
	// After a failure, this puts the indexes back.
	unfinished := r.settleLocked(req, held, family)
	if err != nil {
		return nil, err
	}
	if unfinished != nil {
		r.cfg.Log.Warn("the change is committed, and the next pass will finish it", "table", s.Name, "error", unfinished)
	}
	steps := stepsOf(plans)
	return steps, r.done(req, dir, steps)
}

// planRows returns the first step for each index, and then the parent's plan.
func planRows(s *snapshot.Survey, decide func(*snapshot.Survey) (*rowChange, error)) ([]*plan, error) {
	change, err := decide(s)
	if err != nil {
		return nil, within(s, err)
	}
	indexes, err := s.Indexes()
	if err != nil {
		return nil, within(s, err)
	}
	var plans []*plan
	for _, index := range indexes {
		p, err := change.planIndex(index)
		if err != nil {
			return nil, within(index, err)
		}
		plans = append(plans, p)
	}
	p, err := change.planParent(s)
	if err != nil {
		return nil, within(s, err)
	}
	return append(plans, p), nil
}

func surveysOf(plans []*plan) (surveys []*snapshot.Survey) {
	for _, p := range plans {
		surveys = append(surveys, p.Survey)
	}
	return surveys
}

// stepsOf puts the parent's steps first.
func stepsOf(plans []*plan) (steps []Step) {
	for _, p := range slices.Backward(plans) {
		steps = append(steps, p.steps...)
	}
	return steps
}

func (c *rowChange) planParent(s *snapshot.Survey) (*plan, error) {
	p := newPlan(s)
	for _, it := range c.revive {
		p.revive(it)
		p.step(actionRecall, it.Key.ID, strings.TrimPrefix(c.detail+c.warnings[it], "; "))
	}
	for _, undone := range c.park {
		if err := p.park(s.ByID(undone.Merged.ID), undone.Sources, nil); err != nil {
			return nil, err
		}
	}
	for _, e := range c.merge {
		p.merge(e, c.revive[0].Key.ID, nil)
	}
	for _, e := range c.delete {
		p.delete(e, nil)
	}
	return p, nil
}

func (c *rowChange) planIndex(index *snapshot.Survey) (*plan, error) {
	p := newPlan(index)
	for _, it := range c.revive {
		if twin := index.Twin(it); twin != nil {
			p.follow(twin.Key, it.Key)
			p.step(actionRecall, twin.Key.ID, "with its parent")
		}
	}
	for _, undone := range c.park {
		twin, key := index.ByID(undone.Merged.ID), journal.KeyOf(undone.Merged)
		if twin == nil || twin.Invisible && !twin.Status.Live() {
			continue
		}
		if err := p.park(twin, nil, &key); err != nil {
			return nil, err
		}
		p.follow(journal.KeyOf(twin), key)
	}
	for i, e := range slices.Concat(c.merge, c.delete) {
		twin, key := index.ByID(e.ID), journal.KeyOf(e)
		switch {
		case twin == nil || !twin.Status.Live():
		case i < len(c.merge):
			p.merge(twin, c.revive[0].Key.ID, &key)
		default:
			p.delete(twin, &key)
		}
	}
	return p, nil
}

func (p *plan) revive(it *snapshot.Item) {
	if it.Park != nil {
		p.added, p.unpark = append(p.added, it.Entry), append(p.unpark, p.Journal.Note(it.Key))
	} else {
		stored := p.Entry(it.Key)
		p.edits[stored] = stored.Revived()
	}
	p.put(journal.Note{Key: it.Key})
}

func (p *plan) merge(e *carbon.Entry, into string, follows *journal.Key) {
	p.edits[e], p.timed = e.Merged(into, p.Now.UnixMilli()), true
	p.put(journal.Note{Key: journal.KeyOf(e), Follows: follows})
	p.step(actionMerge, e.ID, "into "+into).Bytes = e.Size
}

func (p *plan) delete(e *carbon.Entry, follows *journal.Key) {
	p.edits[e], p.timed = e.Retired(carbon.MarkedForDelete, p.Now.UnixMilli()), true
	p.put(journal.Note{Key: journal.KeyOf(e), Follows: follows})
	p.step(ActionDelete, e.ID, "").Bytes = e.Size
}

func (p *plan) follow(key, parent journal.Key) {
	note := p.note(key)
	note.Follows = &parent
	p.put(note)
}

// planFollowing makes live each segment of an index that waits for a segment
// of its parent which is live. That finishes a change that the parent
// committed, and takes back one that it did not.
func planFollowing(index *snapshot.Survey, parent *snapshot.Table) *plan {
	p := newPlan(index)
	for _, note := range index.Journal.Notes() {
		if note.Follows == nil {
			continue
		}
		var twin *carbon.Entry
		it := index.Item(note.Key)
		if parent != nil && it != nil && (it.Park == nil || index.ByID(it.Key.ID) == nil) {
			twin = parent.Entry(*note.Follows)
		}
		switch {
		case twin != nil && twin.Status.Live():
			p.revive(it)
			p.step(actionRecall, it.Key.ID, "with its parent")
		case twin != nil && it.Park != nil && twin.Status.Retired() && !twin.Invisible:
			p.unparkRetired(it, parent.Unmarked(twin))
		default:
			note.Follows = nil
			p.put(note)
		}
	}
	return p
}

// unparkRetired puts an index's parked segment back into tablestatus, retired like its twin, whose recall needs it.
func (p *plan) unparkRetired(it *snapshot.Item, twin *carbon.Entry) {
	at := cmp.Or(twin.RetiredAt, p.Now.UnixMilli())
	e := it.Entry.Retired(carbon.MarkedForDelete, at)
	if twin.MergedInto != "" {
		e = it.Entry.Merged(twin.MergedInto, at)
	}
	p.added, p.unpark = append(p.added, e), append(p.unpark, p.Journal.Note(it.Key))
	p.put(journal.Note{Key: it.Key})
}

func isFollowing(t *snapshot.Table) bool {
	return slices.ContainsFunc(t.Journal.Notes(), func(note journal.Note) bool { return note.Follows != nil })
}

// isUnsettled reports whether a change of rows to a table or its indexes is half done.
func (r *Reaper) isUnsettled(s *snapshot.Survey) bool {
	indexes, _ := s.Indexes() // The verdict will report that.
	return slices.ContainsFunc(append(slices.Clone(indexes), s), func(s *snapshot.Survey) bool {
		return isFollowing(s.Table) || len(unmoved(s.Table)) > 0
	})
}

// settleFamily finishes a half-done change of rows, given any table that it touched.
func (r *Reaper) settleFamily(ctx context.Context, req Request, s *snapshot.Survey) error {
	indexes, _ := s.Indexes() // Each index that is left out settles in its own pass.
	family := append(slices.Clone(indexes), s)
	if isFollowing(s.Table) {
		parent, err := s.Parent()
		if err != nil {
			return within(s, err)
		}
		if parent != "" {
			p, err := r.survey(parent)
			if err != nil {
				return err
			}
			family = append(family, p)
		}
	}
	held, err := r.lock(ctx, req.Wait, rowLocks, family...)
	if err != nil {
		return err
	}
	defer held.release()
	return r.settleLocked(req, held, family)
}

// settleLocked takes a family whose last table is the parent, if there still is one.
func (r *Reaper) settleLocked(req Request, held *heldLocks, family []*snapshot.Survey) error {
	var errs []error
	for _, index := range family {
		if index.Schema != nil && index.Schema.IsIndex {
			errs = append(errs, within(index, r.followParent(req, held, index, family[len(family)-1])))
		}
	}
	held.releaseStatus()
	for _, s := range family {
		if err := r.finishParking(held, s); err != nil {
			errs = append(errs, fmt.Errorf("%s: the files of a parked segment have not all moved: %w", s.Name, err))
		}
	}
	return errors.Join(errs...)
}

func (r *Reaper) followParent(req Request, held *heldLocks, index, parent *snapshot.Survey) error {
	var table *snapshot.Table
	if parent != index {
		s, err := r.resurvey(parent)
		if err != nil {
			return err
		}
		// The index must not outrun a commit that a power cut could still take back.
		if err := r.st.Sync(s.Path(carbon.MetadataDir)); err != nil {
			return err
		}
		table = s.Table
	}
	index, err := r.resurvey(index)
	if err != nil {
		return err
	}
	if p := planFollowing(index, table); !p.empty() {
		return r.commit(req, held, p)
	}
	return nil
}
