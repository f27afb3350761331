package reaper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"carbonfs/reaper/internal/commit"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
)

// lostFiles is the key by which a purge takes the lost files that belong to no segment in the trash.
var lostFiles = journal.Key{Kind: journal.Leak, ID: "lost files"}

// purgeWithLost purges what the guard has of some items, and then what the table has.
func (r *Reaper) purgeWithLost(ctx context.Context, req Request, dir string, keys []journal.Key) (steps []Step, err error) {
	t, _, others := r.splitLost(dir, keys)
	var kept []error
	if t != nil {
		events, err := r.guard.Purge(ctx, ofGuard(req), t.Guard, dir, slices.Contains(keys, lostFiles), func(whole *snapshot.Survey) (allowed []journal.Key, err error) {
			wanted, err := purgeable(whole, whole.Items, slices.DeleteFunc(slices.Clone(keys), func(key journal.Key) bool { return whole.Item(key) == nil }))
			for i, deletion := range whole.Deletions(wanted, false) {
				if key := wanted[i].Key; deletion.Reason == nil || req.AcceptLoss {
					allowed = append(allowed, key)
				} else if !slices.Contains(others, key) {
					kept = append(kept, commit.Within(whole.Name, fmt.Errorf("%s is not purged: %w", describe(key), deletion.Reason)))
				}
			}
			return allowed, err
		})
		if steps, err = r.guardSteps(req, dir, events, err); err != nil || len(others) == 0 {
			return steps, errors.Join(append(kept, err)...)
		}
	}
	purged, err := r.purge(ctx, req, dir, others)
	return append(steps, purged...), errors.Join(append(kept, err)...)
}

// hasOldLosses reports whether the guard keeps files of a table, and has kept them all for at least age.
func (r *Reaper) hasOldLosses(dir string, age time.Duration) bool {
	t, _ := r.w.Guarded(dir) // The purge itself reports that.
	return t.HasLosses() && !slices.ContainsFunc(t.Losses, func(loss journal.Loss) bool { return r.w.Now().Sub(loss.At) < age })
}
