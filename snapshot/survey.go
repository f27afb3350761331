package snapshot

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Purpose says what a Survey is for.
type Purpose int

const (
	// ForDisplay may use policies that were read a moment ago. It counts a
	// segment that the reaper has not seen yet from the last write of tablestatus.
	ForDisplay Purpose = iota
	// ForChange reads policies afresh, and counts such a segment from now.
	ForChange
)

func (p Purpose) maxAge() time.Duration {
	if p == ForChange {
		return 0
	}
	return 500 * time.Millisecond
}

// Survey is a Table at one moment: its trash, deadlines and files. It
// remembers the folders that it lists, so make a new one for each use.
// It is safe for concurrent use.
type Survey struct {
	*Table
	Now      time.Time
	Settings Settings
	// Schema is nil if only the metastore has it.
	Schema *carbon.Schema
	// Site is where the table is locked, and MayCreateLock is set if a policy says so.
	Site          store.LockSite
	MayCreateLock bool
	// Frozen says why the table must not be changed. Damaged is set if that is
	// something to repair, and not just a kind of table that we only read.
	Frozen  error
	Damaged bool
	// Items are the trash, in the order of their ids.
	Items []*Item

	purpose Purpose
	byKey   map[journal.Key]*Item
	byName  map[string]*Item
	// sources has the items that were merged into each id.
	sources map[string][]*Item

	listings   lazyMap[*listing]
	sharedDirs lazy[[]string]
	indexDirs  lazy[[]string]
	leftovers  lazy[*leftovers]
	indexes    lazy[[]*Survey]
	survivors  lazyMap[bool]
	viewed     lazy[bool]
	claimed    lazy[map[string]string]
	loading    lazy[bool]
	compacting lazy[bool]

	verdictMu sync.Mutex
	undos     map[string]*undo
}

// Survey takes stock of a table. Trouble is reported in Frozen.
func (w *Warehouse) Survey(t *Table, purpose Purpose) *Survey {
	s := w.surveyAlone(t, purpose)
	if s.Schema != nil && s.Schema.IsIndex && len(s.Items) > 0 {
		s.freeze(s.followParent(), true)
	}
	s.finishDeadlines()
	return s
}

// Assuming returns the survey as it would be with these notes in the journal.
func (s *Survey) Assuming(notes []journal.Note) *Survey {
	t := *s.Table
	t.Journal, t.parked, t.derived = t.Journal.With(journal.Record{Notes: notes}, 0), nil, &derived{}
	t.index(s.Table)
	return s.w.Survey(&t, s.purpose)
}

// surveyAlone lists the trash without regard to a parent table, and gives no names yet.
func (w *Warehouse) surveyAlone(t *Table, purpose Purpose) *Survey {
	s := &Survey{
		Table: t, Now: w.Now(), purpose: purpose, Frozen: t.flaw, Damaged: t.flaw != nil,
		byKey: map[journal.Key]*Item{}, sources: map[string][]*Item{}, undos: map[string]*undo{},
	}
	var err error
	s.Settings, err = w.Settings(t.Dir, purpose)
	s.freeze(err, true)
	if t.Unreadable != nil {
		return s
	}
	s.Schema, err = w.schema(t.Dir)
	s.freeze(err, true)
	if t.statusName != "tablestatus" {
		s.freeze(errors.New("it is read-only, since it has several versions of tablestatus and only the metastore knows the current one; clean it with the engine's CLEAN FILES"), false)
	}
	s.freeze(w.EngineFlaw, false)
	s.findLocks()
	s.collect()
	return s
}

func (s *Survey) freeze(err error, damaged bool) {
	if err != nil && (s.Frozen == nil || damaged && !s.Damaged) {
		s.Frozen, s.Damaged = s.errorf("%w", err), damaged
	}
}

func (w *Warehouse) schema(dir string) (*carbon.Schema, error) {
	name := join(dir, carbon.SchemaFile)
	info, err := w.Store.Stat(name)
	if store.IsMissing(err) {
		if _, err = w.Store.Stat(name + ".write"); store.IsMissing(err) {
			return nil, nil
		}
		// An engine is replacing it.
		time.Sleep(replacePause)
		info, err = w.Store.Stat(name)
	}
	var schema *carbon.Schema
	if err == nil {
		schema, err = parseFile(w, name, info, carbon.ParseSchema)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; restore %s", err, carbon.SchemaFile)
	}
	return schema, nil
}

func (s *Survey) findLocks() {
	values := s.Settings.Values
	s.Site = store.LockSite{Table: s.Dir, Path: values[journal.LockPath]}
	s.MayCreateLock = values[journal.LockType] != "" || s.Site.Path != ""
	if s.Site.Path != "" {
		if s.Schema == nil || !carbon.IsBaseName(s.Schema.TableID) {
			s.freeze(fmt.Errorf("it is read-only, since its locks are in a folder named after its id, which %s does not give", carbon.SchemaFile), false)
			return
		}
		s.Site.TableID = s.Schema.TableID
	}
	if values[journal.LockType] == "zookeeper" || values[journal.LockType] == "" && values[journal.ZooKeeper] != "" {
		s.MayCreateLock = true
		if s.Site.ZooKeeper = values[journal.ZooKeeper]; s.Site.ZooKeeper == "" {
			s.freeze(errors.New("it is read-only, since lock-type is zookeeper and no server is named; set zookeeper=HOST:PORT in its policy"), false)
		}
	}
	if s.Site.Path != "" && s.Site.ZooKeeper == "" && !strings.HasPrefix(s.Site.Path, "/") && !strings.Contains(s.Site.Path, ":/") {
		s.freeze(fmt.Errorf("it is read-only, since the lock path %q depends on where each engine runs; set lock-path to an absolute path or a URL", s.Site.Path), false)
	}
	if s.MayCreateLock || s.StatusInfo == nil {
		return
	}
	name := join(carbon.LockDir, carbon.StatusLock)
	if _, err := s.w.Store.Stat(s.Path(name)); store.IsMissing(err) {
		s.freeze(fmt.Errorf("it is read-only, since it has no %s and so its engines lock elsewhere; set lock-path, or lock-type and zookeeper, with `carbonfs policy`", name), false)
	} else {
		s.freeze(err, true)
	}
}

func (s *Survey) listing(dir string) (*listing, error) {
	return s.listings.get(dir, func() (*listing, error) { return s.readListing(dir) })
}

// WarnsCompaction reports whether an entry must keep its status and its place
// for now. A compaction that is running gives up if it finds one of its sources
// marked for delete, and otherwise makes the deleted rows live again.
func (s *Survey) WarnsCompaction(e *carbon.Entry) bool {
	if e.Status != carbon.MarkedForDelete || e.MergedInto != "" {
		return false
	}
	compacting, _ := s.compacting.get(func() (bool, error) {
		held, err := s.w.Locks.Held(s.Site, carbon.CompactionLock)
		return held || err != nil, nil
	})
	return compacting
}

// IsRunning reports whether a load is, or may be, still running. Its entry
// comes before its lock, so a free lock proves nothing at first.
func (s *Survey) IsRunning(e *carbon.Entry) bool {
	if !e.Status.Loading() || e.Invisible {
		return false
	}
	held, err := s.w.Locks.Held(s.Site, carbon.SegmentLock(e.ID))
	return held || err != nil || s.Now.Sub(time.UnixMilli(e.Start)) < time.Minute
}
