// Package journal reads and writes carbonfs's own formats: the journal, the
// policy file, the manifest of a deleted table and the guard's records. It works
// on bytes and does no I/O. Later releases must keep reading all that it writes;
// docs/formats.md describes it.
package journal

// Places in a table's folder, or in a folder above it.
const (
	Dir        = ".carbonfs"
	Path       = ".carbonfs/journal"
	PolicyPath = ".carbonfs/policy"
	ParkedDir  = ".carbonfs/parked"
	DeletedDir = ".carbonfs/deleted"

	// StagedPrefix starts the name of a file in Dir that waits to be renamed into place.
	StagedPrefix = "next-"
	// EarlyPrefix starts the name of a long tablestatus.history, which is written before the locks are taken.
	EarlyPrefix = "early-"
)

// Limits on what is read.
const (
	MaxBytes       = 1 << 30
	MaxPolicyBytes = 1 << 20
)

// version is that of a manifest, and of a guard's state without loans. journalVersion is the journal's newest.
const (
	version        = 1
	journalVersion = 2
)
