package rules

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// A lost file has left its table, and only the guard has it. A lost entry is that
// of a segment which an engine has cleaned. These rules say what counts as lost.
// When it may go is decided as for any other file, by Deadlines and Deletable.

// Missed is a file that the guard's copy has, and its table has not.
type Missed struct {
	journal.LostFile
	// Merged is set if its folder has a merged index of the same segment that is no older.
	Merged bool
	// Version is its modification time, in milliseconds.
	Version int64
}

// IsLoss reports whether a file that has left its table could be wanted back. The
// others leave in the normal course of work, and some would do harm if they came
// back. parked is the result of ParkedPaths, or nil if the journal is unknown.
func IsLoss(file Missed, parked map[string]bool) bool {
	dir, base := path.Split(file.Path)
	name := carbon.ParseName(base)
	switch {
	case name.Base != base && !strings.HasSuffix(base, ".crc"), strings.HasSuffix(base, ".write.crc"):
		return false // It was being written.
	case name.Base == bloomMerging:
		return false
	case isIn(dir, carbon.MetadataDir+"/stage"), isIn(dir, "stage_data"), isIn(dir, ".streaming"):
		return false // Its rows would be loaded twice.
	case isIn(dir, WritingDir), file.Path == WritingDir+".lock":
		return false
	case isIn(dir, carbon.TrashDir), name.Base == "_SUCCESS", name.Base == path.Base(carbon.StatusFile) && base != name.Base:
		return false
	case dir == carbon.LockDir+"/":
		return base == carbon.StatusLock
	case isIn(dir, journal.ParkedDir):
		return parked == nil || parked[file.Path]
	case isIn(dir, journal.Dir):
		return file.Path != journal.PolicyPath && !strings.HasPrefix(base, journal.StagedPrefix) && !strings.HasSuffix(base, ".next")
	}
	return !parked[file.Path] && !parked[versioned(file.Path, file.Version)] && (!file.Merged || !strings.HasSuffix(name.Base, ".carbonindex"))
}

// WritingDir is where an undo writes its files before it takes the table's locks.
const WritingDir = journal.Dir + "/writing"

// bloomMerging marks the folder of a segment's bloom index while the engine merges its shards.
const bloomMerging = "mergeShard.inprogress"

// IsMergedShard reports whether a file is a shard of a bloom index that the engine has merged, as it does after each load.
// has says whether the table has a file.
func IsMergedShard(file string, has func(string) Fact[bool]) bool {
	column, isShard := strings.CutSuffix(carbon.ParseName(path.Base(file)).Base, ".bloomindex")
	if !isShard {
		return false
	}
	segment := path.Dir(path.Dir(file))
	merged, err := has(path.Join(segment, "mergeShard", column+".bloomindexmerge")).Get()
	merging, unknown := has(path.Join(segment, bloomMerging)).Get()
	return merged && !merging && err == nil && unknown == nil
}

// ParkedPaths returns the paths that parked files have moved from and to.
func (m *Metadata) ParkedPaths() map[string]bool {
	parked := map[string]bool{}
	for _, note := range m.Parked {
		for _, name := range note.Park.Paths {
			// The bloom and Lucene files of a later segment with its id have the same names.
			if version, reusable := note.Park.Versions[name]; reusable {
				parked[versioned(name, version)] = true
			} else {
				parked[name] = true
			}
			parked[path.Join(note.ParkedAt(), name)] = true
		}
	}
	return parked
}

func versioned(name string, version int64) string { return fmt.Sprint(name, "\x00", version) }

// SuggestedID returns the id of the segment that a file's path suggests, or "".
func SuggestedID(file string) string {
	if id, ok := carbon.SegmentID(path.Base(path.Dir(file))); ok {
		return id
	}
	return carbon.ParseName(path.Base(file)).ID
}

// LostEntries returns the entries that the guard must go on remembering, and those that
// it must learn, with the time at which each was missed. hasFiles is asked about an entry
// that has lost no file yet.
//
// A segment of which neither tablestatus nor its history says how it ended is not
// among them: it may have been compacted, and its rows would then count twice.
func (m *Metadata) LostEntries(r *journal.GuardRecord, history []*carbon.Entry, now time.Time, hasFiles func(*carbon.Entry) bool) (known, fresh []journal.LostEntry) {
	last := map[string]*carbon.Entry{}
	for _, e := range history {
		last[e.ID] = e.Claimed()
	}
	maps.Copy(last, m.byID)
	for _, lost := range r.Entries {
		if m.admits(lost.Key) {
			lost.Note = m.noteOf(lost)
			known = append(known, lost)
			delete(last, lost.ID)
		}
	}
	maps.DeleteFunc(last, func(id string, e *carbon.Entry) bool {
		return !e.Status.Retired() || !carbon.IsID(id) || !m.admits(journal.KeyOf(e))
	})
	missed := map[*carbon.Entry]time.Time{}
	for _, loss := range r.Losses {
		for _, file := range loss.Files {
			e, name := last[SuggestedID(file.Path)], carbon.ParseName(path.Base(file.Path))
			// The .segment file of a reaped segment outlives the rest. An added segment has no other.
			if e != nil && name.Stamp >= e.Start && name.Kind != carbon.Unknown && (name.Kind != carbon.SegmentFile || e.Path != "") {
				missed[e] = cmp.Or(missed[e], loss.At)
			}
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(last), carbon.CompareIDs) {
		// An engine drops all entries at once, and then deletes one segment after the other. A held
		// segment counts from the start, or the others that its hold covers would seem to be due.
		if e, note := last[id], m.Journal.Note(journal.KeyOf(last[id])); !missed[e].IsZero() || note.Hold.InForce(now) && hasFiles(e) {
			fresh = append(fresh, remember(e, note, cmp.Or(missed[e], now)))
		}
	}
	return known, fresh
}

// admits reports whether a lost entry can be in the trash: it has not come back, no other segment has its id, and it is neither claimed nor parked.
func (m *Metadata) admits(key journal.Key) bool {
	note, stored := m.Journal.Note(key), m.byID[key.ID]
	return note.Claim == nil && note.Park == nil && (stored == nil || stored.Start == key.Start && IsPastRecall(stored))
}

func remember(e *carbon.Entry, note journal.Note, missed time.Time) journal.LostEntry {
	note.Key, note.Seen, note.Follows, note.Gone = journal.KeyOf(e), cmp.Or(note.Seen, missed), nil, time.Time{}
	lost := journal.LostEntry{Entry: e.Unclaimed().JSON(), Note: note}
	// The date of a hold outlives its note. Made a hold again, it can be released.
	if dated := DatedHold(e, missed); lost.Mark == nil && dated != nil {
		lost.Mark = &journal.Mark{Entry: Undated(e.Unclaimed(), missed).JSON(), Until: e.RetiredAt}
		lost.Hold = cmp.Or(lost.Hold, dated)
	}
	return lost
}

// DatedHold returns the hold that an entry's deletion time stands for, or nil if that is not in the future.
func DatedHold(e *carbon.Entry, now time.Time) *journal.Hold {
	if !isDatedAhead(e, now) {
		return nil
	}
	hold := &journal.Hold{Until: time.UnixMilli(e.RetiredAt).UTC(), Reason: "its deletion time is in the future"}
	if isEndless(hold.Until, now) {
		hold.Until = time.Time{}
	}
	return hold
}

// Undated returns an entry that only its date held, as retired now. No record has its true time.
func Undated(e *carbon.Entry, now time.Time) *carbon.Entry {
	if e.MergedInto != "" {
		return e.Retired(carbon.Compacted, now.UnixMilli())
	}
	return e.Retired(carbon.MarkedForDelete, now.UnixMilli())
}

// WithLost returns the metadata with lost entries back among its own, each with its note.
func (m *Metadata) WithLost(lost []journal.LostEntry) *Metadata {
	entries, at := slices.Clone(m.Entries), make(map[*carbon.Entry]int, len(m.Entries))
	for i, e := range entries {
		at[e] = i
	}
	added := map[journal.Key]bool{}
	var notes []journal.Note
	for _, l := range lost {
		if added[l.Key] || !m.admits(l.Key) || len(m.Entries) == 0 {
			continue
		}
		// Engines go on writing to an entry that they must keep, such as the first.
		if added[l.Key] = true; m.byID[l.ID] != nil {
			entries[at[m.byID[l.ID]]] = m.byID[l.ID].Unclaimed()
		} else {
			e, _ := carbon.ParseEntry(l.Entry) // The record has checked it.
			entries = append(entries, e)
		}
		notes = append(notes, m.noteOf(l))
	}
	j := m.Journal.With(journal.Record{Notes: notes}, 0)
	j.Appendable = m.Journal.Appendable
	all := NewMetadata(entries, j)
	all.lost = added
	return all
}

// noteOf returns the note of a lost entry. The journal has any hold or release that the guard has yet to learn.
func (m *Metadata) noteOf(lost journal.LostEntry) journal.Note {
	note := m.Journal.Note(lost.Key)
	if note == (journal.Note{Key: lost.Key}) || !note.Gone.IsZero() || note.Mark == nil && lost.Mark != nil {
		return lost.Note
	}
	note.Seen = cmp.Or(note.Seen, lost.Seen)
	return note
}

// IsLost reports whether an entry is one that WithLost has added.
func (m *Metadata) IsLost(key journal.Key) bool { return m.lost[key] }

// HasCleaned reports whether the journal knows of a segment in the trash whose entry has gone, and is not among those known.
func (m *Metadata) HasCleaned(known []journal.LostEntry) bool {
	isKnown := make(map[journal.Key]bool, len(known))
	for _, lost := range known {
		isKnown[lost.Key] = true
	}
	return slices.ContainsFunc(m.Journal.Notes(), func(note journal.Note) bool {
		return note.Kind == journal.Segment && m.admits(note.Key) && !isKnown[note.Key]
	})
}

// Vital returns the files that a table needs whatever its segments are.
func (m *Metadata) Vital() []string {
	vital := []string{carbon.SchemaFile, carbon.StatusFile, journal.Path, carbon.LockDir + "/" + carbon.StatusLock}
	if m.UpdateFile() != "" {
		vital = append(vital, carbon.MetadataDir+"/"+m.UpdateFile())
	}
	return vital
}

// LiveByFolder returns the live segment that may need a file which no index leads to, or nil. Such are all in the folder
// of a streaming segment or of one without a .segment file, and those of bloom and Lucene indexes, which indexes has the folders of.
func (m *Metadata) LiveByFolder(file string, indexes []string) *carbon.Entry {
	if e := m.byID[SuggestedID(file)]; IsShown(e) && (e.Streamed || e.SegmentFile == "") && isIn(file, carbon.SegmentDir(e.ID)) {
		return e
	}
	if parts := strings.SplitN(file, "/", 3); len(parts) == 3 && slices.Contains(indexes, parts[0]) && IsShown(m.byID[parts[1]]) {
		return m.byID[parts[1]]
	}
	return nil
}

// IsSpare reports whether something shows that no live segment needs a lost file. f must have the Owners of its folder.
func (t *Trash) IsSpare(file File, f *Facts, indexes []string) bool {
	deletions, err := f.Deletions.Get()
	return err == nil && !slices.Contains(t.Vital(), file.Path) && t.LiveByFolder(file.Path, indexes) == nil && t.judge(f).checkUnused(file, deletions, false) == nil
}
