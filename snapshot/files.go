package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Files returns the files of an item as they are now.
func (s *Survey) Files(it *Item) (*Files, error) {
	return it.files.get(func() (*Files, error) {
		if it.Park != nil {
			return s.parkedFiles(it)
		}
		return s.filesOf(it.Entry)
	})
}

func (s *Survey) parkedFiles(it *Item) (*Files, error) {
	home := it.Key.ParkedAt()
	files, err := s.filesBelow(home)
	if err != nil {
		return nil, err
	}
	recorded := make(map[string]bool, len(it.Park.Paths))
	for _, name := range it.Park.Paths {
		recorded[join(home, name)] = true
	}
	files.List = slices.DeleteFunc(files.List, func(f File) bool { return !recorded[f.Path] })
	for i := range files.List {
		f := &files.List[i]
		f.aside = f.name.Kind == carbon.Unknown || f.name.Kind == carbon.SegmentFile
	}
	return files, nil
}

// filesOf goes from an entry to its .segment file, its indexes and its data.
// What a load left before it wrote those is known by its id and start time.
func (s *Survey) filesOf(e *carbon.Entry) (*Files, error) {
	segments, err := s.listing(carbon.SegmentsDir)
	if err != nil {
		return nil, err
	}
	found := &gathering{Survey: s, entry: e}
	if e.Path == "" {
		if err := found.data(segments); err != nil {
			return nil, err
		}
	}
	found.take(true, segments.byID[e.ID]...)
	if carbon.ParseName(e.SegmentFile).ID != e.ID {
		found.take(true, segments.byBase[e.SegmentFile]...)
	}
	indexDirs, err := s.indexFolderNames()
	for _, dir := range indexDirs {
		found.below(join(dir, e.ID), true)
	}
	return &found.files, cmp.Or(err, found.err)
}

// gathering collects the files of one entry.
type gathering struct {
	*Survey
	entry *carbon.Entry
	files Files
	taken map[string]bool
	err   error
}

func (g *gathering) take(aside bool, files ...File) {
	for _, file := range files {
		switch {
		case g.taken[file.Path] || g.unparked[file.Path] || g.isAdded(file.Path):
			continue
		case file.Info.IsDir():
			g.below(file.Path, aside)
		default:
			file.aside = aside
			g.files.List = append(g.files.List, file)
		}
		if g.taken != nil {
			g.taken[file.Path] = true
		}
	}
}

func (g *gathering) below(dir string, aside bool) {
	if files, err := g.filesBelow(dir); err != nil {
		g.err = err
	} else {
		g.files.add(files, aside)
	}
}

func (g *gathering) data(segments *listing) error {
	places, err := g.places(g.entry, segments)
	if err != nil {
		return fmt.Errorf("%w; restore or remove that file", err)
	}
	own := carbon.SegmentDir(g.entry.ID)
	infos, err := g.w.Store.List(g.Path(own))
	hasFolder := err == nil
	if !hasFolder && !store.IsMissing(err) {
		return err
	}
	if _, added := g.added[own]; hasFolder && !added {
		g.files.List = make([]File, 0, len(infos)+1)
		for _, info := range infos {
			if file := fileIn(own, info); file.name.Kind != carbon.Unknown && info.IsDir() == (file.name.Kind == carbon.Temporary) {
				g.take(false, file)
			}
		}
		g.files.dirs = append(g.files.dirs, own)
	}
	if places == nil && len(g.files.List) == 0 {
		dirs, err := g.sharedFolders()
		if err != nil {
			return err
		}
		for _, dir := range dirs {
			places = append(places, place{dir: dir})
		}
	}
	for _, p := range places {
		if p.dir != own {
			if err := g.inShared(p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *gathering) inShared(p place) error {
	if path.IsAbs(p.dir) {
		g.files.outside = append(g.files.outside, p)
	}
	if p.remote {
		return nil
	}
	in, err := g.listing(p.dir)
	if err != nil {
		return err
	}
	h, err := g.holding(p, in)
	if err != nil {
		return err
	}
	if h.flaw != nil && !errors.Is(h.flaw, errMissing) {
		return fmt.Errorf("%w; restore or remove that file", h.flaw)
	}
	if g.taken == nil {
		g.taken = map[string]bool{}
	}
	before := len(g.files.List)
	for _, name := range h.indexes {
		g.take(false, in.byBase[name]...)
	}
	for name := range h.rows {
		g.take(false, in.byBase[name]...)
		g.take(false, in.byBlock[carbon.ParseName(name).Block]...)
	}
	for _, file := range slices.Concat(in.byID[g.entry.ID], in.byBase[fmt.Sprint(g.entry.Start, ".tmp")]) {
		if file.name.Stamp == g.entry.Start && file.name.Kind != carbon.Delta {
			g.take(false, file)
			g.take(false, in.byBlock[file.name.Block]...)
		}
	}
	if len(h.indexes) > 0 || len(g.files.List) > before {
		for dir := p.dir; dir != "." && isSharedDir(dir); dir = path.Dir(dir) {
			g.files.shared = append(g.files.shared, dir)
		}
	}
	return nil
}

// sharedFolders returns the table's root and all its partition folders.
func (s *Survey) sharedFolders() ([]string, error) {
	return s.sharedDirs.get(func() ([]string, error) {
		dirs := []string{"."}
		for done := 0; done < len(dirs); {
			level := dirs[done:]
			done = len(dirs)
			Each(len(level), parallelReads, func(i int) { _, _ = s.listing(level[i]) }) // Errors come again below.
			for _, dir := range level {
				in, err := s.listing(dir)
				if err != nil {
					return nil, err
				}
				for _, file := range in.files {
					if file.Info.IsDir() && carbon.IsPartition(file.Info.Name()) {
						dirs = append(dirs, file.Path)
					}
				}
			}
		}
		return dirs, nil
	})
}

func (s *Survey) indexFolderNames() ([]string, error) {
	return s.indexDirs.get(func() ([]string, error) {
		root, err := s.listing(".")
		if err != nil {
			return nil, err
		}
		var names []string
		for _, file := range root.files {
			if !file.Info.IsDir() {
				continue
			}
			if isIndex, err := s.isIndexFolder(file.Path); err != nil {
				return nil, err
			} else if isIndex {
				names = append(names, file.Path)
			}
		}
		return names, nil
	})
}

// Size returns the bytes of an item. Retired files do not change, so it is remembered.
func (s *Survey) Size(it *Item) (int64, error) {
	measure := func() (int64, error) {
		files, err := s.Files(it)
		if err != nil {
			return 0, err
		}
		return files.Bytes(), nil
	}
	if it.Key.Kind != journal.Segment || it.Park != nil && !it.Park.Moved {
		return measure()
	}
	key := fileVersion{s.Dir, identity{ino: s.w.sum(it.Entry.JSON())}}
	if size, ok := s.w.parsed.Get(key); ok {
		return size.(int64), nil
	}
	size, err := measure()
	if err == nil {
		s.w.parsed.Add(key, size)
	}
	return size, err
}

// Exported returns an item's files by their paths in its folder in the trash.
func (s *Survey) Exported(it *Item) (map[string]File, error) {
	files, err := s.Files(it)
	if err != nil {
		return nil, err
	}
	exported := map[string]File{}
	for _, file := range files.List {
		name := file.Path
		if it.Park != nil {
			name, _ = store.Within(it.Key.ParkedAt(), name)
		}
		if inside, ok := store.Within(carbon.SegmentDir(it.Key.ID), name); ok {
			name = inside
		}
		// Paths in metadata are not ours to serve if they lead outside.
		if !file.aside && !path.IsAbs(name) && file.Info.Mode().IsRegular() {
			exported[name] = file
		}
	}
	return exported, nil
}
