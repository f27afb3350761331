package snapshot

import (
	"maps"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// census is what a segment with all its files holds.
type census struct {
	// rows are those that engines read, after deletions.
	rows int64
	// dropped and kept count its locations that were and were not dropped.
	dropped, kept int
	// outside is a location outside the table, if it has one.
	outside string
}

// count checks that every index, data file and delta of a segment is there.
// If one is not, the error is damage. home is where the table's files are:
// "" or a parked segment's folder.
func (s *Survey) count(e *carbon.Entry, home string) (census, error) {
	var c census
	segments, err := s.listing(join(home, carbon.SegmentsDir))
	if err != nil {
		return c, err
	}
	places, err := s.places(e, segments)
	switch {
	case err != nil:
		return c, err
	case places == nil && e.SegmentFile != "":
		return c, &damage{join(carbon.SegmentsDir, e.SegmentFile), errMissing}
	case places == nil:
		places = []place{folderOf(e)}
	}
	deletions := map[string]carbon.Deletion{}
	if home == "" { // A parked segment had none, and its id may have passed to another.
		rows, err := s.deletions()
		if err != nil {
			return c, err
		}
		for _, row := range rows[e.ID] {
			deletions[row.Block] = row
		}
	}
	for _, p := range places {
		if p.Dropped {
			c.dropped++
			continue
		}
		c.kept++
		dir := p.dir
		if dir[0] == '/' {
			c.outside = p.Dir
		} else if home != "" {
			dir = pathIn(home, dir)
		}
		if p.remote {
			return c, refuse("segment %s has files in %s, on another file system, where carbonfs cannot check them", e.ID, p.Dir)
		}
		rows, err := s.countPlace(e, p, dir, deletions)
		if err != nil {
			return c, err
		}
		c.rows += rows
	}
	return c, nil
}

func pathIn(home, dir string) string {
	if dir == "." {
		return home
	}
	return join(home, dir)
}

func (s *Survey) countPlace(e *carbon.Entry, p place, dir string, deletions map[string]carbon.Deletion) (int64, error) {
	in, err := s.listing(dir)
	if err != nil {
		return 0, err
	}
	present := func(name string) error {
		if file, ok := in.byName[name]; !ok || file.Info.Size() == 0 {
			return &damage{join(dir, name), errMissing}
		}
		return nil
	}
	if e.Streamed {
		// Streaming writes another kind of index, and only once it has rows.
		if e.Status != carbon.Streaming && !slices.ContainsFunc(in.files, func(f File) bool { return f.name.Kind == carbon.Data }) {
			return 0, &damage{dir, errMissing}
		}
		return 1, nil
	}
	h, err := s.holding(p, in)
	switch {
	case err != nil:
		return 0, err
	case h.flaw != nil:
		return 0, h.flaw
	case e.Foreign:
		return 1, nil
	case p.unlisted && len(h.indexes) == 0:
		return 0, &damage{join(dir, "*.carbonindex"), errMissing}
	}
	var total int64
	for _, name := range slices.Sorted(maps.Keys(h.rows)) {
		block := carbon.ParseName(name).Block
		deletion, recorded := deletions[block]
		if deletion.Whole {
			continue
		}
		if err := present(name); err != nil {
			return 0, err
		}
		if !recorded && e.ChangedAt != 0 && len(in.byBlock[block]) > 0 && !isShown(e) {
			return 0, refuse("tableupdatestatus has lost the deletions from segment %s, so deleted rows would return", e.ID)
		}
		for _, stamp := range deletion.Stamps {
			if err := present(carbon.DeltaName(block, stamp)); err != nil {
				return 0, err
			}
		}
		total += h.rows[name] - deletion.Rows
	}
	return total, nil
}

// intact is count for a segment whose missing files make a recall unsafe.
func (s *Survey) intact(e *carbon.Entry, home string) (census, error) {
	c, err := s.count(e, home)
	if isDamage(err) {
		return c, refuse("segment %s is incomplete: %v", e.ID, err)
	}
	return c, err
}

// checkIndexed refuses a returning segment that a bloom or Lucene index would skip.
func (s *Survey) checkIndexed(e *carbon.Entry, home string) error {
	dirs, err := s.indexFolderNames()
	if err != nil || e.Path != "" || e.Streamed {
		return err
	}
	for _, dir := range dirs {
		files, err := s.filesBelow(join(home, join(dir, e.ID)))
		if err != nil {
			return err
		}
		if len(files.List) == 0 {
			return refuse("the bloom or Lucene index %s has no files for segment %s, so filters would miss its rows; drop the index, recall, and create it again", dir, e.ID)
		}
	}
	return nil
}

func (s *Survey) sourceOf(e *carbon.Entry, c census) journal.Source {
	return journal.Source{Key: journal.KeyOf(e), SegmentFile: e.SegmentFile, Rows: c.rows}
}
