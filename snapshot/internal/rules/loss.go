package rules

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Loss is the reason for keeping an item that may be the only copy of some rows.
type Loss struct {
	// Segment is the one at fault, which may be another than the item.
	Segment        string
	Detail, Remedy string
}

func (l *Loss) Error() string { return l.Detail + "; " + l.Remedy }

// Unwrap makes it a No.
func (l *Loss) Unwrap() error { return &refusal{ErrUnsafe, No, l.Detail} }

// indirectLoss is the Loss of an item that has no such rows itself, but that a recall of them needs.
type indirectLoss struct{ *Loss }

func (l indirectLoss) Unwrap() error { return l.Loss }

// IsIndirect reports whether an item is kept only for the sake of another's rows.
func IsIndirect(err error) bool {
	_, indirect := errors.AsType[indirectLoss](err)
	return indirect
}

// Losses says for each item, due or not, why it may be the only copy of some rows.
// An error that is no Loss says that this is unknown.
func (t *Trash) Losses(items []*Item, f *Facts) []error {
	j, losses := t.judge(f), make([]error, len(items))
	for i, it := range items {
		losses[i] = j.loss(it)
	}
	return losses
}

// DeletionNeeds says what Losses must know about these items. Deletable also needs their Files and Owners.
func (t *Trash) DeletionNeeds(items []*Item, history Fact[[]*carbon.Entry]) (needs Needs) {
	j, seen, descended := t.judge(&Facts{History: history}), map[string]bool{}, map[string]bool{}
	for _, it := range items {
		switch it.Kind {
		case Emptied:
			needs.Counted = append(needs.Counted, SegmentOf(it))
		case Parked:
			needs.Late, needs.Counted = append(needs.Late, it), append(needs.Counted, t.LiveSources(it)...)
		case Compacted:
			for _, id := range t.mergesFrom(it.Entry.MergedInto, descended) {
				j.needProof(&needs, id, seen)
			}
		}
	}
	return needs
}

// mergesFrom returns a merged id, and those below it that still have sources in the trash. It leaves out what seen has.
func (t *Trash) mergesFrom(id string, seen map[string]bool) (ids []string) {
	for next := []string{id}; len(next) > 0; next = next[1:] {
		if id := next[0]; !seen[id] && len(t.sources[id]) > 0 {
			seen[id], ids = true, append(ids, id)
			for _, source := range t.sources[id] {
				next = append(next, source.Key.ID)
			}
		}
	}
	return ids
}

// needProof adds what prove reads for a merged id.
func (j *judge) needProof(needs *Needs, id string, seen map[string]bool) {
	for id != "" && !seen[id] {
		seen[id] = true
		merged, err := j.mergedEntry(id)
		if needs.History = needs.History || err != nil; merged == nil || merged.MergedInto == "" && !j.isOrMayBeLive(merged) {
			return
		}
		if !IsPastRecall(j.byID[id]) {
			needs.Counted = append(needs.Counted, Segment{Entry: merged})
			for _, source := range j.sources[id] {
				needs.Counted = append(needs.Counted, SegmentOf(source))
			}
		}
		id = merged.MergedInto
	}
}

func (j *judge) loss(it *Item) error {
	if err := j.facts.Twins[it.Key]; err != nil {
		return err
	}
	if restored := j.Journal.Note(it.Key).Restored; restored != nil {
		return j.changedSinceRestore(it, restored)
	}
	switch it.Kind {
	case Compacted:
		if err := j.sourceLoss(it); err != nil || j.prove(it.Entry.MergedInto, 0).retired {
			return err
		}
		return j.lossBelow(it.Entry.MergedInto)
	case Emptied:
		left, err := j.rowsLeft(it)
		if left > 0 {
			return &Loss{it.Key.ID, fmt.Sprintf("a DELETE retired segment %s, which still has %s that no statement deleted", it.Key.ID, rowsText(left)), "recall it, or purge it by name"}
		}
		return err
	case Parked:
		return j.parkedLoss(it)
	}
	return nil
}

func (j *judge) sourceLoss(it *Item) error {
	p := j.prove(it.Entry.MergedInto, 0)
	if why := j.Journal.Note(it.Key).Unproven; p.err == nil && !p.retired && why != "" {
		return &Loss{it.Entry.MergedInto, why, "copy its files out of the trash, or purge it by name"}
	}
	return p.err
}

// lossBelow keeps the sources of a sound merged segment while those of an earlier compaction
// below it are kept. A recall needs every level, and so does the proof that rows were lost.
func (j *judge) lossBelow(id string) error {
	err, known := j.below[id]
	for i := 0; !known && err == nil && i < len(j.sources[id]); i++ {
		merged := j.sources[id][i].Key.ID
		for _, it := range j.sources[merged] {
			err = cmp.Or(err, j.sourceLoss(it))
		}
		if loss, ok := errors.AsType[*Loss](err); ok {
			err = indirectLoss{&Loss{loss.Segment, "a recall of the sources of " + merged + " needs it, and " + loss.Detail, loss.Remedy}}
		} else if err == nil && len(j.sources[merged]) > 0 {
			err = j.lossBelow(merged)
		}
	}
	j.below[id] = err
	return err
}

// rowsLeft counts the rows of an emptied segment that were never deleted.
// openLooKeng retires a segment once any one of its files is empty.
func (j *judge) rowsLeft(it *Item) (int64, error) {
	if it.Kind != Emptied {
		return 0, nil
	}
	deletions, err := j.facts.Deletions.Get()
	if err != nil || len(deletions.BySegment[it.Key.ID]) == 0 {
		return 0, err // Otherwise it is the twin in an index, or lost its partitions.
	}
	c, err := j.contents(it.Entry)
	switch {
	case err != nil:
		return 0, err
	case c.has(isUncounted):
		return 0, &Loss{it.Key.ID, fmt.Sprintf("the rows of segment %s cannot be counted, since %v", it.Key.ID, c.Flaw), "restore that file, or purge the segment by name"}
	case c.DataLost:
		return 0, nil
	}
	return max(0, c.Rows()), nil
}

// proof is the result of showing that a merged segment, or what it was merged into in its turn, has its sources' rows.
type proof struct {
	err error
	// retired is set if a statement has since retired all those rows.
	retired bool
	// dropped has the partitions that were dropped or overwritten since, at any level.
	dropped map[string]bool
}

func (j *judge) prove(id string, depth int) *proof {
	if p := j.proofs[id]; p != nil {
		return p
	}
	j.proofs[id] = &proof{err: &Loss{id, errTooDeep.Error(), "correct " + carbon.StatusFile}}
	if depth <= maxLineage {
		j.proofs[id] = j.proveLevel(id, depth)
	}
	return j.proofs[id]
}

// mergedEntry looks for a merged id in tablestatus, and then in the history.
func (j *judge) mergedEntry(id string) (*carbon.Entry, error) {
	if e := j.byID[id]; e != nil {
		return e, nil
	}
	history, err := j.facts.History.Get()
	for i := len(history) - 1; i >= 0; i-- {
		if history[i].ID == id && !history[i].Status.Live() {
			return history[i], nil
		}
	}
	return nil, err
}

func (j *judge) proveLevel(id string, depth int) *proof {
	p := &proof{}
	switch merged, err := j.mergedEntry(id); {
	case err != nil:
		p.err = err
	case merged == nil && slices.ContainsFunc(j.Parked, func(note journal.Note) bool { return note.ID == id && note.Follows != nil }):
		p.err = Busy("a change to its parent table is half done; run `carbonfs reap`")
	case merged == nil, merged.Status.Loading():
		p.err = &Loss{id, "segment " + id + " has no finished entry, so its sources may be the only copy of their rows", "restore that entry, or purge them by name"}
	case j.isOrMayBeLive(merged):
		p.err = j.compare(merged, p)
	case merged.MergedInto == "":
		p.retired = true
	default:
		if *p = *j.prove(merged.MergedInto, depth+1); p.err == nil && !p.retired && !IsPastRecall(j.byID[id]) {
			p.err = j.compare(merged, p)
		}
	}
	return p
}

// isOrMayBeLive also covers a merged segment that was deleted by its id and is still in
// the trash. Someone who deletes a bad one, to get its sources back, must not lose them by that.
func (t *Trash) isOrMayBeLive(merged *carbon.Entry) bool {
	it := t.byKey[journal.KeyOf(merged)]
	return IsShown(merged) || it != nil && it.Kind == Deleted
}

// saveSources says what to do about the sources of a bad merged segment. No recall undoes the compaction of one that has been deleted.
func (t *Trash) saveSources(merged *carbon.Entry) string {
	const orPurge = "; or purge them by name, and lose those rows"
	if !IsShown(merged) && t.isOrMayBeLive(merged) {
		return "`carbonfs restore` a version from before that compaction" + orPurge
	}
	return "recall one of its sources, which undoes the compaction" + orPurge
}

// compare fails unless a live merged segment is whole, and a merged segment has as many rows as its sources.
func (j *judge) compare(merged *carbon.Entry, p *proof) error {
	c, err := j.facts.Contents[journal.KeyOf(merged)].Get()
	switch {
	case IsDamage(err):
		return lostFiles(merged, err, "restore that file")
	case err != nil:
		return err
	case j.isOrMayBeLive(merged) && c.NoSegmentFile:
		return lostFiles(merged, c.Flaw, "`carbonfs check` says how to repair that")
	case j.isOrMayBeLive(merged) && c.Flaw != nil:
		return lostFiles(merged, c.Flaw, "restore that file, or "+j.saveSources(merged))
	case c.has(isRemote):
		return lostFiles(merged, errors.New("some files are on another file system, where carbonfs cannot check them"), "purge them by name")
	case j.facts.Schema != nil && j.facts.Schema.IsIndex:
		return nil // An index has one row for each value and block, and a compaction makes fewer blocks.
	}
	var written int64
	for _, f := range c.Folders {
		if f.Dropped {
			p.dropped = with(p.dropped, f.Dir)
		} else if !p.dropped[f.Dir] {
			written += f.Written
		}
	}
	rows, unindexed, err := j.sourceRows(merged.ID, p.dropped)
	switch {
	case err == nil && rows == written && unindexed != nil:
		return unindexed // The merged segment has no room for the rows of a source that has lost its index.
	case err != nil || rows <= written:
		return err
	case c.has(lacksIndex):
		return lostFiles(merged, c.Flaw, "restore that file, or purge them by name")
	}
	return &Loss{merged.ID, fmt.Sprintf("the compaction into %s lost rows: it has %d, and its sources have %d, of which they are the only copy", merged.ID, written, rows), j.saveSources(merged)}
}

func lostFiles(merged *carbon.Entry, flaw error, remedy string) error {
	return &Loss{merged.ID, fmt.Sprintf("the sources of segment %s may be the only copy of its rows, since %v", merged.ID, flaw), remedy}
}

// sourceRows counts the rows that deleting the sources of a merged id would take, outside the dropped partitions.
// unindexed is set if one has data files and has lost their index, so that there are more.
func (j *judge) sourceRows(id string, dropped map[string]bool) (rows int64, unindexed, err error) {
	for _, it := range j.sources[id] {
		c, err := j.facts.Contents[it.Key].Get()
		switch {
		case err != nil && !IsDamage(err):
			return 0, nil, err
		case it.Entry.Path != "" && (err != nil || c.Flaw != nil):
			continue // An added segment's files are their owner's, and are never deleted.
		case err != nil:
			return 0, nil, uncounted(id, it, err)
		}
		for _, f := range c.Folders {
			switch {
			// A compaction moves a custom location into the table, so a dropped one has another name.
			case dropped[f.Dir] || len(dropped) > 0 && isOutside(f):
			case f.Uncounted && !errors.Is(c.Flaw, ErrMissing):
				return 0, nil, uncounted(id, it, c.Flaw)
			case f.Uncounted:
				rows, unindexed = rows+f.Rows, uncounted(id, it, c.Flaw)
			default:
				rows += f.Rows
			}
		}
	}
	return rows, unindexed, nil
}

func uncounted(id string, source *Item, flaw error) error {
	return &Loss{source.Key.ID, fmt.Sprintf("the rows of segment %s cannot be compared with those of %s, since %v", source.Key.ID, id, flaw), "restore that file, or purge the sources by name"}
}

// with returns a set that also has key, and leaves the old one as it is.
func with(set map[string]bool, key string) map[string]bool {
	if set[key] {
		return set
	}
	grown := map[string]bool{key: true}
	maps.Copy(grown, set)
	return grown
}
