package report

import (
	"errors"
	"fmt"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/gather"
	"carbonfs/snapshot/internal/rules"
)

func checkIDs(s *gather.Survey) []Finding {
	var findings []Finding
	found := func(kind, id, remedy, format string, args ...any) {
		findings = append(findings, Finding{Kind: kind, Damage: true, Segment: id, Detail: fmt.Sprintf(format, args...), Remedy: remedy})
	}
	seen := map[string]int{}
	for _, e := range s.Entries {
		if seen[e.ID]++; seen[e.ID] == 2 {
			found("duplicate-id", e.ID, "remove the entry that does not match the files, before any CLEAN FILES: cleaning one deletes both",
				"%s has two entries with the id %s", carbon.StatusFile, e.ID)
		}
		if !e.Status.Live() {
			continue
		}
		if source := s.Meta().LiveAncestor(e.ID); source != nil && source.MergedInto == "" {
			found("counted-twice", source.ID, "set the sources back to Compacted with their mergedLoadName, then use `carbonfs recall`",
				"segments %s and %s are both live, though the second was merged from the first", source.ID, e.ID)
		}
		if e.RetiredAt != 0 && !e.HasMergedKey {
			findings = append(findings, Finding{
				Kind: "stale-time", Segment: e.ID, Detail: "live segment " + e.ID + " has a deletion time, so after an INSERT OVERWRITE it would expire at once",
				Remedy: "remove modificationOrDeletionTimestamp, in both spellings, from its entry",
			})
		}
		if e.MergedInto != "" {
			found("counted-twice", e.ID, "set it back to Compacted, then use `carbonfs recall`",
				"segment %s is live, and also merged into %s", e.ID, e.MergedInto)
		}
	}
	return append(findings, checkSources(s)...)
}

// checkSources finds a source other than the first that was made live by hand:
// it ended before the compaction began, lies among the sources, and their rows fall short by its own.
func checkSources(s *gather.Survey) []Finding {
	var findings []Finding
	for _, merged := range s.Entries {
		if !merged.Status.Live() || len(s.Trash.Sources(merged.ID)) == 0 || s.Meta().ClaimedSource(merged.ID) != "" || s.IsIndex() {
			continue
		}
		missing, err := rowsUnaccounted(s, merged)
		if err != nil || missing <= 0 || s.Meta().LiveAncestor(merged.ID) != nil {
			continue
		}
		var suspects []string
		for _, e := range s.Entries {
			if e.Status.Live() && e.End <= merged.Start && carbon.CompareIDs(e.ID, merged.ID) > 0 && missing > 0 {
				if rows, err := rowsIn(s, e); err == nil && rows <= missing {
					suspects, missing = append(suspects, e.ID), missing-rows
				}
			}
		}
		if missing == 0 && !historyHasSource(s, merged.ID) {
			findings = append(findings, Finding{
				Kind: "counted-twice", Damage: true, Segment: suspects[0],
				Detail: fmt.Sprintf("the sources of %s lack just as many rows as are in live %s, which may have been set live by hand", merged.ID, rules.ListIDs(suspects)),
				Remedy: "compare the rows; set any such source back to Compacted with its mergedLoadName, then use `carbonfs recall`",
			})
		}
	}
	return findings
}

func rowsUnaccounted(s *gather.Survey, merged *carbon.Entry) (int64, error) {
	total, err := rowsIn(s, merged)
	for _, it := range s.Trash.Sources(merged.ID) {
		rows, sourceErr := rowsIn(s, it.Entry)
		total, err = total-rows, errors.Join(err, sourceErr)
	}
	return total, err
}

func rowsIn(s *gather.Survey, e *carbon.Entry) (int64, error) {
	c, err := s.Contents(rules.Segment{Entry: e})
	switch {
	case err != nil:
		return 0, err
	case c.Opaque:
		return 0, errors.New("its rows cannot be counted")
	}
	return c.Rows(), c.Flaw
}

func historyHasSource(s *gather.Survey, id string) bool {
	history, err := s.Archived()
	return err != nil || slices.ContainsFunc(history, func(e *carbon.Entry) bool { return e.MergedInto == id })
}
