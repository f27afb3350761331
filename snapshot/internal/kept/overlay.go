package kept

import (
	"io/fs"
	"path"
	"slices"
	"syscall"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Overlay is a read-only store in which some tables have all that they lost:
// their files, and in tablestatus and the journal their cleaned segments. What
// the store itself has always comes first. So all that reads a table can judge
// what the guard keeps, without knowing of it.
type Overlay struct {
	store.Store
	// lost has, by folder and name, where the guard keeps a file or a folder on the way to one.
	lost map[string]map[string]string
	// entries has the lost entries of each table's folder.
	entries map[string][]journal.LostEntry
	// missed has the time at which each lost file was found gone.
	missed map[string]time.Time
}

// NewOverlay lays the losses of each table over the folder that is its key.
func NewOverlay(st store.Store, tables map[string]*Table) *Overlay {
	o := &Overlay{Store: st, lost: map[string]map[string]string{}, entries: map[string][]journal.LostEntry{}, missed: map[string]time.Time{}}
	for dir, t := range tables {
		for _, loss := range t.Losses {
			from := t.CopyOf(loss)
			for _, file := range loss.Files {
				o.missed[path.Join(dir, file.Path)] = loss.At
				for name := file.Path; name != "."; name = path.Dir(name) {
					o.add(path.Join(dir, name), path.Join(from, name))
				}
			}
		}
		o.entries[dir] = t.Entries
	}
	return o
}

func (o *Overlay) add(name, kept string) {
	dir, base := path.Dir(name), path.Base(name)
	if o.lost[dir] == nil {
		o.lost[dir] = map[string]string{}
	}
	o.lost[dir][base] = kept
}

// fallBack tries a name in the store, and then in the guard.
func fallBack[T any](o *Overlay, name string, do func(string) (T, error)) (T, error) {
	result, err := do(name)
	if kept := o.lost[path.Dir(name)][path.Base(name)]; kept != "" && store.IsMissing(err) {
		return do(kept)
	}
	return result, err
}

// Locate returns the name under which the store itself has a file or folder of the overlay.
func (o *Overlay) Locate(name string) (string, error) {
	if !o.Keeps(name) {
		return name, nil
	}
	return fallBack(o, name, func(name string) (string, error) {
		_, err := o.Store.Stat(name)
		return name, err
	})
}

// Keeps reports whether the guard has a file as a lost one.
func (o *Overlay) Keeps(name string) bool { return o.lost[path.Dir(name)][path.Base(name)] != "" }

// Missed returns when a lost file was found gone, and the zero time for any other.
func (o *Overlay) Missed(name string) time.Time { return o.missed[name] }

// Rewrites reports whether ReadFile may give a content that no file has.
func (o *Overlay) Rewrites(name string) bool {
	lost, rel := o.entriesFor(name)
	if stamp := carbon.UpdateFileStamp(path.Base(rel)); stamp != 0 && path.Dir(rel) == carbon.MetadataDir {
		return slices.ContainsFunc(lost, func(l journal.LostEntry) bool { return len(l.Deletions) > 0 && stamp > l.DeletedAt })
	}
	return len(lost) > 0 && (rel == carbon.StatusFile || rel == carbon.HistoryFile || rel == journal.Path)
}

// entriesFor takes a name for that of a file in a table's Metadata or journal.Dir.
func (o *Overlay) entriesFor(name string) (lost []journal.LostEntry, rel string) {
	table := path.Dir(path.Dir(name))
	rel, _ = store.Within(table, name)
	return o.entries[table], rel
}

// Stat implements store.Store. A file that it rewrites keeps its own size.
func (o *Overlay) Stat(name string) (fs.FileInfo, error) { return fallBack(o, name, o.Store.Stat) }

// Readlink implements store.Store.
func (o *Overlay) Readlink(name string) (string, error) { return fallBack(o, name, o.Store.Readlink) }

// Open implements store.Store. It rewrites nothing.
func (o *Overlay) Open(name string) (store.File, error) { return fallBack(o, name, o.Store.Open) }

// List implements store.Store.
func (o *Overlay) List(dir string) ([]fs.FileInfo, error) {
	infos, err := o.Store.List(dir)
	if o.lost[dir] == nil || err != nil && !store.IsMissing(err) {
		return infos, err
	}
	has, copies := map[string]bool{}, map[string]bool{}
	for _, info := range infos {
		has[info.Name()] = true
	}
	for name, kept := range o.lost[dir] {
		if !has[name] {
			copies[path.Dir(kept)] = true
		}
	}
	for from := range copies {
		kept, err := o.Store.List(from)
		if err != nil && !store.IsMissing(err) {
			return nil, err
		}
		for _, info := range kept {
			if !has[info.Name()] && o.lost[dir][info.Name()] == path.Join(from, info.Name()) {
				infos = append(infos, info)
			}
		}
	}
	return infos, nil
}

// ReadFile implements store.Store.
func (o *Overlay) ReadFile(name string, limit int64) (data []byte, info fs.FileInfo, err error) {
	data, err = fallBack(o, name, func(name string) (data []byte, err error) {
		data, info, err = o.Store.ReadFile(name, limit)
		return data, err
	})
	switch lost, rel := o.entriesFor(name); {
	case !o.Rewrites(name):
	case rel == journal.Path && (err == nil || store.IsMissing(err)):
		return o.withNotes(path.Dir(path.Dir(name)), data, info, lost)
	case err != nil:
	case rel == carbon.StatusFile:
		data = withEntries(data, lost)
	case rel == carbon.HistoryFile:
		data = withoutEntries(data, lost)
	default:
		data = journal.WithDeletions(data, carbon.UpdateFileStamp(path.Base(rel)), lost)
	}
	return data, info, err
}

// withEntries leaves a damaged tablestatus for its reader to report.
func withEntries(data []byte, lost []journal.LostEntry) []byte {
	entries, err := carbon.ParseStatus(string(data))
	if err != nil || len(entries) == 0 {
		return data
	}
	at := make(map[string]int, len(entries))
	for i, e := range entries {
		at[e.ID] = i
	}
	for _, l := range lost {
		e, _ := carbon.ParseEntry(l.Entry) // The record has checked it.
		if i, taken := at[e.ID]; !taken {
			at[e.ID], entries = len(entries), append(entries, e)
		} else if stays := entries[i]; stays.Start == e.Start && stays.Status.Retired() {
			// Engines go on writing to an entry that they must keep, such as the first.
			entries[i] = stays.Unclaimed()
		}
	}
	return carbon.FormatStatus(entries)
}

func withoutEntries(data []byte, lost []journal.LostEntry) []byte {
	entries, err := carbon.ParseStatus(string(data))
	if err != nil {
		return data
	}
	return carbon.FormatStatus(journal.WithoutLost(entries, lost))
}

func (o *Overlay) withNotes(table string, data []byte, info fs.FileInfo, lost []journal.LostEntry) ([]byte, fs.FileInfo, error) {
	status, statusInfo, err := o.Store.ReadFile(path.Join(table, carbon.StatusFile), carbon.MaxStatusBytes)
	if store.IsMissing(err) {
		status, statusInfo, err = o.ReadFile(path.Join(table, carbon.StatusFile), carbon.MaxStatusBytes)
	}
	if err != nil {
		return nil, nil, err
	}
	j := &journal.Journal{}
	if info == nil {
		info = statusInfo
	} else {
		infos, err := o.List(path.Join(table, journal.Dir))
		if err != nil {
			return nil, nil, err
		}
		staged := func(name string) bool {
			return slices.ContainsFunc(infos, func(info fs.FileInfo) bool { return info.Name() == name })
		}
		if j, err = journal.Parse(data, staged); err != nil {
			return data, info, nil // Its reader reports that.
		}
	}
	// A segment that is back in tablestatus has its own note again.
	entries, _ := carbon.ParseStatus(string(status)) // As above.
	back := map[journal.Key]bool{}
	for _, e := range entries {
		back[journal.KeyOf(e)] = !e.Invisible
	}
	var notes []journal.Note
	for _, l := range lost {
		if !back[l.Key] {
			notes = append(notes, l.Note)
		}
	}
	return j.With(journal.Record{Notes: notes}, 0).Compacted(), info, nil
}

func readOnly(name string) error { return &fs.PathError{Op: "change", Path: name, Err: syscall.EROFS} }

// Create implements store.Store.
func (o *Overlay) Create(name string, _ []byte, _ fs.FileInfo) error { return readOnly(name) }

// Append implements store.Store.
func (o *Overlay) Append(name string, _ []byte) error { return readOnly(name) }

// Mkdir implements store.Store.
func (o *Overlay) Mkdir(name string, _ fs.FileInfo) error { return readOnly(name) }

// Replace implements store.Store.
func (o *Overlay) Replace(from, _ string) error { return readOnly(from) }

// Move implements store.Store.
func (o *Overlay) Move(from, _ string) error { return readOnly(from) }

// Remove implements store.Store.
func (o *Overlay) Remove(name string) error { return readOnly(name) }

// RemoveDir implements store.Store.
func (o *Overlay) RemoveDir(name string) error { return readOnly(name) }

// TryLock implements store.Store.
func (o *Overlay) TryLock(name string, _ fs.FileInfo) (store.Lock, error) { return nil, readOnly(name) }
