package snapshot

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// maxLineage bounds how many compactions deep a recall may reach.
const maxLineage = 10_000

// ErrUnsafe matches the refusal of a change that would make the rows come out wrong.
var ErrUnsafe = errors.New("unsafe")

type refusal struct{ why string }

func (r *refusal) Error() string        { return r.why }
func (r *refusal) Is(target error) bool { return target == ErrUnsafe }

func refuse(format string, args ...any) error { return &refusal{fmt.Sprintf(format, args...)} }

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

// undo is the verdict on undoing one compaction, and those above it.
type undo struct {
	Undone
	sources []*Item
	// above made Merged a source in its turn.
	above *undo
	// top is the live segment that all this was merged into, and returning counts what replaces it.
	top       string
	returning int
	// err refuses this level and all below it. unindexed has the sources that
	// may pass through on the way down, but not stay live.
	err       error
	unindexed map[string]error
	summary   string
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
		return r.undo.summary
	}
	text := "brings back " + r.Item.Key.ID
	if len(r.Merge) > 0 {
		ids := make([]string, len(r.Merge))
		for i, e := range r.Merge {
			ids[i] = e.ID
		}
		text += ", retires " + listIDs(ids, len(ids))
	}
	return text + r.warning
}

const listedIDs = 12

// listIDs shows the first few of count ids.
func listIDs(ids []string, count int) string {
	ids = ids[:min(len(ids), listedIDs)]
	slices.SortFunc(ids, carbon.CompareIDs)
	if count > len(ids) {
		return fmt.Sprintf("%s and %d more", strings.Join(ids, " "), count-len(ids))
	}
	return strings.Join(ids, " ")
}

// Verdict says what recalling an item would do. It changes nothing. The error
// matches ErrUnsafe if the recall is refused; any other came from the store.
func (s *Survey) Verdict(it *Item) (*Recall, error) {
	if err := s.CheckIndependent(); err != nil {
		return nil, err
	}
	switch {
	case it.Entry == nil:
		return nil, refuse("no entry records these files; copy them out with cp -r")
	case it.Park != nil:
		return s.redoVerdict(it)
	case it.Entry.MergedInto == "":
		return s.reviveVerdict(it)
	}
	s.verdictMu.Lock()
	defer s.verdictMu.Unlock()
	u := s.undoVerdict(it.Entry.MergedInto, 0)
	if u.err != nil {
		return nil, u.err
	}
	if err := u.firstUnindexed(""); err != nil {
		return nil, err
	}
	return &Recall{undo: u}, nil
}

// CheckIndependent refuses changes to the rows of a table that is frozen, or
// that follows another or is followed by a materialized view.
func (s *Survey) CheckIndependent() error {
	switch {
	case s.Frozen != nil:
		return refuse("%v", errors.Unwrap(s.Frozen))
	case s.Schema != nil && s.Schema.IsIndex:
		return refuse("it is an index table, which follows its parent; change the parent table instead")
	case s.Schema != nil && s.Schema.IsView:
		return refuse("it is a materialized view; refresh or drop it with SQL instead")
	}
	viewed, err := s.hasView()
	if viewed {
		return refuse("it has a materialized view, which would give wrong results; drop the view first, and create it again afterwards")
	}
	return err
}

func (s *Survey) reviveVerdict(it *Item) (*Recall, error) {
	e := it.Entry
	if e.Status.Loading() || s.neverFinished(e) {
		return nil, refuse("the load never finished")
	}
	if live := s.liveAncestor(e.ID); live != nil {
		return nil, refuse("segment %s is live and was merged into this one, so its rows would count twice", live.ID)
	}
	if e.Path != "" && slices.ContainsFunc(s.Entries, func(o *carbon.Entry) bool { return o.Path == e.Path && o.Status.Live() }) {
		return nil, refuse("%s has been added again, so its rows would count twice", e.Path)
	}
	c, err := s.intact(e, "")
	switch {
	case err == nil && c.kept == 0:
		return nil, refuse("DROP PARTITION or an overwrite of its partitions emptied it")
	case e.RetiredAt != 0 && e.RetiredAt == e.ChangedAt, err == nil && c.rows <= 0:
		return nil, refuse("DELETE or UPDATE emptied it")
	case err != nil:
		return nil, err
	}
	recall := &Recall{Item: it}
	if e.RetiredAt == 0 {
		recall.warning = "; its rows will join the new ones"
	} else if carbon.UpdateFileStamp(s.updateFile()) > e.RetiredAt {
		recall.warning = "; a later DELETE or UPDATE did not reach its rows"
	}
	return recall, s.checkIndexes(it)
}

func (s *Survey) redoVerdict(it *Item) (*Recall, error) {
	if !it.Park.Moved {
		return nil, refuse("its files are still being parked; run `carbonfs reap` first")
	}
	for _, other := range s.parked {
		if other.Park.Order > it.Park.Order {
			return nil, refuse("only the latest undo can be redone, and %s was parked later", other.ID)
		}
	}
	recall := &Recall{Item: it}
	for _, source := range it.Park.Sources {
		e := s.Entry(source.Key)
		if e == nil || !e.Status.Live() {
			return nil, refuse("its source %s is no longer live", source.ID)
		}
		c, err := s.intact(e, "")
		if err != nil {
			return nil, err
		}
		if s.sourceOf(e, c) != source {
			return nil, refuse("its source %s has changed since the undo", source.ID)
		}
		recall.Merge = append(recall.Merge, e)
	}
	deletions, err := s.deletions()
	switch {
	case err != nil:
		return nil, err
	case len(recall.Merge) == 0 || s.byID[it.Key.ID] != nil || len(deletions[it.Key.ID]) > 0:
		return nil, refuse("another segment has used the id %s since", it.Key.ID)
	}
	if _, err := s.intact(it.Entry, it.Key.ParkedAt()); err != nil {
		return nil, err
	}
	return recall, s.checkIndexes(it)
}

// undoVerdict judges each level once, however many sources ask. The caller holds verdictMu.
func (s *Survey) undoVerdict(id string, depth int) *undo {
	if u := s.undos[id]; u != nil {
		return u
	}
	tooDeep := &undo{err: refuse("mergedLoadName goes round in a circle, or more than %d levels deep", maxLineage)}
	if depth > maxLineage {
		return tooDeep
	}
	s.undos[id] = tooDeep
	u := &undo{sources: s.sources[id], unindexed: map[string]error{}, top: id}
	u.returning = len(u.sources)
	if u.err = s.judgeAbove(u, id, depth); u.err == nil {
		u.err = s.judgeLevel(u)
	}
	if u.err == nil {
		var ids []string
		for it := range (&Recall{undo: u}).Returning {
			if ids = append(ids, it.Key.ID); len(ids) == listedIDs {
				break
			}
		}
		u.summary = "brings back " + listIDs(ids, u.returning) + ", retires " + u.top
	}
	s.undos[id] = u
	return u
}

func (s *Survey) judgeAbove(u *undo, id string, depth int) error {
	stored := s.byID[id]
	if stored == nil || stored.Invisible && !stored.Status.Live() {
		return refuse("%s, which it was merged into, has been reaped", id)
	}
	u.Merged = s.Unmarked(stored)
	switch {
	case stored == s.Entries[0]:
		return refuse("%s is the first entry of tablestatus, which must stay", id)
	case stored.Status.Live():
		return nil
	case stored.MergedInto == "" || !stored.Status.Retired():
		return refuse("%s, which it was merged into, is not live; recall %[1]s first", id)
	}
	u.above = s.undoVerdict(stored.MergedInto, depth+1)
	u.top, u.returning = u.above.top, u.above.returning-1+len(u.sources)
	if u.above.err != nil {
		return u.above.err
	}
	return u.above.firstUnindexed(id)
}

func (u *undo) firstUnindexed(except string) error {
	if len(u.unindexed) == 0 {
		return nil
	}
	for _, it := range u.sources {
		if err := u.unindexed[it.Key.ID]; err != nil && it.Key.ID != except {
			return err
		}
	}
	return nil
}

// judgeLevel proves by arithmetic that the sources hold just the merged
// segment's rows, since tablestatus and its history can both lose entries.
func (s *Survey) judgeLevel(u *undo) error {
	id := u.Merged.ID
	if slices.ContainsFunc(u.sources, func(it *Item) bool { return it.Entry.Streamed }) || !carbon.IsMergedID(id) {
		return refuse("it is a streaming segment that was handed off to %s", id)
	}
	if claimed := s.claimedSource(id); claimed != "" {
		return refuse("%s, another source of %s, has been claimed or reaped", claimed, id)
	}
	merged, err := s.intact(u.Merged, "")
	if err != nil {
		return err
	}
	switch deletions, _ := s.deletions(); { // intact has read them.
	case len(deletions[id]) > 0:
		return refuse("%s was changed by DELETE or UPDATE after the compaction, so deleted rows would return", id)
	case merged.dropped > 0:
		return refuse("%s was changed after the compaction: a partition was dropped or overwritten", id)
	case merged.outside != "":
		return refuse("%s has files in the custom location %s", id, merged.outside)
	}
	counts, errs := make([]census, len(u.sources)), make([]error, len(u.sources))
	Each(len(u.sources), parallelReads, func(i int) { counts[i], errs[i] = s.intact(u.sources[i].Entry, "") })
	var rows int64
	for i, it := range u.sources {
		if errs[i] != nil {
			return errs[i]
		}
		if counts[i].outside != "" && it.Entry.Path == "" {
			return refuse("%s has files in the custom location %s, which the compaction moved into the table", it.Key.ID, counts[i].outside)
		}
		rows += counts[i].rows
		u.Sources = append(u.Sources, s.sourceOf(it.Entry, counts[i]))
		if err := s.checkIndexes(it); err != nil {
			u.unindexed[it.Key.ID] = err
		}
	}
	if rows != merged.rows {
		return refuse("the row counts do not add up: %s has %d rows, and the sources that are left have %d", id, merged.rows, rows)
	}
	return nil
}

func (s *Survey) claimedSource(id string) string {
	claimed, _ := s.claimed.get(func() (map[string]string, error) {
		claimed := map[string]string{}
		for _, e := range s.Entries {
			if e.Invisible && e.MergedInto != "" {
				claimed[e.MergedInto] = e.ID
			}
		}
		return claimed, nil
	})
	return claimed[id]
}

// checkIndexes refuses a returning segment that some index could not cover.
func (s *Survey) checkIndexes(it *Item) error {
	home := ""
	if it.Park != nil {
		home = it.Key.ParkedAt()
	}
	if err := s.checkIndexed(it.Entry, home); err != nil {
		return err
	}
	indexes, err := s.Indexes()
	if err != nil || it.Entry.Path != "" {
		return err
	}
	for _, index := range indexes {
		if err := index.checkTwin(it); err != nil {
			return err
		}
	}
	return nil
}
