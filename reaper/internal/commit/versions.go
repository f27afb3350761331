package commit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"carbonfs/snapshot"
)

// recording says why a table's versions are recorded.
type recording int

const (
	// onSight leaves out a statement that has yet to make its last commit.
	onSight recording = iota
	// beforeChange records all, since the change erases the evidence.
	beforeChange
	// afterReap also drops the versions whose files have gone.
	afterReap
)

// recordWait is ample for the one write that another carbonfs holds the record's lock for.
const recordWait = 2 * time.Second

// recordVersions adds to a table's record the versions that it lacks. It takes no lock
// of the engines': it only reads what they have committed.
func (c *Committer) recordVersions(ctx context.Context, req Request, s *snapshot.Survey, why recording) error {
	if req.DryRun || why == onSight && s.WasRecorded() || s.Schema != nil && (s.Schema.IsIndex || s.Schema.IsView) {
		return nil
	}
	for range 3 {
		v, err := s.Versions()
		if err != nil {
			return err
		}
		if err = c.writeRecord(ctx, v, why); !errors.Is(err, errRecordChanged) {
			if err == nil || v.Damage != nil {
				s.SetRecorded()
			}
			return err
		}
	}
	return errRecordChanged
}

var errRecordChanged = errors.New("another carbonfs keeps changing " + snapshot.RecordPath + "; try again")

func (c *Committer) writeRecord(ctx context.Context, v *snapshot.Versions, why recording) error {
	s := v.Survey
	change, err := v.RecordChange(why == beforeChange, why == afterReap)
	if err != nil || change.Whole == nil {
		return err
	}
	lock, _, err := c.LockFolder(ctx, recordWait, s.Dir)
	if err != nil {
		return err
	}
	defer c.Unlock(lock)
	if !v.RecordIsCurrent() {
		return errRecordChanged
	}
	// The record may be newer than the survey, whose tablestatus would then seem to go back.
	if err := s.Unchanged(); errors.Is(err, snapshot.ErrStatusChanged) {
		return nil // Whoever sees the new one records both.
	} else if err != nil {
		return err
	}
	if change.Appended != nil {
		if err := c.Store.Append(s.Path(snapshot.RecordPath), change.Appended); !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	tail := s.Path(snapshot.RecordTailPath)
	if change.Tail != nil {
		return c.WriteFile(tail, change.Tail, s.StatusInfo)
	}
	if err := c.WriteFile(s.Path(snapshot.RecordPath), change.Whole(), s.StatusInfo); err != nil || !change.HasTail {
		return err
	}
	return c.WriteFile(tail, nil, s.StatusInfo) // If it were removed, the guard would keep it as a lost file.
}

// tryToRecord is recordVersions for work that must go on without it. Versions can mostly be inferred later.
func (c *Committer) tryToRecord(ctx context.Context, req Request, s *snapshot.Survey, why recording) {
	if err := c.recordVersions(ctx, req, s, why); err != nil && ctx.Err() == nil {
		c.Log.Warn("the table's versions are not recorded", "table", s.Name, "error", err)
	}
}

// recordAfter records the table as a change of ours has left it.
func (c *Committer) recordAfter(ctx context.Context, req Request, dir string, why recording) {
	if s, err := c.SurveyFor(dir, snapshot.ForPass); err == nil { // The next pass reports a table that cannot be changed.
		c.tryToRecord(ctx, req, s, why)
	}
}

// recordBefore records the table whose plan comes last, since a change of rows erases the evidence.
// A restore or an undo that is not recorded could not be taken back, but a recall can go on without.
func (c *Committer) recordBefore(ctx context.Context, req Request, plans []*Plan) error {
	switch steps := stepsOf(plans); {
	case len(steps) == 0:
	case steps[0].Action != "restore" && steps[0].Action != "undo":
		c.tryToRecord(ctx, req, plans[len(plans)-1].Survey, beforeChange)
	default:
		if err := c.recordVersions(ctx, req, plans[len(plans)-1].Survey, beforeChange); err != nil {
			return fmt.Errorf("its versions cannot be recorded, so the %s could not be taken back: %w", steps[0].Action, err)
		}
	}
	return nil
}

// RecordSeen records the versions of a table that a pass has found.
func (c *Committer) RecordSeen(ctx context.Context, req Request, s *snapshot.Survey) {
	c.tryToRecord(ctx, req, s, onSight)
}

// RecordReaped drops from a table's record the versions whose files a pass has deleted.
func (c *Committer) RecordReaped(ctx context.Context, req Request, dir string) {
	c.recordAfter(ctx, req, dir, afterReap)
}
