package versions

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/format"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
)

// draft is a segment as an undo is to leave it.
type draft struct {
	// shot is what it starts from. Its folders start as that has them, or closed if it comes back from the trash and they have rows.
	shot
	contents
	closed map[string]bool
	// deleted has the deletions of the files that change.
	deleted map[fileKey]*format.Rows
	// unmerged is set on a merged segment that makes way for its sources, and removedBy on one whose statement is undone.
	unmerged  bool
	removedBy *step
}

func (d *draft) isLive() bool {
	return !d.unmerged && d.removedBy == nil && slices.ContainsFunc(d.folders, func(f Folder) bool { return !d.closed[f.Dir] })
}

func (u *undoing) newDraft(s shot) (d *draft, err error) {
	d = &draft{shot: s, closed: map[string]bool{}, deleted: map[fileKey]*format.Rows{}}
	d.contents, err = readContents(u.reader, s)
	for _, f := range d.folders {
		d.closed[f.Dir] = f.Dropped
	}
	return d, err
}

// isLive reports whether a segment is live, given what has been undone so far.
func (u *undoing) isLive(e *carbon.Entry) bool {
	if d := u.drafts[journal.KeyOf(e)]; d != nil {
		return d.isLive()
	}
	return sameSegment(e, u.live[e.ID])
}

// draftOf returns the draft of a live segment, or an empty one of a retired segment. It is kept once it is in u.drafts.
func (u *undoing) draftOf(e *carbon.Entry) (*draft, error) {
	if d := u.drafts[journal.KeyOf(e)]; d != nil {
		return d, nil
	}
	if u.isLive(e) {
		return u.newDraft(shot{u.live[e.ID], u.deletions[e.ID]})
	}
	for _, s := range u.steps {
		for _, c := range s.changes {
			if sameSegment(c.before.entry, e) && !u.isOffLine(s) {
				e = c.before.entry // As it was last.
			}
		}
	}
	d, err := u.newDraft(shot{e, u.deletions[e.ID]})
	for _, f := range d.folders {
		rows, lack := d.rowsIn(func(partition string) bool { return partition == f.Partition })
		d.closed[f.Dir] = f.Dropped || rows > 0 || lack != nil
	}
	return d, err
}

// piece returns a file as the draft has it, unless d.deleted says otherwise.
func (d *draft) piece(key fileKey) Piece {
	p := d.pieces[key]
	p.Whole = p.Whole || d.closed[key.dir]
	return p
}

// rows counts those that engines would read.
func (d *draft) rows() (rows int64, lack error) {
	for key, p := range d.pieces {
		if deleted := d.deleted[key]; deleted != nil {
			rows += p.Rows - int64(deleted.GetCardinality())
		} else {
			rows += d.piece(key).left()
		}
	}
	_, lack = d.rowsIn(anywhere)
	return rows, lack
}

// mergedInto returns the id of the segment that has a retired segment's rows, or "".
func (u *undoing) mergedInto(e *carbon.Entry) string {
	if u.drafts[journal.KeyOf(e)] != nil || !sameSegment(e, u.stored[e.ID]) {
		return ""
	}
	if stored := u.stored[e.ID]; stored.MergedInto != "" || stored.Status.Live() {
		return u.lastLevel(stored.MergedInto)
	}
	// A restore that brings a merged segment back marks its sources as deleted.
	for _, s := range slices.Backward(u.steps) {
		if u.isOffLine(s) || !slices.ContainsFunc(s.changes, func(c change) bool { return c.ends() && sameSegment(c.before.entry, e) }) {
			continue
		}
		if heir := s.heirOf(e); s.merges() && heir != nil {
			return heir.ID
		}
		break
	}
	return ""
}

// reach makes a segment live that a compaction has retired. It reports whether the segment is live then.
func (u *undoing) reach(e *carbon.Entry) (bool, error) {
	if into := u.mergedInto(e); into != "" {
		if err := u.unmerge(into); err != nil || u.drafts[journal.KeyOf(e)] != nil {
			return true, err
		}
		return false, fmt.Errorf("segment %s has been compacted into an earlier segment %s than the one that is there now", e.ID, into)
	}
	if !u.isLive(e) && !sameSegment(e, u.stored[e.ID]) && slices.ContainsFunc(u.steps, func(s *step) bool {
		return s.regroups() && !u.isOffLine(s) && hasID(s.Retired, e.ID)
	}) {
		return false, fmt.Errorf("segment %s has been compacted and reaped", e.ID)
	}
	return u.isLive(e), nil
}

// remove takes away the rows that a statement added.
func (u *undoing) remove(s *statement) error {
	for _, e := range s.segments {
		for key, copied := range u.copies {
			if sameSegment(copied.Segment, e) {
				u.dropCopy(key)
			}
		}
		if live, err := u.reach(e); err != nil {
			return err
		} else if !live && s.Action == Update {
			return fmt.Errorf("segment %s, which it wrote, is not live", e.ID)
		} else if !live {
			continue
		}
		d, err := u.draftOf(e)
		rows, lack := d.rows()
		d.removedBy, u.drafts[journal.KeyOf(e)] = s.step, d
		u.Removed, u.Counted, u.InPlace = u.Removed+rows, u.Counted && err == nil && lack == nil, true
	}
	for _, p := range s.files {
		live, err := u.reach(p.Segment)
		if err != nil || !live {
			return cmp.Or(err, fmt.Errorf("segment %s, into which it wrote, is not live", p.Segment.ID))
		}
		d, err := u.draftOf(p.Segment)
		if _, has := d.pieces[p.key()]; err != nil || !has {
			return cmp.Or(err, fmt.Errorf("segment %s no longer has %s", p.Segment.ID, p.Name))
		}
		u.dropCopy(p.key())
		before, _ := d.rows() // Only the difference counts.
		d.deleted[p.key()], u.drafts[journal.KeyOf(p.Segment)] = format.AllRows(p.Rows), d
		after, _ := d.rows()
		u.Removed, u.InPlace = u.Removed+before-after, true
	}
	return nil
}

// dropCopy keeps the rows of a file away after all, which the undo of a later statement was to bring back.
func (u *undoing) dropCopy(key fileKey) {
	if copied, has := u.copies[key]; has {
		u.Returned -= copied.Rows - int64(copied.Deleted.GetCardinality())
		delete(u.copies, key)
	}
}

// home returns the draft of the segment to which its lost rows can return, or nil if they must go into the new segment.
func (u *undoing) home(e *carbon.Entry, lostAt int64) (*draft, error) {
	obstacle := u.reader.CheckRegain(e, lostAt)
	if into := u.mergedInto(e); obstacle == nil && into != "" {
		obstacle = u.unmerge(into)
	}
	if rules.IsUnread(obstacle) {
		return nil, obstacle
	}
	if obstacle != nil || !u.isLive(e) && !sameSegment(e, u.stored[e.ID]) {
		return nil, nil
	}
	d, err := u.draftOf(e)
	u.drafts[journal.KeyOf(e)] = d
	return d, err
}

// bringBack returns the rows that a statement removed.
func (u *undoing) bringBack(s *statement) error {
	homes := map[journal.Key]*draft{}
	var wanted []Piece
	for _, l := range s.lost {
		key := journal.KeyOf(l.was.Segment)
		if _, known := homes[key]; !known {
			var err error
			if homes[key], err = u.home(l.was.Segment, s.At); err != nil {
				return err
			}
		}
		now := l.is
		if d := homes[key]; d != nil {
			if now = d.piece(l.was.key()); now.Segment == nil {
				return fmt.Errorf("segment %s no longer has %s", key.ID, l.was.Name)
			}
		}
		wanted = append(wanted, l.was, l.is, now)
	}
	deleted, err := u.reader.Deleted(wanted)
	if err != nil {
		return err
	}
	for i, l := range s.lost {
		key, back, now := l.was.key(), deleted[3*i+1].Clone(), deleted[3*i+2]
		back.AndNot(deleted[3*i])
		d := homes[journal.KeyOf(l.was.Segment)]
		if d == nil {
			if u.copies[key].Deleted == nil {
				u.copies[key] = Delta{l.was, format.AllRows(l.was.Rows)}
			}
			now = u.copies[key].Deleted
		} else {
			if d.open(key.dir); d.deleted[key] == nil {
				d.deleted[key] = now.Clone()
			}
			now, u.InPlace = d.deleted[key], true
		}
		if count := uint64(l.was.left() - l.is.left()); back.GetCardinality() != count || back.AndCardinality(now) != count {
			return fmt.Errorf("the deltas of %s contradict each other", path.Join(key.dir, key.name))
		}
		now.AndNot(back)
		u.Returned += l.was.left() - l.is.left()
	}
	return nil
}

// open makes a folder live again, with none of its rows.
func (d *draft) open(dir string) {
	if !d.closed[dir] {
		return
	}
	d.closed[dir] = false
	for key, p := range d.pieces {
		if key.dir == dir {
			d.deleted[key] = format.AllRows(p.Rows)
		}
	}
}

// finish gives a draft its rows of tableupdatestatus, its deltas and its partitions.
func (u *undoing) finish(d *draft) error {
	id := d.entry.ID
	for _, f := range d.folders {
		if f.Dropped != d.closed[f.Dir] {
			if u.Dropped[id] == nil {
				u.Dropped[id] = map[string]bool{}
			}
			u.Dropped[id][f.Dir] = d.closed[f.Dir]
		}
	}
	rows := map[string]carbon.Deletion{}
	for _, row := range d.deletions {
		rows[row.Block] = row
	}
	// A file that gets its rows back with its segment or its partition keeps the deltas that it has.
	var edited, same []Piece
	for key, deleted := range d.deleted {
		p := d.pieces[key]
		if p.Deletion = rows[carbon.ParseName(p.Name).Block]; p.Rows-p.left() == int64(deleted.GetCardinality()) {
			same = append(same, p)
		} else {
			edited = append(edited, p)
		}
	}
	has, err := u.reader.Deleted(same)
	if err != nil {
		return err
	}
	for i, p := range same {
		if !has[i].Equals(d.deleted[p.key()]) {
			edited = append(edited, p)
		}
	}
	slices.SortFunc(edited, byPlace)
	kept := slices.Clone(d.deletions)
	var added []carbon.Deletion
	for _, p := range edited {
		deleted := d.deleted[p.key()]
		count := int64(deleted.GetCardinality())
		if delete(rows, p.Block); count > 0 {
			added = append(added, format.NewDeletion(id, p.Name, count, count == p.Rows, u.At))
		}
		if 0 < count && count < p.Rows {
			u.Deltas = append(u.Deltas, Delta{p, deleted})
		}
	}
	kept = slices.DeleteFunc(kept, func(row carbon.Deletion) bool { return rows[row.Block].Block == "" })
	if u.Deletions[id] = append(kept, added...); len(u.Deletions[id]) == 0 {
		delete(u.Deletions, id)
	}
	return nil
}
