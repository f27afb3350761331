package carbon_test

import (
	"bytes"
	"maps"
	"path"
	"runtime"
	"strings"
	"testing"

	"carbonfs/snapshot/carbon"
)

func TestIndexesCountTheRowsThatWereLoaded(t *testing.T) {
	for _, c := range []struct {
		dir, pattern string
		want         int64
	}{
		{"01-minor", "0.1_*.carbonindexmerge", 12},
		{"01-minor", "4_*.carbonindexmerge", 3},
		{"09-partitioned", "0.1_*.carbonindexmerge", 10},
		{"06-update-before-compaction", "0_*.carbonindexmerge", 6},
		{"19b-no-merge-index/sales/t", "*-0-0-*.carbonindex", 3},
	} {
		var total int64
		for _, s := range samples(t, c.pattern) {
			if !strings.HasPrefix(s.path, c.dir+"/") {
				continue
			}
			rows, err := carbon.ParseIndex(path.Base(s.path), s.data)
			must(t, err)
			for name, count := range rows {
				sampleIn(t, path.Dir(s.path), name)
				total += count
			}
		}
		if total != c.want {
			t.Errorf("%s %s: %d rows, want %d", c.dir, c.pattern, total, c.want)
		}
	}
}

func TestSchemasTellTablesIndexesAndViewsApart(t *testing.T) {
	read := func(dir string) *carbon.Schema {
		s, err := carbon.ParseSchema(sampleIn(t, dir, "schema"))
		must(t, err)
		return s
	}
	for dir, want := range map[string][4]bool{
		"01-minor/sales/st2":              {},
		"11b-bloom-index/sales/t":         {},
		"11-secondary-index/sales/t_si":   {0: true},
		"11-secondary-index/sales/t":      {1: true},
		"12-materialized-view/sales/t_mv": {2: true},
		"12-materialized-view/sales/t":    {3: true},
	} {
		if s := read(dir); [4]bool{s.IsIndex, s.HasIndex, s.IsView, s.HasView} != want || len(s.TableID) != 36 {
			t.Errorf("%s: got %+v", dir, s)
		}
	}
	index, parent := read("11-secondary-index/sales/t_si"), read("11-secondary-index/sales/t")
	if !index.Indexes(parent) || parent.Indexes(index) || index.Indexes(index) || index.Indexes(read("01-minor/sales/st2")) {
		t.Error("t_si must be the index of its parent, and of nothing else")
	}
	for table, want := range map[string]bool{"t": true, "t_mv": false} {
		if got, err := carbon.ViewReads(sampleIn(t, "12-materialized-view", "mv_schema.t_mv"), table); got != want || err != nil {
			t.Errorf("the view reads %s: %t, %v", table, got, err)
		}
	}
}

func TestCutFilesAreNeverTakenForWhole(t *testing.T) {
	index, schema := sampleIn(t, "01-minor", "0.1_*.carbonindexmerge"), sampleIn(t, "01-minor", "schema")
	for n := range index {
		_, err := carbon.ParseIndex("0.carbonindexmerge", index[:n])
		wantError(t, err, "not a whole index")
	}
	for n := range schema {
		_, err := carbon.ParseSchema(schema[:n])
		wantError(t, err, "not a whole schema")
	}
}

// boastful are short inputs that announce a huge string, list or map, or that nest without end.
var boastful = [][]byte{
	{0x1c, 0x18, 0xff, 0xff, 0xff, 0xff, 0x07},
	{0x19, 0xf8, 0xff, 0xff, 0xff, 0xff, 0x07},
	{0x19, 0x08, 0x00, 0x19, 0x18, 0xff, 0xff, 0xff, 0xff, 0x07},
	{0x1c, 0x4b, 0xff, 0xff, 0xff, 0xff, 0x07, 0x88},
	bytes.Repeat([]byte{0x1c}, 1<<16),
}

func TestAnnouncedSizesAreNotAllocated(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, data := range boastful {
		_, schemaErr := carbon.ParseSchema(data)
		_, indexErr := carbon.ParseIndex("0.carbonindex", data)
		_, mergedErr := carbon.ParseIndex("0.carbonindexmerge", data)
		if schemaErr == nil || indexErr == nil || mergedErr == nil {
			t.Errorf("%.10x: %v, %v, %v", data, schemaErr, indexErr, mergedErr)
		}
	}
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > 4<<20 {
		t.Errorf("refusing took %d bytes", used)
	}
}

func FuzzIndex(f *testing.F) {
	for _, s := range append(seeds(f, "*.carbonindexmerge"), seeds(f, "*.carbonindex")...) {
		f.Add(strings.HasSuffix(s.path, "merge"), s.data)
	}
	f.Fuzz(func(t *testing.T, merged bool, data []byte) {
		name := "0.carbonindex"
		if merged {
			name += "merge"
		}
		rows, err := carbon.ParseIndex(name, data)
		if err != nil {
			return
		}
		for file, count := range rows {
			if path.Dir(path.Join("/d", file)) != "/d" || carbon.ParseName(file).Kind != carbon.Data || count < 0 || !bytes.Contains(data, []byte(file)) {
				t.Fatalf("it gives %d rows for %q", count, file)
			}
		}
		if cut, err := carbon.ParseIndex(name, data[:len(data)-1]); err == nil && !maps.Equal(cut, rows) {
			t.Fatalf("without its last byte it reads as %v, not %v", cut, rows)
		}
	})
}

func FuzzSchema(f *testing.F) {
	for _, s := range seeds(f, "schema") {
		f.Add(s.data)
	}
	f.Add(sampleIn(f, "11-secondary-index/sales/t_si", "schema"))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := carbon.ParseSchema(data)
		if err != nil {
			return
		}
		if s.Indexes(s) || !bytes.Contains(data, []byte(s.TableID)) || s.IsIndex && !bytes.Contains(data, []byte("positionReference")) {
			t.Fatalf("got %+v", s)
		}
		if cut, err := carbon.ParseSchema(data[:len(data)-1]); err == nil && (cut.HasIndex != s.HasIndex || cut.HasView != s.HasView) {
			t.Fatalf("without its last byte it reads as %+v, not %+v", cut, s)
		}
	})
}
