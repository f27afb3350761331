package local

// WithoutOpenat2 makes s act as it does before Linux 5.6.
func (s *Store) WithoutOpenat2() { s.walk.Store(true) }
