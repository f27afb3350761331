package main

import (
	"os"
	"runtime"
	"runtime/debug"
	runtimemetrics "runtime/metrics"
)

// Go lets the heap grow to twice what is in use before it collects. We allow that up to
// roomyHeap. Around that size the heap may grow by only a sixth, which saves memory and costs time.
// For a much larger heap that would cost too much time, so the limit widens again.
const roomyHeap = 325 << 20

// boundGarbage sets the runtime's soft limit anew after each collection, unless the user has set either knob.
func boundGarbage() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	samples := []runtimemetrics.Sample{{Name: "/gc/heap/live:bytes"}}
	runtimemetrics.Read(samples)
	live := int64(samples[0].Value.Uint64())
	debug.SetMemoryLimit(max(roomyHeap, live/6*7, 4*(live-roomyHeap)))
	runtime.AddCleanup(new([16]*byte), func(struct{}) { boundGarbage() }, struct{}{})
}
