package gather

import (
	"slices"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/snapshot/journal"
)

func (r *Restoration) findTwins(fd *finder, before, after *whole) error {
	indexes, err := fd.Indexes()
	r.Twins = map[string]map[journal.Key]*Item{}
	for _, index := range indexes {
		if index.newestUpdates.Name != "" {
			return rules.Refuse("the secondary index %s has deletions of its own, which cannot be matched with the table's; drop the index, restore, and create it again", index.Name)
		}
		r.Twins[index.Dir] = map[journal.Key]*Item{}
		for _, back := range r.Returning {
			key := journal.KeyOf(back.Entry)
			if twin := index.Trash.Twin(fd.itemOf(back.Entry)); twin != nil && !back.WasLive {
				r.Twins[index.Dir][key] = twin
			}
		}
		if err := r.checkIndexAge(fd, index, versions.ChangedSegments(before.deletions, after.deletions)); err != nil {
			return err
		}
	}
	return err
}

// checkIndexAge refuses an index that was built after a deletion which the restore undoes: it lacks those rows.
func (r *Restoration) checkIndexAge(fd *finder, index *Survey, changed []string) error {
	first := slices.IndexFunc(r.Undone, func(v *versions.Version) bool { return v.Updates != r.Version.Updates })
	if first < 0 {
		return nil
	}
	deleted := time.UnixMilli(r.Undone[first].At)
	built, err := index.listing(carbon.SegmentsDir)
	if err != nil {
		return err
	}
	for _, e := range r.Live {
		twin := index.meta.ByID(e.ID)
		if _, ok := slices.BinarySearchFunc(changed, e.ID, carbon.CompareIDs); !ok || twin == nil || twin.Start != e.Start || e.End > deleted.UnixMilli() {
			continue
		}
		// A later DELETE gives the index the table's times, and a copy of the store has new file times. One of the two is left.
		late := twin.Status.Live() && twin.End > deleted.UnixMilli()
		file, hasFile := built.byName(twin.SegmentFile)
		if own, hasOwn := fd.segments.byName(e.SegmentFile); hasFile && hasOwn && !own.Info.ModTime().After(deleted) {
			late = file.Info.ModTime().After(deleted) && file.Name.Stamp < deleted.UnixMilli()
		}
		if late {
			return rules.Refuse("the secondary index %s was built after rows were deleted from segment %s, so filters would miss them; drop the index, restore, and create it again", index.Name, e.ID)
		}
	}
	return nil
}
