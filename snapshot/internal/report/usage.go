package report

import (
	"path"
	"slices"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/catalog"
	"carbonfs/snapshot/internal/gather"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
)

// Usage is where the bytes of a table are. Its JSON keys are a promise to users.
type Usage struct {
	Table string `json:"table"`
	// SQLName is set if the table was renamed, which keeps its folder.
	SQLName         string `json:"sql_name,omitempty"`
	LiveSegments    int    `json:"live_segments"`
	TrashedSegments int    `json:"trashed_segments"`
	Live            int64  `json:"live_bytes"`
	// Trashed includes Held and Overdue.
	Trashed int64 `json:"trashed_bytes"`
	Held    int64 `json:"held_bytes"`
	// Overdue is what the reaper could have deleted by now, and OverdueSince is its oldest deadline.
	Overdue      int64     `json:"overdue_bytes"`
	OverdueSince time.Time `json:"overdue_since,omitzero"`
	// Leaked is the engines' garbage that the reaper will delete. It is no part of Trashed.
	Leaked int64 `json:"leaked_bytes"`
	// NextDeadline is the earliest one that has not passed.
	NextDeadline time.Time `json:"next_deadline,omitzero"`
	Paused       bool      `json:"paused,omitempty"`
	// ReadOnly and Problem say why the table is not changed.
	ReadOnly string `json:"read_only,omitempty"`
	Problem  string `json:"problem,omitempty"`
	// Damage says which rows are lost or at risk in a table that can still be changed.
	Damage string `json:"damage,omitempty"`
	// Metastore asks for MSCK REPAIR TABLE, if a partition has come back.
	Metastore string `json:"metastore,omitempty"`
	// Alarm says what has set off the alarm, until that is acknowledged or its hold ends.
	Alarm string `json:"alarm,omitempty"`
	// Guard is set for a table that is guarded, or that only the guard has.
	Guard *Coverage `json:"guard,omitempty"`
	// Exposed counts the held or shielded segments that are not marked, and so not yet safe from the engines' cleanup.
	Exposed int `json:"exposed_segments,omitempty"`
	// Unrecorded is the size of parked files that belong to nothing in the trash.
	Unrecorded int64 `json:"unrecorded_bytes,omitempty"`
}

// Add sums up the figures of several tables.
func (u *Usage) Add(o Usage) {
	u.LiveSegments, u.TrashedSegments = u.LiveSegments+o.LiveSegments, u.TrashedSegments+o.TrashedSegments
	u.Live, u.Trashed, u.Held, u.Overdue = u.Live+o.Live, u.Trashed+o.Trashed, u.Held+o.Held, u.Overdue+o.Overdue
	u.Leaked += o.Leaked
	u.OverdueSince, u.NextDeadline = rules.Earlier(u.OverdueSince, o.OverdueSince), rules.Earlier(u.NextDeadline, o.NextDeadline)
}

func (u *Usage) count(it *rules.Item, size int64, now time.Time, reapable bool) {
	u.Trashed += size
	switch {
	case it.Hold != nil:
		u.Held += size
	case !reapable:
	case it.Due(now):
		u.Overdue, u.OverdueSince = u.Overdue+size, rules.Earlier(u.OverdueSince, it.Deadline.UTC())
	case now.Before(it.Deadline) && !it.Kept && !it.Paused:
		u.NextDeadline = rules.Earlier(u.NextDeadline, it.Deadline.UTC())
	}
}

// TableUsage adds up a table's bytes. Sizes that cannot be read count as none.
// thorough also finds the leaks and the damage, which takes a listing of every partition.
func TableUsage(s *gather.Survey, thorough bool) Usage {
	u := Usage{Table: s.Name, TrashedSegments: len(s.Trash.Items), Paused: s.Settings.Paused, Guard: coverageOf(s)}
	if s.Schema != nil && s.Schema.Name != "" {
		u.SQLName = catalog.Of(s.Warehouse()).TrueName(s.Dir)
	}
	if u.SQLName == path.Base(s.Dir) {
		u.SQLName = ""
	}
	if s.Damaged {
		u.Problem = s.Frozen.Error()
	} else if s.Frozen != nil {
		u.ReadOnly = s.Frozen.Error()
	}
	if raised := s.Journal.Raised(); raised.IsOpen(s.Now) {
		u.Alarm = s.Name + ": " + raised.Reason + "; if it was meant, `carbonfs release` the table, which ends only the alarm's own hold"
	}
	for _, e := range s.Entries {
		if !e.Status.Live() {
			continue
		}
		u.LiveSegments, u.Live = u.LiveSegments+1, u.Live+e.Size
		if e.Size == 0 && carbon.IsID(e.ID) {
			if files, err := s.FilesBelow(carbon.SegmentDir(e.ID)); err == nil {
				u.Live += files.Bytes()
			}
		}
	}
	sizes := make([]int64, len(s.Trash.Items))
	cache.Each(len(sizes), table.ParallelReads, func(i int) { sizes[i], _ = s.Size(s.Trash.Items[i]) })
	for i, it := range s.Trash.Items {
		if u.count(it, sizes[i], s.Now, u.ReadOnly == ""); isExposed(s, it) {
			u.Exposed++
		}
	}
	if thorough && s.Frozen == nil {
		u.Leaked = leakedBytes(s)
		if notice := MetastoreNotice(s); notice != nil {
			u.Metastore = notice.Error()
		}
		for _, f := range checkParked(s) {
			u.Unrecorded += f.Bytes
		}
		findings := slices.Concat(checkLosses(s), checkHeld(s), checkCleaned(s))
		if s.Kept() != nil { // Only then is a look at every live segment likely to find something.
			findings = append(findings, checkLive(s)...)
		}
		if len(findings) > 0 {
			u.Damage = s.Name + ": " + findings[0].Detail + "; " + findings[0].Remedy
		}
	}
	for _, note := range s.Journal.Notes() {
		if note.Claim != nil {
			u.count(&rules.Item{Deadline: rules.Earlier(note.Claim.Deadline, s.Now)}, note.Claim.Bytes, s.Now, true)
			if note.Kind == journal.Segment {
				u.TrashedSegments++
			}
		}
	}
	return u
}

func isExposed(s *gather.Survey, it *rules.Item) bool {
	until, stored := rules.MarkUntil(it, s.Settings.Shield, s.Now), s.Meta().Entry(it.Key)
	if it.Endless() {
		until = rules.EndlessAfter(s.Now) // Its mark is a century from when it was made.
	}
	return it.Kind.HasEntry() && !s.Meta().IsLost(it.Key) && !until.IsZero() && (stored.Status != carbon.Failure || stored.RetiredAt < until.UnixMilli())
}

// DeletedUsage gives the bytes of a table in the trash.
func DeletedUsage(w catalog.Catalog, d *catalog.DeletedTable) Usage {
	u := Usage{Table: w.Name(d.Home), Paused: d.Settings.Paused}
	if d.Flaw != nil {
		u.Problem = d.Flaw.Error()
	}
	if d.Dir != "" {
		u.Table = w.Name(table.Join(d.Folder, d.Name))
		u.count(catalog.ItemOf(d), w.DeletedSize(d), w.Now(), true)
		if d.Vanished != nil {
			u.Guard = vanishedCoverage(w, d.Vanished)
		}
	}
	return u
}

func leakedBytes(s *gather.Survey) (bytes int64) {
	left, err := s.Leftovers()
	if err != nil {
		return 0 // The reaper and Check report that.
	}
	for _, leak := range left.Leaks {
		if size, _ := s.Size(leak); leak.Hold == nil {
			bytes += size
		}
	}
	return bytes
}
