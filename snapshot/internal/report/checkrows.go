package report

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/gather"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/table"
)

// checkLive finds the live segments that have lost files.
func checkLive(s *gather.Survey) []Finding {
	findings := make([]Finding, len(s.Entries))
	cache.Each(len(findings), table.ParallelReads, func(i int) {
		e := s.Entries[i]
		if !e.Status.Live() || !carbon.IsID(e.ID) {
			return
		}
		c, err := s.Contents(rules.Segment{Entry: e})
		if err == nil {
			err = c.Flaw
		}
		if err != nil {
			findings[i] = Finding{Kind: "missing-files", Damage: true, Segment: e.ID, Detail: fmt.Sprintf("live segment %s: %v", e.ID, err), Remedy: remedyFor(s, e, c, err)}
		}
	})
	if findings = slices.DeleteFunc(findings, func(f Finding) bool { return !f.Damage }); len(findings) > 0 || s.Damaged {
		return findings
	}
	return checkLacks(s)
}

// checkLacks finds what the table needs and only the guard has. No index leads to some of that, so nothing else would miss it.
func checkLacks(s *gather.Survey) []Finding {
	lacks, _ := s.LacksUnindexed(nil) // What cannot be read is among the other findings.
	if len(lacks) == 0 {
		return nil
	}
	return []Finding{{Kind: "missing-files", Damage: true, Detail: (&rules.Damage{File: lacks[0], Err: rules.ErrLost}).Error(), Remedy: s.PutBackRemedy()}}
}

func remedyFor(s *gather.Survey, e *carbon.Entry, c *rules.Contents, err error) string {
	if !rules.IsDamage(err) {
		return "check that the store can be read"
	}
	if s.Schema != nil && s.Schema.CloneOf != "" && path.Base(e.Path) == "none" {
		return "it is a shallow clone whose snapshot has gone, so drop it with DROP TABLE"
	}
	if remedy := rewriteSegmentFile(s, e, c); remedy != "" {
		return remedy
	}
	if sources := s.Trash.Sources(e.ID); len(sources) > 0 {
		return "restore the file from a backup, or undo its compaction by recalling segment " + sources[0].Key.ID
	}
	for _, it := range s.Trash.Items {
		if it.Kind == rules.Parked && slices.Contains(s.Meta().LiveSources(it), rules.Segment{Entry: e}) {
			return "restore the file from a backup, or recall " + it.Key.ID + ", which has its rows"
		}
	}
	return "restore the file from a backup, or delete the segment and load its rows again"
}

// rewriteSegmentFile is the remedy for a segment that has lost its .segment file and nothing else, or "".
func rewriteSegmentFile(s *gather.Survey, e *carbon.Entry, c *rules.Contents) string {
	if errors.Is(c.Flaw, rules.ErrLost) {
		return s.PutBackRemedy()
	}
	// In a copy of a store, the file may be there and lead to the original's folder.
	leadsAway := len(c.Folders) == 1 && c.Folders[0].IndexLost && strings.HasSuffix(c.Folders[0].Dir, "/"+carbon.SegmentDir(e.ID))
	if c.NoSegmentFile || leadsAway {
		if text, ok := s.RebuiltSegmentFile(e); ok {
			return "its data files are all there, so write " + table.Join(carbon.SegmentsDir, e.SegmentFile) + " again, with this one line: " + text
		}
	}
	return ""
}

// checkLosses finds what the reaper keeps because it may be the only copy of some rows.
func checkLosses(s *gather.Survey) (findings []Finding) {
	seen := map[string]bool{}
	for _, err := range s.Losses(s.Trash.Items) {
		if err == nil || seen[err.Error()] || errors.Is(err, rules.ErrBusy) || rules.IsIndirect(err) {
			continue
		}
		seen[err.Error()] = true
		if loss, ok := errors.AsType[*rules.Loss](err); ok {
			detail := strings.TrimSuffix(err.Error(), "; "+loss.Remedy)
			findings = append(findings, Finding{Kind: "only-copy", Damage: true, Segment: loss.Segment, Detail: detail, Remedy: loss.Remedy})
		} else {
			findings = append(findings, Finding{Kind: "damaged", Damage: true, Detail: err.Error(), Remedy: "until that can be read, the trash that depends on it is kept"})
		}
	}
	return findings
}

// checkHeld finds the held segments that an engine has deleted all the same, or that have lost their .segment file.
func checkHeld(s *gather.Survey) (findings []Finding) {
	held := slices.DeleteFunc(slices.Clone(s.Trash.Items), func(it *rules.Item) bool { return it.Hold == nil })
	for _, it := range slices.Concat(goneWhileHeld(s), s.LostData(held, true)) {
		findings = append(findings, Finding{
			Kind: stateGone, Damage: true, Segment: it.Key.ID, Detail: "an engine, or someone by hand, deleted segment " + it.Key.ID + " while it was held",
			Remedy: "restore its files from a backup if you need them; `carbonfs release` ends this alarm",
		})
	}
	for _, it := range held {
		if !it.Kind.HasEntry() {
			continue
		}
		// Its countdown gives any other reason why it cannot be recalled.
		if c, err := s.Contents(rules.SegmentOf(it)); err == nil {
			if remedy := rewriteSegmentFile(s, it.Entry, c); remedy != "" {
				findings = append(findings, Finding{
					Kind: "missing-files", Damage: true, Segment: it.Key.ID, Detail: fmt.Sprintf("held segment %s cannot be recalled, since %v", it.Key.ID, c.Flaw), Remedy: remedy,
				})
			}
		}
	}
	return findings
}
