package bench_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

func BenchmarkGuard(b *testing.B) {
	segments, binary := scaled(10_000), storetest.Binary(b)
	// Each store has had one pass, without the guard, and lacks the newest entries of its tablestatus.
	const rounds = 3
	open := func() (root string, load func()) {
		root, _ = scratchStore(b, storetest.Synthetic{Live: segments})
		return root, withheldLoads(b, filepath.Join(root, storetest.SyntheticTable(0)), rounds)
	}
	guarded, loadGuarded := open()
	plain, loadPlain := open()
	reap := func(root string) time.Duration { return timed(func() { rig.Output(b, binary, "reap", root) }) }
	reap(guarded)
	reap(plain)

	compare("The guard's first pass over "+commas(segments)+" segments, whole process", "`cp -al`", 1.2, rounds,
		func() time.Duration {
			rig.Output(b, binary, "policy", guarded, "guard=false")
			rig.Output(b, binary, "policy", guarded, "guard=true")
			return reap(guarded)
		},
		func() time.Duration {
			into, remove := scratchDir(b)
			defer remove()
			return timed(func() { rig.Output(b, "cp", "-al", plain, into) })
		})
	compare("A pass with the guard after one load, at "+commas(segments)+" segments", "the same pass without it", 1.5, rounds,
		func() time.Duration { loadGuarded(); return reap(guarded) },
		func() time.Duration { loadPlain(); return reap(plain) })
}

// withheldLoads takes the newest segments out of a table. Each call of load commits one of them again.
func withheldLoads(b *testing.B, table string, count int) (load func()) {
	status := filepath.Join(table, carbon.StatusFile)
	data, err := os.ReadFile(status)
	rig.Must(b, err)
	entries, err := carbon.ParseStatus(string(data))
	rig.Must(b, err)
	aside, _ := scratchDir(b)
	move := func(e *carbon.Entry, back bool) {
		for _, name := range []string{carbon.SegmentDir(e.ID), carbon.SegmentsDir + "/" + e.SegmentFile} {
			from, to := filepath.Join(table, name), filepath.Join(aside, filepath.Base(name))
			if back {
				from, to = to, from
			}
			rig.Must(b, os.Rename(from, to))
		}
	}
	committed := max(1, len(entries)-count)
	commit := func() {
		rig.Must(b, os.WriteFile(status+".write", carbon.FormatStatus(entries[:committed]), 0o644))
		rig.Must(b, os.Rename(status+".write", status))
	}
	for _, e := range entries[committed:] {
		move(e, false)
	}
	commit()
	return func() {
		move(entries[committed], true)
		committed++
		commit()
	}
}
