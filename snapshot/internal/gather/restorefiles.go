package gather

import (
	"cmp"
	"path"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/files"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
)

// findMoves lists the files that are parked, and those that come back.
func (r *restoring) findMoves(fd *finder, before versions.Table, after *files.Whole) error {
	r.ParkedFiles, r.Fetch = map[journal.Key]journal.Files{}, map[journal.Key][]string{}
	// settled has the files that must stay, and those that are parked with their segments.
	settled := make(map[string]bool, len(after.Files))
	for _, file := range after.Files {
		settled[file.Name] = true
		if key, _ := fd.ParkedBy(file.File.Path); key.Kind == journal.Undone {
			r.Fetch[key] = append(r.Fetch[key], file.Name)
		}
	}
	namesakes := map[string][]*carbon.Entry{}
	for _, e := range slices.Concat(before.Entries, before.Unlisted) {
		namesakes[e.ID] = append(namesakes[e.ID], e)
	}
	for _, e := range r.Parking {
		files, err := fd.parkableExcept(e, func(file File) bool {
			return settled[file.Path] || isOfNamesake(file.Name.Stamp, e, namesakes[e.ID])
		})
		if err != nil {
			return err
		}
		for _, name := range files.Paths {
			settled[name] = true
		}
		r.ParkedFiles[journal.KeyOf(e)] = files
	}
	later := &Files{}
	park := func(dir string, file File, owner journal.Key) {
		// Those that are parked stay so, unless they come back with their segment.
		key, isParked := fd.ParkedBy(file.Path)
		if name := table.Join(dir, file.Info.Name()); !settled[name] && !settled[table.Join(dir, file.Name.Base)] && (!isParked || key == owner) && !file.Info.IsDir() {
			file.Path, settled[name] = name, true
			later.List = append(later.List, file)
		}
	}
	for _, file := range fd.metadata.Files {
		// One that only the guard has stays there, unless it was in force on the way to the table as it is.
		if stamp := carbon.UpdateFileStamp(file.Info.Name()); stamp > carbon.UpdateFileStamp(r.Version.Updates) && (!file.Lost || stamp <= carbon.UpdateFileStamp(fd.Meta().UpdateFile())) {
			park(carbon.MetadataDir, file, journal.Key{})
		}
	}
	for _, e := range r.changedSegments() {
		if err := r.findLater(fd, e, after.Deletions[e.ID], park); err != nil {
			return err
		}
	}
	var err error
	r.Later, err = rules.Record(later)
	return err
}

// isOfNamesake tells apart the files of segments with one id, which share a folder after a lost tablestatus.
func isOfNamesake(stamp int64, e *carbon.Entry, namesakes []*carbon.Entry) bool {
	return stamp != 0 && slices.ContainsFunc(namesakes, func(o *carbon.Entry) bool {
		return o.Start < e.Start && stamp < e.Start || o.Start > e.Start && stamp >= o.Start
	})
}

// changedSegments returns the entries of the new tablestatus that may have files from undone statements.
func (r *restoring) changedSegments() []*carbon.Entry {
	inVersion := map[string]*carbon.Entry{}
	for _, e := range r.Live {
		inVersion[e.ID] = e
	}
	var entries []*carbon.Entry
	for _, e := range r.Status {
		if r.changed[e.ID] && !rules.IsPastRecall(e) {
			entries = append(entries, cmp.Or(inVersion[e.ID], e))
		}
	}
	return entries
}

func (r *restoring) findLater(fd *finder, e *carbon.Entry, deletions []carbon.Deletion, park func(string, File, journal.Key)) error {
	places, err := fd.Places(e, fd.segments)
	if places == nil && err == nil {
		places = []files.Place{files.FolderOf(e)}
	}
	for _, at := range places {
		// Nothing outside the table, or in an added segment's folder, is ours to move.
		if path.IsAbs(at.Folder) || e.Path != "" {
			continue
		}
		in, err := fd.Anywhere(at.Folder)
		if err != nil {
			return err
		}
		for _, file := range in.ByID(e.ID) {
			if (!at.Dropped || file.Name.Kind == carbon.Delta) && r.Parks(e, deletions, file.Name) {
				park(at.Folder, file, journal.KeyOf(e))
			}
		}
	}
	if rules.IsDamage(err) && !r.Has(e) {
		return nil // It is retired, and nobody can read it.
	}
	return err
}

// undoneFiles finds the single files that restores have parked.
func (sc *scanning) undoneFiles() error {
	for _, note := range sc.Meta().Parked {
		if note.Kind == journal.Undone && note.Claim == nil {
			it := sc.Meta().NewUndone(note)
			files, err := sc.ParkedFiles(it)
			if err != nil {
				return err
			}
			sc.found.Leaks = append(sc.found.Leaks, sc.keep(it, files))
		}
	}
	return nil
}
