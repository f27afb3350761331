package reaper

import (
	"context"
	"fmt"
	"slices"

	"carbonfs/reaper/internal/commit"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Delete moves live segments to the trash, as the engine's DELETE FROM TABLE … WHERE SEGMENT.ID IN does.
func (r *Reaper) Delete(ctx context.Context, req Request, dir string, names []string) ([]Step, error) {
	return r.changeRows(ctx, req, dir, commit.Change{Locks: commit.CleanLocks}, func(s *snapshot.Survey) (*snapshot.Change, error) {
		if err := s.CheckIndependent(); err != nil {
			return nil, fmt.Errorf("no segment can be deleted: %w", err)
		}
		entries, err := liveEntries(s, names)
		return &snapshot.Change{Delete: entries}, err
	})
}

func liveEntries(s *snapshot.Survey, names []string) ([]*carbon.Entry, error) {
	var entries []*carbon.Entry
	for _, name := range names {
		switch e := s.ByID(segmentID(name)); {
		case e == nil:
			return nil, commit.Refuse(ErrNotFound, "%s: %s has no segment %s; `carbonfs segments` lists them", s.Name, carbon.StatusFile, name)
		case e.Status.Loading() && s.Item(journal.KeyOf(e)) != nil:
			return nil, commit.Refuse(snapshot.ErrUnsafe, "%s: the load of segment %s has died, and is in the trash already; `carbonfs purge` deletes it now", s.Name, e.ID)
		case e.Status.Loading():
			return nil, commit.Refuse(ErrBusy, "%s: segment %s is being loaded; try again when that has finished; if the load has died, it enters the trash by itself after a retention", s.Name, e.ID)
		case e.Status == carbon.Streaming:
			return nil, commit.Refuse(ErrBusy, "%s: segment %s is being streamed to; run ALTER TABLE … FINISH STREAMING first", s.Name, e.ID)
		case !e.Status.Live():
			return nil, commit.Refuse(snapshot.ErrUnsafe, "%s: segment %s is not live, but %s; `carbonfs segments` shows what replaced it, and `carbonfs undo` takes back a load that has been compacted", s.Name, e.ID, s.Unmarked(e).Status)
		case !slices.Contains(entries, e):
			entries = append(entries, e)
		}
	}
	return entries, nil
}
