package bench_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"os/user"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	gohdfs "github.com/colinmarc/hdfs/v2"
	"github.com/hanwen/go-fuse/v2/fuse"

	"carbonfs/cmd/carbonfs/e2e/internal/onhdfs"
	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/local"
)

// A floor is the part of some work that carbonfs cannot avoid, done without carbonfs.

// medians samples each side in turn, starting with another one each round.
func medians(rounds int, sides ...func() time.Duration) []time.Duration {
	times := make([][]time.Duration, len(sides))
	for round := range rounds {
		for turn := range sides {
			side := (round + turn) % len(sides)
			times[side] = append(times[side], sides[side]())
		}
	}
	result := make([]time.Duration, len(sides))
	for side := range sides {
		result[side] = median(times[side])
	}
	return result
}

func timer(work func()) func() time.Duration {
	return func() time.Duration { return timed(work) }
}

func printFloor(work, against string, floor, theirs time.Duration) {
	fmt.Printf("| Floor: %s | %s | None | %.2f× (%s / %s) | - |\n", work, against, float64(floor)/float64(theirs), millis(floor), millis(theirs))
}

// With the variable bareAt set, this program serves a bareFS there instead. bareOf makes that a lookingFS.
const bareAt, bareOf = "CARBONFS_BENCH_BARE_MOUNT", "CARBONFS_BENCH_BARE_STORE"

func TestMain(m *testing.M) {
	dir := os.Getenv(bareAt)
	if dir == "" {
		os.Exit(m.Run())
	}
	var fs fuse.RawFileSystem = &bareFS{RawFileSystem: fuse.NewDefaultRawFileSystem(), data: []byte(strings.Repeat("x", 1<<20))}
	if root := os.Getenv(bareOf); root != "" {
		st, err := local.Open(root)
		if err != nil {
			log.Fatal(err)
		}
		fs = &lookingFS{RawFileSystem: fs, st: st, paths: map[uint64]string{fuse.FUSE_ROOT_ID: st.Root()}}
	}
	// The settings are those of carbonfs.
	runtime.GOMAXPROCS(max(4, runtime.GOMAXPROCS(0)))
	server, err := fuse.NewServer(fs, dir,
		&fuse.MountOptions{DirectMount: true, MaxWrite: 1 << 20, MaxBackground: 64, DisableXAttrs: true, DisableSplice: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("mounted")
	server.Serve()
}

// bareFS answers from memory, and remembers nothing. Every name exists: it is
// a file of scanSize bytes if it has a dot or starts with a digit, and otherwise a folder.
type bareFS struct {
	fuse.RawFileSystem
	data  []byte
	nodes atomic.Uint64
}

// bareAttr takes even nodes for files.
func bareAttr(node uint64) fuse.Attr {
	if node%2 == 0 {
		return fuse.Attr{Ino: node, Mode: syscall.S_IFREG | 0o444, Nlink: 1, Size: scanSize}
	}
	return fuse.Attr{Ino: node, Mode: syscall.S_IFDIR | 0o555, Nlink: 1}
}

func (f *bareFS) Lookup(_ <-chan struct{}, _ *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	out.NodeId = 2 * f.nodes.Add(1)
	if isFile := strings.Contains(name, ".") || '0' <= name[0] && name[0] <= '9'; !isFile {
		out.NodeId++
	}
	out.Attr = bareAttr(out.NodeId)
	out.SetEntryTimeout(time.Hour)
	out.SetAttrTimeout(time.Hour)
	return fuse.OK
}

func (f *bareFS) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.Attr = bareAttr(in.NodeId)
	out.SetTimeout(time.Hour)
	return fuse.OK
}

func (f *bareFS) Open(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_NOFLUSH | fuse.FOPEN_DIRECT_IO
	return fuse.OK
}

func (f *bareFS) Read(_ <-chan struct{}, in *fuse.ReadIn, _ []byte) (fuse.ReadResult, fuse.Status) {
	return fuse.ReadResultData(f.data[:min(uint64(in.Size), scanSize-min(in.Offset, scanSize))]), fuse.OK
}

// lookingFS is a bareFS that also looks at each name in a store, following no link.
type lookingFS struct {
	fuse.RawFileSystem
	st    *local.Store
	mu    sync.Mutex
	paths map[uint64]string
}

func (f *lookingFS) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	path := f.paths[in.NodeId] + "/" + name
	info, err := f.st.Stat(path)
	if err != nil {
		return fuse.ENOENT
	}
	code := f.RawFileSystem.Lookup(cancel, in, name, out)
	if info.IsDir() {
		f.paths[out.NodeId] = path
	}
	return code
}

// bareMount serves a bareFS, or a lookingFS if root is not empty, from a process of its own.
func bareMount(b *testing.B, root string, _ ...string) *mounted {
	rig.NeedFUSE(b)
	m := &mounted{dir: b.TempDir()}
	server := exec.Command("/proc/self/exe")
	server.Env, server.Stderr = append(os.Environ(), bareAt+"="+m.dir, bareOf+"="+root), os.Stderr
	server.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // The scheduler shares out time by session.
	output, err := server.StdoutPipe()
	rig.Must(b, err)
	rig.Must(b, server.Start())
	_, err = bufio.NewReader(output).ReadString('\n')
	rig.Must(b, err)
	m.unmount = sync.OnceFunc(func() {
		rig.Output(b, "fusermount3", "-uz", m.dir)
		rig.Must(b, server.Wait())
	})
	b.Cleanup(m.unmount)
	return m
}

// library is a client of the HDFS library, with nothing of carbonfs around it.
type library struct {
	*gohdfs.Client
	// datanode is the socket that it dialled last.
	datanode net.Conn
}

// newLibrary returns a client for the caller to close.
func newLibrary(s *onhdfs.Store) *library {
	me, err := user.Current()
	rig.Must(s.T, err)
	l := &library{}
	l.Client, err = gohdfs.NewClient(gohdfs.ClientOptions{
		Addresses: []string{strings.TrimPrefix(s.Cluster.Address, "hdfs://")}, User: me.Username,
		DatanodeDialFunc: func(_ context.Context, network, address string) (_ net.Conn, err error) {
			l.datanode, err = net.Dial(network, address)
			return l.datanode, err
		},
	})
	rig.Must(s.T, err)
	return l
}

// drain has the library ask for each block of a file, and then takes as many bytes
// straight from the datanode's socket. It parses nothing and verifies no checksum.
func (l *library) drain(name string) error {
	f, err := l.Open(name)
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // It only closes a socket.
	buffer := make([]byte, 256<<10)
	for block := int64(0); block < f.Stat().Size(); block += blockSize {
		if _, err := f.ReadAt(buffer[:1], block); err != nil {
			return err
		}
		for range blockSize / len(buffer) {
			if _, err := io.ReadFull(l.datanode, buffer); err != nil {
				return err
			}
		}
	}
	return nil
}
