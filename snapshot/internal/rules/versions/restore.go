package versions

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/format"
	"carbonfs/snapshot/journal"
)

// Table is the table that a restore starts from.
type Table struct {
	// Stored is tablestatus, and Entries is that with the true statuses and deletion times.
	Stored, Entries []*carbon.Entry
	Parked          []*carbon.Entry
	// Unlisted are recorded segments that still have files, and no entry anywhere: tablestatus was lost.
	Unlisted []*carbon.Entry
	// Newest has the highest time in the names of each id's .segment files, parked or not.
	Newest map[string]int64
	// UpdatesFrom has UpdatesReadFrom for each segment of the target that an UPDATE wrote into.
	UpdatesFrom map[string]int64
	Now         int64
}

// Plan is a restore, as one write of tablestatus.
type Plan struct {
	*Target
	// At is its time: that of its deletions, of its copies and of its version.
	At int64
	// Status is the new tablestatus.
	Status    []*carbon.Entry
	Returning []Return
	Retiring  []Retire
	// Parking leave tablestatus, or never reenter it. Their files move aside.
	Parking []*carbon.Entry
}

// Return is a segment that becomes live, or that gets an earlier .segment file back.
type Return struct {
	Entry *carbon.Entry
	// CopyOf, if set, is the .segment file whose content Entry's is to have.
	CopyOf string
	// WasLive and WasParked say where it comes from. Otherwise it was retired, or had no entry.
	WasLive, WasParked bool
}

// Retire is a segment that is marked for delete as of the restore.
type Retire struct {
	Entry   *carbon.Entry
	WasLive bool
	// Recallable is false if its rows may be among those of the live segments.
	Recallable bool
}

type planner struct {
	Plan
	Table
	// since is the time from which the restore changes what the metadata says.
	since int64
	// lowest has the target's lowest id for each load number.
	lowest    map[int64]string
	parkedIDs map[string]bool
}

// Plan decides a restore or an undo. Its errors are refusals.
func (t *Target) Plan(table Table) (*Plan, error) {
	p := &planner{Plan: Plan{Target: t}, Table: table, since: t.Version.At + 1, lowest: map[int64]string{}, parkedIDs: map[string]bool{}}
	for _, e := range slices.Backward(t.Live) {
		p.lowest[carbon.LoadNumber(e.ID)] = e.ID
	}
	all := slices.Concat(t.Live, table.Entries)
	if i := slices.IndexFunc(all, func(e *carbon.Entry) bool { return e.Streamed && e.Status.Live() }); i >= 0 {
		return nil, fmt.Errorf("segment %s is a streaming segment, whose files change in place; copy the rows out of .history instead", all[i].ID)
	}
	returning := p.planReturns()
	placed := map[string]bool{}
	fates, err := p.planEntries()
	if err != nil {
		return nil, err
	}
	for i, e := range table.Entries {
		next := fates[i]
		// A segment takes the place of another with its id, since the first place has a meaning.
		if back := returning[e.ID]; back != nil {
			next = back
		} else if next == nil && i == 0 {
			return nil, fmt.Errorf("%s would have to be parked, but it is the first entry of tablestatus, which must stay; `carbonfs clone` the earlier version instead, and copy its rows with SQL", e.ID)
		}
		if next != nil {
			p.Status, placed[e.ID] = append(p.Status, next), true
		}
	}
	var added []*carbon.Entry
	for _, r := range p.Returning {
		if !placed[r.Entry.ID] {
			added, placed[r.Entry.ID] = append(added, r.Entry), true
		}
	}
	for _, e := range slices.Backward(table.Unlisted) {
		switch p.since = 0; {
		case t.Has(e):
		case placed[e.ID] || carbon.IsMergedID(e.ID):
			p.Parking = append(p.Parking, e)
		default:
			added, placed[e.ID] = append(added, p.retire(e, false)), true
		}
	}
	slices.SortFunc(added, byID)
	p.Status = withPointer(protect(append(p.Status, added...), p.highestID(), len(table.Stored) == 0), t.Version.Updates)
	p.Status[0] = p.trace().on(p.Status[0], table.Stored)
	return &p.Plan, nil
}

// By says why the segments that it retires cannot be recalled.
func (p *Plan) By() string {
	if p.Undo != nil {
		return format.ByUndo
	}
	return format.ByRestore
}

func (p *planner) trace() trace {
	switch u := p.Undo; {
	case u == nil:
		return trace{since: p.since, until: p.At, restored: p.Version.At}
	case u.Returned > 0 || len(u.Deltas) > 0:
		// Inference goes back from each tableupdatestatus to the one that it builds on, and ours builds on none.
		return trace{until: p.At, undo: &u.Undo}
	default:
		return trace{since: min(p.since, u.Of[0]), until: p.At, undo: &u.Undo}
	}
}

// newestStamps returns the highest time in the names of the .segment files that each id has had in a version.
func (h *History) newestStamps() map[string]int64 {
	newest := map[string]int64{}
	for i := range h.Versions {
		for _, e := range h.Versions[i].Put {
			newest[e.ID] = max(newest[e.ID], stampOf(e.SegmentFile))
		}
	}
	return newest
}

// nextTime returns the earliest time that a new version of ours can have.
func (h *History) nextTime(table Table) int64 {
	return max(table.Now, h.Versions[len(h.Versions)-1].At+1, traceIn(table.Stored).until+1)
}

// planReturns also fixes the time of the restore, which the copies must have.
func (p *planner) planReturns() state {
	stored, parked := state{}, map[journal.Key]*carbon.Entry{}
	for _, e := range p.Entries {
		stored[e.ID] = e
	}
	for _, e := range p.Parked {
		parked[journal.KeyOf(e)] = e
	}
	newest, edited := p.history.newestStamps(), map[string]map[string]bool{}
	if p.At = p.history.nextTime(p.Table); p.Undo != nil {
		p.At, edited = p.Undo.At, p.Undo.Dropped
	}
	for _, e := range p.Live {
		r := Return{Entry: e}
		// The entry as it is now has the times of later deletions, which engines need to be no earlier than any file's.
		if now := stored[e.ID]; sameSegment(now, e) {
			if r.WasLive = now.Status.Live(); r.WasLive && sameFiles(now, e) && edited[e.ID] == nil {
				continue
			}
			r.Entry = asLive(now, e.SegmentFile)
		} else if was := parked[journal.KeyOf(e)]; was != nil {
			r.Entry, r.WasParked = asLive(format.WithTakenBackBy(was, ""), e.SegmentFile), true
		}
		r.Entry = r.Entry.WithFirstChangedAt(p.UpdatesFrom[e.ID])
		// Engines keep what they have cached for an id until its .segment file has a higher time.
		highest := max(newest[e.ID], p.Newest[e.ID])
		if e.SegmentFile != "" && e.Path == "" && (r.WasParked || stampOf(e.SegmentFile) < highest || edited[e.ID] != nil) {
			r.CopyOf, p.At = e.SegmentFile, max(p.At, highest+1)
		}
		p.Returning = append(p.Returning, r)
	}
	returning := state{}
	for i := range p.Returning {
		r := &p.Returning[i]
		if r.CopyOf != "" {
			r.Entry = r.Entry.WithSegmentFile(carbon.SegmentFileName(r.Entry.ID, p.At))
		}
		returning[r.Entry.ID] = r.Entry
	}
	return returning
}

// planEntries returns what becomes of each entry. A merged segment is decided before its sources.
func (p *planner) planEntries() (fates []*carbon.Entry, err error) {
	order := make([]int, len(p.Entries))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(p.Entries[b].End, p.Entries[a].End) })
	fates = make([]*carbon.Entry, len(order))
	for _, i := range order {
		if fates[i], err = p.planEntry(p.Entries[i], p.Stored[i]); err != nil {
			return nil, err
		}
		p.parkedIDs[p.Entries[i].ID] = fates[i] == nil
	}
	slices.SortFunc(p.Parking, byID)
	slices.SortFunc(p.Retiring, func(a, b Retire) int { return byID(a.Entry, b.Entry) })
	return fates, nil
}

// planEntry returns what becomes of an entry that does not return, or nil if it is parked.
func (p *planner) planEntry(e, stored *carbon.Entry) (*carbon.Entry, error) {
	// A compaction would make a merged id again, and cleaning the old segment would delete the new one.
	lowest, hasAncestor := p.lowest[carbon.LoadNumber(e.ID)]
	inTheWay := p.live[e.ID] != nil || hasAncestor && carbon.CompareIDs(lowest, e.ID) < 0
	switch {
	case p.Has(e):
		return stored, nil
	case inTheWay && e.Status.Loading() && !e.Invisible:
		return nil, fmt.Errorf("a load has begun under the id %s, which the version needs; let it finish, or run `carbonfs reap` once it counts as dead; if it began after tablestatus was lost, and has died, move the new tablestatus out of the table", e.ID)
	case inTheWay && e.Invisible && !e.Status.Live() && p.live[e.ID] == nil:
		return nil, fmt.Errorf("segment %s is being reaped, and a compaction could use its id again; run `carbonfs reap` first", e.ID)
	case e.Invisible && !e.Status.Live(), !inTheWay && !p.touches(e):
		return stored, nil
	}
	if p.since = min(p.since, max(e.End, e.RetiredAt)); !inTheWay && !carbon.IsMergedID(e.ID) {
		return p.retire(e, p.later[journal.KeyOf(e)]), nil
	}
	p.since, p.Parking = min(p.since, e.End), append(p.Parking, e)
	return nil, nil
}

// touches reports whether a segment that the target lacks has been live, or
// been given another status, since the version. If so, tablestatus no longer
// says what had become of it by then.
func (p *planner) touches(e *carbon.Entry) bool {
	if _, wasLive := p.later[journal.KeyOf(e)]; wasLive || e.Status.Live() || p.parkedIDs[e.MergedInto] {
		return true
	}
	if p.Undo != nil || e.SegmentFile == "" && e.Size == 0 && e.MergedInto == "" || !e.Status.Retired() {
		return false // An undo starts from the table as it is. The others never finished loading.
	}
	return e.End > p.Version.At || e.RetiredAt > p.Version.At+oneStatement && e.MergedInto == "" || e.RetiredAt == 0 && p.hasHoles ||
		e.MergedInto != "" && p.live[e.MergedInto] == nil && e.RetiredAt > p.Version.At && !p.mergedBefore(e)
}

// mergedBefore allows for a compaction of several groups, whose version has the time of the first.
func (p *planner) mergedBefore(e *carbon.Entry) bool {
	return p.Version.Action == Compact && hasID(p.Version.Retired, e.ID)
}

func (p *planner) retire(e *carbon.Entry, recallable bool) *carbon.Entry {
	by := ""
	if !recallable {
		by = p.By()
	}
	retired := format.WithTakenBackBy(e.Revived().Retired(carbon.MarkedForDelete, p.At), by)
	p.Retiring = append(p.Retiring, Retire{retired, e.Status.Live(), recallable})
	return retired
}

// highestID returns the id to keep from being used again. An entry that says
// "gone" of a load whose commit was never recorded would have its files reaped.
func (p *planner) highestID() int64 {
	highest := p.history.Versions[len(p.history.Versions)-1].Next - 1
	if p.Newest[strconv.FormatInt(highest, 10)] != 0 {
		return 0
	}
	return highest
}

// protect adds the entries that engines need, if they were lost with tablestatus: "0", and the highest id.
func protect(entries []*carbon.Entry, highest int64, isNew bool) []*carbon.Entry {
	if len(entries) == 0 || isNew && entries[0].ID != "0" {
		entries = slices.Insert(entries, 0, carbon.Placeholder("0"))
	}
	if !slices.ContainsFunc(entries, func(e *carbon.Entry) bool { return carbon.LoadNumber(e.ID) >= highest }) {
		entries = append(entries, carbon.Placeholder(strconv.FormatInt(highest, 10)))
	}
	return entries
}

// withPointer makes tablestatus name a tableupdatestatus, or none. Readers look at the first entry, and writers at "0".
func withPointer(entries []*carbon.Entry, updates string) []*carbon.Entry {
	for i, e := range entries {
		if i == 0 || e.ID == "0" {
			entries[i] = e.WithUpdateFile(updates)
		}
	}
	return entries
}

// StatusOf returns a tablestatus that has just one version's entries.
func (h *History) StatusOf(index int) []*carbon.Entry {
	live := h.Live(index)
	if len(live) > 0 && live[0].ID == "0" {
		live[0] = live[0].WithExtraInfo(untraced(live[0]))
	}
	return withPointer(protect(live, h.Versions[index].Next-1, true), h.Versions[index].Updates)
}
