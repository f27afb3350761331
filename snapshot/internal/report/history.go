package report

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"carbonfs/snapshot/internal/format"
	"carbonfs/snapshot/internal/gather"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/rules/versions"
)

// VersionRow is one line of a table's history. Its JSON keys are a promise to users.
type VersionRow struct {
	Version string    `json:"version"`
	At      time.Time `json:"at"`
	Action  string    `json:"action"`
	What    string    `json:"what"`
	// Rows is nil if the count can no longer be known.
	Rows *int64 `json:"rows"`
	// RowsAdded, RowsRemoved and Partitions say what the statement did. Each is nil if that is unknown.
	RowsAdded   *int64   `json:"rows_added"`
	RowsRemoved *int64   `json:"rows_removed"`
	Partitions  []string `json:"partitions"`
	Added       []string `json:"added"`
	Retired     []string `json:"retired"`
	Current     bool     `json:"current"`
	Certain     bool     `json:"certain"`
	// Whole is set if all its files are there, so that the mount can show it.
	Whole      bool `json:"whole"`
	Restorable bool `json:"restorable"`
	// Reason says why it is not restorable.
	Reason string `json:"reason"`
	// ExpiresAt is when the first of its files is due. It is nil if none is counting down, or if Held is set.
	ExpiresAt *time.Time `json:"expires_at"`
	Held      bool       `json:"held"`
	// UndoneBy names the undo or the restore that has taken the statement back.
	UndoneBy string `json:"undone_by,omitempty"`
}

// Versions describes the versions, oldest first.
func Versions(v *gather.Versions) ([]VersionRow, error) {
	standings, err := v.Standings()
	if err != nil {
		return nil, v.Survey.Errorf("%w", err)
	}
	refusal, takenBack := v.CheckRestorable(), v.TakenBack(0)
	rows := make([]VersionRow, len(standings))
	for i, standing := range standings {
		version := &v.Versions[i]
		r := VersionRow{
			Version: version.Name(), At: version.Time(), Action: version.Action, What: version.What(),
			Added: append([]string{}, version.Added...), Retired: append([]string{}, version.Retired...),
			Current: i == v.Current(), Certain: version.Doubt == "", Whole: standing.Lack == nil,
		}
		if standing.Counted && r.Certain {
			r.Rows = new(standing.Rows)
		}
		if e := standing.Effect; e != nil {
			r.RowsAdded, r.RowsRemoved, r.Partitions = &e.Added, &e.Removed, e.Partitions
		}
		if by := takenBack[version]; by != nil {
			r.UndoneBy = by.Name()
		}
		if err := cmp.Or(standing.Lack, refusal, standing.Refusal); !r.Certain {
			r.Reason = version.Doubt
		} else if err != nil {
			r.Reason = err.Error()
		}
		r.Restorable = r.Reason == ""
		if r.Held = standing.Deadline.After(rules.EndlessAfter(v.Survey.Now)); !r.Held && !standing.Deadline.IsZero() && r.Whole {
			r.ExpiresAt = new(standing.Deadline.UTC().Truncate(time.Second))
		}
		rows[i] = r
	}
	columns, err := v.Survey.Columns()
	if err != nil {
		return rows, nil // check reports that, and the versions are no less true.
	}
	return withAlters(rows, v, columns), nil
}

// withAlters puts the changes to the columns among the versions. Each has the rows of the version in force then.
func withAlters(rows []VersionRow, v *gather.Versions, columns *format.Columns) []VersionRow {
	for _, a := range columns.Alters {
		at := time.UnixMilli(a.At).UTC()
		r := VersionRow{Certain: true, Reason: "no version of the table from that time is left"}
		place := sort.Search(len(rows), func(i int) bool { return rows[i].At.After(at) })
		if _, err := v.At(at); err == nil {
			r, rows[place-1].Current = rows[place-1], false
		} else if !slices.ContainsFunc(a.Removed, func(c format.Column) bool { return versions.StillDropped(columns, a, c) }) || len(v.Versions) == 0 {
			continue
		}
		r.Version, r.At, r.Action, r.What, r.UndoneBy = versions.AlterName(a), at, versions.Alter, versions.AlterWhat(a), ""
		if by := v.Undropper(columns, a); by != nil {
			r.UndoneBy = by.Name()
		}
		r.RowsAdded, r.RowsRemoved, r.Partitions, r.Added, r.Retired = new(int64), new(int64), []string{}, []string{}, []string{}
		rows = slices.Insert(rows, place, r)
	}
	return rows
}

// checkRecord finds a record of versions that is damaged.
func checkRecord(s *gather.Survey) []Finding {
	if v, err := s.Versions(); err == nil && v.Damage != nil {
		return []Finding{{Kind: "damaged", Damage: true, Detail: v.Damage.Error(), Remedy: "until then no version is recorded or restored"}}
	}
	return nil
}
