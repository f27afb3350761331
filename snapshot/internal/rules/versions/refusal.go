package versions

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// conflict is a later statement that keeps an earlier one from being undone.
type conflict struct {
	later *Version
	// did completes "the later statement …".
	did string
}

func (c *conflict) Error() string { return "the later statement " + c.later.Name() + " " + c.did }

// refusal says why one statement cannot be undone.
type refusal struct {
	name string
	at   int64
	why  error
}

func (r *refusal) Error() string { return r.name + " cannot be undone: " + r.why.Error() }
func (r *refusal) Unwrap() error { return r.why }

// mostCompanions bounds the search for later statements to undo too, since each costs a plan.
const mostCompanions = 12

// Tried says whether a restore and a clone of the version with an index could be planned.
type Tried func(index int) (restores, clones bool)

// withWaysOut adds to a refusal what can be done instead. It offers only an undo, a restore or a clone that it has tried.
func (h *History) withWaysOut(r *refusal, names []string, force bool, try func([]string, bool) (*Target, error), tried Tried) error {
	var ways, companions []string
	c, inConflict := errors.AsType[*conflict](r)
	if inConflict && !force {
		if _, err := try(names, true); err == nil {
			ways = append(ways, "add --force to bring the rows back all the same")
		}
	}
	for inConflict && len(companions) < mostCompanions && !slices.Contains(companions, c.later.Name()) {
		companions = append(companions, c.later.Name())
		_, err := try(slices.Concat(names, companions), force)
		if c, inConflict = errors.AsType[*conflict](err); err == nil {
			slices.Sort(companions)
			ways = append(ways, "undo "+strings.Join(companions, " ")+" too, in the same command, with any load that has put the same rows back")
		}
	}
	i := slices.IndexFunc(h.Versions, func(v Version) bool { return v.At == r.at })
	restores, clones := false, false
	if i > 0 && h.Versions[i-1].Until == 0 {
		restores, clones = tried(i - 1)
	}
	if restores {
		ways = append(ways, "`carbonfs restore` the version before it, "+h.Versions[i-1].Name()+", which discards all later statements")
	}
	if clones {
		ways = append(ways, "`carbonfs clone` "+h.Versions[i-1].Name()+", and copy rows from it with SQL")
	}
	if i >= 0 && !restores && !clones {
		ways = append(ways, "choose segments yourself with `carbonfs segments`, and `carbonfs recall` or `carbonfs delete` them")
	}
	if len(ways) == 0 {
		return r
	}
	return fmt.Errorf("%w; instead, %s", r, strings.Join(ways, "; or "))
}
