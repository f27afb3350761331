package snapshot

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Deletable returns an item's files once it has shown that no live segment
// needs any of them, and that all lie where we may delete.
func (s *Survey) Deletable(it *Item) (journal.Files, error) {
	if it.Park != nil && !it.Park.Moved {
		return journal.Files{}, errors.New("its files are still being parked; run `carbonfs reap` again")
	}
	files, err := s.Files(it)
	if err != nil {
		return journal.Files{}, err
	}
	for _, p := range files.outside {
		if p.remote {
			return journal.Files{}, fmt.Errorf("it has files in %s, on another file system; clean it with the engine's CLEAN FILES", p.Dir)
		}
		if !s.w.AllowsLocation(p.dir) {
			return journal.Files{}, fmt.Errorf("it has files in %s, outside the table; if this store is not a copy, pass --allow-location %s", p.dir, p.dir)
		}
	}
	if err := s.checkUnused(files, nil); err != nil {
		return journal.Files{}, err
	}
	if it.Entry != nil && it.Entry.MergedInto != "" {
		if _, err := s.survivors.get(it.Entry.MergedInto, func() (bool, error) { return true, s.checkSurvivor(it.Entry.MergedInto) }); err != nil {
			return journal.Files{}, err
		}
	}
	return s.record(files)
}

// checkSurvivor keeps the sources of a live merged segment that has lost its
// folder or its index, since they are then the only copy of its rows.
func (s *Survey) checkSurvivor(id string) error {
	merged := s.byID[id]
	if !isShown(merged) {
		return nil
	}
	segments, err := s.listing(carbon.SegmentsDir)
	if err != nil {
		return err
	}
	places, err := s.places(merged, segments)
	if places == nil && err == nil {
		places = []place{folderOf(merged)}
	}
	for _, p := range places {
		if p.Dropped || path.IsAbs(p.dir) {
			continue
		}
		name := path.Join(p.dir, p.Merged)
		if _, err := s.w.Store.Stat(s.Path(name)); store.IsMissing(err) {
			return fmt.Errorf("it may be the only copy, since live segment %s has lost %s; restore that, or delete segment %[1]s", id, name)
		} else if err != nil {
			return err
		}
	}
	return err
}

// Needs reports, from its name alone, whether a file is plainly in use. It is
// the last check before a recorded file is deleted or moved, in case the table
// has been restored or repaired since the record was made.
func (t *Table) Needs(file string) bool {
	dir, base := path.Split(file)
	if strings.HasPrefix(dir, journal.ParkedDir) {
		return false
	}
	name := carbon.ParseName(base)
	e := t.byID[name.ID]
	switch {
	case len(t.added) > 0 && t.isAdded(file):
		return true
	case strings.HasPrefix(dir, carbon.TrashDir+"/"):
		return false
	case dir == carbon.MetadataDir+"/":
		return carbon.UpdateFileStamp(base) == 0 || carbon.UpdateFileStamp(base) >= carbon.UpdateFileStamp(t.updateFile())
	case name.Kind == carbon.SegmentFile:
		return t.named[name.Base]
	case !isShown(e):
		return false
	case name.Kind == carbon.Delta:
		return name.Stamp >= e.Start && !t.isSuperseded(name)
	}
	return name.Stamp == e.Start
}

// AllowsLocation reports whether --allow-location covers a path outside a table.
func (w *Warehouse) AllowsLocation(name string) bool {
	return slices.ContainsFunc(w.AllowLocations, func(location string) bool {
		prefix, here := w.locate(location)
		_, inside := store.Within(prefix, name)
		return here && inside
	})
}

// checkUnused fails if a live segment, other than owner, may need one of the files.
func (s *Survey) checkUnused(files *Files, owner *carbon.Entry) error {
	l, err := s.readLayout()
	if err != nil {
		return err
	}
	for _, file := range files.List {
		dir := path.Dir(file.Path)
		used := dir == carbon.SegmentsDir && s.named[file.name.Base] && (owner == nil || owner.SegmentFile != file.name.Base)
		superseded := file.name.Kind == carbon.Delta && s.isSuperseded(file.name)
		if owner == nil && len(l.uses[dir]) > 0 && !superseded {
			o, err := s.ownersOf(dir)
			if err == nil && o.flaw != nil {
				err = fmt.Errorf("it shares a folder with %w; restore that file, or delete that segment", o.flaw)
			}
			if err != nil {
				return err
			}
			used = used || o.live[ownerKey(file.name)]
		}
		if used {
			return fmt.Errorf("a live segment also uses %s; correct %s or that segment's file", file.Path, carbon.StatusFile)
		}
	}
	return nil
}

// record lists files for the journal, in the order in which they are to go.
func (s *Survey) record(files *Files) (journal.Files, error) {
	record := journal.Files{Bytes: files.Bytes(), Dirs: slices.Clone(files.dirs), Paths: make([]string, 0, len(files.List))}
	for _, file := range files.List {
		if !utf8.ValidString(file.Path) {
			return record, fmt.Errorf("the name %q is not UTF-8, so the journal cannot record it; rename or remove that file", file.Path)
		}
		record.Paths = append(record.Paths, file.Path)
		if file.name.Stamp == 0 {
			if record.Versions == nil {
				record.Versions = map[string]int64{}
			}
			record.Versions[file.Path] = file.Info.ModTime().UnixMilli()
		}
	}
	slices.Sort(record.Paths)
	// A running load may have made a partition's folder and not yet written to it.
	if len(files.shared) > 0 && !s.isLoading() {
		record.Dirs = append(record.Dirs, files.shared...)
	}
	record.Dirs = slices.DeleteFunc(record.Dirs, path.IsAbs)
	slices.SortFunc(record.Dirs, func(a, b string) int { return strings.Compare(b, a) })
	record.Dirs = slices.Compact(record.Dirs)
	return record, nil
}

func (s *Survey) isLoading() bool {
	loading, _ := s.loading.get(func() (bool, error) { return slices.ContainsFunc(s.Entries, s.IsRunning), nil })
	return loading
}

// Parkable returns the files to move when a segment is parked.
func (s *Survey) Parkable(e *carbon.Entry) (journal.Files, error) {
	files, err := s.filesOf(e)
	if err != nil {
		return journal.Files{}, err
	}
	if len(files.outside) > 0 {
		return journal.Files{}, refuse("segment %s has files in %s, outside the table", e.ID, files.outside[0].dir)
	}
	if err := s.checkUnused(files, e); err != nil {
		return journal.Files{}, err
	}
	files.shared = nil // Its sources use the same partitions.
	return s.record(files)
}
