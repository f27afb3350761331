package loop

import (
	"context"
	"time"
)

// Target is a table, or a folder that may have deleted tables.
type Target struct {
	Dir     string
	IsTable bool
}

// Version changes whenever a target does.
type Version struct {
	Inode    uint64
	Modified int64
}

// Work is what a Loop drives. M is what one pass over a target leaves for the next.
type Work[M any] interface {
	// Sweep finds the targets, given those that are known. failing has the folders that it could not search.
	Sweep(known map[Target]bool) (found map[Target]Version, failing map[string]error)
	// Pass works on one target. Passes over different targets run at once.
	Pass(ctx context.Context, target Target, last Result[M]) Result[M]
	// Check fails if this process must stop reaping.
	Check() error
}

// Result is what a pass says of its target.
type Result[M any] struct {
	Err error
	// Busy is set if Err is only that a lock was held, and Gone if the target no longer exists.
	Busy, Gone bool
	// Again is when the next pass is due, if nothing changes.
	Again time.Time
	Memo  M
}

// Status is what a Loop has seen.
type Status[M any] struct {
	// LastSweep is when the store was last searched, and LastGoodPass when a sweep last found no target failing.
	LastSweep, LastGoodPass time.Time
	// Unsearched has the errors of the last sweep, and Failing those of the targets' last passes.
	Unsearched map[string]error
	Failing    map[Target]error
	Memos      []M
}
