package snapshot

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// The engines' own periods for the same garbage.
const (
	lockRetention        = 48 * time.Hour
	engineTrashRetention = 7 * journal.Day
	orphanRetention      = 3 * journal.Day
)

// leftovers are the files that no live segment and no entry of the trash has.
type leftovers struct {
	// leaks are garbage by the engine's own metadata; orphans have no record at all.
	leaks, orphans []*Item
	// dropped are files of dropped or overwritten partitions of live segments.
	dropped Files
	// spent are invisible entries whose files are all gone.
	spent []*carbon.Entry
}

// Leaks returns the garbage that the engine leaves for ever, with its countdowns.
// spent are the invisible entries that have no files left.
func (s *Survey) Leaks() (leaks []*Item, spent []*carbon.Entry, err error) {
	left, err := s.findLeftovers()
	if err != nil {
		return nil, nil, err
	}
	return left.leaks, left.spent, nil
}

// scan is one search for leftovers.
type scan struct {
	*Survey
	leftovers
	// busy are the files of claims that are under way.
	busy map[string]bool
	// strays are the files, by segment id, of ids that tablestatus lacks.
	strays map[string]*Files
}

func (s *Survey) findLeftovers() (*leftovers, error) {
	return s.leftovers.get(func() (*leftovers, error) {
		sc := &scan{Survey: s, busy: maps.Clone(s.unparked), strays: map[string]*Files{}}
		if s.StatusInfo == nil || s.Unreadable != nil {
			return &sc.leftovers, nil
		}
		for _, note := range s.Journal.Notes() {
			if note.Claim != nil {
				for _, name := range note.Claim.Paths {
					sc.busy[name] = true
				}
			}
		}
		for _, step := range []func() error{
			sc.invisibleEntries, sc.segmentFiles, sc.updateFiles, sc.segmentFolders, sc.partitions,
			sc.indexFolders, sc.lockFiles, sc.engineTrash, sc.sortStrays,
		} {
			if err := step(); err != nil {
				return nil, err
			}
		}
		return &sc.leftovers, nil
	})
}

// item keys files by their last change, so that a new change starts a new countdown.
func (sc *scan) item(kind journal.Kind, name, reason string, files *Files) *Item {
	it := &Item{Key: journal.Key{Kind: kind, ID: name, Start: files.newest()}, Name: name, Reason: reason}
	it.files.value, it.files.done = files, true
	return it
}

// leak starts the countdown of files that are in no claim. It returns nil if there are none.
func (sc *scan) leak(name, reason string, files *Files, since int64, retention time.Duration) *Item {
	if files.List = slices.DeleteFunc(files.List, func(f File) bool { return sc.busy[f.Path] }); len(files.List) == 0 {
		return nil
	}
	it := sc.item(journal.Leak, name, reason, files)
	sc.startCountdown(it, since, max(retention, sc.Settings.Retention))
	it.Deadline = later(it.Agreed, sc.w.notBefore(sc.Settings))
	it.Waiting = !sc.Now.Before(it.Deadline) && sc.isOpen(it, sc.w.openFiles(sc.Dir))
	sc.leaks = append(sc.leaks, it)
	return it
}

func (sc *scan) leakFile(file File, reason string) {
	sc.leak(file.Path, reason, &Files{List: []File{file}}, 0, 0)
}

func (sc *scan) invisibleEntries() error {
	for _, e := range sc.Entries {
		if !e.Invisible || !e.Status.Retired() && !e.Status.Loading() || !carbon.IsID(e.ID) || sc.Journal.Note(journal.KeyOf(e)).Claim != nil {
			continue
		}
		files, err := sc.filesOf(e)
		if err != nil {
			return err
		}
		if len(files.List) == 0 {
			sc.spent = append(sc.spent, e)
		} else if it := sc.leak(carbon.SegmentName(e.ID), "files of a cleaned segment", files, 0, 0); it != nil {
			if e.Status.Loading() {
				it.Lock = carbon.SegmentLock(e.ID)
			} else if sc.liveAncestor(e.ID) != nil {
				it.Lock = carbon.CompactionLock
			}
		}
	}
	return nil
}

func (sc *scan) stray(id string, file File, aside bool) error {
	if sc.busy[file.Path] || sc.isAdded(file.Path) {
		return nil
	}
	found := &Files{List: []File{file}}
	if file.Info.IsDir() {
		var err error
		if found, err = sc.filesBelow(file.Path); err != nil {
			return err
		}
	}
	if sc.strays[id] == nil {
		sc.strays[id] = &Files{}
	}
	sc.strays[id].add(found, aside)
	return nil
}

func (sc *scan) segmentFiles() error {
	in, err := sc.listing(carbon.SegmentsDir)
	if err != nil {
		return err
	}
	for _, file := range in.files {
		switch e := sc.byID[file.name.ID]; {
		case file.name.ID == "" || sc.named[file.name.Base]:
		case e == nil:
			if err := sc.stray(file.name.ID, file, true); err != nil {
				return err
			}
		case e.Status.Live() && file.name.Kind == carbon.SegmentFile && file.name.Stamp < carbon.ParseName(e.SegmentFile).Stamp:
			// One with a later time may be about to be committed.
			if _, ok := in.byName[e.SegmentFile]; ok {
				sc.leakFile(file, "superseded .segment file")
			}
		}
	}
	return nil
}

// updateFiles finds old versions of tableupdatestatus, and the deltas that only they name.
func (sc *scan) updateFiles() error {
	deletions, err := sc.deletions()
	if err != nil || deletions == nil {
		return err
	}
	in, err := sc.listing(carbon.MetadataDir)
	if err != nil {
		return err
	}
	for _, file := range in.files {
		if stamp := carbon.UpdateFileStamp(file.Info.Name()); stamp != 0 && stamp < carbon.UpdateFileStamp(sc.updateFile()) && !file.Info.IsDir() {
			sc.leakFile(file, "superseded tableupdatestatus")
		}
	}
	for _, id := range slices.Sorted(maps.Keys(deletions)) {
		if e := sc.byID[id]; e != nil && e.Status.Live() && e.Path == "" && carbon.IsID(id) {
			if err := sc.deltas(e, deletions[id]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (sc *scan) deltas(e *carbon.Entry, rows []carbon.Deletion) error {
	segments, err := sc.listing(carbon.SegmentsDir)
	if err != nil {
		return err
	}
	places, err := sc.places(e, segments)
	if err != nil {
		return err
	}
	if places == nil {
		places = []place{folderOf(e)}
	}
	for _, p := range places {
		if p.dir[0] == '/' {
			continue
		}
		in, err := sc.listing(p.dir)
		if err != nil {
			return err
		}
		for _, row := range rows {
			if slices.ContainsFunc(row.Stamps, func(stamp int64) bool { return in.byName[carbon.DeltaName(row.Block, stamp)].Info == nil }) {
				continue // The old deltas are all that is left.
			}
			for _, file := range in.byBlock[row.Block] {
				if sc.isSuperseded(file.name) {
					sc.leakFile(file, "superseded delete delta")
				}
			}
		}
	}
	return nil
}

func (sc *scan) segmentFolders() error {
	infos, err := sc.list(carbon.FactDir)
	for _, info := range infos {
		id, ok := carbon.SegmentID(info.Name())
		if !ok || !info.IsDir() || sc.byID[id] != nil {
			continue
		}
		in, err := sc.listing(carbon.SegmentDir(id))
		if err != nil {
			return err
		}
		for _, file := range in.files {
			if file.name.Kind != carbon.Unknown {
				if err := sc.stray(id, file, false); err != nil {
					return err
				}
			}
		}
		if sc.strays[id] != nil {
			sc.strays[id].dirs = append(sc.strays[id].dirs, carbon.SegmentDir(id))
		}
	}
	return err
}

func (sc *scan) partitions() error {
	dirs, err := sc.sharedFolders()
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		in, _ := sc.listing(dir) // sharedFolders has read it.
		if len(in.byBase) == 0 {
			continue
		}
		o, err := sc.ownersOf(dir)
		if err != nil {
			return err
		}
		for _, file := range in.files {
			_, recorded := o.left[ownerKey(file.name)]
			switch e := sc.byID[file.name.ID]; {
			case file.name.ID == "" || o.live[ownerKey(file.name)]:
			case recorded && isShown(e):
				sc.dropped.List = append(sc.dropped.List, file)
			case e == nil && !recorded && o.flaw == nil:
				if err := sc.stray(file.name.ID, file, false); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (sc *scan) indexFolders() error {
	dirs, err := sc.indexFolderNames()
	for _, dir := range dirs {
		in, err := sc.listing(dir)
		if err != nil {
			return err
		}
		for _, file := range in.files {
			if id := file.Info.Name(); carbon.IsID(id) && sc.byID[id] == nil && file.Info.IsDir() {
				if err := sc.stray(id, file, true); err != nil {
					return err
				}
			}
		}
	}
	return err
}

func (sc *scan) lockFiles() error {
	if sc.Site.Path != "" || sc.Site.ZooKeeper != "" {
		return nil
	}
	infos, err := sc.list(carbon.LockDir)
	for _, info := range infos {
		name, isLock := strings.CutSuffix(info.Name(), ".lock")
		id, isSegment := carbon.SegmentID(name)
		if e := sc.byID[id]; !isLock || !isSegment || info.IsDir() || e != nil && (!e.Invisible || e.Status.Live()) {
			continue
		}
		// A young one is not garbage yet, and every reaped segment leaves one.
		if sc.Now.Sub(info.ModTime()) < lockRetention {
			continue
		}
		if it := sc.leak(join(carbon.LockDir, info.Name()), "lock file of a gone segment", &Files{List: []File{fileIn(carbon.LockDir, info)}}, info.ModTime().UnixMilli(), lockRetention); it != nil {
			it.Lock = info.Name()
		}
	}
	return err
}

func (sc *scan) engineTrash() error {
	infos, err := sc.list(carbon.TrashDir)
	for _, info := range infos {
		stamp, err := strconv.ParseInt(info.Name(), 10, 64)
		if err != nil || stamp <= 0 || !info.IsDir() {
			continue
		}
		dir := join(carbon.TrashDir, info.Name())
		files, err := sc.filesBelow(dir)
		if err != nil {
			return err
		}
		files.List = slices.DeleteFunc(files.List, func(f File) bool { return f.name.Kind == carbon.Unknown || sc.isAdded(f.Path) })
		// A name in seconds, or a folder that someone made, must not look older than it is.
		if stamp < carbon.Earliest {
			stamp = 0
		}
		sc.leak(dir, "the engine's own trash", files, stamp, max(engineTrashRetention, sc.w.EngineTrash))
	}
	return err
}

// sortStrays tells the files of entries in the history from those with no record.
func (sc *scan) sortStrays() error {
	if len(sc.strays) == 0 {
		return nil
	}
	history, _, err := sc.History()
	if err != nil {
		return err
	}
	recorded := map[string]*carbon.Entry{}
	for _, e := range history {
		if !e.Status.Live() && e.Status.Known() {
			recorded[e.ID] = e
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(sc.strays), carbon.CompareIDs) {
		files, e := sc.strays[id], recorded[id]
		if len(files.List) == 0 {
			continue
		}
		if e != nil && !slices.ContainsFunc(files.List, func(f File) bool { return !writtenBy(e, f) }) {
			if it := sc.leak(carbon.SegmentName(id), "files of a cleaned segment", files, 0, 0); it != nil && carbon.IsMergedID(id) {
				it.Lock = carbon.CompactionLock
			}
			continue
		}
		it := sc.item(journal.Orphan, id, "no entry records it", files)
		it.Lock = carbon.CompactionLock // A running compaction has no entry either.
		sc.orphans = append(sc.orphans, it)
	}
	return nil
}

// writtenBy reports whether a file with an entry's id is of that entry, and not
// of an earlier or a later segment with the same id. Only merged ids come again.
func writtenBy(e *carbon.Entry, f File) bool {
	stamp := f.name.Stamp
	return stamp == 0 || f.name.Base == e.SegmentFile ||
		stamp >= e.Start && (!carbon.IsMergedID(e.ID) || stamp <= max(e.Start, e.End, e.ChangedAt, e.RetiredAt))
}
