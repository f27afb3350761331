package snapshot

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Finding is one result of a check. Its JSON keys are a promise to users.
type Finding struct {
	Table string `json:"table"`
	// Kind is damaged, missing-files, counted-twice or duplicate-id, which are
	// damage; or unfinished, leak, orphan, dropped-partition, stale-time or read-only.
	Kind    string `json:"kind"`
	Damage  bool   `json:"damage"`
	Segment string `json:"segment,omitempty"`
	Detail  string `json:"detail"`
	Bytes   int64  `json:"bytes,omitempty"`
	Remedy  string `json:"remedy"`
}

const finishByReaping = "run `carbonfs reap`"

// Check reports what is wrong with a table, and what it leaks.
func (s *Survey) Check() []Finding {
	findings := s.checkIDs()
	if s.Frozen != nil && (!s.Damaged || !slices.ContainsFunc(findings, func(f Finding) bool { return f.Damage })) {
		f := Finding{Kind: "read-only", Detail: errors.Unwrap(s.Frozen).Error(), Remedy: "until then carbonfs changes nothing in this table"}
		if s.Damaged {
			f.Kind, f.Damage = "damaged", true
		}
		findings = append(findings, f)
	}
	if s.Unreadable == nil {
		findings = append(append(append(findings, s.checkLive()...), s.checkUnfinished()...), s.checkLeftovers()...)
	}
	for i := range findings {
		findings[i].Table = s.Name
	}
	return findings
}

func (s *Survey) checkIDs() []Finding {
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
		if source := s.liveAncestor(e.ID); source != nil && source.MergedInto == "" {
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
	return append(findings, s.checkSources()...)
}

// checkSources finds a source other than the first that was made live by hand:
// it ended before the compaction began, lies among the sources, and their rows fall short by its own.
func (s *Survey) checkSources() []Finding {
	var findings []Finding
	for _, merged := range s.Entries {
		if !merged.Status.Live() || len(s.sources[merged.ID]) == 0 || s.claimedSource(merged.ID) != "" || s.Schema != nil && s.Schema.IsIndex {
			continue
		}
		missing, err := s.rowsUnaccounted(merged)
		if err != nil || missing <= 0 || s.liveAncestor(merged.ID) != nil {
			continue
		}
		var suspects []string
		for _, e := range s.Entries {
			if e.Status.Live() && e.End <= merged.Start && carbon.CompareIDs(e.ID, merged.ID) > 0 && missing > 0 {
				if c, err := s.count(e, ""); err == nil && c.rows <= missing {
					suspects, missing = append(suspects, e.ID), missing-c.rows
				}
			}
		}
		if missing == 0 && !s.historyHasSource(merged.ID) {
			findings = append(findings, Finding{
				Kind: "counted-twice", Damage: true, Segment: suspects[0],
				Detail: fmt.Sprintf("the sources of %s lack just as many rows as are in live %s, which may have been set live by hand", merged.ID, listIDs(suspects, len(suspects))),
				Remedy: "compare the rows; set any such source back to Compacted with its mergedLoadName, then use `carbonfs recall`",
			})
		}
	}
	return findings
}

func (s *Survey) rowsUnaccounted(merged *carbon.Entry) (int64, error) {
	total, err := s.count(merged, "")
	for _, it := range s.sources[merged.ID] {
		c, sourceErr := s.count(it.Entry, "")
		total.rows, err = total.rows-c.rows, errors.Join(err, sourceErr)
		if it.Entry.Streamed {
			return 0, nil
		}
	}
	return total.rows, err
}

func (s *Survey) historyHasSource(id string) bool {
	history, _, err := s.History()
	for _, e := range history {
		if e.MergedInto == id {
			return true
		}
	}
	return err != nil
}

func (s *Survey) checkLive() []Finding {
	errs := make([]error, len(s.Entries))
	Each(len(errs), parallelReads, func(i int) {
		if e := s.Entries[i]; e.Status.Live() && carbon.IsID(e.ID) {
			_, errs[i] = s.count(e, "")
		}
	})
	var findings []Finding
	for i, err := range errs {
		if err != nil && !errors.Is(err, ErrUnsafe) {
			id := s.Entries[i].ID
			findings = append(findings, Finding{
				Kind: "missing-files", Damage: true, Segment: id, Detail: fmt.Sprintf("live segment %s: %v", id, err),
				Remedy: "restore the file from a backup, or delete the segment and load its rows again",
			})
		}
	}
	return findings
}

func (s *Survey) checkUnfinished() []Finding {
	var findings []Finding
	found := func(id, detail string, bytes int64) {
		findings = append(findings, Finding{Kind: "unfinished", Segment: id, Detail: detail, Bytes: bytes, Remedy: finishByReaping})
	}
	if len(s.Staged) > 0 {
		found("", "a change was prepared and not committed", 0)
	}
	for _, note := range s.Journal.Notes() {
		switch {
		case note.Claim != nil:
			found(note.ID, note.ID+" is claimed, and its files are not all deleted yet", note.Claim.Bytes)
		case note.Park != nil && !note.Park.Moved:
			found(note.ID, note.ID+" is parked, and its files have not all moved yet", note.Park.Bytes)
		case note.Follows != nil:
			found(note.ID, note.ID+" has yet to follow a change to the parent table", 0)
		}
	}
	return findings
}

func (s *Survey) checkLeftovers() []Finding {
	left, err := s.findLeftovers()
	if err != nil {
		return []Finding{{Kind: "damaged", Damage: true, Detail: err.Error(), Remedy: "until then leaks are neither found nor reaped"}}
	}
	var findings []Finding
	for _, it := range left.leaks {
		size, _ := s.Size(it) // Its files are known already.
		findings = append(findings, Finding{Kind: "leak", Detail: it.Name + ": " + it.Reason, Bytes: size, Remedy: finishByReaping + ", which deletes it after its countdown"})
	}
	for _, it := range left.orphans {
		size, _ := s.Size(it)
		findings = append(findings, Finding{
			Kind: "orphan", Segment: it.Key.ID, Bytes: size, Detail: "no entry records the files of segment " + it.Key.ID,
			Remedy: "unless a compaction is writing them, restore the entry or run `carbonfs reap --orphans`",
		})
	}
	if len(left.dropped.List) > 0 {
		findings = append(findings, Finding{
			Kind: "dropped-partition", Bytes: left.dropped.Bytes(), Remedy: "run the engine's CLEAN FILES, or compact; they go with their segment",
			Detail: fmt.Sprintf("live segments have %d files of overwritten partitions, such as %s", len(left.dropped.List), left.dropped.List[0].Path),
		})
	}
	return findings
}

// CheckDeleted reports what is wrong with a folder's deleted tables.
func (w *Warehouse) CheckDeleted(folder string) []Finding {
	deleted, err := w.Deleted(folder, ForDisplay)
	var findings []Finding
	damaged := func(err error) {
		findings = append(findings, Finding{Table: w.Name(folder), Kind: "damaged", Damage: true, Detail: err.Error(), Remedy: "until then it is left as it is"})
	}
	if err != nil {
		damaged(err)
	}
	for _, d := range deleted {
		if d.Flaw != nil {
			damaged(d.Flaw)
		} else if d.Dir == "" || len(w.StrayIndexes(d)) > 0 {
			findings = append(findings, Finding{
				Table: w.Name(folder), Kind: "unfinished", Remedy: finishByReaping,
				Detail: "a table in " + join(journal.DeletedDir, path.Base(d.Home)) + " is half deleted, half recalled or half reaped",
			})
		}
	}
	return findings
}
