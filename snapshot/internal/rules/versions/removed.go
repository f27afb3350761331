package versions

import (
	"errors"
	"maps"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Removed returns a table of just the rows that one statement removed or changed. It has no segment yet: like an undo
// that returns them as new segments, it has the files to copy, and at is the time in their names.
func (h *History) Removed(index int, at int64, reader Reader) (*Target, error) {
	u := &undoing{history: h, reader: noHomes{reader}, drafts: map[journal.Key]*draft{}, copies: map[fileKey]Delta{}}
	steps, _, _ := (&History{Versions: h.Versions[:index+1]}).steps(index, reader) // The step says what is unknown.
	st, err := u.readStatement(steps[0])
	if err == nil {
		err = u.bringBack(st)
	}
	if err == nil && len(u.copies) == 0 {
		err = errors.New("it removed no rows")
	}
	if err != nil {
		return nil, err
	}
	u.At, u.Deletions = at, map[string][]carbon.Deletion{}
	u.Copies = slices.SortedFunc(maps.Values(u.copies), func(a, b Delta) int { return byPlace(a.Piece, b.Piece) })
	return &Target{Version: &Version{}, Undo: &u.Undoing, live: state{}}, nil
}

// noHomes lets no row return to its own segment.
type noHomes struct{ Reader }

func (noHomes) CheckRegain(*carbon.Entry, int64) error { return errors.ErrUnsupported }

// CloneStatus returns the tablestatus of a clone that is made now, of the version with the time of. What its
// entries say of earlier versions is not true of the clone, and its trace keeps those from being inferred.
func CloneStatus(entries []*carbon.Entry, updates string, of, now int64) []*carbon.Entry {
	entries = withPointer(entries, updates)
	entries[0] = trace{until: now, restored: of}.on(entries[0], nil)
	return entries
}
