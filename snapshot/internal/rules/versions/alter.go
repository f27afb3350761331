package versions

import (
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/format"
)

// Alter is the action of a change to the columns. The schema lists those itself, so they are not recorded, and no restore takes one back.
const Alter = "alter"

// AlterName is what users and the mount call a change to the columns.
func AlterName(a format.Alter) string { return Name(a.At, Alter) }

// ColumnNames lists the names of columns.
func ColumnNames(columns []format.Column) string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.Name
	}
	return strings.Join(names, ", ")
}

// AlterWhat says what a change to the columns did.
func AlterWhat(a format.Alter) string {
	switch added, removed := ColumnNames(a.Added), ColumnNames(a.Removed); {
	case added == "":
		return "DROP COLUMN " + removed
	case removed == "":
		return "ADD COLUMN " + added
	case added == removed:
		return "CHANGE COLUMN " + added
	default:
		return "CHANGE COLUMN " + removed + " to " + added
	}
}

// StillDropped reports whether a column is hidden now, and because of this statement.
func StillDropped(columns *format.Columns, drop format.Alter, column format.Column) bool {
	now, _ := columns.Find(column.ID)
	return now.Dropped && len(drop.Added) == 0 && !slices.ContainsFunc(columns.Alters, func(later format.Alter) bool {
		return later.At > drop.At && slices.ContainsFunc(later.Removed, func(c format.Column) bool { return c.ID == column.ID })
	})
}

// Undropper returns the undo that has made the columns of a DROP COLUMN show again, or nil.
func (h *History) Undropper(columns *format.Columns, drop format.Alter) *Version {
	i := slices.IndexFunc(h.Versions, func(v Version) bool { return v.Undo != nil && slices.Contains(v.Undo.Of, drop.At) })
	if i < 0 || slices.ContainsFunc(drop.Removed, func(c format.Column) bool { return StillDropped(columns, drop, c) }) {
		return nil
	}
	return &h.Versions[i]
}

// ColumnsLostSince says which columns a table had at a time, and has dropped since, and which have lost their values
// in the version of that time. It is "" if there are none.
func (h *History) ColumnsLostSince(columns *format.Columns, at int64) string {
	var lost []string
	isNew := map[string]bool{}
	for _, a := range columns.Alters {
		if by := h.Undropper(columns, a); by != nil {
			index, err := h.At(time.UnixMilli(at))
			if err == nil && slices.ContainsFunc(h.Live(index), func(e *carbon.Entry) bool { return carbon.IsMergedID(e.ID) && a.At <= e.Start && e.Start < by.At }) {
				lost = append(lost, "the values of "+ColumnNames(a.Removed)+" that a compaction has lost, which `carbonfs undo` of "+AlterName(a)+" does")
			}
		}
		for _, c := range a.Added {
			isNew[c.ID] = isNew[c.ID] || a.At > at && len(a.Removed) == 0
		}
		for _, c := range a.Removed {
			if a.At > at && !isNew[c.ID] && StillDropped(columns, a, c) {
				lost = append(lost, "the column "+c.Name+", which `carbonfs undo` of "+AlterName(a)+" does")
			}
		}
	}
	if len(lost) == 0 {
		return ""
	}
	return "a restore does not bring back " + strings.Join(lost, ", nor ")
}
