package versions_test

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/record"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

const (
	rowStatements = "load load load delete delete update delete update load update compact load delete delete load"
	wipesSeen     = "load load load delete-segment compact overwrite load truncate load"
)

// stories has the actions that are inferred on each store, and those that a reaper records, where they differ.
var stories = map[string]struct{ inferred, recorded string }{
	"plain-rows":          {inferred: rowStatements},
	"partitioned-rows":    {inferred: rowStatements},
	"flat-rows":           {inferred: rowStatements},
	"indexed-rows":        {inferred: "load load load delete delete delete load compact load delete delete load"},
	"indexed-late":        {inferred: "load load delete load"},
	"plain-merges":        {inferred: "load load delete update load load load load load load compact"},
	"partitioned-merges":  {inferred: "load load delete load update delete update"},
	"partition-overwrite": {inferred: "load load delete overwrite load overwrite compact overwrite load"},
	"partition-drop":      {inferred: "load load load drop-partition load"},
	"plain-truncate":      {inferred: "load load delete truncate"},
	"partition-nightly":   {"load load? overwrite overwrite load load", "load load overwrite overwrite load load"},
	"plain-overwrite":     {"load load? overwrite", "load overwrite overwrite"},
	"plain-whole":         {"load load load delete-segment compact load? load? overwrite", wipesSeen},
	"indexed-whole":       {"load load load delete-segment compact load? load? overwrite", wipesSeen},
	"partitioned-whole":   {"load load load delete-segment compact overwrite load? overwrite", wipesSeen},
	"plain-cleaned":       {inferred: "load load delete? compact? load? delete load delete"},
}

func eachStory(t *testing.T, test func(s *story, name string)) {
	for _, name := range storetest.HistoryCases(t) {
		name = strings.TrimPrefix(name, "history-")
		t.Run(name, func(t *testing.T) { test(newStory(t, name), name) })
	}
}

// eachUncleanedStory leaves out the one whose past cannot be replayed, since it has lost files.
func eachUncleanedStory(t *testing.T, test func(s *story, name string)) {
	for _, name := range slices.Sorted(maps.Keys(stories)) {
		if name != "plain-cleaned" {
			t.Run(name, func(t *testing.T) { test(newStory(t, name), name) })
		}
	}
}

func TestEachInferredVersionIsWhatTheEngineLeftOrIsUncertain(t *testing.T) {
	eachStory(t, func(s *story, name string) {
		h := infer(s, s.end())
		s.wantRightOrUncertain(h)
		same(s, "the actions", actions(h), stories[name].inferred)
	})
}

func TestAVersionThatWasSeenIsCertainAndAStateInTheMiddleOfAStatementIsNone(t *testing.T) {
	eachUncleanedStory(t, func(s *story, name string) {
		var lines []record.Line
		for step, statement := range s.steps {
			during, err := filepath.Glob(fmt.Sprintf("%s/steps/%d-during-*", s.dir, step+1))
			must(s, err)
			for _, status := range append(during, fmt.Sprintf("%s/steps/%d.tablestatus", s.dir, step+1)) {
				h := infer(s, s.files.facts(parse(s, s.read(status)), statement.Ended), lines...)
				if lines = append(lines, h.Unrecorded...); h.Running {
					lines = lines[:len(lines)-1]
				}
			}
		}
		h := infer(s, s.end(), lines...)
		s.wantRightOrUncertain(h)
		same(s, "what is left to record", len(h.Unrecorded), 0)
		if want := stories[name]; want.recorded == "" {
			same(s, "the actions", actions(h), want.inferred)
		} else {
			same(s, "the actions", actions(h), want.recorded)
		}
	})
}

func TestWhatPassedUnseenIsInferredFromTheLastRecord(t *testing.T) {
	eachUncleanedStory(t, func(s *story, _ string) {
		for every := 2; every <= 4; every++ {
			for offset := range every {
				s.wantRightOrUncertain(infer(s, s.end(), s.watch(func(step int) bool { return step%every == offset })...))
			}
		}
	})
}

// A reaper deletes the oldest first, and a forced CLEAN FILES all at once.
func TestNoVersionIsWrongAndWholeOnceOldUpdateFilesAreGone(t *testing.T) {
	eachStory(t, func(s *story, _ string) {
		stamps := slices.Sorted(slices.Values(s.end().UpdateFiles))
		for i := range len(stamps) - 1 {
			delete(s.files, carbon.UpdateFileName(stamps[i]))
			s.wantRightOrUncertain(infer(s, s.end()))
		}
	})
}

func TestTheUpdateFileOfAFailedStatementIsNoVersion(t *testing.T) {
	s := newStory(t, "plain-rows")
	first := slices.Min(s.end().UpdateFiles)
	for _, block := range []string{"part-0-0_batchno0-0-0", "part-0-1_batchno0-0-1"} {
		s.files[carbon.UpdateFileName(first-9)] = fmt.Sprintf(`[{"segmentName":%q,"blockName":%q,"deletedRowsInBlock":"1",
			"deleteDeltaStartTimestamp":"%d","deleteDeltaEndTimestamp":"%[3]d"}]`, block[len(block)-1:], block, first-9)
		s.files[carbon.UpdateFileName(first-9)] = strings.Join(strings.Fields(s.files[carbon.UpdateFileName(first-9)]), "")
		same(t, "the actions", actions(infer(t, s.end())), rowStatements)
	}
}

func TestALostEntryMakesAllAfterItUncertain(t *testing.T) {
	for id, want := range map[string]string{"1": "segment 1", "0.1": "segment 0.1"} {
		s := newStory(t, "plain-rows")
		facts := s.end()
		facts.Entries = slices.DeleteFunc(facts.Entries, func(e *carbon.Entry) bool { return e.ID == id })
		h := infer(t, facts)
		s.wantRightOrUncertain(h)
		refused(t, h.Versions[len(h.Versions)-2].CheckCertain(), want)
		must(t, h.Versions[h.Current()].CheckCertain())
	}
}

func TestARetirementWhoseTimeIsLostIsNotGuessed(t *testing.T) {
	for name, edit := range map[string]func(*carbon.Entry) *carbon.Entry{
		"held, with no journal": func(e *carbon.Entry) *carbon.Entry { return e.Marked(time.Now().AddDate(100, 0, 0).UnixMilli()) },
		"rewritten by 2.0.1":    func(e *carbon.Entry) *carbon.Entry { return e.Retired(e.Status, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t, "plain-whole")
			entries := s.after(4)
			for i, e := range entries {
				if e.Status.Retired() {
					entries[i] = edit(e)
				}
			}
			h := infer(t, s.files.facts(entries, s.steps[4].Ended))
			s.wantRightOrUncertain(h)
			same(t, "the actions", actions(h), "load load load? compact? change")
		})
	}
}

// The first release leaves no trace in tablestatus, and records no versions.
func TestARecallByTheFirstReleaseIsAVersionAndErasesWhatCameBefore(t *testing.T) {
	s := newStory(t, "plain-whole")
	entries, at := s.after(3), s.steps[3].Ended+10
	entries[1] = entries[1].Revived()
	facts := s.files.facts(entries, at)
	facts.Events = []journal.Event{{At: time.UnixMilli(at), Action: "recall", Segments: []string{"1"}}}
	same(t, "with no record", actions(infer(t, facts)), "load load load? recall")
	same(t, "with one", actions(infer(t, facts, s.watch(func(step int) bool { return step <= 3 })...)), "load load load delete-segment recall")
	facts.Events = nil
	same(t, "by hand", actions(infer(t, facts, s.watch(func(step int) bool { return step <= 3 })...)), "load load load delete-segment load")
}

type failing struct{ metadata }

var errOutage = errors.New("outage")

func (failing) Deletions(string) (map[string][]carbon.Deletion, error) { return nil, errOutage }

func TestAnOutageIsAnErrorAndNotADoubtThatWouldBeRecorded(t *testing.T) {
	s := newStory(t, "plain-rows")
	facts := s.end()
	facts.Files = failing{s.files}
	_, err := versions.Infer(facts, nil)
	refused(t, err, "outage")
}

func TestVersionsAreChosenByNameOrByTime(t *testing.T) {
	s := newStory(t, "plain-truncate")
	h := infer(t, s.end())
	second := h.Versions[1]
	for _, name := range []string{
		second.Name(), strings.TrimSuffix(second.Name(), "@load"), time.UnixMilli(h.Versions[2].At - 1).UTC().Format("2006-01-02T15-04-05.000Z"),
	} {
		index, err := h.Named(name)
		must(t, err)
		same(t, name, index, 1)
	}
	index, err := h.Named("2027-01-01T00-00-00Z")
	must(t, err)
	same(t, "a time without milliseconds", index, 3)
	for name, why := range map[string]string{
		strings.Replace(second.Name(), "load", "delete", 1): "has no version", "latest": "has no version", "2020-01-01T00-00-00Z": "before its first known version",
	} {
		_, err := h.Named(name)
		refused(t, err, why)
		same(t, "whether it matches ErrUnknown", errors.Is(err, versions.ErrUnknown), true)
	}
}

func TestDroppingVersionsFromTheRecordLeavesTheOthersAsTheyWere(t *testing.T) {
	eachStory(t, func(s *story, _ string) {
		h := infer(s, s.end())
		for _, gone := range []func(int) bool{always, func(i int) bool { return i < 2 }, func(i int) bool { return i%3 != 0 }} {
			lines, _, err := record.Parse(record.Append(record.Header(), h.Without(gone)...))
			must(s, err)
			left := infer(s, s.end(), lines...)
			same(s, "what is left to record", len(left.Unrecorded), 0)
			for i, v := range h.Versions {
				index, err := left.At(v.Time())
				if gone(i) && i != h.Current() {
					same(s, "whether "+v.Name()+" is unknown", errors.Is(err, versions.ErrUnknown), true)
					continue
				}
				must(s, err)
				same(s, "the version", []string{left.Versions[index].Name(), left.Versions[index].What()}, []string{v.Name(), v.What()})
				same(s, "its files", read(left.StatusOf(index)), read(h.StatusOf(i)))
			}
		}
	})
}

// loads returns the tablestatus of a table that has had n loads, with each four compacted.
func loads(t testing.TB, n int) []*carbon.Entry {
	var entries []string
	const entry = `{"timestamp":"%d","loadStatus":%q,"loadName":%q,"dataSize":"900","indexSize":"800","loadStartTime":"%d","segmentFile":"%[3]s_%[4]d.segment"%s}`
	at := int64(1_700_000_000_000)
	for id := range n {
		merged, status, more := fmt.Sprint(id/4*4, ".1"), "Success", ""
		end := at + int64(id/4*4+3)*1000 + 900
		if id < n/4*4 {
			status, more = "Compacted", fmt.Sprintf(`,"mergedLoadName":%q,"modificationOrDeletionTimestamp":"%d"`, merged, end)
		}
		entries = append(entries, fmt.Sprintf(entry, at+int64(id)*1000+500, status, fmt.Sprint(id), at+int64(id)*1000, more))
		if id%4 == 3 {
			entries = append(entries, fmt.Sprintf(entry, end, "Success", merged, end-100, ""))
		}
	}
	return parse(t, "["+strings.Join(entries, ",")+"]")
}

type counting struct{ looks map[string]int }

func (c counting) Segment(e *carbon.Entry, _ []carbon.Deletion) versions.Standing {
	c.looks[e.ID]++
	s := versions.Standing{Rows: 1, Counted: e.ID != "5"}
	if e.ID == "1" {
		s.Lack = errOutage
	}
	if carbon.IsMergedID(e.ID) {
		s.Rows = 4
	} else {
		s.Deadline = time.Unix(carbon.LoadNumber(e.ID)+1, 0)
	}
	return s
}

func (counting) Updates(string) (map[string][]carbon.Deletion, versions.Standing) {
	return nil, versions.Standing{Counted: true}
}

func TestTheWorkAndTheRecordFollowTheChangesAndNotTheSizeOfTheTable(t *testing.T) {
	const now = 1_800_000_000_000
	h := infer(t, metadata{}.facts(loads(t, 8000), now))
	same(t, "the versions", len(h.Versions), 10_000)
	meter := counting{map[string]int{}}
	standings := h.Measure(meter)
	same(t, "the most looks at one segment", slices.Max(slices.Collect(maps.Values(meter.looks))), 1)
	var got []string
	for _, s := range standings[:10] {
		got = append(got, fmt.Sprint(s.Rows, s.Counted, s.Lack != nil, max(s.Deadline.Unix(), 0)))
	}
	same(t, "rows, whether counted, whether lacking, deadline", got, []string{
		"1 true false 1", "2 true true 1", "3 true true 1", "4 true true 1", "4 true false 0",
		"5 true false 5", "6 false false 5", "7 false false 5", "8 false false 5", "8 true false 0",
	})
	next := infer(t, metadata{}.facts(loads(t, 8001), now), h.Unrecorded...)
	if size := len(record.Append(nil, next.Unrecorded...)); size == 0 || size > 400 {
		t.Errorf("one load adds %d bytes to the record", size)
	}
}

// One statement commits 0.1, then 2.1, and then merges both into 0.2. Its version has the time of the first commit.
func TestNoLevelOfARecordedCompactionIsTakenForANewSegment(t *testing.T) {
	const at = 1_700_000_000_000
	entry := func(id string, start, end int64) *carbon.Entry {
		e, err := carbon.ParseEntry(fmt.Sprintf(`{"loadName":%q,"loadStatus":"Success","dataSize":"9","loadStartTime":"%d","timestamp":"%d"}`, id, at+start, at+end))
		must(t, err)
		return e
	}
	entries := []*carbon.Entry{entry("0", 0, 10), entry("1", 20, 30), entry("2", 40, 50), entry("3", 60, 70)}
	states := [][]*carbon.Entry{slices.Clone(entries)}
	for i, id := range []string{"0.1", "2.1", "0.2"} {
		merged := entry(id, 100, int64(110+10*i))
		entries[2*i], entries[2*i+1] = entries[2*i].Merged(id, merged.End), entries[2*i+1].Merged(id, merged.End)
		entries = append(entries, merged)
		states = append(states, slices.Clone(entries))
	}
	states = append(states, append(entries, entry("4", 200, 210)))
	// Each bit says whether a reaper saw one of the states. It sees each twice.
	for seen := range 1 << len(states) {
		var lines []record.Line
		for i, state := range states {
			for range 2 * (seen >> i & 1) {
				lines = append(lines, infer(t, metadata{}.facts(state, at+300), lines...).Unrecorded...)
			}
		}
		h := infer(t, metadata{}.facts(states[len(states)-1], at+300), lines...)
		same(t, fmt.Sprintf("the actions, if %05b were seen", seen), actions(h), "load load load load compact load")
	}
}
