package report

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"carbonfs/snapshot/internal/gather"
	"carbonfs/snapshot/journal"
)

// CountdownFile returns the content of a table's .countdown.
func CountdownFile(s *gather.Survey) []byte {
	return append(TableCountdown(s).File(s.Now, false), LeakLines(s, "# ")...)
}

// LeakLines returns the countdown of the table's leaks, with prefix before each line.
func LeakLines(s *gather.Survey, prefix string) (text []byte) {
	if s.Frozen != nil {
		return nil
	}
	left, err := s.Leftovers()
	if err != nil {
		return fmt.Appendf(nil, "%sleaks are unknown: %s\n", prefix, Plain(err.Error()))
	}
	for _, leak := range left.Leaks {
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

// A longer reason for a hold, such as the alarm's, is given once beneath the rows.
const shortReason = 60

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
	var longReasons []string
	line("TABLE", "SEGMENT", "LEFT", "SIZE", "WHY", "RECALL")
	for _, r := range rows {
		why := r.Reason
		if r.Held && r.heldBy != "" && r.heldBy != r.Segment {
			why += "; held with " + r.heldBy
		}
		if len(r.HoldReason) > shortReason {
			if !slices.Contains(longReasons, r.HoldReason) {
				longReasons = append(longReasons, r.HoldReason)
			}
			why += fmt.Sprintf(" (reason %d, below)", slices.Index(longReasons, r.HoldReason)+1)
		} else if r.HoldReason != "" {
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
	for i, reason := range longReasons {
		fmt.Fprintf(&out, "# reason %d: %s\n", i+1, Plain(reason))
	}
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
