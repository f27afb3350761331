// Package hdfs is the store on a Hadoop cluster.
//
// Every call to a namenode goes through Store.do, which lends it a connection of
// its own and repeats it, across restarts and failovers, until the timeout. A
// repeated call may already have taken effect, so each change first looks at
// what its earlier attempts did.
package hdfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	gohdfs "github.com/colinmarc/hdfs/v2"
	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	defaultTimeout    = 30 * time.Second
	defaultCacheBytes = 256 << 20
	// openTimeout is short, since a first failure is most likely a mistake.
	openTimeout = 5 * time.Second
)

// Options has the fields of store.Options.
type Options struct {
	Keytab, Principal string
	Timeout           time.Duration
	CacheBytes        int64
}

// Store implements store.Store.
type Store struct {
	authority, root string
	timeout         time.Duration
	namenodes       []string
	template        gohdfs.ClientOptions
	login           *login // nil without Kerberos

	// active counts failovers: modulo len(namenodes), it is the one to ask.
	active  atomic.Uint64
	outage  atomic.Pointer[outage]
	clients idle[*client]
	streams idle[*stream]
	cache   *cache
	locks   sync.Map // of *heldLock
	// emptying has the folders in which RemoveListed last deleted a file, and when.
	emptying *lru.Cache[string, time.Time]

	ctx  context.Context // ends with Close
	stop context.CancelFunc
}

// Open opens the folder at hdfs://namenode[:port]/path, hdfs://nameservice/path
// or, for the configured default cluster, hdfs:///path.
func Open(url string, opts Options) (*Store, error) {
	s := &Store{
		timeout: cmp.Or(opts.Timeout, defaultTimeout),
		cache:   newCache(cmp.Or(opts.CacheBytes, defaultCacheBytes)),
	}
	s.emptying, _ = lru.New[string, time.Time](1024) // Only a size below 1 is an error.
	s.ctx, s.stop = context.WithCancel(context.Background())
	if err := s.open(url, opts); err != nil {
		_ = s.Close() // It holds no lock yet, so it cannot fail.
		return nil, fmt.Errorf("store %s: %w", url, err)
	}
	go s.closeUnused()
	return s, nil
}

func (s *Store) open(url string, opts Options) error {
	if opts.Timeout < 0 || opts.CacheBytes < 0 {
		return errors.New("the timeout and the cache size cannot be negative")
	}
	// As in Hadoop, a path is taken as it stands, with no %-escapes.
	_, root, _ := strings.Cut(url, ":")
	if rest, ok := strings.CutPrefix(root, "//"); ok {
		s.authority, root, _ = strings.Cut(rest, "/")
	}
	s.root = path.Join("/", root)
	if err := s.configure(opts); err != nil {
		return err
	}
	var info *fileInfo
	err := s.doWithin(min(s.timeout, openTimeout), func(c *client) (err error) {
		info, err = c.stat(s.root)
		return err
	})
	if err == nil && !info.IsDir() {
		err = syscall.ENOTDIR
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("%w; give the folder of a warehouse, a database or a table", err)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; check HADOOP_USER_NAME, or your Kerberos principal", err)
	}
	return fmt.Errorf("%w; check the address, and that HADOOP_CONF_DIR holds this cluster's configuration", err)
}

// Root implements store.Store.
func (s *Store) Root() string { return s.root }

// URL implements store.Store.
func (s *Store) URL(name string) string { return "hdfs://" + s.authority + name }

// Close implements store.Store. It gives back the locks that are still held.
func (s *Store) Close() error {
	var errs []error
	for held := range s.locks.Range {
		errs = append(errs, held.(*heldLock).Close())
	}
	s.stop()
	s.streams.shut()
	s.clients.shut()
	return errors.Join(errs...)
}

// Space implements store.Store.
func (s *Store) Space() (total, free uint64, err error) {
	total, _, free, err = s.Capacity()
	return total, free, err
}

// Capacity is Space with the bytes that HDFS uses. What else the datanodes' disks hold is neither used nor free.
func (s *Store) Capacity() (total, used, free uint64, err error) {
	var space gohdfs.FsInfo
	err = s.do("statfs", s.root, func(c *client) (err error) {
		space, err = c.StatFs()
		return err
	})
	return space.Capacity, space.Used, space.Remaining, err
}

type watcher = interface {
	io.Closer
	Add(dir string) error
	Remove(dir string) error
}

// Watch implements store.Store. HDFS tells only its superuser of changes.
func (s *Store) Watch(func(dir string)) (watcher, error) {
	return nil, fmt.Errorf("HDFS does not report changes: %w", errors.ErrUnsupported)
}
