package rules

import (
	"fmt"
	"slices"
	"strings"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Recall is what recalling an item does, in one write of tablestatus.
type Recall struct {
	// Item is the segment that returns, unless the recall undoes a compaction.
	Item *Item
	// Merge, for a redo, are the live sources that go back into the parked Item.
	Merge []*carbon.Entry

	undo    *undo
	warning string
}

// Undone is one compaction that a recall undoes.
type Undone struct {
	Merged  *carbon.Entry
	Sources []journal.Source
}

// Undone returns the compactions that the recall undoes, newest first.
func (r *Recall) Undone() []Undone {
	var undone []Undone
	for u := r.undo; u != nil; u = u.above {
		undone = append(undone, u.Undone)
	}
	slices.Reverse(undone)
	return undone
}

// Returning yields the items that become live.
func (r *Recall) Returning(yield func(*Item) bool) {
	if r.undo == nil {
		yield(r.Item)
	}
	below := ""
	for u := r.undo; u != nil; below, u = u.Merged.ID, u.above {
		for _, it := range u.sources {
			if it.Key.ID != below && !yield(it) {
				return
			}
		}
	}
}

// Warning is what the user should know of a recall that is allowed, or is empty.
func (r *Recall) Warning() string { return r.warning }

// String says what the recall does.
func (r *Recall) String() string {
	if r.undo != nil {
		return r.undo.summary + r.warning
	}
	text := "brings back " + r.Item.Key.ID
	if len(r.Merge) > 0 {
		ids := make([]string, len(r.Merge))
		for i, e := range r.Merge {
			ids[i] = e.ID
		}
		text += ", retires " + ListIDs(ids)
	}
	return text + r.warning
}

const listedIDs = 12

// ListIDs shows the first few ids, which it sorts in place.
func ListIDs(ids []string) string { return listSome(ids, len(ids)) }

// listSome is ListIDs for count ids, of which only the first need be given.
func listSome(ids []string, count int) string {
	ids = ids[:min(len(ids), listedIDs)]
	slices.SortFunc(ids, carbon.CompareIDs)
	if count > len(ids) {
		return fmt.Sprintf("%s and %d more", strings.Join(ids, " "), count-len(ids))
	}
	return strings.Join(ids, " ")
}

func rowsText(n int64) string {
	if n == 1 {
		return "1 row"
	}
	return fmt.Sprintf("%d rows", n)
}

// Change is a change to which segments are live, in terms that apply to a table
// and to its secondary indexes alike.
type Change struct {
	Revive []*Item
	Park   []Undone
	// Merge go into the segment that a redo revives.
	Merge  []*carbon.Entry
	Delete []*carbon.Entry
	// Detail says what the whole change does, and Warnings what to know of single segments.
	Detail   string
	Warnings map[*Item]string
}

// RevivesRows reports whether the change brings rows back, and does not just undo or redo a compaction.
func (c *Change) RevivesRows(before, after *int64) bool {
	isCompaction := len(c.Park) > 0 || len(c.Merge) > 0
	return len(c.Revive) > 0 && (!isCompaction || len(c.Delete) > 0 || before != nil && after != nil && *before != *after)
}

// Join makes one change of the verdicts on several items. Compactions that they share are undone once.
func (t *Trash) Join(items []*Item, verdicts []Verdict) (*Change, error) {
	change := &Change{Warnings: map[*Item]string{}}
	undone, returning := map[string]bool{}, map[*Item]bool{}
	for i, it := range items {
		recall := verdicts[i].Recall
		switch {
		case verdicts[i].Outcome != Yes:
			return nil, fmt.Errorf("segment %s cannot be recalled: %w", it.Key.ID, verdicts[i].Reason)
		case it.Kind == Parked && len(items) > 1:
			return nil, Refuse("parked segment %s must be recalled by itself; name only that one", it.Key.ID)
		case len(items) == 1:
			change.Detail = strings.TrimSuffix(recall.String(), recall.warning)
		}
		if change.Warnings[it] = recall.warning; undone[it.Entry.MergedInto] {
			continue
		}
		change.Merge = recall.Merge
		for _, u := range recall.Undone() {
			if !undone[u.Merged.ID] {
				undone[u.Merged.ID], change.Park = true, append(change.Park, u)
			}
		}
		for back := range recall.Returning {
			returning[back] = true
		}
	}
	loads, paths := map[int64]string{}, map[string]string{}
	for _, it := range t.Items {
		if !returning[it] || undone[it.Key.ID] {
			continue
		}
		for _, other := range []string{loads[carbon.LoadNumber(it.Key.ID)], paths[it.Entry.Path]} {
			if other != "" {
				return nil, Refuse("segments %s and %s have the same rows; recall only one of them", other, it.Key.ID)
			}
		}
		if loads[carbon.LoadNumber(it.Key.ID)] = it.Key.ID; it.Entry.Path != "" {
			paths[it.Entry.Path] = it.Key.ID
		}
		change.Revive = append(change.Revive, it)
	}
	return change, nil
}
