package reaper

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"
	"time"

	"carbonfs/reaper/internal/commit"
	"carbonfs/reaper/internal/guard"
	"carbonfs/reaper/internal/tables"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// ActionClone is the step that makes a clone.
const ActionClone = tables.ActionClone

// Cloning says which version to clone, and how.
type Cloning struct {
	Restoring
	Kind snapshot.CloneKind
	// Until is when a shallow clone stops working. If it is zero, that is after one retention.
	Until time.Time
}

// Clone makes the free path target a new table, from a version of the table at dir. It changes nothing of that.
func (r *Reaper) Clone(ctx context.Context, req Request, dir, target string, what Cloning) ([]Step, error) {
	if err := r.tables.CheckCloneTarget(target); err != nil {
		return nil, err
	}
	v, err := r.w.Versions(dir)
	if err != nil {
		return nil, err
	}
	s, c := v.Survey, &tables.Cloning{From: dir, Target: target}
	if c.Clone, err = v.Clone(what.Name, what.time(), what.Kind, target); errors.Is(err, snapshot.ErrNoVersion) {
		return nil, commit.Refuse(ErrNotFound, "%s: %v%s", s.Name, err, r.predecessor(dir, what.time()))
	} else if err != nil {
		return nil, commit.Within(s.Name, err)
	}
	detail := c.Version + " of " + s.Name
	switch what.Kind {
	case snapshot.RemovedClone:
		detail = "the rows that " + c.Version + " removed from " + s.Name
	case snapshot.ShallowClone:
		if what.Until.IsZero() {
			what.Until = s.Now.Add(s.Settings.Retention)
		}
		detail += ", for reading only, until " + what.Until.UTC().Format(time.RFC3339)
		c.Keep = func(staged string) error {
			return r.guard.Lend(ctx, ofGuard(req), dir, journal.Loan{Clone: target, Staged: staged, Snapshots: c.Snapshots, Until: what.Until.UTC()})
		}
	}
	step, err := r.tables.Clone(ctx, req, c)
	if err != nil {
		return nil, err
	}
	if step.Detail = detail + step.Detail; req.DryRun {
		return []Step{step}, nil
	}
	// Its tablestatus may have entries that only keep an id from being used, and that have no .segment file.
	if s.Schema.IsPartitioned && what.Kind == snapshot.WholeClone {
		if _, err := r.eraser.Mend(ctx, req, target); err != nil {
			r.cfg.Log.Warn("the clone is whole, but `carbonfs check` has more to say", "table", step.Table, "error", err)
		}
	}
	return []Step{step}, r.done(req, target, []Step{step})
}

// expireClone has a shallow clone point to snapshots that do not exist, since its own may stay for other reasons.
// Engines fail on that. A table that is moved away they would read as empty.
func (r *Reaper) expireClone(ctx context.Context, dir string, snapshots []string) error {
	s, err := r.commits.Survey(dir)
	if s != nil && guard.IsUnread(s.Frozen) && !errors.Is(s.Frozen, fs.ErrPermission) {
		return s.Frozen // This is no refusal, so the next pass tries again.
	}
	if err != nil {
		return err
	}
	// The guard's lock is held, so a busy one is left to the next pass.
	held, err := r.commits.Lock(ctx, 0, commit.RowLocks, commit.NewPlan(s))
	if err != nil {
		return err
	}
	defer held.Release()
	held.ReleaseStatus() // tablestatus stays as it is.
	var renames []string
	for _, name := range snapshots {
		renames = append(renames, "/.snapshot/"+name+"/", "/.snapshot/this-shallow-clone-has-expired/")
	}
	infos, err := r.st.List(path.Join(dir, carbon.SegmentsDir))
	for _, info := range infos {
		name := path.Join(dir, carbon.SegmentsDir, info.Name())
		data, _, failed := r.st.ReadFile(name, carbon.MaxFileBytes)
		if expired := strings.NewReplacer(renames...).Replace(string(data)); failed == nil && expired != string(data) && path.Ext(name) == ".segment" {
			failed = r.commits.WriteFile(name, []byte(expired), info)
		}
		err = errors.Join(err, failed)
	}
	if store.IsMissing(err) {
		return nil
	}
	return err
}
