package hdfs

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"sort"
	"strconv"
	"strings"
	"syscall"
	"time"

	gohdfs "github.com/colinmarc/hdfs/v2"
	"google.golang.org/protobuf/proto"
)

// version tells one content of a file from all others, short of what is appended to it.
type version struct {
	id      uint64
	changed syscall.Timespec
}

// source is a file to read, wherever it has been moved since it had its name.
type source struct {
	version
	name string
	size int64
}

func sourceOf(name string, info *fileInfo) source {
	return source{version{info.st.Ino, info.st.Mtim}, name, info.Size()}
}

var errGone = fault{syscall.ESTALE, "the file was deleted or replaced while it was open"}

// is reports whether a file has the size and time that the source had when it was opened.
func (src source) is(file fs.FileInfo) bool {
	return !file.IsDir() && file.Size() == src.size && file.ModTime().Equal(time.Unix(src.changed.Unix()))
}

var errOther = fault{syscall.ENOENT, "the id leads to another file"}

// find runs use with a path that leads to the file, and to no other. Behind a
// router each nameservice has ids of its own, so where byID is set, use must fail
// with errOther unless it recognises the file.
func (src source) find(c *client, use func(path string, byID bool) error) error {
	err := explain(use("/.reserved/.inodes/"+strconv.FormatUint(src.id, 10), true))
	if !isFinal(err) {
		return err
	}
	// The file may also have grown, or be in a snapshot, where ids do not lead.
	// The name will do, if it is still the file's afterwards.
	if err = explain(use(src.name, false)); err != nil && !isMissing(err) {
		return err
	}
	info, statErr := c.stat(src.name)
	if err != nil || isMissing(statErr) || statErr == nil && info.st.Ino != src.id {
		return errGone
	}
	return statErr
}

// stream reads one file, for one goroutine at a time. It has a client to itself,
// since the library's readers share their client's state without a lock.
type stream struct {
	store   *Store
	client  *client
	reader  *gohdfs.FileReader
	version version
	// length is what the file had when the stream was opened; it reads no further.
	length, offset int64
	// awaited is set if a read is likely to go on from offset.
	awaited bool
	// until is where the datanode stops sending, and unbound lets it go on. It is nil unless there is a bound.
	until   int64
	unbound func()
}

func (s *Store) openStream(c *client, src source) (*stream, error) {
	st := &stream{store: s, client: c, version: src.version}
	err := src.find(c, func(path string, byID bool) (err error) {
		if st.reader, err = c.Open(path); err != nil {
			return err
		}
		if byID && !src.is(st.reader.Stat()) {
			return errOther
		}
		// An empty read fetches the list of blocks, and asks a datanode how long an unfinished one is.
		_, err = st.reader.Read(nil)
		if errors.Is(err, io.EOF) || err != nil && st.reader.Stat().Size() == 0 && isUnwritten(err) {
			return nil
		}
		return fromDatanode(err)
	})
	if err != nil {
		return nil, err
	}
	// The library shows that length only by refusing to seek beyond it.
	st.length = int64(sort.Search(math.MaxInt, func(offset int) bool {
		_, err := st.reader.Seek(int64(offset)+1, io.SeekStart)
		return err != nil
	}))
	st.offset = -1
	return st, nil
}

// isUnwritten recognises a block whose writer died before it reached a datanode.
func isUnwritten(err error) bool { return strings.Contains(err.Error(), "ReplicaNotFoundException") }

// readAt fills p. If it must connect for that, it asks for no bytes beyond until, unless that is 0.
func (st *stream) readAt(p []byte, offset, until int64) error {
	if len(p) == 0 {
		return nil
	}
	if offset+int64(len(p)) > st.length {
		return fault{syscall.ESTALE, "the file was truncated while it was open"}
	}
	var err error
	if offset != st.offset || st.unbound != nil && offset+int64(len(p)) > st.until {
		st.bound(until)
		// A connected reader may take an offset in the file for one in its block,
		// and return the wrong bytes. Seeking backwards always disconnects it.
		if _, err = st.reader.Seek(0, io.SeekStart); err == nil {
			_, err = st.reader.Seek(offset, io.SeekStart)
		}
	}
	if err == nil {
		_, err = io.ReadFull(st.reader, p)
	}
	st.offset = offset + int64(len(p))
	return fromDatanode(err)
}

// bound shortens the library's record of a block, since it always asks a datanode for
// all the rest of one. The datanode would send megabytes before it learnt that we had gone.
func (st *stream) bound(until int64) {
	if st.unbound != nil {
		st.unbound()
	}
	st.until, st.unbound = until, nil
	if until == 0 {
		return
	}
	for _, item := range privateField(st.reader, "blocks").Seq2() {
		located := message{item.Interface().(proto.Message).ProtoReflect()}
		block, wanted := located.part("b"), until-int64(located.get("offset").Uint())
		if size := block.get("numBytes").Uint(); 0 < wanted && wanted < int64(size) {
			block.set(args{"numBytes": uint64(wanted)})
			st.unbound = func() { block.set(args{"numBytes": size}) }
		}
	}
}

func (st *stream) close() {
	_ = st.reader.Close() // It only closes a socket.
	st.store.reuse(st.client)
}

// keptStreams is how many of a file's streams stay where they stopped, for their scans to come back to.
const keptStreams = 4

// fetch fills p from a datanode. It prefers a stream that stopped at offset,
// which is still connected, to one that merely knows where the blocks are.
// more says that the bytes after p are likely to be wanted too. until is as for readAt.
func (s *Store) fetch(src source, p []byte, offset, until int64, more bool) error {
	fits := func(st *stream) bool { return st.version == src.version && st.length >= offset+int64(len(p)) }
	st, ok := s.streams.take(func(st *stream) bool { return fits(st) && st.offset == offset })
	if !ok {
		passed := 0
		st, ok = s.streams.take(func(st *stream) bool {
			if !fits(st) {
				return false
			}
			passed++
			return !st.awaited || st.offset == st.length || passed > keptStreams
		})
	}
	if ok {
		if st.awaited = more; st.readAt(p, offset, until) == nil {
			s.streams.put(st)
			return nil
		}
		st.close() // Its tokens or locations may be out of date.
	}
	err := s.doWithin(s.timeout, func(c *client) (err error) {
		if st, err = s.openStream(c, src); err != nil {
			return err
		}
		if err = st.readAt(p, offset, until); err != nil {
			_ = st.reader.Close() // It only closes a socket.
		}
		c.kept = err == nil
		return err
	})
	if err == nil {
		st.awaited = more
		s.streams.put(st)
	}
	return err
}

// locate returns a file's length, whether it is being written, and its last block.
func (c *client) locate(name string) (message, error) {
	reply, err := c.call("getBlockLocations", args{"src": name, "offset": uint64(0), "length": uint64(1)})
	return reply.part("locations"), err
}

// length includes what a writer has flushed, which the namenode does not count.
func (s *Store) length(src source) (length int64, err error) {
	err = s.doWithin(s.timeout, func(c *client) error {
		var blocks message
		err := src.find(c, func(path string, byID bool) (err error) {
			if blocks, err = c.locate(path); err == nil && byID && int64(blocks.get("fileLength").Uint()) != src.size {
				return errOther
			}
			return err
		})
		if err != nil {
			return err
		}
		if length = int64(blocks.get("fileLength").Uint()); !blocks.get("underConstruction").Bool() {
			return nil
		}
		st, err := s.openStream(c, src)
		if err == nil {
			length = st.length
		}
		return err
	})
	return length, err
}
