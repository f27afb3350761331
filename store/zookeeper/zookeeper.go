// Package zookeeper takes CarbonData's ZOOKEEPERLOCK locks: each contender adds
// an ephemeral, sequential child to the lock's node, and the lowest child wins.
package zookeeper

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-zookeeper/zk"
)

// sessionTimeout is how long our locks outlive us. It also bounds each call.
const sessionTimeout = 15 * time.Second

// Lock is a held lock, the same type as store.Lock.
type Lock = interface {
	io.Closer
	Check() error
}

// Locker takes locks in one ZooKeeper ensemble. It is safe for concurrent use.
type Locker struct {
	servers []string
	chroot  string

	mu      sync.Mutex
	session *zk.Conn
	closed  bool
}

// Dial takes a ZooKeeper connect string: host[:port],…[/chroot]. It connects at
// first use, and again after a failure, so an ensemble may be down for a while.
func Dial(servers string) (*Locker, error) {
	hosts, chroot, _ := strings.Cut(servers, "/")
	l := &Locker{chroot: path.Join("/", chroot)}
	for host := range strings.SplitSeq(hosts, ",") {
		if host = strings.TrimSpace(host); host == "" || strings.HasSuffix(host, ":") {
			return nil, fmt.Errorf("ZooKeeper servers %q: want host:port, or several with commas between", servers)
		}
		l.servers = append(l.servers, host)
	}
	return l, nil
}

// Close gives back every lock that is still held.
func (l *Locker) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session != nil {
		l.session.Close()
	}
	l.session, l.closed = nil, true
	return nil
}

type quiet struct{}

func (quiet) Printf(string, ...any) {}

func (l *Locker) connect() (*zk.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, fs.ErrClosed
	}
	if l.session == nil {
		session, _, err := zk.Connect(l.servers, sessionTimeout, zk.WithLogger(quiet{}), zk.WithHostProvider(&servers{}), zk.WithDialer(dial))
		if err != nil {
			return nil, err
		}
		l.session = session
	}
	return l.session, nil
}

// abandon ends a session in which a change may or may not have happened. A
// child that we do not know of would otherwise keep engines out for good.
func (l *Locker) abandon(session *zk.Conn) {
	l.mu.Lock()
	if l.session == session {
		l.session = nil
	}
	l.mu.Unlock()
	session.Close()
}

func (l *Locker) failed(op, name string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, zk.ErrNoAuth):
		err = fs.ErrPermission
	}
	return fmt.Errorf("%s %s in ZooKeeper at %s: %w", op, name, strings.Join(l.servers, ","), err)
}

// TryLock takes the lock called name, such as "tablestatus.lock", without
// waiting. The error for a lock that is held matches syscall.EWOULDBLOCK.
//
// tableURL is the table's location or, under carbon.lock.path, that path with
// the table's id added.
func (l *Locker) TryLock(tableURL, name string) (Lock, error) {
	session, err := l.connect()
	if err != nil {
		return nil, l.failed("lock", name, err)
	}
	held := &heldLock{locker: l, session: session, name: name}
	for _, node := range nodes(l.chroot, tableURL, name) {
		if err := held.contend(node); err != nil {
			_ = held.Close() // If this fails, the children go with the session.
			return nil, l.failed("lock", node, err)
		}
	}
	return held, nil
}

// Locked reports, without writing, whether anyone holds the lock.
func (l *Locker) Locked(tableURL, name string) (bool, error) {
	session, err := l.connect()
	if err != nil {
		return false, l.failed("test the lock", name, err)
	}
	for _, node := range nodes(l.chroot, tableURL, name) {
		exists, stat, err := session.Exists(node)
		if err != nil {
			return false, l.failed("test the lock", node, err)
		}
		if exists && stat.NumChildren > 0 {
			return true, nil
		}
	}
	return false, nil
}

type heldLock struct {
	locker  *Locker
	session *zk.Conn
	name    string

	mu       sync.Mutex
	children []string
}

var openToAll = zk.WorldACL(zk.PermAll)

func (h *heldLock) contend(node string) error {
	create := func() (string, error) {
		return h.session.Create(path.Join(node, h.name), nil, zk.FlagEphemeralSequential, openToAll)
	}
	child, err := create()
	if errors.Is(err, zk.ErrNoNode) {
		if err = createAll(h.session, node); err == nil {
			child, err = create()
		}
	}
	if err != nil {
		if !errors.Is(err, zk.ErrNoAuth) && !errors.Is(err, zk.ErrInvalidPath) {
			h.locker.abandon(h.session)
		}
		return err
	}
	h.children = append(h.children, child)
	contenders, _, err := h.session.Children(node)
	if err != nil {
		return err
	}
	if len(contenders) == 0 || slices.Min(contenders) != path.Base(child) {
		return busyError{}
	}
	return nil
}

type busyError struct{}

func (busyError) Error() string { return "someone else holds it" }
func (busyError) Unwrap() error { return syscall.EWOULDBLOCK }

func createAll(session *zk.Conn, node string) error {
	_, err := session.Create(node, nil, zk.FlagPersistent, openToAll)
	if errors.Is(err, zk.ErrNoNode) {
		if err = createAll(session, path.Dir(node)); err == nil {
			_, err = session.Create(node, nil, zk.FlagPersistent, openToAll)
		}
	}
	if errors.Is(err, zk.ErrNodeExists) {
		return nil
	}
	return err
}

func (h *heldLock) Check() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	err := fs.ErrClosed
	for _, child := range h.children {
		// A follower may lag behind the leader, which is where sessions expire.
		if _, err = h.session.Sync(child); err != nil {
			break
		}
		var stat *zk.Stat
		if _, stat, err = h.session.Get(child); err != nil {
			break
		}
		if stat.EphemeralOwner != h.session.SessionID() {
			err = zk.ErrSessionExpired
			break
		}
	}
	return h.locker.failed("may have lost the lock", h.name, err)
}

func (h *heldLock) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	children := h.children
	h.children = nil
	for _, child := range children {
		if err := h.session.Delete(child, -1); err != nil && !errors.Is(err, zk.ErrNoNode) {
			h.locker.abandon(h.session)
			return h.locker.failed("unlock", child, err)
		}
	}
	return nil
}
