package snapshot

import (
	"errors"
	"slices"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// group is the items that can only come back together.
type group struct {
	items []*Item
	// needs are the groups that must come back first.
	needs []*group
}

// link forms the groups, and makes each last as long as any that needs it.
func (s *Survey) link() {
	for _, sources := range s.sources {
		g := &group{items: sources}
		for _, it := range sources {
			it.group = g
		}
	}
	for _, it := range s.Items {
		if it.group == nil {
			it.group = &group{items: []*Item{it}}
		}
	}
	for id, sources := range s.sources {
		if merged := s.byID[id]; merged != nil {
			s.need(sources[0], journal.KeyOf(merged))
		}
	}
	for _, it := range s.Items {
		if it.Park != nil {
			for _, source := range it.Park.Sources {
				if needed := s.byKey[source.Key]; needed != nil && needed.Park != nil {
					s.need(it, source.Key)
				}
			}
		}
	}
	s.spread()
}

func (s *Survey) need(it *Item, key journal.Key) {
	if needed := s.byKey[key]; needed != nil {
		it.group.needs = append(it.group.needs, needed.group)
	}
}

// spread passes deadlines, holds and reprieves on to all that each item's recall needs.
func (s *Survey) spread() {
	var queue []*group
	for _, it := range s.Items {
		if g := it.group; g.items[0] == it && (len(g.items) > 1 || len(g.needs) > 0) {
			queue = append(queue, g)
		}
	}
	// Taking the latest deadline first, and following it to its end, passes each group once.
	slices.SortFunc(queue, func(a, b *group) int { return a.items[0].Agreed.Compare(b.items[0].Agreed) })
	for len(queue) > 0 {
		g := queue[len(queue)-1]
		queue = queue[:len(queue)-1]
		first := g.items[0]
		for _, it := range g.items[1:] {
			first.outlast(it, s.Now)
		}
		for _, it := range g.items[1:] {
			it.outlast(first, s.Now)
		}
		for _, needed := range g.needs {
			if needed.items[0].outlast(first, s.Now) {
				queue = append(queue, needed)
			}
		}
	}
}

// outlast keeps it for at least as long as other, and reports whether that changed anything.
func (it *Item) outlast(other *Item, now time.Time) bool {
	changed := other.Agreed.After(it.Agreed) || other.Waiting && !it.Waiting || other.Kept && !it.Kept || other.Paused && !it.Paused
	it.Agreed = later(it.Agreed, other.Agreed)
	it.Waiting, it.Kept, it.Paused = it.Waiting || other.Waiting, it.Kept || other.Kept, it.Paused || other.Paused
	return it.cover(other.Hold, other.HeldBy, now) || changed
}

// finishDeadlines applies the rules that depend on this process, and names the items.
func (s *Survey) finishDeadlines() {
	s.spareNewest()
	s.waitForReaders()
	s.spread()
	notBefore := s.w.notBefore(s.Settings)
	s.byName = make(map[string]*Item, 2*len(s.Items))
	for _, it := range s.Items {
		it.Deadline = later(it.Agreed, notBefore)
		if it.Endless() {
			it.Deadline = farFuture(s.Now)
		}
		plain := carbon.SegmentName(it.Key.ID)
		it.Name = entryName(plain, it.Deadline, it.Endless(), s.byName)
		s.byName[it.Name] = it
		if s.byName[plain] == nil {
			s.byName[plain] = it
		}
	}
}

// spareNewest applies --keep. Segments that one statement deleted or overwrote count as one group.
func (s *Survey) spareNewest() {
	if s.Settings.Keep == 0 || s.Frozen != nil {
		return
	}
	type change struct {
		group *group
		at    int64
	}
	newest := slices.SortedStableFunc(slices.Values(s.Items), func(a, b *Item) int { return b.Since.Compare(a.Since) })
	spared := map[change]bool{}
	for _, it := range newest {
		c := change{at: it.Since.UnixMilli()}
		if it.Park != nil || it.Entry != nil && it.Entry.MergedInto != "" {
			c = change{group: it.group}
		}
		if !spared[c] && len(spared) == s.Settings.Keep {
			continue
		}
		_, err := s.Verdict(it)
		if err == nil {
			spared[c] = true
		}
		// A store that failed to answer has not shown the item to be past recall.
		it.Kept = it.Kept || !errors.Is(err, ErrUnsafe)
	}
}

func (s *Survey) waitForReaders() {
	open := s.w.openFiles(s.Dir)
	for _, it := range s.Items {
		if len(open) > 0 && !s.Now.Before(it.Agreed) {
			it.Waiting = it.Waiting || s.isOpen(it, open)
		}
	}
}

func (s *Survey) isOpen(it *Item, open map[string]bool) bool {
	if it.Park != nil && slices.ContainsFunc(it.Park.Paths, func(name string) bool { return open[s.Path(name)] }) {
		return true // It was opened before it moved.
	}
	files, err := s.Files(it)
	return err == nil && slices.ContainsFunc(files.List, func(f File) bool { return open[s.Path(f.Path)] })
}
