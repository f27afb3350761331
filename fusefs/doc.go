// Package fusefs answers the kernel's requests from snapshots, and turns mv and
// touch into calls of the reaper. It holds no rule about segments.
//
// It speaks the raw protocol, for three things that go-fuse's node API cannot
// do: folders are read without handles, so the kernel caches their listings;
// what a snapshot calls settled is cached for long, and invalidated when the
// table changes; and a rename need not land under the name that was asked for.
//
// Two traps shape the code. Invalidating a name takes its folder's lock, which
// a request in flight may hold, so only one goroutine that no request waits for
// does it. And one inode has one backing file, so a file that was replaced gets
// a new node.
package fusefs
