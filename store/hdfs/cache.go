package hdfs

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	chunkSize = 128 << 10
	// chunkOverhead is about what a chunk takes beyond its bytes.
	chunkOverhead = 512
	// maxReadAhead is small, since a scan's socket buffers more, and chunks that wait leave the processor's cache.
	maxReadAhead = 1 << 20
)

type chunkKey struct {
	version
	index int64
}

// chunk is a piece of a file. data and err may be read once done is closed, and
// data only until the chunk is released.
type chunk struct {
	data []byte
	err  error
	done chan struct{}
	key  chunkKey

	// The rest is guarded by cache.mu. users are the cache, the fetch and each reader.
	users int
	// fill is nil once the chunk is done. next is the chunk that waits to go on with its stream.
	fill func([]byte) error
	next *chunk
}

// cache keeps the chunks last used, up to a number of bytes.
type cache struct {
	limit, maxAhead int64

	mu     sync.Mutex
	chunks *simplelru.LRU[chunkKey, *chunk]
	bytes  int64
}

var buffers = sync.Pool{New: func() any { return new([chunkSize]byte) }}

func newCache(limit int64) *cache {
	c := &cache{limit: limit, maxAhead: min(maxReadAhead, limit/16)}
	// Only a size below 1 is an error.
	c.chunks, _ = simplelru.NewLRU(math.MaxInt, func(_ chunkKey, evicted *chunk) {
		c.bytes -= int64(len(evicted.data) + chunkOverhead)
		evicted.unuse()
	})
	return c
}

// readAhead is how far to fetch beyond a scan that has read run bytes.
func (c *cache) readAhead(run int64) int64 { return min(run/2, c.maxAhead) }

// get returns a chunk of at least size bytes, and starts to fill it if it is new.
func (c *cache) get(key chunkKey, size int, fill func([]byte) error) *chunk {
	c.mu.Lock()
	defer c.mu.Unlock()
	if found, ok := c.chunks.Get(key); ok && len(found.data) >= size {
		found.users++
		return found
	}
	c.chunks.Remove(key) // It may be the old end of a file that has grown.
	fresh := &chunk{done: make(chan struct{}), key: key, users: 3, fill: fill}
	if size == chunkSize {
		fresh.data = buffers.Get().(*[chunkSize]byte)[:]
	} else {
		fresh.data = make([]byte, size)
	}
	previous, _ := c.chunks.Peek(chunkKey{key.version, key.index - 1})
	c.chunks.Add(key, fresh)
	for c.bytes += int64(size + chunkOverhead); c.bytes > c.limit; {
		c.chunks.RemoveOldest()
	}
	if previous != nil && previous.fill != nil && previous.next == nil {
		previous.next = fresh
	} else {
		go c.fillFrom(fresh, fill)
	}
	return fresh
}

// fillFrom fills a chunk, and then each that has queued up behind it. If one
// fails, so do those, rather than each wait out a timeout of its own.
func (c *cache) fillFrom(first *chunk, fill func([]byte) error) {
	var err error
	for fresh := first; fresh != nil; {
		if err == nil {
			err = fill(fresh.data)
		}
		c.mu.Lock()
		if cached, _ := c.chunks.Peek(fresh.key); cached == fresh && err != nil {
			c.chunks.Remove(fresh.key)
		}
		next := fresh.next
		fresh.err, fresh.fill, fresh.next = err, nil, nil
		fresh.unuse()
		close(fresh.done)
		if fresh = next; next != nil {
			fill = next.fill
		}
		c.mu.Unlock()
	}
}

func (c *cache) release(used ...*chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, chunk := range used {
		chunk.unuse()
	}
}

func (c *cache) drop(key chunkKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.chunks.Remove(key)
}

func (c *chunk) unuse() {
	if c.users--; c.users == 0 && len(c.data) == chunkSize {
		buffers.Put((*[chunkSize]byte)(c.data))
	}
}
