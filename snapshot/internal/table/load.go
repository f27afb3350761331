package table

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
	"unsafe"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

const (
	// An engine deletes tablestatus just before it renames the new one into place.
	replacePause = 15 * time.Millisecond
	// lastGoodFor is how long a vanished tablestatus is still served, if no new one is in sight.
	lastGoodFor = 10 * time.Second

	repairStatus = "restore it from tablestatus.write, tablestatus.backup or a copy, or with `carbonfs restore` if `carbonfs history` lists a version"
)

// load reads a table, reusing what has not changed since prev.
func (w *Warehouse) load(st store.Store, dir string, prev *Table, now stamp) (*Table, error) {
	t := &Table{w: w, st: st, Dir: dir, Name: w.Name(dir), Journal: &journal.Journal{}, metadata: now.metadata.ino, derived: &derived{}}
	if prev != nil && prev.metadata != t.metadata {
		prev = nil // Dropped and created again.
	}
	switch err := t.readStatus(prev); {
	case errors.Is(err, ErrNotTable):
		return nil, fmt.Errorf("%s: %w", t.Name, err)
	case errors.Is(err, errStatusMissing) && prev != nil && prev.StatusInfo != nil && prev.Unreadable == nil:
		lastGood := *prev
		if lastGood.missingSince.IsZero() {
			lastGood.missingSince = w.Now()
		}
		lastGood.flaw = t.Errorf("%w", err)
		if t.replacing || w.Now().Sub(lastGood.missingSince) < lastGoodFor {
			return &lastGood, nil
		}
		fallthrough
	case err != nil:
		t.Entries, t.Unreadable = nil, t.Errorf("%w", err)
		t.meta = rules.NewMetadata(nil, t.Journal)
		t.flaw, t.Version = t.Unreadable, maphash.String(w.seed, err.Error())
		return t, nil
	}
	if err := t.readJournal(prev); err != nil {
		t.flaw = t.Errorf("%w", err)
	}
	type content struct {
		status, journal             uint64
		statusName, staged, updates string
		segments, statusFile        Identity
		flawed, hasStage            bool
	}
	version := content{
		maphash.String(w.seed, t.status), t.journalSum, t.statusName,
		strings.Join(t.Staged, "/"), t.newestUpdates.Name, now.segments, Identity{}, t.flaw != nil, t.hasStage,
	}
	if t.StatusInfo != nil {
		version.statusFile = Identify(t.StatusInfo)
	}
	t.Version = maphash.Comparable(w.seed, version)
	if prev != nil && prev.Version == t.Version && prev.missingSince.IsZero() && prev.status == t.status && t.flaw == nil {
		prev.writing.Store(t.writing.Load())
		return prev, nil
	}
	t.index(prev)
	t.inheritRecorded(prev, version.status)
	return t, nil
}

var errStatusMissing = fmt.Errorf("%s is missing; %s", carbon.StatusFile, repairStatus)

func (t *Table) readStatus(prev *Table) error {
	hadStatus := prev != nil && prev.StatusInfo != nil
	for attempt := 1; ; attempt++ {
		if err := t.listMetadata(); err != nil {
			return err
		}
		name := path.Join(carbon.MetadataDir, t.statusName)
		data, info, err := t.st.ReadFile(t.Path(name), carbon.MaxStatusBytes)
		if err == nil {
			t.StatusInfo = info
			return t.parseStatus(name, data, prev)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s cannot be read: %w; see that it is a regular file of at most 1 GiB, and readable", name, err)
		}
		used, err := t.hasSegmentFiles()
		switch {
		case err != nil:
			return err
		case !used && !hadStatus:
			return nil
		case attempt >= 2 && (!t.replacing || attempt >= 6):
			return errStatusMissing
		}
		time.Sleep(replacePause)
	}
}

// listMetadata finds the newest tablestatus.
func (t *Table) listMetadata() error {
	infos, err := t.st.List(t.Path(carbon.MetadataDir))
	if store.IsMissing(err) || err == nil && !slices.ContainsFunc(infos, marksTable) {
		return ErrNotTable
	}
	if err != nil {
		return fmt.Errorf("%s cannot be listed: %w; check your access to it", carbon.MetadataDir, err)
	}
	t.statusName, t.replacing, t.newestUpdates = "tablestatus", false, rules.Write{}
	for _, info := range infos {
		name := info.Name()
		if carbon.StatusVersion(name) > carbon.StatusVersion(t.statusName) {
			t.statusName = name
		}
		t.replacing = t.replacing || name == "tablestatus.write"
		t.hasStage = t.hasStage || name == path.Base(path.Dir(stageSnapshot))
		if stamp := carbon.UpdateFileStamp(name); stamp > carbon.UpdateFileStamp(path.Base(t.newestUpdates.Name)) {
			t.newestUpdates = Written(path.Join(carbon.MetadataDir, name), stamp, info)
		}
	}
	return nil
}

// marksTable recognises a table by an entry of its Metadata folder.
func marksTable(info fs.FileInfo) bool {
	name := info.Name()
	return name == "schema" || name == "schema.write" || strings.HasPrefix(name, "tablestatus") || name == "segments" && info.IsDir()
}

func (t *Table) parseStatus(name string, data []byte, prev *Table) (err error) {
	if prev != nil && prev.Unreadable == nil && prev.StatusInfo != nil && prev.status == string(data) {
		t.status, t.Entries = prev.status, prev.Entries
	} else {
		t.status = unsafe.String(unsafe.SliceData(data), len(data)) // Nothing else has data, and a copy could be a gigabyte.
		if t.Entries, err = carbon.ParseStatus(t.status); err != nil {
			return fmt.Errorf("%w; correct it, or %s", &rules.Damage{File: name, Err: err}, repairStatus)
		}
	}
	if len(t.Entries) > 0 {
		return nil
	}
	used, err := t.hasSegmentFiles()
	if used {
		return fmt.Errorf("%s has no entries, though the table has segment files; %s", name, repairStatus)
	}
	return err
}

// hasSegmentFiles tells a new table from one that has lost its tablestatus.
func (t *Table) hasSegmentFiles() (bool, error) {
	for _, dir := range []string{carbon.SegmentsDir, carbon.FactDir, "."} {
		infos, err := t.Infos(dir)
		if err != nil {
			return false, err
		}
		for _, info := range infos {
			_, isFolder := carbon.SegmentID(info.Name())
			if name := carbon.ParseName(info.Name()); isFolder || name.Kind == carbon.SegmentFile || name.Kind == carbon.Data && name.ID != "" {
				return true, nil
			}
			if info.IsDir() && carbon.IsPartition(info.Name()) {
				if files, err := t.FilesBelow(path.Join(dir, info.Name())); err != nil || len(files.List) > 0 {
					return err == nil, err
				}
			}
		}
	}
	return false, nil
}

func (t *Table) readJournal(prev *Table) error {
	data, _, readErr := t.st.ReadFile(t.Path(journal.Path), journal.MaxBytes)
	if readErr != nil && !store.IsMissing(readErr) {
		return fmt.Errorf("%s cannot be read: %w; check your access to it", journal.Path, readErr)
	}
	infos, err := t.Infos(journal.Dir)
	if err != nil {
		return err
	}
	hasParked := false
	for _, info := range infos {
		t.hasJournal = t.hasJournal || info.Name() == path.Base(journal.Path)
		if info.Name() == path.Base(rules.WritingDir) {
			t.writing.Store(true)
		}
		hasParked = hasParked || info.Name() == path.Base(journal.ParkedDir)
		// One that is written before the locks are taken may be another process's work in hand.
		abandoned := strings.HasPrefix(info.Name(), journal.EarlyPrefix) && t.w.Now().Sub(info.ModTime()) > time.Hour
		if strings.HasPrefix(info.Name(), journal.StagedPrefix) || abandoned {
			t.Staged = append(t.Staged, info.Name())
		}
	}
	slices.Sort(t.Staged)
	if readErr == nil {
		t.hasJournal, t.journalSum, t.journalBytes = true, maphash.Bytes(t.w.seed, data), len(data)
		if prev != nil && prev.flaw == nil && prev.journalSum == t.journalSum && slices.Equal(prev.Staged, t.Staged) {
			t.Journal = prev.Journal
		} else if t.Journal, err = journal.Parse(data, func(name string) bool { return slices.Contains(t.Staged, name) }); err != nil {
			t.Journal = &journal.Journal{}
			return fmt.Errorf("%s cannot be used: %w; upgrade carbonfs if the journal is newer, or else restore it or remove the bad line", journal.Path, err)
		}
	}
	if hasParked {
		return t.checkParked()
	}
	return nil
}

// checkParked stops changes if files are parked that the journal does not know.
func (t *Table) checkParked() error {
	infos, err := t.Infos(journal.ParkedDir)
	if err != nil || len(infos) == 0 {
		return err
	}
	known := map[string]bool{}
	for _, note := range t.Journal.Notes() {
		if note.Park != nil {
			known[note.ParkedAt()] = true
		}
	}
	for _, info := range infos {
		dir := path.Join(journal.ParkedDir, info.Name())
		if known[dir] {
			continue
		}
		if files, err := t.FilesBelow(dir); err != nil {
			return err
		} else if len(files.List) > 0 {
			return fmt.Errorf("%s has files that %s does not record; restore the journal, or move that folder out of the table", dir, journal.Path)
		}
	}
	return nil
}

// Written dates a file by the later of its last write and the time in its name.
func Written(name string, stamp int64, info fs.FileInfo) rules.Write {
	return rules.Write{Name: name, At: time.UnixMilli(max(stamp, info.ModTime().UnixMilli()))}
}
