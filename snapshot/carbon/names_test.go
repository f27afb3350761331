package carbon_test

import (
	"path"
	"slices"
	"strings"
	"testing"

	"carbonfs/snapshot/carbon"
)

func TestFileNames(t *testing.T) {
	const block = "part-0-1_batchno0-0-0.10"
	for name, want := range map[string]carbon.Name{
		block + "-17.snappy.carbondata":          {Kind: carbon.Data, ID: "0.10", Stamp: 17, Block: block},
		block + "-18.deletedelta":                {Kind: carbon.Delta, ID: "0.10", Stamp: 18, Block: block},
		"part-0-1_batchno0-0-17.carbondata":      {Kind: carbon.Data, Stamp: 17, Block: "part-0-1_batchno0-0"},
		"part-0-1_batchno0-0-null-17.carbondata": {Kind: carbon.Data, Stamp: 17, Block: "part-0-1_batchno0-0-null"},
		"1_batchno0-0-3-17.carbonindex":          {Kind: carbon.Index, ID: "3", Stamp: 17},
		"1_batchno0-0-17.carbonindex":            {Kind: carbon.Index, Stamp: 17},
		"0.1_17.carbonindexmerge":                {Kind: carbon.Index, ID: "0.1", Stamp: 17},
		"4_17.segment":                           {Kind: carbon.SegmentFile, ID: "4", Stamp: 17},
		"4_17.tmp":                               {Kind: carbon.Temporary, ID: "4", Stamp: 17},
		"17.tmp":                                 {Kind: carbon.Temporary, Stamp: 17},
		"notes.tmp":                              {},
		"4_17.segment.bak":                       {},
		".carbondata":                            {},
		"README":                                 {},
	} {
		want.Base = name
		for _, spelling := range []string{name, "." + name + ".crc", name + ".write"} {
			if got := carbon.ParseName(spelling); got != want {
				t.Errorf("%s: got %+v, want %+v", spelling, got, want)
			}
		}
	}
	if carbon.StatusVersion("tablestatus_17") != 17 || carbon.StatusVersion("tablestatus_17.write") != 0 ||
		carbon.UpdateFileStamp("tableupdatestatus-17") != 17 || carbon.UpdateFileStamp("tableupdatestatus-17/../x") != 0 {
		t.Error("only a whole name of a version has a time")
	}
}

func TestIDs(t *testing.T) {
	ordered := []string{"0", "0.1", "0.2", "0.10", "1", "9", "10", "10.1"}
	if !slices.IsSortedFunc(ordered, carbon.CompareIDs) || slices.ContainsFunc(ordered, func(id string) bool { return !carbon.IsID(id) }) {
		t.Errorf("%v are ids, in that order", ordered)
	}
	for _, id := range []string{"", ".", "..", "1.", ".1", "1.2.3", "-1", "+1", " 1", "1\n", "1/..", "/1", "1e3", "١", strings.Repeat("9", 19)} {
		if carbon.IsID(id) {
			t.Errorf("%q passes for an id", id)
		}
	}
}

func FuzzName(f *testing.F) {
	for _, pattern := range []string{"*.carbondata", "*.carbonindex*", "*.deletedelta", "*.segment"} {
		for _, s := range seeds(f, pattern) {
			f.Add(path.Base(s.path))
		}
	}
	f.Add("Segment_0.1")
	f.Fuzz(func(t *testing.T, name string) {
		n := carbon.ParseName(name)
		switch {
		case !strings.Contains(name, n.Base), !strings.HasPrefix(n.Base, n.Block), n.Stamp < 0, n.ID != "" && !carbon.IsID(n.ID),
			n.Kind == carbon.Unknown && n != carbon.Name{Base: n.Base}:
			t.Fatalf("got %+v", n)
		case n.Kind == carbon.Data && n.Block != "":
			if delta := carbon.ParseName(carbon.DeltaName(n.Block, 5)); delta.Kind != carbon.Delta || delta.Block != n.Block || delta.Stamp != 5 || delta.ID != "" && delta.ID != n.ID {
				t.Fatalf("%+v is not a delta of %+v", delta, n)
			}
		}
		if carbon.IsBaseName(name) && path.Dir(path.Join("/d/e", name)) != "/d/e" {
			t.Fatal("it passes for a plain name, and leads out of its folder")
		}
		if id, ok := carbon.SegmentID(name); ok && (carbon.SegmentName(id) != name || path.Dir(carbon.SegmentDir(id)) != carbon.FactDir) {
			t.Fatalf("it passes for the folder of segment %q", id)
		}
	})
}
