package main

import (
	"slices"

	"carbonfs/reaper"
	"carbonfs/snapshot"
)

// actionRemains is a step of a purge that changes nothing. It says what still has deleted rows of the table.
const actionRemains = "remains"

// remains adds the steps with actionRemains to those of a purge.
type remains func(steps []reaper.Step, isPlan bool) []reaper.Step

// findRemains takes a live table or a deleted one, before it is purged. With neither, it finds nothing.
func (o *opened) findRemains(dir string, deleted *snapshot.DeletedTable) remains {
	if dir == "" && deleted == nil {
		return func(steps []reaper.Step, _ bool) []reaper.Step { return steps }
	}
	origin, family := dir, []string(nil)
	if deleted != nil {
		origin, dir = deleted.Origin(), deleted.Dir
	} else {
		family = o.withIndexes([]string{dir})
	}
	elsewhere := o.w.RemainsElsewhere(origin, dir)
	asSteps := func(dir string, details []string) (steps []reaper.Step) {
		for _, detail := range details {
			steps = append(steps, reaper.Step{Table: o.w.Name(dir), Action: actionRemains, Detail: detail})
		}
		return steps
	}
	inFamily := func(find func(*snapshot.Survey) []string) (steps []reaper.Step) {
		for _, dir := range family {
			if s, err := o.survey(dir); err == nil { // The purge reports that too.
				steps = append(steps, asSteps(dir, find(s))...)
			}
		}
		return steps
	}
	links := inFamily((*snapshot.Survey).RemainsInLinks)
	return func(steps []reaper.Step, isPlan bool) []reaper.Step {
		inside := inFamily(func(s *snapshot.Survey) []string {
			going := map[string]bool{}
			for _, step := range steps {
				going[step.Segment] = going[step.Segment] || isPlan && isDeletion(step) && step.Table == s.Name
			}
			return s.RemainsInTable(going)
		})
		return slices.Concat(steps, inside, links, asSteps(origin, elsewhere()))
	}
}

func isRemains(step reaper.Step) bool { return step.Action == actionRemains }

func (o *opened) sayRemains(steps []reaper.Step) {
	if slices.ContainsFunc(steps, isRemains) {
		say(o.App.Writer, "Deleted rows may still be read from these:")
	}
	for _, step := range steps {
		if isRemains(step) {
			say(o.App.Writer, "  %s: %s", step.Table, step.Detail)
		}
	}
}
