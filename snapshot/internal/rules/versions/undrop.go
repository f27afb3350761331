package versions

import (
	"errors"
	"fmt"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/format"
)

const cloneForColumn = "if `carbonfs history` has a whole version from before the drop, `carbonfs clone` that, and copy the values with SQL"

// undrop makes dropped columns show again. A compaction while they were dropped has lost their values, so it is undone too.
func (u *undoing) undrop(drop format.Alter, columns *format.Columns) error {
	if len(drop.Added) > 0 {
		return errors.New("of the changes to a schema, only DROP COLUMN needs carbonfs; take this one back with ALTER TABLE")
	}
	// A restore can bring such a compaction back after the columns.
	until := int64(forever)
	if by := u.history.Undropper(columns, drop); by != nil {
		until = by.At
	} else if err := u.show(drop, columns); err != nil {
		return err
	}
	found := false
	for again := true; again; {
		again = false
		for _, e := range u.stored.sorted() {
			if !u.isLive(e) || !u.hasLostValues(e, drop.At, until, len(u.steps)) {
				continue
			}
			if err := u.unmerge(e.ID); err != nil {
				return fmt.Errorf("a compaction has lost the column's values, and %w; %s", err, cloneForColumn)
			}
			again, found = true, true
		}
	}
	if until != forever && !found {
		return errors.New("it is undone already")
	}
	return nil
}

func (u *undoing) show(drop format.Alter, columns *format.Columns) error {
	for _, removed := range drop.Removed {
		switch c, _ := columns.Find(removed.ID); {
		case !StillDropped(columns, drop, removed):
			return errors.New("it is undone already")
		case columns.Shows(c.Name) || slices.ContainsFunc(u.Columns, func(o format.Column) bool { return o.Name == c.Name }):
			return fmt.Errorf("the table has another column %s now; rename or drop that first", c.Name)
		case c.Complex:
			return fmt.Errorf("%s is an array, a map or a struct, which carbonfs cannot bring back; %s", c.Name, cloneForColumn)
		default:
			u.Columns = append(u.Columns, c)
		}
	}
	for _, s := range u.steps {
		if s.At > drop.At && u.takenBack[s.Version] == nil && (s.Action == Load || s.Action == Update || s.Action == Overwrite) {
			u.later[s.Version] = true
		}
	}
	return nil
}

// checkMetastore refuses to show columns that the metastore would not take, since engines could then write nothing to the table.
func (u *undoing) checkMetastore(columns *format.Columns) error {
	shifted, is := columns.Shifted(u.Columns)
	if !is || u.force {
		return nil
	}
	return fmt.Errorf("%s cannot be undone yet: a column of another type would take the place of %s, which Hive's metastore refuses by default, and the table could then not be written to; "+
		"set hive.metastore.disallow.incompatible.col.type.changes=false for the metastore, and add --force", u.Names[0], shifted.Name)
}

// hasLostValues reports whether a segment comes from a compaction between two times, of rows from before the first.
func (u *undoing) hasLostValues(e *carbon.Entry, from, until int64, depth int) bool {
	if !carbon.IsMergedID(e.ID) || e.Start < from {
		return false
	}
	if e.Start < until {
		return u.mayHaveValues(e, from, depth)
	}
	_, sources, _ := u.sourcesOf(e) // Without them, nothing can be done about it.
	return depth > 0 && slices.ContainsFunc(sources, func(s shot) bool { return u.hasLostValues(s.entry, from, until, depth-1) })
}

// mayHaveValues reports whether a segment may have rows from before a time.
func (u *undoing) mayHaveValues(e *carbon.Entry, at int64, depth int) bool {
	if !carbon.IsMergedID(e.ID) {
		birth := u.birthOf(e)
		return e.Start < at || birth == nil || birth.Action == Undo || e.Path != ""
	}
	_, sources, err := u.sourcesOf(e)
	return err != nil || depth == 0 || len(sources) == 0 || slices.ContainsFunc(sources, func(s shot) bool { return u.mayHaveValues(s.entry, at, depth-1) })
}
