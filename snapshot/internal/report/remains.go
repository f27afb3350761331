package report

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/catalog"
	"carbonfs/snapshot/internal/gather"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// These say where the bytes of a table's deleted rows may still be, and how to get rid of them. What cannot be read is among them.

func unknownRemains(what string, err error) []string {
	if err == nil {
		return nil
	}
	return []string{fmt.Sprintf("%s could not be read, and may have deleted rows: %v", what, err)}
}

// RemainsInTable leaves out the items that are going, by their ids.
func RemainsInTable(s *gather.Survey, going map[string]bool) (remains []string) {
	if stale, err := staleSegments(s); len(stale) > 0 && !s.IsIndex() { // An index is rewritten with its table.
		remains = append(remains, "the live files of "+segmentsText(idsOf(stale))+" still have the rows that were deleted from them; rewrite them with `"+rewriting(s, stale)+"`, and purge again"+rewritingHazard(s))
	} else {
		remains = unknownRemains("its live segments", err)
	}
	if s.Schema != nil && s.Schema.HasView {
		remains = append(remains, "its materialized views may have them; drop those with SQL, purge again, and then create them again")
	}
	left, err := s.Leftovers()
	left = cmp.Or(left, &gather.Leftovers{})
	var held, others []string
	for _, it := range slices.Concat(s.Trash.Items, left.Leaks) {
		switch kind := carbon.ParseName(path.Base(it.Name)).Kind; {
		case going[it.Key.ID], it.Kind == rules.Leak && (kind == carbon.Delta || carbon.UpdateFileStamp(path.Base(it.Name)) != 0 || path.Dir(it.Name) == carbon.LockDir):
		case it.Hold != nil:
			held = append(held, it.Key.ID)
		default:
			others = append(others, it.Key.ID)
		}
	}
	for _, note := range s.Journal.Notes() {
		if note.Claim != nil && !going[note.ID] {
			others = append(others, note.ID)
		}
	}
	if len(held) > 0 {
		remains = append(remains, "a hold keeps "+rules.ListIDs(held)+" in the trash; `carbonfs release` that, and purge again")
	}
	if len(others) > 0 {
		remains = append(remains, "the trash, or the guard, still has "+rules.ListIDs(others)+"; purge the whole table, or see `carbonfs trash` for why they stay")
	}
	if len(left.Orphans) > 0 && !s.Warehouse().Orphans {
		remains = append(remains, "it has files that no entry records, which `carbonfs check` lists; purge again with --orphans")
	}
	return append(remains, unknownRemains("its other files", cmp.Or(err, s.KeptErr()))...)
}

func idsOf(entries []*carbon.Entry) (ids []string) {
	for _, e := range entries {
		ids = append(ids, e.ID)
	}
	return ids
}

func segmentsText(ids []string) string {
	if len(ids) == 1 {
		return "segment " + ids[0]
	}
	return "segments " + rules.ListIDs(ids)
}

// staleSegments returns the live segments whose files have rows that engines no longer read.
func staleSegments(s *gather.Survey) ([]*carbon.Entry, error) {
	deletions, err := s.Deletions()
	live := s.LiveEntries()
	isStale, errs := make([]bool, len(live)), make([]error, len(live))
	cache.Each(len(live), table.ParallelReads, func(i int) {
		e := live[i]
		// Without a new .segment file, it has lost no partition.
		if isStale[i] = len(deletions.BySegment[e.ID]) > 0; !isStale[i] && carbon.ParseName(e.SegmentFile).Stamp > e.Start && e.Path == "" {
			folders, err := s.RowReader().Folders(e)
			for _, f := range folders {
				isStale[i] = isStale[i] || f.Dropped && len(f.Files) > 0
			}
			errs[i] = err
		}
	})
	var stale []*carbon.Entry
	for i, e := range live {
		if isStale[i] {
			stale = append(stale, e)
		}
	}
	return stale, cmp.Or(err, cmp.Or(errs...))
}

// rewriting returns a statement that replaces the files of some live segments. A compaction needs two.
func rewriting(s *gather.Survey, stale []*carbon.Entry) string {
	w := catalog.Of(s.Warehouse())
	name := NewSQL(w).table(s.Dir, w.TrueName(s.Dir))
	if others := slices.DeleteFunc(s.LiveEntries(), func(e *carbon.Entry) bool { return e == stale[0] }); len(others) == 0 {
		return "INSERT OVERWRITE TABLE " + name + " SELECT * FROM " + name
	} else if len(stale) == 1 {
		stale = append(stale, slices.MinFunc(others, func(a, b *carbon.Entry) int { return cmp.Compare(a.Size, b.Size) }))
	}
	ids := idsOf(stale)
	slices.SortFunc(ids, carbon.CompareIDs)
	return "ALTER TABLE " + name + " COMPACT 'CUSTOM' WHERE SEGMENT.ID IN (" + strings.Join(ids, ", ") + ")"
}

// rewritingHazard warns of a fault of the engine's, which the next purge would make final.
func rewritingHazard(s *gather.Survey) string {
	columns, err := s.Columns()
	if err != nil || len(columns.Fragile()) == 0 {
		return ""
	}
	return "; BUT FIRST: as it rewrites rows from before ADD COLUMNS, the engine can turn their NULLs in " + versions.ColumnNames(columns.Fragile()) +
		" into wrong values, so give those a value with an UPDATE, or check them before you purge"
}

// RemainsInLinks finds the hard links that others have to files with deleted rows. It must look before those are purged.
func RemainsInLinks(s *gather.Survey) []string {
	if _, links := s.Warehouse().Store.(store.Linker); !links {
		return nil
	}
	// The guard has one link for each of the table's.
	each := uint64(1)
	if s.Settings.Values[journal.Guard] == "true" {
		each++
	}
	ours, infos, seen := map[uint64]uint64{}, map[uint64]fs.FileInfo{}, map[string]bool{}
	count := func(file rules.File) {
		if ino := store.Sys(file.Info).Ino; file.Name.Kind == carbon.Data && file.Name.Base == file.Info.Name() && !seen[file.Path] {
			if infos[ino], seen[file.Path], ours[ino] = file.Info, true, ours[ino]+each; file.Lost {
				ours[ino]--
			}
		}
	}
	// RemainsInTable reports what cannot be read.
	stale, _ := staleSegments(s)
	for _, e := range stale {
		for _, needed := range s.Part(e, nil).Files {
			count(needed.File)
		}
	}
	left, _ := s.Leftovers()
	for _, it := range slices.Concat(s.Trash.Items, cmp.Or(left, &gather.Leftovers{}).Leaks) {
		files, _ := s.Files(it)
		for _, file := range cmp.Or(files, &gather.Files{}).List {
			count(file)
		}
	}
	var linked []uint64
	for ino, info := range infos {
		if uint64(store.Sys(info).Nlink) > ours[ino] { //nolint:unconvert // Its type differs between processors.
			linked = append(linked, ino)
		}
	}
	if len(linked) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("other hard links, such as a clone's or a backup's, keep data files that may have deleted rows: %d in all; `find %s -xdev -inum %d` finds those of one in the store, and you must look elsewhere on its disk too",
		len(linked), store.Quoted(s.Warehouse().Store.Root()), slices.Min(linked))}
}

// RemainsElsewhere looks in snapshots, in the store's clones and in its trash of tables. dir is where engines saw the table.
func RemainsElsewhere(w catalog.Catalog, dir string, schema *carbon.Schema) (remains []string) {
	tableID := schema.TableID
	found := w.Discover(w.Store.Root(), nil)
	isClone := func(dir string) bool {
		other, err := w.Schema(dir)
		found.Errors = append(found.Errors, err)
		return other != nil && tableID != "" && slices.Contains(strings.Fields(other.CloneOf), tableID)
	}
	for _, other := range found.Tables {
		if isClone(other) {
			remains = append(remains, "its clone "+w.Name(other)+" may have them; `carbonfs delete` that, and purge it")
		}
	}
	for _, folder := range found.Folders {
		all, err := w.Deleted(folder, table.ForDisplay)
		found.Errors = append(found.Errors, err)
		for _, d := range slices.DeleteFunc(all, func(d *catalog.DeletedTable) bool { return d.Dir == "" || d.Manifest == nil }) {
			other, _ := w.Schema(d.Dir) // isClone reports that.
			other = cmp.Or(other, &carbon.Schema{})
			if isClone(d.Dir) || other.Indexes(schema) || other.IsView && path.Dir(d.Origin()) == path.Dir(dir) || d.Origin() == dir && other.TableID != tableID {
				remains = append(remains, "the deleted table "+w.Name(path.Join(path.Dir(d.Origin()), d.Name))+", which is a clone, an index, a view or an earlier table of that name, may have them; purge it by that name")
			}
		}
	}
	return slices.Concat(remains, unknownRemains("some tables, which may be its clones,", cmp.Or(found.Errors...)), remainsInUnfinished(w, found), remainsInSnapshots(w, dir, schema.Created))
}

// remainsInUnfinished names every clone that was never finished, since such a one may not yet say what it is of.
func remainsInUnfinished(w catalog.Catalog, found catalog.Inventory) (remains []string) {
	folders := []string{w.Store.Root()}
	for _, dir := range found.Tables {
		folders = append(folders, path.Dir(dir))
	}
	infos, _ := w.Store.List(w.Store.Root()) // Discover has reported that.
	for _, info := range infos {
		folders = append(folders, path.Join(w.Store.Root(), info.Name()))
	}
	for _, folder := range slices.Compact(slices.Sorted(slices.Values(folders))) {
		dir := path.Join(folder, journal.Dir, "_temporary")
		infos, err := w.Store.List(dir)
		if !store.IsMissing(err) {
			remains = append(remains, unknownRemains(dir, err)...)
		}
		for _, info := range infos {
			remains = append(remains, "the unfinished clone or recall in "+w.Store.URL(path.Join(dir, info.Name()))+" may have them; finish it, or remove that folder")
		}
	}
	return remains
}

// remainsInSnapshots leaves out those from before a table was created, in milliseconds.
func remainsInSnapshots(w catalog.Catalog, dir string, created int64) (remains []string) {
	const skew = 5 * time.Minute
	hdfs, ok := w.Store.(store.Snapshotter)
	isOlder := func(name string) bool {
		info, err := w.Store.Stat(hdfs.InSnapshot(dir, name))
		return err == nil && info.ModTime().Add(skew).UnixMilli() < created
	}
	for last := ""; ok && dir != last; last, dir = dir, path.Dir(dir) {
		names, err := hdfs.Snapshots(dir)
		if err != nil && !store.IsMissing(err) {
			remains = append(remains, unknownRemains("the snapshots of "+dir, err)...)
		}
		if len(names) == 0 {
			continue
		}
		guard := w.GuardIn(dir)
		state, _ := guard.State() // They then all count as someone else's.
		ours, marked, _ := guard.Snapshots(state)
		if names = slices.DeleteFunc(names, func(name string) bool {
			return slices.Contains(ours, name) || slices.Contains(marked, name) || isOlder(name)
		}); len(names) > 0 {
			remains = append(remains, fmt.Sprintf("snapshots that are not the guard's may have them: %s; ask their owner to run `hdfs dfs -deleteSnapshot %s NAME`", rules.ListIDs(names), store.Quoted(dir)))
		}
		pins, err := Pins(w, guard)
		for _, pin := range slices.DeleteFunc(pins, func(pin Pin) bool { return isOlder(pin.Snapshot) }) {
			remains = append(remains, pin.Text+"; to free it sooner, purge or drop what it is kept for")
		}
		remains = append(remains, unknownRemains("the guard's snapshots", err)...)
	}
	return remains
}
