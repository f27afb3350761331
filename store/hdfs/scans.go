package hdfs

const (
	// scanSlack allows for the kernel, whose reads of one scan arrive out of order.
	scanSlack = 2 << 20
	// longScan is where a scan starts to drop what it has read, so that it does
	// not push footers and indexes out of the cache.
	longScan = 32 << 20
)

// scans follows the sequential readers of one open file, the latest first.
// A columnar reader is several: one for each column.
type scans [8]struct{ next, run int64 }

// note records a read, and returns how much its scan had read before it.
func (s *scans) note(offset, end int64) (run int64) {
	at := len(s) - 1
	for i, scan := range s {
		// The slack grows with the scan, so that scattered small reads never make one.
		if slack := min(scan.run, scanSlack); offset >= scan.next-slack && offset <= scan.next+slack {
			at, run = i, scan.run
			break
		}
	}
	next := end
	if run > 0 {
		next = max(end, s[at].next)
	}
	copy(s[1:at+1], s[:at])
	s[0].next, s[0].run = next, run+end-offset
	return run
}
