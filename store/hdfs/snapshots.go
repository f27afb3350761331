package hdfs

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"syscall"

	"carbonfs/store/internal/shell"
)

const snapshotDir = ".snapshot"

// InSnapshot implements store.Snapshotter.
func (s *Store) InSnapshot(dir, name string) string { return path.Join(dir, snapshotDir, name) }

// Snapshot implements store.Snapshotter.
func (s *Store) Snapshot(dir, name string) error {
	asked := false
	err := s.do("take a snapshot of", dir, func(c *client) error {
		switch _, err := c.stat(s.InSnapshot(dir, name)); {
		case err == nil && asked:
			return nil
		case err == nil:
			return syscall.EEXIST
		case !isFinal(err):
			return err
		}
		asked = true
		_, err := c.call("createSnapshot", args{"snapshotRoot": dir, "snapshotName": name})
		return err
	})
	switch {
	case forbidsSnapshots(err):
		return s.notAllowed(dir)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%w; only the folder's owner and the superuser may take a snapshot, so run carbonfs as one of them", err)
	}
	return err
}

// CheckSnapshots fails as Snapshot would if dir does not allow snapshots. It writes nothing.
func (s *Store) CheckSnapshots(dir string) error {
	_, err := s.List(path.Join(dir, snapshotDir))
	if forbidsSnapshots(err) {
		return s.notAllowed(dir)
	}
	return err
}

func (s *Store) notAllowed(dir string) error {
	return fmt.Errorf("%s does not allow snapshots (%w); have an administrator run `hdfs dfsadmin -allowSnapshot %s`, which HDFS refuses if a folder above or below it allows them",
		s.URL(dir), errors.ErrUnsupported, shell.Quoted(dir))
}

// The namenode has one exception for all that concerns snapshots.
func forbidsSnapshots(err error) bool {
	return err != nil && strings.Contains(err.Error(), "not a snapshottable directory")
}

// Snapshots implements store.Snapshotter.
func (s *Store) Snapshots(dir string) ([]string, error) {
	infos, err := s.List(path.Join(dir, snapshotDir))
	if forbidsSnapshots(err) {
		return nil, nil
	}
	names := make([]string, len(infos))
	for i, info := range infos {
		names[i] = info.Name()
	}
	return names, err
}

// DeleteSnapshot implements store.Snapshotter.
func (s *Store) DeleteSnapshot(dir, name string) error {
	asked := false
	return s.do("delete the snapshot", s.InSnapshot(dir, name), func(c *client) error {
		if _, err := c.stat(s.InSnapshot(dir, name)); asked && isMissing(err) {
			return nil
		} else if err != nil {
			return err
		}
		asked = true
		_, err := c.call("deleteSnapshot", args{"snapshotRoot": dir, "snapshotName": name})
		return err
	})
}

// CopyCommand implements store.Snapshotter. It preserves no owner, which only the superuser
// could, and no mode, which without the ACL would give the group too much. CloneAccess sets both.
func (s *Store) CopyCommand(from, to string) string {
	flags := "-update -pbt "
	if _, key, _ := s.Zone(from); key != "" { // If that is unknown, distcp fails and says why.
		flags += "-skipcrccheck " // Each copy is encrypted anew, and so has another checksum.
	}
	return "hadoop distcp " + flags + shell.Quoted(s.URL(from)) + " " + shell.Quoted(s.URL(to))
}
