package local_test

import (
	"encoding/json"
	"testing"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

func TestSyntheticStoresAreSound(t *testing.T) {
	for name, partitions := range map[string]int{"plain": 0, "partitioned": 3} {
		t.Run(name, func(t *testing.T) {
			root, binary := t.TempDir(), storetest.Binary(t)
			rig.Must(t, storetest.Synthetic{
				Tables: 2, Compactions: 2, Deleted: 3, Live: 2, Retired: rig.LongAgo(), Partitions: partitions, Linked: true,
			}.Write(root))
			rig.Output(t, binary, "check", root)
			var trash []struct{ Recallable bool }
			rig.Must(t, json.Unmarshal(rig.Output(t, binary, "trash", root, "--json"), &trash))
			recallable := 0
			for _, entry := range trash {
				if entry.Recallable {
					recallable++
				}
			}
			if want := 2 * (2*4 + 3); len(trash) != want || recallable != want {
				t.Fatalf("%d of %d entries are recallable, want all of %d", recallable, len(trash), want)
			}
			rig.Output(t, binary, "reap", root)
			rig.ExpectSegments(t, root, 4)
			rig.Output(t, binary, "check", root)
		})
	}
}
