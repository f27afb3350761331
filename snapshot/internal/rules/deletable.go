package rules

import (
	"cmp"
	"errors"
	"path"
	"strings"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Deletion is the answer to whether an item's files may be deleted. Files is set for Yes.
type Deletion struct {
	Answer
	Files journal.Files
	// Lost, if set, says which rows go with them. Only acceptLoss allows that.
	Lost string
	// Indirect is set if those rows are another item's, whose recall needs this one.
	Indirect bool
}

// Deletable says, for each item, which files go with it. It answers Yes once it
// has shown that no live segment needs any of them, that all lie where we may
// delete, and that no rows go with them that should still be live. acceptLoss
// waives that last proof. Deadlines and holds are not its concern.
func (t *Trash) Deletable(items []*Item, f *Facts, acceptLoss bool) []Deletion {
	j, deletions := t.judge(f), make([]Deletion, len(items))
	for i, it := range items {
		kept := j.loss(it)
		if loss, known := errors.AsType[*Loss](kept); known && acceptLoss {
			deletions[i].Lost, deletions[i].Indirect, kept = loss.Detail, IsIndirect(kept), nil
		}
		files, err := j.deletable(it, deletions[i].Lost != "")
		if answer(err).Outcome != No {
			err = cmp.Or(kept, err)
		}
		if deletions[i].Answer = answer(err); err == nil {
			deletions[i].Files = files
		}
	}
	return deletions
}

func (j *judge) deletable(it *Item, overridden bool) (journal.Files, error) {
	if it.Park != nil && !it.Park.Moved {
		return journal.Files{}, Doubt("its files are still being parked; run `carbonfs reap` again")
	}
	if j.facts.Guard != nil {
		return journal.Files{}, Doubt("a hold on a segment that only the guard has may need it, and the guard cannot be read: %v; mend that first", j.facts.Guard)
	}
	if err := checkStage(it, j.facts.Stage); err != nil {
		return journal.Files{}, err
	}
	files, err := j.facts.Files[it.Key].Get()
	if err != nil {
		return journal.Files{}, err
	}
	for _, l := range files.Outside {
		if l.Remote {
			return journal.Files{}, Refuse("it has files in %s, on another file system; clean it with the engine's CLEAN FILES", l.Dir)
		}
		if !l.Allowed {
			return journal.Files{}, Refuse("it has files in %s, outside the table; if this store is not a copy, pass --allow-location %[1]s", l.Dir)
		}
	}
	deletions, _ := j.facts.Deletions.Get() // Without them, no delta is superseded.
	for _, file := range files.List {
		if err := j.checkUnused(file, deletions, overridden); err != nil {
			return journal.Files{}, err
		}
	}
	// A running load may have made a partition's folder and not yet written to it.
	if running, err := j.facts.Running.Get(); err != nil || len(running) > 0 {
		return record(files, nil)
	}
	return record(files, files.Shared)
}

// checkStage keeps the entry without which every later INSERT STAGE would fail.
func checkStage(it *Item, stage Fact[string]) error {
	if !it.Kind.HasEntry() {
		return nil
	}
	id, err := stage.Get()
	if err == nil && id == it.Key.ID {
		return Refuse("an INSERT STAGE is running or has failed, and the next one needs this entry; run INSERT STAGE again")
	}
	return err
}

// checkUnused fails if a live segment may need a file.
func (j *judge) checkUnused(file File, deletions Deletions, overridden bool) error {
	dir := path.Dir(file.Path)
	owners, err := j.facts.Owners[dir].Get()
	switch {
	case err != nil:
		return err
	case deletions.Supersedes(file.Name):
		return nil
	// A damaged merged segment is what a purge overrides, and its files are known by its id.
	case owners.Flaw != nil && (owners.FlawInLoad || !overridden):
		return Doubt("it shares a folder with %v; restore that file, or delete that segment", owners.Flaw)
	case owners.Live[OwnerKey(file.Name)], j.InUse(file.Path, deletions.Supersedes):
		return refuseUsed(file)
	}
	return nil
}

func refuseUsed(file File) error {
	return Refuse("a live segment also uses %s; correct %s or that segment's file", file.Path, carbon.StatusFile)
}

// Parkable returns the files to move when a segment is parked. Its partition
// folders stay, since its sources use them.
func (m *Metadata) Parkable(e *carbon.Entry, f *Facts) (journal.Files, error) {
	files, err := f.Files[journal.KeyOf(e)].Get()
	if err != nil {
		return journal.Files{}, err
	}
	if len(files.Outside) > 0 {
		return journal.Files{}, Refuse("segment %s has files in %s, outside the table, which cannot be moved aside; copy the rows of the earlier version with SQL, from `carbonfs clone` or from .history in the mount", e.ID, files.Outside[0].Dir)
	}
	for _, file := range files.List {
		if path.Dir(file.Path) == carbon.SegmentsDir && m.SegmentFiles[file.Name.Base] && e.SegmentFile != file.Name.Base {
			return journal.Files{}, refuseUsed(file)
		}
	}
	return record(files, nil)
}

// InUse reports, from its name alone, whether a live segment plainly needs a
// file. It is the last check before a recorded file is deleted or moved, in
// case the table has been restored or repaired since the record was made.
func (m *Metadata) InUse(file string, supersedes func(carbon.Name) bool) bool {
	dir, base := path.Split(file)
	name := carbon.ParseName(base)
	e := m.byID[name.ID]
	switch {
	case isIn(dir, journal.ParkedDir), isIn(dir, carbon.TrashDir):
		return false
	case dir == carbon.MetadataDir+"/":
		return carbon.UpdateFileStamp(base) == 0 || carbon.UpdateFileStamp(base) >= carbon.UpdateFileStamp(m.UpdateFile())
	case name.Kind == carbon.SegmentFile:
		return m.SegmentFiles[name.Base]
	case !IsShown(e):
		return false
	case name.Kind == carbon.Delta:
		return name.Stamp >= e.Start && !supersedes(name)
	}
	return name.Stamp == e.Start
}

func isIn(name, dir string) bool { return strings.HasPrefix(name, dir+"/") }

// CheckAlone refuses to move or delete a table whose files, given relative to it, include another table's.
func CheckAlone(files []string) error {
	for _, name := range files {
		for _, mark := range []string{"/" + carbon.SchemaFile, "/" + carbon.StatusFile} {
			if inner, found := strings.CutSuffix(name, mark); found {
				return Refuse("another table lies inside it, in %s, and would go with it; move that one out first", inner)
			}
		}
	}
	return nil
}
