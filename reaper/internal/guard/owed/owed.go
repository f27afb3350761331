// Package owed decides which of a table's lost files the guard must keep, and
// which it may release. It is pure: it reaches no store and no clock, and knows
// neither hard links nor snapshots. Deadlines come from the ordinary rules.
package owed

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// IsScratch reports whether a folder is one that a load fills and then removes. The guard leaves those out.
func IsScratch(name string) bool {
	return name == "_temporary" || carbon.ParseName(name).Kind == carbon.Temporary
}

// Gone is a file that has left its table.
type Gone struct {
	journal.LostFile
	// Merged is set if its folder has a merged index of the same segment that is no older.
	Merged bool
}

// IsLoss reports whether a file that has left its table could be missed. The
// others leave in the normal course of work, and some would do harm if they came
// back. parked has the paths that parked segments have moved from and to, and
// is nil if the journal is unknown.
func IsLoss(file Gone, parked map[string]bool) bool {
	dir, base := path.Split(file.Path)
	name := carbon.ParseName(base)
	switch {
	case name.Base != base && !strings.HasSuffix(base, ".crc"), strings.HasSuffix(base, ".write.crc"):
		return false // It was being written.
	case strings.HasPrefix(dir, carbon.MetadataDir+"/stage/"), strings.HasPrefix(dir, "stage_data/"), strings.HasPrefix(dir, ".streaming/"):
		return false // Its rows would be loaded twice.
	case strings.HasPrefix(dir, carbon.TrashDir+"/"), name.Base == "_SUCCESS", name.Base == path.Base(carbon.StatusFile) && base != name.Base:
		return false
	case dir == carbon.LockDir+"/":
		return base == carbon.StatusLock
	case strings.HasPrefix(dir, journal.ParkedDir+"/"):
		return parked == nil || parked[file.Path]
	case strings.HasPrefix(dir, journal.Dir+"/"):
		return file.Path != journal.PolicyPath && !strings.HasPrefix(base, journal.StagedPrefix) && !strings.HasSuffix(base, ".next")
	}
	return !parked[file.Path] && (!file.Merged || !strings.HasSuffix(name.Base, ".carbonindex"))
}

// SegmentOf returns the id that a file's path suggests, or "".
func SegmentOf(file string) string {
	if id, ok := carbon.SegmentID(path.Base(path.Dir(file))); ok {
		return id
	}
	return carbon.ParseName(path.Base(file)).ID
}

// Cleaned returns the entries of the segments that lost files and have left the
// trash, and when each was first missed. A segment of which neither tablestatus
// nor its history says how it ended is not among them: it may have been
// compacted, and its rows would then count twice.
//
// An engine drops all entries at once, and then deletes one segment after the
// other. So a held segment counts from now even if it has lost nothing yet, or
// the others that its hold covers would seem to be due.
func Cleaned(r *journal.GuardRecord, status, history []*carbon.Entry, notes map[journal.Key]journal.Note, now time.Time) map[*carbon.Entry]time.Time {
	last := map[string]*carbon.Entry{}
	for _, e := range history {
		last[e.ID] = e.Claimed()
	}
	for _, e := range status {
		last[e.ID] = e
	}
	for _, known := range r.Entries {
		delete(last, known.ID)
	}
	maps.DeleteFunc(last, func(id string, e *carbon.Entry) bool { return !e.Invisible || !e.Status.Retired() || !carbon.IsID(id) })
	cleaned := map[*carbon.Entry]time.Time{}
	for _, loss := range r.Losses {
		for _, file := range loss.Files {
			e, stamp := last[SegmentOf(file.Path)], carbon.ParseName(path.Base(file.Path)).Stamp
			if e != nil && stamp >= e.Start && cleaned[e].IsZero() {
				cleaned[e] = loss.At
			}
		}
	}
	for _, e := range last {
		if notes[journal.KeyOf(e)].Hold.InForce(now) && cleaned[e].IsZero() {
			cleaned[e] = now
		}
	}
	return cleaned
}

// Remember returns what the guard must know of a cleaned segment, given its
// note, which may be empty, and when it was missed.
func Remember(e *carbon.Entry, note journal.Note, missed time.Time) journal.LostEntry {
	note.Key, note.Seen, note.Claim, note.Park, note.Follows = journal.KeyOf(e), cmp.Or(note.Seen, missed), nil, nil, nil
	note.Gone = time.Time{}
	lost := journal.LostEntry{Entry: e.Unclaimed().JSON(), Note: note}
	// The date of a hold outlives its note. Made a hold again, it can be released.
	if dated := datedHold(e, missed); lost.Mark == nil && dated != nil {
		status := carbon.MarkedForDelete
		if e.MergedInto != "" {
			status = carbon.Compacted
		}
		lost.Mark = &journal.Mark{Entry: e.Unclaimed().Retired(status, missed.UnixMilli()).JSON(), Until: e.RetiredAt}
		lost.Hold = cmp.Or(lost.Hold, dated)
	}
	return lost
}

// datedHold returns the hold that an entry's deletion time stands for, or nil if that is not in the future.
func datedHold(e *carbon.Entry, now time.Time) *journal.Hold {
	until := time.UnixMilli(e.RetiredAt).UTC()
	if !until.After(now.Add(time.Minute)) {
		return nil
	}
	dated := &journal.Hold{Reason: "its deletion time was in the future"}
	if until.Before(now.AddDate(50, 0, 0)) {
		dated.Until = until
	}
	return dated
}

// DatedHolds returns the holds that only the dates of entries still show, since no note explains their marks.
func DatedHolds(entries []*carbon.Entry, notes []journal.Note, now time.Time) (holds []journal.Note) {
	marked := map[journal.Key]bool{}
	for _, note := range notes {
		marked[note.Key] = marked[note.Key] || note.Mark != nil
	}
	for _, e := range entries {
		if dated := datedHold(e, now); dated != nil && !e.Invisible && !e.Status.Live() && !marked[journal.KeyOf(e)] {
			holds = append(holds, journal.Note{Key: journal.KeyOf(e), Hold: dated})
		}
	}
	return holds
}

// Item is a segment in the trash of the table as it would be with its losses back.
type Item struct {
	Key   journal.Key
	Files []string
	// Expired is set only if the reaper would delete it now.
	Expired, Held bool
	// InTable is set if the table's own tablestatus has its entry.
	InTable bool
}

// Facts are all that Release goes by.
type Facts struct {
	Now       time.Time
	Retention time.Duration
	// Known is set if the table, its policy and the files of every item could be read.
	Known bool
	// Sound is set if the table itself was checked, and has all that its live segments need.
	Sound bool
	// Stopped is set under a hold on the table, a pause or a start-up delay.
	Stopped bool
	Items   []Item
}

// Released is what may leave the guard.
type Released struct {
	Files   map[string]bool
	Entries map[journal.Key]bool
}

// IsEmpty reports whether everything is still owed.
func (r Released) IsEmpty() bool { return len(r.Files)+len(r.Entries) == 0 }

// Release decides what is no longer owed:
//
//   - A file of a segment in the trash goes when that segment expires.
//   - Any other goes a retention after it was missed. The schema never does.
//   - Neither goes while the table is damaged, as it may be the remedy.
//   - What carbonfs has reaped goes at once, unless a hold or a lost segment needs it.
func Release(r *journal.GuardRecord, f Facts) Released {
	out := Released{map[string]bool{}, map[journal.Key]bool{}}
	if !f.Known {
		return out
	}
	owners, listed := map[string][]*Item{}, map[journal.Key]*Item{}
	for i := range f.Items {
		listed[f.Items[i].Key] = &f.Items[i]
		for _, file := range f.Items[i].Files {
			owners[file] = append(owners[file], &f.Items[i])
		}
	}
	missed := map[*Item]bool{}
	for _, loss := range r.Losses {
		for _, file := range loss.Files {
			for _, it := range owners[file.Path] {
				missed[it] = missed[it] || !loss.Reaped
			}
		}
	}
	for _, loss := range r.Losses {
		for _, file := range loss.Files {
			var goes bool
			switch items := owners[file.Path]; {
			case loss.Reaped:
				goes = !slices.ContainsFunc(items, func(it *Item) bool { return it.Held || missed[it] && !it.Expired })
			case len(items) > 0:
				goes = f.Sound && !slices.ContainsFunc(items, func(it *Item) bool { return !it.Expired })
			default:
				goes = f.Sound && !f.Stopped && !f.Now.Before(loss.At.Add(f.Retention)) && file.Path != carbon.SchemaFile
			}
			if goes {
				out.Files[file.Path] = true
			}
		}
	}
	ended := map[string]bool{}
	for _, lost := range r.Entries {
		it := listed[lost.Key]
		if it == nil || it.InTable || it.Expired && f.Sound || slices.ContainsFunc(it.Files, func(file string) bool { return out.Files[file] }) {
			out.Entries[lost.Key] = true
			ended[lost.ID] = it != nil && !it.InTable
		}
	}
	// What else bears the id of a segment that has ended would make it a lost segment again.
	for _, loss := range r.Losses {
		for _, file := range loss.Files {
			if ended[SegmentOf(file.Path)] && len(owners[file.Path]) == 0 {
				out.Files[file.Path] = true
			}
		}
	}
	return out
}

// Without removes from a record what is released.
func Without(r *journal.GuardRecord, released Released) {
	for i := range r.Losses {
		r.Losses[i].Files = slices.DeleteFunc(r.Losses[i].Files, func(file journal.LostFile) bool { return released.Files[file.Path] })
	}
	r.Losses = slices.DeleteFunc(r.Losses, func(loss journal.Loss) bool { return len(loss.Files) == 0 })
	r.Entries = slices.DeleteFunc(r.Entries, func(lost journal.LostEntry) bool { return released.Entries[lost.Key] })
}

// LongestHold returns the hold that a vanished table inherits from its notes, or nil.
func LongestHold(notes []journal.Note, now time.Time) (longest *journal.Hold) {
	for _, note := range notes {
		if note.Hold.InForce(now) && note.Hold.Outlasts(longest) {
			longest = note.Hold
		}
	}
	return longest
}
