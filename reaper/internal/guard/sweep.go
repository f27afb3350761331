package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Sweep makes a pass over a whole guard. It covers new tables, follows those
// that moved, and finds those that vanished. It takes no snapshot within gap of the last.
func (g *Guard) Sweep(ctx context.Context, req Request, guard *snapshot.Guard, gap time.Duration) ([]Event, error) {
	return g.inSession(ctx, req, guard, func(s *session) error { return s.sweep(gap, "") })
}

// Look is a Sweep that also looks at every folder of the table at dir, if that is one.
func (g *Guard) Look(ctx context.Context, req Request, guard *snapshot.Guard, dir string) ([]Event, error) {
	if req.DryRun {
		return nil, nil
	}
	return g.inSession(ctx, req, guard, func(s *session) error { return s.sweep(0, dir) })
}

func (s *session) sweep(gap time.Duration, table string) (err error) {
	if isOn, _ := s.isOn(s.guard.Folder); !isOn { // Its tables report a bad policy.
		return nil
	}
	s.view, err = s.keeper.begin(true, gap)
	errs := []error{s.failed(s.guard.Folder, err)}
	covered, err := s.homes(s.guard.CoveredDir())
	if s.view != "" && !s.req.DryRun {
		if err != nil {
			s.view, s.behind["others"] = "", true // No table is known to be up to date with it.
		} else if err := s.follow(covered, table); err != nil {
			// It may have missed a table that has no home yet, so the next sweep must look too.
			errs, s.behind["others"] = append(errs, err), true
		}
	}
	if err == nil && s.hasRead { // A home changes only after the session has read it.
		covered, err = s.homes(s.guard.CoveredDir())
	}
	s.places.Delete(s.guard.Folder)
	errs = append(errs, s.failed(s.guard.Folder, err), s.followPolicies(covered))
	vanished, err := s.homes(s.guard.VanishedDir())
	return errors.Join(append(errs, s.failed(s.guard.Folder, err), s.followPolicies(vanished), s.failed(s.guard.Folder, s.keeper.end(s.behind)))...)
}

// homes lists the homes in a folder. It leaves out those that a crash has left half made or
// half erased, and has them erased when the session ends.
func (s *session) homes(dir string) ([]*snapshot.Guarded, error) {
	all, err := s.guard.List(dir)
	all = slices.DeleteFunc(all, func(t *snapshot.Guarded) bool {
		switch {
		case s.req.DryRun:
		case isClaimed(t) && !slices.Contains(s.claimed, t.Home):
			s.claimed = append(s.claimed, t.Home)
		case !isClaimed(t) && t.GuardRecord == nil && t.Flaw == nil:
			err = cmp.Or(err, s.claim(t))
		}
		return isClaimed(t) || t.GuardRecord == nil && t.Flaw == nil
	})
	return all, err
}

// sighting is a table's folder, as a sweep finds it.
type sighting struct {
	dir string
	// hold is that of a table in the trash, and claimed is set once that is past recall.
	hold    *journal.Hold
	claimed bool
	// isHoldUnknown is set if its manifest cannot be read. The hold in its record then stays.
	isHoldUnknown bool
	// isSuspect is set if it may have lost files without a commit.
	isSuspect bool
}

// follow matches the records with the tables that there are. closely, unless it is "", is a table to look at even if it seems unchanged.
func (s *session) follow(covered []*snapshot.Guarded, closely string) error {
	found, errs := s.discover(s.guard.Folder, covered)
	folders := &listings{st: s.st, byDir: map[string]map[string]fs.FileInfo{}}
	records, seen := map[string]*snapshot.Guarded{}, map[string]bool{}
	for _, t := range covered {
		records[t.Home] = t
	}
	var suspects []string
	if closely != "" {
		suspects = append(s.w.Relatives(closely), closely)
	}
	for _, table := range found {
		table.isSuspect = slices.Contains(suspects, table.dir)
		rel, _ := store.Within(s.guard.Folder, table.dir)
		above, info, err := folders.above(s.view, rel)
		if info == nil {
			errs = append(errs, s.failed(table.dir, err))
			continue
		}
		home := s.guard.HomeOf(info)
		seen[home] = true
		if err := s.visit(table, rel, above, records[home]); err != nil {
			s.behind[home], errs = true, append(errs, err)
		}
	}
	for _, t := range covered {
		if seen[t.Home] {
			continue
		}
		// Until its record says where the table went, it needs the snapshot that it had.
		if err := s.missing(t, folders); err != nil {
			s.behind[t.Home], errs = true, append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// liveHomes returns the homes of the tables that there are at this moment.
func (s *session) liveHomes() (map[string]bool, error) {
	found, _ := s.discover(s.guard.Folder, nil) // The sweep reports those.
	homes, folders := map[string]bool{}, &listings{st: s.st, byDir: map[string]map[string]fs.FileInfo{}}
	for _, table := range found {
		info, err := folders.stat(table.dir)
		if err != nil {
			return nil, err
		}
		if info != nil {
			homes[s.guard.HomeOf(info)] = true
		}
	}
	return homes, nil
}

// discover finds the tables below a folder, and those in its trash.
func (s *session) discover(top string, covered []*snapshot.Guarded) (found []sighting, errs []error) {
	known := make(map[string]bool, len(covered))
	for _, t := range covered {
		if t.GuardRecord != nil {
			known[t.Dir()] = true
		}
	}
	inventory := s.w.Discover(top, func(dir string) bool { return known[dir] })
	for _, dir := range inventory.Tables {
		found = append(found, sighting{dir: dir})
	}
	for _, folder := range inventory.Folders {
		all, err := s.w.Deleted(folder, snapshot.ForDisplay)
		errs = append(errs, err)
		for _, d := range all {
			if d.Vanished != nil {
				continue
			}
			infos, err := s.st.List(path.Join(d.Home, journal.TablesDir))
			if !store.IsMissing(err) && !d.Claimed {
				errs = append(errs, err)
			}
			for _, info := range infos {
				table := sighting{dir: path.Join(d.Home, journal.TablesDir, info.Name()), claimed: d.Claimed}
				if d.Manifest != nil {
					table.hold = d.Manifest.Hold
				}
				table.isHoldUnknown = d.Manifest == nil && d.Flaw != nil
				found = append(found, table)
			}
		}
	}
	return found, append(errs, inventory.Errors...)
}

// visit brings the record of one table up to date, if it needs that. t is nil if it has none.
func (s *session) visit(table sighting, rel string, above []journal.Access, t *snapshot.Guarded) error {
	switch {
	case t != nil && t.Flaw != nil:
		return s.failed(table.dir, t.Flaw)
	case table.claimed:
		return s.forget(table.dir)
	case t != nil && table.isHoldUnknown:
		table.hold = t.Hold
	}
	isCurrent := t != nil && !table.isSuspect && t.Path == rel && t.Vanished.IsZero() && slices.Equal(t.Above, above) &&
		!t.Hold.Outlasts(table.hold) && !table.hold.Outlasts(t.Hold) && !s.keeper.isStale(t)
	// A quiet table's own policy is left to its own pass.
	scope := table.dir
	if isCurrent {
		if scope = path.Dir(scope); s.guarded[scope] {
			return nil
		}
	}
	switch guard, err := s.w.GuardOf(scope, snapshot.ForDisplay); {
	case err != nil:
		return s.failed(table.dir, err)
	case guard != nil && guard.Folder == s.guard.Folder:
		s.guarded[scope] = true
	case t == nil || !s.isOff(table.dir):
		return nil
	case s.isOfAnother(t, table.dir, rel):
		return s.failed(t.Dir(), s.vanish(s.read(t.Home)))
	case guard != nil && t.HasLosses(): // Nobody has asked to give those up.
		return s.failed(table.dir, fmt.Errorf("the guard of %s has taken it over, but that of %s still keeps files that it lost; "+
			"remove guard=true from the first one's policy file until they are recalled, purged or reaped", guard.Folder, s.guard.Folder))
	default:
		return s.failed(table.dir, s.giveUp(s.read(t.Home), "it is no longer guarded"))
	}
	if isCurrent {
		return nil
	}
	t, err := s.capture(table.dir)
	if t == nil || err != nil {
		return err
	}
	t.Hold = table.hold
	return s.failed(table.dir, s.save(t))
}

// missing sees to a record whose table the view has nowhere that the sweep looked.
func (s *session) missing(listed *snapshot.Guarded, folders *listings) error {
	t := s.read(listed.Home)
	if t.GuardRecord == nil { // Without a flaw, its table has just taken it back.
		return s.failed(s.guard.Folder, t.Flaw)
	}
	// It may have been dropped or moved since the view was taken, or be in a folder that could not be searched.
	info, err := folders.stat(path.Join(s.view, t.Path))
	if info != nil && s.guard.HomeOf(info) == t.Home {
		_, err = s.capture(t.Dir())
		return err
	}
	var live map[string]bool
	if err == nil {
		live, err = s.search() // A table that is moved during a search can be missed by it, so a second one must agree.
	}
	if err == nil && !live[t.Home] {
		err = s.vanish(t)
	}
	if live[t.Home] {
		s.behind[t.Home] = true
	}
	return s.failed(t.Dir(), err)
}

// listings answers for many tables with one listing of their database.
type listings struct {
	st    store.Store
	byDir map[string]map[string]fs.FileInfo
}

// stat returns nil for what is missing.
func (l *listings) stat(name string) (fs.FileInfo, error) {
	dir := path.Dir(name)
	if l.byDir[dir] == nil {
		infos, err := l.st.List(dir)
		if err != nil && !store.IsMissing(err) {
			return nil, err
		}
		l.byDir[dir] = make(map[string]fs.FileInfo, len(infos))
		for _, info := range infos {
			l.byDir[dir][info.Name()] = info
		}
	}
	return l.byDir[dir][path.Base(name)], nil
}

// above returns the way from root to rel, and the FileInfo of its end.
func (l *listings) above(root, rel string) (above []journal.Access, info fs.FileInfo, err error) {
	for name := range strings.SplitSeq(rel, "/") {
		root = path.Join(root, name)
		if info, err = l.stat(root); info == nil {
			return nil, nil, err
		}
		above = append(above, accessOf(info))
	}
	return above, info, nil
}
