package commit

import (
	"fmt"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// copiesMark precedes, in the name of a staged tablestatus, the time of the copies and new files that only it names.
const copiesMark = "+"

func (p *Plan) stagedSuffix() string {
	switch {
	case len(p.Copies) > 0:
		return copiesMark + strconv.FormatInt(carbon.ParseName(p.Copies[0].To).Stamp, 10)
	case len(p.Files) > 0:
		return copiesMark + strconv.FormatInt(p.FilesAt, 10)
	}
	return ""
}

// copySegmentFiles writes the copies of .segment files that a restore needs. It runs once
// the staged tablestatus is durable, since that is how a crash's copies are found.
func (w *writer) copySegmentFiles(p *Plan) error {
	if len(p.Copies) == 0 {
		return nil
	}
	dir := w.t.Path(carbon.SegmentsDir)
	var writes errgroup.Group
	writes.SetLimit(w.c.Parallel)
	for _, c := range p.Copies {
		writes.Go(func() error {
			data, like, err := w.c.Store.ReadFile(path.Join(dir, c.From), carbon.MaxFileBytes)
			if err != nil {
				return err
			}
			return w.c.Store.Create(path.Join(dir, c.To), data, like)
		})
	}
	if err := writes.Wait(); err != nil {
		return err
	}
	return w.c.Sync(dir)
}

// removeCopies removes the .segment files that were written for a staged tablestatus which was never committed.
func (w *writer) removeCopies(staged string) error {
	_, stamp, hasCopies := strings.Cut(staged, copiesMark)
	if !hasCopies {
		return nil
	}
	data, _, err := w.c.Store.ReadFile(w.t.Path(path.Join(journal.Dir, staged)), carbon.MaxStatusBytes)
	if err != nil && !store.IsMissing(err) {
		return err
	}
	entries, _ := carbon.ParseStatus(string(data)) // If it is not whole, no copy was begun.
	for _, e := range entries {
		name := path.Join(carbon.SegmentsDir, e.SegmentFile)
		if e.SegmentFile != e.ID+"_"+stamp+".segment" || !carbon.IsID(e.ID) || !carbon.IsBaseName(e.SegmentFile) || w.t.Needs(name) {
			continue
		}
		if err := w.c.Remove(w.t.Path(name)); err != nil {
			return fmt.Errorf("%s is left from a restore that failed: %w", name, err)
		}
	}
	return w.c.Sync(w.t.Path(carbon.SegmentsDir))
}

// belongsParked reports whether a file that a note records is still the one that was recorded, and of no use to the table.
func (w *writer) belongsParked(note journal.Note, name string) (bool, error) {
	// By its name alone, a later delta would seem to be in use.
	if note.Kind == journal.Undone || note.Restored != nil && carbon.ParseName(path.Base(name)).Kind == carbon.Delta {
		return w.t.IsUndone(name, note.Park.At.UnixMilli())
	}
	return w.c.IsRecorded(w.t, note.Park.Files, name)
}
