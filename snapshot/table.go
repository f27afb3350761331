package snapshot

import (
	"fmt"
	"io/fs"
	"path"
	"strings"
	"sync"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Table is one version of a table's metadata. It is immutable.
type Table struct {
	// Dir is the table's folder, and Name is that relative to the store.
	Dir, Name string
	// Version differs between any two versions that one Warehouse has read.
	Version uint64
	// Unreadable is set if we cannot tell which segments are live.
	Unreadable error

	// Entries are those of tablestatus, and StatusInfo is nil if there is none yet.
	Entries    []*carbon.Entry
	StatusInfo fs.FileInfo
	Journal    *journal.Journal
	// Staged names the staged files in journal.Dir.
	Staged []string

	w *Warehouse
	// flaw is damage that stops all change, though perhaps not reading.
	flaw error

	status, statusName string
	journalSum         uint64
	metadata           uint64
	missingSince       time.Time

	replacing, hasJournal, hasUpdates bool

	// modern is set if the engine records segment files or sizes.
	modern bool
	// hasRetired and hasLoading are set if some visible entry is so.
	hasRetired, hasLoading bool

	byID map[string]*carbon.Entry
	// liveByLoad has the live entries by the integer part of their ids.
	liveByLoad map[int64][]*carbon.Entry
	// unmarked has the true form of each entry that we have disguised.
	unmarked map[*carbon.Entry]*carbon.Entry
	// named has the .segment files of live entries.
	named map[string]bool
	// added has the folders of added segments that lie in the table: true if live.
	added map[string]bool
	// parked are the parked segments, and unparked those of their files that may not have moved yet.
	parked   []journal.Note
	unparked map[string]bool
	// left has the time at which each segment stopped being live, if after the Warehouse started.
	left map[journal.Key]time.Time

	*derived
}

// derived is what a Table works out from other files, when first asked.
type derived struct {
	segmentFiles lazy[*listing]
	updates      lazy[map[string][]carbon.Deletion]
	firstDeltas  lazy[map[string]int64]
	layout       lazy[*layout]
	statusText   lazy[[]byte]
	historyText  lazy[[]byte]
	owners       lazyMap[*owners]
	indexFolders sync.Map
}

func (t *Table) index(prev *Table) {
	t.byID = make(map[string]*carbon.Entry, len(t.Entries))
	t.unmarked, t.named, t.added = map[*carbon.Entry]*carbon.Entry{}, map[string]bool{}, map[string]bool{}
	t.unparked, t.left, t.liveByLoad = map[string]bool{}, map[journal.Key]time.Time{}, map[int64][]*carbon.Entry{}
	for _, e := range t.Entries {
		if err := t.checkEntry(e); err != nil && t.flaw == nil {
			t.flaw = t.errorf("%s %w", carbon.StatusFile, err)
		}
		if t.byID[e.ID] == nil || isShown(e) {
			t.byID[e.ID] = e
		}
		if isShown(e) {
			t.named[e.SegmentFile] = true
			t.liveByLoad[carbon.LoadNumber(e.ID)] = append(t.liveByLoad[carbon.LoadNumber(e.ID)], e)
		}
		t.hasRetired = t.hasRetired || e.Status.Retired() && !e.Invisible
		t.hasLoading = t.hasLoading || e.Status.Loading() && !e.Invisible
		t.modern = t.modern || e.SegmentFile != "" || e.Size != 0
		if dir, inside := t.addedAt(e); inside {
			t.added[dir] = t.added[dir] || isShown(e)
		}
		note := t.Journal.Note(journal.KeyOf(e))
		if note.Mark != nil && e.Status.Retired() && (e.RetiredAt == note.Mark.Until || e.RetiredAt == 0) {
			before, _ := carbon.ParseEntry(note.Mark.Entry) // The journal has checked it.
			t.unmarked[e] = e.Unmarked(before)
		}
		if e.Status.Retired() && e.End != 0 {
			t.noteDeparture(prev, note.Key, t.retiredSince(e))
		}
	}
	for _, note := range t.Journal.Notes() {
		if note.Park == nil || t.Entry(note.Key) != nil {
			continue
		}
		t.parked = append(t.parked, note)
		t.noteDeparture(prev, note.Key, note.Park.At)
		for _, name := range note.Park.Paths {
			if _, reusable := note.Park.Versions[name]; !note.Park.Moved && !reusable {
				t.unparked[name] = true
			}
		}
	}
}

func (t *Table) checkEntry(e *carbon.Entry) error {
	switch {
	case !carbon.IsID(e.ID):
		return fmt.Errorf("has the id %q, which is not a segment id; correct that entry", e.ID)
	case t.byID[e.ID] != nil:
		return fmt.Errorf("has two entries with the id %s; remove the one that does not match the segment's files", e.ID)
	case !e.Status.Known():
		return fmt.Errorf("gives segment %s the unfamiliar status %q; correct it, or upgrade carbonfs", e.ID, e.Status)
	case e.SegmentFile != "" && !carbon.IsBaseName(e.SegmentFile):
		return fmt.Errorf("gives segment %s the segmentFile %q, which is not a plain file name; correct it", e.ID, e.SegmentFile)
	case e.Status.Live() && e.HasMergedKey && e.MergedInto == "":
		return fmt.Errorf("gives live segment %s an empty mergedLoadName, so engines read it wrongly; remove that key", e.ID)
	case e.Status.Live() && e.HasMergedKey:
		return fmt.Errorf("says that segment %s is live and also merged into %s, so engines read it wrongly; set it back to Compacted, then recall it", e.ID, e.MergedInto)
	}
	return nil
}

// isShown leaves an unfamiliar status for the engine to judge.
func isShown(e *carbon.Entry) bool { return e != nil && (e.Status.Live() || !e.Status.Known()) }

// Flaw returns the damage to tablestatus or the journal that stops all change, or nil.
func (t *Table) Flaw() error { return t.flaw }

// Entry returns the entry of tablestatus with this key, or nil.
func (t *Table) Entry(key journal.Key) *carbon.Entry {
	if e := t.byID[key.ID]; e != nil && journal.KeyOf(e) == key {
		return e
	}
	return nil
}

// ByID returns the entry of tablestatus with this id, or nil.
func (t *Table) ByID(id string) *carbon.Entry { return t.byID[id] }

// Unmarked returns an entry with its true status and deletion time.
func (t *Table) Unmarked(e *carbon.Entry) *carbon.Entry {
	if truth := t.unmarked[e]; truth != nil {
		return truth
	}
	return e
}

// retiredSince is no earlier than the moment at which e was retired.
func (t *Table) retiredSince(e *carbon.Entry) time.Time {
	if at := t.Unmarked(e).RetiredAt; at != 0 {
		return time.UnixMilli(at)
	}
	if seen := t.Journal.Note(journal.KeyOf(e)).Seen; !seen.IsZero() && seen.Before(t.StatusInfo.ModTime()) {
		return seen
	}
	return t.StatusInfo.ModTime()
}

func (t *Table) noteDeparture(prev *Table, key journal.Key, at time.Time) {
	if t.w.ReaderGrace == 0 {
		return
	}
	if prev != nil && prev.Unreadable == nil {
		switch e := prev.Entry(key); {
		case isShown(e):
			at = t.w.Now()
		case e != nil && e.Status.Retired(), prev.Journal.Note(key).Park != nil:
			at = prev.left[key]
		}
	}
	if !at.Before(t.w.started) {
		t.left[key] = at
	}
}

// inGrace reports whether queries may still be reading a retired segment.
func (t *Table) inGrace(key journal.Key) bool { return t.recent(t.left[key]) }

func (t *Table) recent(at time.Time) bool {
	return !at.Before(t.w.started) && t.w.Now().Before(at.Add(t.w.ReaderGrace))
}

// addedAt returns the folder of an added segment, if it is in the table or is
// the same folder of the table that this one was copied from.
func (t *Table) addedAt(e *carbon.Entry) (string, bool) {
	if e.Path == "" {
		return "", false
	}
	name, _ := t.w.locate(e.Path)
	if dir, inside := store.Within(t.Dir, name); inside {
		return dir, true
	}
	own := "/" + path.Base(t.Dir) + "/"
	if i := strings.LastIndex(name, own+carbon.FactDir+"/"); i >= 0 {
		return name[i+len(own):], true
	}
	return "", false
}

// isAdded reports whether a file lies in the folder of an added segment, where nothing is ours to touch.
func (t *Table) isAdded(name string) bool {
	_, ok := t.added[path.Dir(name)]
	return ok
}

// locate returns the path in a location, and whether it is on the store's file system.
func (w *Warehouse) locate(location string) (name string, here bool) {
	scheme, rest, ok := strings.Cut(location, ":/")
	if !ok || strings.Contains(scheme, "/") {
		return path.Clean("/" + location), true
	}
	host := ""
	if withHost, ok := strings.CutPrefix(rest, "/"); ok {
		host, rest, _ = strings.Cut(withHost, "/")
	}
	name = path.Clean("/" + rest)
	url := w.Store.URL(name)
	if strings.EqualFold(scheme, "file") {
		return name, url == name
	}
	return name, url == scheme+"://"+host+name || host == "" && strings.HasPrefix(url, scheme+":")
}

// Path makes a name absolute that is relative to the table.
func (t *Table) Path(name string) string {
	switch {
	case path.IsAbs(name):
		return name
	case name == ".":
		return t.Dir
	}
	return strings.TrimSuffix(t.Dir, "/") + "/" + name
}

// list takes a missing folder for an empty one.
func (t *Table) list(dir string) ([]fs.FileInfo, error) {
	infos, err := t.w.Store.List(t.Path(dir))
	if store.IsMissing(err) {
		return nil, nil
	}
	return infos, err
}

func (t *Table) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", t.Name, fmt.Errorf(format, args...))
}

// Unchanged fails if tablestatus no longer has the content that was read.
func (t *Table) Unchanged() error {
	data, _, err := t.w.Store.ReadFile(t.Path(carbon.StatusFile), carbon.MaxStatusBytes)
	if err == nil && string(data) != t.status {
		err = fmt.Errorf("%s changed while we held its lock; check that the engines lock where the table's policy says", carbon.StatusFile)
	}
	return err
}

// History reads tablestatus.history. The FileInfo is nil if there is none.
func (t *Table) History() ([]*carbon.Entry, fs.FileInfo, error) {
	data, info, err := t.w.Store.ReadFile(t.Path(carbon.HistoryFile), carbon.MaxStatusBytes)
	if store.IsMissing(err) {
		return nil, nil, nil
	}
	if err != nil || len(data) == 0 {
		return nil, info, err
	}
	entries, err := carbon.ParseStatus(string(data))
	if err != nil {
		return nil, nil, fmt.Errorf("%w; correct it, or move it aside", &damage{carbon.HistoryFile, err})
	}
	return entries, info, nil
}

// updateFile names the current tableupdatestatus, or is empty.
func (t *Table) updateFile() string {
	if len(t.Entries) == 0 || carbon.UpdateFileStamp(t.Entries[0].UpdateFile) == 0 {
		return ""
	}
	return t.Entries[0].UpdateFile
}

// deletions returns the rows of the current tableupdatestatus, by segment id.
func (t *Table) deletions() (map[string][]carbon.Deletion, error) {
	return t.updates.get(func() (map[string][]carbon.Deletion, error) {
		if t.updateFile() == "" {
			return nil, nil
		}
		name := path.Join(carbon.MetadataDir, t.updateFile())
		data, _, err := t.w.Store.ReadFile(t.Path(name), carbon.MaxStatusBytes)
		switch {
		case store.IsMissing(err) && !t.hasUpdates:
			return nil, nil // DROP PARTITION in 2.0.1 names a file that it never writes.
		case store.IsMissing(err):
			return nil, &damage{name, errMissing}
		case err != nil:
			return nil, err
		}
		rows, err := carbon.ParseUpdates(string(data))
		if err != nil {
			return nil, &damage{name, err}
		}
		return rows, nil
	})
}
