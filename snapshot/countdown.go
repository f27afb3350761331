package snapshot

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Row is one line of the countdown. Its JSON keys are a promise to users.
type Row struct {
	Table string `json:"table"`
	// Segment is empty for a whole table.
	Segment string `json:"segment"`
	Name    string `json:"name"`
	Reason  string `json:"reason"`
	// State is counting, due, held, kept, waiting, paused or stuck.
	State      string     `json:"state"`
	ExpiresAt  *time.Time `json:"expires_at"`
	Bytes      int64      `json:"bytes"`
	Held       bool       `json:"held"`
	HeldUntil  *time.Time `json:"held_until,omitempty"`
	HoldReason string     `json:"hold_reason,omitempty"`
	Recallable bool       `json:"recallable"`
	// Recall says what a recall would do, or why it would be refused.
	Recall string `json:"recall"`
	// Stuck says why the reaper cannot delete it.
	Stuck string `json:"stuck,omitempty"`

	deadline time.Time
	heldBy   string
}

func (r *Row) setDeadline(it *Item, now time.Time) {
	r.deadline = it.Deadline
	at := it.Deadline.UTC().Truncate(time.Second)
	r.ExpiresAt = &at
	switch {
	case it.Hold != nil:
		r.State, r.Held, r.HoldReason, r.ExpiresAt, r.heldBy = "held", true, it.Hold.Reason, nil, it.HeldBy
		if !it.Endless() {
			r.HeldUntil = new(it.Hold.Until.UTC().Truncate(time.Second))
		}
	case it.Paused:
		r.State = "paused"
	case it.Kept:
		r.State = "kept"
	case now.Before(it.Deadline):
		r.State = "counting"
	case it.Waiting:
		r.State = "waiting"
	case r.Stuck != "":
		r.State = "stuck"
	default:
		r.State = "due"
	}
}

// rows returns the countdown of the table's trash.
func (s *Survey) rows() []Row {
	rows := make([]Row, len(s.Items))
	Each(len(rows), parallelReads, func(i int) {
		it := s.Items[i]
		r := Row{Table: s.Name, Segment: it.Key.ID, Name: it.Name, Reason: it.Reason}
		var stuck error
		r.Bytes, stuck = s.Size(it)
		if it.Due(s.Now) && s.Frozen == nil {
			_, stuck = s.Deletable(it)
			stuck = cmp.Or(stuck, s.w.CheckShort(s.Settings, journal.Retention))
		}
		if stuck != nil {
			r.Stuck = stuck.Error()
		} else if s.Frozen != nil {
			r.Stuck = "the table cannot be changed"
		}
		r.setDeadline(it, s.Now)
		if recall, err := s.Verdict(it); err != nil {
			r.Recall = "refused: " + err.Error()
		} else {
			r.Recallable, r.Recall = true, recall.String()
		}
		rows[i] = r
	})
	return rows
}

// deletedRow returns the countdown of a table in the trash.
func (w *Warehouse) deletedRow(d *DeletedTable) Row {
	now := w.Now()
	r := Row{
		Table: w.Name(path.Join(d.Folder, d.Manifest.Table)), Name: d.Name, Reason: "table deleted",
		Bytes: w.deletedSize(d), Recallable: now.Before(d.Deadline), Recall: "brings back the table",
	}
	if !r.Recallable {
		r.Recall = "refused: it has expired; use `carbonfs recall --expired`"
	}
	if d.Flaw != nil {
		r.Stuck = d.Flaw.Error()
	}
	r.setDeadline(&Item{Deadline: d.Deadline, Hold: d.Hold, Waiting: d.Waiting, Paused: d.Settings.Paused}, now)
	return r
}

// Countdown is the trash of some tables, and what keeps any of them from being changed.
type Countdown struct {
	Rows []Row
	// Notes are about read-only tables, and Problems about damage.
	Notes, Problems []error
}

// Countdown reads the trash of all that was found. It skips the tables whose
// tablestatus, and the folders whose deleted tables, allowed (if not nil) denies.
func (w *Warehouse) Countdown(found Inventory, allowed func(name string) bool) Countdown {
	parts := make([]Countdown, len(found.Tables))
	Each(len(parts), parallelReads, func(i int) {
		if allowed != nil && !allowed(path.Join(found.Tables[i], carbon.StatusFile)) {
			return
		}
		if t, err := w.Fresh(found.Tables[i]); err == nil { // Otherwise it was just dropped.
			parts[i] = w.Survey(t, ForDisplay).Countdown()
		}
	})
	all := Countdown{Rows: []Row{}}
	if allowed == nil {
		all.Problems = found.Errors
	}
	for _, part := range parts {
		all.Rows, all.Notes, all.Problems = append(all.Rows, part.Rows...), append(all.Notes, part.Notes...), append(all.Problems, part.Problems...)
	}
	for _, folder := range found.Folders {
		if allowed != nil && !allowed(path.Join(folder, journal.DeletedDir)) {
			continue
		}
		deleted, err := w.Deleted(folder, ForDisplay)
		if err != nil {
			all.Problems = append(all.Problems, err)
		}
		for _, d := range deleted {
			if d.Flaw != nil {
				all.Problems = append(all.Problems, d.Flaw)
			}
			if d.Dir != "" {
				all.Rows = append(all.Rows, w.deletedRow(d))
			}
		}
	}
	return all
}

// Countdown returns the trash of this table.
func (s *Survey) Countdown() Countdown {
	c := Countdown{Rows: s.rows()}
	if s.Damaged {
		c.Problems = []error{s.Frozen}
	} else if s.Frozen != nil {
		c.Notes = []error{s.Frozen}
	}
	return c
}

// CountdownFile returns the content of a table's .countdown.
func (s *Survey) CountdownFile() []byte {
	return append(s.Countdown().File(s.Now, false), s.LeakLines("# ")...)
}

// LeakLines returns the countdown of the table's leaks, with prefix before each line.
func (s *Survey) LeakLines(prefix string) (text []byte) {
	if s.Frozen != nil {
		return nil
	}
	leaks, _, err := s.Leaks()
	if err != nil {
		return fmt.Appendf(nil, "%sleaks are unknown: %s\n", prefix, Plain(err.Error()))
	}
	for _, leak := range leaks {
		var r Row
		r.setDeadline(leak, s.Now)
		size, _ := s.Size(leak) // Its files are known already.
		text = fmt.Appendf(text, "%s%s (%s, %s): %s\n", prefix, Plain(leak.Name), leak.Reason, FormatBytes(size), r.left(s.Now))
	}
	return text
}

// File returns the rows as a table, with the notes and problems beneath it.
func (c Countdown) File(now time.Time, withTables bool) []byte {
	text := FormatRows(c.Rows, now, withTables)
	for _, err := range append(c.Problems, c.Notes...) {
		text = fmt.Appendf(text, "# %s\n", Plain(err.Error()))
	}
	return text
}

// FormatRows lays rows out in columns.
func FormatRows(rows []Row, now time.Time, withTables bool) []byte {
	var out bytes.Buffer
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	line := func(cells ...string) {
		if !withTables {
			cells = cells[1:]
		}
		for i := range cells {
			cells[i] = Plain(cells[i])
		}
		_, _ = table.Write([]byte(strings.Join(cells, "\t") + "\n")) // A buffer takes everything.
	}
	line("TABLE", "SEGMENT", "LEFT", "SIZE", "WHY", "RECALL")
	for _, r := range rows {
		why := r.Reason
		if r.Held && r.heldBy != "" && r.heldBy != r.Segment {
			why += "; held with " + r.heldBy
		}
		if r.HoldReason != "" {
			why += " (" + r.HoldReason + ")"
		}
		if r.Stuck != "" {
			why += "; not reaped: " + r.Stuck
		}
		if r.Segment == "" {
			r.Table = path.Join(path.Dir(r.Table), r.Name) // A live table may have the plain name.
		}
		line(r.Table, cmp.Or(r.Segment, "(table)"), r.left(now), FormatBytes(r.Bytes), why, r.Recall)
	}
	_ = table.Flush()
	return out.Bytes()
}

func (r *Row) left(now time.Time) string {
	left := r.deadline.Sub(now)
	if r.HeldUntil != nil {
		left = r.HeldUntil.Sub(now)
	}
	if left >= journal.Day {
		left = left.Truncate(time.Minute)
	}
	switch {
	case r.State == "counting":
		return journal.FormatDuration(max(left, time.Second))
	case r.HeldUntil != nil:
		return "held " + journal.FormatDuration(max(left, time.Second))
	}
	return r.State
}

// FormatBytes gives a size in decimal units, rounded down to one place.
func FormatBytes(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10) + " B"
	}
	unit := 0
	for n /= 100; n >= 10_000; n /= 1000 {
		unit++
	}
	return fmt.Sprintf("%d.%d %cB", n/10, n%10, "kMGTPE"[unit])
}

// Plain escapes whatever could break a line or steer a terminal.
func Plain(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return text
	}
	quoted := strconv.QuoteToGraphic(text)
	return strings.NewReplacer(`\"`, `"`, `\\`, `\\`).Replace(quoted[1 : len(quoted)-1])
}
