package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"carbonfs/store"
)

// Conformance holds a back end to the contract of store.Store. open returns a
// store whose root is a new, empty folder.
func Conformance(t *testing.T, open func(*testing.T) store.Store) {
	for _, c := range []struct {
		name string
		run  func(subject)
	}{
		{"StatAndList", subject.statAndList},
		{"MissingNames", subject.missingNames},
		{"UncleanNames", subject.uncleanNames},
		{"OddNames", subject.oddNames},
		{"LargeFolder", subject.largeFolder},
		{"ReadFile", subject.readFile},
		{"ReadFileWhileReplaced", subject.readFileWhileReplaced},
		{"ReadAt", subject.readAt},
		{"ParallelReadAt", subject.parallelReadAt},
		{"OpenFileMoves", subject.openFileMoves},
		{"OpenFileIsReplaced", subject.openFileIsReplaced},
		{"CreateAndMkdir", subject.createAndMkdir},
		{"Append", subject.append},
		{"Replace", subject.replace},
		{"Move", subject.move},
		{"RacingMoves", subject.racingMoves},
		{"Remove", subject.remove},
		{"ParallelRemove", subject.parallelRemove},
		{"Lock", subject.lock},
		{"LockKeepsContent", subject.lockKeepsContent},
		{"RacingLocks", subject.racingLocks},
		{"LostLock", subject.lostLock},
		{"LockInMovedFolder", subject.lockInMovedFolder},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := open(t)
			root, err := s.Stat(s.Root())
			must(t, err)
			c.run(subject{t, s, root, !errors.Is(s.Append(s.Root(), nil), errors.ErrUnsupported)})
		})
	}
}

// subject is a store under test.
type subject struct {
	*testing.T
	s    store.Store
	root fs.FileInfo
	// appends is false for a store that refuses every Append.
	appends bool
}

func (c subject) at(name string) string { return path.Join(c.s.Root(), name) }

func (c subject) file(name, content string) string {
	c.Helper()
	must(c, c.s.Create(c.at(name), []byte(content), c.root))
	return c.at(name)
}

func (c subject) folder(name string) string {
	c.Helper()
	must(c, c.s.Mkdir(c.at(name), c.root))
	return c.at(name)
}

func (c subject) stat(name string) fs.FileInfo {
	c.Helper()
	info, err := c.s.Stat(name)
	must(c, err)
	return info
}

func (c subject) open(name string) store.File {
	c.Helper()
	f, err := c.s.Open(name)
	must(c, err)
	c.Cleanup(func() { must(c, f.Close()) })
	return f
}

func (c subject) holds(name, want string) {
	c.Helper()
	if got, _, err := c.s.ReadFile(name, 1<<30); err != nil || string(got) != want {
		c.Errorf("%s holds %.60q, %v; want %.60q", name, got, err, want)
	}
}

func (c subject) lists(dir string, want ...string) {
	c.Helper()
	infos, err := c.s.List(dir)
	must(c, err)
	var got []string
	for _, info := range infos {
		got = append(got, info.Name())
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		c.Errorf("%s lists %q, want %q", dir, got, want)
	}
}

func (c subject) reads(f store.File, offset int64, size int, want string, wantErr error) {
	c.Helper()
	p := make([]byte, size)
	if n, err := f.ReadAt(p, offset); string(p[:n]) != want || !errors.Is(err, wantErr) {
		c.Errorf("%d bytes at %d: got %.60q, %v; want %.60q, %v", size, offset, p[:n], err, want, wantErr)
	}
}

func (c subject) fails(what string, err, want error) {
	c.Helper()
	if !errors.Is(err, want) {
		c.Errorf("%s: got %v, want %v", what, err, want)
	}
}

// everyCall tries each call that needs name, or its folder, to exist.
func (c subject) everyCall(name string) map[string]error {
	errs := map[string]error{
		"Create":    c.s.Create(name, []byte("x"), c.root),
		"Mkdir":     c.s.Mkdir(name, c.root),
		"Remove":    c.s.Remove(name),
		"RemoveDir": c.s.RemoveDir(name),
		"Move":      c.s.Move(name, c.at("elsewhere")),
		"Replace":   c.s.Replace(name, c.at("elsewhere")),
		"Move to":   c.s.Move(c.at("file"), name),
	}
	if c.appends {
		errs["Append"] = c.s.Append(name, []byte("x"))
	}
	_, errs["Stat"] = c.s.Stat(name)
	_, errs["List"] = c.s.List(name)
	_, errs["Open"] = c.s.Open(name)
	_, errs["Readlink"] = c.s.Readlink(name)
	_, _, errs["ReadFile"] = c.s.ReadFile(name, 10)
	_, errs["TryLock"] = c.s.TryLock(name, c.root)
	return errs
}

// Noise returns size bytes that differ at every offset, and are the same on every run.
func Noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It never fails.
	return data
}

func (c subject) statAndList() {
	c.lists(c.s.Root())
	file, folder := c.file("file", "12345"), c.folder("folder")
	c.lists(c.s.Root(), "file", "folder")
	infos, err := c.s.List(c.s.Root())
	must(c, err)
	for _, listed := range infos {
		info := c.stat(c.at(listed.Name()))
		a, b := store.Sys(listed), store.Sys(info)
		if info.Name() != listed.Name() || a.Ino != b.Ino || a.Mode != b.Mode || a.Size != b.Size || a.Mtim != b.Mtim || a.Uid != b.Uid {
			c.Errorf("%s: List says %+v, and Stat %+v", listed.Name(), a, b)
		}
	}
	info := c.stat(file)
	if st := store.Sys(info); info.Size() != 5 || st.Size != 5 || !info.Mode().IsRegular() || st.Mode&syscall.S_IFMT != syscall.S_IFREG ||
		st.Mtim.Nano() != info.ModTime().UnixNano() || st.Mtim.Sec == 0 || st.Ctim.Sec == 0 {
		c.Errorf("a file of 5 bytes: %v %+v", info.Mode(), st)
	}
	dir := c.stat(folder)
	if st := store.Sys(dir); !dir.IsDir() || !dir.Mode().IsDir() || st.Mode&syscall.S_IFMT != syscall.S_IFDIR || st.Ino == store.Sys(info).Ino {
		c.Errorf("a folder: %v %+v", dir.Mode(), st)
	}
	_, err = c.s.List(file)
	c.fails("List of a file", err, syscall.ENOTDIR)
	_, err = c.s.Readlink(file)
	c.fails("Readlink of a file", err, syscall.EINVAL)
	if !c.stat("/").IsDir() || !strings.HasSuffix(c.s.URL(file), file) {
		c.Errorf("/ is no folder, or %s is spelt %s", file, c.s.URL(file))
	}
	if total, free, err := c.s.Space(); err != nil || total == 0 || free > total {
		c.Errorf("Space: %d, %d, %v", total, free, err)
	}
	must(c, c.s.Sync(folder))
}

func (c subject) missingNames() {
	c.file("file", "x")
	for _, name := range []string{c.at("missing/x"), c.at("file/x")} {
		for call, err := range c.everyCall(name) {
			if !store.IsMissing(err) {
				c.Errorf("%s %s: got %v, want it missing", call, name, err)
			}
		}
		if locked, err := c.s.Locked(name); locked || err != nil {
			c.Errorf("Locked %s: %v, %v", name, locked, err)
		}
	}
	for _, name := range []string{"missing", "a:b"} {
		_, err := c.s.Stat(c.at(name))
		c.fails("Stat "+name, err, fs.ErrNotExist)
	}
	c.fails("Remove", c.s.Remove(c.at("missing")), fs.ErrNotExist)
	c.lists(c.s.Root(), "file")
}

func (c subject) uncleanNames() {
	c.file("file", "x")
	folder := c.folder("folder")
	for _, name := range []string{"", "file", folder + "/../file", folder + "/", c.s.Root() + "//file"} {
		for call, err := range c.everyCall(name) {
			c.fails(fmt.Sprintf("%s %q", call, name), err, syscall.EINVAL)
		}
	}
	c.lists(c.s.Root(), "file", "folder")
}

func (c subject) oddNames() {
	names := []string{"a b", "day=2026-01-01 00%3A00", "été 表", "*", "{a,b}", "#?", ".hidden"}
	for _, name := range names {
		c.holds(c.file(name, name), name)
	}
	must(c, c.s.Remove(c.at("*")))
	c.lists(c.s.Root(), slices.DeleteFunc(names, func(name string) bool { return name == "*" })...)
}

// inParallel shares the numbers below n among 16 goroutines.
func (c subject) inParallel(n int, do func(int) error) {
	var workers sync.WaitGroup
	for first := range 16 {
		workers.Go(func() {
			for i := first; i < n; i += 16 {
				if err := do(i); err != nil {
					c.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
}

func (c subject) largeFolder() {
	names := make([]string, 1100) // HDFS lists 1,000 at a time.
	c.inParallel(len(names), func(i int) error {
		names[i] = fmt.Sprintf("Segment_%d", i)
		return c.s.Mkdir(c.at(names[i]), c.root)
	})
	c.lists(c.s.Root(), names...)
}

func (c subject) readFile() {
	file := c.file("file", "12345")
	data, info, err := c.s.ReadFile(file, 5)
	must(c, err)
	if now := c.stat(file); string(data) != "12345" || info.Size() != 5 || info.Name() != "file" ||
		store.Sys(info).Ino != store.Sys(now).Ino || !info.ModTime().Equal(now.ModTime()) {
		c.Errorf("got %q and %+v; Stat says %+v", data, info.Sys(), now.Sys())
	}
	_, _, err = c.s.ReadFile(file, 4)
	c.fails("over the limit", err, syscall.EFBIG)
	_, _, err = c.s.ReadFile(c.s.Root(), 1<<20)
	c.fails("ReadFile of a folder", err, syscall.EISDIR)
	_, err = c.s.Open(c.s.Root())
	c.fails("Open of a folder", err, syscall.EISDIR)
	c.holds(c.file("empty", ""), "")
}

func (c subject) readFileWhileReplaced() {
	// Each version's length tells which letter fills it.
	version := func(n int) string { return strings.Repeat(string(rune('a'+n%26)), 1000+n) }
	file := c.file("tablestatus", version(0))
	var done atomic.Bool
	var reader sync.WaitGroup
	defer reader.Wait()
	defer done.Store(true)
	reader.Go(func() {
		for !done.Load() {
			data, info, err := c.s.ReadFile(file, 1<<20)
			if err != nil || len(data) < 1000 || string(data) != version(len(data)-1000) || info.Size() != int64(len(data)) {
				c.Errorf("got %d bytes, %.20q, %v", len(data), data, err)
				return
			}
		}
	})
	for n := 1; n < 40; n++ {
		must(c, c.s.Replace(c.file("tablestatus.write", version(n)), file))
	}
}

func (c subject) readAt() {
	f := c.open(c.file("file", "0123456789"))
	c.reads(f, 2, 3, "234", nil)
	c.reads(f, 0, 10, "0123456789", nil)
	c.reads(f, 7, 10, "789", io.EOF)
	c.reads(f, 10, 1, "", io.EOF)
	c.reads(f, 1<<40, 1, "", io.EOF)
	c.reads(f, 4, 0, "", nil)
	if _, err := f.ReadAt(make([]byte, 1), -1); err == nil || errors.Is(err, io.EOF) {
		c.Errorf("a negative offset: %v", err)
	}
	c.reads(c.open(c.file("empty", "")), 0, 1, "", io.EOF)
}

func (c subject) parallelReadAt() {
	data := Noise(9<<20 + 123)
	f := c.open(c.file("file", string(data)))
	c.inParallel(640, func(int) error {
		offset := rand.IntN(len(data))
		got := make([]byte, min(1+rand.IntN(1<<rand.IntN(22)), len(data)-offset))
		if n, err := f.ReadAt(got, int64(offset)); err != nil || !bytes.Equal(got[:n], data[offset:offset+len(got)]) {
			return errors.Join(fmt.Errorf("wrong bytes in %d at %d", len(got), offset), err)
		}
		return nil
	})
	c.reads(f, 0, len(data), string(data), nil)
}

// OpenFileGrows checks that an open file of s shows what add appends to it.
func OpenFileGrows(t *testing.T, s store.Store, add func(name string, data []byte) error) {
	root, err := s.Stat(s.Root())
	must(t, err)
	c := subject{T: t, s: s, root: root}
	file := c.file("file", "")
	f := c.open(file)
	content := ""
	for _, more := range []string{"one", "two", string(Noise(1<<20 + 7)), "three"} {
		must(c, add(file, []byte(more)))
		content += more
		c.reads(f, 0, len(content)+1, content, io.EOF)
		if info, err := f.Stat(); err != nil || info.Size() != int64(len(content)) || info.Name() != "file" {
			c.Fatalf("Stat after %d bytes: %v, %v", len(content), info, err)
		}
	}
}

func (c subject) openFileMoves() {
	c.folder("Segment_0")
	f := c.open(c.file("Segment_0/part", "parked"))
	must(c, c.s.Move(c.at("Segment_0"), c.at("aside")))
	c.folder("Segment_0")
	c.file("Segment_0/part", "another")
	c.reads(f, 0, 10, "parked", io.EOF)
	if info, err := f.Stat(); err != nil || store.Sys(info).Ino != store.Sys(c.stat(c.at("aside/part"))).Ino {
		c.Errorf("Stat after the move: %v, %v", info, err)
	}
}

func (c subject) openFileIsReplaced() {
	file := c.file("file", "old")
	read, unread := c.open(file), c.open(c.file("other", "old"))
	c.reads(read, 0, 3, "old", nil)
	must(c, c.s.Replace(c.file("next", "new"), file))
	must(c, c.s.Replace(c.file("next", "new"), c.at("other")))
	c.reads(c.open(file), 0, 3, "new", nil)
	for _, f := range []store.File{read, unread} {
		// A back end need not keep a deleted file, but must never pass off another as it.
		got := make([]byte, 3)
		if _, err := f.ReadAt(got, 0); string(got) != "old" && !errors.Is(err, syscall.ESTALE) {
			c.Errorf("the replaced file reads %q, %v", got, err)
		}
	}
}

// withMode is a FileInfo to create things like.
type withMode struct {
	fs.FileInfo
	perm fs.FileMode
}

func (m withMode) Mode() fs.FileMode { return m.FileInfo.Mode()&^fs.ModePerm | m.perm }

func (m withMode) Sys() any {
	st := *store.Sys(m.FileInfo)
	st.Mode = st.Mode&^0o777 | uint32(m.perm)
	return &st
}

func (c subject) createAndMkdir() {
	file, folder := c.at("file"), c.at("folder")
	must(c, c.s.Create(file, []byte("first"), withMode{c.root, 0o662}))
	must(c, c.s.Mkdir(folder, withMode{c.root, 0o772}))
	if got, dir := c.stat(file).Mode(), c.stat(folder).Mode(); got != 0o662 || dir != fs.ModeDir|0o772 {
		c.Errorf("modes %v and %v, want 0662 and 0772 whatever the umask", got, dir)
	}
	must(c, c.s.Create(c.at("like-a-folder"), nil, c.stat(folder)))
	must(c, c.s.Create(c.at("like-a-file"), nil, withMode{c.stat(file), 0o751}))
	if got, other := c.stat(c.at("like-a-folder")).Mode(), c.stat(c.at("like-a-file")).Mode(); got != 0o662 || other != 0o751 {
		c.Errorf("modes %v and %v, want 0662 and 0751", got, other)
	}
	for _, name := range []string{file, folder} {
		c.fails("Create "+name, c.s.Create(name, []byte("second"), c.root), fs.ErrExist)
		c.fails("Mkdir "+name, c.s.Mkdir(name, c.root), fs.ErrExist)
	}
	c.holds(file, "first")
}

func (c subject) append() {
	journal, want := c.file("journal", ""), ""
	if !c.appends {
		c.fails("Append", c.s.Append(journal, []byte("x")), errors.ErrUnsupported)
		c.holds(journal, want)
		return
	}
	c.fails("Append to nothing", c.s.Append(c.at("missing"), []byte("x")), fs.ErrNotExist)
	c.fails("Append to a folder", c.s.Append(c.folder("folder"), []byte("x")), syscall.EISDIR)
	OpenFileGrows(c.T, c.s, c.s.Append)
	for i := range 60 {
		record := strings.Repeat(strconv.Itoa(i), i) + "\n"
		must(c, c.s.Append(journal, []byte(record)))
		want += record
		c.holds(journal, want)
	}
	must(c, c.s.Append(journal, nil))
	if size := c.stat(journal).Size(); size != int64(len(want)) {
		c.Errorf("size %d, want %d", size, len(want))
	}
}

func (c subject) replace() {
	file := c.at("file")
	must(c, c.s.Replace(c.file("next", "one"), file))
	first := store.Sys(c.stat(file)).Ino
	must(c, c.s.Replace(c.file("next", "two"), file))
	if store.Sys(c.stat(file)).Ino == first {
		c.Error("the new file has the old one's identity")
	}
	c.fails("Replace of a folder", c.s.Replace(file, c.folder("folder")), syscall.EISDIR)
	c.holds(file, "two")
	c.lists(c.s.Root(), "file", "folder")
}

func (c subject) move() {
	names := []string{c.file("a", "a"), c.file("b", "b"), c.folder("empty"), c.folder("full")}
	c.file("full/part", "part")
	for _, from := range names {
		for _, to := range names {
			c.fails("Move "+from+" to "+to, c.s.Move(from, to), fs.ErrExist)
		}
	}
	c.holds(c.at("b"), "b")
	id := store.Sys(c.stat(c.at("a"))).Ino
	must(c, c.s.Move(c.at("a"), c.at("full/a")))
	must(c, c.s.Move(c.at("full"), c.at("empty/moved")))
	c.lists(c.s.Root(), "b", "empty")
	c.lists(c.at("empty/moved"), "a", "part")
	if store.Sys(c.stat(c.at("empty/moved/a"))).Ino != id {
		c.Error("a move changed the file's identity")
	}
}

func (c subject) racingMoves() {
	for round := range 5 {
		dir := c.folder(strconv.Itoa(round))
		c.inParallel(16, func(i int) error { return c.s.Mkdir(path.Join(dir, strconv.Itoa(i)), c.root) })
		var winners atomic.Int32
		c.inParallel(16, func(i int) error {
			err := c.s.Move(path.Join(dir, strconv.Itoa(i)), path.Join(dir, "target"))
			if err == nil {
				winners.Add(1)
			} else if errors.Is(err, fs.ErrExist) {
				return nil
			}
			return err
		})
		if winners.Load() != 1 {
			c.Fatalf("%d moves to one name succeeded", winners.Load())
		}
	}
}

func (c subject) remove() {
	folder := c.folder("folder")
	file := c.file("folder/file", "x")
	c.fails("RemoveDir of a full folder", c.s.RemoveDir(folder), syscall.ENOTEMPTY)
	c.fails("RemoveDir of a file", c.s.RemoveDir(file), syscall.ENOTDIR)
	c.fails("Remove of a full folder", c.s.Remove(folder), syscall.EISDIR)
	must(c, c.s.Remove(file))
	c.fails("Remove of an empty folder", c.s.Remove(folder), syscall.EISDIR)
	must(c, c.s.RemoveDir(folder))
	c.lists(c.s.Root())
}

func (c subject) parallelRemove() {
	c.inParallel(100, func(i int) error { return c.s.Create(c.at(strconv.Itoa(i)), nil, c.root) })
	c.inParallel(99, func(i int) error { return c.s.Remove(c.at(strconv.Itoa(i))) })
	c.lists(c.s.Root(), "99")
}
