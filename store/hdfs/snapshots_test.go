package hdfs_test

import (
	"errors"
	"io/fs"
	"syscall"
	"testing"

	"carbonfs/store"
	"carbonfs/store/hdfs"
	"carbonfs/store/storetest"
)

func TestKeepConformance(t *testing.T) {
	storetest.KeepConformance(t, func(t *testing.T) store.Store {
		c, s := openShared(t)
		c.Java(t).Do(t, "snapshot", s.Root(), "first")
		must(t, s.DeleteSnapshot(s.Root(), "first"))
		return s
	})
}

func TestCloneAdmitsThoseWhomTheACLAdmits(t *testing.T) {
	c, s := openShared(t)
	from, to := create(t, s, "file", "rows"), s.Root()+"/clone"
	c.Java(t).Do(t, "dfs", "-chmod", "755", s.Root())
	c.Java(t).Do(t, "dfs", "-setfacl", "--set", "user::rw-,user:alice:r--,group::---,other::---", from)
	c.Java(t).Do(t, "dfs", "-setfacl", "-m", "default:user:bob:r--", s.Root())
	must(t, s.CloneFile(from, to, nil))
	holds(t, open(t, c, s.Root(), hdfs.Options{}, "HADOOP_USER_NAME=alice"), to, "rows")
	if _, _, err := open(t, c, s.Root(), hdfs.Options{}, "HADOOP_USER_NAME=bob").ReadFile(to, 100); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("bob, whom only the clone's folder admits, got %v", err)
	}
}

func TestOpenFileIsNotTakenForItsSuccessorWhileASnapshotHasIt(t *testing.T) {
	c, s := openShared(t)
	dir := s.Root() + "/table"
	must(t, s.Mkdir(dir, stat(t, s, s.Root())))
	name := create(t, s, "table/status", "old")
	c.Java(t).Do(t, "snapshot", s.Root(), "monday")
	file, err := s.Open(name)
	must(t, err)
	must(t, errors.Join(s.Remove(name), s.RemoveDir(dir), s.Mkdir(dir, stat(t, s, s.Root()))))
	create(t, s, "table/status", "new")
	got := make([]byte, 3)
	if _, err := file.ReadAt(got, 0); !errors.Is(err, syscall.ESTALE) {
		t.Errorf("read %q, %v from a file that was deleted", got, err)
	}
	holds(t, s, s.InSnapshot(s.Root(), "monday")+"/table/status", "old")
	holds(t, s, name, "new")
}
