package snapshot

import (
	"hash/maphash"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// TrashName is the name of the trash in the mount.
const TrashName = ".trash"

// Older engines merge a segment's indexes just after they commit it.
const settleTime = 5 * time.Second

// Node is a file or folder of a table, as the mount shows it.
type Node struct {
	Name string
	// Path is where it really is.
	Path string
	Info fs.FileInfo
	// Text, if not nil, is shown in place of the file's content.
	Text []byte
	// Settled is set if it stays as it is for as long as its Stamp does.
	Settled bool
	// Growing is set if an engine may be appending to it.
	Growing bool
	// Stamp is Table.Stamp of a settled node.
	Stamp uint64
}

// sight says how much of a name the mount shows.
type sight int

const (
	hidden sight = iota
	// reachable names open, but are not listed.
	reachable
	shown
	// settled names are shown, and change only with the table's version.
	settled
)

func sightIf(condition bool, s sight) sight {
	if condition {
		return s
	}
	return hidden
}

// List returns what the mount lists in a folder, which is relative to the table.
func (t *Table) List(dir string) ([]Node, error) {
	if t.Unreadable != nil {
		return nil, t.Unreadable
	}
	infos, err := t.w.Store.List(t.Path(dir))
	if store.IsMissing(err) {
		if parked, ok := t.findParked(dir); ok {
			return t.listParked(parked.Path)
		}
	}
	if err != nil {
		return nil, err
	}
	nodes := make([]Node, 0, len(infos)+2)
	for _, info := range infos {
		s, err := t.sight(dir, info.Name(), info.IsDir())
		if err != nil {
			return nil, t.errorf("%w", err)
		}
		if s >= shown && (dir != carbon.MetadataDir || !t.isGenerated(info.Name())) {
			nodes = append(nodes, t.node(dir, info, s))
		}
	}
	if dir != carbon.MetadataDir {
		return nodes, nil
	}
	names := []string{t.statusName, path.Base(carbon.HistoryFile)}
	if t.statusName != "tablestatus" && slices.ContainsFunc(infos, func(i fs.FileInfo) bool { return i.Name() == "tablestatus" }) {
		names = append(names, "tablestatus")
	}
	for _, name := range names {
		if t.isGenerated(name) {
			nodes = append(nodes, t.generated(name))
		}
	}
	return nodes, nil
}

// Find returns what the mount has at a path, which is relative to the table.
func (t *Table) Find(name string) (Node, error) {
	dir, base := path.Dir(name), path.Base(name)
	switch {
	case t.Unreadable != nil:
		return Node{}, t.Unreadable
	case dir == carbon.MetadataDir && t.isGenerated(base):
		return t.generated(base), nil
	}
	info, err := t.w.Store.Stat(t.Path(name))
	if err == nil {
		s, err := t.sight(dir, info.Name(), info.IsDir())
		if err != nil {
			return Node{}, t.errorf("%w", err)
		}
		if s > hidden {
			return t.node(dir, info, s), nil
		}
	} else if !store.IsMissing(err) {
		return Node{}, err
	}
	if node, ok := t.findParked(name); ok {
		return node, nil
	}
	return Node{}, syscall.ENOENT
}

func (t *Table) node(dir string, info fs.FileInfo, s sight) Node {
	name := join(dir, info.Name())
	n := Node{Name: info.Name(), Path: t.Path(name), Info: info, Settled: s == settled}
	if id, ok := segmentFolderID(name); ok && t.byID[id] != nil {
		e := t.byID[id]
		n.Growing = e.Status == carbon.Streaming
		n.Settled = n.Settled && !n.Growing && (!info.IsDir() || t.w.Now().Sub(time.UnixMilli(e.End)).Abs() > settleTime)
	}
	if n.Settled {
		n.Stamp = t.Stamp(name, info.IsDir())
	}
	return n
}

// findParked lets a query finish that was reading a segment when a recall parked it.
func (t *Table) findParked(name string) (Node, bool) {
	for _, note := range t.parked {
		if !t.inGrace(note.Key) || !slices.ContainsFunc(note.Park.Paths, func(file string) bool { _, ok := store.Within(name, file); return ok }) {
			continue
		}
		// The file may move between our two looks.
		for _, at := range []string{t.Path(name), t.Path(join(note.ParkedAt(), name))} {
			if info, err := t.w.Store.Stat(at); err == nil {
				return Node{Name: path.Base(name), Path: at, Info: info}, true
			}
		}
	}
	return Node{}, false
}

func (t *Table) listParked(dir string) ([]Node, error) {
	infos, err := t.w.Store.List(dir)
	nodes := make([]Node, len(infos))
	for i, info := range infos {
		nodes[i] = Node{Name: info.Name(), Path: path.Join(dir, info.Name()), Info: info}
	}
	return nodes, err
}

// segmentFolderID returns the id of the segment folder that name is, or is in.
func segmentFolderID(name string) (string, bool) {
	rest, ok := strings.CutPrefix(name, carbon.FactDir+"/")
	if !ok {
		return "", false
	}
	folder, _, _ := strings.Cut(rest, "/")
	return carbon.SegmentID(folder)
}

func (t *Table) sight(dir, base string, isDir bool) (sight, error) {
	name := join(dir, base)
	top, below, _ := strings.Cut(name, "/")
	switch {
	case top == journal.Dir || top == carbon.TrashDir || top == TrashName:
		return hidden, nil
	case t.StatusInfo == nil:
		return shown, nil
	case len(t.unparked) > 0 && t.unparked[name]:
		return hidden, nil
	case t.added[name] || t.added[dir]:
		return shown, nil
	case name == carbon.FactDir || name == carbon.SegmentsDir || name == path.Dir(carbon.FactDir):
		return settled, nil
	case dir == carbon.MetadataDir:
		return t.sightInMetadata(base), nil
	case dir == carbon.SegmentsDir:
		return t.sightOfSegmentFile(base), nil
	case top == carbon.MetadataDir || top == carbon.LockDir:
		return shown, nil
	}
	if id, ok := segmentFolderID(name); ok {
		return t.sightInSegment(id, base), nil
	}
	if id, _, _ := strings.Cut(below, "/"); carbon.IsID(id) {
		if isIndex, err := t.isIndexFolder(top); err != nil || isIndex {
			return min(t.sightOfSegment(id), shown), err
		}
	}
	return t.sightInShared(dir, base, isDir)
}

func (t *Table) sightInMetadata(name string) sight {
	switch {
	case name == "schema.write", strings.HasPrefix(name, ".tablestatus"), strings.HasPrefix(name, "tablestatus") && strings.HasSuffix(name, ".write"):
		return hidden // Files half written, and checksums of other content than we show.
	case carbon.UpdateFileStamp(name) != 0 && name != t.updateFile():
		return reachable // A query that misses its version silently returns deleted rows.
	}
	return shown
}

func (t *Table) sightOfSegmentFile(base string) sight {
	name := carbon.ParseName(base)
	switch {
	case t.named[name.Base]:
		return settled
	case name.Kind == carbon.SegmentFile:
		return min(t.sightOfSegment(name.ID), reachable)
	}
	return sightIf(name.Kind != carbon.Temporary, shown)
}

func (t *Table) sightOfSegment(id string) sight {
	e := t.byID[id]
	if isShown(e) {
		return settled
	}
	return sightIf(e != nil && t.inGrace(journal.KeyOf(e)), reachable)
}

func (t *Table) sightInSegment(id, base string) sight {
	s := t.sightOfSegment(id)
	name := carbon.ParseName(base)
	switch {
	case s == reachable && base != carbon.SegmentName(id):
		return shown // A running query may list the folder.
	case s == settled && t.hidesDelta(name):
		return reachable
	case s == settled && name.Kind == carbon.Unknown && base != carbon.SegmentName(id):
		return shown
	}
	return s
}

// hidesDelta keeps superseded deltas listed while a query may be looking for them.
func (t *Table) hidesDelta(name carbon.Name) bool {
	return name.Kind == carbon.Delta && t.isSuperseded(name) && !t.recent(time.UnixMilli(carbon.UpdateFileStamp(t.updateFile())))
}

// isSuperseded reports whether a later delta has taken over all that this one deletes.
func (t *Table) isSuperseded(delta carbon.Name) bool {
	first, _ := t.firstDeltas.get(func() (map[string]int64, error) {
		rows, err := t.deletions() // Without them, no delta is superseded.
		first := map[string]int64{}
		for _, segment := range rows {
			for _, row := range segment {
				if earlier, twice := first[row.Block]; !row.Whole && (!twice || row.First < earlier) {
					first[row.Block] = row.First
				}
			}
		}
		return first, err
	})
	return delta.Stamp != 0 && delta.Stamp < first[delta.Block]
}

// isSharedDir reports whether dir is the table's root or a partition's folder.
func isSharedDir(dir string) bool {
	if dir == "." {
		return true
	}
	for part := range strings.SplitSeq(dir, "/") {
		if !carbon.IsPartition(part) {
			return false
		}
	}
	return true
}

// sightInShared covers the folders that segments share, and those that we do not know.
func (t *Table) sightInShared(dir, base string, isDir bool) (sight, error) {
	name := carbon.ParseName(base)
	isPartition := isDir && isSharedDir(join(dir, base))
	switch {
	case isDir && isSharedDir(dir) && (name.Kind == carbon.Temporary || name.Base == "_temporary"):
		return hidden, nil
	case !isPartition && (isDir || name.Kind == carbon.Unknown):
		return shown, nil
	}
	l, err := t.readLayout()
	switch {
	case err != nil:
		return hidden, err
	case isPartition && l.live[join(dir, base)]:
		return settled, nil
	case isPartition:
		return sightIf(t.recent(l.left[join(dir, base)]), reachable), nil
	case !isSharedDir(dir) && len(l.uses[dir]) == 0:
		return shown, nil
	}
	o, err := t.ownersOf(dir)
	switch {
	case err != nil:
		return hidden, err
	case o.live[ownerKey(name)] && t.hidesDelta(name):
		return reachable, nil
	case o.live[ownerKey(name)]:
		return settled, nil
	case name.Kind == carbon.Delta:
		// A running query may list the folder to find its deltas. Alone, they add no rows.
		return sightIf(t.recent(o.left[name.Block]), shown), nil
	}
	return sightIf(t.recent(o.left[name.Base]), reachable), nil
}

// Stamp changes when a folder's listing may have changed, or a file may have left the view.
func (t *Table) Stamp(name string, isDir bool) uint64 {
	id, ok := segmentFolderID(name)
	file := carbon.ParseName(path.Base(name))
	if !ok && !isDir {
		id = file.ID
	}
	e := t.byID[id]
	if !isShown(e) || len(t.unparked) > 0 {
		return t.Version
	}
	type source struct {
		status               carbon.Status
		start                int64
		segmentFile, updates string
	}
	from := source{e.Status, e.Start, e.SegmentFile, ""}
	if isDir || file.Kind == carbon.Delta {
		from.updates = t.updateFile()
	}
	return maphash.Comparable(t.w.seed, from)
}

// ShowsFolder reports whether a folder, if it exists, is still listed.
func (t *Table) ShowsFolder(name string) bool {
	if t.Unreadable != nil {
		return false
	}
	s, err := t.sight(path.Dir(name), path.Base(name), true)
	return err == nil && s >= shown
}

// LiveSegmentAt returns the id of the live segment whose folder is at name.
func (t *Table) LiveSegmentAt(name string) (string, bool) {
	id, ok := segmentFolderID(name)
	return id, ok && name == carbon.SegmentDir(id) && isShown(t.byID[id])
}
