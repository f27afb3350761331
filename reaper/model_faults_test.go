package reaper_test

import (
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

// This file has the steps of the model that damage a merged segment, or fail reads.

func (s *modelSegment) isOnlyCopy(damaged *modelSegment) bool {
	for ; s != nil && s.state != modelParked; s = s.into {
		if damaged != nil && s.into == damaged {
			return true
		}
	}
	return false
}

// outlive lets every deadline pass while a merged segment is damaged. check must say so.
func (m *modelRun) outlive(merged *modelSegment) {
	expected := m.expected
	m.damaged, m.expected = merged, append(slices.Clone(expected), "only-copy", "missing-files")
	m.clock.Advance(3 * journal.Day)
	m.reap()
	if !slices.ContainsFunc(m.survey(m.dir).Check(), func(f snapshot.Finding) bool { return f.Kind == "only-copy" && f.Segment == merged.key.ID }) {
		m.t.Fatalf("check does not say that the sources of %v are its only copy", merged)
	}
	m.damaged, m.expected = nil, expected
}

// mergeLosing is a compaction that loses a row, which a recall then brings back.
func (m *modelRun) mergeLosing() {
	if m.cut {
		m.rt.Skip("a change is half done")
	}
	merged := m.mergeSome(true)
	m.outlive(merged)
	before, apply := m.clock.Now(), m.planRecall(merged.sources[0])
	crashMust(m.t, crashRecall(m.crashWorld, []journal.Key{merged.sources[0].key}))
	apply(before, m.clock.Now())
	m.bound = false
	m.counts["lossy compactions"]++
}

// damage removes or cuts short a file of a live merged segment, and puts it back after a pass.
func (m *modelRun) damage() {
	merged := modelPick(m, "merged segment", slices.DeleteFunc(m.in(modelLive), func(s *modelSegment) bool {
		return !slices.ContainsFunc(s.sources, func(source *modelSegment) bool { return source.state == modelRetired })
	})...)
	table := m.open(m.dir)
	segment, err := table.segment(table.entry(merged.key.ID))
	crashMust(m.t, err)
	name := path.Join(m.dir, modelPick(m, "file", slices.DeleteFunc(slices.Sorted(slices.Values(segment.files)), func(name string) bool {
		return !strings.HasSuffix(name, ".carbonindexmerge") && len(segment.rows[name]) == 0
	})...))
	data, err := os.ReadFile(name)
	crashMust(m.t, err)
	switch m.st.SyncAll(); {
	case m.oneIn(2, "remove it"):
		crashMust(m.t, os.Remove(name))
	case strings.HasSuffix(name, ".carbondata"):
		m.write(name, nil)
	default:
		m.write(name, data[:len(data)/2])
	}
	m.outlive(merged)
	m.write(name, data)
	m.counts["damaged merges"]++
}

// mayFailReads runs a change, now and then while some files cannot be read, and reports whether it met one.
func (m *modelRun) mayFailReads(change func() error) (failed bool, err error) {
	if !m.oneIn(4, "read errors") {
		return false, change()
	}
	part := modelPick(m, "unreadable", crashIndexSuffix+"/Metadata/tablestatus", m.layout.table+"/Metadata/schema", crashIndexSuffix+"/Metadata/schema",
		".segment", ".carbonindexmerge", "tableupdatestatus", "tablestatus.history", "/journal", "/policy", "Metadata/segments", "Fact/Part0", "country=")
	var met atomic.Bool
	m.st.Inject(func(c storetest.Call) *storetest.Fault {
		if !slices.Contains([]string{"ReadFile", "List", "Stat"}, c.Op) || !strings.Contains(c.Name, part) {
			return nil
		}
		met.Store(true)
		return &storetest.Fault{}
	})
	err = change()
	if m.st.Restart(); !met.Load() {
		return false, err
	}
	m.counts["read errors"]++
	m.cut, m.bound = true, false
	m.start()
	return true, nil
}

// expectAlarm wants check to report a segment that CLEAN FILES took in spite of its own hold.
func (m *modelRun) expectAlarm(s *modelSegment, now time.Time) {
	if m.heldUntil.After(now) || slices.ContainsFunc(m.segments, func(s *modelSegment) bool { return s.heldUntil.After(now) }) {
		m.expected = append(m.expected, "gone")
	}
	if s.heldUntil.After(m.clock.Now()) && !slices.ContainsFunc(m.survey(m.dir).Check(), func(f snapshot.Finding) bool { return f.Kind == "gone" && f.Segment == s.key.ID }) {
		m.t.Fatalf("check does not say that an engine deleted %v while it was held", s)
	}
}
