package hdfs_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"

	"carbonfs/store"
	"carbonfs/store/hdfs"
	"carbonfs/store/storetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// environment is held while Open reads it, so that tests of different clusters can run in parallel.
var environment sync.Mutex

func tryOpen(t *testing.T, url string, opts hdfs.Options, env ...string) (*hdfs.Store, error) {
	environment.Lock()
	defer environment.Unlock()
	for _, setting := range env {
		key, value, _ := strings.Cut(setting, "=")
		must(t, os.Setenv(key, value))
	}
	s, err := hdfs.Open(url, opts)
	if err == nil {
		t.Cleanup(func() { must(t, s.Close()) })
	}
	return s, err
}

func open(t *testing.T, c *storetest.Cluster, root string, opts hdfs.Options, env ...string) *hdfs.Store {
	t.Helper()
	s, err := tryOpen(t, c.Address+root, opts, append(c.Env(), env...)...)
	must(t, err)
	return s
}

func openShared(t *testing.T) (*storetest.Cluster, *hdfs.Store) {
	t.Helper()
	c := storetest.SharedCluster(t)
	return c, open(t, c, c.NewFolder(t), hdfs.Options{})
}

func stat(t *testing.T, s store.Store, name string) fs.FileInfo {
	t.Helper()
	info, err := s.Stat(name)
	must(t, err)
	return info
}

func create(t *testing.T, s store.Store, name, content string) string {
	t.Helper()
	name = s.Root() + "/" + name
	must(t, s.Create(name, []byte(content), stat(t, s, s.Root())))
	return name
}

func holds(t *testing.T, s store.Store, name, want string) {
	t.Helper()
	if got, _, err := s.ReadFile(name, 1<<30); err != nil || string(got) != want {
		t.Fatalf("%s holds %.60q, %v; want %.60q", name, got, err, want)
	}
}

func eventually(t *testing.T, try func() error) {
	t.Helper()
	deadline := time.Now().Add(3 * time.Minute)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// upload puts size bytes into a file called big, in blocks of 1 MiB, and returns its folder.
func upload(t *testing.T, c *storetest.Cluster, size int) (root string, data []byte) {
	t.Helper()
	dir, data := t.TempDir(), storetest.Noise(size)
	must(t, os.WriteFile(dir+"/big", data, 0o644))
	return c.Upload(t, dir), data
}

func readsRight(f store.File, data []byte, offset, size int) error {
	got := make([]byte, min(size, len(data)-offset))
	if _, err := f.ReadAt(got, int64(offset)); err != nil {
		return err
	}
	if !bytes.Equal(got, data[offset:offset+len(got)]) {
		return fmt.Errorf("wrong bytes in %d at %d", len(got), offset)
	}
	return nil
}

func TestConformance(t *testing.T) {
	t.Parallel()
	storetest.SharedCluster(t)
	storetest.Conformance(t, func(t *testing.T) store.Store {
		_, s := openShared(t)
		return s
	})
}

func TestLentBytesOutlastTheCache(t *testing.T) {
	t.Parallel()
	c := storetest.SharedCluster(t)
	root, data := upload(t, c, 8<<20+17)
	f, err := open(t, c, root, hdfs.Options{CacheBytes: 1 << 20}).Open(root + "/big")
	must(t, err)
	loans := map[int][][]byte{}
	for _, offset := range []int{0, 100_001, len(data) - 300_000, len(data) - 5, len(data)} {
		pieces, giveBack, err := f.(store.Lender).Lend(300_000, int64(offset))
		must(t, err)
		defer giveBack()
		loans[offset] = pieces
	}
	must(t, readsRight(f, data, 0, len(data)))
	for offset, pieces := range loans {
		if !bytes.Equal(bytes.Join(pieces, nil), data[offset:min(offset+300_000, len(data))]) {
			t.Errorf("wrong bytes at %d", offset)
		}
	}
}

func TestSixteenReadersOfOneFile(t *testing.T) {
	c := storetest.SharedCluster(t)
	root, data := upload(t, c, 40<<20+17)
	for _, cacheBytes := range []int64{1, 4 << 20, 64 << 20} {
		s := open(t, c, root, hdfs.Options{CacheBytes: cacheBytes})
		f, err := s.Open(root + "/big")
		must(t, err)
		var readers sync.WaitGroup
		for range 16 {
			readers.Go(func() {
				for range 25 {
					if err := readsRight(f, data, rand.IntN(len(data)), 1+rand.IntN(1<<rand.IntN(22))); err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		for offset := 0; offset < len(data) && !t.Failed(); offset += 128 << 10 {
			if err := readsRight(f, data, offset, 128<<10); err != nil {
				t.Error(err)
			}
		}
		readers.Wait()
		if got := s.CachedBytes(); got > cacheBytes {
			t.Errorf("a cache of %d bytes holds %d", cacheBytes, got)
		}
	}
}

// The blocks have 1 MiB, and the datanode is asked for no more than each column.
func TestReadsGoOnBeyondAColumn(t *testing.T) {
	c := storetest.SharedCluster(t)
	root, data := upload(t, c, 8<<20+100)
	s := open(t, c, root, hdfs.Options{})
	f, err := s.Open(root + "/big")
	must(t, err)
	for _, column := range []struct{ offset, size int }{{5<<20 + 100, 200_000}, {3<<20 - 100_000, 300_000}, {8<<20 - 200_000, 100}, {1<<20 - 500, 500}} {
		must(t, readsRight(f, data, column.offset, column.size))
		if asked, end := s.AskedUntil(), int64(column.offset+column.size); asked < end || asked >= end+128<<10 {
			t.Errorf("for a column that ends at %d, it asked until %d", end, asked)
		}
		must(t, readsRight(f, data, column.offset+column.size, 200_000))
	}
	must(t, readsRight(f, data, 0, len(data)))
}

func TestCacheFollowsScansAndVersions(t *testing.T) {
	c := storetest.SharedCluster(t)
	root, data := upload(t, c, 16<<20)
	s := open(t, c, root, hdfs.Options{})
	f, err := s.Open(root + "/big")
	must(t, err)
	must(t, readsRight(f, data, len(data)-100, 100))
	if got := s.CachedBytes(); got > 1<<20 {
		t.Errorf("reading a footer fetched %d bytes", got)
	}
	for offset := 0; offset < 8<<20; offset += 128 << 10 {
		must(t, readsRight(f, data, offset, 128<<10))
	}
	if got := s.CachedBytes(); got < 9<<20 {
		t.Errorf("a scan of 8 MiB fetched only %d bytes", got)
	}

	// The same id and length, with other bytes.
	c.Java(t).Do(t, "dfs", "-truncate", "0", root+"/big")
	other := bytes.Repeat([]byte("x"), len(data))
	must(t, javaAppends(t, c)(root+"/big", other))
	f, err = s.Open(root + "/big")
	must(t, err)
	must(t, readsRight(f, other, 0, len(other)))
}

func javaAppends(t *testing.T, c *storetest.Cluster) func(name string, data []byte) error {
	local := t.TempDir() + "/more"
	return func(name string, data []byte) error {
		must(t, os.WriteFile(local, data, 0o644))
		_, err := c.Java(t).Try("dfs", "-appendToFile", local, name)
		return err
	}
}

func TestOpenFileGrows(t *testing.T) {
	c, s := openShared(t)
	storetest.OpenFileGrows(t, s, javaAppends(t, c))
}

func TestFlushedBytesOfAnOpenStreamAreRead(t *testing.T) {
	c, s := openShared(t)
	name := create(t, s, "stream", "closed,")
	f, err := s.Open(name)
	must(t, err)
	must(t, readsRight(f, []byte("closed,"), 0, 7))
	c.NewJava(t).Do(t, "stream", name, "flushed")
	got := make([]byte, 100)
	if n, err := f.ReadAt(got, 0); string(got[:n]) != "closed,flushed" || !errors.Is(err, io.EOF) {
		t.Errorf("got %q, %v", got[:n], err)
	}
	holds(t, s, name, "closed,flushed")

	unwritten := create(t, s, "unwritten", "")
	must(t, s.StartBlock(unwritten))
	holds(t, s, unwritten, "")
}

func TestSnapshotOfADeletedFileIsRead(t *testing.T) {
	c, s := openShared(t)
	name := create(t, s, "file", "kept")
	c.Java(t).Do(t, "snapshot", s.Root(), "monday")
	must(t, s.Remove(name))
	holds(t, s, s.Root()+"/.snapshot/monday/file", "kept")
}

func TestLocksExcludeJava(t *testing.T) {
	c, s := openShared(t)
	java, name := c.NewJava(t), s.Root()+"/tablestatus.lock"
	javaFinds := func(want string) {
		t.Helper()
		if got := java.Do(t, "lock-hdfs", name); got != want {
			t.Fatalf("Java found the lock %s, want %s", got, want)
		}
	}
	javaFinds("held")
	if _, err := s.TryLock(name, nil); !store.IsBusy(err) {
		t.Fatalf("TryLock while Java holds it: %v", err)
	}
	if locked, err := s.Locked(name); !locked {
		t.Fatalf("Locked while Java holds it: false, %v", err)
	}
	java.Do(t, "unlock")

	lock, err := s.TryLock(name, nil)
	must(t, err)
	javaFinds("busy")
	must(t, lock.Check())

	java.Do(t, "recover-lease", name)
	if lock.Check() == nil {
		t.Error("Check passes after the lease was taken away")
	}
	javaFinds("held")
	if lock.Check() == nil {
		t.Error("Check passes while Java holds the lock")
	}
	must(t, lock.Close())
	java.Do(t, "unlock") // It would fail, had our Close ended Java's lease.

	_, err = s.TryLock(name, nil)
	must(t, err)
	must(t, s.Close())
	javaFinds("held")
}

// The namenode's limit of a minute cannot be configured.
func TestOnlyTheLeasesOfTheDeadLapse(t *testing.T) {
	t.Parallel()
	c, s := openShared(t)
	living, dead, root := c.NewJava(t), c.NewJava(t), s.Root()
	ours, err := s.TryLock(root+"/ours.lock", stat(t, s, root))
	must(t, err)
	living.Do(t, "lock-hdfs", root+"/living.lock")
	dead.Do(t, "lock-hdfs", root+"/dead.lock")
	dead.Kill()

	if _, err := s.TryLock(root+"/dead.lock", nil); !store.IsBusy(err) {
		t.Fatalf("TryLock before the lease lapsed: %v", err)
	}
	eventually(t, func() error {
		_, err := s.TryLock(root+"/dead.lock", nil)
		return err
	})

	if _, err := s.TryLock(root+"/living.lock", nil); !store.IsBusy(err) {
		t.Errorf("TryLock of a living holder's lock: %v", err)
	}
	if got := living.Do(t, "lock-hdfs", root+"/ours.lock"); got != "busy" {
		t.Errorf("after a minute Java found our lock %s", got)
	}
	must(t, ours.Check())
}

func TestOwnersAndPermissions(t *testing.T) {
	c, s := openShared(t)
	root, java := s.Root(), c.Java(t)
	me, err := user.Current()
	must(t, err)
	if uid := store.Sys(stat(t, s, root)).Uid; strconv.Itoa(int(uid)) != me.Uid {
		t.Errorf("our folder belongs to uid %d", uid)
	}
	java.Do(t, "dfs", "-chown", "no-such-engine:no-such-group", root)
	like := stat(t, s, root)
	if st := store.Sys(like); st.Uid != 65534 || st.Gid != 65534 {
		t.Errorf("unknown names became %d:%d", st.Uid, st.Gid)
	}
	stranger := open(t, c, root, hdfs.Options{}, "HADOOP_USER_NAME=stranger")
	if err := stranger.Create(root+"/file", nil, like); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("Create in another's folder: %v", err)
	}

	// What the superuser makes goes to the engine, though it has no local account.
	must(t, s.Mkdir(root+"/folder", like))
	must(t, s.Create(root+"/folder/file", nil, like))
	engine := open(t, c, root, hdfs.Options{}, "HADOOP_USER_NAME=no-such-engine")
	writing, err := engine.TryLock(root+"/folder/file", nil)
	must(t, err)
	must(t, writing.Close())
	if err := stranger.Remove(root + "/folder/file"); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("Remove in another's folder: %v", err)
	}
	must(t, engine.Remove(root+"/folder/file"))

	// Anyone else's lock file is the engine's to lock, too.
	java.Do(t, "dfs", "-chmod", "757", root)
	for _, account := range []store.Store{stranger, engine} {
		lock, err := account.TryLock(root+"/meta.lock", like)
		must(t, err)
		must(t, lock.Close())
	}

	java.Do(t, "dfs", "-chmod", "700", root+"/folder")
	if _, err := stranger.Stat(root + "/folder/file"); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("Stat in a closed folder: %v", err)
	}
}

func TestErasureCodedFileNamesTheCause(t *testing.T) {
	c, s := openShared(t)
	c.Java(t).Do(t, "erasure-code", s.Root())
	name := s.Root() + "/striped"
	c.Java(t).Do(t, "dfs", "-touchz", name)
	errs := map[string]error{"Create": s.Create(name+"2", []byte("x"), stat(t, s, name))}
	_, errs["Open"] = s.Open(name)
	_, _, errs["ReadFile"] = s.ReadFile(name, 100)
	for call, err := range errs {
		if !errors.Is(err, syscall.ENOTSUP) || !strings.Contains(err.Error(), "erasure-coded") {
			t.Errorf("%s: %v", call, err)
		}
	}
	lock, err := s.TryLock(s.Root()+"/lease", stat(t, s, s.Root()))
	must(t, err)
	must(t, lock.Close())
}

func TestOpenFollowsTheConfiguration(t *testing.T) {
	c, shared := openShared(t)
	root, file := shared.Root(), create(t, shared, "file", "")
	conf := func(settings ...string) string {
		dir, xml := t.TempDir(), "<configuration>"
		for _, setting := range settings {
			key, value, _ := strings.Cut(setting, "=")
			xml += "<property><name>" + key + "</name><value>" + value + "</value></property>"
		}
		must(t, os.WriteFile(filepath.Join(dir, "core-site.xml"), []byte(xml+"</configuration>"), 0o644))
		return "HADOOP_CONF_DIR=" + dir
	}
	env := append(c.Env(), conf("fs.defaultFS=\n hdfs://${cluster}/ ", "cluster=prod", "dfs.nameservices=prod",
		"dfs.namenode.rpc-address.prod=${env.NAMENODE}"), "NAMENODE="+strings.TrimPrefix(c.Address, "hdfs://"))
	for _, url := range []string{"hdfs://prod" + root + "/", "hdfs://" + root, "hdfs:" + root} {
		if s, err := tryOpen(t, url, hdfs.Options{}, env...); err != nil || s.URL(s.Root()) != "hdfs://prod"+root {
			t.Errorf("%s: %v", url, err)
		}
	}
	for _, bad := range []struct {
		url, conf, want string
		opts            hdfs.Options
	}{
		{url: c.Address + root + "/missing", conf: conf(), want: "give the folder"},
		{url: c.Address + file, conf: conf(), want: "not a directory"},
		{url: "hdfs://" + root, conf: conf("fs.defaultFS=file:///"), want: "names no namenode"},
		{url: c.Address, conf: conf(), opts: hdfs.Options{Keytab: "keytab"}, want: "not kerberos"},
		{url: c.Address, conf: conf(), opts: hdfs.Options{CacheBytes: -1}, want: "negative"},
		{url: c.Address, conf: conf("hadoop.security.authentication=kerberos"), want: "dfs.namenode.kerberos.principal"},
		{url: c.Address, conf: conf("broken=<"), want: "configuration"},
	} {
		if _, err := tryOpen(t, bad.url, bad.opts, bad.conf); err == nil || !strings.Contains(err.Error(), bad.want) {
			t.Errorf("%s: got %v, want %q", bad.url, err, bad.want)
		}
	}
}

func TestSiteFilesAreReadInTheEncodingThatTheyDeclare(t *testing.T) {
	c, shared := openShared(t)
	for charset, written := range map[string]struct {
		encoding.Encoding
		nameservice string
	}{
		"ISO-8859-1": {charmap.ISO8859_1, "köln"}, "US-ASCII": {encoding.Nop, "prod"}, "windows-1252": {charmap.Windows1252, "köln"}, "GBK": {simplifiedchinese.GBK, "深圳"},
		"UTF-8": {unicode.UTF8BOM, "köln"}, "UTF-16": {unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), "köln"},
	} {
		text, err := written.NewEncoder().String(fmt.Sprintf(`<?xml version="1.0" encoding="%s"?><!-- %[2]s --><configuration>
			<property><name>dfs.nameservices</name><value>%[2]s</value></property>
			<property><name>dfs.namenode.rpc-address.%[2]s</name><value>%s</value></property>
			<property><name>fs.defaultFS</name><value>hdfs://%[2]s</value></property>
			</configuration>`, charset, written.nameservice, strings.TrimPrefix(c.Address, "hdfs://")))
		must(t, err)
		dir := t.TempDir()
		must(t, os.WriteFile(dir+"/core-site.xml", []byte(text), 0o644))
		// The file must be understood before any name in it is dialled.
		if namenodes, err := hdfs.NamenodesIn(dir); err != nil || len(namenodes) != 1 || "hdfs://"+namenodes[0] != c.Address {
			t.Fatalf("%s: the namenodes are %q: %v", charset, namenodes, err)
		}
		s, err := tryOpen(t, "hdfs://"+shared.Root(), hdfs.Options{}, append(c.Env(), "HADOOP_CONF_DIR="+dir)...)
		if err != nil || s.URL("") != "hdfs://"+written.nameservice {
			t.Errorf("%s: %v", charset, err)
		}
	}
}
