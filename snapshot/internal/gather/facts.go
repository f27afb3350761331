package gather

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
)

// Each decision is made in the same two steps: gather what the rules say that they need, then ask them.

// Batch is how many items are decided from one set of facts, which bounds the memory that those take.
const Batch = 1024

func inBatches[T any](items []*Item, decide func([]*Item) []T) []T {
	answers := make([]T, 0, len(items))
	for batch := range slices.Chunk(items, Batch) {
		answers = append(answers, decide(batch)...)
	}
	return answers
}

// Verdicts says what recalling each item would do.
func (s *Survey) Verdicts(items []*Item) []rules.Verdict { return inBatches(items, s.verdicts) }

func (s *Survey) verdicts(items []*Item) []rules.Verdict {
	facts := s.tableFacts()
	if facts.HasView = rules.Read(s.hasView()); rules.CheckIndependent(facts) != nil {
		return s.Trash.Verdict(items, facts)
	}
	needs := s.Trash.RecallNeeds(items)
	s.gather(facts, needs)
	facts.Indexes = rules.Read(s.indexFacts(needs))
	verdicts := s.Trash.Verdict(items, facts)
	// The history can be long, and matters only to a merged segment that has lost rows.
	if slices.ContainsFunc(verdicts, func(v rules.Verdict) bool { return errors.Is(v.Reason, rules.ErrNotGathered) }) {
		facts.History = rules.Read(s.Archived())
		return s.Trash.Verdict(items, facts)
	}
	return verdicts
}

// CheckIndependent refuses changes to the rows of a table that is frozen, or
// that follows another or is followed by a materialized view.
func (s *Survey) CheckIndependent() error {
	return rules.CheckIndependent(&rules.Facts{Frozen: errors.Unwrap(s.Frozen), Schema: s.Schema, HasView: rules.Read(s.hasView())})
}

// Losses says for each item why it may be the only copy of some rows.
func (s *Survey) Losses(items []*Item) []error {
	return inBatches(items, func(items []*Item) []error { return s.Trash.Losses(items, s.lossFacts(items)) })
}

// Deletable says for each item which files may be deleted with it.
func (s *Survey) Deletable(items []*Item, acceptLoss bool) []rules.Deletion {
	return inBatches(items, func(items []*Item) []rules.Deletion { return s.deletable(items, acceptLoss) })
}

func (s *Survey) deletable(items []*Item, acceptLoss bool) []rules.Deletion {
	facts := s.lossFacts(items)
	if facts.Guard = s.KeptErr(); s.parent != nil {
		facts.Guard = cmp.Or(s.KeptErr(), s.parent.KeptErr())
	}
	files := readAll(items, s.Files)
	dirs := map[string]bool{}
	for i, it := range items {
		facts.Files[it.Key] = files[i]
		if found, err := files[i].Get(); err == nil {
			for _, file := range found.List {
				dirs[path.Dir(file.Path)] = true
			}
		}
	}
	names := slices.Collect(maps.Keys(dirs))
	for i, owners := range readAll(names, s.OwnersOf) {
		facts.Owners[names[i]] = owners
	}
	return s.Trash.Deletable(items, facts, acceptLoss)
}

// Parkable returns the files to move when a segment is parked.
func (s *Survey) Parkable(e *carbon.Entry) (journal.Files, error) {
	return s.parkableExcept(e, func(File) bool { return false })
}

func (s *Survey) parkableExcept(e *carbon.Entry, stays func(File) bool) (journal.Files, error) {
	all, err := s.EntryFiles(e)
	if err != nil {
		return journal.Files{}, err
	}
	files := *all
	files.List = slices.DeleteFunc(slices.Clone(all.List), stays)
	return s.Meta().Parkable(e, &rules.Facts{Files: map[journal.Key]rules.Fact[*Files]{journal.KeyOf(e): rules.Read(&files, nil)}})
}

func (s *Survey) tableFacts() *rules.Facts {
	return &rules.Facts{
		Frozen: errors.Unwrap(s.Frozen), Lost: s.OverlooksLoss(), Schema: s.Schema, Deletions: rules.Read(s.Deletions()),
		Uncommitted: s.Uncommitted(), Running: rules.Read(s.runningLoads(), nil), Stage: s.stage,
		Contents: map[journal.Key]rules.Fact[*rules.Contents]{}, Files: map[journal.Key]rules.Fact[*Files]{},
		Owners: map[string]rules.Fact[*rules.Owners]{}, Unindexed: map[journal.Key]rules.Fact[string]{},
		LateDeltas: map[journal.Key]rules.Fact[string]{}, Twins: map[journal.Key]error{},
	}
}

func (s *Survey) lossFacts(items []*Item) *rules.Facts {
	facts := s.tableFacts()
	needs := s.Trash.DeletionNeeds(items, facts.History)
	if needs.History {
		facts.History = rules.Read(s.Archived())
		needs = s.Trash.DeletionNeeds(items, facts.History)
	}
	s.gather(facts, needs)
	if s.parent == nil {
		return facts
	}
	var own, twins []*Item
	for _, it := range items {
		if twin := s.parent.Trash.ParentTwin(it); twin != nil && it.Kind != rules.Leak {
			own, twins = append(own, it), append(twins, twin)
		}
	}
	for i, err := range s.parent.Losses(twins) {
		if err != nil {
			facts.Twins[own[i].Key] = fmt.Errorf("in its parent %s, %w", s.parent.Name, err)
		}
	}
	return facts
}

func (s *Survey) gather(facts *rules.Facts, needs rules.Needs) {
	for i, c := range readAll(needs.Counted, s.Contents) {
		facts.Contents[journal.KeyOf(needs.Counted[i].Entry)] = c
	}
	for i, name := range readAll(needs.Returning, s.unindexed) {
		facts.Unindexed[needs.Returning[i].Key] = name
	}
	for i, files := range readAll(needs.Parked, s.EntryFiles) {
		facts.Files[journal.KeyOf(needs.Parked[i])] = files
	}
	for i, name := range readAll(needs.Late, s.lateDelta) {
		facts.LateDeltas[needs.Late[i].Key] = name
	}
}

// indexFacts gathers, in each secondary index, the twins of what a recall needs.
func (s *Survey) indexFacts(needs rules.Needs) ([]rules.Index, error) {
	surveys, err := s.Indexes()
	if err != nil {
		return nil, err
	}
	indexes := make([]rules.Index, len(surveys))
	for i, index := range surveys {
		var twins rules.Needs
		for _, it := range needs.Returning {
			if twin := index.Trash.Twin(it); twin != nil {
				twins.Counted = append(twins.Counted, rules.SegmentOf(twin))
			}
		}
		for _, e := range needs.Parked {
			if twin := index.Meta().ByID(e.ID); twin != nil {
				twins.Parked = append(twins.Parked, twin)
			}
		}
		indexes[i] = rules.Index{Name: index.Name, Trash: index.Trash, Facts: index.tableFacts()}
		index.gather(indexes[i].Facts, twins)
	}
	return indexes, nil
}

func readAll[S, T any](subjects []S, read func(S) (T, error)) []rules.Fact[T] {
	facts := make([]rules.Fact[T], len(subjects))
	cache.Each(len(subjects), table.ParallelReads, func(i int) { facts[i] = rules.Read(read(subjects[i])) })
	return facts
}

// unindexed names a bloom or Lucene index that has no files for an item, or is "".
func (s *Survey) unindexed(it *Item) (string, error) {
	dirs, err := s.IndexFolderNames()
	if err != nil || it.Entry.Path != "" || it.Entry.Streamed {
		return "", err
	}
	for _, dir := range slices.DeleteFunc(slices.Clone(dirs), s.OnlyGuardHas) {
		files, err := s.FilesBelow(path.Join(rules.SegmentOf(it).Home, dir, it.Key.ID))
		if err != nil || len(files.List) == 0 {
			return dir, err
		}
	}
	return "", nil
}

// lateDelta names the tableupdatestatus of a statement that a recall overtook, or a
// delta for one of the parked segment's data files, in the place that the segment has left.
func (s *Survey) lateDelta(it *Item) (string, error) {
	metadata, err := s.Listing(carbon.MetadataDir)
	if err != nil {
		return "", err
	}
	for _, file := range metadata.Files {
		if s.Meta().Overtook(it.Park, carbon.UpdateFileStamp(file.Info.Name())) {
			return file.Path, nil
		}
	}
	if s.Meta().ByID(it.Key.ID) != nil {
		return "", nil // The names of deltas do not tell it from the later segment with its id.
	}
	for _, name := range it.Park.Paths {
		data := carbon.ParseName(path.Base(name))
		if data.Kind != carbon.Data {
			continue
		}
		in, err := s.Listing(path.Dir(name))
		if err != nil {
			return "", err
		}
		for _, delta := range in.ByBlock(data.Block) {
			if !slices.Contains(it.Park.Paths, delta.Path) {
				return delta.Path, nil
			}
		}
	}
	return "", nil
}

// LostData returns the items whose data files have gone while their entries
// stay. Unless thorough is set, it looks only at those that have lost their
// .segment file or their folder, which costs no listing of each.
func (s *Survey) LostData(items []*Item, thorough bool) (lost []*Item) {
	suspects := slices.DeleteFunc(slices.Clone(items), func(it *Item) bool {
		return !it.Kind.HasEntry() || it.Kind == rules.FailedLoad || it.Kind == rules.DeadLoad || it.Entry.Path != "" || !thorough && !s.looksGone(it.Entry)
	})
	for i, fact := range readAll(suspects, func(it *Item) (*rules.Contents, error) { return s.Contents(rules.SegmentOf(it)) }) {
		if c, err := fact.Get(); err == nil && c.DataLost {
			lost = append(lost, suspects[i])
		}
	}
	return lost
}

func (s *Survey) looksGone(e *carbon.Entry) bool {
	segments, err := s.Listing(carbon.SegmentsDir)
	folders, foldersErr := s.SegmentDirs()
	_, hasFolder := slices.BinarySearch(folders.IDs, e.ID)
	return err == nil && foldersErr == nil && (e.SegmentFile != "" && !segments.Has(e.SegmentFile) || !folders.IsEmpty && !hasFolder)
}
