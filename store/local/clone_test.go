package local_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"carbonfs/store"
	"carbonfs/store/local"
	"carbonfs/store/storetest"
)

func newLinker(t *testing.T) *local.Store {
	t.Helper()
	s, err := local.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestKeepConformance(t *testing.T) {
	t.Run("Disk", func(t *testing.T) {
		storetest.KeepConformance(t, func(t *testing.T) store.Store { return newLinker(t) })
	})
	t.Run("Faulty", func(t *testing.T) {
		storetest.KeepConformance(t, func(t *testing.T) store.Store { return storetest.NewFaulty(newLinker(t), nil) })
	})
	t.Run("FaultySnapshots", func(t *testing.T) {
		storetest.KeepConformance(t, func(t *testing.T) store.Store { return storetest.NewFaulty(newLinker(t), nil).WithSnapshots() })
	})
}

func TestLinkToAnotherFileSystemSaysWhatToDo(t *testing.T) {
	s, far := newLinker(t), filepath.Join(storetest.MemoryDir(t), "file")
	if err := os.WriteFile(far, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if err := s.CloneFile(far, s.Root()+"/link", nil); !errors.Is(err, unix.EXDEV) || !strings.Contains(err.Error(), "guard=true") {
		t.Errorf("got %v", err)
	}
}

// The group's bits of a folder with an ACL are its mask, so a clone with only the mode would admit the group.
func TestCloneOfAFolderHasItsACL(t *testing.T) {
	type entry struct {
		Tag, Perm uint16
		ID        uint32
	}
	const none, name = ^uint32(0), "system.posix_acl_access"
	acl, err := binary.Append([]byte{2, 0, 0, 0}, binary.LittleEndian, []entry{{1, 7, none}, {2, 5, 4242}, {4, 0, none}, {16, 5, none}, {32, 0, none}})
	s := newLinker(t)
	from, to := s.Root()+"/table", s.Root()+"/clone"
	if err := errors.Join(err, os.Mkdir(from, 0o700), unix.Setxattr(from, name, acl, 0), s.CloneFolder(from, to)); err != nil {
		t.Fatal(err)
	}
	got := make([]byte, len(acl))
	if _, err := unix.Getxattr(to, name, got); err != nil || !bytes.Equal(got, acl) {
		t.Errorf("the clone has the ACL %v, %v; want %v", got, err, acl)
	}
	if err := errors.Join(unix.Removexattr(from, name), s.CloneFolder(from, to)); err != nil {
		t.Fatal(err)
	}
	if _, err := unix.Getxattr(to, name, got); !errors.Is(err, unix.ENODATA) {
		t.Errorf("the clone keeps an ACL that its original has lost: %v", err)
	}
}
