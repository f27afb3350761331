package onhdfs

import (
	"bytes"
	"io"
	"net"
	"strings"
	"sync"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
)

// Requests keeps what clients send to a namenode.
type Requests struct {
	mu   sync.Mutex
	sent bytes.Buffer
}

func (r *Requests) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sent.Write(p)
}

// Take returns what was sent since the last call.
func (r *Requests) Take() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.sent.Reset()
	return r.sent.String()
}

// Overhear routes the store's commands through a relay.
func (s *Store) Overhear() *Requests {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(s.T, err)
	s.T.Cleanup(func() { rig.Must(s.T, listener.Close()) })
	s.URL = "hdfs://" + listener.Addr().String() + s.Root
	requests := &Requests{}
	relay := func(to net.Conn, from io.Reader) {
		// Either end's failure shows in the command.
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if namenode, err := net.Dial("tcp", strings.TrimPrefix(s.Cluster.Address, "hdfs://")); err == nil {
				go relay(namenode, io.TeeReader(client, requests))
				go relay(client, namenode)
			}
		}
	}()
	return requests
}
