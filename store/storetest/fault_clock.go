package storetest

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"
)

// Clock is a clock that a test moves. It is safe for concurrent use.
type Clock struct{ nanos atomic.Int64 }

// NewClock returns a clock that stands at start.
func NewClock(start time.Time) *Clock {
	c := &Clock{}
	c.nanos.Store(start.UnixNano())
	return c
}

// Now has the signature of time.Now.
func (c *Clock) Now() time.Time { return time.Unix(0, c.nanos.Load()).UTC() }

// Advance moves the clock, backwards if d is negative, and returns the new time.
func (c *Clock) Advance(d time.Duration) time.Time {
	return time.Unix(0, c.nanos.Add(int64(d))).UTC()
}

// Stamp gives a file the present time. It moves the clock by a microsecond
// first, so that no two versions of a file have the same time.
func (c *Clock) Stamp(name string) error {
	now := c.Advance(time.Microsecond)
	return os.Chtimes(name, now, now)
}

// MemoryDir is like t.TempDir, but in memory where the system offers that, so that syncing is free.
func MemoryDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("/dev/shm", "carbonfs-test-")
	if err != nil {
		dir = t.TempDir()
	} else {
		t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	}
	resolved, err := filepath.EvalSymlinks(dir)
	must(t, err)
	return resolved
}
