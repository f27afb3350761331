package hdfs

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"syscall"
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
		return fmt.Errorf("%s does not allow snapshots (%w); have an administrator run `hdfs dfsadmin -allowSnapshot %s`, which HDFS refuses if a folder above or below it allows them",
			s.URL(dir), errors.ErrUnsupported, quoted(dir))
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%w; only the folder's owner and the superuser may take a snapshot, so run carbonfs as one of them", err)
	}
	return err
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

// Changes implements store.Snapshotter.
func (s *Store) Changes(dir, from, to string) (paths []string, err error) {
	err = s.do("compare the snapshots of", dir, func(c *client) error {
		reply, err := c.call("getSnapshotDiffReport", args{"snapshotRoot": dir, "fromSnapshot": from, "toSnapshot": to})
		if err != nil {
			return err
		}
		entries := reply.part("diffReport").get("diffReportEntries").List()
		for i := range entries.Len() {
			entry := message{entries.Get(i).Message()}
			paths = append(paths, path.Clean(string(entry.get("fullpath").Bytes())))
			if target := entry.get("targetPath").Bytes(); len(target) > 0 {
				paths = append(paths, path.Clean(string(target)))
			}
		}
		return nil
	})
	return paths, err
}

// CopyCommand implements store.Snapshotter.
func (s *Store) CopyCommand(from, to string) string {
	return "hadoop distcp -update -pbugpt " + quoted(s.URL(from)) + " " + quoted(s.URL(to))
}

func quoted(word string) string {
	if strings.Trim(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/:._-") == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
