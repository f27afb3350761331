package kept

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

const (
	// copiesDir has, in a home, a folder for each snapshot whose files were copied out. It is laid out as the snapshot was.
	copiesDir = "copies"
	// tableStagingDir is where a recall copies a vanished table to.
	tableStagingDir = "staging-table"

	numberDigits = 10
)

// ClaimedSuffix ends the name of a home that is past recall.
const ClaimedSuffix = ".claimed"

// Snapshots returns the guard's own snapshots, oldest first. marked are those that it
// has deleted, and that HDFS has only renamed to NAME#ID, since an older one is still there.
func (g *Guard) Snapshots(state *journal.GuardState) (ours, marked []string, err error) {
	hdfs, ok := g.st.(store.Snapshotter)
	if !ok || state == nil {
		return nil, nil, nil
	}
	names, err := hdfs.Snapshots(g.Folder)
	for _, name := range slices.Sorted(slices.Values(names)) {
		switch before, _, isMarked := strings.Cut(name, "#"); {
		case number(state, before) == 0:
		case isMarked:
			marked = append(marked, name)
		default:
			ours = append(ours, name)
		}
	}
	return ours, marked, err
}

func number(state *journal.GuardState, name string) uint64 {
	digits, ok := strings.CutPrefix(name, state.Prefix)
	if n, err := strconv.ParseUint(digits, 10, 64); ok && err == nil && len(digits) == numberDigits && state.Prefix != "" {
		return n
	}
	return 0
}

// NextSnapshot returns a name that sorts after those of ours and the current one.
func (g *Guard) NextSnapshot(state *journal.GuardState, ours []string) string {
	last := number(state, slices.Max(append([]string{state.Snapshot}, ours...)))
	return fmt.Sprintf("%s%0*d", state.Prefix, numberDigits, last+1)
}

// SharesZone reports whether a name is in the same encryption zone as the guarded folder, or both are in none.
func (g *Guard) SharesZone(name string) (bool, error) {
	zones, ok := g.st.(interface {
		Zone(name string) (top uint64, key string, err error)
	})
	if !ok {
		return true, nil
	}
	own, _, ownErr := zones.Zone(g.Folder)
	other, _, err := zones.Zone(name)
	return own == other, cmp.Or(ownErr, err)
}

// CopiesOf is the folder to which the table's files are copied out of a snapshot.
func (t *Table) CopiesOf(snapshot string) string { return path.Join(t.Home, copiesDir, snapshot) }

// Staging is the folder in the home to which a recall copies the vanished table.
func (t *Table) Staging() string { return path.Join(t.Home, tableStagingDir) }

// Root is the folder that shows the guarded one as a snapshot had it, as far as this table needs that.
func (t *Table) Root(snapshot string) string {
	if t.CopiedOut[snapshot].Whole {
		return t.CopiesOf(snapshot)
	}
	return t.Guard.st.(store.Snapshotter).InSnapshot(t.Guard.Folder, snapshot)
}

// Owed returns what the table is owed from each snapshot, by paths relative to
// the guarded folder: its lost files, and as a folder all of itself.
func (t *Table) Owed(state *journal.GuardState) map[string][]string {
	base := t.Snapshot
	if t.Vanished.IsZero() {
		base = t.Base(state)
	}
	owed := map[string][]string{base: {t.Path}}
	for _, loss := range t.Losses {
		if table := cmp.Or(loss.Path, t.Path); loss.Snapshot != base || table != t.Path {
			for _, file := range loss.Files {
				owed[loss.Snapshot] = append(owed[loss.Snapshot], path.Join(table, file.Path))
			}
		}
	}
	delete(owed, "")
	return owed
}

// Needs returns, by snapshot, those of some homes that need it. If a record
// cannot be read, all snapshots up to the one that sorts as upTo must stay too.
func (g *Guard) Needs(state *journal.GuardState, homes []*Table) (needs map[string][]*Table, upTo string) {
	needs = map[string][]*Table{}
	for _, t := range homes {
		if rules.IsUnread(t.Flaw) { // It may be ahead of the state, and name any snapshot.
			upTo = state.Prefix + "~"
		} else if t.Flaw != nil {
			upTo = max(upTo, cmp.Or(state.Behind[path.Base(t.Home)], state.Prefix+"~"))
		} else if t.GuardRecord != nil {
			for snapshot := range t.Owed(state) {
				if !t.CopiedOut[snapshot].Whole {
					needs[snapshot] = append(needs[snapshot], t)
				}
			}
		}
	}
	return needs, upTo
}

// Homes returns those of all covered and vanished tables that are not past recall.
func (g *Guard) Homes() ([]*Table, error) {
	covered, coveredErr := g.List(g.CoveredDir())
	vanished, vanishedErr := g.List(g.VanishedDir())
	isClaimed := func(t *Table) bool { return strings.HasSuffix(t.Home, ClaimedSuffix) }
	return slices.DeleteFunc(slices.Concat(covered, vanished), isClaimed), cmp.Or(coveredErr, vanishedErr)
}
