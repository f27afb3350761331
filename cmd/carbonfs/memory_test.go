package main

import (
	"runtime"
	"runtime/debug"
	"testing"
	"time"
)

// A limit below what is in use would have the collector run without end.
func TestTheMemoryLimitFollowsWhatIsInUse(t *testing.T) {
	t.Setenv("GOGC", "")
	t.Setenv("GOMEMLIMIT", "")
	await := func(what string, holds func(limit int64) bool) {
		for giveUp := time.Now().Add(time.Minute); !holds(debug.SetMemoryLimit(-1)); runtime.GC() {
			if time.Now().After(giveUp) {
				t.Fatalf("the limit is %d, want it %s", debug.SetMemoryLimit(-1), what)
			}
		}
	}
	boundGarbage()
	table := make([]byte, 2*roomyHeap)
	await("above twice what is in use", func(limit int64) bool { return limit > 4*roomyHeap })
	runtime.KeepAlive(table)
	await("back at its floor", func(limit int64) bool { return limit == roomyHeap })
}
