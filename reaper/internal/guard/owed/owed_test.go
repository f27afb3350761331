package owed_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"carbonfs/reaper/internal/guard/owed"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

var missed = time.UnixMilli(1_700_000_000_000).UTC()

const (
	data    = "Fact/Part0/Segment_1/part-0-0_batchno0-0-1-1600000000000.snappy.carbondata"
	notes   = "Fact/Part0/Segment_1/notes.txt"
	dropped = "day=1/part-0-0_batchno0-0-2-1600000000000.snappy.carbondata"
)

var key = journal.Key{ID: "1", Start: 1_600_000_000_000}

func loss(reaped bool, files ...string) journal.Loss {
	l := journal.Loss{At: missed, Reaped: reaped}
	for _, file := range files {
		l.Files = append(l.Files, journal.LostFile{Path: file})
	}
	return l
}

func entry(t *testing.T, id, more string) *carbon.Entry {
	t.Helper()
	e, err := carbon.ParseEntry(fmt.Sprintf(`{"loadName":%q,"loadStartTime":"1600000000000",%s}`, id, more))
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func TestRelease(t *testing.T) {
	for _, c := range []struct {
		name      string
		reaped    bool
		change    func(*owed.Facts, *owed.Item)
		files     []string
		dropEntry bool
	}{
		{"before any deadline", false, func(*owed.Facts, *owed.Item) {}, nil, false},
		{"the segment expires", false, func(_ *owed.Facts, it *owed.Item) { it.Expired = true }, []string{notes, data}, true},
		{"a retention passes", false, func(f *owed.Facts, _ *owed.Item) { f.Now = missed.Add(time.Hour) }, []string{notes, dropped}, false},
		{"a retention passes under a hold on the table", false, func(f *owed.Facts, _ *owed.Item) { f.Now, f.Stopped = missed.Add(time.Hour), true }, nil, false},
		{"the table is damaged", false, func(f *owed.Facts, it *owed.Item) { f.Now, f.Sound, it.Expired = missed.AddDate(1, 0, 0), false, true }, nil, false},
		{"the table is unknown", true, func(f *owed.Facts, it *owed.Item) { f.Now, f.Known, it.Expired = missed.AddDate(1, 0, 0), false, true }, nil, false},
		{"it was reaped", true, func(f *owed.Facts, _ *owed.Item) { f.Sound = false }, []string{notes, data, carbon.SchemaFile, dropped}, true},
		{"it was reaped, and a hold needs it", true, func(_ *owed.Facts, it *owed.Item) { it.Held = true }, []string{notes, carbon.SchemaFile, dropped}, false},
		{"its entry is back in the table", false, func(_ *owed.Facts, it *owed.Item) { it.InTable = true }, nil, true},
		{"it is live again", false, func(f *owed.Facts, _ *owed.Item) { f.Items = nil }, nil, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			record := &journal.GuardRecord{
				Losses:  []journal.Loss{loss(c.reaped, data, notes, dropped, carbon.SchemaFile)},
				Entries: []journal.LostEntry{{Note: journal.Note{Key: key}}},
			}
			facts := owed.Facts{Now: missed.Add(time.Hour - 1), Retention: time.Hour, Known: true, Sound: true, Items: []owed.Item{{Key: key, Files: []string{data}}}}
			c.change(&facts, &facts.Items[0])
			got := owed.Release(record, facts)
			if files := slices.Sorted(maps.Keys(got.Files)); !slices.Equal(files, c.files) || got.Entries[key] != c.dropEntry {
				t.Errorf("released %q and the entries %v, want %q and %v", files, got.Entries, c.files, c.dropEntry)
			}
			if owed.Without(record, got); (len(record.Entries) == 0) != c.dropEntry || (len(record.Losses) == 0) != (len(c.files) == 4) {
				t.Errorf("the record is left with %+v", record)
			}
		})
	}
}

func TestAReapedLeakStaysWithItsLostSegment(t *testing.T) {
	const leak = "Metadata/segments/1_1600000000000.segment"
	record := &journal.GuardRecord{Losses: []journal.Loss{loss(false, data), loss(true, leak)}, Entries: []journal.LostEntry{{Note: journal.Note{Key: key}}}}
	if got := owed.Release(record, owed.Facts{Now: missed, Known: true, Sound: true, Items: []owed.Item{{Key: key, Files: []string{data, leak}}}}); !got.IsEmpty() {
		t.Errorf("released %v", got)
	}
}

func TestIsLoss(t *testing.T) {
	const index, parkedData = "Fact/Part0/Segment_1/0_batchno0-0-1-1600000000000.carbonindex", ".carbonfs/parked/0.1_5/file"
	parked := map[string]bool{"moved": true, parkedData: true}
	for file, want := range map[string]bool{
		data: true, notes: true, index: true, carbon.SchemaFile: true, carbon.StatusFile: true, journal.Path: true, parkedData: true,
		"LockFiles/tablestatus.lock": true, "Fact/Part0/Segment_1/.file.crc": true,
		"LockFiles/Segment_1.lock": false, "Metadata/tablestatus.write": false, "Metadata/.tablestatus.crc": false, "_SUCCESS": false,
		"Metadata/stage/123.success": false, "stage_data/part": false, ".Trash/1/Segment_1/part": false, "moved": false,
		journal.PolicyPath: false, ".carbonfs/next-ABC": false, ".carbonfs/parked/0.2_5/file": false,
	} {
		if got := owed.IsLoss(owed.Gone{LostFile: journal.LostFile{Path: file}}, parked); got != want {
			t.Errorf("%s: got %v, want %v", file, got, want)
		}
	}
	if owed.IsLoss(owed.Gone{LostFile: journal.LostFile{Path: index}, Merged: true}, parked) {
		t.Error("an index that was merged is a loss")
	}
	if !owed.IsLoss(owed.Gone{LostFile: journal.LostFile{Path: ".carbonfs/parked/0.2_5/file"}}, nil) {
		t.Error("a parked file is no loss, although the journal is unknown")
	}
}

func TestCleaned(t *testing.T) {
	const deleted, invisible = `"loadStatus":"Marked for Delete"`, `"loadStatus":"Marked for Delete","visibility":"false"`
	held := map[journal.Key]journal.Note{{ID: "7", Start: key.Start}: {Hold: &journal.Hold{}}}
	for name, c := range map[string]struct {
		status, history []*carbon.Entry
		want            string
	}{
		"invisible":                  {status: []*carbon.Entry{entry(t, "1", invisible)}, want: "1"},
		"in the history":             {history: []*carbon.Entry{entry(t, "1", deleted)}, want: "1"},
		"still in the trash":         {status: []*carbon.Entry{entry(t, "1", deleted)}, history: []*carbon.Entry{entry(t, "1", deleted)}},
		"live":                       {status: []*carbon.Entry{entry(t, "1", `"loadStatus":"Success"`)}},
		"a load that never ended":    {history: []*carbon.Entry{entry(t, "1", `"loadStatus":"In Progress"`)}},
		"with no record of its end":  {},
		"held, with its files still": {history: []*carbon.Entry{entry(t, "7", deleted), entry(t, "8", deleted)}, want: "7"},
	} {
		var got []string
		for e := range owed.Cleaned(&journal.GuardRecord{Losses: []journal.Loss{loss(false, data)}}, c.status, c.history, held, missed) {
			got = append(got, e.ID)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTheDateOfAHoldOutlivesItsNote(t *testing.T) {
	marked := entry(t, "1", `"loadStatus":"Compacted","mergedLoadName":"0.1","visibility":"false"`).Marked(missed.AddDate(100, 0, 0).UnixMilli())
	lost := owed.Remember(marked, journal.Note{}, missed)
	if !lost.Hold.InForce(missed.AddDate(200, 0, 0)) || !strings.Contains(lost.Mark.Entry, "Compacted") || strings.Contains(lost.Entry, "visibility") {
		t.Errorf("got %+v", lost)
	}
	if lost := owed.Remember(entry(t, "1", `"loadStatus":"Marked for Delete"`), journal.Note{}, missed); lost.Hold != nil || !lost.Seen.Equal(missed) {
		t.Errorf("a segment that was overwritten gets %+v", lost)
	}
}
