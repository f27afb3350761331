package gather

import (
	"maps"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/files"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/rules/changes"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/snapshot/journal"
)

// Outlook says what a recall or a deletion of segments does to the table. Unless
// wholeTable is set, the counts may leave out segments that stay live.
func (s *Survey) Outlook(change *rules.Change, wholeTable bool) changes.Outlook {
	leaving := map[journal.Key]bool{}
	for _, e := range slices.Concat(change.Merge, change.Delete) {
		leaving[journal.KeyOf(e)] = true
	}
	for _, undone := range change.Park {
		leaving[journal.KeyOf(undone.Merged)] = true
	}
	entries := s.LiveEntries()
	if !wholeTable && !slices.ContainsFunc(s.Describe(entriesOf(change.Revive)), func(d files.Described) bool { return len(d.Partitions) > 0 }) {
		entries = slices.DeleteFunc(entries, func(e *carbon.Entry) bool { return !leaving[journal.KeyOf(e)] })
	}
	live := len(entries)
	for _, it := range change.Revive {
		entries = append(entries, it.Entry)
	}
	o, added, had := changes.Outlook{RowsBefore: new(int64), RowsAfter: new(int64)}, map[string]bool{}, map[string]bool{}
	for i, d := range s.Describe(entries) {
		partitions := added
		if i < live {
			o.RowsBefore, partitions = plus(o.RowsBefore, d.Rows), had
		}
		if !leaving[journal.KeyOf(entries[i])] {
			o.RowsAfter = plus(o.RowsAfter, d.Rows)
		}
		for _, dir := range d.Partitions {
			partitions[dir] = true
		}
	}
	o.NewPartitions = slices.DeleteFunc(slices.Sorted(maps.Keys(added)), func(dir string) bool { return had[dir] })
	return o
}

func plus(a, b *int64) *int64 {
	if a == nil || b == nil {
		return nil
	}
	return new(*a + *b)
}

func entriesOf(items []*Item) []*carbon.Entry {
	entries := make([]*carbon.Entry, len(items))
	for i, it := range items {
		entries[i] = it.Entry
	}
	return entries
}

// ReplacementWarnings says why a recall that replaces live segments may not undo an overwrite.
func (s *Survey) ReplacementWarnings(change *rules.Change) (warnings []string) {
	returning := entriesOf(change.Revive)
	if v, err := s.Versions(); len(returning) > 1 && len(change.Park) == 0 && (err != nil || v.LastWith(returning, func(int) bool { return true }) < 0) {
		ids := make([]string, len(returning))
		for i, e := range returning {
			ids[i] = e.ID
		}
		warnings = append(warnings, "carbonfs cannot tell that "+rules.ListIDs(ids)+" were ever live together: each may have overwritten the one before")
	}
	covered := map[string]bool{}
	for _, d := range s.Describe(returning) {
		for _, dir := range d.Partitions {
			covered[dir] = true
		}
	}
	for i, d := range s.Describe(change.Delete) {
		if j := slices.IndexFunc(d.Partitions, func(dir string) bool { return !covered[dir] }); j >= 0 {
			warnings = append(warnings, change.Delete[i].ID+" also has "+d.Partitions[j]+", which no returning segment has, so those rows go")
		}
	}
	return warnings
}

// VersionWith names the newest version that has these items live and can be restored, or is "".
func (s *Survey) VersionWith(items []*Item) string {
	v, err := s.Versions()
	if err != nil || v.CheckRestorable() != nil || slices.ContainsFunc(items, func(it *Item) bool { return it.Entry == nil }) {
		return ""
	}
	standings, err := v.Standings()
	index := v.LastWith(entriesOf(items), func(i int) bool { return err == nil && standings[i].Lack == nil && standings[i].Refusal == nil })
	if index < 0 || !v.restores(index) {
		return ""
	}
	return v.Versions[index].Name()
}

// TraceRecall returns first, which is to lead tablestatus, with the trace of a recall that changes the table's rows.
func (s *Survey) TraceRecall(first *carbon.Entry, change *rules.Change) *carbon.Entry {
	return versions.TraceRecall(first, s.Entries, entriesOf(change.Revive), s.Now.UnixMilli())
}
