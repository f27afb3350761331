package rules

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Verdict is the answer to whether an item can be recalled. Recall is set for Yes.
type Verdict struct {
	Answer
	Recall *Recall
}

// judge decides about the items of one trash from one set of facts. It judges each compaction once.
type judge struct {
	*Trash
	facts  *Facts
	undos  map[string]*undo
	proofs map[string]*proof
	below  map[string]error
}

func (t *Trash) judge(f *Facts) *judge {
	return &judge{t, f, map[string]*undo{}, map[string]*proof{}, map[string]error{}}
}

// Verdict says, for each item, what recalling it would do, or why the rows could come out wrong.
func (t *Trash) Verdict(items []*Item, f *Facts) []Verdict {
	j, verdicts := t.judge(f), make([]Verdict, len(items))
	dependent := CheckIndependent(f)
	working := t.CheckIdle(f)
	for i, it := range items {
		var recall *Recall
		err := dependent
		if err == nil {
			recall, err = j.recall(it)
		}
		if err == nil {
			err = working
		}
		if verdicts[i].Answer = answer(err); err == nil {
			verdicts[i].Recall = recall
		}
	}
	return verdicts
}

// RecallNeeds says what Verdict must know to judge these items.
func (t *Trash) RecallNeeds(items []*Item) (needs Needs) {
	seen := map[string]bool{}
	returning := func(it *Item) {
		needs.Counted, needs.Returning = append(needs.Counted, SegmentOf(it)), append(needs.Returning, it)
	}
	for _, it := range items {
		switch it.Kind {
		case Deleted, Overwritten, Emptied:
			returning(it)
		case Parked:
			returning(it)
			needs.Late, needs.Counted = append(needs.Late, it), append(needs.Counted, t.LiveSources(it)...)
		case Compacted:
			for merged := t.byID[it.Entry.MergedInto]; !IsPastRecall(merged) && !seen[merged.ID]; merged = t.byID[merged.MergedInto] {
				seen[merged.ID] = true
				needs.Counted, needs.Parked = append(needs.Counted, Segment{Entry: merged}), append(needs.Parked, merged)
				for _, source := range t.sources[merged.ID] {
					returning(source)
				}
			}
		}
	}
	return needs
}

// CheckIndependent refuses changes to the rows of a table that is frozen, or
// that follows another or is followed by a materialized view.
func CheckIndependent(f *Facts) error {
	switch {
	case f.Frozen != nil:
		return Doubt("%v", f.Frozen)
	case f.Schema != nil && f.Schema.IsIndex:
		return Refuse("it is an index table, which follows its parent; change the parent table instead")
	case f.Schema != nil && f.Schema.IsView:
		return Refuse("it is a materialized view or a pre-aggregate; refresh or drop it with SQL instead")
	}
	hasView, err := f.HasView.Get()
	if hasView || f.Schema != nil && f.Schema.HasView {
		return Refuse("it has a materialized view or a pre-aggregate, which would give wrong results; drop the view first, and create it again afterwards")
	}
	return err
}

func (j *judge) recall(it *Item) (*Recall, error) {
	if by := j.takenBackBy(it); by != "" {
		return nil, Refuse("%s retired it, and its rows may be among those that are live", strings.TrimPrefix(by, "retired by "))
	}
	switch it.Kind {
	case Compacted:
		return j.undoCompaction(it)
	case Deleted, Overwritten, Emptied:
		return j.revive(it)
	case Parked:
		return j.redo(it)
	case FailedLoad, DeadLoad:
		return nil, Refuse("the load never finished")
	case Gone:
		return nil, Refuse("an engine has deleted it")
	}
	return nil, Refuse("no entry records these files; copy them out with cp -r")
}

func (j *judge) revive(it *Item) (*Recall, error) {
	e := it.Entry
	if live := j.LiveAncestor(e.ID); live != nil {
		return nil, Refuse("segment %s is live and was merged into this one, so its rows would count twice", live.ID)
	}
	if e.Path != "" && slices.ContainsFunc(j.Entries, func(o *carbon.Entry) bool { return o.Path == e.Path && o.Status.Live() }) {
		return nil, Refuse("%s has been added again, so its rows would count twice", e.Path)
	}
	recall := &Recall{Item: it}
	left, leftErr := j.rowsLeft(it)
	c, err := j.whole(e)
	switch {
	case leftErr != nil:
		return nil, leftErr
	case err == nil && !c.has(isKept):
		return nil, Refuse("DROP PARTITION or an overwrite of its partitions emptied it")
	case it.Kind == Emptied && left == 0, err == nil && c.Rows() <= 0 && !c.Opaque:
		return nil, Refuse("DELETE or UPDATE emptied it")
	case err != nil:
		return nil, err
	case it.Kind == Emptied:
		recall.warning = "; it still has " + rowsText(left) + " that no statement deleted"
	case it.Kind == Overwritten:
		recall.warning = "; its rows will join the new ones"
	case carbon.UpdateFileStamp(j.UpdateFile()) > e.RetiredAt:
		recall.warning = "; a later DELETE or UPDATE did not reach its rows"
	}
	return recall, j.checkIndexes(it)
}

func (j *judge) redo(it *Item) (*Recall, error) {
	if !it.Park.Moved {
		return nil, Doubt("its files are still being parked; run `carbonfs reap` first")
	}
	for _, other := range j.Parked {
		if other.Park.Order > it.Park.Order {
			return nil, Refuse("only the latest undo can be redone, and %s was parked later", other.ID)
		}
	}
	recall := &Recall{Item: it}
	for _, source := range it.Park.Sources {
		e := j.Entry(source.Key)
		if e == nil || !e.Status.Live() {
			return nil, Refuse("its source %s is no longer live", source.ID)
		}
		if err := j.checkUnchanged(e, source); err != nil {
			return nil, err
		}
		recall.Merge = append(recall.Merge, e)
	}
	deletions, err := j.facts.Deletions.Get()
	if err != nil {
		return nil, err
	}
	late := lateDeletions(it, deletions)
	if len(recall.Merge) == 0 || j.byID[it.Key.ID] != nil || len(deletions.BySegment[it.Key.ID]) > late {
		return nil, Refuse("another segment has used the id %s since", it.Key.ID)
	}
	if err := j.lateWrite(it); err != nil && late == 0 {
		return nil, err // A redo would only hide that.
	}
	c, err := j.whole(it.Entry)
	if err != nil {
		return nil, err
	}
	var rows int64
	for _, source := range it.Park.Sources {
		rows += source.Rows
	}
	switch {
	case rows > c.Rows():
		return nil, Refuse("it has only %d of its sources' %s, so the rest would be lost again", c.Rows(), rowsText(rows))
	case late > 0:
		recall.warning = "; the changes that an engine made to it after the undo take effect"
	}
	return recall, j.checkIndexes(it)
}

// checkUnchanged refuses to retire a source that a statement has changed since the undo. It may have lost files.
func (j *judge) checkUnchanged(e *carbon.Entry, was journal.Source) error {
	c, err := j.contents(e)
	if err != nil {
		return err
	}
	deletions, err := j.facts.Deletions.Get()
	switch isUntouched := e.SegmentFile == was.SegmentFile && len(deletions.BySegment[e.ID]) == 0; {
	case err != nil:
		return err
	case c.has(isRemote), c.Flaw != nil && sourceOf(e, c) != was && !isUntouched:
		_, err := j.whole(e)
		return err
	case c.Flaw == nil && sourceOf(e, c) != was:
		return Refuse("its source %s has changed since the undo", e.ID)
	}
	return CheckCommitted(c.Unrecorded, j.Now)
}

// whole returns the contents of a segment whose missing files would make a recall unsafe.
func (j *judge) whole(e *carbon.Entry) (*Contents, error) {
	c, err := j.contents(e)
	if err != nil {
		return nil, err
	}
	if f, remote := c.find(isRemote); remote {
		return nil, Doubt("segment %s has files in %s, on another file system, where carbonfs cannot check them", e.ID, f.Dir)
	}
	switch {
	case c.DataLost && !IsShown(e):
		return nil, Refuse("segment %s is incomplete, since an engine, or someone by hand, deleted its files: %v", e.ID, c.Flaw)
	case errors.Is(c.Flaw, ErrMissing) && !c.NoSegmentFile:
		return nil, Refuse("segment %s is incomplete: %v", e.ID, c.Flaw)
	case c.Flaw != nil:
		return nil, Doubt("segment %s is incomplete: %v", e.ID, c.Flaw)
	case c.LostDeletions && e.ChangedAt != 0 && !IsShown(e):
		return nil, refuseLostDeletions(e)
	}
	return c, nil
}

func refuseLostDeletions(e *carbon.Entry) error {
	return Refuse("tableupdatestatus has lost the deletions from segment %s, so deleted rows would return", e.ID)
}

func (j *judge) contents(e *carbon.Entry) (*Contents, error) {
	c, err := j.facts.Contents[journal.KeyOf(e)].Get()
	if IsDamage(err) {
		return nil, Doubt("segment %s is incomplete: %v", e.ID, err)
	}
	return c, err
}

func sourceOf(e *carbon.Entry, c *Contents) journal.Source {
	return journal.Source{Key: journal.KeyOf(e), SegmentFile: e.SegmentFile, Rows: c.Rows()}
}

// checkIndexes refuses a returning segment that some index could not cover.
func (j *judge) checkIndexes(it *Item) error {
	if name, err := j.facts.Unindexed[it.Key].Get(); err != nil {
		return err
	} else if name != "" {
		return Refuse("the bloom or Lucene index %s has no files for segment %s, so filters would miss its rows; drop the index, recall or restore, and create it again", name, it.Key.ID)
	}
	indexes, err := j.facts.Indexes.Get()
	if err != nil || it.Entry.Path != "" {
		return err
	}
	for _, index := range indexes {
		if err := index.checkTwin(it, j.byID[it.Key.ID] != nil); err != nil {
			return err
		}
	}
	return nil
}

// displaces is set if the parent has a segment with the id, which leaves with its own twin if another comes.
func (x Index) checkTwin(of *Item, displaces bool) error {
	if of.Kind != Parked && IsShown(x.byID[of.Key.ID]) {
		return nil
	}
	twin := x.Twin(of)
	if twin == nil || twin.Kind == DeadLoad || x.neverFinished(twin.Entry) || twin.Kind == Parked && (x.byID[of.Key.ID] != nil && !displaces || !twin.Park.Moved) {
		return Refuse("the secondary index %s has no files for segment %s; drop the index, recall or restore, and create it again", x.Name, of.Key.ID)
	}
	if _, err := (&judge{Trash: x.Trash, facts: x.Facts}).whole(twin.Entry); err != nil {
		return fmt.Errorf("in the secondary index %s, %w; drop the index, recall or restore, and create it again", x.Name, err)
	}
	return nil
}
