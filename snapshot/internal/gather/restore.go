package gather

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/files"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/rules/changes"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/snapshot/journal"
)

// restoring finds the files of a Restoration.
type restoring struct {
	*changes.Restoration
	// changed has the ids that return, and those whose deletions change.
	changed map[string]bool
}

// Restore says what restoring a version takes. It returns nil if the table is that version already.
func (v *Versions) Restore(index int, keepLoads bool) (*changes.Restoration, error) {
	if err := v.CheckRestorable(); err != nil {
		return nil, err
	}
	target, err := v.Target(index, keepLoads)
	if err != nil {
		return nil, rules.Refuse("%v", err)
	}
	if target.IsCurrent() {
		return nil, nil
	}
	fd, err := v.openFinder()
	if err != nil {
		return nil, err
	}
	after := fd.Whole(target.Live, target.Version.Updates)
	if err := cmp.Or(incomplete(target.Version, after.Lack), cmp.Or(fd.checkReturns(target.Live, after.Parts)...), v.checkIdle()); err != nil {
		return nil, err
	}
	table := fd.table()
	if table.Unlisted, err = v.unlisted(fd); err != nil {
		return nil, err
	}
	r := &restoring{Restoration: &changes.Restoration{Needs: after.Files, AfterLoss: v.Lost, Outlook: changes.Outlook{RowsAfter: after.Count()}}}
	table.UpdatesFrom = after.UpdatesFrom
	if err = cmp.Or(target.CheckDeletions(after.Deletions), target.CheckReloads(meter{finder: fd})); err == nil {
		r.Plan, err = target.Plan(table)
	}
	if err != nil {
		return nil, rules.Refuse("%v", err)
	}
	before := fd.Whole(fd.LiveEntries(), fd.EffectiveUpdateFile())
	if !v.Lost {
		r.RowsBefore = before.Count()
	}
	registered := before
	if last := len(v.Versions) - 1; fd.StatusInfo == nil { // The loss of tablestatus took no partition out of the metastore.
		registered = fd.Whole(v.Live(last), v.Versions[last].Updates)
	}
	r.NewPartitions = newPartitions(registered, after, target.Live)
	for id := range table.Newest {
		if !carbon.IsMergedID(id) && carbon.LoadNumber(id) >= v.Versions[len(v.Versions)-1].Next-1 && !slices.ContainsFunc(r.Status, func(e *carbon.Entry) bool { return e.ID == id }) {
			r.Unrecorded = append(r.Unrecorded, id)
		}
	}
	slices.SortFunc(r.Unrecorded, carbon.CompareIDs)
	if err := r.findFiles(fd, table, before, after); err != nil {
		return nil, err
	}
	for _, e := range r.regaining(fd, before, after) {
		if err := fd.checkRegain(e, r.WholeUntil(e)); err != nil {
			return nil, err
		}
	}
	return r.Restoration, nil
}

// restores reports whether a restore of a version is worth advising: it would change the table, at once or when an engine has finished.
func (v *Versions) restores(index int) bool {
	r, err := v.Restore(index, false)
	return r != nil || errors.Is(err, rules.ErrBusy)
}

// findFiles works out what a plan means for the files of the table and of its indexes.
func (r *restoring) findFiles(fd *finder, table versions.Table, before, after *files.Whole) error {
	r.findAffected(fd, before, after)
	r.findUnprotected(before, after)
	if err := r.findMoves(fd, table, after); err != nil {
		return err
	}
	return r.findTwins(fd)
}

func (v *Versions) checkIdle() error {
	s := v.Survey
	facts := s.tableFacts()
	// A tableupdatestatus from before tablestatus was lost only looks uncommitted.
	if s.OverlooksLoss() && (len(s.Entries) == 0 || carbon.UpdateFileStamp(path.Base(facts.Uncommitted.Name)) < s.Entries[0].Start) {
		facts.Uncommitted = rules.Write{}
	}
	// So does one that a restore has left, and that has come back from the guard.
	if slices.ContainsFunc(v.Versions, func(version versions.Version) bool { return version.Updates == path.Base(facts.Uncommitted.Name) }) {
		facts.Uncommitted = rules.Write{}
	}
	return s.Trash.CheckIdle(facts)
}

func (r *restoring) findAffected(fd *finder, before, after *files.Whole) {
	r.changed = map[string]bool{}
	for _, id := range versions.ChangedSegments(before.Deletions, after.Deletions) {
		r.changed[id] = true
	}
	for _, back := range r.Returning {
		r.changed[back.Entry.ID] = true
	}
	r.Affected = slices.DeleteFunc(fd.LiveEntries(), func(e *carbon.Entry) bool { return r.Has(e) && !r.changed[e.ID] })
}

// findUnprotected lets an old tableupdatestatus stand for its deltas, since the same statement deletes both.
func (r *restoring) findUnprotected(before, after *files.Whole) {
	inUse := make(map[string]bool, len(before.Files))
	for _, file := range before.Files {
		inUse[file.Name] = true
	}
	reverting := map[string]bool{}
	for _, back := range r.Returning {
		reverting[back.Entry.ID] = back.WasLive
	}
	for _, file := range after.Files {
		isIndex := file.File.Name.Kind == carbon.Index && reverting[file.File.Name.ID]
		if (isIndex || path.Dir(file.Name) == carbon.MetadataDir) && !inUse[file.Name] && file.File.Path == file.Name {
			r.Unprotected = append(r.Unprotected, file.Name)
		}
	}
}

func newPartitions(before, after *files.Whole, live []*carbon.Entry) []string {
	dirs := map[string]bool{}
	for i, p := range after.Parts {
		for _, dir := range p.Partitions(live[i]) {
			dirs[dir] = true
		}
	}
	for _, dir := range before.Dirs {
		delete(dirs, dir)
	}
	return slices.Sorted(maps.Keys(dirs))
}

func (fd *finder) table() versions.Table {
	table := versions.Table{Stored: fd.Entries, Entries: fd.TrueEntries(), Parked: fd.ParkedEntries(), Newest: map[string]int64{}, Now: fd.Now.UnixMilli()}
	for _, file := range fd.segments.Files {
		if file.Name.Kind == carbon.SegmentFile && file.Name.ID != "" {
			table.Newest[file.Name.ID] = max(table.Newest[file.Name.ID], file.Name.Stamp)
		}
	}
	return table
}

func (v *Versions) unlisted(fd *finder) (unlisted []*carbon.Entry, _ error) {
	for _, e := range v.Segments() {
		key := journal.KeyOf(e)
		if _, hasFile := fd.segments.ByName(e.SegmentFile); hasFile && fd.Meta().Entry(key) == nil && fd.Trash.Item(key) == nil {
			unlisted = append(unlisted, fd.claimedIfReaped(e))
		}
	}
	if len(unlisted) == 0 {
		return nil, nil
	}
	history, err := fd.Archived()
	archived := make(map[journal.Key]bool, len(history))
	for _, e := range history {
		archived[journal.KeyOf(e)] = true
	}
	return slices.DeleteFunc(unlisted, func(e *carbon.Entry) bool { return archived[journal.KeyOf(e)] }), err
}

// ParkedEntries returns the entries of the parked segments.
func (s *Survey) ParkedEntries() (entries []*carbon.Entry) {
	for _, it := range s.Trash.Items {
		if it.Kind == rules.Parked {
			entries = append(entries, it.Entry)
		}
	}
	return entries
}
