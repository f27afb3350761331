package rules

import (
	"slices"
	"time"

	"carbonfs/snapshot/journal"
)

// group is the items that can only come back together.
type group struct {
	items []*Item
	// needs are the groups that must come back first.
	needs []*group
}

func (t *Trash) formGroups() {
	for _, sources := range t.sources {
		g := &group{items: sources}
		for _, it := range sources {
			it.group = g
		}
	}
	for _, it := range t.Items {
		if it.group == nil {
			it.group = &group{items: []*Item{it}}
		}
	}
	for id, sources := range t.sources {
		if merged := t.byID[id]; merged != nil {
			t.need(sources[0], journal.KeyOf(merged))
		}
	}
	for _, it := range t.Items {
		if it.Kind != Parked {
			continue
		}
		for _, source := range it.Park.Sources {
			if needed := t.byKey[source.Key]; needed != nil && needed.Kind == Parked {
				t.need(it, source.Key)
			}
		}
	}
}

func (t *Trash) need(it *Item, key journal.Key) {
	if needed := t.byKey[key]; needed != nil {
		it.group.needs = append(it.group.needs, needed.group)
	}
}

// spread passes deadlines, holds and reprieves on to all that each item's recall needs.
func spread(items []*Item, now time.Time) {
	var queue []*group
	for _, it := range items {
		if g := it.group; g != nil && g.items[0] == it && (len(g.items) > 1 || len(g.needs) > 0) {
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
			first.outlast(it, now)
		}
		for _, it := range g.items[1:] {
			it.outlast(first, now)
		}
		for _, needed := range g.needs {
			if needed.items[0].outlast(first, now) {
				queue = append(queue, needed)
			}
		}
	}
}
