package zookeeper

import (
	"net"
	"sync"
	"time"
)

// dialTimeout includes looking the name up, for which the library's second is too short.
const dialTimeout = 4 * time.Second

// servers is a zk.HostProvider that leaves each name to be looked up when it is
// dialled. The library's own fails for all if one name does not resolve, and
// never learns a server's new address.
type servers struct {
	mu    sync.Mutex
	names []string
	next  int
	// tried counts the names handed out in this round, which a connection ends.
	tried int
}

func (s *servers) Init(names []string) error {
	s.names = names
	return nil
}

func (s *servers) Len() int { return len(s.names) }

func (s *servers) Next() (name string, allFailed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if allFailed = s.tried == len(s.names); allFailed {
		s.tried = 0
	}
	name = s.names[s.next]
	s.next, s.tried = (s.next+1)%len(s.names), s.tried+1
	return name, allFailed
}

func (s *servers) Connected() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tried = 0
}

func dial(network, address string, _ time.Duration) (net.Conn, error) {
	return net.DialTimeout(network, address, dialTimeout)
}
