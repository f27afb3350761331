package gather

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/files"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
)

// Leftovers are the files that no live segment and no entry of the trash has.
type Leftovers struct {
	// Leaks are garbage by the engine's own metadata; Orphans have no record at all.
	Leaks, Orphans []*Item
	// Dropped are files of dropped or overwritten partitions of live segments.
	Dropped Files
	// Spent are invisible entries whose files are all gone, but for the .segment file that a partitioned table keeps.
	Spent []*carbon.Entry
}

// Leftovers returns the garbage that the engine leaves for ever, with the leaks' countdowns.
func (s *Survey) Leftovers() (*Leftovers, error) {
	return s.timed.Get(func() (*Leftovers, error) {
		left, err := s.scan()
		if err != nil {
			return nil, err
		}
		all := *left
		err = s.spareFiles(&all)
		s.setDeadlines(all.Leaks)
		return &all, err
	})
}

// scanning is one search for leftovers.
type scanning struct {
	*Survey
	found Leftovers
	// busy are the files of claims that are under way.
	busy map[string]bool
	// strays are the files, by segment id, of ids that tablestatus lacks.
	strays map[string]*Files
}

func (s *Survey) scan() (*Leftovers, error) {
	return s.leftovers.Get(func() (*Leftovers, error) {
		sc := &scanning{Survey: s, busy: maps.Clone(s.Meta().Unmoved), strays: map[string]*Files{}}
		if s.StatusInfo == nil || s.Unreadable != nil {
			return &sc.found, nil
		}
		for _, note := range s.Journal.Notes() {
			if note.Claim != nil {
				for _, name := range note.Claim.Paths {
					sc.busy[name] = true
				}
			}
		}
		for _, step := range []func() error{
			sc.undoneFiles, sc.invisibleEntries, sc.segmentFiles, sc.updateFiles, sc.segmentFolders, sc.partitions,
			sc.failedAttempts, sc.indexFolders, sc.segmentLocks, sc.engineTrash, sc.sortStrays,
		} {
			if err := step(); err != nil {
				return nil, err
			}
		}
		return &sc.found, nil
	})
}

// keep remembers the files of an item that the search has found.
func (sc *scanning) keep(it *Item, files *Files) *Item {
	_, _ = sc.strayFiles.Get(it.Key, func() (*Files, error) { return files, nil })
	return it
}

// leak makes an item of the files that are in no claim. It returns nil if there are none.
func (sc *scanning) leak(name, reason string, files *Files, since int64, retention time.Duration) *Item {
	if files.List = slices.DeleteFunc(files.List, func(f File) bool { return sc.busy[f.Path] }); len(files.List) == 0 {
		return nil
	}
	it := sc.keep(sc.Meta().NewLeak(name, reason, files, since, retention), files)
	sc.found.Leaks = append(sc.found.Leaks, it)
	return it
}

func (sc *scanning) leakFile(file File, reason string) {
	sc.leak(file.Path, reason, &Files{List: []File{file}}, 0, 0)
}

func (sc *scanning) invisibleEntries() error {
	partitioned, err := sc.IsPartitioned()
	if err != nil {
		return err
	}
	for _, e := range sc.Entries {
		if !e.Invisible || !e.Status.Retired() && !e.Status.Loading() || !carbon.IsID(e.ID) || sc.Journal.Note(journal.KeyOf(e)).Claim != nil {
			continue
		}
		files, err := sc.FilesOf(e)
		if err != nil {
			return err
		}
		files.List = slices.DeleteFunc(files.List, func(f File) bool { return partitioned && sc.Meta().NamesFile(f.Path) })
		if len(files.List) == 0 {
			sc.found.Spent = append(sc.found.Spent, e)
		} else if it := sc.leak(carbon.SegmentName(e.ID), "files of a cleaned segment", files, 0, 0); it != nil {
			if e.Status.Loading() {
				it.Lock = carbon.SegmentLock(e.ID)
			} else if sc.Meta().LiveAncestor(e.ID) != nil {
				it.Lock = carbon.CompactionLock
			}
		}
	}
	return nil
}

func (sc *scanning) segmentFiles() error {
	in, err := sc.Listing(carbon.SegmentsDir)
	if err != nil {
		return err
	}
	for _, file := range in.Files {
		switch e := sc.Meta().ByID(file.Name.ID); {
		case file.Name.ID == "" || sc.Meta().SegmentFiles[file.Name.Base]:
		case e == nil:
			if err := sc.stray(file.Name.ID, file, true); err != nil {
				return err
			}
		case e.Status.Live() && file.Name.Kind == carbon.SegmentFile && file.Name.Stamp < carbon.ParseName(e.SegmentFile).Stamp:
			// One with a later time may be about to be committed.
			if _, ok := in.ByName(e.SegmentFile); ok {
				sc.leakFile(file, "superseded .segment file")
			}
		}
	}
	return nil
}

// updateFiles finds old versions of tableupdatestatus, and the deltas that only they name.
func (sc *scanning) updateFiles() error {
	deletions, err := sc.Deletions()
	if err != nil || deletions.BySegment == nil {
		return err
	}
	in, err := sc.Listing(carbon.MetadataDir)
	if err != nil {
		return err
	}
	for _, file := range in.Files {
		stamp := carbon.UpdateFileStamp(file.Info.Name())
		// It may be all that shows a MERGE to have run across a recall.
		isEvidence := slices.ContainsFunc(sc.Meta().Parked, func(note journal.Note) bool { return sc.Meta().Overtook(note.Park, stamp) })
		if stamp != 0 && stamp < carbon.UpdateFileStamp(sc.Meta().UpdateFile()) && !file.Info.IsDir() && !isEvidence {
			sc.leakFile(file, "superseded tableupdatestatus")
		}
	}
	for _, id := range slices.Sorted(maps.Keys(deletions.BySegment)) {
		if e := sc.Meta().ByID(id); e != nil && e.Status.Live() && e.Path == "" && carbon.IsID(id) {
			if err := sc.deltas(e, deletions.BySegment[id]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (sc *scanning) deltas(e *carbon.Entry, rows []carbon.Deletion) error {
	segments, err := sc.Listing(carbon.SegmentsDir)
	if err != nil {
		return err
	}
	places, err := sc.Places(e, segments)
	if err != nil {
		return err
	}
	if places == nil {
		places = []files.Place{files.FolderOf(e)}
	}
	for _, p := range places {
		if p.Folder[0] == '/' {
			continue
		}
		in, err := sc.Listing(p.Folder)
		if err != nil {
			return err
		}
		for _, row := range rows {
			if slices.ContainsFunc(row.Stamps, func(stamp int64) bool { return !in.Has(carbon.DeltaName(row.Block, stamp)) }) {
				continue // The old deltas are all that is left.
			}
			for _, file := range in.ByBlock(row.Block) {
				if sc.Supersedes(file.Name) {
					sc.leakFile(file, "superseded delete delta")
				}
			}
		}
	}
	return nil
}

func (sc *scanning) segmentLocks() error {
	in, err := sc.lockFiles()
	if in == nil {
		return err
	}
	for _, file := range in.Files {
		info := file.Info
		name, isLock := strings.CutSuffix(info.Name(), ".lock")
		id, isSegment := carbon.SegmentID(name)
		if !isLock || !isSegment || info.IsDir() || !rules.IsPastRecall(sc.Meta().ByID(id)) {
			continue
		}
		// A young one is not garbage yet, and every reaped segment leaves one.
		if sc.Now.Sub(info.ModTime()) < rules.LockRetention {
			continue
		}
		if it := sc.leak(table.Join(carbon.LockDir, info.Name()), "lock file of a gone segment", &Files{List: []File{file}}, info.ModTime().UnixMilli(), rules.LockRetention); it != nil {
			it.Lock = info.Name()
		}
	}
	return err
}

func (sc *scanning) engineTrash() error {
	infos, err := sc.Infos(carbon.TrashDir)
	for _, info := range infos {
		stamp, err := strconv.ParseInt(info.Name(), 10, 64)
		if err != nil || stamp <= 0 || !info.IsDir() {
			continue
		}
		dir := table.Join(carbon.TrashDir, info.Name())
		files, err := sc.FilesBelow(dir)
		if err != nil {
			return err
		}
		files.List = slices.DeleteFunc(files.List, func(f File) bool { return f.Name.Kind == carbon.Unknown || sc.IsAdded(f.Path) })
		// A name in seconds, or a folder that someone made, must not look older than it is.
		if stamp < carbon.Earliest {
			stamp = 0
		}
		sc.leak(dir, "the engine's own trash", files, stamp, max(rules.EngineTrashRetention, sc.Warehouse().EngineTrash))
	}
	return err
}
