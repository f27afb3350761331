package reaper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

var wholeTable = journal.Key{Kind: journal.Table}

// Hold stops the countdown of items, or of the whole table if there are no
// keys, until a time or else for good. It never shortens a hold.
func (r *Reaper) Hold(ctx context.Context, req Request, dir string, keys []journal.Key, until time.Time, reason string) ([]Step, error) {
	hold := &journal.Hold{Until: until.UTC(), Reason: reason, By: req.By}
	return r.changeHolds(ctx, req, dir, false, func(s *snapshot.Survey) (*plan, error) {
		if _, err := items(s, keys); err != nil {
			return nil, err
		}
		p := newPlan(s)
		for _, key := range orTable(keys) {
			note := p.note(key)
			note.Hold = longer(note.Hold, hold)
			p.put(note)
			p.step(actionHold, key.ID, describeHold(note.Hold))
		}
		return p, nil
	})
}

func orTable(keys []journal.Key) []journal.Key {
	if len(keys) == 0 {
		return []journal.Key{wholeTable}
	}
	return keys
}

// longer keeps the later end, and a reason if either has one.
func longer(old, hold *journal.Hold) *journal.Hold {
	if old.Outlasts(hold) {
		return old
	}
	merged := *hold
	if merged.Reason == "" && old != nil {
		merged.Reason = old.Reason
	}
	return &merged
}

func describeHold(hold *journal.Hold) string {
	text := "until released"
	if !hold.Until.IsZero() {
		text = "until " + hold.Until.UTC().Format(time.RFC3339)
	}
	if hold.Reason != "" {
		text += ": " + hold.Reason
	}
	return text
}

// Release ends the holds on items, or the hold on the whole table if there are
// no keys, and gives entries their true status and time again.
func (r *Reaper) Release(ctx context.Context, req Request, dir string, keys []journal.Key) ([]Step, error) {
	return r.changeHolds(ctx, req, dir, true, func(s *snapshot.Survey) (*plan, error) {
		if _, err := items(s, keys); err != nil {
			return nil, err
		}
		p := newPlan(s)
		for _, key := range orTable(keys) {
			if err := p.release(key, keys); err != nil {
				return nil, err
			}
		}
		return p, nil
	})
}

func (p *plan) release(key journal.Key, all []journal.Key) error {
	note, it := p.note(key), p.Item(key)
	dated := it != nil && it.Park == nil && it.Entry != nil && it.Hold != nil && it.Since.After(p.Now)
	switch {
	case note.Hold != nil || dated:
	case it == nil:
		return refuse(ErrNotFound, "%s: there is no hold on the whole table; name the segments to release", p.Name)
	case it.Hold == nil:
		return refuse(ErrNotFound, "%s: segment %s is not held", p.Name, key.ID)
	case slices.ContainsFunc(all, func(k journal.Key) bool { return k.ID == it.HeldBy }):
		return nil
	default:
		return refuse(ErrNotFound, "%s: segment %s is kept by the hold on %s; release that", p.Name, key.ID, it.HeldBy)
	}
	if dated {
		// No record has its true time, so its countdown starts afresh.
		status := carbon.MarkedForDelete
		if it.Entry.MergedInto != "" {
			status = carbon.Compacted
		}
		stored := p.Entry(key)
		p.edits[stored], note.Mark, p.timed = stored.Retired(status, p.Now.UnixMilli()), nil, true
	}
	note.Hold = nil
	p.put(note)
	p.step(actionRelease, key.ID, "")
	return nil
}

// changeHolds commits new holds together with the marks that they call for,
// and then brings the marks of the table's indexes into line.
func (r *Reaper) changeHolds(ctx context.Context, req Request, dir string, unmark bool, planner func(*snapshot.Survey) (*plan, error)) ([]Step, error) {
	s, err := r.survey(dir)
	if err != nil {
		return nil, err
	}
	p, err := r.transact(ctx, req, s, func(s *snapshot.Survey) (*plan, error) {
		p, err := planner(s)
		if err == nil {
			p.markAll(s.Assuming(p.notes), unmark)
		}
		return p, err
	})
	if err != nil {
		return nil, err
	}
	if req.DryRun {
		return p.steps, nil
	}
	steps := p.steps
	indexes, err := p.Indexes()
	errs := []error{within(s, err)}
	for _, index := range indexes {
		marked, err := r.markIndex(ctx, req, index.Dir, unmark)
		steps, errs = append(steps, marked...), append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return steps, errors.Join(fmt.Errorf("the change stands, but engines are not yet bound by it in an index: %w", err), r.done(req, dir, steps))
	}
	return steps, r.done(req, dir, steps)
}

func (r *Reaper) markIndex(ctx context.Context, req Request, dir string, unmark bool) ([]Step, error) {
	s, err := r.survey(dir)
	if err != nil {
		return nil, err
	}
	defer r.Wake(dir)
	p, err := r.transact(ctx, req, s, func(s *snapshot.Survey) (*plan, error) {
		p := newPlan(s)
		p.markAll(s, unmark)
		return p, nil
	})
	if err != nil {
		return nil, err
	}
	return p.steps, nil
}

// markAll disguises from the engines' cleanup each entry that s says is held
// or shielded. Marks come off only at a release, so that processes with
// different flags do not undo each other's.
func (p *plan) markAll(s *snapshot.Survey, unmark bool) {
	for _, it := range s.Items {
		stored := p.Entry(it.Key)
		if _, edited := p.edits[stored]; stored == nil || edited {
			continue
		}
		until, note := s.MarkUntil(it), p.note(it.Key)
		// A release may have died between a table and its index. No process wants that mark.
		takeOff := unmark || it.Hold == nil && note.Mark != nil && note.Mark.Until > s.Now.AddDate(50, 0, 0).UnixMilli()
		// A hold without end is marked a century on, and that date need not move.
		enough := until
		if it.Endless() {
			enough = s.Now.AddDate(50, 0, 0)
		}
		marked := stored.Marked
		if !until.IsZero() && s.WarnsCompaction(stored) {
			// The date alone binds all cleanup that is not forced, and a later pass does the rest.
			marked = func(ms int64) *carbon.Entry { return stored.Retired(stored.Status, ms) }
		}
		switch {
		case until.IsZero() && takeOff && note.Mark != nil:
			p.edits[stored], note.Mark = it.Entry, nil
			p.step(actionUnmark, it.Key.ID, "")
		case until.IsZero():
			continue
		case stored.RetiredAt >= enough.UnixMilli() && marked(stored.RetiredAt).JSON() == stored.JSON() &&
			(!takeOff || it.Endless() || stored.RetiredAt == until.UnixMilli()):
			continue
		default:
			note.Mark = &journal.Mark{Entry: it.Entry.JSON(), Until: until.UnixMilli()}
			p.edits[stored] = marked(note.Mark.Until)
			p.step(actionMark, it.Key.ID, "against the engines' cleanup")
			if it.Unseen {
				note.Seen, p.timed = it.Since.UTC(), true
			}
		}
		p.put(note)
	}
}
