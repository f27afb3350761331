package onhdfs

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

// Table is the table of ManyDeleted, and of most cases of the corpus.
const Table = "sales/t"

// ManyDeleted writes a store whose table has the deleted segments 0 to n-1,
// and the live segment n. It returns what a reaper must delete, each folder after its files.
func ManyDeleted(t testing.TB, n int) (root string, doomed []string) {
	t.Helper()
	model := filepath.Join(storetest.Unpack(t, "01-minor"), "store/sales/st2")
	root = t.TempDir()
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(model, name))
		rig.Must(t, err)
		return data
	}
	write := func(name string, data []byte) string {
		name = filepath.Join(Table, name)
		rig.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		rig.Must(t, os.WriteFile(filepath.Join(root, name), data, 0o644))
		return name
	}
	write("Metadata/schema", read("Metadata/schema"))
	write("LockFiles/tablestatus.lock", nil)
	const from = "Fact/Part0/Segment_4/"
	index, data := read(from+"4_1798171743225.carbonindexmerge"), read(from+"part-0-0_batchno0-0-4-1798171743225.snappy.carbondata")
	var entries []map[string]string
	for id := range n + 1 {
		stamp := strconv.Itoa(1700000000000 + 1000*id)
		folder, name := fmt.Sprint("Fact/Part0/Segment_", id), fmt.Sprint(id, "_", stamp)
		entry := map[string]string{"loadName": strconv.Itoa(id), "loadStatus": "Success", "loadStartTime": stamp, "timestamp": stamp,
			"dataSize": strconv.Itoa(2 * len(data)), "indexSize": strconv.Itoa(len(index)), "segmentFile": name + ".segment"}
		files := []string{
			write(fmt.Sprintf("%s/part-0-0_batchno0-0-%d-%s.snappy.carbondata", folder, id, stamp), data),
			write(fmt.Sprintf("%s/part-0-1_batchno0-0-%d-%s.snappy.carbondata", folder, id, stamp), data),
			write(folder+"/"+name+".carbonindexmerge", index),
			write("Metadata/segments/"+name+".segment", fmt.Appendf(nil,
				`{"locationMap":{"/%s":{"files":[],"partitions":[],"status":"Success","mergeFileName":"%s.carbonindexmerge","isRelative":true}}}`, folder, name)),
		}
		if id < n {
			entry["loadStatus"], entry["modificationOrDeletionTimestamp"] = "Marked for Delete", "1710000000000"
			doomed = append(append(doomed, files...), filepath.Join(Table, folder))
		}
		entries = append(entries, entry)
	}
	status, err := json.Marshal(entries)
	rig.Must(t, err)
	write("Metadata/tablestatus", status)
	return root, doomed
}

// AwaitReaping returns once a store from ManyDeleted has lost some files, but not most.
func (s *Store) AwaitReaping(n int) {
	s.T.Helper()
	Eventually(s.T, func() string {
		switch left := s.Files(Table + "/Fact"); {
		case left == 3*(n+1):
			return "nothing has been deleted"
		case left < n:
			s.T.Fatalf("only %d files are left, so the reap cannot be caught halfway", left)
		}
		return ""
	})
}

// AwaitReaped checks all that a finished reap of a store from ManyDeleted must leave.
func (s *Store) AwaitReaped(local string, n int) {
	s.T.Helper()
	want := []Entry{{LoadName: "0", LoadStatus: "Marked for Delete", Visibility: "false"}, {LoadName: strconv.Itoa(n), LoadStatus: "Success"}}
	Eventually(s.T, func() string {
		if got := s.Entries(Table, "tablestatus"); !slices.Equal(got, want) {
			return fmt.Sprintf("tablestatus has %d entries, starting %v", len(got), got[:min(3, len(got))])
		}
		return ""
	})
	var history, archived []int
	for _, entry := range s.Entries(Table, "tablestatus.history") {
		id, err := strconv.Atoi(entry.LoadName)
		rig.Must(s.T, err)
		history = append(history, id)
	}
	for id := 1; id < n; id++ {
		archived = append(archived, id)
	}
	slices.Sort(history)
	rig.Equal(s.T, "the history", history, archived)
	live := fmt.Sprint(Table, "/Fact/Part0/Segment_", n)
	rig.Equal(s.T, "the live segment", Tree(s.T, s.Download(live)), Tree(s.T, filepath.Join(local, live)))
	rig.Equal(s.T, "data files left", s.Files(Table+"/Fact"), 3)
	rig.Equal(s.T, ".segment files left", s.Files(Table+"/Metadata/segments"), 1)
}
