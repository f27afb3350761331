package gather

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/catalog"
	"carbonfs/snapshot/internal/files"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Survey is a Table at one moment: its trash, deadlines and files. It
// remembers the folders that it lists, so make a new one for each use.
// It is safe for concurrent use.
type Survey struct {
	*files.Inventory
	Now      time.Time
	Settings rules.Settings
	// Site is where the table is locked, and MayCreateLock is set if a policy says so.
	Site          store.LockSite
	MayCreateLock bool
	// Frozen says why the table must not be changed. Damaged is set if that is
	// something to repair, and not just a kind of table that we only read.
	Frozen  error
	Damaged bool
	Trash   *rules.Trash

	purpose table.Purpose
	stage   rules.Fact[string]
	// parent is set for a secondary index that has something in its trash.
	parent *Survey

	held cache.LazyBy[string, bool]
	// strayFiles has the files of leaks and orphans.
	strayFiles cache.LazyBy[journal.Key, *Files]
	history    cache.Lazy[[]*carbon.Entry]
	// leftovers are as scan found them, and timed has the leaks' countdowns too.
	leftovers, timed cache.Lazy[*Leftovers]
	indexes          cache.Lazy[[]*Survey]
	viewed           cache.Lazy[bool]
}

// NewSurvey takes stock of a table. Trouble is reported in Frozen.
func NewSurvey(t *table.Table, purpose table.Purpose) *Survey {
	return surveyAlone(t, purpose).finish(nil)
}

// finish gives the items their deadlines and names. For an index, parent is read unless it is given.
func (s *Survey) finish(parent *Survey) *Survey {
	if s.parent = parent; parent == nil && s.IsIndex() && len(s.Trash.Items) > 0 {
		var err error
		s.parent, err = s.surveyParent()
		s.freeze(err, true)
	}
	if s.parent != nil {
		s.Settings.Shield = s.Settings.Shield || s.parent.Settings.Shield
	}
	s.setDeadlines(s.Trash.Items)
	s.Trash.GiveNames()
	return s
}

// IsIndex reports whether the table is a secondary index.
func (s *Survey) IsIndex() bool { return s.Schema != nil && s.Schema.IsIndex }

// IsCurrent reports whether the metadata, the policy and the parent that the
// survey rests on are as they were. It makes the same few calls whatever the table's size.
func (s *Survey) IsCurrent() bool {
	t, err := s.Warehouse().Reread(s.Dir)
	if err != nil || !s.IsStill(t) || s.Warehouse().Now().Sub(s.Now) > time.Minute {
		return false
	}
	settings, err := s.Warehouse().Settings(s.Dir, table.ForChange)
	if err != nil || !maps.Equal(settings.Values, s.Settings.Values) {
		return false
	}
	schema, err := s.Warehouse().Schema(s.Dir)
	return err == nil && reflect.DeepEqual(schema, s.Schema) && (s.parent == nil || s.parent.IsCurrent())
}

// Assuming returns the survey as it would be with these notes in the journal.
func (s *Survey) Assuming(notes []journal.Note) *Survey {
	return startSurvey(s.Table.Assuming(notes), s.purpose).finish(nil)
}

// surveyAlone lists the trash without regard to a parent table, and sets no deadlines.
func surveyAlone(t *table.Table, purpose table.Purpose) *Survey {
	s := startSurvey(t.WithKept(purpose), purpose)
	s.freeze(s.checkVital(), true)
	return s
}

func startSurvey(t *table.Table, purpose table.Purpose) *Survey {
	w := t.Warehouse()
	s := &Survey{Inventory: files.New(t), Now: w.Now(), purpose: purpose, Frozen: t.Flaw(), Damaged: t.Flaw() != nil, stage: rules.Read(t.ReadStage())}
	var err error
	s.Settings, err = w.Settings(t.Dir, purpose)
	s.freeze(err, true)
	if t.Unreadable != nil {
		s.Trash = rules.NewTrash(t.Meta(), s.Now, nil, nil)
		return s
	}
	s.Schema, err = w.SchemaIn(t.Store(), t.Dir)
	s.freeze(err, true)
	_, err = s.stage.Get()
	s.freeze(err, true)
	if t.StatusName() != "tablestatus" {
		s.freeze(errors.New("it is read-only, since it has several versions of tablestatus and only the metastore knows the current one; only the engine can change it: its CLEAN FILES frees the space of retired segments for good, and `carbonfs clone` makes an earlier version a new table"), false)
	}
	if strings.Contains(t.Dir, "/"+journal.GuardDir+"/") {
		s.freeze(errors.New("it is read-only, since it is the guard's copy of a table; recall the table first"), false)
	}
	s.freeze(w.EngineFlaw, false)
	s.findLocks()
	s.freeze(s.checkStatusKept(), true)
	var orphans []*Item
	if w.Orphans && s.Frozen == nil {
		left, err := s.scan()
		if s.freeze(err, true); err == nil {
			orphans = left.Orphans
		}
	}
	s.Trash = rules.NewTrash(t.Meta(), s.Now, s.deadLoads(), orphans)
	return s
}

// Archived returns the entries of tablestatus.history.
func (s *Survey) Archived() ([]*carbon.Entry, error) {
	return s.history.Get(func() ([]*carbon.Entry, error) {
		entries, _, err := s.History()
		return journal.WithoutLost(entries, s.LostEntries()), err
	})
}

func (s *Survey) freeze(err error, damaged bool) {
	if err != nil && (s.Frozen == nil || damaged && !s.Damaged) {
		s.Frozen, s.Damaged = s.Errorf("%w", err), damaged
	}
}

// HasTrash reports whether any trash at or below dir has entries.
func HasTrash(w *table.Warehouse, dir string) bool {
	found := catalog.Of(w).Discover(dir, w.IsCached)
	return slices.ContainsFunc(found.Tables, func(dir string) bool {
		t, err := w.Fresh(dir)
		return err == nil && (t.Meta().HasRetired || t.WithKept(table.ForDisplay).Meta().HasRetired || (t.Meta().HasLoading || len(t.Meta().Parked) > 0 || w.Orphans) && len(NewSurvey(t, table.ForDisplay).Trash.Items) > 0)
	}) || slices.ContainsFunc(found.Folders, func(folder string) bool {
		deleted, _ := catalog.Of(w).Deleted(folder, table.ForDisplay) // Its countdown reports that.
		return slices.ContainsFunc(deleted, func(d *catalog.DeletedTable) bool { return d.Dir != "" })
	})
}
