package versions_test

import (
	"slices"
	"testing"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

func TestAStayRunsFromTheVersionThatAddsASegmentToTheOneThatRetiresIt(t *testing.T) {
	eachUncleanedStory(t, func(s *story, name string) {
		h := tableAfter(s.T, name, len(s.steps)-1).history()
		stays := h.Stays()
		for _, e := range s.after(len(s.steps) - 1) {
			var with []int
			for i := range h.Versions {
				if slices.ContainsFunc(h.Versions[i].Put, func(put *carbon.Entry) bool { return journal.KeyOf(put) == journal.KeyOf(e) }) {
					with = append(with, i)
				}
			}
			stay, ok := stays[journal.KeyOf(e)]
			if same(s, "whether "+e.ID+" has a stay", ok, len(with) > 0); !ok {
				continue
			}
			same(s, "the start of "+e.ID, stay.From, with[0])
			end := stay.To
			if end < 0 {
				end = len(h.Versions)
			}
			same(s, "the last version with "+e.ID, h.LastWith([]*carbon.Entry{e}, always), end-1)
		}
	})
}

func TestOnlyTheCurrentVersionNeedsNoRestore(t *testing.T) {
	eachUncleanedStory(t, func(s *story, name string) {
		h := tableAfter(s.T, name, len(s.steps)-1).history()
		for index, want := range map[int]bool{h.Current() - 1: false, h.Current(): true} {
			target, err := h.Target(index, false)
			must(s, err)
			same(s, "whether the table is as in the version", target.IsCurrent(), want)
		}
	})
}
