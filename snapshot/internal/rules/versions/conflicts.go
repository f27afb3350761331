package versions

import (
	"fmt"
	"maps"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// statement is one that is being undone, with the rows that it removed and added.
type statement struct {
	*step
	lost []loss
	// ended are the segments that it retired.
	ended []*carbon.Entry
	// segments are those that it wrote, and files those that it wrote into other segments, as openLooKeng does.
	segments   []*carbon.Entry
	files      []Piece
	partitions map[string]bool
}

// following follows a statement's rows through the statements after it.
type following struct {
	*undoing
	*statement
	// homes are the segments that have, or had, the neighbours of the rows that return. carriers are those with the rows that go.
	homes, carriers map[journal.Key]bool
	// regaining has the partitions to which rows return.
	regaining map[string]bool
	gaining   map[fileKey]bool
	// surviving has the partitions that are known to outlast the step in hand.
	surviving map[string]bool
}

// checkLater refuses to undo a statement if the rows would then be wrong, and lists the later statements in its partitions.
func (u *undoing) checkLater(s *statement) error {
	f := &following{u, s, map[journal.Key]bool{}, map[journal.Key]bool{}, map[string]bool{}, map[fileKey]bool{}, nil}
	for _, l := range s.lost {
		f.homes[journal.KeyOf(l.was.Segment)], f.regaining[l.was.Partition], f.gaining[l.was.key()] = true, true, true
	}
	for _, e := range s.segments {
		f.carriers[journal.KeyOf(e)] = true
	}
	for _, p := range s.files {
		f.carriers[journal.KeyOf(p.Segment)] = true
	}
	for _, later := range u.steps {
		if later.At <= s.At || u.isOffLine(later) {
			continue
		}
		if err := f.check(later); err != nil {
			return err
		}
	}
	return nil
}

// isOffLine reports whether a step is a restore, or one that a restore went back across, and nothing else.
func (u *undoing) isOffLine(s *step) bool {
	restore := u.takenBack[s.Version]
	if restore == nil {
		restore = s.Version
	}
	return restore.Action == Restore && (s.unknown == nil || s.base.At >= restore.Restored)
}

func has(set map[journal.Key]bool, e *carbon.Entry) bool { return e != nil && set[journal.KeyOf(e)] }

func (f *following) check(later *step) error {
	taker := f.takenBack[later.Version]
	switch {
	case later.unknown != nil:
		return f.checkUnknown(later)
	case later.regroups():
		for _, c := range later.changes {
			for _, set := range []map[journal.Key]bool{f.homes, f.carriers} {
				if c.ends() && has(set, c.before.entry) && later.heirOf(c.before.entry) != nil {
					set[journal.KeyOf(later.heirOf(c.before.entry))] = true
				}
			}
		}
		return nil
	case later.Action == Undo:
		return nil
	case taker != nil:
		copied := slices.IndexFunc(taker.Put, func(e *carbon.Entry) bool { return e.Start == taker.At })
		if copied >= 0 && slices.ContainsFunc(later.changes, func(c change) bool { return has(f.carriers, c.before.entry) }) {
			return &conflict{taker, "may have copied rows that it wrote into segment " + taker.Put[copied].ID}
		}
		return nil
	}
	touched := map[string]bool{}
	f.surviving = map[string]bool{}
	for _, c := range later.changes {
		if c.begins() && slices.ContainsFunc(f.ended, func(e *carbon.Entry) bool { return sameSegment(e, c.after.entry) }) {
			return &conflict{later.Version, "has already brought back segment " + c.after.entry.ID}
		}
		e, err := readEffect(f.reader, c)
		switch {
		case err != nil && (has(f.homes, c.before.entry) || has(f.carriers, c.before.entry)):
			return err
		case err != nil:
			touched[""] = true
		case (f.Action == Update || later.Action == Update) && f.takesOurs(c, e):
			return &conflict{later.Version, "changed or deleted rows that it wrote"}
		}
		e.addPartitions(touched)
		if what := f.emptied(later, c, e); what != "" && !f.force {
			return &conflict{later.Version, "removed all the other rows of " + what + ", so it would probably have removed these too"}
		}
	}
	if !overlap(touched, f.partitions) && later.Action != Truncate {
		return nil
	}
	if f.later[later.Version] = true; !f.force && len(f.regaining) > 0 && (later.Action == Truncate || later.Action == Overwrite && overlap(touched, f.regaining)) {
		return &conflict{later.Version, "replaced all the rows where these would return"}
	}
	return nil
}

// overlap takes "" for any partition.
func overlap(a, b map[string]bool) bool {
	for partition := range a {
		if b[partition] {
			return true
		}
	}
	return a[""] && len(b) > 0 || b[""] && len(a) > 0
}

// checkUnknown lets statements pass that cannot be told apart, if together they have left our rows alone.
func (f *following) checkUnknown(later *step) error {
	f.later[later.Version] = true
	mayHaveReturned := later.Own != later.base.Own && later.Own > f.At
	if len(f.regaining) > 0 && (later.Action == Overwrite || later.mayWipe() || mayHaveReturned) || slices.ContainsFunc(later.changes, func(c change) bool {
		return has(f.homes, c.before.entry) || has(f.carriers, c.before.entry) || has(f.homes, c.after.entry)
	}) {
		return fmt.Errorf("it is not known what became of its rows, since %w", later.unknown)
	}
	return nil
}

// takesOurs reports whether a change may have removed rows that the statement wrote. A merged segment that has changed is refused as such.
func (f *following) takesOurs(c change, e effect) bool {
	if slices.ContainsFunc(f.segments, func(own *carbon.Entry) bool { return sameSegment(own, c.before.entry) }) {
		return len(e.lost)+len(e.unread) > 0
	}
	return slices.ContainsFunc(f.files, func(p Piece) bool {
		return sameSegment(p.Segment, c.before.entry) && (len(e.unread) > 0 || slices.ContainsFunc(e.lost, func(l loss) bool { return p.key() == l.was.key() }))
	})
}

// emptied names a file, a segment or a partition to which rows would return, and of which a change has left none. It is "" if there is none.
func (f *following) emptied(later *step, c change, e effect) string {
	isHome, touched := has(f.homes, c.before.entry), map[string]bool{}
	for _, l := range e.lost {
		if touched[l.was.Partition] = true; isHome && l.is.left() == 0 && f.gaining[l.was.key()] {
			return "a data file of segment " + c.before.entry.ID
		}
	}
	for _, folder := range e.unread {
		touched[folder.Partition] = c.before.entry != nil
	}
	if isHome && c.ends() && later.Action != Overwrite && later.Action != DropPartition {
		return "segment " + c.before.entry.ID
	}
	for _, partition := range slices.Sorted(maps.Keys(touched)) {
		matches := func(p string) bool { return p == partition }
		if rows, _ := e.after.rowsIn(matches); !touched[partition] || !f.regaining[partition] || rows > 0 && !c.ends() {
			continue
		}
		switch {
		case isHome && partition == "":
			return "segment " + c.before.entry.ID
		case !isHome && (f.surviving[partition] || f.survives(later, matches)):
			f.surviving[partition] = true
		case partition == "":
			return "the table"
		default:
			return "the partition " + partition
		}
	}
	return ""
}

// survives reports whether a partition is known to have kept rows from before a step.
func (f *following) survives(later *step, matches func(string) bool) bool {
	index, _ := f.history.At(later.Time()) // It is one of the versions.
	deletions, _ := f.reader.Updates(later.Updates)
	return slices.ContainsFunc(f.history.Live(index), func(e *carbon.Entry) bool {
		c, _ := readContents(f.reader, shot{e, deletions[e.ID]}) // What cannot be read proves nothing.
		rows, _ := c.rowsIn(matches)
		return rows > 0 && !hasID(later.Added, e.ID)
	})
}
