package files

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
)

// walk is the one way from an entry to its .segment file, its indexes, its data files and their deltas.
type walk struct {
	*Inventory
	entry *carbon.Entry
	// list gives the files that belong in a folder of the table.
	list func(dir string) (*Listing, error)
	// deletions are the segment's, by block, and counted the blocks that an index names.
	deletions map[string]carbon.Deletion
	counted   []string

	rules.Contents
	files []rules.Needed
	// unread has those of the files that have no rows left.
	unread map[string]bool
	// updatesFrom is versions.UpdatesReadFrom, if an UPDATE wrote into the segment, or else 0.
	updatesFrom int64
	// doubt says why the rows cannot be counted for an earlier version, though no file is damaged.
	doubt error
}

// walk follows an entry to its files. dropped overrides, by folder, whether the .segment file has a partition as dropped.
func (s *Inventory) walk(e *carbon.Entry, deletions []carbon.Deletion, dropped map[string]bool, list func(dir string) (*Listing, error)) (*walk, error) {
	w := &walk{Inventory: s, entry: e, list: list, deletions: make(map[string]carbon.Deletion, len(deletions)), unread: map[string]bool{}}
	w.Opaque, w.files = e.Streamed || e.Foreign, make([]rules.Needed, 0, 4)
	for _, row := range deletions {
		w.deletions[row.Block] = row
	}
	segments, err := list(carbon.SegmentsDir)
	if err != nil {
		return w, err
	}
	places, err := s.Places(e, segments)
	switch {
	case err != nil:
		return w, err
	case places != nil:
		w.need(segments, carbon.SegmentsDir, e.SegmentFile)
	case e.SegmentFile != "":
		w.NoSegmentFile, w.Flaw = true, rules.Missing(table.Join(carbon.SegmentsDir, e.SegmentFile))
		fallthrough
	default:
		places = []Place{FolderOf(e)}
	}
	for _, p := range places {
		if is, told := dropped[p.Folder]; told {
			p.Dropped = is
		}
		w.Folders = append(w.Folders, rules.Folder{Dir: p.shown(), Dropped: p.Dropped, Remote: p.remote})
		if !p.Dropped && !p.remote {
			if err := w.folder(p, &w.Folders[len(w.Folders)-1]); err != nil {
				return w, err
			}
		}
	}
	return w, nil
}

func (w *walk) flawed(err error) { w.Flaw = cmp.Or(w.Flaw, err) }

// need takes in a file, and reports whether it is there.
func (w *walk) need(in *Listing, dir, name string) bool {
	file, ok := in.ByName(name)
	if ok = ok && file.Info.Size() > 0; ok {
		w.files = append(w.files, rules.Needed{Name: table.Join(dir, name), File: file})
	} else {
		w.flawed(rules.Missing(table.Join(dir, name)))
	}
	return ok
}

func isData(f rules.File) bool { return f.Name.Kind == carbon.Data }

func (w *walk) folder(p Place, folder *rules.Folder) error {
	in, err := w.list(p.Folder)
	if err != nil {
		return err
	}
	if w.entry.Streamed { // Streaming writes another kind of index, and only once it has rows.
		for _, file := range in.Files {
			w.files = append(w.files, rules.Needed{Name: table.Join(p.Folder, file.Info.Name()), File: file})
		}
		if w.entry.Status != carbon.Streaming && !slices.ContainsFunc(in.Files, isData) {
			w.DataLost = true
			w.flawed(rules.Missing(p.Folder))
		}
		return nil
	}
	h, err := w.readIndexes(p, in)
	if err != nil {
		return err
	}
	if p.unlisted && (len(h.indexes) == 0 || slices.ContainsFunc(h.indexes, func(name string) bool {
		return carbon.ParseName(name).Stamp != carbon.ParseName(h.indexes[0]).Stamp
	})) {
		w.doubt = fmt.Errorf("no .segment file says which files of %s it has", p.Folder)
		if h.flaw == nil && !w.entry.Foreign && len(h.indexes) == 0 {
			h.flaw = rules.Missing(table.Join(p.Folder, "*.carbonindex"))
		}
	}
	if w.flawed(h.flaw); h.flaw != nil {
		own := in.Files
		if table.IsSharedDir(p.Folder) {
			own = in.ByID(w.entry.ID)
		}
		folder.IndexLost = true
		folder.Uncounted = slices.ContainsFunc(own, func(f rules.File) bool { _, named := h.files[f.Name.Base]; return isData(f) && !named })
		w.DataLost = w.DataLost || !folder.Uncounted
	}
	for _, name := range h.indexes {
		if in.Has(name) { // Otherwise it was merged away, or is the flaw.
			w.need(in, p.Folder, name)
		}
	}
	names := slices.Sorted(maps.Keys(h.files))
	w.findUpdatesFrom(names)
	for _, name := range names {
		folder.Written += h.files[name].Rows
		folder.Rows += w.dataFile(in, p.Folder, name, h.files[name])
	}
	return nil
}

func (w *walk) findUpdatesFrom(dataFiles []string) {
	var stamps []int64
	for _, name := range dataFiles {
		if stamp := carbon.ParseName(name).Stamp; stamp > w.entry.Start {
			stamps = append(stamps, stamp)
		}
	}
	if len(stamps) > 0 {
		from, err := versions.UpdatesReadFrom(w.entry, w.Meta().Entry(journal.KeyOf(w.entry)), stamps)
		w.updatesFrom, w.doubt = from, cmp.Or(w.doubt, err)
	}
}

// dataFile returns the rows that engines read from one data file.
func (w *walk) dataFile(in *Listing, dir, name string, indexed carbon.DataFile) int64 {
	parsed := carbon.ParseName(name)
	row, recorded := w.deletions[parsed.Block]
	w.counted = append(w.counted, parsed.Block)
	for _, delta := range in.ByBlock(parsed.Block) {
		stamp := delta.Name.Stamp
		w.LostDeletions = w.LostDeletions || !recorded
		if write := table.Written(delta.Path, stamp, delta.Info); !delta.Lost && stamp > carbon.UpdateFileStamp(w.Meta().UpdateFile()) &&
			!slices.Contains(row.Stamps, stamp) && write.At.After(w.Unrecorded.At) {
			w.Unrecorded = write
		}
	}
	file, present := in.ByName(name)
	if row.Whole || w.entry.Start < parsed.Stamp && parsed.Stamp < w.updatesFrom {
		if present { // A forced CLEAN FILES deletes a file that has no rows left.
			w.files, w.unread[file.Path] = append(w.files, rules.Needed{Name: table.Join(dir, name), File: file}), true
		}
		return 0
	}
	if !w.need(in, dir, name) {
		w.DataLost = true
	} else if file.Info.Size() < indexed.MinSize {
		w.flawed(cutShort(file, indexed.MinSize))
	}
	for _, stamp := range deltasOf(row, in) {
		w.need(in, dir, carbon.DeltaName(parsed.Block, stamp))
	}
	return indexed.Rows - row.Rows
}

func cutShort(file rules.File, minSize int64) error {
	return &rules.Damage{File: file.Path, Err: fmt.Errorf("it is cut short, to %d of at least %d bytes", file.Info.Size(), minSize)}
}

// deltasOf returns the times of the deltas that engines read for a row of tableupdatestatus.
func deltasOf(row carbon.Deletion, in *Listing) []int64 {
	stamps := slices.Clone(row.Stamps)
	for _, delta := range in.ByBlock(row.Block) {
		if versions.Reads(row, delta.Name) {
			stamps = append(stamps, delta.Name.Stamp)
		}
	}
	slices.Sort(stamps)
	return slices.Compact(stamps)
}

// Contents reads a segment's indexes, and checks that every data file and delta is whole, and where the segment is.
func (s *Inventory) Contents(segment rules.Segment) (*rules.Contents, error) {
	return cachedRead(s.contents, journal.KeyOf(segment.Entry), func() (*rules.Contents, error) {
		var deletions rules.Deletions
		var err error
		if segment.Home == "" { // A parked segment had none, and its id may have passed to another.
			if deletions, err = s.Deletions(); err != nil {
				return &rules.Contents{}, err
			}
		}
		w, err := s.walk(segment.Entry, deletions.BySegment[segment.ID], nil, func(dir string) (*Listing, error) {
			if !path.IsAbs(dir) {
				dir = path.Join(segment.Home, dir)
			}
			return s.Listing(dir)
		})
		for _, needed := range w.files {
			if file := needed.File; file.Lost && segment.Home == "" && rules.IsShown(segment.Entry) && !w.unread[file.Path] {
				w.flawed(&rules.Damage{File: file.Path, Err: rules.ErrLost})
			}
		}
		if err == nil && len(w.Folders) > 0 {
			err = w.countRest(segment.Home)
		}
		return new(w.Contents), err
	}, func(c *rules.Contents) int { return len(c.Folders) })
}

// countRest allows for what no index leads to.
func (w *walk) countRest(home string) error {
	first := &w.Folders[max(0, slices.IndexFunc(w.Folders, func(f rules.Folder) bool { return !f.Dropped }))]
	for _, block := range w.counted {
		delete(w.deletions, block)
	}
	// Some engines remove a data file's index once all its rows are deleted.
	for _, row := range w.deletions {
		if row.Whole && !slices.ContainsFunc(w.Folders, func(f rules.Folder) bool { return f.Dropped }) {
			first.Written += row.Rows
		}
	}
	if !w.NoSegmentFile || !first.IndexLost || home != "" {
		return nil
	}
	// Only its .segment file said which partitions it has.
	files, err := w.EntryFiles(w.entry)
	if err == nil && slices.ContainsFunc(files.List, isData) {
		first.Uncounted, w.DataLost = true, false
	}
	return err
}
