package gather

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
)

// checkVital freezes a table that lacks a file without which nothing can be decided, and that the guard has.
func (s *Survey) checkVital() error {
	// An account that the guard never admits must still be able to change the table.
	if err := s.KeptErr(); err != nil && s.purpose != table.ForDisplay && !errors.Is(err, fs.ErrPermission) && s.holdsMayRestOnGuard() {
		return fmt.Errorf("its holds may rest on what only the guard has, and the guard cannot tell: %w", err)
	}
	for _, name := range s.Meta().Vital() {
		if s.Kept() != nil && s.OnlyGuardHas(name) && (name != journal.Path || s.HasJournal()) {
			return fmt.Errorf("%w; %s", &rules.Damage{File: name, Err: rules.ErrLost}, s.PutBackRemedy())
		}
	}
	return nil
}

// holdsMayRestOnGuard reports whether the table lacks its journal, which a change would replace,
// or a held entry, whose hold would then seem to cover nothing.
func (s *Survey) holdsMayRestOnGuard() bool {
	return !s.HasJournal() || slices.ContainsFunc(s.Journal.Notes(), func(note journal.Note) bool {
		e := s.Meta().Entry(note.Key)
		return note.Kind == journal.Segment && note.Hold.InForce(s.Now) && (e == nil || e.Invisible)
	})
}

// LostReason is the Reason of a leak whose files only the guard has.
const LostReason = "deleted by others; only the guard has it"

// spareFiles adds to the leaks the lost files that nothing else has, and that no live segment needs: one leak for each loss.
func (s *Survey) spareFiles(left *Leftovers) error {
	if s.Kept() == nil || s.Frozen != nil {
		return nil
	}
	sc := &scanning{Survey: s, busy: map[string]bool{}, found: *left}
	for _, name := range s.Reaped() {
		sc.busy[name] = true
	}
	// Listing every item is slow, and mostly the lost files are those of a few that their names suggest.
	unowned, suggested := map[string]bool{}, map[string]bool{}
	for _, loss := range s.Kept().Losses {
		for _, file := range loss.Files {
			if !sc.busy[file.Path] {
				unowned[file.Path], suggested[rules.SuggestedID(file.Path)] = true, true
			}
		}
	}
	items := slices.Concat(left.Leaks, s.Trash.Items)
	for _, likely := range []bool{true, false} {
		for _, it := range items {
			if len(unowned) == 0 || likely != (suggested[it.Key.ID] || it.Kind == rules.Leak) {
				continue
			}
			files, err := s.Files(it)
			if err != nil {
				return nil // Any of them may be that item's. Its countdown reports this.
			}
			for _, file := range files.List {
				if file.Lost {
					sc.busy[file.Path] = true
					delete(unowned, file.Path)
				}
			}
		}
	}
	indexes, err := s.IndexFolderNames()
	if err != nil {
		return err
	}
	facts := s.tableFacts()
	err = s.EachLoss(func(files []File) error {
		files = slices.DeleteFunc(files, func(file File) bool {
			if sc.busy[file.Path] {
				return true
			}
			facts.Owners[path.Dir(file.Path)] = rules.Read(s.OwnersOf(path.Dir(file.Path)))
			return !s.Trash.IsSpare(file, facts, indexes)
		})
		// The name is part of the key, so a file that joins them starts the countdown anew.
		if len(files) == 1 {
			sc.leakFile(files[0], LostReason)
		} else if len(files) > 1 {
			sc.leak(fmt.Sprintf("%s and %d more", files[0].Path, len(files)-1), LostReason, &Files{List: files}, 0, 0)
		}
		return nil
	})
	left.Leaks = sc.found.Leaks
	return err
}
