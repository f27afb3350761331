package gather

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"

	"carbonfs/snapshot/internal/record"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/table"
	"carbonfs/store"
)

// storedRecord is a table's record of versions, as it was read.
type storedRecord struct {
	lines []record.Line
	// size is 0 if there is no record, or if it must be written anew.
	size int
	// lastLine is its end, and tail the part of it that is in record.TailPath.
	lastLine, tail []byte
	// unchained is set if it has format 1.
	unchained bool
	// info and tailInfo are nil for a file that is missing.
	info, tailInfo fs.FileInfo
}

// readRecord takes a missing record for an empty one. Its error says why the record cannot be used.
func (s *Survey) readRecord() (r storedRecord, _ error) {
	read := func(name string) ([]byte, fs.FileInfo, error) {
		data, info, err := s.Warehouse().Store.ReadFile(s.Path(name), record.MaxBytes)
		if store.IsMissing(err) {
			return nil, nil, nil
		}
		return data, info, err
	}
	// The tail comes first, so that no line is missed if it is merged meanwhile.
	tail, tailInfo, tailErr := read(record.TailPath)
	data, info, err := read(record.Path)
	r.info, r.tailInfo = info, tailInfo
	name, torn := record.Path, false
	if tailErr != nil || info != nil && record.Continues(data, tail) {
		r.tail, data, err = tail, append(data, tail...), cmp.Or(err, tailErr)
		name = fmt.Sprintf("%s, which goes on in %s,", record.Path, record.TailPath)
	}
	if info != nil && err == nil {
		r.lines, torn, err = record.Parse(data)
	}
	switch {
	case err != nil:
		return r, rules.Doubt("%s cannot be used: %v; do not edit it or remove lines, since each builds on the one before; "+
			"upgrade carbonfs if that file is newer, or else move it out of the table whole, so that versions are inferred from the metadata alone", name, err)
	case info != nil && !record.IsChained(data):
		r.unchained = true
	case !torn:
		r.size, r.lastLine = len(data), slices.Clone(record.LastLine(data))
	}
	return r, nil
}

// RecordIsCurrent reports whether the record is still as it was read.
func (v *Versions) RecordIsCurrent() bool {
	isStill := func(name string, was fs.FileInfo) bool {
		is, err := v.Survey.Warehouse().Store.Stat(v.Survey.Path(name))
		if was == nil {
			return store.IsMissing(err)
		}
		return err == nil && table.Identify(is) == table.Identify(was)
	}
	return isStill(record.Path, v.stored.info) && isStill(record.TailPath, v.stored.tailInfo)
}
