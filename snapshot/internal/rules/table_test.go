package rules_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
)

var (
	now   = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	began = now.Add(-48 * time.Hour).UnixMilli()
	errIO = errors.New("input/output error")
)

func ago(d time.Duration) string { return fmt.Sprint(now.Add(-d).UnixMilli()) }

const (
	retiredAt = "modificationOrDeletionTimestamp"
	changedAt = "updateDeltaEndTimestamp"
)

func key(id string) journal.Key { return journal.Key{ID: id, Start: began} }

// entry is a finished load. pairs set keys, or with "" remove them.
func entry(id string, status carbon.Status, pairs ...string) *carbon.Entry {
	keys := map[string]string{
		"loadName": id, "loadStatus": string(status), "loadStartTime": fmt.Sprint(began), "timestamp": fmt.Sprint(began + 1),
		"dataSize": "100", "segmentFile": fmt.Sprint(id, "_", began, ".segment"),
	}
	for pair := range slices.Chunk(pairs, 2) {
		keys[pair[0]] = pair[1]
	}
	maps.DeleteFunc(keys, func(_, value string) bool { return value == "" })
	text, _ := json.Marshal(keys)
	e, err := carbon.ParseEntry(string(text))
	if err != nil {
		panic(err)
	}
	return e
}

func live(id string, pairs ...string) *carbon.Entry { return entry(id, carbon.Success, pairs...) }

func deleted(id string, pairs ...string) *carbon.Entry {
	return entry(id, carbon.MarkedForDelete, append([]string{retiredAt, ago(10 * time.Minute)}, pairs...)...)
}

func source(id, into string, pairs ...string) *carbon.Entry {
	return entry(id, carbon.Compacted, append([]string{retiredAt, ago(10 * time.Minute), "mergedLoadName", into}, pairs...)...)
}

// table is a table with no store. Unless a test says otherwise, each load has 3 rows, and each merged segment its sources' rows.
type table struct {
	entries  []*carbon.Entry
	notes    []journal.Note
	events   []journal.Event
	contents map[string]*rules.Contents
	history  []*carbon.Entry
	deletes  map[string][]carbon.Deletion
	index    *table
	// then changes the facts once they are gathered.
	then func(*rules.Facts)
}

// compacted has 0 and 1 merged into 0.1, and 2 live.
func compacted() *table {
	return &table{entries: []*carbon.Entry{source("0", "0.1"), source("1", "0.1"), live("2"), live("0.1")}}
}

// twice has 0 and 1 merged into 0.1, and that and 2 into 0.2.
func twice() *table {
	return &table{entries: []*carbon.Entry{source("0", "0.1"), source("1", "0.1"), source("2", "0.2"), source("0.1", "0.2"), live("0.2")}}
}

// undone has 0 and 1 live again, and 0.1 parked.
func undone() *table {
	return &table{entries: []*carbon.Entry{live("0"), live("1")}, notes: []journal.Note{parked("0.1", 1, "0", "1")}}
}

// emptied has segment 1 retired by a DELETE, with some rows left.
func emptied(left int64) *table {
	t := of(live("0"), deleted("1", changedAt, ago(10*time.Minute)))
	t.deletes = map[string][]carbon.Deletion{"1": {{Block: "b", Rows: 3, Whole: true}}}
	return t.holding("1", rows(left))
}

func of(entries ...*carbon.Entry) *table { return &table{entries: entries} }

func parked(id string, order int64, sources ...string) journal.Note {
	park := &journal.Park{Entry: live(id).JSON(), At: now.Add(-5 * time.Minute), Order: order, Moved: true, Files: journal.Files{Paths: []string{dataFile(id)}}}
	for _, s := range sources {
		park.Sources = append(park.Sources, journal.Source{Key: key(s), SegmentFile: live(s).SegmentFile, Rows: 3})
	}
	return journal.Note{Key: key(id), Park: park}
}

// with replaces entries by id, or appends them.
func (t *table) with(entries ...*carbon.Entry) *table {
	for _, e := range entries {
		if i := slices.IndexFunc(t.entries, func(o *carbon.Entry) bool { return o.ID == e.ID }); i >= 0 {
			t.entries[i] = e
		} else {
			t.entries = append(t.entries, e)
		}
	}
	return t
}

func (t *table) without(id string) *table {
	t.entries = slices.DeleteFunc(t.entries, func(e *carbon.Entry) bool { return e.ID == id })
	return t
}

func (t *table) archived(entries ...*carbon.Entry) *table {
	for _, e := range entries {
		t.without(e.ID).history = append(t.history, e)
	}
	return t
}

func (t *table) noting(notes ...journal.Note) *table {
	t.notes = append(t.notes, notes...)
	return t
}

func (t *table) holding(id string, c *rules.Contents) *table {
	if t.contents == nil {
		t.contents = map[string]*rules.Contents{}
	}
	t.contents[id] = c
	return t
}

func (t *table) and(change func(*table)) *table {
	change(t)
	return t
}

func (t *table) where(change func(*rules.Facts)) *table {
	t.then = change
	return t
}

func (t *table) unreadable(id string, err error) *table {
	return t.where(func(f *rules.Facts) { f.Contents[key(id)] = rules.Read[*rules.Contents](nil, err) })
}

func rows(n int64) *rules.Contents { return in(folder("a", n)) }

func folder(dir string, n int64) rules.Folder { return rules.Folder{Dir: dir, Rows: n, Written: n} }

func in(folders ...rules.Folder) *rules.Contents { return &rules.Contents{Folders: folders} }

func but(c *rules.Contents, change func(*rules.Contents)) *rules.Contents {
	change(c)
	return c
}

func lostData(c *rules.Contents) { c.Flaw, c.DataLost = rules.Missing("part-0"), true }

func lostIndex(c *rules.Contents) {
	c.Flaw, c.Folders = rules.Missing("index"), []rules.Folder{{Dir: "a", IndexLost: true, Uncounted: true}}
}

func cutIndex(c *rules.Contents) {
	lostIndex(c)
	c.Flaw = &rules.Damage{File: "index", Err: errors.New("it is not a whole index")}
}

func (t *table) meta() *rules.Metadata {
	return rules.NewMetadata(t.entries, (&journal.Journal{}).With(journal.Record{Notes: t.notes, Events: t.events}, 0))
}

func (t *table) trash() *rules.Trash { return rules.NewTrash(t.meta(), now, nil, nil) }

func (t *table) rowsOf(id string) (n int64) {
	if !carbon.IsMergedID(id) {
		return 3
	}
	for _, e := range slices.Concat(t.entries, t.history) {
		if e.MergedInto == id && carbon.CompareIDs(e.ID, id) != 0 && (!carbon.IsMergedID(e.ID) || carbon.CompareIDs(e.ID, id) < 0) {
			n += t.rowsOf(e.ID)
		}
	}
	return max(n, 6)
}

func dataFile(id string) string {
	return fmt.Sprintf("%s/part-0-0_batchno0-0-%s-%d.carbondata", carbon.SegmentDir(id), id, began)
}

func files(names ...string) *rules.Files {
	found := &rules.Files{}
	for _, name := range names {
		info, _ := fs.Stat(fstest.MapFS{"f": {Data: make([]byte, 10), ModTime: time.UnixMilli(began)}}, "f")
		file := rules.File{Path: name, Info: info, Name: carbon.ParseName(path.Base(name))}
		file.Aside = file.Name.Kind == carbon.SegmentFile
		found.List = append(found.List, file)
	}
	return found
}

// gather gives just the facts that the rules say they need, so a need that they forget shows as unknown.
func (t *table) gather(needs rules.Needs, deleting []*rules.Item) *rules.Facts {
	f := &rules.Facts{
		HasView: rules.Read(false, nil), Deletions: rules.Read(rules.NewDeletions(t.deletes), nil), History: rules.Read(t.history, nil),
		Running: rules.Read[[]*carbon.Entry](nil, nil), Stage: rules.Read("", nil), Indexes: rules.Read[[]rules.Index](nil, nil),
		Contents: map[journal.Key]rules.Fact[*rules.Contents]{}, Files: map[journal.Key]rules.Fact[*rules.Files]{},
		Owners: map[string]rules.Fact[*rules.Owners]{}, Unindexed: map[journal.Key]rules.Fact[string]{}, LateDeltas: map[journal.Key]rules.Fact[string]{},
	}
	for _, s := range needs.Counted {
		c := t.contents[s.ID]
		if c == nil {
			c = rows(t.rowsOf(s.ID))
		}
		f.Contents[journal.KeyOf(s.Entry)] = rules.Read(c, nil)
	}
	for _, it := range needs.Returning {
		f.Unindexed[it.Key] = rules.Read("", nil)
	}
	for _, it := range needs.Late {
		f.LateDeltas[it.Key] = rules.Read("", nil)
	}
	for _, e := range needs.Parked {
		f.Files[journal.KeyOf(e)] = rules.Read(files(dataFile(e.ID)), nil)
	}
	for _, it := range deleting {
		name := path.Join(rules.SegmentOf(it).Home, dataFile(it.Key.ID))
		f.Files[it.Key], f.Owners[path.Dir(name)] = rules.Read(files(name), nil), rules.Read(&rules.Owners{}, nil)
	}
	if t.index != nil {
		trash, twins := t.index.trash(), rules.Needs{Parked: t.index.entries}
		for _, it := range trash.Items {
			twins.Counted = append(twins.Counted, rules.SegmentOf(it))
		}
		f.Indexes = rules.Read([]rules.Index{{Name: "ix", Trash: trash, Facts: t.index.gather(twins, nil)}}, nil)
	}
	if t.then != nil {
		t.then(f)
	}
	return f
}

func items(t *testing.T, trash *rules.Trash, ids string) (found []*rules.Item) {
	t.Helper()
	for id := range strings.FieldsSeq(ids) {
		if found = append(found, trash.Item(key(id))); found[len(found)-1] == nil {
			t.Fatalf("the trash has no %s", id)
		}
	}
	return found
}

func wantAnswer(t *testing.T, got rules.Answer, text string, want rules.Outcome, part string) {
	t.Helper()
	if got.Reason != nil {
		text = got.Reason.Error()
	}
	if got.Outcome != want || !strings.Contains(text, part) || (got.Reason == nil) != (want == rules.Yes) {
		names := []string{"unknown", "yes", "no"}
		t.Fatalf("got %s: %q; want %s: %q", names[got.Outcome], text, names[want], part)
	}
}

func TestRulesCanReachNoStore(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}}`, ".").Output()
	if err != nil || !strings.Contains(string(out), "carbonfs/snapshot/carbon") || strings.Contains(string(out), "carbonfs/store") {
		t.Fatalf("the rules depend on: %s %v", out, err)
	}
	out, err = exec.Command("go", "list", "-f", `{{join .Imports " "}}`, ".").Output()
	if err != nil || slices.ContainsFunc(strings.Fields(string(out)), func(name string) bool { return slices.Contains([]string{"os", "net", "sync", "syscall"}, name) }) {
		t.Fatalf("the rules import: %s %v", out, err)
	}
}
