package gather

import (
	"cmp"
	"errors"
	"path"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/record"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// smallRecord is the size up to which a record is written anew for any version that has gone.
const smallRecord = 256 << 10

// RecordChange is what a table's record lacks. Whole is nil if it is up to date.
type RecordChange struct {
	// Whole is the new content. Appended, if not nil, gives the same when added to the file.
	Whole    func() []byte
	Appended []byte
	// Tail, if not nil, gives the same as the new content of the record's tail.
	Tail []byte
	// HasTail is set if there is a tail, which Whole makes needless.
	HasTail bool
}

// RecordChange leaves out a statement that is still running, unless all is set.
// With tidy, it also drops the versions whose files have been reaped.
func (v *Versions) RecordChange(all, tidy bool) (c RecordChange, err error) {
	lines := v.Unrecorded
	if v.Running && !all {
		lines = lines[:len(lines)-1]
	}
	if v.Damage != nil || v.Lost {
		return c, v.Damage
	}
	if !record.Admits(lines) {
		return c, errors.New("its metadata has a time after the year 9999")
	}
	c.HasTail = v.stored.tailInfo != nil && v.stored.tailInfo.Size() > 0
	// A record of format 1 is written anew at once, since a later change may erase what it was checked against.
	if len(lines) > 0 || v.stored.unchained {
		c.Whole = func() []byte { return record.Append(record.Append(record.Header(), v.stored.lines...), lines...) }
		if v.stored.size > 0 {
			more := record.Append(slices.Clone(v.stored.lastLine), lines...)[len(v.stored.lastLine):]
			if v.stored.tail == nil {
				c.Appended = more
			}
			if v.stored.size > record.MaxTail && len(v.stored.tail)+len(more) <= record.MaxTail {
				c.Tail = slices.Concat(v.stored.tail, more)
			}
		}
	}
	// Where only engines clean up, nothing else asks for tidying.
	const tidyEvery = 64
	if v.Running || !tidy && len(v.stored.lines)/tidyEvery == (len(v.stored.lines)+len(lines))/tidyEvery {
		return c, nil
	}
	gone, err := v.gone()
	if err != nil || !slices.Contains(gone[:max(len(gone)-1, 0)], true) {
		return c, err
	}
	if whole := record.Append(record.Header(), v.Without(func(i int) bool { return gone[i] })...); v.stored.size <= smallRecord || 2*len(whole) < v.stored.size {
		return RecordChange{Whole: func() []byte { return whole }, HasTail: c.HasTail}, nil
	}
	return c, nil
}

// gone says of each version whether it has lost its tableupdatestatus or a .segment file.
func (v *Versions) gone() ([]bool, error) {
	fd, err := v.openFinder()
	if err != nil {
		return nil, err
	}
	guarded, err := v.Survey.guardedMetadata()
	if err != nil {
		return nil, err
	}
	gone := make([]bool, len(v.Versions))
	for i, standing := range v.Measure(presence{fd, guarded}) {
		gone[i] = standing.Lack != nil
	}
	return gone, nil
}

// presence is a versions.Meter that reads no file.
type presence struct {
	*finder
	// guarded has the names of the files that the guard has.
	guarded map[string]bool
}

func (p presence) Segment(e *carbon.Entry, _ []carbon.Deletion) versions.Standing {
	_, hasFile := p.segments.ByName(e.SegmentFile)
	key := journal.KeyOf(e)
	if stored := p.Meta().Entry(key); hasFile || p.guarded[e.SegmentFile] || p.Trash.Item(key) != nil || stored != nil && stored.Status.Live() && stored.SegmentFile == e.SegmentFile {
		return versions.Standing{}
	}
	return versions.Standing{Lack: rules.ErrMissing}
}

func (p presence) Updates(name string) (map[string][]carbon.Deletion, versions.Standing) {
	if p.metadata.Has(name) || p.guarded[name] {
		return nil, versions.Standing{}
	}
	return nil, versions.Standing{Lack: rules.ErrMissing}
}

// guardedMetadata returns the names of the .segment and tableupdatestatus files
// that the guard has, whether or not it has noticed yet that the table lacks them.
func (s *Survey) guardedMetadata() (map[string]bool, error) {
	if s.Settings.Values[journal.Guard] != "true" {
		return nil, nil
	}
	t, err := s.Warehouse().Guarded(s.Dir)
	if t == nil || t.GuardRecord == nil {
		if t != nil {
			err = t.Flaw
		}
		return nil, err
	}
	names := map[string]bool{}
	for _, loss := range t.Losses {
		for _, file := range loss.Files {
			names[path.Base(file.Path)] = true
		}
	}
	state, err := t.Guard.State()
	if err != nil {
		return nil, err
	}
	for _, dir := range []string{carbon.MetadataDir, carbon.SegmentsDir} {
		infos, err := s.Warehouse().Store.List(path.Join(t.CopyOf(journal.Loss{Snapshot: t.Base(cmp.Or(state, &journal.GuardState{}))}), dir))
		if err != nil && !store.IsMissing(err) {
			return nil, err
		}
		for _, info := range infos {
			names[info.Name()] = true
		}
	}
	return names, nil
}
