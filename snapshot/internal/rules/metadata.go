package rules

import (
	"fmt"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Metadata is one version of tablestatus with its journal, indexed. It is immutable.
type Metadata struct {
	Entries []*carbon.Entry
	Journal *journal.Journal
	// Flaw is set if an entry makes no sense. That stops all change.
	Flaw error
	// Parked are the parked segments, and Unmoved those of their files that may not have moved yet.
	Parked  []journal.Note
	Unmoved map[string]bool
	// SegmentFiles has the .segment files of live entries.
	SegmentFiles map[string]bool
	// HasRetired and HasLoading are set if some visible entry is so.
	HasRetired, HasLoading bool

	// modern is set if the engine records segment files or sizes.
	modern bool
	byID   map[string]*carbon.Entry
	// liveByLoad has the live entries by the integer part of their ids.
	liveByLoad map[int64][]*carbon.Entry
	// unmarked has the true form of each entry that a hold or the shield has marked.
	unmarked map[*carbon.Entry]*carbon.Entry
	// claimedSources has, by merged id, a source that is past recall.
	claimedSources map[string]string
	// lost has the keys of the entries that only the guard has.
	lost map[journal.Key]bool
}

// NewMetadata indexes the entries of a tablestatus.
func NewMetadata(entries []*carbon.Entry, j *journal.Journal) *Metadata {
	m := &Metadata{
		Entries: entries, Journal: j, Unmoved: map[string]bool{}, SegmentFiles: map[string]bool{},
		byID: make(map[string]*carbon.Entry, len(entries)), liveByLoad: map[int64][]*carbon.Entry{},
		unmarked: map[*carbon.Entry]*carbon.Entry{}, claimedSources: map[string]string{},
	}
	for _, e := range entries {
		m.add(e)
	}
	for _, note := range j.Notes() {
		if note.Park == nil || m.Entry(note.Key) != nil {
			continue
		}
		m.Parked = append(m.Parked, note)
		for _, name := range note.Park.Paths {
			if _, reusable := note.Park.Versions[name]; !note.Park.Moved && !reusable {
				m.Unmoved[name] = true
			}
		}
	}
	return m
}

func (m *Metadata) add(e *carbon.Entry) {
	if err := m.checkEntry(e); err != nil && m.Flaw == nil {
		m.Flaw = fmt.Errorf("%s %w", carbon.StatusFile, err)
	}
	if m.byID[e.ID] == nil || IsShown(e) {
		m.byID[e.ID] = e
	}
	if IsShown(e) {
		m.SegmentFiles[e.SegmentFile] = true
		m.liveByLoad[carbon.LoadNumber(e.ID)] = append(m.liveByLoad[carbon.LoadNumber(e.ID)], e)
	}
	if e.Invisible && e.MergedInto != "" {
		m.claimedSources[e.MergedInto] = e.ID
	}
	m.HasRetired = m.HasRetired || e.Status.Retired() && !e.Invisible
	m.HasLoading = m.HasLoading || e.Status.Loading() && !e.Invisible
	m.modern = m.modern || e.SegmentFile != "" || e.Size != 0
	if mark := m.Journal.Note(journal.KeyOf(e)).Mark; mark != nil && e.Status.Retired() && isMarkedBy(e, mark) {
		before, _ := carbon.ParseEntry(mark.Entry) // The journal has checked it.
		m.unmarked[e] = e.Unmarked(before)
	}
}

// isMarkedBy allows for an overwrite, which removes the date, and for a DELETE, which
// gives an index's entries their parent's. Two marks without end differ by a moment.
func isMarkedBy(e *carbon.Entry, mark *journal.Mark) bool {
	loaded := time.UnixMilli(max(e.Start, e.End))
	return e.RetiredAt == mark.Until || e.RetiredAt == 0 ||
		e.Status == carbon.Failure && loaded.UnixMilli() > 0 && isEndless(time.UnixMilli(min(e.RetiredAt, mark.Until)), loaded)
}

func (m *Metadata) checkEntry(e *carbon.Entry) error {
	switch {
	case !carbon.IsID(e.ID):
		return fmt.Errorf("has the id %q, which is not a segment id; correct that entry", e.ID)
	case m.byID[e.ID] != nil:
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

// IsShown reports whether e is live, or has an unfamiliar status that is for the engine to judge.
func IsShown(e *carbon.Entry) bool { return e != nil && (e.Status.Live() || !e.Status.Known()) }

// IsPastRecall reports whether a reaper or an engine has claimed e, or removed it.
func IsPastRecall(e *carbon.Entry) bool { return e == nil || e.Invisible && !e.Status.Live() }

// ByID returns the entry with this id, or nil.
func (m *Metadata) ByID(id string) *carbon.Entry { return m.byID[id] }

// Entry returns the entry with this key, or nil.
func (m *Metadata) Entry(key journal.Key) *carbon.Entry {
	if e := m.byID[key.ID]; e != nil && journal.KeyOf(e) == key {
		return e
	}
	return nil
}

// Unmarked returns an entry with its true status and deletion time.
func (m *Metadata) Unmarked(e *carbon.Entry) *carbon.Entry {
	if truth := m.unmarked[e]; truth != nil {
		return truth
	}
	return e
}

// UpdateFile names the current tableupdatestatus, or is empty.
func (m *Metadata) UpdateFile() string {
	if len(m.Entries) == 0 || carbon.UpdateFileStamp(m.Entries[0].UpdateFile) == 0 {
		return ""
	}
	return m.Entries[0].UpdateFile
}

// LiveAncestor returns the live segment that a merged id would be made from, if any.
func (m *Metadata) LiveAncestor(id string) *carbon.Entry {
	if !carbon.IsMergedID(id) {
		return nil
	}
	for _, e := range m.liveByLoad[carbon.LoadNumber(id)] {
		if carbon.CompareIDs(e.ID, id) < 0 {
			return e
		}
	}
	return nil
}

// ClaimedSource returns a source of a merged id that is past recall, or "".
func (m *Metadata) ClaimedSource(id string) string { return m.claimedSources[id] }

// IsCommitted reports whether tablestatus agrees that what a note claims is past
// recall. The engine's CLEAN FILES drops claimed entries and leaves their files.
func (m *Metadata) IsCommitted(note journal.Note) bool {
	switch {
	case note.Claim == nil:
		return false
	case note.Kind == journal.Segment:
		return IsPastRecall(m.Entry(note.Key))
	case note.Kind == journal.Orphan:
		return m.byID[note.ID] == nil || carbon.IsMergedID(note.ID)
	}
	return true
}
