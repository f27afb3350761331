package onhdfs

import (
	"io"
	"net"
	"regexp"
	"strings"
	"sync"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
)

// Calls counts what clients ask of a namenode, apart from the renewals that a timer sends.
type Calls struct {
	mu             sync.Mutex
	byMethod       map[string]int
	inFlight, most int
}

var callHeader = regexp.MustCompile(`(?s)\n.([a-zA-Z0-9]+)\x12.org\.apache\.hadoop\.hdfs\.protocol\.ClientProtocol`)

// CountCalls routes the store's commands through a relay.
func (s *Store) CountCalls() *Calls {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(s.T, err)
	s.T.Cleanup(func() { rig.Must(s.T, listener.Close()) })
	s.URL = "hdfs://" + listener.Addr().String() + s.Root
	calls := &Calls{byMethod: map[string]int{}}
	relay := func(to, from net.Conn, see func([]byte)) {
		_, _ = io.Copy(to, io.TeeReader(from, seer(see))) // Either end's failure shows in the command.
		_ = to.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if namenode, err := net.Dial("tcp", strings.TrimPrefix(s.Cluster.Address, "hdfs://")); err == nil {
				waiting := new(int) // A connection carries one call at a time.
				go relay(namenode, client, func(request []byte) { calls.asked(request, waiting) })
				go relay(client, namenode, func([]byte) { calls.answered(waiting) })
			}
		}
	}()
	return calls
}

type seer func([]byte)

func (see seer) Write(p []byte) (int, error) {
	see(p)
	return len(p), nil
}

func (c *Calls) asked(request []byte, waiting *int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := callHeader.FindSubmatch(request); m != nil && string(m[1]) != "renewLease" {
		c.byMethod[string(m[1])]++
		c.inFlight, *waiting = c.inFlight+1-*waiting, 1
		c.most = max(c.most, c.inFlight)
	}
}

func (c *Calls) answered(waiting *int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inFlight, *waiting = c.inFlight-*waiting, 0
}

// Take returns the calls of each method since it was last called, and the most that were under way at once.
func (c *Calls) Take() (byMethod map[string]int, mostInFlight int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	byMethod, mostInFlight = c.byMethod, c.most
	c.byMethod, c.most = map[string]int{}, 0
	return byMethod, mostInFlight
}
