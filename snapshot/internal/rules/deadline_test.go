package rules_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
)

func timing(policy journal.Policy) rules.Timing {
	return rules.Timing{Now: now, Settings: rules.NewSettings(nil, []rules.PolicyFile{{Name: "policy", Policy: policy}}, nil, 0), Stage: rules.Read("", nil)}
}

// countdown gives each item's time left, and what else keeps it.
func countdown(items []*rules.Item) string {
	var lines []string
	for _, it := range items {
		line := it.Key.ID + " " + journal.FormatDuration(it.Deadline.Sub(now))
		switch {
		case it.Endless():
			line = it.Key.ID + " endless"
		case it.Due(now):
			line = it.Key.ID + " due"
		}
		for i, is := range []bool{it.Hold != nil, it.Kept, it.Waiting, it.Paused, it.Unseen} {
			if is {
				line += " " + []string{"held by " + it.HeldBy, "kept", "waiting", "paused", "unseen"}[i]
			}
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, ", ")
}

func hold(id string, length time.Duration) journal.Note {
	note := journal.Note{Key: key(id), Hold: &journal.Hold{}}
	if length != 0 {
		note.Hold.Until = now.Add(length)
	}
	return note
}

var tableHold = journal.Note{Key: journal.Key{Kind: journal.Table}, Hold: &journal.Hold{}}

func marked(id string, until time.Time) (*carbon.Entry, journal.Note) {
	return deleted(id).Marked(until.UnixMilli()), journal.Note{Key: key(id), Mark: &journal.Mark{Entry: deleted(id).JSON(), Until: until.UnixMilli()}}
}

func TestDeadlines(t *testing.T) {
	type change = func(*rules.Timing, *rules.Trash)
	aged := func(id string, age time.Duration) *carbon.Entry { return deleted(id, retiredAt, ago(age)) }
	three := func() *table { return of(aged("0", 4*time.Hour), aged("1", 3*time.Hour), aged("2", 2*time.Hour)) }
	keep := func(verdicts ...rules.Outcome) change {
		return func(t *rules.Timing, trash *rules.Trash) {
			t.Settings.Keep, t.Recallable = 1, map[*rules.Item]rules.Outcome{}
			for i, verdict := range verdicts {
				t.Recallable[trash.Items[i]] = verdict
			}
		}
	}
	following := func(parent *table) change {
		return func(t *rules.Timing, _ *rules.Trash) {
			t.Parent = &rules.Parent{Name: "p", Trash: parent.trash()}
			rules.Deadlines(t.Parent.Trash.Items, timing(nil))
		}
	}
	shielded, mark := marked("0", now.Add(5*time.Hour))
	for name, c := range map[string]struct {
		table  *table
		change change
		want   string
	}{
		"a retention after retirement": {of(deleted("0")), nil, "0 50m"},
		"due at the deadline":          {of(aged("0", time.Hour), aged("1", time.Hour-time.Second)), nil, "0 due, 1 1s"},
		"no time: from now":            {of(deleted("0", retiredAt, "")), nil, "0 1h unseen"},
		"no time: on display":          {of(deleted("0", retiredAt, "")), func(t *rules.Timing, _ *rules.Trash) { t.Written = now.Add(-time.Minute) }, "0 59m unseen"},
		"no time: from the sighting":   {of(deleted("0", retiredAt, "")).noting(journal.Note{Key: key("0"), Seen: now.Add(-20 * time.Minute)}), nil, "0 40m"},
		"start-up delay":               {of(aged("0", 9*time.Hour)), func(t *rules.Timing, _ *rules.Trash) { t.NotBefore = now.Add(time.Minute) }, "0 1m"},
		"paused":                       {of(deleted("0")), func(t *rules.Timing, _ *rules.Trash) { t.Settings.Paused = true }, "0 50m paused"},
		"sources share the latest":     {compacted().with(source("0", "0.1", retiredAt, ago(9*time.Hour))), nil, "0 50m, 1 50m"},
		"a hold that ends":             {of(deleted("0")).noting(hold("0", 3*time.Hour)), nil, "0 3h held by 0"},
		"a hold never shortens":        {of(deleted("0")).noting(hold("0", time.Minute)), nil, "0 50m held by 0"},
		"a hold that has ended":        {of(deleted("0")).noting(hold("0", -time.Minute)), nil, "0 50m"},
		"a hold covers what it needs":  {twice().noting(hold("0", 0)), nil, "0 endless held by 0, 0.1 endless held by 0, 1 endless held by 0, 2 endless held by 0"},
		"and nothing else":             {twice().noting(hold("2", 0)), nil, "0 50m, 0.1 endless held by 2, 1 50m, 2 endless held by 2"},
		"a hold on the table":          {of(deleted("0")).noting(tableHold), nil, "0 endless held by the table"},
		"a future date is a hold":      {of(aged("0", -2*time.Hour), aged("1", -60*365*journal.Day)), nil, "0 3h held by 0, 1 endless held by 1"},
		"a mark is not":                {of(shielded).noting(mark), nil, "0 50m"},
		"parked, from the undo":        {undone(), nil, "0.1 55m"},
		"a redo needs the lower level": {undone().noting(parked("0.2", 0, "0.1")).and(func(t *table) { t.notes[1].Hold = &journal.Hold{} }), nil, "0.1 endless held by 0.2, 0.2 endless held by 0.2"},
		"an open file keeps its group": {compacted(), func(t *rules.Timing, trash *rules.Trash) { t.Open = map[*rules.Item]bool{trash.Items[1]: true} }, "0 50m waiting, 1 50m waiting"},
		"INSERT STAGE keeps its entry": {three(), func(t *rules.Timing, _ *rules.Trash) { t.Stage = rules.Read("1", nil) }, "0 due, 1 0s kept, 2 due"},
		"keep spares the newest":       {three(), keep(rules.Yes, rules.Yes, rules.Yes), "0 due, 1 due, 2 0s kept"},
		"but not one past recall":      {three(), keep(rules.Yes, rules.Yes, rules.No), "0 due, 1 0s kept, 2 due"},
		"an unknown one stays too":     {three(), keep(rules.Yes, rules.Yes, rules.Unknown), "0 due, 1 0s kept, 2 0s kept"},
		"as do all without verdicts":   {three(), keep(), "0 0s kept, 1 0s kept, 2 0s kept"},
		"one statement counts once":    {three().with(aged("1", 2*time.Hour)), keep(rules.Yes, rules.Yes, rules.Yes), "0 due, 1 0s kept, 2 0s kept"},
		"an index follows its twin":    {three(), following(of(deleted("0"), deleted("1")).noting(hold("1", 0))), "0 50m, 1 endless held by 1 in p, 2 due"},
		"and its parent's hold":        {of(deleted("0")), following(of(live("1")).noting(tableHold)), "0 endless held by the table p"},
	} {
		t.Run(name, func(t *testing.T) {
			trash, given := c.table.trash(), timing(nil)
			if given.TableHold = trash.TableHold(); c.change != nil {
				c.change(&given, trash)
			}
			for range 2 { // A second call starts afresh.
				if rules.Deadlines(trash.Items, given); countdown(trash.Items) != c.want {
					t.Fatalf("got %q, want %q", countdown(trash.Items), c.want)
				}
			}
		})
	}
}

func TestLeaksOrphansAndDeletedTablesHaveDeadlinesToo(t *testing.T) {
	meta, found := of(live("0")).meta(), files("x")
	all := []*rules.Item{
		meta.NewLeak("delta", "", found, 0, 0), meta.NewLeak("lock", "", found, now.Add(-time.Hour).UnixMilli(), rules.LockRetention), meta.NewOrphan("7", found),
		rules.NewDeletedTable(&journal.Manifest{At: now.Add(-journal.Day)}), rules.NewDeletedTable(&journal.Manifest{At: now, Deadline: now.Add(30 * journal.Day)}),
	}
	rules.Deadlines(all, timing(journal.Policy{journal.Keep: "1"}))
	if got, want := countdown(all), "delta 1h unseen, lock 1d23h, 7 3d unseen,  6d,  30d"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestNamesAndMarks(t *testing.T) {
	earlier := parked("0.1", 1)
	earlier.Start, earlier.Park.At = 1, now.Add(-10*time.Minute)
	trash := compacted().with(deleted("0.1"), deleted("3")).noting(earlier, hold("3", 0)).trash()
	rules.Deadlines(trash.Items, timing(nil))
	trash.GiveNames()
	var got []string
	for _, it := range trash.Items {
		if trash.Named(it.Name) != it || rules.PlainName(it.Name) != "Segment_"+it.Key.ID {
			t.Errorf("%s does not lead back to its segment", it.Name)
		}
		got = append(got, fmt.Sprint(it.Name, " ", rules.MarkUntil(it, false, now).Year(), " ", rules.MarkUntil(it, true, now).Year()))
	}
	const at = "@expires-2030-01-01T12-50-00Z"
	want := []string{"Segment_0" + at + " 1 2030", "Segment_0.1" + at + " 1 2030", "Segment_0.1" + at + "~2 1 1", "Segment_1" + at + " 1 2030", "Segment_3@held 2130 2130"}
	if fmt.Sprint(got) != fmt.Sprint(want) || trash.Named("0.1").Kind != rules.Deleted || trash.Named("2") != nil {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestSettingsCanOnlyBeLengthened(t *testing.T) {
	policies := []rules.PolicyFile{{"far", journal.Policy{journal.Retention: "9h", journal.Shield: "true"}}, {"near", journal.Policy{journal.Retention: "2h"}}}
	for want, s := range map[string]rules.Settings{
		"1h0m0s default":           rules.NewSettings(nil, nil, nil, 0),
		"1m0s flag":                rules.NewSettings(nil, nil, journal.Policy{journal.Retention: "1m"}, 0),
		"2h0m0s near":              rules.NewSettings(nil, policies, journal.Policy{journal.Retention: "1m"}, time.Hour),
		"3h0m0s flag":              rules.NewSettings(nil, policies, journal.Policy{journal.Retention: "3h"}, 0),
		"4h0m0s carbon.properties": rules.NewSettings(nil, policies, journal.Policy{journal.Retention: "3h"}, 4*time.Hour),
	} {
		if got := fmt.Sprint(s.Retention, " ", s.From[journal.Retention]); got != want || (rules.CheckShort(s, journal.Retention) != nil) != (s.Retention < time.Hour) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
