package journal_test

import (
	"bytes"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"carbonfs/snapshot/journal"
)

const header = `{"carbonfs-journal":1}` + "\n"

func nothingStaged(string) bool { return false }

func parse(t testing.TB, data []byte) *journal.Journal {
	t.Helper()
	j, err := journal.Parse(data, nothingStaged)
	must(t, err)
	return j
}

func TestJournalCutAnywhereIsItsWholeLines(t *testing.T) {
	data := frozen(t, "journal")
	for n := len(header); n <= len(data); n++ {
		whole := data[:bytes.LastIndexByte(data[:n], '\n')+1]
		// After a power cut, some file systems show the lost part as zeros.
		for _, torn := range [][]byte{data[:n], slices.Concat(data[:n], make([]byte, 9))} {
			j := parse(t, torn)
			wantSame(t, parse(t, whole).Notes(), j.Notes())
			wantSame(t, len(torn) == len(whole), j.Appendable)
		}
	}
}

func TestRecordIsOnlyAnIntentWhileItsStagedFileExists(t *testing.T) {
	data := frozen(t, "journal")
	j, err := journal.Parse(data, func(name string) bool { return name == "next-C" })
	must(t, err)
	wantSame(t, parse(t, data).Notes()[1:], j.Notes())
	wantSame(t, false, j.Appendable)
	wantSame(t, j.Notes(), parse(t, j.Compacted()).Notes())
}

func TestDamagedJournalIsRefusedWithTheCause(t *testing.T) {
	note := func(fields string) string { return header + `{"notes":[{` + fields + "}]}\n" }
	park := func(fields string) string {
		return note(`"id":"1","park":{"entry":"{\"loadName\":\"1\",\"loadStatus\":\"Success\"}",` + fields + "}")
	}
	for _, c := range []struct{ text, cause string }{
		{"", "line 1"},
		{"{}\n", "line 1"},
		{`{"carbonfs-journal":3}` + "\n", "newer carbonfs"},
		{header + "{\"notes\":[\n{}\n", "line 2"},
		{header + `{"staged":"next-/../../Metadata/schema"}` + "\n", "not the name of a staged file"},
		{header + `{"staged":"policy"}` + "\n", "not the name of a staged file"},
		{note(`"id":"../1"`), "not a segment id"},
		{note(`"kind":"leak","id":"../../x","park":{}`), "not a segment id"},
		{note(`"id":"1","mark":{"entry":"{"}`), "not valid JSON"},
		{note(`"id":"1","park":{"entry":"{\"loadName\":\"2\",\"loadStatus\":\"Success\"}"}`), "is damaged"},
		{note(`"id":"1","claim":{"files":["../u/1_1.segment"]}`), "outside the table"},
		{note(`"id":"1","claim":{"files":["a/../../u"]}`), "outside the table"},
		{note(`"id":"1","claim":{"files":["/u/1_1.segment"]}`), "outside the table"},
		{note(`"id":"1","claim":{"files":["/u/notes.txt"],"table":"/t"}`), "outside the table"},
		{note(`"id":"1","claim":{"dirs":["."]}`), "outside the table"},
		{note(`"id":"1","claim":{"dirs":["/u"],"table":"/t"}`), "outside the table"},
		{park(`"files":["/u/1_1.segment"]`), "outside the table"},
		{park(`"dirs":[".."]`), "outside the table"},
	} {
		_, err := journal.Parse([]byte(c.text), nothingStaged)
		wantError(t, err, c.cause)
	}
}

func TestOneLongHoldDoesNotKeepAYearOfRecords(t *testing.T) {
	held := journal.Note{Key: journal.Key{ID: "0"}, Hold: &journal.Hold{Reason: "audit"}}
	data := append([]byte(header), journal.Record{Notes: []journal.Note{held}}.Line()...)
	wantSame(t, false, parse(t, data).Bloated())
	for i := 1; i <= 8760; i++ {
		key := journal.Key{ID: strconv.Itoa(i)}
		data = append(data, journal.Record{Notes: []journal.Note{{Key: key, Seen: minute(i)}}}.Line()...)
		data = append(data, journal.Record{Notes: []journal.Note{{Key: key}}, Events: []journal.Event{{At: minute(i), Action: "reap"}}}.Line()...)
	}
	j := parse(t, data)
	compacted := parse(t, j.Compacted())
	events := compacted.Events()
	wantSame(t, []journal.Note{held}, compacted.Notes())
	wantSame(t, j.Events()[8760-len(events):], events)
	if !j.Bloated() || compacted.Bloated() || len(j.Compacted()) > len(data)/10 || len(events) < 100 {
		t.Errorf("%d bytes became %d, with %d events", len(data), len(j.Compacted()), len(events))
	}
}

func TestEventNamesAHundredSegmentsAndCountsTheRest(t *testing.T) {
	record := journal.Record{Events: []journal.Event{{Action: "reap", Segments: make([]string, 250)}}}
	got := parse(t, append([]byte(header), record.Line()...)).Events()[0]
	wantSame(t, []int{100, 150, 250}, []int{len(got.Segments), got.More, len(record.Events[0].Segments)})
}

func FuzzJournal(f *testing.F) {
	f.Add(frozen(f, "journal"))
	for line := range bytes.Lines(frozen(f, "journal")) {
		f.Add(append([]byte(header), line...))
	}
	f.Add([]byte(header + `{"events":[{"at":"2026-12-25T00:00:00+24:00"}]}` + "\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		j, err := journal.Parse(data, nothingStaged)
		if err != nil {
			return
		}
		inside := func(names ...string) {
			for _, name := range names {
				if path.IsAbs(name) || !strings.HasPrefix(path.Join("/store/table", name), "/store/table/") {
					t.Fatalf("%q is outside the table", name)
				}
			}
		}
		for _, n := range j.Notes() {
			if n.Park != nil {
				inside(slices.Concat(n.Park.Paths, n.Park.Dirs, []string{n.ParkedAt()})...)
			}
			if n.Claim != nil {
				inside(n.Claim.Dirs...)
				inside(slices.DeleteFunc(slices.Clone(n.Claim.Paths), func(name string) bool { return path.IsAbs(name) && n.Claim.Table != "" })...)
			}
		}
		compacted := j.Compacted()
		again := parse(t, compacted)
		wantSame(t, j.Notes(), again.Notes(), cmpopts.EquateEmpty())
		wantSame(t, true, again.Appendable)

		record := journal.Record{Notes: []journal.Note{{Key: journal.Key{ID: "5", Start: 1798171740005}, Seen: minute(9)}}}
		if j.Appendable {
			wantSame(t, j.With(record, 0).Notes(), parse(t, slices.Concat(data, record.Line())).Notes())
		}
	})
}

func TestDamagedManifestIsRefusedWithTheCause(t *testing.T) {
	for _, c := range [][3]string{
		{`table":1`, `table":2`, "newer carbonfs"},
		{`table":1`, `table":0`, "lacks a version"},
		{`"orders"`, `"../orders"`, "plain table name"},
		{`"orders_si"`, `".."`, "plain table name"},
		{`"old_orders_si"`, `"/etc"`, "plain table name"},
		{`"deadline"`, `"dead"`, "a time"},
		{`"2027-01-01T05:00:00Z"`, `"next week"`, "not a manifest"},
	} {
		_, err := journal.ParseManifest(bytes.Replace(frozen(t, "manifest"), []byte(c[0]), []byte(c[1]), 1))
		wantError(t, err, c[2])
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(frozen(f, "manifest"))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := journal.ParseManifest(data)
		if err != nil {
			return
		}
		names := []string{m.Table}
		for _, index := range m.Indexes {
			if names = append(names, index.Name); index.As != "" {
				names = append(names, index.As)
			}
		}
		for _, name := range names {
			if path.Dir(path.Join("/store/db", name)) != "/store/db" {
				t.Fatalf("%q leads out of its folder", name)
			}
		}
		if data, err = m.Format(); err == nil { // A failure stops the change, with a message.
			again, err := journal.ParseManifest(data)
			must(t, err)
			wantSame(t, m, again, cmpopts.EquateEmpty())
		}
	})
}
