package hdfs

import (
	"errors"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
	"syscall"
)

type file = interface {
	io.ReaderAt
	io.Closer
	Stat() (fs.FileInfo, error)
}

// ReadFile implements store.Store. While a writer has the file open, it may
// return more bytes than the namenode, and so the FileInfo, counts.
//
// getLocatedFileInfo would do in one call what takes three here, but the namenode answers it even for a file that we may not read.
func (s *Store) ReadFile(name string, limit int64) ([]byte, fs.FileInfo, error) {
	var data []byte
	var info *fileInfo
	err := s.do("read", name, func(c *client) (err error) {
		if info, err = c.stat(name); err != nil {
			return err
		}
		if data, err = s.readWhole(c, name, info, limit); errors.Is(err, syscall.ESTALE) {
			return notYet{err.Error()}
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	return data, info, nil
}

func (s *Store) readWhole(c *client, name string, info *fileInfo, limit int64) ([]byte, error) {
	if err := info.usable(); err != nil {
		return nil, err
	}
	if info.Size() > limit {
		return nil, syscall.EFBIG
	}
	src := sourceOf(name, info)
	st, err := s.openStream(c, src)
	if err != nil {
		return nil, err
	}
	defer st.reader.Close() //nolint:errcheck // It only closes a socket.
	switch {
	case !src.is(st.reader.Stat()):
		return nil, notYet{"the file keeps changing"}
	case st.length > limit:
		return nil, syscall.EFBIG
	}
	data := make([]byte, st.length)
	return data, st.readAt(data, 0, 0)
}

// openFile holds nothing on the cluster, so it outlives any restart.
type openFile struct {
	source
	store  *Store
	opened *fileInfo
	closed atomic.Bool

	mu     sync.Mutex
	length int64 // the most that we have seen
	scans  scans
}

// Open implements store.Store.
func (s *Store) Open(name string) (file, error) {
	info, err := s.stat("open", name)
	if err != nil {
		return nil, err
	}
	if err := info.usable(); err != nil {
		return nil, s.failed("open", name, err)
	}
	return &openFile{source: sourceOf(name, info), store: s, opened: info, length: info.Size()}, nil
}

func (f *openFile) Close() error {
	f.closed.Store(true)
	return nil
}

func (f *openFile) Stat() (fs.FileInfo, error) {
	var info *fileInfo
	err := f.store.do("stat", f.name, func(c *client) error {
		return f.find(c, func(path string, byID bool) (err error) {
			if info, err = c.stat(path); err == nil && byID && !f.is(info) {
				return errOther
			}
			return err
		})
	})
	switch {
	case errors.Is(err, errGone):
		return f.opened, nil
	case err != nil:
		return nil, err
	}
	info.name = f.opened.name
	return info, nil
}

func (f *openFile) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.read(offset, offset+int64(len(p)), func(c *chunk, piece []byte) {
		n += copy(p[n:], piece)
		f.store.cache.release(c)
	})
	if err == nil && n < len(p) {
		return n, io.EOF
	}
	return n, f.store.failed("read", f.name, err)
}

// Lend implements store.Lender.
func (f *openFile) Lend(size int, offset int64) (pieces [][]byte, giveBack func(), err error) {
	var lent []*chunk
	giveBack = func() { f.store.cache.release(lent...) }
	err = f.read(offset, offset+int64(size), func(c *chunk, piece []byte) { lent, pieces = append(lent, c), append(pieces, piece) })
	if err != nil {
		giveBack()
		return nil, nil, f.store.failed("read", f.name, err)
	}
	return pieces, giveBack, nil
}

// read calls use with each piece of a range, as far as the file goes. use must release the piece's chunk.
func (f *openFile) read(offset, end int64, use func(c *chunk, piece []byte)) error {
	switch {
	case f.closed.Load():
		return fs.ErrClosed
	case offset < 0 || end < 0:
		return syscall.EINVAL
	}
	length, err := f.lengthFor(end)
	if end = min(end, length); err != nil || offset >= end {
		return err
	}
	cache := f.store.cache
	f.mu.Lock()
	run := f.scans.note(offset, end)
	f.mu.Unlock()

	// Chunks are asked for in order, so that each continues the stream of the one before.
	index, last := offset/chunkSize, (min(end+cache.readAhead(run), length)-1)/chunkSize
	var until int64
	if run == 0 && offset > 0 && end-offset < maxReadAhead {
		until = (last + 1) * chunkSize // It looks like a column. If a scan follows, that connects once more.
	}
	for asked := index; offset < end; index++ {
		c := f.chunk(index, length, until, run > 0 || index < last)
		ready := c.done
		for asked = max(asked, index); asked < min(last, index+2*cache.maxAhead/chunkSize); {
			asked++
			next := f.chunk(asked, length, until, run > 0 || asked < last)
			if asked == (end-1)/chunkSize {
				ready = next.done
			}
			cache.release(next)
		}
		<-ready // Waiting for the read's last chunk saves waking up for each.
		if <-c.done; c.err != nil {
			cache.release(c)
			return c.err
		}
		piece := c.data[offset-index*chunkSize : min(end-index*chunkSize, chunkSize)]
		offset += int64(len(piece))
		use(c, piece)
		if run > longScan {
			cache.drop(chunkKey{f.version, index - scanSlack/chunkSize})
		}
	}
	return nil
}

// lengthFor asks the cluster only for a read that passes the known end.
func (f *openFile) lengthFor(end int64) (length int64, err error) {
	f.mu.Lock()
	known := f.length
	f.mu.Unlock()
	if end <= known {
		return known, nil
	}
	if length, err = f.store.length(f.source); err != nil && !errors.Is(err, errGone) {
		return 0, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.length = max(f.length, length)
	return f.length, nil
}

// chunk returns a chunk that is cached or on its way. The caller releases it.
func (f *openFile) chunk(index, length, until int64, more bool) *chunk {
	start := index * chunkSize
	return f.store.cache.get(chunkKey{f.version, index}, int(min(chunkSize, length-start)), func(p []byte) error {
		return f.store.fetch(f.source, p, start, until, more)
	})
}
