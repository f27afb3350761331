package reaper

import (
	"context"
	"fmt"
	"io/fs"
	"time"

	"carbonfs/reaper/internal/commit"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
)

// HoldTable holds a deleted table, until a time or else for good.
func (r *Reaper) HoldTable(ctx context.Context, req Request, deleted *snapshot.DeletedTable, until time.Time, reason string) ([]Step, error) {
	if deleted.Vanished != nil {
		return r.holdVanished(ctx, req, deleted, &journal.Hold{Until: until.UTC(), Reason: reason, By: req.By})
	}
	return r.withDeleted(ctx, req, deleted, func(d *snapshot.DeletedTable, like fs.FileInfo) ([]Step, error) {
		d.Manifest.Hold = longer(d.Manifest.Hold, &journal.Hold{Until: until.UTC(), Reason: reason, By: req.By})
		return r.updateManifest(req, d, like, actionHold, describeHold(d.Manifest.Hold))
	})
}

// ReleaseTable ends the hold on a deleted table.
func (r *Reaper) ReleaseTable(ctx context.Context, req Request, deleted *snapshot.DeletedTable) ([]Step, error) {
	if deleted.Vanished != nil {
		return r.holdVanished(ctx, req, deleted, nil)
	}
	return r.withDeleted(ctx, req, deleted, func(d *snapshot.DeletedTable, like fs.FileInfo) ([]Step, error) {
		if d.Manifest.Hold == nil {
			return nil, commit.Refuse(ErrNotFound, "%s: the deleted table is not held", r.deletedName(d))
		}
		d.Manifest.Hold = nil
		return r.updateManifest(req, d, like, actionRelease, "")
	})
}

func (r *Reaper) updateManifest(req Request, d *snapshot.DeletedTable, like fs.FileInfo, action, detail string) ([]Step, error) {
	if !req.DryRun {
		if err := r.writeManifest(d, like); err != nil {
			return nil, fmt.Errorf("%s: %w", r.deletedName(d), err)
		}
		r.logEvent(req, d.Dir, action, detail, "")
	}
	return []Step{{Table: r.deletedName(d), Action: action, Detail: detail}}, nil
}
