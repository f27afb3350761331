package reaper

import (
	"context"
	"errors"
	"slices"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// A table that stays busy for longer than this counts as failing.
const busyTooLong = 10 * time.Minute

// outcome is what a loop remembers of one pass.
type outcome struct {
	err       error
	busySince time.Time
	at, again time.Time
	usages    []snapshot.Usage
	// promised has the deadline of each segment that was still counting down.
	promised map[journal.Key]time.Time
	lost     int
}

func (o *outcome) failed() bool {
	return o.err != nil && (o.busySince.IsZero() || o.at.Sub(o.busySince) > busyTooLong)
}

func (o *outcome) noLaterThan(at time.Time) {
	if at.Before(o.again) {
		o.again = at
	}
}

// await asks for a pass at a deadline, or soon if the thing is due and still there.
func (o *outcome) await(deadline time.Time, waiting bool, recheck time.Duration) {
	o.noLaterThan(o.at.Add(recheck))
	if deadline.After(o.at) {
		o.noLaterThan(deadline)
	} else if waiting {
		o.noLaterThan(o.at.Add(time.Second))
	}
}

// visit makes one pass over a target, and works out when the next is due.
func (l *Loop) visit(ctx context.Context, t *target) outcome {
	o := outcome{at: l.r.w.Now()}
	o.again = o.at.Add(journal.Day)
	var steps []Step
	var surveyed *snapshot.Survey
	if t.isTable {
		steps, o.err = l.r.pass(ctx, l.req, t.dir, claiming{action: ActionReap, wanted: l.r.due, planned: func(s *snapshot.Survey) { surveyed = s }})
	} else {
		steps, o.err = l.r.ReapFolder(ctx, l.req, t.dir)
	}
	if ctx.Err() != nil || errors.Is(o.err, snapshot.ErrNotTable) {
		return o
	}
	l.report(t, steps, o.err)
	if errors.Is(o.err, ErrBusy) {
		if o.busySince = t.busySince; o.busySince.IsZero() {
			o.busySince = o.at
		}
		o.noLaterThan(l.r.w.Now().Add(min(l.sweep, time.Second+o.at.Sub(o.busySince)/4)))
	} else if o.err != nil {
		o.noLaterThan(l.r.w.Now().Add(l.sweep))
	}
	// Policies change unannounced, but reading them costs a remote store several calls.
	recheck := l.sweep
	if !store.IsLocal(l.r.st) {
		recheck *= 10
	}
	if t.isTable {
		l.lookAtTable(t, surveyed, &o, recheck)
	} else {
		l.lookAtFolder(t, &o, recheck)
	}
	return o
}

func (l *Loop) report(t *target, steps []Step, err error) {
	log := l.r.cfg.Log
	for _, step := range steps {
		log.Info(step.Action, "table", step.Table, "segment", step.Segment, "detail", step.Detail, "files", len(step.Files), "bytes", step.Bytes)
	}
	switch {
	case err == nil && t.err != nil:
		log.Info("recovered", "table", l.r.w.Name(t.dir))
	case err == nil || t.err != nil && t.err.Error() == err.Error():
	case errors.Is(err, ErrBusy):
		log.Info("waiting for a lock", "table", l.r.w.Name(t.dir), "error", err)
	default:
		log.Error("the pass failed", "table", l.r.w.Name(t.dir), "error", err)
	}
}

// lookAtTable goes by s, the pass's own survey, if the table is as that found it.
func (l *Loop) lookAtTable(t *target, s *snapshot.Survey, o *outcome, recheck time.Duration) {
	table, err := l.r.w.Fresh(t.dir)
	if err != nil {
		return
	}
	if s == nil || s.Table != table || o.err != nil {
		s = l.r.w.Survey(table, snapshot.ForDisplay)
	}
	if l.measure {
		o.usages = []snapshot.Usage{s.Usage(true)}
	}
	if s.Frozen != nil {
		o.promised = t.promised
		if len(s.Items) > 0 {
			o.noLaterThan(o.at.Add(recheck))
		}
		return
	}
	leaks, _, _ := s.Leaks() // The pass has reported that.
	if len(s.Items) > 0 {
		l.r.keepReserve(t.dir)
		o.promised = map[journal.Key]time.Time{}
	}
	for _, it := range slices.Concat(s.Items, leaks) {
		if o.await(it.Deadline, it.Waiting && !it.Paused, recheck); it.Paused || it.Lock != "" {
			o.noLaterThan(o.at.Add(l.sweep))
		}
		if it.Key.Kind == journal.Segment && it.Park == nil {
			if o.promised[it.Key] = it.Agreed; it.Endless() {
				o.promised[it.Key] = it.Deadline
			}
		}
	}
	for _, e := range s.Entries {
		if e.Status.Loading() && !e.Invisible || s.WarnsCompaction(e) {
			o.noLaterThan(o.at.Add(min(recheck, max(s.Settings.Retention/2, time.Second))))
		}
	}
	o.lost = l.countLost(s, t)
}

// countLost finds the entries that have gone before their time, and not by our doing.
func (l *Loop) countLost(s *snapshot.Survey, t *target) (lost int) {
	ours := slices.ContainsFunc(s.Journal.Events(), func(e journal.Event) bool {
		return !e.At.Before(t.at) && slices.Contains([]string{ActionPurge, actionClaim, actionPark}, e.Action)
	})
	for key, deadline := range t.promised {
		if e := s.Entry(key); (e == nil || e.Invisible) && s.Now.Before(deadline) && (!ours || !isNamed(s, t.at, key.ID)) {
			lost++
			l.r.cfg.Log.Warn("an engine deleted a segment before its deadline; set shield=true to stop that", "table", s.Name, "segment", key.ID, "deadline", deadline)
		}
	}
	return lost
}

func isNamed(s *snapshot.Survey, since time.Time, id string) bool {
	return slices.ContainsFunc(s.Journal.Events(), func(e journal.Event) bool {
		return !e.At.Before(since) && e.Action != actionSight && e.Action != actionMark && (e.More > 0 || slices.Contains(e.Segments, id))
	})
}

func (l *Loop) lookAtFolder(t *target, o *outcome, recheck time.Duration) {
	deleted, _ := l.r.w.Deleted(t.dir, snapshot.ForDisplay) // The pass has reported that.
	for _, d := range deleted {
		o.await(d.Deadline, d.Waiting, recheck)
		if l.measure {
			o.usages = append(o.usages, l.r.w.DeletedUsage(d))
		}
	}
}
