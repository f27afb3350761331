package snapshot_test

import (
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
	"carbonfs/store/storetest"
)

func fuzzMust(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fuzzWarehouse(t testing.TB, root string) *snapshot.Warehouse {
	st, err := store.Open(root, store.Options{})
	fuzzMust(t, err)
	return snapshot.New(st, store.NewLocks(st, store.Options{}), snapshot.Options{Now: storetest.NewClock(storetest.CorpusTime.Add(2 * time.Hour)).Now})
}

func FuzzPlain(f *testing.F) {
	for _, text := range []string{"São Paulo", "a\nb\x1b[31m", `"q" \n`, "\xff\u202e\\\""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		isPlain := func(text string) bool {
			return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) })
		}
		if got := snapshot.Plain(text); !isPlain(got) || isPlain(text) && got != text || len(got) < len(text) {
			t.Fatalf("got %q", got)
		}
	})
}

// FuzzEntryName deletes two tables of one name at one time. Each must have a name of its own in the trash, which gives the table's back.
func FuzzEntryName(f *testing.F) {
	for _, table := range []string{"orders", "Segment_0", "a@held", "a@expires-2026-12-25T11-00-00Z~2", "São\n"} {
		f.Add(table, uint32(3600), false)
		f.Add(table, uint32(0), true)
	}
	f.Fuzz(func(t *testing.T, table string, seconds uint32, held bool) {
		if !carbon.IsBaseName(table) || !utf8.ValidString(table) || len(table) > 200 {
			return
		}
		root := storetest.MemoryDir(t)
		m := journal.Manifest{Table: table, At: storetest.CorpusTime, Deadline: storetest.CorpusTime.Add(7*journal.Day + time.Duration(seconds)*time.Second)}
		want := table + "@expires-" + strings.ReplaceAll(m.Deadline.Format(time.RFC3339), ":", "-")
		if held {
			m.Hold, want = &journal.Hold{}, table+"@held"
		}
		data, err := m.Format()
		fuzzMust(t, err)
		for _, home := range []string{"a", "b"} {
			home = filepath.Join(root, journal.DeletedDir, home)
			fuzzMust(t, os.MkdirAll(filepath.Join(home, journal.TablesDir, table), 0o755))
			fuzzMust(t, os.WriteFile(filepath.Join(home, journal.ManifestFile), data, 0o644))
		}
		deleted, err := fuzzWarehouse(t, root).Deleted(root, snapshot.ForChange)
		fuzzMust(t, err)
		for i, want := range []string{want, want + "~2"} {
			if d := deleted[i]; d.Name != want || snapshot.PlainName(d.Name) != table || !d.IsNamed(table) || deleted[1-i].IsNamed(d.Name) {
				t.Fatalf("it is named %q, which stands for %q; want %q", d.Name, snapshot.PlainName(d.Name), want)
			}
		}
	})
}

// FuzzSurvey gives real tables any tablestatus. Nothing that would be deleted may be a live segment's, or lie outside.
func FuzzSurvey(f *testing.F) {
	var tables []string
	for i, name := range []string{"02-multilevel", "06-update-before-compaction", "09-partitioned", "11b-bloom-index", "16b-crashed-partitioned", "19-flat-folder"} {
		root := storetest.MemoryDir(f)
		fuzzMust(f, os.CopyFS(root, os.DirFS(storetest.Unpack(f, name)+"/store/sales")))
		tables = append(tables, root+"/t")
		status, err := os.ReadFile(filepath.Join(tables[i], carbon.StatusFile))
		fuzzMust(f, err)
		f.Add(uint8(i), status)
	}
	f.Fuzz(func(t *testing.T, which uint8, status []byte) {
		dir := tables[int(which)%len(tables)]
		fuzzMust(t, os.WriteFile(filepath.Join(dir, carbon.StatusFile), status, 0o644))
		w := fuzzWarehouse(t, path.Dir(dir))
		table, err := w.Reread(dir)
		fuzzMust(t, err)
		s := w.Survey(table, snapshot.ForChange)
		if s.CountdownFile(); s.Frozen != nil {
			if s.Damaged && len(s.Check()) == 0 {
				t.Fatalf("check is silent about %v", s.Frozen)
			}
			return
		}
		leaks, _, _ := s.Leaks() // After an error none is reaped.
		for _, it := range append(leaks, s.Items...) {
			if it.Key.Kind == journal.Segment && (s.Named(it.Name) != it || snapshot.PlainName(it.Name) != carbon.SegmentName(it.Key.ID)) {
				t.Fatalf("%s does not name segment %s", it.Name, it.Key.ID)
			}
			files, err := s.Deletable(it)
			if err != nil {
				continue
			}
			for _, file := range files.Paths {
				name := carbon.ParseName(path.Base(file))
				e := s.ByID(name.ID)
				live := e != nil && e.Status.Live() && (name.Base == e.SegmentFile || name.Kind != carbon.SegmentFile && name.Stamp == e.Start)
				if !filepath.IsLocal(file) || live && !s.Needs(file) {
					t.Fatalf("reaping %s would delete %s", it.Name, file)
				}
			}
		}
	})
}
