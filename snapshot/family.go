package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Displays of a whole database would otherwise read every schema once per table.
const familyMaxAge = 5 * time.Second

// sibling is a table that has or is a secondary index.
type sibling struct {
	dir    string
	schema *carbon.Schema
}

// siblings finds the tables beside one that may be its parent or its
// indexes. Only shared column ids link them; the metastore has the list.
func (w *Warehouse) siblings(dir string, maxAge time.Duration) ([]sibling, error) {
	db := path.Dir(dir)
	return reuse(w, "siblings of "+db, maxAge, func() ([]sibling, error) {
		infos, err := w.Store.List(db)
		schemas, errs := make([]*carbon.Schema, len(infos)), make([]error, len(infos))
		Each(len(infos), parallelReads, func(i int) {
			if maySearch(infos[i]) {
				schemas[i], errs[i] = w.schema(path.Join(db, infos[i].Name()))
			}
		})
		var found []sibling
		for i, schema := range schemas {
			if schema != nil && (schema.IsIndex || schema.HasIndex) {
				found = append(found, sibling{path.Join(db, infos[i].Name()), schema})
			}
			// A damaged neighbour must not stop this table, but an outage must not hide a relative.
			if errs[i] != nil && !isDamage(errs[i]) && !errors.Is(errs[i], fs.ErrPermission) && !store.IsMissing(errs[i]) {
				err = errs[i]
			}
		}
		return found, err
	})
}

// IndexesOf returns those secondary indexes of a table that are in the store and can be found.
func (w *Warehouse) IndexesOf(dir string) (indexes []string) {
	schema, _ := w.schema(dir) // Whatever is done to the table reports that.
	if schema == nil || !schema.HasIndex || dir == w.Store.Root() {
		return nil
	}
	siblings, _ := w.siblings(dir, familyMaxAge)
	for _, other := range siblings {
		if other.schema.Indexes(schema) {
			indexes = append(indexes, other.dir)
		}
	}
	return indexes
}

// Parent returns the folder of the table that this index belongs to, or "" if it is gone.
func (s *Survey) Parent() (string, error) {
	parent, err := s.parentAmong(familyMaxAge)
	if parent == "" || s.purpose == ForChange && !s.w.stillIndexed(parent, s.Schema) {
		return s.parentAmong(s.purpose.maxAge())
	}
	return parent, err
}

func (w *Warehouse) stillIndexed(parent string, index *carbon.Schema) bool {
	schema, err := w.schema(parent)
	return err == nil && schema != nil && index.Indexes(schema)
}

func (s *Survey) parentAmong(maxAge time.Duration) (string, error) {
	siblings, err := s.w.siblings(s.Dir, maxAge)
	parent := ""
	for _, other := range siblings {
		if !s.Schema.Indexes(other.schema) {
			continue
		}
		if parent != "" {
			return "", refuse("%s and %s have the same column ids, so it is not clear whose index %s is; move the copy out of the database",
				s.w.Name(parent), s.w.Name(other.dir), s.Name)
		}
		parent = other.dir
	}
	return parent, err
}

// followParent keeps each segment of an index for as long as its twin in the parent.
func (s *Survey) followParent() error {
	dir, err := s.Parent()
	if err != nil || dir == "" {
		return err
	}
	t, err := s.w.Fresh(dir)
	if errors.Is(err, ErrNotTable) {
		return nil // It has gone since the database was listed.
	}
	if err != nil {
		return err
	}
	parent := s.w.Survey(t, s.purpose)
	if parent.Damaged {
		return fmt.Errorf("its parent's holds are unknown until that is repaired: %w", parent.Frozen)
	}
	for _, it := range s.Items {
		it.cover(parent.TableHold(), "the table "+parent.Name, s.Now)
		it.Paused = it.Paused || parent.Settings.Paused
		it.Waiting = s.Journal.Note(it.Key).Follows != nil
		twin := parent.byKey[s.twinKey(it, parent)]
		if twin != nil && it.outlast(twin, s.Now) && it.Hold == twin.Hold {
			it.HeldBy = twin.HeldBy + " in " + parent.Name
		}
	}
	s.Settings.Shield = s.Settings.Shield || parent.Settings.Shield
	return nil
}

func (s *Survey) twinKey(it *Item, parent *Survey) journal.Key {
	if it.Park != nil && it.Park.Twin != nil {
		return *it.Park.Twin
	}
	if e := parent.byID[it.Key.ID]; e != nil {
		return journal.KeyOf(e)
	}
	return journal.Key{}
}

// Indexes returns the table's secondary indexes, with no deadlines worked out.
func (s *Survey) Indexes() ([]*Survey, error) {
	if s.Schema == nil || !s.Schema.HasIndex || s.Schema.IsIndex {
		return nil, nil
	}
	return s.indexes.get(func() ([]*Survey, error) {
		if s.Dir == s.w.Store.Root() {
			return nil, refuse("its secondary indexes lie beside it, outside this store; give its database as STORE")
		}
		maxAge := familyMaxAge
		if s.purpose == ForChange {
			maxAge = 0
		}
		siblings, err := s.w.siblings(s.Dir, maxAge)
		if err != nil {
			return nil, err
		}
		var indexes []*Survey
		for _, other := range siblings {
			if !other.schema.Indexes(s.Schema) {
				continue
			}
			t, err := s.w.Fresh(other.dir)
			if errors.Is(err, ErrNotTable) {
				continue
			}
			index := s.w.surveyAlone(t, s.purpose)
			if index.Frozen != nil {
				return nil, refuse("its index cannot be changed: %v", index.Frozen)
			}
			if _, err := index.parentAmong(familyMaxAge); err != nil {
				return nil, err
			}
			indexes = append(indexes, index)
		}
		if len(indexes) == 0 {
			return nil, refuse("its schema says that it has a secondary index, but none lies beside it; restore or drop the index")
		}
		return indexes, nil
	})
}

// Twin returns the item in this index's trash that goes with an item of its parent, or nil.
func (s *Survey) Twin(of *Item) *Item {
	if e := s.byID[of.Key.ID]; e != nil && of.Park == nil {
		return s.byKey[journal.KeyOf(e)]
	}
	for _, note := range s.parked {
		if note.Park.Twin != nil && *note.Park.Twin == of.Key {
			return s.byKey[note.Key]
		}
	}
	return nil
}

func (s *Survey) checkTwin(of *Item) error {
	if of.Park == nil && isShown(s.byID[of.Key.ID]) {
		return nil
	}
	twin := s.Twin(of)
	if twin == nil || twin.Entry.Status.Loading() || s.neverFinished(twin.Entry) || twin.Park != nil && (s.byID[of.Key.ID] != nil || !twin.Park.Moved) {
		return refuse("the secondary index %s has no files for segment %s; drop the index, recall, and create it again", s.Name, of.Key.ID)
	}
	home := ""
	if twin.Park != nil {
		home = twin.Key.ParkedAt()
	}
	_, err := s.intact(twin.Entry, home)
	if err != nil {
		return fmt.Errorf("in the secondary index %s, %w", s.Name, err)
	}
	return nil
}

// hasView reports whether a materialized view reads this table.
func (s *Survey) hasView() (bool, error) {
	if s.Schema != nil && s.Schema.HasView {
		return true, nil
	}
	return s.viewed.get(func() (bool, error) {
		system := path.Join(path.Dir(s.Dir), "_system")
		infos, err := s.list(system)
		for _, info := range infos {
			if !strings.HasPrefix(info.Name(), "mv_schema.") {
				continue
			}
			name := path.Join(system, info.Name())
			data, err := parseFile(s.w, name, info, func(data []byte) ([]byte, error) { return data, nil })
			if err != nil {
				return false, err
			}
			reads, err := carbon.ViewReads(data, path.Base(s.Dir))
			if err != nil {
				return false, refuse("%v, so a materialized view may read this table; restore or remove that file", &damage{name, err})
			}
			if reads {
				return true, nil
			}
		}
		return false, err
	})
}
