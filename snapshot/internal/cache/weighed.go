package cache

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Weighed is a cache that drops what was used longest ago, once it holds more
// than its limit in bytes. It keeps a few values however large they are.
type Weighed[K comparable, V any] struct {
	mu           sync.Mutex
	values       *simplelru.LRU[K, weight[V]]
	bytes, limit int
}

type weight[V any] struct {
	value V
	bytes int
}

const alwaysKept = 4

// NewWeighed returns an empty cache. It is safe for concurrent use.
func NewWeighed[K comparable, V any](limit int) *Weighed[K, V] {
	c := &Weighed[K, V]{limit: limit}
	// It fails only for a size below one.
	c.values, _ = simplelru.NewLRU(math.MaxInt, func(_ K, w weight[V]) { c.bytes -= w.bytes })
	return c
}

// Get returns the value with a key, which counts as a use of it.
func (c *Weighed[K, V]) Get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, ok := c.values.Get(key)
	return w.value, ok
}

// Contains reports whether there is a value with a key. That does not count as a use of it.
func (c *Weighed[K, V]) Contains(key K) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.values.Contains(key)
}

// Put adds or replaces a value that takes so many bytes.
func (c *Weighed[K, V]) Put(key K, value V, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.putLocked(key, weight[V]{value, bytes})
}

func (c *Weighed[K, V]) putLocked(key K, w weight[V]) {
	c.values.Remove(key)
	c.values.Add(key, w)
	for c.bytes += w.bytes; c.bytes > c.limit && c.values.Len() > alwaysKept; {
		c.values.RemoveOldest()
	}
}

// Reweigh asks again how large the value with a key is, if there is one.
func (c *Weighed[K, V]) Reweigh(key K, size func(V) int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w, ok := c.values.Peek(key); ok {
		c.putLocked(key, weight[V]{w.value, size(w.value)})
	}
}

// Remove drops the values with these keys, and returns their bytes.
func (c *Weighed[K, V]) Remove(keys ...K) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.bytes
	for _, key := range keys {
		c.values.Remove(key)
	}
	return before - c.bytes
}

// Keys returns the keys, starting with the one that was used longest ago.
func (c *Weighed[K, V]) Keys() []K {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.values.Keys()
}
