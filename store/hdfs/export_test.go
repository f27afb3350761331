package hdfs

// CachedBytes is what the cache holds.
func (s *Store) CachedBytes() int64 {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	return s.cache.bytes
}

// AskedUntil is the bound of the stream that was last used.
func (s *Store) AskedUntil() int64 {
	st, _ := s.streams.take(func(*stream) bool { return true })
	defer s.streams.put(st)
	return st.until
}

// StartBlock leaves an empty file as a writer does that dies just before it reaches a datanode.
func (s *Store) StartBlock(name string) error {
	return s.do("start a block of", name, func(c *client) error {
		if _, err := c.call("append", args{"src": name, "clientName": "dead"}); err != nil {
			return err
		}
		_, err := c.call("addBlock", args{"src": name, "clientName": "dead"})
		return err
	})
}

// SetHostname gives this host another name until undo is called.
func SetHostname(name string) (undo func()) {
	old := hostname
	hostname = func() (string, error) { return name, nil }
	return func() { hostname = old }
}

// NamenodesIn returns the namenodes of the default cluster in a folder of site files.
func NamenodesIn(dir string) ([]string, error) {
	conf, err := readSiteFiles(dir)
	return conf.NamenodesForNameservice(conf["dfs.nameservices"]), err
}
