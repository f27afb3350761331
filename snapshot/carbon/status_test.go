package carbon_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"carbonfs/snapshot/carbon"
)

const compactedEntry = `{"timestamp":"1798171742093","loadStatus":"Compacted","loadName":"0","dataSize":"1218","indexSize":"844",` +
	`"modificationOrDeletionTimestamp":"1798171743977","loadStartTime":"1798171740817","mergedLoadName":"0.1","segmentFile":"0_1798171740817.segment"}`

var meaning = cmpopts.IgnoreUnexported(carbon.Entry{})

func entry(t testing.TB, text string) *carbon.Entry {
	t.Helper()
	e, err := carbon.ParseEntry(text)
	must(t, err)
	return e
}

func TestStatusOfTheEngineIsWrittenBackUnchanged(t *testing.T) {
	for _, s := range append(samples(t, "tablestatus"), samples(t, "tablestatus.history")...) {
		entries, err := carbon.ParseStatus(string(s.data))
		if got := carbon.FormatStatus(entries); err != nil || string(got) != string(s.data) {
			t.Errorf("%s: got %s, %v", s.path, got, err)
		}
	}
}

func TestEntriesOfEachGeneration(t *testing.T) {
	for text, want := range map[string]carbon.Entry{
		compactedEntry: {
			ID: "0", Status: carbon.Compacted, MergedInto: "0.1", HasMergedKey: true, SegmentFile: "0_1798171740817.segment",
			Start: 1798171740817, End: 1798171742093, RetiredAt: 1798171743977, Size: 2062,
		},
		`{"loadName":"1","loadStatus":"Marked for Delete","modificationOrdeletionTimesStamp":"1500000000000","visibility":"false","path":"NA","fileFormat":"COLUMNAR_V3"}`: {
			ID: "1", Status: carbon.MarkedForDelete, RetiredAt: 1500000000000, Invisible: true,
		},
		// Of two deletion times the later counts.
		`{"loadName":"1","loadStatus":"Failure","modificationOrdeletionTimesStamp":"1600000000000","modificationOrDeletionTimestamp":"1500000000000"}`: {
			ID: "1", Status: carbon.Failure, RetiredAt: 1600000000000,
		},
		// A date in an unknown zone, or a time typed in seconds, must not start a countdown.
		`{"loadName":"2","loadStatus":"Compacted","loadStartTime":"02-01-2017 03:04:05:678","timestamp":"02-01-2017 03:04:06","modificationOrdeletionTimesStamp":"02-01-2017 04:00:00"}`: {
			ID: "2", Status: carbon.Compacted, Start: 1483326245678, End: 1483326246000,
		},
		`{"loadName":"2","loadStatus":"Compacted","modificationOrDeletionTimestamp":"1798171743"}`: {ID: "2", Status: carbon.Compacted},
		`{"loadName":"3","loadStatus":"Streaming","fileFormat":"row_v1"}`:                          {ID: "3", Status: carbon.Streaming, Streamed: true},
		`{"loadName":"4","loadStatus":"Success","fileFormat":"parquet","path":"/data/p","updateStatusFileName":"tableupdatestatus-5","updateDeltaEndTimestamp":"7"}`: {
			ID: "4", Status: carbon.Success, Foreign: true, Path: "/data/p", UpdateFile: "tableupdatestatus-5", ChangedAt: 7,
		},
		`{"loadName":0.10,"loadStatus":"Archived","mergedLoadName":null}`: {ID: "0.10", Status: "Archived"},
	} {
		if diff := cmp.Diff(&want, entry(t, text), meaning); diff != "" {
			t.Errorf("%s:\n%s", text, diff)
		}
	}
}

func TestStatusRepairedByHandReadsAsTheCleanOne(t *testing.T) {
	clean := "[" + compactedEntry + "]"
	for name, text := range map[string]string{
		"byte order mark": "\ufeff" + clean,
		"newline":         clean + "\n",
		"CRLF":            clean + "\r\n\r\n",
		"spaces":          " " + strings.NewReplacer(`":`, `": `, `,`, ",\t").Replace(clean) + " ",
		"numbers":         strings.NewReplacer(`"0"`, `0`, `"0.1"`, `0.1`, `"1218"`, `1218`, `"1798171743977"`, `1798171743977`).Replace(clean),
		"escapes":         strings.NewReplacer("loadName", `load\u004eame`, "Compacted", `\u0043ompacted`).Replace(clean),
		"boolean":         strings.Replace(clean, "{", `{"visibility":true,`, 1),
		"unknown keys":    strings.Replace(clean, "{", `{"note":{"loadName":"9","by":["me"]},`, 1),
	} {
		got, err := carbon.ParseStatus(text)
		if diff := cmp.Diff([]*carbon.Entry{entry(t, compactedEntry)}, got, meaning); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestStatusThatEnginesMisreadIsRefusedWithTheCause(t *testing.T) {
	clean := "[" + compactedEntry + "]"
	edit := func(old, with string) string { return strings.Replace(clean, old, with, 1) }
	for _, c := range []struct{ text, cause string }{
		{"", "empty"},
		{"\ufeff\r\n", "empty"},
		{"\xff\xfe[\x00]\x00", "UTF-16"},
		{edit(",", ",\n"), "several lines"},
		{edit(",", ",\r"), "several lines"},
		{"\n" + clean, "several lines"},
		{clean[:40], "not valid JSON at byte 40"},
		{edit("}]", "},]"), "not valid JSON"},
		{clean + clean, "not valid JSON"},
		{clean + "\x00\x00", "not valid JSON"},
		{compactedEntry, "not a JSON array"},
		{"null", "not a JSON array"},
		{edit("}]", "},null]"), "entry 2: it is not a JSON object"},
		{edit("loadStatus", "loadstatus"), "must be spelled loadStatus"},
		{edit("Compacted", "COMPACTED"), `must be spelled "Compacted"`},
		{edit("Compacted", "Success "), `must be spelled "Success"`},
		{edit("{", `{"loadStatus":"Success",`), "loadStatus twice"},
		{edit(`"0.1"`, `["0.1"]`), "mergedLoadName is not a string"},
		{edit("loadName", "ln"), "no loadName"},
		{edit(`"Compacted"`, "null"), "no loadStatus"},
		{strings.Repeat("[", 1<<20), "exceeded max depth"},
	} {
		_, err := carbon.ParseStatus(c.text)
		wantError(t, err, c.cause)
	}
}

func TestStatusHasALimitFarAboveAMillionEntries(t *testing.T) {
	if testing.Short() {
		t.Skip("SKIPPED: -short leaves out the largest inputs")
	}
	const one = `{"loadName":1,"loadStatus":"Success"}`
	_, err := carbon.ParseStatus("[" + strings.Repeat(one+",", 4_000_000) + one + "]")
	wantError(t, err, "more than 4000000 entries")
}

func TestProtectedEntries(t *testing.T) {
	for ids, want := range map[string]string{
		"": "", "0 1 2": "0 2", "3 0 9 10 4": "3 0 10", "0 1 2 0.1": "0 2", "0 4.1 4 1": "0 4", "0 4 4.1": "0 4", "2 7.1": "2 7.1",
	} {
		var entries []*carbon.Entry
		for id := range strings.FieldsSeq(ids) {
			entries = append(entries, entry(t, fmt.Sprintf(`{"loadName":%q,"loadStatus":"Compacted"}`, id)))
		}
		var got []string
		protected := carbon.Protected(entries)
		for _, e := range entries {
			if protected[e] {
				got = append(got, e.ID)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("of %q, %q are protected, want %q", ids, got, want)
		}
	}
}

func TestEditsWriteWhatBothGenerationsOfEnginesRead(t *testing.T) {
	e := entry(t, `{"x":[1, 2],"loadStatus":"Compacted","loadName":"1","mergedLoadName":"0.1","modificationOrdeletionTimesStamp":1500000000000}`)
	const held = `"modificationOrdeletionTimesStamp":"1900000000000","modificationOrDeletionTimestamp":"1900000000000"}`
	overwritten := entry(t, strings.Replace(e.Marked(19e11).JSON(), "Failure", "Marked for Delete", 1))
	for _, c := range []struct {
		got  *carbon.Entry
		want string
	}{
		{e.Revived(), `{"x":[1, 2],"loadStatus":"Success","loadName":"1"}`},
		{e.Claimed(), strings.Replace(e.JSON(), "}", `,"visibility":"false"}`, 1)},
		{e.Marked(19e11), `{"x":[1, 2],"loadStatus":"Failure","loadName":"1","mergedLoadName":"0.1",` + held},
		{e.Merged("0.2", 19e11), `{"x":[1, 2],"loadStatus":"Compacted","loadName":"1","mergedLoadName":"0.2",` + held},
		{e.Marked(19e11).Unmarked(e), e.JSON()},
		{overwritten.Unmarked(e), strings.Replace(e.JSON(), "Compacted", "Marked for Delete", 1)},
		{entry(t, `{"loadName":"1","loadStatus":"Compacted","fileFormat":"row_v1"}`).Revived(), `{"loadName":"1","loadStatus":"Streaming Finish","fileFormat":"row_v1"}`},
	} {
		if c.got.JSON() != c.want {
			t.Errorf("got  %s\nwant %s", c.got.JSON(), c.want)
		}
	}
}

// members lists an entry's keys and values in order, as encoding/json reads them, but for some keys.
func members(t *testing.T, e *carbon.Entry, except ...string) (found [][2]string) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(e.JSON()))
	_, err := decoder.Token()
	must(t, err)
	for decoder.More() {
		key, err := decoder.Token()
		must(t, err)
		var value json.RawMessage
		must(t, decoder.Decode(&value))
		if !slices.Contains(except, key.(string)) {
			found = append(found, [2]string{key.(string), string(value)})
		}
	}
	return found
}

func FuzzStatus(f *testing.F) {
	for _, s := range seeds(f, "tablestatus") {
		f.Add(string(s.data))
	}
	f.Add("\ufeff" + `[ { "a\"\u00e9" : [ {} ] , "load\u004eame" : 1 , "loadStatus" : "Success", "visibility" : null } ]` + "\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		entries, err := carbon.ParseStatus(text)
		if err != nil {
			return
		}
		var reference []json.RawMessage
		must(t, json.Unmarshal([]byte(strings.TrimPrefix(text, "\ufeff")), &reference))
		if !slices.EqualFunc(entries, reference, func(e *carbon.Entry, raw json.RawMessage) bool { return e.JSON() == string(raw) }) {
			t.Fatalf("the entries are not those of encoding/json: %s", carbon.FormatStatus(entries))
		}
		again, err := carbon.ParseStatus(string(carbon.FormatStatus(entries)))
		if diff := cmp.Diff(entries, again, cmp.AllowUnexported(carbon.Entry{})); err != nil || diff != "" {
			t.Fatalf("it does not read back: %v\n%s", err, diff)
		}
		for _, e := range entries {
			checkEdits(t, e)
		}
	})
}

// checkEdits requires that each edit has its effect, and keeps all other keys in their order.
func checkEdits(t *testing.T, e *carbon.Entry) {
	const at = 1_900_000_000_000
	retiring := []string{"loadStatus", "modificationOrDeletionTimestamp", "modificationOrdeletionTimesStamp"}
	merging := append(slices.Clone(retiring), "mergedLoadName")
	check := func(name string, got *carbon.Entry, keys []string, effect func(*carbon.Entry) bool) {
		read, err := carbon.ParseStatus(string(carbon.FormatStatus([]*carbon.Entry{got})))
		if err != nil || !cmp.Equal(read[0], got, meaning) || !effect(got) || got.ID != e.ID || got.Start != e.Start ||
			!slices.Equal(members(t, got, keys...), members(t, e, keys...)) {
			t.Fatalf("%s turns %s into %s (%v)", name, e.JSON(), got.JSON(), err)
		}
	}
	check("Claimed", e.Claimed(), []string{"visibility"}, func(g *carbon.Entry) bool { return g.Invisible })
	check("Revived", e.Revived(), merging, func(g *carbon.Entry) bool {
		return g.Status.Live() && len(members(t, g)) == len(members(t, g, merging...))+1
	})
	check("Merged", e.Merged("7.1", at), merging, func(g *carbon.Entry) bool {
		return g.Status == carbon.Compacted && g.MergedInto == "7.1" && g.RetiredAt == at
	})
	check("Marked", e.Marked(at), retiring, func(g *carbon.Entry) bool { return g.Status == carbon.Failure && g.RetiredAt == at })
	if e.Status.Known() {
		check("Unmarked", e.Marked(at).Unmarked(e), retiring, func(g *carbon.Entry) bool { return cmp.Equal(g, e, meaning) })
	}
}
