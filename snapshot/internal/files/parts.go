package files

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
)

// Part is one segment as a version has it.
type Part struct {
	versions.Standing
	Files []rules.Needed
	// Dirs are the folders that engines read for it. Outside is one that is not in the table, if any.
	Dirs    []string
	Outside string
	// updatesFrom is versions.UpdatesReadFrom, if an UPDATE wrote into the segment, or else 0.
	updatesFrom int64
}

// gone words a missing file as gone and not as damaged, since the files of earlier versions are reaped in time.
func gone(flaw error) error {
	if damage, ok := errors.AsType[*rules.Damage](flaw); ok && errors.Is(damage, rules.ErrMissing) {
		return fmt.Errorf("%s is gone", damage.File)
	}
	return flaw
}

// Part finds a segment's files wherever they are, and counts its rows under some deletions.
func (s *Inventory) Part(e *carbon.Entry, deletions []carbon.Deletion) *Part {
	return s.part(e, deletions, nil)
}

func (s *Inventory) part(e *carbon.Entry, deletions []carbon.Deletion, dropped map[string]bool) *Part {
	w, err := s.walk(e, deletions, dropped, s.Anywhere)
	p := &Part{Files: w.files, updatesFrom: w.updatesFrom}
	p.RowsIn, p.Counted = map[string]int64{}, err == nil && w.doubt == nil && !w.Opaque && !w.NoSegmentFile
	if stored := s.Meta().Entry(journal.KeyOf(e)); stored != nil && rules.IsPastRecall(stored) {
		// A mended entry has a .segment file without locations.
		p.Lack, p.Counted = fmt.Errorf("segment %s has been claimed or reaped", e.ID), p.Counted && len(w.Folders) > 0
	}
	for _, f := range w.Folders {
		if f.Dropped {
			continue
		}
		partition := ""
		if p.Dirs = append(p.Dirs, f.Dir); f.Remote || path.IsAbs(f.Dir) {
			p.Outside = f.Dir
		} else if f.Dir != "." && table.IsSharedDir(f.Dir) {
			partition = f.Dir
		}
		p.Rows, p.RowsIn[partition], p.Counted = p.Rows+f.Rows, p.RowsIn[partition]+f.Rows, p.Counted && !f.Remote && !f.IndexLost
		if p.Written += f.Written; f.Remote {
			err = cmp.Or(err, fmt.Errorf("segment %s has files in %s, on another file system, where carbonfs cannot check them", e.ID, f.Dir))
		}
	}
	if e.Streamed {
		err = cmp.Or(err, fmt.Errorf("segment %s is a streaming segment, whose files change in place", e.ID))
	}
	if i := slices.IndexFunc(p.Files, func(n rules.Needed) bool { return !n.File.Info.Mode().IsRegular() }); i >= 0 {
		w.flawed(rules.Missing(p.Files[i].Name))
	}
	p.Lack = cmp.Or(p.Lack, err, gone(w.Flaw), w.doubt)
	return p
}

// UpdatesPart reads a version's tableupdatestatus, which may be none.
func (s *Inventory) UpdatesPart(name string) (map[string][]carbon.Deletion, *Part) {
	p := &Part{Standing: versions.Standing{Counted: true}}
	if name == "" {
		return nil, p
	}
	metadata, err := s.Anywhere(carbon.MetadataDir)
	if err != nil {
		p.Counted, p.Lack = false, err
		return nil, p
	}
	file, ok := metadata.ByName(name)
	if !ok {
		p.Counted, p.Lack = false, gone(rules.Missing(table.Join(carbon.MetadataDir, name)))
		return nil, p
	}
	rows, err := s.ReadDeletions(file.Path)
	p.Files, p.Counted, p.Lack = []rules.Needed{{Name: table.Join(carbon.MetadataDir, name), File: file}}, err == nil, err
	return rows, p
}

// Whole is all the parts of one set of entries.
type Whole struct {
	Part
	Deletions map[string][]carbon.Deletion
	Parts     []*Part
	// UpdatesFrom has that of each part, by id.
	UpdatesFrom map[string]int64
}

// Whole finds the Part of each entry, under the deletions in a tableupdatestatus, which may be "".
func (s *Inventory) Whole(entries []*carbon.Entry, updateFile string) *Whole {
	deletions, first := s.UpdatesPart(updateFile)
	w := s.WholeUnder(entries, deletions, nil)
	w.Counted, w.Lack, w.Files = w.Counted && first.Counted, cmp.Or(first.Lack, w.Lack), append(first.Files, w.Files...)
	return w
}

// WholeUnder is Whole for deletions that no file need have. dropped says, by id and folder, which partitions count as dropped, and which not.
func (s *Inventory) WholeUnder(entries []*carbon.Entry, deletions map[string][]carbon.Deletion, dropped map[string]map[string]bool) *Whole {
	w := &Whole{Part: Part{Standing: versions.Standing{Counted: true}}, Deletions: deletions, Parts: make([]*Part, len(entries)), UpdatesFrom: map[string]int64{}}
	cache.Each(len(entries), table.ParallelReads, func(i int) { w.Parts[i] = s.part(entries[i], deletions[entries[i].ID], dropped[entries[i].ID]) })
	for i, p := range w.Parts {
		w.UpdatesFrom[entries[i].ID] = p.updatesFrom
		w.Rows, w.Counted, w.Lack = w.Rows+p.Rows, w.Counted && p.Counted, cmp.Or(w.Lack, p.Lack)
		w.Files, w.Dirs = append(w.Files, p.Files...), append(w.Dirs, p.Dirs...)
	}
	return w
}

// Count returns the rows, or nil if they cannot be counted.
func (p *Part) Count() *int64 {
	if !p.Counted {
		return nil
	}
	return new(p.Rows)
}

// Described is what a segment holds, under the deletions in force.
type Described struct {
	// Rows is nil if they cannot be counted.
	Rows       *int64
	Bytes      int64
	Partitions []string
}

// Describe says what each of some live, retired or parked segments holds.
func (s *Inventory) Describe(entries []*carbon.Entry) []Described {
	described := make([]Described, len(entries))
	deletions, err := s.Deletions()
	cache.Each(len(entries), table.ParallelReads, func(i int) {
		e, d := entries[i], &described[i]
		// A parked segment's id may have passed to another.
		own := slices.DeleteFunc(slices.Clone(deletions.BySegment[e.ID]), func(row carbon.Deletion) bool {
			return s.Meta().Entry(journal.KeyOf(e)) == nil && carbon.ParseName(path.Base(row.File)).Stamp != e.Start
		})
		p := s.Part(e, own)
		if d.Partitions = p.Partitions(e); err == nil {
			d.Rows = p.Count()
		}
		for _, needed := range p.Files {
			if needed.File.Name.Kind != carbon.SegmentFile {
				d.Bytes += needed.File.Info.Size()
			}
		}
	})
	return described
}

// Partitions returns those of Dirs that are partitions. An added segment's own folder is none.
func (p *Part) Partitions(e *carbon.Entry) []string {
	return slices.DeleteFunc(slices.Clone(p.Dirs), func(dir string) bool { return !isPartition(e, dir) })
}

func isPartition(e *carbon.Entry, dir string) bool {
	isCustom := (path.IsAbs(dir) || strings.Contains(dir, ":/")) && e.Path == "" && path.Base(dir) != carbon.SegmentName(e.ID)
	return dir != "." && (table.IsSharedDir(dir) || isCustom)
}
