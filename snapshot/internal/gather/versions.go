package gather

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/files"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/snapshot/internal/table"
	"carbonfs/store"
)

// Versions is a table's history as one survey finds it.
type Versions struct {
	*versions.History
	// Damage is set if the record cannot be used. The versions are then all inferred.
	Damage error
	// Survey is the table that they are of.
	Survey *Survey

	stored    storedRecord
	standings cache.Lazy[[]versions.Standing]
}

// VersionsOf returns the history of a table as it is now, also if it has lost its tablestatus.
func VersionsOf(w *table.Warehouse, dir string) (*Versions, error) {
	for attempt := 1; ; attempt++ {
		t, err := w.Fresh(dir)
		if err != nil {
			return nil, err
		}
		v, err := SurveyToRestore(t, table.ForDisplay).Versions()
		if err != nil || len(v.Unrecorded) == 0 {
			return v, err
		}
		// Against a record that is newer than it, tablestatus would seem to have gone back.
		if now, err := w.Fresh(dir); err != nil || now.HasStatusOf(t) {
			return v, err
		} else if attempt == 5 {
			return nil, rules.Busy("%s: it keeps changing; try again", t.Name)
		}
	}
}

// MayHaveChanged reports whether a table may have had a statement since a time. That of an index is its parent's.
func MayHaveChanged(w *table.Warehouse, dir string, since time.Time) (bool, error) {
	const skew = 5 * time.Minute
	t, err := w.Fresh(dir)
	if err != nil {
		return false, err
	}
	if since = since.Add(-skew); t.Flaw() == nil && t.StatusInfo != nil && t.StatusInfo.ModTime().Before(since) {
		if info, err := w.Store.Stat(t.Path(carbon.SchemaFile)); store.IsMissing(err) || err == nil && info.ModTime().Before(since) {
			return false, nil
		}
	}
	schema, _ := w.Schema(dir) // Its versions report that.
	return schema == nil || !schema.IsIndex, nil
}

// Versions reads the record, and infers the versions that have come since.
func (s *Survey) Versions() (*Versions, error) {
	if s.Unreadable != nil {
		return nil, s.Unreadable
	}
	v := &Versions{Survey: s}
	v.stored, v.Damage = s.readRecord()
	if s.OverlooksLoss() && len(v.stored.lines) == 0 && v.Damage == nil {
		return nil, s.Errorf("%s is missing, empty or has been started again, and no version of it was recorded; restore it from tablestatus.write, tablestatus.backup or a copy", carbon.StatusFile)
	}
	facts, err := s.versionFacts()
	if err == nil && v.stored.unchained {
		v.stored.lines, err = versions.Verify(facts, v.stored.lines)
	}
	if err == nil && s.StatusInfo == nil {
		v.History = versions.Recorded(v.stored.lines)
	} else if err == nil {
		v.History, err = versions.Infer(facts, v.stored.lines)
	}
	if err != nil {
		return nil, s.Errorf("its versions cannot be worked out: %w", err)
	}
	return v, nil
}

func (s *Survey) versionFacts() (versions.Facts, error) {
	if s.StatusInfo == nil {
		return versions.Facts{}, nil
	}
	facts := versions.Facts{
		Entries: s.TrueEntries(), Events: s.Journal.Events(), Written: s.StatusInfo.ModTime().UnixMilli(), Now: s.Now.UnixMilli(), Files: evidence{s},
	}
	in, err := s.Listing(carbon.MetadataDir)
	if err != nil {
		return facts, err
	}
	for _, file := range in.Files {
		if stamp := carbon.UpdateFileStamp(file.Info.Name()); stamp != 0 && !s.Meta().Unmoved[file.Path] && !s.IsUncommitted(stamp) {
			facts.UpdateFiles = append(facts.UpdateFiles, stamp)
		}
	}
	return facts, nil
}

// evidence reads what inference asks for.
type evidence struct{ s *Survey }

func orGone(err error) error {
	if rules.IsDamage(err) || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %w", versions.ErrGone, err)
	}
	return err
}

func (e evidence) Archived() ([]*carbon.Entry, error) {
	entries, err := e.s.Archived()
	return entries, orGone(err)
}

func (e evidence) SegmentFiles(id string) ([]int64, error) {
	in, err := e.s.Listing(carbon.SegmentsDir)
	if err != nil {
		return nil, err
	}
	var stamps []int64
	for _, file := range in.ByID(id) {
		if file.Name.Kind == carbon.SegmentFile && file.Name.Base == file.Info.Name() && !e.s.Meta().Unmoved[file.Path] && !e.s.IsUncommitted(file.Name.Stamp) {
			stamps = append(stamps, file.Name.Stamp)
		}
	}
	slices.Sort(stamps)
	return stamps, nil
}

func (e evidence) Locations(name string) ([]carbon.Location, error) {
	in, err := e.s.Listing(carbon.SegmentsDir)
	if err != nil {
		return nil, err
	}
	file, ok := in.ByName(name)
	if !ok {
		return nil, versions.ErrGone
	}
	locations, err := table.Parse(e.s.Table, e.s.Path(file.Path), file.Info, carbon.ParseSegmentFile)
	return locations, orGone(err)
}

func (e evidence) Deletions(name string) (map[string][]carbon.Deletion, error) {
	rows, err := e.s.ReadDeletions(path.Join(carbon.MetadataDir, name))
	return rows, orGone(err)
}

// Needs returns the files and the tablestatus of a version that is certain and whole.
func (v *Versions) Needs(index int) (*files.Whole, []*carbon.Entry, error) {
	version := &v.Versions[index]
	if err := version.CheckCertain(); err != nil {
		return nil, nil, rules.Doubt("%v", err)
	}
	w, status := v.Survey.Whole(v.Live(index), version.Updates), v.StatusOf(index)
	for i, e := range status {
		status[i] = e.WithFirstChangedAt(w.UpdatesFrom[e.ID])
	}
	return w, status, incomplete(version, w.Lack)
}

func incomplete(version *versions.Version, lack error) error {
	if lack == nil {
		return nil
	}
	return rules.Doubt("version %s is incomplete: %v; `carbonfs history` shows which versions are whole, and `carbonfs segments` what is left of this one", version.Name(), lack)
}

// finder is a survey with the two folders of metadata listed, parked files included.
type finder struct {
	*Survey
	metadata, segments *files.Listing
}

func (v *Versions) openFinder() (fd *finder, err error) {
	fd = &finder{Survey: v.Survey}
	if fd.metadata, err = fd.Anywhere(carbon.MetadataDir); err == nil {
		fd.segments, err = fd.Anywhere(carbon.SegmentsDir)
	}
	return fd, err
}
