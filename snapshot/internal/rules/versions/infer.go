package versions

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/record"
	"carbonfs/snapshot/journal"
)

const (
	forever = math.MaxInt64
	// DELETE SEGMENT reads the clock anew for each segment.
	oneStatement = 50
	// A deletion time further ahead than this is a hold, not another host's clock.
	clockTolerance = 60_000
)

// ErrGone is how Files reports a file that is missing or damaged. Any other
// error may pass, so nothing is inferred in spite of it.
var ErrGone = errors.New("it is missing or damaged")

// Files answers for the rest of a table's Metadata folder. Parked files do not count.
type Files interface {
	// Archived returns the entries of tablestatus.history.
	Archived() ([]*carbon.Entry, error)
	// SegmentFiles returns the times in the names of an id's .segment files, in rising order.
	SegmentFiles(id string) ([]int64, error)
	Locations(segmentFile string) ([]carbon.Location, error)
	Deletions(updateFile string) (map[string][]carbon.Deletion, error)
}

// Facts are what versions are inferred from. Times are in milliseconds.
type Facts struct {
	// Entries are those of tablestatus, with their true statuses and deletion times.
	Entries []*carbon.Entry
	// UpdateFiles has the times in the names of the tableupdatestatus files.
	UpdateFiles []int64
	Events      []journal.Event
	// Written is when tablestatus was last written.
	Written, Now int64
	Files        Files
}

// Infer returns the recorded versions, followed by those that the metadata shows to have come since.
func Infer(facts Facts, recorded []record.Line) (*History, error) {
	known := join(recorded)
	in := newInference(facts, known)
	lines, err := in.run()
	if err != nil {
		return nil, err
	}
	if len(lines) == 0 {
		return &History{Versions: known}, nil
	}
	all := lines
	if len(recorded) > 0 {
		all = slices.Concat(recorded, lines)
	}
	h := &History{Versions: join(all), Unrecorded: lines}
	if last := &h.Versions[len(h.Versions)-1]; in.isRunning(last) {
		h.Running, last.Doubt = true, "its statement has not finished"
	}
	return h, nil
}

// inference works out what happened between a base version, which may be the empty table, and now.
type inference struct {
	Facts
	// known are the recorded versions, and base is the last of them.
	known     []Version
	base      record.Line
	baseState state
	hasBase   bool
	// baseEnd is the time of its last commit. A compaction of several groups is named after its first.
	baseEnd int64

	stored state
	// live and updates are the version in force.
	live         state
	updates      string
	updateStamps []int64
	next         int64
	modern       bool
	own          ownChange

	// lives has each id's segments, oldest first, and all has them in one list.
	lives map[string][]*life
	all   []*life
	// marked has the times at which, by some entry, a statement ran.
	marked map[int64]bool
	events map[eventKey]*event
	doubts []doubt
}

// life is the time for which one segment was live.
type life struct {
	// entry is as tablestatus or its history has it, and first as it was in the base version, if it was.
	entry, first *carbon.Entry
	// seen is the last time at which it is known to have been live.
	born, seen int64
	birth      *event
	// died is 0 for as long as that is unknown.
	died int64
	// touched is the time of the first deletion from it, and reindexed that of the .segment file which merged its indexes, or 0.
	touched, reindexed int64
}

func newInference(facts Facts, known []Version) *inference {
	in := &inference{
		Facts: facts, known: known, baseState: stateAfter(known), hasBase: len(known) > 0, stored: make(state, len(facts.Entries)), live: state{},
		lives: map[string][]*life{}, marked: map[int64]bool{}, events: map[eventKey]*event{},
		updateStamps: slices.Sorted(slices.Values(facts.UpdateFiles)), own: lastOwnChange(facts),
	}
	if in.hasBase {
		in.base = known[len(known)-1].Line
	}
	in.next, in.baseEnd = in.base.Next, in.base.At
	for _, e := range in.base.Put {
		in.baseEnd = max(in.baseEnd, e.End)
	}
	for _, e := range facts.Entries {
		if in.stored[e.ID] = e; e.Status.Live() {
			in.live[e.ID] = e
		}
		in.next = max(in.next, carbon.LoadNumber(e.ID)+1)
		in.modern = in.modern || e.SegmentFile != "" || e.Size != 0
	}
	// Index tables, and DROP PARTITION in 2.0.1, name a file that is never written.
	if len(facts.Entries) > 0 && len(facts.UpdateFiles) > 0 && carbon.UpdateFileStamp(facts.Entries[0].UpdateFile) != 0 {
		in.updates = facts.Entries[0].UpdateFile
	}
	return in
}

func (in *inference) run() ([]record.Line, error) {
	if in.base.Doubt == lostLine {
		// Nothing can be built on it, so the record starts again from the version in force.
		line := in.line(in.baseState.leadTo(in.live), Change, max(in.Written, in.base.At+1))
		line.Updates = in.updates
		return []record.Line{line}, nil
	}
	if in.hasBase && in.own.at > in.base.Own {
		return in.acrossOwnChange()
	}
	if in.hasBase && in.updates == in.base.Updates && maps.EqualFunc(in.baseState, in.live, sameFiles) && !slices.ContainsFunc(in.Entries, in.isNew) {
		return nil, nil
	}
	if !in.hasBase && in.own.undo != nil {
		in.ownEvent()
	}
	for _, step := range []func() error{in.findLives, in.findUpdates, in.findBirths, in.findSegmentFiles, in.findDeaths, in.findUndatedDeaths, in.findWrongClocks} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	if !in.hasBase {
		in.doubtOwnChanges()
	}
	return in.replay(), nil
}

// isRunning recognises a statement between its two commits. An UPDATE, a MERGE and an ADD SEGMENT commit a segment
// and deletions, in either order. openLooKeng's INSERT OVERWRITE empties the table before it commits its load.
func (in *inference) isRunning(last *Version) bool {
	current := carbon.UpdateFileStamp(in.updates)
	return slices.ContainsFunc(in.Entries, func(e *carbon.Entry) bool {
		switch loading := e.Status.Loading() && !e.Invisible; {
		case last.mayWipe():
			return loading && len(in.live) == 0
		case last.Action != Update && last.Action != Delete:
			return false
		case loading:
			return current != 0 && (e.Start == current || e.FirstChangedAt() == current)
		}
		return e.Status.Live() && e.Start > current && in.cameWithDeletions(e)
	})
}

func (in *inference) cameWithDeletions(e *carbon.Entry) bool {
	_, found := slices.BinarySearch(in.updateStamps, e.Start)
	return found
}

// wasLive is false of a load that never finished, which engines mark like a deleted one.
func (in *inference) wasLive(e *carbon.Entry) bool {
	switch {
	case e.Status.Live() || e.MergedInto != "":
		return true
	case !e.Status.Retired() || e.End == 0 || e.Status == carbon.Failure && e.RetiredAt == 0:
		return false
	}
	return e.Streamed || e.Size != 0 || e.SegmentFile == "" && !in.modern
}

// isNew reports whether a segment has been live since the base version, and was not in it.
func (in *inference) isNew(e *carbon.Entry) bool {
	return !sameSegment(e, in.baseState[e.ID]) && in.wasLive(e) &&
		(!in.hasBase || e.Status.Live() || e.End > in.baseEnd || !carbon.IsMergedID(e.ID) && carbon.LoadNumber(e.ID) >= in.base.Next)
}

func (in *inference) findLives() error {
	entries := in.Entries
	if !in.hasBase || in.lacksEntries() {
		archived, err := in.Files.Archived()
		if errors.Is(err, ErrGone) {
			in.doubt(0, forever, "tablestatus.history is damaged")
		} else if err != nil {
			return err
		}
		entries = slices.Concat(entries, archived)
	}
	taken := map[journal.Key]bool{}
	for i, e := range entries {
		first := in.baseState[e.ID]
		if !sameSegment(e, first) {
			first = nil
		}
		for _, stamp := range []int64{e.Start, e.FirstChangedAt(), e.ChangedAt, e.RetiredAt} {
			in.marked[stamp] = true
		}
		if taken[journal.KeyOf(e)] || first == nil && !in.isNew(e) || !isSound(e) || i >= len(in.Entries) && e.Status.Live() {
			continue
		}
		l := &life{entry: e, first: first, born: max(e.Start, e.End, overwriteStamp(e))}
		if e.Streamed {
			l.born = e.Start
		}
		if l.seen = l.born; first != nil {
			l.born, l.seen = 0, in.base.At
		} else if err := in.findIndexMerge(l); err != nil {
			return err
		}
		taken[journal.KeyOf(e)], in.all = true, append(in.all, l)
	}
	slices.SortStableFunc(in.all, func(a, b *life) int { return cmp.Or(cmp.Compare(a.born, b.born), byID(a.entry, b.entry)) })
	for _, l := range in.all {
		in.lives[l.entry.ID] = append(in.lives[l.entry.ID], l)
	}
	in.findGap(entries)
	return nil
}

// isSound is false of an entry that the record could not hold.
func isSound(e *carbon.Entry) bool {
	const year9000 = 221_845_392_000_000
	return carbon.IsID(e.ID) && (e.SegmentFile == "" || carbon.IsBaseName(e.SegmentFile)) && max(e.Start, e.End, overwriteStamp(e)) < year9000
}

// lacksEntries reports whether something since the base version may have left for the history.
func (in *inference) lacksEntries() bool {
	for id, e := range in.baseState {
		if !sameSegment(e, in.stored[id]) {
			return true
		}
	}
	loads := int64(0)
	for _, e := range in.Entries {
		if !carbon.IsMergedID(e.ID) && carbon.LoadNumber(e.ID) >= in.base.Next {
			loads++
		}
		if e.MergedInto != "" && in.stored[e.MergedInto] == nil && (e.RetiredAt == 0 || e.RetiredAt > in.base.At) {
			return true
		}
	}
	return loads < in.next-in.base.Next
}

// findGap looks for a load that neither tablestatus nor its history explains. It may have been live at any later time.
func (in *inference) findGap(entries []*carbon.Entry) {
	starts := map[int64]int64{}
	for _, e := range entries {
		if !carbon.IsMergedID(e.ID) {
			starts[carbon.LoadNumber(e.ID)] = e.Start
		}
	}
	for id := in.base.Next; id < in.next; id++ {
		if _, ok := starts[id]; !ok {
			in.doubt(starts[id-1], forever, fmt.Sprintf("neither tablestatus nor its history has segment %d, so it is not known when that was live", id))
			return
		}
	}
}

// overwriteStamp returns the time of the partition overwrite that wrote e, or 0.
func overwriteStamp(e *carbon.Entry) int64 {
	return carbon.UpdateFileStamp("tableupdatestatus-" + e.UpdateFile)
}

// importsDeletions reports whether ADD SEGMENT found deltas in e's folder, and wrote a tableupdatestatus for them.
func importsDeletions(e *carbon.Entry) bool {
	return e.Path != "" && e.FirstChangedAt() != 0 && e.FirstChangedAt() <= e.End
}

func (in *inference) findBirths() error {
	merged := map[string]bool{}
	for _, l := range in.all {
		merged[l.entry.MergedInto] = true
	}
	for _, l := range in.all {
		e := l.entry
		switch update := in.events[eventKey{Delete, e.Start, ""}]; {
		case l.first != nil:
			continue
		case carbon.IsMergedID(e.ID) || merged[e.ID]:
			l.birth = in.eventOf(Compact, l.born, e.ID)
			l.birth.statement = e.Start
			if !merged[e.ID] {
				in.doubt(0, l.born, fmt.Sprintf("it is not known which segments were compacted into %s", e.ID))
			}
		case importsDeletions(e):
			l.birth = in.eventAt(Delete, e.FirstChangedAt())
			l.birth.action, l.birth.at, l.birth.continues = Load, l.born, false
			if e.FirstChangedAt() > carbon.UpdateFileStamp(in.base.Updates) {
				l.birth.updates = carbon.UpdateFileName(e.FirstChangedAt())
			}
		case update != nil:
			l.birth, update.action, update.continues = update, Update, false
			update.at = max(update.at, l.born)
		case in.cameWithDeletions(e):
			if l.birth = in.eventOf(Update, l.born, e.ID); e.Start > carbon.UpdateFileStamp(in.base.Updates) {
				in.doubt(l.born, carbon.UpdateFileStamp(in.updates), "it is not known whether the statement that wrote segment "+e.ID+" committed its deletions")
			}
		case overwriteStamp(e) != 0:
			l.birth = in.eventAt(Overwrite, overwriteStamp(e))
			l.birth.at = l.born
		default:
			l.birth = in.eventOf(Load, l.born, e.ID)
		}
		l.birth.born = append(l.birth.born, l)
	}
	return nil
}

// retiredAt returns an entry's deletion time, unless that is a hold's.
func (in *inference) retiredAt(e *carbon.Entry) int64 {
	if e.Status == carbon.Failure || e.RetiredAt > in.Now+clockTolerance {
		return 0
	}
	return e.RetiredAt
}

// findDeaths dates the retirements that tablestatus gives a time or a cause for.
func (in *inference) findDeaths() error {
	var deleted []*life
	for _, l := range in.all {
		switch at := in.retiredAt(l.entry); {
		case l.entry.Status.Live():
			l.seen = forever
		case l.entry.MergedInto != "":
			in.findCompaction(l, at)
		case at == 0:
		case in.statementAt(at) != nil:
			in.statementAt(at).retire(l)
		default:
			deleted = append(deleted, l)
		}
	}
	slices.SortStableFunc(deleted, func(a, b *life) int { return cmp.Compare(a.entry.RetiredAt, b.entry.RetiredAt) })
	var e *event
	for _, l := range deleted {
		if e == nil || l.entry.RetiredAt > e.at+oneStatement || l.born >= e.at {
			e = in.eventAt(DeleteSegment, max(l.entry.RetiredAt, l.born+1))
		}
		e.retire(l)
	}
	return nil
}

// statementAt returns the event that takes a time for its own, or nil.
func (in *inference) statementAt(stamp int64) *event {
	if stamp == in.own.at && !in.hasBase {
		return in.ownEvent()
	}
	return cmp.Or(in.events[eventKey{Delete, stamp, ""}], in.events[eventKey{DropPartition, stamp, ""}])
}

func (in *inference) findCompaction(source *life, at int64) {
	var into *life
	for _, l := range in.lives[source.entry.MergedInto] {
		if l.birth != nil && l.born >= source.born && (into == nil || l.entry.End == at) {
			into = l
		}
	}
	if into == nil {
		in.doubt(source.seen, forever, fmt.Sprintf("no entry is left of segment %s, which %s was compacted into", source.entry.MergedInto, source.entry.ID))
		in.eventAt(Change, max(at, source.seen+1)).retire(source)
		return
	}
	into.birth.retire(source)
}

func timeOf(ms int64) string { return time.UnixMilli(ms).UTC().Format(timeLayout) }
