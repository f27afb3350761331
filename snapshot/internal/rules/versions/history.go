package versions

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/record"
)

// The actions of versions.
const (
	Load          = "load"
	Delete        = "delete"
	Update        = "update"
	Compact       = "compact"
	Overwrite     = "overwrite"
	Truncate      = "truncate"
	DropPartition = "drop-partition"
	DeleteSegment = "delete-segment"
	Recall        = "recall"
	Restore       = "restore"
	Undo          = "undo"
	Change        = "change"
)

const (
	timeLayout = "2006-01-02T15-04-05.000Z"
	listedIDs  = 8
)

// Version is one version of a table.
type Version struct {
	record.Line
	// overwrites is set on a load that may be the second commit of an INSERT OVERWRITE.
	overwrites bool
}

// mayWipe reports whether it can be a statement that retired every segment and left no time.
func (v *Version) mayWipe() bool {
	return v.Action == Truncate || v.Action == Change && len(v.Retired) > 0
}

// Time is when it was committed.
func (v *Version) Time() time.Time { return time.UnixMilli(v.At).UTC() }

// Name is what users and the mount call it.
func (v *Version) Name() string { return Name(v.At, v.Action) }

// What says what its statement did.
func (v *Version) What() string {
	added, retired := ListIDs(v.Added), ListIDs(v.Retired)
	switch v.Action {
	case Load:
		return "loaded " + added
	case Delete:
		return "DELETE"
	case Update:
		return strings.TrimSuffix("UPDATE or MERGE, wrote "+added, ", wrote ")
	case Compact:
		return "compacted " + retired + " into " + added
	case Overwrite:
		return "overwritten by " + added
	case Truncate:
		return "TRUNCATE"
	case DropPartition:
		return "DROP PARTITION"
	case DeleteSegment:
		return "deleted segment " + retired
	case Recall:
		return strings.TrimSpace("recalled " + added)
	case Restore:
		return "restored " + v.shortTime(v.Restored)
	}
	if v.Undo == nil {
		return "changed"
	}
	what := "undid"
	for _, at := range v.Undo.Of {
		what += " " + v.shortTime(at)
	}
	return what
}

// shortTime leaves out the date if it is the version's own.
func (v *Version) shortTime(ms int64) string {
	return strings.TrimPrefix(timeOf(ms), v.Time().Format("2006-01-02T"))
}

// ListIDs shows the first few ids.
func ListIDs(ids []string) string {
	if len(ids) > listedIDs {
		return fmt.Sprintf("%s and %d more", strings.Join(ids[:listedIDs], " "), len(ids)-listedIDs)
	}
	return strings.Join(ids, " ")
}

// History is a table's versions, oldest first. It is immutable.
type History struct {
	Versions []Version
	// Unrecorded are the lines that the record lacks.
	Unrecorded []record.Line
	// Running is set if the last line is of a statement that has yet to make its last commit.
	Running bool
	// Lost is set if the table has no tablestatus, so that no version is current.
	Lost bool
}

// Recorded returns the history that a record gives of a table without a tablestatus.
func Recorded(lines []record.Line) *History { return &History{Versions: join(lines), Lost: true} }

// join makes one version of the lines that have the same time.
func join(lines []record.Line) []Version {
	versions := make([]Version, 0, len(lines))
	for len(lines) > 0 {
		count := 1
		for count < len(lines) && lines[count].At == lines[0].At {
			count++
		}
		versions, lines = append(versions, joinOne(lines[:count])), lines[count:]
	}
	doubtSplitOverwrites(versions)
	return versions
}

// doubtSplitOverwrites finds a table that was emptied while a load was running. That is how openLooKeng overwrites it.
func doubtSplitOverwrites(versions []Version) {
	wipe := -1
	for i := range versions {
		v := &versions[i]
		if v.mayWipe() {
			wipe = i
		}
		if wipe < 0 || v.Action != Load || len(v.Added) == 0 || carbon.LoadNumber(v.Added[0]) >= versions[wipe].Next {
			continue
		}
		if v.overwrites = len(stateAfter(versions[:wipe+1])) == 0; !v.overwrites {
			wipe = -1
			continue
		}
		versions[wipe].Doubt = cmp.Or(versions[wipe].Doubt, "the table may have been in the middle of the INSERT OVERWRITE that wrote segment "+v.Added[0])
	}
}

func joinOne(lines []record.Line) Version {
	v, last := Version{Line: lines[0]}, lines[len(lines)-1]
	if len(lines) == 1 {
		return v
	}
	put, added := state{}, map[string]bool{}
	v.Drop, v.Retired = nil, nil
	for i := range lines {
		put.apply(&lines[i])
		v.Gap = v.Gap || lines[i].Gap
		v.Drop = append(v.Drop, lines[i].Drop...)
		for _, id := range lines[i].Retired {
			if !added[id] {
				v.Retired = append(v.Retired, id)
			}
			delete(added, id)
		}
		for _, id := range lines[i].Added {
			added[id] = true
		}
	}
	v.Put, v.Added, v.Retired = put.sorted(), sortIDs(slices.Collect(maps.Keys(added))), sortIDs(v.Retired)
	v.Updates, v.Next, v.Own, v.Doubt = last.Updates, last.Next, last.Own, last.Doubt
	return v
}

// hasID looks in ids that are sorted.
func hasID(ids []string, id string) bool {
	_, found := slices.BinarySearchFunc(ids, id, carbon.CompareIDs)
	return found
}

func sortIDs(ids []string) []string {
	slices.SortFunc(ids, carbon.CompareIDs)
	return ids
}

// Current returns the index of the version in force, or -1.
func (h *History) Current() int {
	if h.Lost {
		return -1
	}
	return len(h.Versions) - 1
}

// Span returns the times of the first version and of the last, which are zero if there is none. wasEmpty is set if the table had no rows before the first.
func (h *History) Span() (first, last time.Time, wasEmpty bool) {
	if len(h.Versions) == 0 {
		return first, last, true
	}
	v := &h.Versions[0]
	return v.Time(), h.Versions[len(h.Versions)-1].Time(), v.Action == Load && v.Doubt == "" && len(v.Put) == 1 && v.Put[0].ID == "0"
}

// Live returns the live entries of a version, in the order of their ids.
func (h *History) Live(index int) []*carbon.Entry { return stateAfter(h.Versions[:index+1]).sorted() }

// state has the live entries by id.
type state map[string]*carbon.Entry

func stateAfter(versions []Version) state {
	s := state{}
	for i := range versions {
		s.apply(&versions[i].Line)
	}
	return s
}

func (s state) apply(line *record.Line) {
	for _, id := range line.Drop {
		delete(s, id)
	}
	for _, e := range line.Put {
		s[e.ID] = e
	}
}

func (s state) sorted() []*carbon.Entry {
	return slices.SortedFunc(maps.Values(s), byID)
}

func byID(a, b *carbon.Entry) int {
	return cmp.Or(carbon.CompareIDs(a.ID, b.ID), cmp.Compare(a.Start, b.Start))
}

// sameSegment tells a segment from another that has used its id.
func sameSegment(a, b *carbon.Entry) bool {
	return a != nil && b != nil && a.ID == b.ID && a.Start == b.Start
}

func sameFiles(a, b *carbon.Entry) bool { return sameSegment(a, b) && a.SegmentFile == b.SegmentFile }

// leadTo returns the difference that turns s into next.
func (s state) leadTo(next state) (line record.Line) {
	for id, e := range s {
		if next[id] == nil {
			line.Drop = append(line.Drop, id)
		}
		if !sameSegment(e, next[id]) {
			line.Retired = append(line.Retired, id)
		}
	}
	for id, e := range next {
		if !sameFiles(e, s[id]) {
			line.Put = append(line.Put, e)
		}
		if !sameSegment(e, s[id]) {
			line.Added = append(line.Added, id)
		}
	}
	slices.SortFunc(line.Put, byID)
	line.Drop, line.Added, line.Retired = sortIDs(line.Drop), sortIDs(line.Added), sortIDs(line.Retired)
	return line
}

// Without returns the lines of a record that has lost the versions which gone
// picks. The newest always stays.
func (h *History) Without(gone func(index int) bool) []record.Line {
	var lines []record.Line
	// before has what the ids that dropped versions changed were in the last line kept.
	live, before := state{}, state{}
	dropping := false
	for i := range h.Versions {
		line := h.Versions[i].Line
		drop := i < len(h.Versions)-1 && gone(i)
		if drop && !dropping && len(lines) > 0 {
			lines[len(lines)-1].Until = cmp.Or(lines[len(lines)-1].Until, line.At)
		}
		if drop || dropping {
			before.remember(live, &line)
		}
		live.apply(&line)
		if !drop && dropping {
			was, is := state{}, state{}
			for id, e := range before {
				was.putIfAny(e)
				is.putIfAny(live[id])
			}
			difference := was.leadTo(is)
			line.Drop, line.Put, before = difference.Drop, difference.Put, state{}
		}
		if dropping = drop; !drop {
			lines = append(lines, line)
		}
	}
	return lines
}

func (s state) putIfAny(e *carbon.Entry) {
	if e != nil {
		s[e.ID] = e
	}
}

// remember keeps what live has, or nil, for each id that line is the first to change.
func (s state) remember(live state, line *record.Line) {
	ids := slices.Clone(line.Drop)
	for _, e := range line.Put {
		ids = append(ids, e.ID)
	}
	for _, id := range ids {
		if _, known := s[id]; !known {
			s[id] = live[id]
		}
	}
}
