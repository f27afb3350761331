package carbon_test

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"carbonfs/snapshot/carbon"
)

func TestSegmentFileOfAPartitionedLoad(t *testing.T) {
	got, err := carbon.ParseSegmentFile(sampleIn(t, "09-partitioned", "1_*.segment"))
	want := []carbon.Location{
		{Dir: "/country=US/city=New York", Relative: true, Merged: "1_1798171443769.carbonindexmerge", Files: []string{}},
		{Dir: "/country=US/city=__HIVE_DEFAULT_PARTITION__", Relative: true, Merged: "1_1798171443769.carbonindexmerge", Files: []string{}},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestSegmentFilesOfTheEngineAllRead(t *testing.T) {
	var dropped, outside bool
	for _, s := range samples(t, "*.segment") {
		locations, err := carbon.ParseSegmentFile(s.data)
		if err != nil {
			t.Errorf("%s: %v", s.path, err)
		}
		for _, l := range locations {
			dropped, outside = dropped || l.Dropped, outside || !l.Relative
		}
	}
	if !dropped || !outside {
		t.Errorf("found a dropped location: %t, an absolute one: %t", dropped, outside)
	}
}

func TestSegmentFileThatCouldLeadAstrayIsRefused(t *testing.T) {
	for locations, cause := range map[string]string{
		`null`:                                    "no locationMap",
		`[]`:                                      "not a segment file",
		`{"/a":{}}`:                               "unfamiliar status",
		`{"/a":{"status":"success"}}`:             "unfamiliar status",
		`{"/a/../../b":{"status":"Success"}}`:     "lead out",
		`{"\u002e\u002e":{"status":"Success"}}`:   "lead out",
		`{"/a\u0000":{"status":"Success"}}`:       "lead out",
		`{"/":{"status":"Success","files":[""]}}`: "plain file name",
		`{"/":{"status":"Success","files":["../x.carbonindex"]}}`:            "plain file name",
		`{"/":{"status":"Success","mergeFileName":"/x/0.carbonindexmerge"}}`: "plain file name",
	} {
		_, err := carbon.ParseSegmentFile([]byte(`{"locationMap":` + locations + `}`))
		wantError(t, err, cause)
	}
}

func FuzzSegmentFile(f *testing.F) {
	for _, s := range seeds(f, "*.segment") {
		f.Add(s.data)
	}
	f.Add([]byte(`{"locationMap":{"/a/./b..":{"status":"Success","files":["..."]}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		locations, err := carbon.ParseSegmentFile(data)
		if err != nil {
			return
		}
		if !slices.IsSortedFunc(locations, func(a, b carbon.Location) int { return strings.Compare(a.Dir, b.Dir) }) {
			t.Fatalf("the locations are not sorted: %v", locations)
		}
		for _, l := range locations {
			dir := path.Join("/store/table", l.Dir)
			if !strings.HasPrefix(dir+"/", "/store/table/") {
				t.Fatalf("%q leads out of the table", l.Dir)
			}
			for _, name := range append(l.Files, l.Merged) {
				if name != "" && path.Dir(path.Join(dir, name)) != dir {
					t.Fatalf("%q leads out of its folder", name)
				}
			}
		}
	})
}
