package bench_test

import (
	"fmt"
	"testing"

	"carbonfs/cmd/carbonfs/e2e/internal/onhdfs"
)

func BenchmarkHDFSReapCalls(b *testing.B) {
	segments := scaled(1000)
	local, doomed := onhdfs.ManyDeleted(b, segments)
	s := onhdfs.Upload(b, fastCluster(b), local)
	counter := s.CountCalls()
	s.Run("reap")
	byMethod, inFlight := counter.Take()
	s.AwaitReaped(local, segments)
	total := 0
	for _, n := range byMethod {
		total += n
	}
	b.Log(byMethod)
	fmt.Printf("| Namenode calls for each of %s reaped segments | %d files and folders each | None | %.1f, with up to %d at once | - |\n",
		commas(segments), len(doomed)/segments, float64(total)/float64(segments), inFlight)
}
