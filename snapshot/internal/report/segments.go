package report

import (
	"cmp"
	"slices"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/gather"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
)

// SegmentRow describes a live or retired segment. Its JSON keys are a promise to users.
type SegmentRow struct {
	Segment string `json:"segment"`
	// Status is the true one, whatever a hold shows the engines, or "Parked".
	Status     string   `json:"status"`
	Live       bool     `json:"live"`
	Rows       *int64   `json:"rows"`
	Bytes      int64    `json:"bytes"`
	Partitions []string `json:"partitions"`
	// LoadedAt and RetiredAt are nil where they are not known.
	LoadedAt  *time.Time `json:"loaded_at"`
	RetiredAt *time.Time `json:"retired_at"`
	// RetiredBy names the version that retired it, and ReplacedBy has the segments which that added.
	RetiredBy  string   `json:"retired_by,omitempty"`
	ReplacedBy []string `json:"replaced_by"`
}

func timeOrNil(ms int64) *time.Time {
	if ms == 0 {
		return nil
	}
	return new(time.UnixMilli(ms).UTC())
}

// Segments describes the segments that still have their files, in the order of their ids.
func Segments(v *gather.Versions) []SegmentRow {
	s := v.Survey
	entries := s.ParkedEntries()
	for _, e := range s.Entries {
		if !rules.IsPastRecall(e) {
			entries = append(entries, s.Meta().Unmarked(e))
		}
	}
	slices.SortStableFunc(entries, func(a, b *carbon.Entry) int {
		return cmp.Or(carbon.CompareIDs(a.ID, b.ID), cmp.Compare(a.Start, b.Start))
	})
	stays, rows := v.Stays(), make([]SegmentRow, len(entries))
	for i, described := range s.Describe(entries) {
		e, key := entries[i], journal.KeyOf(entries[i])
		r := SegmentRow{
			Segment: e.ID, Status: string(e.Status), Live: rules.IsShown(s.Meta().Entry(key)), Rows: described.Rows, Bytes: described.Bytes,
			Partitions: append([]string{}, described.Partitions...), LoadedAt: timeOrNil(e.End), ReplacedBy: []string{},
		}
		if it := s.Trash.Item(key); it != nil && it.Kind == rules.Parked {
			r.Status, r.RetiredAt = "Parked", timeOrNil(it.Park.At.UnixMilli())
		} else if !r.Live && e.RetiredAt <= s.Now.Add(time.Minute).UnixMilli() {
			r.RetiredAt = timeOrNil(e.RetiredAt)
		}
		// If the version before is uncertain, so is what this one retired.
		if stay := stays[key]; !r.Live && stay.To > 0 && v.Versions[stay.To-1].Doubt == "" {
			by := &v.Versions[stay.To]
			r.RetiredBy, r.RetiredAt, r.ReplacedBy = by.Name(), cmp.Or(r.RetiredAt, timeOrNil(by.At)), append(r.ReplacedBy, by.Added...)
		}
		if e.MergedInto != "" {
			r.ReplacedBy = []string{e.MergedInto}
		}
		rows[i] = r
	}
	return rows
}
