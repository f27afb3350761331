package versions

import (
	"slices"
	"time"

	"carbonfs/snapshot/carbon"
)

// Standing is what is left of a version, or of one part of it.
type Standing struct {
	// Rows is what count(*) gives. It means nothing unless Counted is set.
	Rows    int64
	Counted bool
	// RowsIn has the rows of one segment by partition. "" stands for a folder that could hold any partition.
	RowsIn map[string]int64
	// Written is the rows of one segment with the deleted ones.
	Written int64
	// Effect, of a whole version, is what its statement did. It is nil if that is unknown.
	Effect *Effect
	// Lack says which file is missing, damaged or unreadable, or is nil if all are whole.
	Lack error
	// Refusal says why it could not be restored even if it is whole, or is nil.
	Refusal error
	// Deadline is when the first file is due to be reaped, or zero if none is.
	Deadline time.Time
}

// Meter looks at the files of one part of a version.
type Meter interface {
	Segment(e *carbon.Entry, deletions []carbon.Deletion) Standing
	Updates(name string) (map[string][]carbon.Deletion, Standing)
}

// span is a part that the versions from one index up to, but not at, another have in common.
type span struct {
	Standing
	from, to int
}

// Measure returns the standing of each version. It looks at a segment once for
// each change to it, however many versions have it.
func (h *History) Measure(meter Meter) []Standing {
	const updatesPart = "" // It is no segment's id.
	spans := make([]span, 0, len(h.Versions))
	open := map[string]int{}
	end := func(part string, at int) {
		if i, ok := open[part]; ok {
			spans[i].to = at
			delete(open, part)
		}
	}
	begin := func(part string, at int, s Standing) {
		end(part, at)
		open[part], spans = len(spans), append(spans, span{s, at, len(h.Versions)})
	}
	live, updates, effects := state{}, "", make([]*Effect, len(h.Versions))
	// now returns the standing of a part so far.
	now := func(part string) Standing {
		if i, ok := open[part]; ok {
			return spans[i].Standing
		}
		return Standing{Counted: true}
	}
	var deletions map[string][]carbon.Deletion
	for i := range h.Versions {
		v := &h.Versions[i]
		live.apply(&v.Line)
		t := tally{counted: now(updatesPart).Counted}
		for _, id := range v.Drop {
			t.add(now(id), Standing{Counted: true})
			end(id, i)
		}
		changed := make([]string, 0, len(v.Put))
		for _, e := range v.Put {
			changed = append(changed, e.ID)
		}
		if v.Updates != updates {
			before, standing := deletions, Standing{Counted: true}
			if deletions, updates = nil, v.Updates; updates != "" {
				deletions, standing = meter.Updates(updates)
			}
			begin(updatesPart, i, standing)
			t.counted = t.counted && standing.Counted
			changed = append(changed, ChangedSegments(before, deletions)...)
		}
		for _, id := range slices.Compact(sortIDs(changed)) {
			if live[id] != nil {
				standing := meter.Segment(live[id], deletions[id])
				t.add(now(id), standing)
				begin(id, i, standing)
			}
		}
		effects[i] = h.effectOf(i, t)
	}
	standings := sum(spans, len(h.Versions))
	for i, effect := range effects {
		standings[i].Effect = effect
	}
	return standings
}

// ChangedSegments returns the ids whose deletions differ between two tableupdatestatus files.
func ChangedSegments(a, b map[string][]carbon.Deletion) (ids []string) {
	for id := range a {
		if !slices.EqualFunc(a[id], b[id], sameDeletion) {
			ids = append(ids, id)
		}
	}
	for id := range b {
		if _, ok := a[id]; !ok {
			ids = append(ids, id)
		}
	}
	return sortIDs(ids)
}

func sameDeletion(a, b carbon.Deletion) bool {
	return a.Block == b.Block && a.Rows == b.Rows && a.Whole == b.Whole && a.First == b.First && a.Last == b.Last
}

func sum(spans []span, count int) []Standing {
	standings := make([]Standing, count)
	rows, uncounted := make([]int64, count+1), make([]int, count+1)
	for _, s := range spans {
		rows[s.from], rows[s.to] = rows[s.from]+s.Rows, rows[s.to]-s.Rows
		if !s.Counted {
			uncounted[s.from], uncounted[s.to] = uncounted[s.from]+1, uncounted[s.to]-1
		}
	}
	for i := range standings {
		standings[i].Rows, standings[i].Counted = rows[i], uncounted[i] == 0
		rows[i+1], uncounted[i+1] = rows[i+1]+rows[i], uncounted[i+1]+uncounted[i]
	}
	var lacking, refused []span
	for _, s := range spans {
		if s.Lack != nil {
			lacking = append(lacking, s)
		}
		if s.Refusal != nil {
			refused = append(refused, s)
		}
	}
	firstOver(lacking, count, func(i int, s *span) { standings[i].Lack = s.Lack })
	firstOver(refused, count, func(i int, s *span) { standings[i].Refusal = s.Refusal })
	expiring := slices.DeleteFunc(spans, func(s span) bool { return s.Deadline.IsZero() })
	slices.SortFunc(expiring, func(a, b span) int { return a.Deadline.Compare(b.Deadline) })
	firstOver(expiring, count, func(i int, s *span) { standings[i].Deadline = s.Deadline })
	return standings
}

// firstOver calls found once for each index that a span covers, with the first such span.
func firstOver(spans []span, count int, found func(index int, s *span)) {
	// next leads from an index to the first at or after it that has had no call.
	next := make([]int, count+1)
	for i := range next {
		next[i] = i
	}
	uncalled := func(i int) int {
		for ; next[i] != i; i = next[i] {
			next[i] = next[next[i]]
		}
		return i
	}
	for s := range spans {
		for i := uncalled(spans[s].from); i < spans[s].to; i = uncalled(i) {
			found(i, &spans[s])
			next[i] = i + 1
		}
	}
}
