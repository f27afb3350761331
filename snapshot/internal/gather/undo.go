package gather

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/files"
	"carbonfs/snapshot/internal/format"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/rules/changes"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/store"
)

// undoReader is the versions.Reader of one undo.
type undoReader struct {
	meter
	*files.RowReader
}

func (r undoReader) CheckReturn(e *carbon.Entry, deletions []carbon.Deletion) error {
	p := r.Part(e, deletions)
	return cmp.Or(p.Lack, r.checkReturns([]*carbon.Entry{e}, []*files.Part{p})[0])
}

func (r undoReader) CheckRegain(e *carbon.Entry, lostAt int64) error {
	return cmp.Or(r.checkRegain(e, lostAt), r.checkReturns([]*carbon.Entry{e}, []*files.Part{{}})[0])
}

// Columns returns the table's columns, and their changes. It has none if only the metastore has the schema.
func (s *Survey) Columns() (*format.Columns, error) {
	data, _, err := s.Store().ReadFile(s.Path(carbon.SchemaFile), carbon.MaxFileBytes)
	if store.IsMissing(err) {
		return &format.Columns{}, nil
	} else if err != nil {
		return nil, err
	}
	columns, err := format.ParseColumns(data)
	if err != nil {
		return nil, &rules.Damage{File: carbon.SchemaFile, Err: err}
	}
	return columns, nil
}

// try is a versions.Tried.
func (v *Versions) try(index int) (restores, clones bool) {
	_, err := v.Clone(index, 0, changes.WholeClone, "")
	return v.restores(index), err == nil
}

// Undo says what it takes to undo the statements with some names. It reads only the segments
// that they and later statements have touched, unless count asks for the rows of the table.
func (v *Versions) Undo(names []string, force, count bool) (*changes.Restoration, error) {
	if err := cmp.Or(v.CheckRestorable(), v.checkIdle()); err != nil {
		return nil, err
	}
	fd, err := v.openFinder()
	if err != nil {
		return nil, err
	}
	columns, err := fd.Columns()
	if err != nil {
		return nil, err
	}
	reader, table := undoReader{meter{finder: fd}, fd.RowReader()}, fd.table()
	target, err := v.History.Undo(names, force, table, columns, reader, v.try)
	if errors.Is(err, versions.ErrUnknown) {
		return nil, err
	} else if err != nil {
		return nil, rules.Refuse("%v", err)
	}
	r := &restoring{Restoration: &changes.Restoration{}}
	if err = r.planUndo(reader, target, table, count); err != nil && !errors.Is(err, rules.ErrUnsafe) {
		err = rules.Doubt("%s cannot be undone: %v; `carbonfs check` says more, and `carbonfs history` which versions can be restored", target.Undo.Names[0], err)
	}
	return r.Restoration, err
}

func (r *restoring) planUndo(reader undoReader, target *versions.Target, table versions.Table, count bool) (err error) {
	fd, u := reader.finder, target.Undo
	w := &undoWriter{undoReader: reader, target: target}
	if err := cmp.Or(w.writeDeltas(), w.writeSegmentFiles(), w.checkIndexes(), w.writeSegments()); err != nil {
		return err
	}
	if r.Plan, err = target.Plan(table); err != nil {
		return rules.Refuse("%v", err)
	}
	w.writeUpdates()
	deletions, err := fd.Deletions()
	if err != nil {
		return err
	}
	leaving := slices.DeleteFunc(fd.LiveEntries(), func(e *carbon.Entry) bool {
		return target.Has(e) && !slices.ContainsFunc(u.Changed, func(c *carbon.Entry) bool { return c.ID == e.ID })
	})
	before, after := fd.WholeUnder(leaving, deletions.BySegment, nil), fd.WholeUnder(u.Changed, u.Deletions, u.Dropped)
	if err := cmp.Or(after.Lack, cmp.Or(fd.checkReturns(u.Changed, after.Parts)...)); err != nil {
		return err
	}
	// The rows are counted a second time, as for any version, and must come out the same.
	if gained := after.Rows + w.copiedRows - before.Rows; before.Counted && u.Counted && gained != u.Returned-u.Removed {
		return fmt.Errorf("the table would gain %d rows, and not %d", gained, u.Returned-u.Removed)
	}
	if count {
		if r.RowsBefore = fd.Whole(fd.LiveEntries(), fd.EffectiveUpdateFile()).Count(); u.Counted {
			r.RowsAfter = plus(r.RowsBefore, new(u.Returned-u.Removed))
		}
	}
	partitions := append(newPartitions(before, after, u.Changed), w.partitions...)
	slices.Sort(partitions)
	r.NewPartitions = slices.DeleteFunc(slices.Compact(partitions), func(dir string) bool {
		live, _, err := fd.Partition(dir)
		return live && err == nil
	})
	r.Needs, r.Written = after.Files, w.files
	r.Unprotected = emptiedBefore(before, after)
	return r.findFiles(fd, table, before, after)
}

// emptiedBefore returns the data files that get rows back after having had none. An engine's cleanup may delete them at any time.
func emptiedBefore(before, after *files.Whole) (names []string) {
	emptied := map[string]bool{}
	for _, rows := range before.Deletions {
		for _, row := range rows {
			emptied[row.Block] = emptied[row.Block] || row.Whole
		}
	}
	for _, file := range after.Files {
		if file.File.Name.Kind == carbon.Data && emptied[file.File.Name.Block] && !file.File.Lost && file.File.Path == file.Name {
			names = append(names, file.Name)
		}
	}
	return names
}
