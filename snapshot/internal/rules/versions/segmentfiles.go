package versions

import (
	"errors"
	"fmt"
	"slices"

	"carbonfs/snapshot/carbon"
)

func stampOf(segmentFile string) int64 { return carbon.ParseName(segmentFile).Stamp }

// asLive returns an entry as it was while it was live and named a .segment file.
func asLive(e *carbon.Entry, segmentFile string) *carbon.Entry {
	if !e.Status.Live() || e.HasMergedKey {
		e = e.Revived()
	}
	return e.Unclaimed().WithSegmentFile(segmentFile)
}

// findSegmentFiles dates the statements that gave a segment a new .segment file.
func (in *inference) findSegmentFiles() error {
	for _, l := range in.all {
		if err := in.followSegmentFiles(l); err != nil {
			return err
		}
	}
	return nil
}

func (in *inference) followSegmentFiles(l *life) error {
	e, named := l.entry, carbon.ParseName(l.entry.SegmentFile)
	loaded := max(e.Start, e.End)
	// The files of an added segment are named after a counter.
	if l.first == nil && (named.Stamp <= loaded || named.ID != e.ID || e.Path != "") {
		l.first = asLive(e, e.SegmentFile)
	}
	if l.first != nil && l.first.SegmentFile == e.SegmentFile {
		return nil
	}
	stamps, err := in.Files.SegmentFiles(e.ID)
	if err != nil {
		return err
	}
	if l.first == nil {
		original := e.Start // If that file is gone, so are the versions that need it.
		for _, stamp := range stamps {
			if e.Start <= stamp && stamp <= loaded {
				original = stamp
			}
		}
		l.first = asLive(e, carbon.SegmentFileName(e.ID, original))
	}
	before, since := l.first.SegmentFile, stampOf(l.first.SegmentFile)
	stamps = slices.DeleteFunc(slices.Clone(stamps), func(stamp int64) bool { return stamp <= since || stamp >= named.Stamp })
	for i, stamp := range append(stamps, named.Stamp) {
		name := carbon.SegmentFileName(e.ID, stamp)
		if i == len(stamps) {
			name = e.SegmentFile
		}
		statement, err := in.writerOf(l, before, name)
		if err != nil {
			return err
		}
		if statement == nil {
			in.doubt(stamp, named.Stamp, fmt.Sprintf("it is not known whether the statement that wrote %s was committed", name))
			continue
		}
		statement.changed, before = append(statement.changed, asLive(e, name)), name
	}
	return nil
}

// writerOf returns the statement that gave a segment the file name in place of before, or nil if that may have failed.
func (in *inference) writerOf(l *life, before, name string) (*event, error) {
	stamp := stampOf(name)
	if e := in.events[eventKey{Overwrite, stamp, ""}]; e != nil {
		return e, nil
	}
	was, wasErr := in.Files.Locations(before)
	is, isErr := in.Files.Locations(name)
	for _, err := range []error{wasErr, isErr} {
		if err != nil && !errors.Is(err, ErrGone) {
			return nil, err
		}
	}
	known := wasErr == nil && isErr == nil
	switch e := in.statementAt(stamp); {
	case e != nil:
		// openLooKeng, and CarbonData up to 2.0.1, write updated rows into the same segment.
		if e.action == Delete && known && indexesIn(is) > indexesIn(was) {
			e.action = Update
		}
		return e, nil
	case name != l.entry.SegmentFile && !in.marked[stamp]:
		return nil, nil
	case isErr == nil && droppedIn(is) > droppedIn(was):
		return in.eventAt(DropPartition, stamp), nil
	}
	return in.eventAt(Change, stamp), nil
}

func indexesIn(locations []carbon.Location) (count int) {
	for _, l := range locations {
		if count += len(l.Files); l.Merged != "" {
			count++
		}
	}
	return count
}

func droppedIn(locations []carbon.Location) (count int) {
	for _, l := range locations {
		if l.Dropped {
			count++
		}
	}
	return count
}
