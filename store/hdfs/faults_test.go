package hdfs_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"carbonfs/store"
	"carbonfs/store/hdfs"
	"carbonfs/store/storetest"
)

// relay stands between a store and a real namenode.
type relay struct {
	cut    atomic.Pointer[cut]
	silent atomic.Bool // swallows every request
	calls  atomic.Int64
	// misroute replaces one text in requests by another of its length.
	misroute atomic.Pointer[[2]string]
}

// cut breaks the connection at the next call of a method.
type cut struct {
	method string
	// delivered lets the namenode carry out the call, and loses only its reply.
	delivered bool
	meanwhile func()
}

func openRelayed(t *testing.T, opts hdfs.Options) (r *relay, relayed, direct *hdfs.Store) {
	t.Helper()
	c, direct := openShared(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { must(t, listener.Close()) })
	r = &relay{}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(client, strings.TrimPrefix(c.Address, "hdfs://"))
		}
	}()
	relayed, err = tryOpen(t, "hdfs://"+listener.Addr().String()+direct.Root(), opts, c.Env()...)
	must(t, err)
	return r, relayed, direct
}

func (r *relay) serve(client net.Conn, address string) {
	namenode, err := net.Dial("tcp", address)
	if err != nil {
		_ = client.Close()
		return
	}
	// pump closes both ends once either ends, or pass says so.
	pump := func(from, to net.Conn, pass func([]byte) (forward, goOn bool)) {
		defer func() { _, _ = from.Close(), to.Close() }()
		for buf := make([]byte, 64<<10); ; {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			forward, goOn := pass(buf[:n])
			if forward {
				_, err = to.Write(buf[:n])
			}
			if err != nil || !goOn {
				return
			}
		}
	}
	var awaited atomic.Pointer[cut]
	go pump(namenode, client, func([]byte) (bool, bool) {
		c := awaited.Load()
		if c != nil && c.meanwhile != nil {
			c.meanwhile()
		}
		return c == nil, c == nil
	})
	pump(client, namenode, func(request []byte) (bool, bool) {
		calls := func(method string) bool {
			return bytes.Contains(request, append([]byte{'\n', byte(len(method))}, method...))
		}
		if swap := r.misroute.Load(); swap != nil {
			copy(request, bytes.ReplaceAll(request, []byte(swap[0]), []byte(swap[1])))
		}
		if !calls("renewLease") {
			r.calls.Add(1)
		}
		if c := r.cut.Load(); c != nil && calls(c.method) && r.cut.CompareAndSwap(c, nil) {
			awaited.Store(c)
			return c.delivered, c.delivered
		}
		return !r.silent.Load(), true
	})
}

func TestEachChangeHappensOnceThoughACallIsLost(t *testing.T) {
	t.Parallel()
	missing := func(t *testing.T, s store.Store, name string) {
		t.Helper()
		if _, err := s.Stat(name); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%s is still there: %v", name, err)
		}
	}
	unlocked := func(t *testing.T, s store.Store, name string) {
		t.Helper()
		if locked, err := s.Locked(name); locked || err != nil {
			t.Fatalf("%s is left open: %v", name, err)
		}
	}
	// Each starts with the files "file", "empty" and "other" in dir.
	for _, change := range []struct {
		name    string
		methods string
		run     func(t *testing.T, s store.Store, dir string, like fs.FileInfo)
	}{
		{"Replace", "rename2", func(t *testing.T, s store.Store, dir string, _ fs.FileInfo) {
			must(t, s.Replace(dir+"/other", dir+"/file"))
			holds(t, s, dir+"/file", "other")
			missing(t, s, dir+"/other")
		}},
		{"Move", "rename2", func(t *testing.T, s store.Store, dir string, _ fs.FileInfo) {
			must(t, s.Move(dir+"/file", dir+"/moved"))
			holds(t, s, dir+"/moved", "file")
			missing(t, s, dir+"/file")
		}},
		{"MoveRefused", "rename2", func(t *testing.T, s store.Store, dir string, _ fs.FileInfo) {
			if err := s.Move(dir+"/other", dir+"/file"); !errors.Is(err, fs.ErrExist) {
				t.Fatal(err)
			}
			holds(t, s, dir+"/file", "file")
		}},
		{"Remove", "delete", func(t *testing.T, s store.Store, dir string, _ fs.FileInfo) {
			must(t, s.Remove(dir+"/file"))
			missing(t, s, dir+"/file")
		}},
		{"Mkdir", "mkdirs", func(t *testing.T, s store.Store, dir string, like fs.FileInfo) {
			must(t, s.Mkdir(dir+"/new", like))
			stat(t, s, dir+"/new")
		}},
		{"Create", "create addBlock updateBlockForPipeline complete", func(t *testing.T, s store.Store, dir string, like fs.FileInfo) {
			must(t, s.Create(dir+"/new", []byte("new"), like))
			holds(t, s, dir+"/new", "new")
			unlocked(t, s, dir+"/new")
		}},
		{"CreateRefused", "create", func(t *testing.T, s store.Store, dir string, like fs.FileInfo) {
			if err := s.Create(dir+"/file", []byte("same"), like); !errors.Is(err, fs.ErrExist) {
				t.Fatal(err)
			}
			holds(t, s, dir+"/file", "file")
		}},
		{"Lock", "append fsync complete", func(t *testing.T, s store.Store, dir string, _ fs.FileInfo) {
			lock, err := s.TryLock(dir+"/empty", nil)
			must(t, err)
			must(t, lock.Check())
			must(t, lock.Close())
			unlocked(t, s, dir+"/empty")
		}},
		{"Read", "getFileLinkInfo getFileInfo getBlockLocations", func(t *testing.T, s store.Store, dir string, _ fs.FileInfo) {
			holds(t, s, dir+"/file", "file")
		}},
	} {
		for method := range strings.FieldsSeq(change.methods) {
			for lost, delivered := range map[string]bool{"request": false, "reply": true} {
				t.Run(change.name+"/"+method+"/"+lost, func(t *testing.T) {
					r, s, direct := openRelayed(t, hdfs.Options{})
					for name, content := range map[string]string{"file": "file", "empty": "", "other": "other"} {
						create(t, direct, name, content)
					}
					r.cut.Store(&cut{method: method, delivered: delivered})
					change.run(t, s, s.Root(), stat(t, direct, s.Root()))
					if r.cut.Load() != nil {
						t.Fatalf("%s was never called", method)
					}
				})
			}
		}
	}
}

func TestASecondTrySparesWhatOthersDidMeanwhile(t *testing.T) {
	r, s, engine := openRelayed(t, hdfs.Options{})
	like := stat(t, s, s.Root())
	file, next := create(t, s, "tablestatus", "old"), create(t, s, "tablestatus.write", "ours")
	writes := func(name string) func() {
		return func() {
			if err := engine.Create(name, []byte("theirs"), like); err != nil {
				t.Error(err)
			}
		}
	}
	r.cut.Store(&cut{"rename2", true, writes(next)})
	must(t, s.Replace(next, file))
	holds(t, s, file, "ours")
	holds(t, s, next, "theirs")

	r.cut.Store(&cut{"delete", true, writes(file)})
	must(t, s.Remove(file))
	holds(t, s, file, "theirs")

	r.cut.Store(&cut{"rename2", true, func() { _ = engine.Remove(file) }})
	if err := s.Replace(next, file); !errors.Is(err, syscall.EIO) {
		t.Errorf("a rename that cannot be confirmed: %v", err)
	}
}

// A router sends every path by id to its default nameservice, where that id is another file's.
func TestAnIDThatLeadsToAnotherFileIsNotTrusted(t *testing.T) {
	r, s, direct := openRelayed(t, hdfs.Options{})
	byID := func(name string) string { return fmt.Sprint("/.inodes/", store.Sys(stat(t, direct, name)).Ino) }
	for i, other := range []string{create(t, direct, "longer", "some other table's rows"), create(t, direct, "alike", "them"), create(t, direct, "empty", ""), direct.Root()} {
		name := create(t, direct, fmt.Sprint("file", i), "ours")
		r.misroute.Store(&[2]string{byID(name), byID(other)})
		holds(t, s, name, "ours")
		f, err := s.Open(name)
		must(t, err)
		got := make([]byte, 100)
		if n, err := f.ReadAt(got, 0); string(got[:n]) != "ours" {
			t.Errorf("with %s in its place, the file reads %q: %v", other, got[:n], err)
		}
		if info, err := f.Stat(); err != nil || store.Sys(info).Ino != store.Sys(stat(t, direct, name)).Ino {
			t.Errorf("with %s in its place, Stat gives %v, %v", other, info, err)
		}
	}
}

// callsOf counts the calls of some work.
func (r *relay) callsOf(work func()) int64 {
	before := r.calls.Load()
	work()
	return r.calls.Load() - before
}

func TestOnlyAFolderThatJustHadAFileIsRemovedWithoutALook(t *testing.T) {
	r, s, direct := openRelayed(t, hdfs.Options{})
	dir := s.Root() + "/dir"
	deleteInside := func(others ...string) {
		must(t, direct.Mkdir(dir, stat(t, direct, s.Root())))
		for _, name := range others {
			create(t, direct, "dir/"+name, "")
		}
		must(t, s.RemoveListed(create(t, direct, "dir/file", "")))
	}
	eventually(t, func() error { // After a pause it looks again.
		deleteInside()
		if calls := r.callsOf(func() { must(t, s.RemoveDir(dir)) }); calls != 1 {
			return fmt.Errorf("it took %d calls", calls)
		}
		return nil
	})

	for _, delivered := range []bool{false, true} {
		deleteInside()
		r.cut.Store(&cut{method: "delete", delivered: delivered})
		must(t, s.RemoveDir(dir))
	}

	// A file takes the folder's name, and the reaper goes over its claim again.
	create(t, direct, "dir", "unknown")
	if err := s.RemoveListed(dir + "/file"); !store.IsMissing(err) {
		t.Errorf("deleting below a file: %v", err)
	}
	if err := s.RemoveDir(dir); !errors.Is(err, syscall.ENOTDIR) {
		t.Errorf("RemoveDir of a file: %v", err)
	}
	must(t, direct.Remove(dir))

	deleteInside("unknown")
	if err := s.RemoveDir(dir); !errors.Is(err, syscall.ENOTEMPTY) {
		t.Errorf("RemoveDir of a folder with an unknown file: %v", err)
	}
	stat(t, direct, dir+"/unknown")
}

func TestSilentNamenodeGivesEIOAndThenRecovers(t *testing.T) {
	t.Parallel()
	r, s, direct := openRelayed(t, hdfs.Options{Timeout: 3 * time.Second})
	name := create(t, direct, "file", "content")
	f, err := s.Open(name)
	must(t, err)
	lock, err := s.TryLock(name+".lock", stat(t, s, name))
	must(t, err)

	r.silent.Store(true)
	var calls sync.WaitGroup
	for call, try := range map[string]func() error{
		"List":   func() error { _, err := s.List(s.Root()); return err },
		"ReadAt": func() error { return readsRight(f, []byte("content"), 0, 7) },
		"Remove": func() error { return s.Remove(name) },
		"Check":  lock.Check,
		"Close":  lock.Close,
	} {
		calls.Go(func() {
			if err := try(); !errors.Is(err, syscall.EIO) || store.IsMissing(err) || store.IsBusy(err) {
				t.Errorf("%s: got %v, want EIO", call, err)
			}
		})
	}
	calls.Wait()
	before := r.calls.Load()
	for range 100 {
		if _, err := s.Stat(name); !errors.Is(err, syscall.EIO) {
			t.Fatalf("Stat: %v", err)
		}
	}
	if sent := r.calls.Load() - before; sent > 50 {
		t.Errorf("100 calls in an outage sent %d requests, each to wait for", sent)
	}

	r.silent.Store(false)
	eventually(t, func() error { return readsRight(f, []byte("content"), 0, 7) })
	// Nobody tries for the lock, so only our own late release can free it.
	eventually(t, func() error {
		if locked, err := direct.Locked(name + ".lock"); locked || err != nil {
			return errors.Join(errors.New("the lock is still held"), err)
		}
		return nil
	})
}

// survives keeps a store reading, appending and replacing while disturb runs.
func survives(t *testing.T, c *storetest.Cluster, disturb func()) {
	root, data := c.NewFolder(t), storetest.Noise(8<<20)
	s := open(t, c, root, hdfs.Options{Timeout: 3 * time.Minute, CacheBytes: 1 << 20})
	like := stat(t, s, root)
	lock, err := s.TryLock(root+"/lease", like)
	must(t, err)
	f, err := s.Open(create(t, s, "big", string(data)))
	must(t, err)
	journal, records := create(t, s, "journal", ""), ""

	var done atomic.Bool
	var workers sync.WaitGroup
	defer workers.Wait()
	defer done.Store(true)
	for _, work := range []func(i int) error{
		func(i int) error {
			opened, err := s.Open(root + "/big")
			if err != nil {
				return err
			}
			return errors.Join(readsRight(f, data, i*300_000%len(data), 300_000), readsRight(opened, data, 0, 10))
		},
		func(i int) error {
			record := strings.Repeat("x", i%50) + "\n"
			records += record
			old, _, err := s.ReadFile(journal, 1<<30)
			return errors.Join(err, s.Create(root+"/longer", append(old, record...), like), s.Replace(root+"/longer", journal))
		},
		func(int) error {
			return errors.Join(s.Create(root+"/next", []byte("whole"), like), s.Replace(root+"/next", root+"/tablestatus"))
		},
	} {
		must(t, work(0))
		workers.Go(func() {
			for i, last := 1, false; !last; i++ {
				last = done.Load()
				if err := work(i); err != nil {
					t.Error(err)
					return
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	disturb()
	done.Store(true)
	workers.Wait()
	holds(t, s, journal, records)
	holds(t, s, root+"/tablestatus", "whole")
	must(t, lock.Check())
	if got := c.Java(t).Do(t, "lock-hdfs", root+"/lease"); got != "busy" {
		t.Errorf("Java found our lock %s", got)
	}
}

func TestNamenodeRestart(t *testing.T) {
	t.Parallel()
	c := storetest.StartCluster(t, storetest.PlainHDFS)
	survives(t, c, func() {
		c.KillNamenode(t)
		c.StartNamenode(t)
	})
}

func TestDatanodeDies(t *testing.T) {
	t.Parallel()
	c := storetest.StartCluster(t, storetest.ReplicatedHDFS)
	survives(t, c, func() {
		time.Sleep(time.Second)
		c.KillDatanode(t)
		time.Sleep(time.Second)
	})
	if replicas := c.Java(t).Do(t, "replication", "/tests/1/tablestatus"); replicas != "3" {
		t.Errorf("a file made after the failure is to have %s replicas", replicas)
	}
}

func TestFailoverAndBack(t *testing.T) {
	t.Parallel()
	c := storetest.StartCluster(t, storetest.HAHDFS)
	survives(t, c, func() {
		c.Failover(t)
		c.StartNamenode(t)
		// The namenode that a new store asks first is now a standby.
		open(t, c, "/", hdfs.Options{})
		c.Failover(t)
	})
}
