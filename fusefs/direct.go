package fusefs

import (
	"io/fs"
	"path"
	"strings"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// A scan of a remote file is much cheaper without the page cache, which costs a
// copy and a page for each 4 KiB. Small and repeated reads are much cheaper with
// it. So a large data file is read directly, until its readers have shown otherwise.
const (
	directAbove = 4 << 20
	smallRead   = 32 << 10
	// A columnar reader makes a few small reads too, for a file's footer.
	fewReads = 64
)

// readsDirectly chooses for one open. The caller holds mu.
func (f *fileSystem) readsDirectly(n *node, info fs.FileInfo) bool {
	// Before Linux 6.6, a file that is read directly cannot be mapped.
	mappable := f.server.KernelSettings().Flags64()&fuse.CAP_DIRECT_IO_ALLOW_MMAP != 0
	isIndex := strings.HasPrefix(path.Ext(n.name), ".carbonindex")
	return f.remote && !f.cfg.NoDirectIO && mappable && info.Size() > directAbove && !isIndex && !n.wantsCache && !n.open.tally.wantsCache(info.Size())
}

// tally counts the reads of an open file that reached us.
type tally struct{ reads, bytes atomic.Int64 }

func (t *tally) add(bytes int) {
	t.reads.Add(1)
	t.bytes.Add(int64(bytes))
}

// wantsCache reports whether a file was read in small pieces, or all of it, so that more would be a repeat.
func (t *tally) wantsCache(size int64) bool {
	reads, bytes := t.reads.Load(), t.bytes.Load()
	return bytes >= size || reads > fewReads && bytes/reads < smallRead
}
