// Package carbon reads and writes CarbonData's own formats and file names, from
// 1.x to 2.3. It works on bytes: it does no I/O and decides nothing.
package carbon

// Limits on what is read. All lie far above real use.
const (
	// MaxStatusBytes bounds tablestatus, its history and tableupdatestatus.
	MaxStatusBytes = 1 << 30
	// MaxFileBytes bounds a schema, a .segment file and an index.
	MaxFileBytes = 256 << 20

	maxEntries = 4_000_000
)

// Places in a table's folder.
const (
	MetadataDir = "Metadata"
	SchemaFile  = "Metadata/schema"
	StatusFile  = "Metadata/tablestatus"
	HistoryFile = "Metadata/tablestatus.history"
	SegmentsDir = "Metadata/segments"
	FactDir     = "Fact/Part0"
	LockDir     = "LockFiles"
	TrashDir    = ".Trash"
)

// The engine's locks.
const (
	MetaLock          = "meta.lock"
	UpdateLock        = "update.lock"
	CompactionLock    = "compaction.lock"
	DropTableLock     = "droptable.lock"
	StreamingLock     = "streaming.lock"
	CleanFilesLock    = "clean_files.lock"
	DeleteSegmentLock = "delete_segment.lock"
	StatusLock        = "tablestatus.lock"
)
