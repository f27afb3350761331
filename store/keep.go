package store

import (
	"carbonfs/store/hdfs"
	"carbonfs/store/local"
)

// A Store can keep files after they are deleted if it is a Linker or a Snapshotter.
var (
	_ Linker      = (*local.Store)(nil)
	_ Snapshotter = (*hdfs.Store)(nil)
)

// Cloner makes second copies of files and folders. A clone has the owner, group,
// mode and ACLs of its original, as far as we may set them.
type Cloner interface {
	// CloneFolder makes an empty folder, or brings the attributes of one up to date.
	CloneFolder(from, to string) error
	// CloneFile gives a file's content and modification time a name that must not
	// exist. After a failure a short file may remain. progress, unless it is nil,
	// is told of bytes as they are done, and stops the work by returning an error.
	CloneFile(from, to string, progress func(bytes int64) error) error
}

// Linker is a Cloner whose clones of files are hard links, which take no space.
type Linker interface {
	Cloner
	// SyncFolders is Sync for many folders of one file system.
	SyncFolders(dirs []string) error
}

// Snapshotter is a Cloner that copies, and that can freeze all below a folder at once.
// Snapshots are durable when a call returns.
type Snapshotter interface {
	Cloner
	// Snapshot takes a snapshot of dir under a new name. It fails with
	// errors.ErrUnsupported if an administrator has yet to allow that.
	Snapshot(dir, name string) error
	// Snapshots returns the names of dir's snapshots, whoever took them.
	Snapshots(dir string) ([]string, error)
	DeleteSnapshot(dir, name string) error
	// InSnapshot names the read-only folder that shows dir as it was. Its files
	// and folders have the Ino that they had in dir.
	InSnapshot(dir, name string) string
	// Changes returns the paths, relative to dir, that were made, changed, moved or
	// deleted between two snapshots, or since one if to is empty. It need not name
	// what is inside a folder that was made, moved or deleted.
	Changes(dir, from, to string) ([]string, error)
	// CopyCommand is a shell command that makes the servers copy a folder's content.
	CopyCommand(from, to string) string
}
