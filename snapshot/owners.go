package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

var errMissing = errors.New("it is missing")

// place is a folder in which a segment has files.
type place struct {
	carbon.Location
	// dir is relative to the table, or absolute if outside it.
	dir string
	// remote is set if dir is on another file system.
	remote bool
	// unlisted is set if no .segment file names the indexes: all in the folder count.
	unlisted bool
}

// places reads an entry's .segment file. It returns nil if there is none.
func (t *Table) places(e *carbon.Entry, segments *listing) ([]place, error) {
	file, ok := segments.byName[e.SegmentFile]
	if !ok {
		return nil, nil
	}
	locations, err := parseFile(t.w, t.Path(file.Path), file.Info, carbon.ParseSegmentFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	places := make([]place, 0, len(locations))
	for _, location := range locations {
		name, here := path.Join(t.Dir, location.Dir), true
		if !location.Relative {
			name, here = t.w.locate(location.Dir)
		}
		if dir, inside := store.Within(t.Dir, name); inside {
			name, here = dir, true
		}
		places = append(places, place{Location: location, dir: name, remote: !here})
	}
	return places, err
}

// folderOf is where engines look for a segment that has no .segment file.
func folderOf(e *carbon.Entry) place { return place{dir: carbon.SegmentDir(e.ID), unlisted: true} }

// holding is what the indexes of one place say.
type holding struct {
	indexes []string
	// rows has the row count of each data file.
	rows map[string]int64
	// flaw says which index is missing or damaged. The rest is then incomplete.
	flaw error
}

// holding follows a place's indexes to its data files.
func (t *Table) holding(p place, in *listing) (holding, error) {
	h := holding{indexes: p.Files, rows: map[string]int64{}}
	if p.Merged != "" {
		h.indexes = append([]string{p.Merged}, p.Files...)
	}
	if p.unlisted {
		for _, file := range in.files {
			if file.name.Kind == carbon.Index && file.name.Base == file.Info.Name() {
				h.indexes = append(h.indexes, file.name.Base)
			}
		}
	}
	for _, index := range h.indexes {
		file, ok := in.byName[index]
		if !ok {
			if p.Merged == "" || index == p.Merged { // Otherwise it was merged away.
				h.flaw = &damage{join(p.dir, index), errMissing}
			}
			continue
		}
		if file.name.Kind != carbon.Index {
			continue
		}
		rows, err := parseFile(t.w, t.Path(file.Path), file.Info, func(data []byte) (map[string]int64, error) { return carbon.ParseIndex(index, data) })
		if errors.Is(err, fs.ErrNotExist) {
			err = &damage{file.Path, errMissing}
		}
		if isDamage(err) {
			h.flaw = err
		} else if err != nil {
			return h, err
		}
		for name, count := range rows {
			h.rows[name] = count
		}
	}
	return h, nil
}

// use is a segment's use of a place.
type use struct {
	place
	entry *carbon.Entry
	// live is set if engines read it. If not, left is when they stopped planning to.
	live bool
	left time.Time
}

// layout says which folders the live and the just retired segments use.
type layout struct {
	uses map[string][]use
	// live and left sum up the uses at and below each folder.
	live map[string]bool
	left map[string]time.Time
}

func (t *Table) readLayout() (*layout, error) {
	return t.layout.get(func() (*layout, error) {
		segments, err := t.segmentListing()
		if err != nil {
			return nil, err
		}
		uses, errs := make([][]use, len(t.Entries)), make([]error, len(t.Entries))
		Each(len(t.Entries), parallelReads, func(i int) { uses[i], errs[i] = t.usesOf(t.Entries[i], segments) })
		l := &layout{map[string][]use{}, map[string]bool{}, map[string]time.Time{}}
		for i := range uses {
			if errs[i] != nil {
				return nil, errs[i]
			}
			for _, u := range uses[i] {
				l.add(u)
			}
		}
		return l, nil
	})
}

func (l *layout) add(u use) {
	l.uses[u.dir] = append(l.uses[u.dir], u)
	for dir := u.dir; dir != "." && dir != "/" && !l.live[dir]; dir = path.Dir(dir) {
		if u.live {
			l.live[dir] = true
		} else if u.left.After(l.left[dir]) {
			l.left[dir] = u.left
		}
	}
}

func (t *Table) usesOf(e *carbon.Entry, segments *listing) ([]use, error) {
	left, live := t.left[journal.KeyOf(e)], isShown(e)
	if !live && left.IsZero() {
		return nil, nil
	}
	places, err := t.places(e, segments)
	switch {
	case err != nil && !live:
		return nil, nil // Only reader grace is lost.
	case err != nil:
		return nil, fmt.Errorf("live segment %s: %w; restore that file", e.ID, err)
	case places == nil && live && e.SegmentFile != "" && e.Path == "":
		if _, err := t.w.Store.Stat(t.Path(carbon.SegmentDir(e.ID))); store.IsMissing(err) {
			return nil, fmt.Errorf("live segment %s: %w; restore that file", e.ID, &damage{join(carbon.SegmentsDir, e.SegmentFile), errMissing})
		}
	}
	uses := make([]use, 0, len(places))
	for _, p := range places {
		u := use{p, e, live && !p.Dropped, left}
		if live && p.Dropped {
			u.left = segments.byName[e.SegmentFile].Info.ModTime()
		}
		uses = append(uses, u)
	}
	return uses, nil
}

// PartlyOverwrittenBy returns a live segment that has lost a partition in which e has files, or "".
func (t *Table) PartlyOverwrittenBy(e *carbon.Entry) (string, error) {
	l, err := t.readLayout()
	if err != nil {
		return "", err
	}
	for _, dir := range slices.Sorted(maps.Keys(l.uses)) {
		uses := l.uses[dir]
		i := slices.IndexFunc(uses, func(u use) bool { return u.Dropped && isShown(u.entry) && u.entry != e })
		if i >= 0 && slices.ContainsFunc(uses, func(u use) bool { return u.entry == e && u.live }) {
			return uses[i].entry.ID, nil
		}
	}
	return "", nil
}

// owners says who needs the files of one folder. Its keys are the names of
// indexes and data files, and the blocks that deltas go with.
type owners struct {
	live map[string]bool
	// left has the files of dropped partitions and just retired segments.
	left map[string]time.Time
	// flaw is set if a live segment's index cannot be read, so that live may lack some.
	flaw error
}

func ownerKey(name carbon.Name) string {
	if name.Kind == carbon.Delta {
		return name.Block
	}
	return name.Base
}

func (t *Table) ownersOf(dir string) (*owners, error) {
	l, err := t.readLayout()
	if err != nil {
		return nil, err
	}
	if len(l.uses[dir]) == 0 {
		return &owners{}, nil
	}
	return t.owners.get(dir, func() (*owners, error) {
		in, err := t.readListing(dir)
		if err != nil {
			return nil, err
		}
		uses := l.uses[dir]
		holdings, errs := make([]holding, len(uses)), make([]error, len(uses))
		Each(len(uses), parallelReads, func(i int) { holdings[i], errs[i] = t.holding(uses[i].place, in) })
		o := &owners{live: map[string]bool{}, left: map[string]time.Time{}}
		for i, u := range uses {
			if errs[i] != nil {
				return nil, errs[i]
			}
			o.add(u, holdings[i], in)
		}
		return o, nil
	})
}

func (o *owners) add(u use, h holding, in *listing) {
	own := func(name string) {
		for _, key := range []string{name, carbon.ParseName(name).Block} {
			if key == "" {
				continue
			}
			if u.live {
				o.live[key] = true
			} else {
				o.left[key] = u.left
			}
		}
	}
	for _, name := range h.indexes {
		own(name)
	}
	for name := range h.rows {
		own(name)
	}
	if h.flaw == nil {
		return
	}
	if u.live {
		o.flaw = fmt.Errorf("live segment %s: %w", u.entry.ID, h.flaw)
	}
	for _, file := range in.byID[u.entry.ID] {
		if file.name.Stamp == u.entry.Start {
			own(file.name.Base)
		}
	}
}
