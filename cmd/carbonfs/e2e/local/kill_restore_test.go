package local_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Each restore here moves deltas, update files and a merged segment, and writes new .segment files.
func TestKillDuringRestore(t *testing.T) {
	t.Parallel()
	want := 8
	if os.Getenv("CARBONFS_SOAK") != "" {
		want = 200
	}
	kills := 0
	for round := 0; kills < want && !t.Failed(); round++ {
		if round == 20*want {
			t.Fatalf("only %d of %d processes lived to be killed", kills, round)
		}
		t.Run(strconv.Itoa(round), func(t *testing.T) {
			s := killSite{newPast(t, []string{"history-plain-rows", "history-partition-overwrite"}[round%2]), rand.New(rand.NewPCG(1, uint64(round)))}
			s.check(os.Rename(filepath.Join(s.store, orders), filepath.Join(s.store, killTable)))
			versions := s.history(killTable)
			from, to := versions[len(versions)-1], versions[2]
			if round%4 >= 2 {
				s.restore(killTable, to.Version)
				from, to = to, versions[len(versions)-3]
			}
			if s.kill(30, "restore", killTable, to.Version) {
				kills++
			}
			rows := s.rowsInStore(killTable)
			s.equal("whether a reader gets either version", slices.Contains([]int64{*from.Rows, *to.Rows}, rows), true)
			s.contains(s.run(0, "check"), "No damage")
			s.run(0, "reap")
			s.equal("the rows after a pass", s.rowsInStore(killTable), rows)
			s.equal("whether a change is left unfinished", strings.Contains(s.run(0, "check"), "unfinished"), false)
			for _, v := range []versionRow{to, from} {
				s.restore(killTable, v.Version)
				s.equal("the rows of "+v.Version, s.rowsInStore(killTable), *v.Rows)
			}
		})
	}
}
