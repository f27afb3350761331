package versions_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/record"
	"carbonfs/snapshot/internal/rules/versions"
)

// A table is a story's table as restores leave it.
type table struct {
	*story
	entries, parked []*carbon.Entry
	lines           []record.Line
	now             int64
}

func tableAfter(t *testing.T, name string, step int) *table {
	s := newStory(t, name)
	return &table{story: s, entries: s.after(step), lines: s.watch(func(i int) bool { return i <= step }), now: s.steps[step].Ended}
}

func (t *table) history() *versions.History {
	return infer(t, t.files.facts(t.entries, t.now), t.lines...)
}

func (t *table) plan(index int, keepLoads bool) (*versions.Plan, error) {
	target, err := t.history().Target(index, keepLoads)
	if err != nil {
		return nil, err
	}
	return target.Plan(versions.Table{Stored: t.entries, Entries: t.entries, Parked: t.parked, Now: t.now + 1})
}

// restore says what the plan does: ! marks what cannot be recalled, and + what gets a new .segment file.
func (t *table) restore(index int, keepLoads bool) string {
	t.Helper()
	p, err := t.plan(index, keepLoads)
	must(t, err)
	var back, retired, parked []string
	for _, r := range p.Returning {
		if back = append(back, r.Entry.ID); r.CopyOf != "" {
			back[len(back)-1] += "+"
		}
	}
	for _, r := range p.Retiring {
		same(t, "the status, the time and the merge of "+r.Entry.ID, fmt.Sprint(r.Entry.Status, r.Entry.RetiredAt, r.Entry.HasMergedKey), fmt.Sprint(carbon.MarkedForDelete, p.At, false))
		if retired = append(retired, r.Entry.ID); !r.Recallable {
			retired[len(retired)-1] += "!"
		}
	}
	for _, e := range p.Parking {
		parked, t.parked = append(parked, e.ID), append(t.parked, e.Revived())
	}
	t.entries, t.now = p.Status, p.At
	t.lines = append(t.lines, t.history().Unrecorded...)
	return fmt.Sprintf("returns %s, retires %s, parks %s", back, retired, parked)
}

func TestARestoreLeavesWhatTheVersionHadAndIsAVersionItself(t *testing.T) {
	eachUncleanedStory(t, func(s *story, name string) {
		whole := tableAfter(s.T, name, len(s.steps)-1)
		before := whole.history()
		for index := range before.Current() {
			if before.Versions[index].Doubt != "" {
				continue
			}
			table := *whole
			table.lines = slices.Clone(table.lines)
			for _, to := range []int{index, before.Current(), index} {
				table.restore(to, false)
				h := table.history()
				same(s, "what the last version did", h.Versions[h.Current()].What(), "restored "+before.Versions[to].Time().Format("15-04-05.000Z"))
				same(s, "the live segments and the tableupdatestatus", keys(table.entries), keys(before.StatusOf(to)))
				// With no record, only what is older than any restored version is still certain.
				inferred := infer(s, table.files.facts(table.entries, table.now))
				same(s, "the last inferred version", inferred.Versions[inferred.Current()].Doubt, "")
				inferred.Versions = slices.DeleteFunc(inferred.Versions, func(v versions.Version) bool { return v.At > whole.now })
				s.wantRightOrUncertain(inferred)
			}
		}
	})
}

func keys(entries []*carbon.Entry) (live []string) {
	for _, e := range entries {
		if e.Status.Live() {
			live = append(live, fmt.Sprint(e.ID, "@", e.Start))
		}
	}
	slices.Sort(live)
	return append(live, entries[0].ID, entries[0].UpdateFile)
}

func TestWhatARestoreReturnsRetiresAndParks(t *testing.T) {
	table := tableAfter(t, "plain-rows", 11)
	same(t, "back to the second DELETE", table.restore(4, false), "returns [0 1 2], retires [3! 4! 5 6! 7], parks [0.1]")
	// The rows of 0, 1 and 5 are in 0.1 again, so a recall would count them twice.
	same(t, "forward to the compaction", table.restore(10, false), "returns [0.1+], retires [0! 1! 2! 3! 4! 5! 6! 7], parks []")

	table = tableAfter(t, "partition-overwrite", 5)
	same(t, "back over two partition overwrites", table.restore(2, false), "returns [0+ 1+], retires [2 3! 4], parks []")

	table = tableAfter(t, "plain-rows", 14)
	same(t, "keeping loads", table.restore(4, true), "returns [0 1 2 5 7], retires [3! 4! 6!], parks [0.1]")
	table = tableAfter(t, "plain-whole", 4)
	same(t, "keeping loads, but for one that was deleted", table.restore(0, true), "returns [0 2], retires [1], parks [0.1]")
}

func TestALostTablestatusGetsItsRetiredAndItsProtectedEntriesBack(t *testing.T) {
	table := tableAfter(t, "plain-rows", 12)
	h := versions.Recorded(table.lines)
	target, err := h.Target(12, false)
	must(t, err)
	statuses := func(unlisted []*carbon.Entry) (list []string) {
		p, err := target.Plan(versions.Table{Unlisted: unlisted, Now: table.now})
		must(t, err)
		same(t, "what engines read", read(p.Status), read(table.entries))
		for _, e := range p.Status {
			list = append(list, fmt.Sprintf("%s %.1s %t", e.ID, e.Status, e.Invisible))
		}
		return list
	}
	same(t, "with all reaped", statuses(target.Live), []string{"0 M true", "0.1 S false", "7 S false"})
	same(t, "with nothing reaped", statuses(h.Segments())[:3], []string{"0 M false", "0.1 S false", "1 M false"})
}

func TestRestoresThatAreRefused(t *testing.T) {
	s := newStory(t, "plain-whole")
	_, err := infer(t, s.end()).Target(5, false)
	refused(t, err, "is uncertain: an overwrite or a TRUNCATE leaves no time")
	refused(t, err, "`carbonfs segments`")
	_, err = infer(t, s.end()).Target(4, true)
	refused(t, err, "not certain that segment 3 was a plain load")
	_, err = tableAfter(t, "plain-whole", 6).plan(4, true)
	refused(t, err, "looks just like a TRUNCATE and a load")

	edited := func(id, old, replacement string) error {
		table := tableAfter(t, "plain-whole", 5)
		h := table.history()
		i := slices.IndexFunc(table.entries, func(e *carbon.Entry) bool { return e.ID == id })
		table.entries[i] = parse(t, "["+strings.Replace(table.entries[i].JSON(), old, replacement, 1)+"]")[0]
		target, err := h.Target(2, false)
		must(t, err)
		_, err = target.Plan(versions.Table{Stored: table.entries, Entries: table.entries, Now: table.now})
		return err
	}
	refused(t, edited("0.1", "{", `{"visibility":"false",`), "segment 0.1 is being reaped")
	refused(t, edited("3", "{", `{"fileFormat":"row_v1",`), "streaming segment")
}

func TestWhichFilesARestoreParks(t *testing.T) {
	table := tableAfter(t, "plain-rows", 6)
	target, err := table.history().Target(4, false)
	must(t, err)
	stamp, member, later := carbon.UpdateFileStamp(target.Version.Updates), table.entries[0], table.entries[3]
	rows := []carbon.Deletion{{Block: "b", First: stamp - 50, Last: stamp, Written: []int64{stamp - 50, stamp}}}
	for name, c := range map[string]struct {
		owner *carbon.Entry
		file  carbon.Name
		want  bool
	}{
		"a later delta":                   {member, carbon.Name{Kind: carbon.Delta, Block: "b", Stamp: stamp + 1}, true},
		"a later delta of a later load":   {later, carbon.Name{Kind: carbon.Delta, Block: "c", Stamp: stamp + 1}, true},
		"a superseded delta":              {member, carbon.Name{Kind: carbon.Delta, Block: "b", Stamp: stamp - 60}, false},
		"an undone delta between two":     {member, carbon.Name{Kind: carbon.Delta, Block: "b", Stamp: stamp - 20}, true},
		"an undone delta of another file": {member, carbon.Name{Kind: carbon.Delta, Block: "c", Stamp: stamp - 60}, true},
		"data that an UPDATE added":       {member, carbon.Name{Kind: carbon.Data, ID: "0", Stamp: stamp + 1}, true},
		"data of the load":                {member, carbon.Name{Kind: carbon.Data, ID: "0", Stamp: member.Start}, false},
		"an unknown file":                 {member, carbon.Name{Stamp: stamp + 1}, false},
	} {
		same(t, name, target.Parks(c.owner, rows, c.file), c.want)
	}

	table.restore(4, false)
	target, err = table.history().Target(3, false)
	must(t, err)
	must(t, target.CheckDeletions(map[string][]carbon.Deletion{"0": rows}))
	refused(t, target.CheckDeletions(map[string][]carbon.Deletion{"0": {{First: stamp, Last: table.now + 5}}}), "does not list the deltas of segment 0")
}
