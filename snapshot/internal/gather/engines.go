package gather

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/files"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

func (s *Survey) findLocks() {
	values := s.Settings.Values
	s.Site = store.LockSite{Table: s.Dir, Path: values[journal.LockPath]}
	s.MayCreateLock = values[journal.LockType] != "" || s.Site.Path != ""
	if s.Site.Path != "" {
		if s.Schema == nil || !carbon.IsBaseName(s.Schema.TableID) {
			s.freeze(fmt.Errorf("it is read-only, since its locks are in a folder named after its id, which %s does not give; restore that file, or correct lock-path with `carbonfs policy`", carbon.SchemaFile), false)
			return
		}
		s.Site.TableID = s.Schema.TableID
	}
	if s.Settings.UsesZooKeeper() {
		s.MayCreateLock = true
		if s.Site.ZooKeeper = values[journal.ZooKeeper]; s.Site.ZooKeeper == "" {
			s.freeze(errors.New("it is read-only, since lock-type is zookeeper and no server is named; set zookeeper=HOST:PORT in its policy"), false)
		}
	}
	if s.Site.Path != "" && s.Site.ZooKeeper == "" && !strings.HasPrefix(s.Site.Path, "/") && !strings.Contains(s.Site.Path, ":/") {
		s.freeze(fmt.Errorf("it is read-only, since the lock path %q depends on where each engine runs; set lock-path to an absolute path or a URL", s.Site.Path), false)
	}
	if s.MayCreateLock || s.StatusInfo == nil && !s.OverlooksLoss() {
		return
	}
	name := table.Join(carbon.LockDir, carbon.StatusLock)
	if _, err := s.Store().Stat(s.Path(name)); store.IsMissing(err) {
		s.freeze(fmt.Errorf("it is read-only, since it has no %s and so its engines lock elsewhere; set lock-path, or lock-type and zookeeper, with `carbonfs policy`", name), false)
	} else {
		s.freeze(err, true)
	}
}

// mayLockInTable is false if a setting, or one that cannot be read, may put the engines' locks anywhere else.
func (s *Survey) mayLockInTable() bool {
	settings, err := s.Warehouse().Settings(s.Dir, s.purpose)
	return err == nil && s.Warehouse().EngineFlaw == nil && settings.Values[journal.LockPath] == "" && !settings.UsesZooKeeper()
}

// anyHeld reports whether one of the locks is known to be held.
func (s *Survey) anyHeld(names []string) rules.Fact[bool] {
	for _, name := range names {
		held, err := s.held.Get(name, func() (bool, error) { return s.Warehouse().Locks.Held(s.Site, name) })
		if held || err != nil {
			return rules.Read(held, err)
		}
	}
	return rules.Read(false, nil)
}

// IsRunning reports whether a load is, or may be, still running.
func (s *Survey) IsRunning(e *carbon.Entry) bool {
	return e.Status.Loading() && !e.Invisible && rules.IsRunning(e, s.anyHeld(rules.LoadLocks(e.ID)), s.Now)
}

func (s *Survey) runningLoads() (running []*carbon.Entry) {
	if !s.Meta().HasLoading {
		return nil
	}
	for _, e := range s.Entries {
		if s.IsRunning(e) {
			running = append(running, e)
		}
	}
	return running
}

func (s *Survey) deadLoads() map[*carbon.Entry]bool {
	dead := map[*carbon.Entry]bool{}
	for _, e := range s.Entries {
		if s.Frozen == nil && carbon.IsID(e.ID) && rules.MayBeDead(e, s.Now, s.Settings.Retention) && !s.IsRunning(e) {
			dead[e] = rules.IsDead(e, s.anyHeld(rules.LoadLocks(e.ID)), rules.Read(s.EntryFiles(e)), s.Now, s.Settings.Retention)
		}
	}
	return dead
}

// WarnsCompaction reports whether an entry must keep its status and its place
// for now, since a compaction may be running that has it among its sources.
func (s *Survey) WarnsCompaction(e *carbon.Entry) bool {
	if !rules.MayBeCompacting(e) {
		return false
	}
	locks := rules.CompactionLocks(e.ID)
	// One listing spares a look at the lock of each segment that has none.
	if files, err := s.lockFiles(); err == nil && files != nil && !files.Has(carbon.SegmentLock(e.ID)) {
		locks = locks[:1]
	}
	held, err := s.anyHeld(locks).Get()
	return held || err != nil
}

// lockFiles is nil if the locks are not in the table.
func (s *Survey) lockFiles() (*files.Listing, error) {
	if s.Site.Path != "" || s.Site.ZooKeeper != "" {
		return nil, nil
	}
	return s.Listing(carbon.LockDir)
}

// CheckIdle refuses to take a whole table from under a load, a compaction or a MERGE.
func (s *Survey) CheckIdle() error {
	if running := s.runningLoads(); len(running) > 0 {
		return rules.Busy("segment %s is being loaded; try again when that has finished", running[0].ID)
	}
	errs := make([]error, len(s.Entries))
	cache.Each(len(errs), table.ParallelReads, func(i int) {
		if e := s.Entries[i]; e.Status.Live() {
			var held bool
			if held, errs[i] = s.anyHeld([]string{carbon.SegmentLock(e.ID)}).Get(); held {
				errs[i] = rules.Busy("an engine holds %s, as a compaction does; try again when it has finished", carbon.SegmentLock(e.ID))
			}
		}
	})
	return cmp.Or(append(errs, rules.CheckCommitted(s.Uncommitted(), s.Now))...)
}

// StageNeeds reports whether an unfinished INSERT STAGE needs an entry to stay in tablestatus.
func (s *Survey) StageNeeds(e *carbon.Entry) bool {
	id, err := s.stage.Get()
	return err != nil || id == e.ID
}
