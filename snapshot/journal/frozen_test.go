package journal_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"carbonfs/snapshot/journal"
)

// frozen returns a file of format version 1. Stores keep such files for years:
// never edit them, and add a folder for a new version.
func frozen(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/v1/" + name)
	must(t, err)
	return data
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got the error %v, want one that says %q", err, cause)
	}
}

func wantSame(t testing.TB, want, got any, options ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, options...); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func minute(n int) time.Time { return time.Date(2026, 12, 25, 5, n, 0, 0, time.UTC) }

func TestVersion1JournalStillReads(t *testing.T) {
	j := parse(t, frozen(t, "journal"))
	parent := &journal.Key{ID: "0.1", Start: 1798171743500}
	wantSame(t, []journal.Note{
		{Key: journal.Key{ID: "0.1", Start: 1798171743514}, Follows: parent, Park: &journal.Park{
			Files: journal.Files{Paths: []string{"Metadata/segments/0.1_1798171743514.segment"}},
			Entry: `{"loadName":"0.1","loadStatus":"Success","loadStartTime":"1798171743514"}`, At: minute(3), Order: 2, Twin: parent, Moved: true,
			Sources: []journal.Source{{Key: journal.Key{ID: "0", Start: 1798171740817}, SegmentFile: "0_1798171740817.segment", Rows: 3}},
		}},
		{Key: journal.Key{ID: "5", Start: 1798171740005}, Seen: minute(0), Hold: &journal.Hold{}, Mark: &journal.Mark{
			Entry: `{"loadName":"5","loadStatus":"Marked for Delete","loadStartTime":"1798171740005"}`, Until: 4953848460000,
		}},
		{Key: journal.Key{ID: "7", Start: 1798171740007}, Claim: &journal.Claim{Deadline: minute(2), Table: "/warehouse/sales/t", Files: journal.Files{
			Paths:    []string{"/data/berlin/7_1798171740007.carbonindexmerge", "city=São Paulo/7.partitionmap"},
			Versions: map[string]int64{"city=São Paulo/7.partitionmap": 1798171740100}, Dirs: []string{"city=São Paulo"}, Bytes: 2062,
		}}},
		{Key: journal.Key{Kind: journal.Leak, ID: "Metadata/tableupdatestatus-1", Start: 1798171740001}, Seen: minute(2)},
		{Key: journal.Key{Kind: journal.Orphan, ID: "9", Start: 1798171740009}, Seen: minute(0)},
		{Key: journal.Key{Kind: journal.Table}, Hold: &journal.Hold{Until: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), Reason: "audit", By: "root@node1"}},
	}, j.Notes())
	wantSame(t, []journal.Event{
		{At: minute(0), By: "etl@node1", Action: "start-countdown", Segments: []string{"5", "6"}, More: 2, Detail: "overwritten"},
		{At: minute(1), By: "root@node1", Action: "hold"},
	}, j.Events())
	wantSame(t, ".carbonfs/parked/0.1_1798171743514", j.Notes()[0].ParkedAt())
}

func TestVersion1ManifestStillReads(t *testing.T) {
	m, err := journal.ParseManifest(frozen(t, "manifest"))
	must(t, err)
	wantSame(t, &journal.Manifest{
		Version: 1, Table: "orders", At: minute(0), By: "etl@node1", Deadline: minute(0).AddDate(0, 0, 7), Into: "/warehouse/sales",
		Hold:    &journal.Hold{Until: time.Date(2027, 2, 1, 0, 0, 0, 0, time.UTC), Reason: "audit", By: "root@node1"},
		Indexes: []journal.IndexTable{{Name: "orders_si", TableID: "99884a14-7866-4e58-bab5-a2f74dd1ae9b", As: "old_orders_si"}},
	}, m)
}

func TestVersion1PolicyStillReads(t *testing.T) {
	policy, err := journal.ParsePolicy(frozen(t, "policy"))
	must(t, err)
	wantSame(t, journal.Policy{
		"retention": "1d12h", "table-retention": "30d", "keep": "2", "shield": "true", "paused": "false",
		"lock-type": "zookeeper", "lock-path": "hdfs://namenode:8020/locks", "zookeeper": "zk1:2181,zk2:2181",
	}, policy)
}
