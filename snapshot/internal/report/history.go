package report

import (
	"cmp"
	"time"

	"carbonfs/snapshot/internal/gather"
)

// VersionRow is one line of a table's history. Its JSON keys are a promise to users.
type VersionRow struct {
	Version string    `json:"version"`
	At      time.Time `json:"at"`
	Action  string    `json:"action"`
	What    string    `json:"what"`
	// Rows is nil if the count can no longer be known.
	Rows    *int64   `json:"rows"`
	Added   []string `json:"added"`
	Retired []string `json:"retired"`
	Current bool     `json:"current"`
	Certain bool     `json:"certain"`
	// Whole is set if all its files are there, so that the mount can show it.
	Whole      bool `json:"whole"`
	Restorable bool `json:"restorable"`
	// Reason says why it is not restorable.
	Reason string `json:"reason"`
	// ExpiresAt is when the first of its files is due. It is nil if none is counting down, or if Held is set.
	ExpiresAt *time.Time `json:"expires_at"`
	Held      bool       `json:"held"`
}

// Versions describes the versions, oldest first.
func Versions(v *gather.Versions) ([]VersionRow, error) {
	standings, err := v.Standings()
	if err != nil {
		return nil, v.Survey.Errorf("%w", err)
	}
	refusal := v.CheckRestorable()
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
		if err := cmp.Or(standing.Lack, refusal, standing.Refusal); !r.Certain {
			r.Reason = version.Doubt
		} else if err != nil {
			r.Reason = err.Error()
		}
		r.Restorable = r.Reason == ""
		if r.Held = standing.Deadline.After(v.Survey.Now.AddDate(50, 0, 0)); !r.Held && !standing.Deadline.IsZero() && r.Whole {
			r.ExpiresAt = new(standing.Deadline.UTC().Truncate(time.Second))
		}
		rows[i] = r
	}
	return rows, nil
}

// checkRecord finds a record of versions that is damaged.
func checkRecord(s *gather.Survey) []Finding {
	if v, err := s.Versions(); err == nil && v.Damage != nil {
		return []Finding{{Kind: "damaged", Damage: true, Detail: v.Damage.Error(), Remedy: "until then no version is recorded or restored"}}
	}
	return nil
}
