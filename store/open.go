package store

import (
	"fmt"
	"strings"
	"time"

	"carbonfs/store/hdfs"
	"carbonfs/store/local"
)

// Options are the settings that a URL cannot carry. Local disk needs none.
type Options struct {
	// Keytab and Principal log in to Kerberos; without them the ticket cache does.
	Keytab, Principal string
	// Timeout bounds each call to a server. Zero means the default.
	Timeout time.Duration
	// CacheBytes bounds the cache of remote file content. Zero means the default.
	CacheBytes int64
}

// Open opens the folder named by a path, a file:// URL or an hdfs:// URL.
func Open(url string, opts Options) (Store, error) {
	scheme, rest, ok := strings.Cut(url, ":/")
	switch {
	case !ok || strings.Contains(scheme, "/"):
		return opened(local.Open(url))
	case strings.EqualFold(scheme, "file"):
		return opened(local.Open("/" + strings.TrimPrefix(rest, "/localhost/")))
	case strings.EqualFold(scheme, "hdfs"):
		return opened(hdfs.Open(url, hdfs.Options(opts)))
	}
	return nil, fmt.Errorf("store %s: carbonfs cannot open %s: stores; give a path, a file:// URL or an hdfs:// URL", url, scheme)
}

// opened keeps a back end's nil pointer from becoming a non-nil Store.
func opened[S Store](s S, err error) (Store, error) {
	if err != nil {
		return nil, err
	}
	return s, nil
}
