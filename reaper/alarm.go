package reaper

import (
	"context"
	"errors"
	"time"

	"carbonfs/reaper/internal/commit"
	"carbonfs/snapshot"
	"carbonfs/store"
)

// judgement is how far this process has judged a table's statements, and under which alarm.
type judgement struct {
	alarm float64
	since time.Time
	// status tells the tablestatus that was judged from any other.
	status [3]int64
	upTo   int64
}

// keepAlarm holds a table for its heavy statements, or ends that hold once they are taken back. For an index it
// looks at the parent. It returns no steps if nothing has changed. After an error, nothing may be claimed.
func (r *Reaper) keepAlarm(ctx context.Context, req Request, s *snapshot.Survey) ([]Step, error) {
	if s.Schema != nil && s.Schema.IsIndex && len(s.Items) > 0 {
		parent, err := s.Parent()
		if parent == "" {
			return nil, err
		}
		if settings, err := r.w.Settings(parent, snapshot.ForDisplay); err != nil || settings.Alarm == 0 {
			return nil, err
		}
		if s, err = r.commits.Survey(parent); err != nil {
			return nil, err
		}
	}
	if s.StatusInfo == nil {
		return nil, nil
	}
	now := judgement{alarm: s.Settings.Alarm, since: s.Settings.AlarmSince, status: [3]int64{s.StatusInfo.ModTime().UnixNano(), s.StatusInfo.Size(), int64(store.Sys(s.StatusInfo).Ino)}}
	if last, ok := r.judged.Load(s.Dir); ok && last.(judgement).alarm == now.alarm && last.(judgement).since.Equal(now.since) {
		if now.upTo = last.(judgement).upTo; last.(judgement).status == now.status {
			return nil, nil
		}
	}
	change, err := s.AlarmChange(now.upTo)
	if err != nil {
		without := "set alarm=off for this table with `carbonfs policy`"
		if s.Journal.Raised().IsOpen(s.Now) {
			without += ", and `carbonfs release` it"
		}
		return nil, commit.Refuse(err, "%s: nothing more is deleted, since the alarm cannot judge its statements: %v; mend that, or do without the alarm: %s", s.Name, err, without)
	}
	if len(change.Heavies) == 0 && !change.Answered {
		if now.upTo = change.UpTo; now.alarm > 0 {
			r.judged.Store(s.Dir, now)
		}
		return nil, nil
	}
	steps, err := r.changeHolds(ctx, req, s.Dir, change.Answered, func(p *commit.Plan) error {
		change, err := p.Survey.AlarmChange(now.upTo)
		p.Alarm(change)
		return err
	})
	for _, step := range steps {
		if step.Alarm && !req.DryRun {
			r.cfg.Log.Warn("the alarm has gone off", "table", step.Table, "detail", step.Detail)
		}
	}
	return steps, err
}

// answerAlarm follows a change of rows, which may have taken back what set off the alarm.
func (r *Reaper) answerAlarm(ctx context.Context, req Request, dir string) []Step {
	s, err := r.commits.Survey(dir)
	var steps []Step
	if err == nil {
		steps, err = r.keepAlarm(ctx, req, s)
	}
	if err != nil && !errors.Is(err, snapshot.ErrNotTable) {
		r.cfg.Log.Warn("the alarm stays on until the next pass", "error", err)
	}
	return steps
}
