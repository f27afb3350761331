package local_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"carbonfs/store"
	"carbonfs/store/local"
	"carbonfs/store/storetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) *local.Store {
	t.Helper()
	s, err := local.Open(t.TempDir())
	must(t, err)
	return s
}

func stat(t *testing.T, s store.Store, name string) fs.FileInfo {
	t.Helper()
	info, err := s.Stat(name)
	must(t, err)
	return info
}

func onBothKernels(t *testing.T, test func(*testing.T, func(*testing.T) store.Store)) {
	t.Run("openat2", func(t *testing.T) {
		test(t, func(t *testing.T) store.Store { return open(t) })
	})
	t.Run("walking", func(t *testing.T) {
		test(t, func(t *testing.T) store.Store {
			s := open(t)
			s.WithoutOpenat2()
			return s
		})
	})
}

func TestConformance(t *testing.T) { onBothKernels(t, storetest.Conformance) }

func TestLinksAreNeverFollowed(t *testing.T) {
	onBothKernels(t, func(t *testing.T, open func(*testing.T) store.Store) {
		s, outside := open(t), t.TempDir()
		at := func(name string) string { return filepath.Join(s.Root(), name) }
		like := stat(t, s, s.Root())
		must(t, os.MkdirAll(outside+"/deep/empty", 0o755))
		for _, name := range []string{outside + "/file", outside + "/deep/file", at("mine")} {
			must(t, os.WriteFile(name, []byte("precious"), 0o644))
		}
		must(t, os.Symlink(outside, at("folder")))
		must(t, os.Symlink(outside+"/file", at("link")))
		must(t, os.Symlink(outside+"/new", at("dangling")))

		errs := map[string]error{}
		for _, name := range []string{"link", "folder/file", "folder/deep/file"} {
			_, errs["Open "+name] = s.Open(at(name))
			_, _, errs["ReadFile "+name] = s.ReadFile(at(name), 100)
			_, errs["TryLock "+name] = s.TryLock(at(name), like)
			_, errs["Locked "+name] = s.Locked(at(name))
			errs["Append "+name] = s.Append(at(name), []byte("x"))
		}
		for _, dir := range []string{"folder", "folder/deep"} {
			_, errs["List "+dir] = s.List(at(dir))
			_, errs["Stat in "+dir] = s.Stat(at(dir + "/file"))
			errs["Create in "+dir] = s.Create(at(dir+"/new"), nil, like)
			errs["Mkdir in "+dir] = s.Mkdir(at(dir+"/new"), like)
			errs["Remove in "+dir] = s.Remove(at(dir + "/file"))
			errs["RemoveDir in "+dir] = s.RemoveDir(at(dir + "/empty"))
			errs["Move out of "+dir] = s.Move(at(dir+"/file"), at("taken"))
			errs["Move into "+dir] = s.Move(at("mine"), at(dir+"/new"))
			errs["Replace in "+dir] = s.Replace(at("mine"), at(dir+"/file"))
		}
		_, errs["TryLock dangling"] = s.TryLock(at("dangling"), like)
		for call, err := range errs {
			// Were it missing, a reaper would take the file to be gone.
			if !errors.Is(err, syscall.ELOOP) || store.IsMissing(err) {
				t.Errorf("%s: got %v, want ELOOP", call, err)
			}
		}
		if err := s.Create(at("dangling"), nil, like); !errors.Is(err, fs.ErrExist) {
			t.Errorf("Create over a dangling link: %v", err)
		}

		if target, err := s.Readlink(at("folder")); target != outside || stat(t, s, at("folder")).Mode().Type() != fs.ModeSymlink {
			t.Errorf("the link itself: %q, %v", target, err)
		}
		must(t, s.Replace(at("mine"), at("link")))
		must(t, s.Remove(at("folder")))
		for _, name := range []string{"file", "deep/file"} {
			if data, err := os.ReadFile(filepath.Join(outside, name)); string(data) != "precious" {
				t.Errorf("%s outside the store: %q, %v", name, data, err)
			}
		}
		if entries, err := os.ReadDir(outside); len(entries) != 2 {
			t.Errorf("outside the store: %v, %v", entries, err)
		}
	})
}

func TestNamedPipeIsRefusedWithoutWaiting(t *testing.T) {
	s := open(t)
	pipe := filepath.Join(s.Root(), "tablestatus")
	must(t, syscall.Mkfifo(pipe, 0o644))
	if _, _, err := s.ReadFile(pipe, 100); err == nil {
		t.Error("ReadFile read a pipe")
	}
	if _, err := s.TryLock(pipe, nil); err == nil {
		t.Error("TryLock locked a pipe")
	}
}

func TestNewFilesBelongToTheEngine(t *testing.T) {
	if os.Geteuid() != 0 {
		storetest.Unavailable(t, "only root can give files away")
	}
	s := open(t)
	must(t, os.Chown(s.Root(), 1234, 5678))
	like := stat(t, s, s.Root())
	must(t, s.Create(s.Root()+"/file", nil, like))
	must(t, s.Mkdir(s.Root()+"/folder", like))
	lock, err := s.TryLock(s.Root()+"/lock", like)
	must(t, err)
	must(t, lock.Close())
	for _, name := range []string{"/file", "/folder", "/lock"} {
		if st := store.Sys(stat(t, s, s.Root()+name)); st.Uid != 1234 || st.Gid != 5678 || st.Mode&0o600 != 0o600 {
			t.Errorf("%s is %d:%d, mode %o", name, st.Uid, st.Gid, st.Mode)
		}
	}
}

func TestWatchReportsTheFolderThatChanged(t *testing.T) {
	s := open(t)
	changes := make(chan string, 100)
	watcher, err := s.Watch(func(dir string) { changes <- dir })
	if errors.Is(err, errors.ErrUnsupported) {
		storetest.Unavailable(t, "%v", err)
	}
	must(t, err)
	defer func() { must(t, watcher.Close()) }()
	first, second := s.Root()+"/first", s.Root()+"/second"
	for _, dir := range []string{first, second} {
		must(t, os.Mkdir(dir, 0o755))
		must(t, watcher.Add(dir))
	}
	next := func(want string) {
		t.Helper()
		select {
		case got := <-changes:
			if got != want {
				t.Fatalf("got a change in %q, want %q", got, want)
			}
		case <-time.After(30 * time.Second):
			t.Fatalf("no word of the change in %s", want)
		}
	}
	must(t, os.Mkdir(first+"/a", 0o755))
	next(first)
	must(t, watcher.Remove(first))
	must(t, os.Mkdir(first+"/b", 0o755))
	must(t, os.WriteFile(s.Root()+"/tablestatus.write", nil, 0o644))
	must(t, os.Rename(s.Root()+"/tablestatus.write", second+"/tablestatus"))
	next(second)
}

func TestLocksExcludeTheJVM(t *testing.T) {
	java, s := storetest.NewJava(t), open(t)
	name := s.Root() + "/tablestatus.lock"
	if got := java.Do(t, "lock-local", name); got != "held" {
		t.Fatalf("Java found a new lock %s", got)
	}
	if _, err := s.TryLock(name, nil); !store.IsBusy(err) {
		t.Fatalf("TryLock while Java holds it: %v", err)
	}
	if locked, err := s.Locked(name); !locked {
		t.Fatalf("Locked while Java holds it: false, %v", err)
	}
	java.Do(t, "unlock")

	lock, err := s.TryLock(name, nil)
	must(t, err)
	_, _, err = s.ReadFile(name, 0) // Closing this descriptor would drop a plain fcntl lock.
	must(t, err)
	if got := java.Do(t, "lock-local", name); got != "busy" {
		t.Fatalf("Java found our lock %s", got)
	}
	must(t, lock.Close())
	if got := java.Do(t, "lock-local", name); got != "held" {
		t.Fatalf("Java found the lock %s after we gave it back", got)
	}
	java.Kill()
	lock, err = s.TryLock(name, nil)
	must(t, err)
	must(t, lock.Close())
}

func TestListNamesAgreesWithListAndFollowsNoLink(t *testing.T) {
	s := open(t)
	at := func(name string) string { return filepath.Join(s.Root(), name) }
	must(t, errors.Join(os.Mkdir(at("folder"), 0o755), os.WriteFile(at("file"), nil, 0o644), os.Symlink("folder", at("link"))))
	entries, err := s.ListNames(s.Root())
	if must(t, err); len(entries) != 3 {
		t.Fatalf("it lists %v", entries)
	}
	for _, e := range entries {
		if want := stat(t, s, at(e.Name())).Mode().Type(); e.Type() != want {
			t.Errorf("%s has the type %v, want %v", e.Name(), e.Type(), want)
		}
	}
	for name, want := range map[string]error{"link": syscall.ELOOP, "file": syscall.ENOTDIR, "missing": fs.ErrNotExist} {
		if _, err := s.ListNames(at(name)); !errors.Is(err, want) {
			t.Errorf("%s gives %v, want %v", name, err, want)
		}
	}
}
