package versions

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/format"
	"carbonfs/snapshot/internal/record"
	"carbonfs/snapshot/journal"
)

// An undo takes back some statements and keeps all the others. It works out, file by file, a table that
// has never been, and then has that planned like the version of a restore.

// Undoing is what an undo adds to the Target that it leads to.
type Undoing struct {
	record.Undo
	// Names are those of the statements, and Later the later statements in the same partitions.
	Names []string
	Later []*Version
	// InPlace is set if rows return to their own segments, or leave them. Unmerged are the merged segments that make way for that.
	InPlace  bool
	Unmerged []string
	// Changed are the live segments of the target that are not as they are now. Deletions are all those of the target.
	Changed   []*carbon.Entry
	Deletions map[string][]carbon.Deletion
	// Deltas are the new deltas of those segments, and Dropped says, by id and folder, which partitions they lose or regain.
	Deltas  []Delta
	Dropped map[string]map[string]bool
	// Copies are the files of new segments. NewIDs are the ids of those, and NextID is the next that is free.
	Copies []Delta
	NewIDs []string
	NextID int64
	// Warnings say where the undo may do more than was meant.
	Warnings []string
	// Columns are dropped columns that show again.
	Columns []format.Column
	// At is the time in the names of all that it writes.
	At int64
}

// Delta is a data file with the rows that are to be deleted from it.
type Delta struct {
	Piece
	Deleted *format.Rows
}

// undoing is an undo that is being worked out.
type undoing struct {
	Undoing
	history *History
	reader  Reader
	force   bool
	// stored is tablestatus by id. live and deletions are the version in force.
	stored, live state
	deletions    map[string][]carbon.Deletion

	steps     []*step
	takenBack map[*Version]*Version
	later     map[*Version]bool
	// drafts are the segments that change, as they are to be. copies are the files of the new segment.
	drafts map[journal.Key]*draft
	copies map[fileKey]Delta
}

// Undo returns the table without the statements that have these names. Its errors are refusals.
func (h *History) Undo(names []string, force bool, table Table, columns *format.Columns, reader Reader, tried Tried) (*Target, error) {
	try := func(names []string, force bool) (*Target, error) { return h.undo(names, force, table, columns, reader) }
	target, err := try(names, force)
	if r, ok := errors.AsType[*refusal](err); ok {
		return nil, h.withWaysOut(r, names, force, try, tried)
	}
	return target, err
}

func (h *History) undo(names []string, force bool, table Table, columns *format.Columns, reader Reader) (*Target, error) {
	u := &undoing{
		history: h, reader: reader, force: force, stored: state{}, live: stateAfter(h.Versions),
		later: map[*Version]bool{}, drafts: map[journal.Key]*draft{}, copies: map[fileKey]Delta{},
	}
	u.Counted = true
	for _, e := range table.Entries {
		u.stored[e.ID] = e
	}
	chosen, drops, err := u.choose(names, columns)
	if err != nil {
		return nil, err
	}
	from := len(h.Versions) - 1
	for from > 0 && h.Versions[from-1].At >= u.Of[0] {
		from--
	}
	u.takenBack = h.TakenBack(0)
	for _, v := range chosen {
		if by := u.takenBack[v]; by != nil {
			return nil, fmt.Errorf("%s is undone already, by %s", v.Name(), by.Name())
		}
	}
	if u.steps, u.deletions, err = h.steps(from, reader); err != nil {
		return nil, fmt.Errorf("the table as it is now cannot be worked out: %w; `carbonfs check` says more, and `carbonfs history` which versions can be restored", err)
	}
	// A statement that is being undone no longer stands in the way of an earlier one.
	now := &Version{Line: record.Line{Action: Undo}}
	for _, v := range chosen {
		u.takenBack[v] = now
	}
	for _, s := range slices.Backward(u.steps) {
		if u.takenBack[s.Version] != now {
			continue
		}
		if err := u.takeBack(s); err != nil {
			return nil, &refusal{s.Name(), s.At, err}
		}
	}
	for _, drop := range drops {
		if err := u.undrop(drop, columns); err != nil {
			return nil, &refusal{AlterName(drop), drop.At, err}
		}
	}
	if err := u.checkMetastore(columns); err != nil {
		return nil, err
	}
	return u.target(table)
}

// choose finds the statements. A time alone must be that of a statement, since undoing the wrong one would be a second accident.
func (u *undoing) choose(names []string, columns *format.Columns) (chosen []*Version, drops []format.Alter, _ error) {
	h, named := u.history, map[int64]string{}
	for _, name := range names {
		stamp, _, _ := strings.Cut(name, "@")
		at, _ := ParseTime(stamp)
		is := func(ms int64, full string) bool { return ms == at.UnixMilli() && (name == stamp || name == full) }
		version := slices.IndexFunc(h.Versions, func(v Version) bool { return is(v.At, v.Name()) })
		alter := slices.IndexFunc(columns.Alters, func(a format.Alter) bool { return is(a.At, AlterName(a)) })
		// In a copy that lacks the record, only its undo tells of a statement.
		undo := slices.IndexFunc(h.Versions, func(v Version) bool { return v.Undo != nil && slices.Contains(v.Undo.Of, at.UnixMilli()) })
		switch {
		case named[at.UnixMilli()] != "":
		case version >= 0:
			chosen, named[at.UnixMilli()] = append(chosen, &h.Versions[version]), h.Versions[version].Name()
		case alter >= 0:
			drops, named[at.UnixMilli()] = append(drops, columns.Alters[alter]), AlterName(columns.Alters[alter])
		case undo >= 0 && h.TakenBack(undo)[&h.Versions[undo]] == nil:
			return nil, nil, fmt.Errorf("%s is undone already, by %s", name, h.Versions[undo].Name())
		default:
			return nil, nil, unknown(fmt.Sprintf("no statement has the name %s; `carbonfs history` lists them, and an undo takes the whole name", name))
		}
	}
	if len(named) == 0 || len(h.Versions) == 0 {
		return nil, nil, unknown("it has no statement to undo")
	}
	u.Of = slices.Sorted(maps.Keys(named))
	for _, at := range u.Of {
		u.Names = append(u.Names, named[at])
	}
	return chosen, drops, nil
}

func (v *Version) checkUndoable() error {
	if v.Doubt != "" {
		return errors.New("it is uncertain: " + v.Doubt)
	}
	switch v.Action {
	case Load, Delete, Update, Compact, Overwrite, Truncate, DropPartition, DeleteSegment:
		return nil
	case Recall, Restore, Undo:
		return errors.New("it is a change that carbonfs made, which only a restore takes back")
	}
	return errors.New("it is not known which statement made it")
}

func (u *undoing) takeBack(s *step) error {
	st, err := u.readStatement(s)
	if err != nil {
		return err
	}
	if s.Action == Compact {
		return u.unmergeAll(st.segments)
	}
	if err := u.checkLater(st); err != nil {
		return err
	}
	if s.Action == Overwrite && len(st.segments) == 1 && overwriteStamp(st.segments[0]) == 0 {
		u.Warnings = append(u.Warnings, "a TRUNCATE and then a load look just like this overwrite, so if it was those, `carbonfs recall` segment "+st.segments[0].ID+" to have the load again")
	}
	if err := u.remove(st); err != nil {
		return err
	}
	return u.bringBack(st)
}

// readStatement works out which rows a statement removed and added.
func (u *undoing) readStatement(s *step) (*statement, error) {
	st, changes := &statement{step: s, partitions: map[string]bool{}}, s.changes
	switch err := s.checkUndoable(); {
	case err != nil:
		return nil, err
	case s.overwrites:
		return nil, errors.New("it may be the second half of an INSERT OVERWRITE")
	case s.loaded() != nil: // A load needs nothing of the version before it.
		changes = []change{{after: shot{entry: s.loaded()}}}
	case s.unknown != nil:
		return nil, s.unknown
	}
	// Rows whose load has been undone stay away.
	unloaded := map[journal.Key]bool{}
	for v, by := range u.takenBack {
		for _, e := range v.Put {
			if by.Action == Undo && (v.Action == Load || v.Action == Overwrite) && hasID(v.Added, e.ID) && !u.history.recalledAfter(e, by.At) {
				unloaded[journal.KeyOf(e)] = true
			}
		}
	}
	for _, c := range changes {
		if c.ends() {
			st.ended = append(st.ended, c.before.entry)
		}
		if c.begins() {
			st.segments = append(st.segments, c.after.entry)
		}
		if s.Action == Compact || !c.begins() && has(unloaded, c.before.entry) {
			continue
		}
		e, err := readEffect(u.reader, c)
		if len(e.unread) > 0 {
			err = e.unread[0].Lack
		}
		// A segment goes whole, whatever is left of its files.
		if err != nil && c.before.entry != nil {
			return nil, err
		} else if err != nil && len(e.unread) == 0 {
			st.partitions[""] = true
		}
		if st.lost = append(st.lost, e.lost...); !c.begins() {
			st.files = append(st.files, e.gained...)
		}
		e.addPartitions(st.partitions)
	}
	return st, nil
}

// target puts the drafts together.
func (u *undoing) target(table Table) (*Target, error) {
	h, last := u.history, u.history.Versions[len(u.history.Versions)-1]
	t := &Target{Version: &Version{Line: record.Line{At: last.At, Updates: last.Updates}}, Undo: &u.Undoing, history: h, live: maps.Clone(u.live), later: map[journal.Key]bool{}}
	u.NextID, u.At = last.Next, max(h.nextTime(table), carbon.UpdateFileStamp(last.Updates)+1)
	for _, e := range table.Entries {
		u.NextID = max(u.NextID, carbon.LoadNumber(e.ID)+1)
	}
	for id, stamp := range table.Newest {
		if carbon.LoadNumber(id) >= u.NextID {
			u.At = max(u.At, stamp+1)
		}
	}
	newest := h.newestStamps()
	for key, d := range u.drafts {
		if d.entry.Path == "" {
			u.At = max(u.At, table.Newest[key.ID]+1, newest[key.ID]+1)
		}
	}
	u.Deletions, u.Dropped = map[string][]carbon.Deletion{}, map[string]map[string]bool{}
	for id, rows := range u.deletions {
		// An id that has left tablestatus may be used again.
		if u.stored[id] != nil {
			u.Deletions[id] = rows
		}
	}
	for _, d := range slices.SortedFunc(maps.Values(u.drafts), func(a, b *draft) int { return byID(a.entry, b.entry) }) {
		switch id := d.entry.ID; {
		case d.isLive():
			t.live[id], u.Changed = d.entry, append(u.Changed, d.entry)
			if err := u.finish(d); err != nil {
				return nil, err
			}
		case d.unmerged:
			delete(t.live, id)
			delete(u.Deletions, id)
		case d.removedBy != nil:
			delete(t.live, id)
			t.later[journal.KeyOf(d.entry)] = d.removedBy.Action == Load || d.removedBy.Action == Overwrite
		}
	}
	u.Copies = slices.SortedFunc(maps.Values(u.copies), func(a, b Delta) int { return byPlace(a.Piece, b.Piece) })
	u.Later = slices.SortedFunc(maps.Keys(u.later), func(a, b *Version) int { return cmp.Compare(a.At, b.At) })
	if len(ChangedSegments(u.deletions, u.Deletions)) > 0 {
		t.Version.Updates = carbon.UpdateFileName(u.At)
	}
	sortIDs(u.Unmerged)
	t.Live = t.live.sorted()
	return t, nil
}

// AddSegment gives the target of an undo a new segment, with the id NextID.
func (t *Target) AddSegment(e *carbon.Entry, deletions []carbon.Deletion) {
	t.live[e.ID], t.Live = e, append(t.Live, e)
	t.Undo.NewIDs, t.Undo.NextID = append(t.Undo.NewIDs, e.ID), t.Undo.NextID+1
	if len(deletions) > 0 {
		t.Undo.Deletions[e.ID], t.Version.Updates = deletions, carbon.UpdateFileName(t.Undo.At)
	}
}
