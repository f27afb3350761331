package versions

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
)

// unmerge drafts the undoing of the compaction into an id, and of those above it. After an error it has drafted nothing.
func (u *undoing) unmerge(id string) error {
	drafts := map[journal.Key]*draft{}
	if err := u.unmergeInto(drafts, id, len(u.steps)); err != nil {
		return err
	}
	for _, d := range drafts {
		if d.unmerged {
			continue
		}
		if err := u.reader.CheckReturn(d.entry, d.deletions); rules.IsUnread(err) {
			return err
		} else if err != nil {
			return &conflict{u.birthOf(u.stored[id]).Version, "compacted its rows, and cannot be undone: " + err.Error()}
		}
	}
	for _, d := range drafts {
		if d.unmerged {
			u.Unmerged = append(u.Unmerged, d.entry.ID)
		}
	}
	maps.Copy(u.drafts, drafts)
	return nil
}

// birthOf returns the step that last made a segment live, or nil if that is not known.
func (u *undoing) birthOf(e *carbon.Entry) *step {
	for _, s := range slices.Backward(u.steps) {
		isBirth := !carbon.IsMergedID(e.ID) || s.merges()
		// A recall can make a level live that the compaction only passed through.
		wrote := func(c change) bool {
			return c.begins() && (sameSegment(c.after.entry, e) || s.Action == Compact && sameCompaction(c.after.entry, e))
		}
		if isBirth && s.unknown == nil && !u.isOffLine(s) && slices.ContainsFunc(s.changes, wrote) {
			return s
		}
	}
	return nil
}

// sameCompaction reports whether one statement wrote two merged segments.
func sameCompaction(a, b *carbon.Entry) bool {
	return a != nil && b != nil && carbon.IsMergedID(a.ID) && carbon.IsMergedID(b.ID) && a.Start != 0 && a.Start == b.Start
}

// lastLevel returns the id at which the compaction into an id ended. One statement can merge again what it has just written.
func (u *undoing) lastLevel(id string) string {
	for range len(u.stored) { // That bounds a circle of mergedLoadName.
		e := u.stored[id]
		if e == nil || !sameCompaction(e, u.stored[e.MergedInto]) {
			break
		}
		id = e.MergedInto
	}
	return id
}

// sourcesOf returns a merged segment's sources as they were when it was written.
func (u *undoing) sourcesOf(merged *carbon.Entry) (birth *step, sources []shot, _ error) {
	if birth = u.birthOf(merged); birth == nil || !carbon.IsMergedID(merged.ID) {
		return nil, nil, fmt.Errorf("the compaction into %s cannot be undone, since the versions around it are uncertain or have been reaped", merged.ID)
	}
	for _, c := range birth.changes {
		if !c.ends() {
			continue
		}
		into := birth.heirOf(c.before.entry).ID
		if stored := u.stored[c.before.entry.ID]; sameSegment(stored, c.before.entry) {
			into = cmp.Or(u.lastLevel(stored.MergedInto), into)
		}
		if into == merged.ID {
			sources = append(sources, c.before)
		}
	}
	return birth, sources, nil
}

// unmergeInto proves by arithmetic that the sources have the merged segment's rows. depth bounds a circle of mergedLoadName.
func (u *undoing) unmergeInto(drafts map[journal.Key]*draft, id string, depth int) error {
	merged := u.stored[id]
	if merged == nil || depth == 0 {
		return fmt.Errorf("its rows were compacted into %s, which has been reaped or parked", id)
	}
	birth, sources, err := u.sourcesOf(merged)
	if err != nil {
		return err
	}
	if above := u.mergedInto(merged); above != "" {
		if err := u.unmergeInto(drafts, above, depth-1); err != nil {
			return err
		}
	}
	d := drafts[journal.KeyOf(merged)]
	if d == nil {
		if d, err = u.draftOf(merged); err != nil {
			return err
		}
	}
	rows, lack := d.rows()
	written := int64(0)
	for _, p := range d.pieces {
		written += p.Rows
	}
	if rules.IsUnread(lack) {
		return lack
	}
	if rows != written || !d.isLive() || slices.Contains(slices.Collect(maps.Values(d.closed)), true) {
		return u.changerOf(merged, birth)
	}
	drafts[journal.KeyOf(merged)] = &draft{shot: d.shot, unmerged: true}
	for _, source := range sources {
		back, err := u.newDraft(source)
		count, unread := back.rows()
		drafts[journal.KeyOf(source.entry)], rows, lack = back, rows-count, cmp.Or(lack, err, unread)
	}
	if lack == nil && (rows != 0 || len(sources) == 0) {
		lack = fmt.Errorf("%s has %d rows, and the sources that are left have %d", id, written, written-rows)
	}
	if rules.IsUnread(lack) {
		return lack
	}
	if lack != nil {
		return &conflict{birth.Version, "compacted its rows, and cannot be undone: " + lack.Error()}
	}
	return nil
}

// changerOf names the last statement that has changed a merged segment, so that its compaction cannot be undone.
func (u *undoing) changerOf(merged *carbon.Entry, birth *step) error {
	for _, s := range slices.Backward(u.steps) {
		inForce := u.takenBack[s.Version] == nil && !u.isOffLine(s) && !s.regroups() && s.Action != Undo
		if inForce && slices.ContainsFunc(s.changes, func(c change) bool { return sameSegment(c.before.entry, merged) }) {
			return &conflict{s.Version, fmt.Sprintf("changed segment %s, into which %s had compacted its rows", merged.ID, birth.Name())}
		}
	}
	return &conflict{birth.Version, "compacted its rows into " + merged.ID + ", which has been changed since"}
}

// unmergeAll undoes the compaction that wrote some segments.
func (u *undoing) unmergeAll(merged []*carbon.Entry) error {
	merged = slices.DeleteFunc(merged, func(e *carbon.Entry) bool { return !sameSegment(e, u.stored[e.ID]) })
	if len(merged) == 0 {
		return errors.New("it is undone already, or what it wrote has been reaped")
	}
	for _, e := range merged {
		if slices.Contains(u.Unmerged, e.ID) {
			continue
		}
		if err := u.unmerge(e.ID); err != nil {
			return err
		}
	}
	return nil
}
