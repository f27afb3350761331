package fusefs

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

// newestVersion returns the path, in the mount, of the first table in its newest version.
func (m *mounted) newestVersion() string {
	versions, err := os.ReadDir(m.at(path.Join(t0, snapshot.HistoryName)))
	must(m.t, err)
	return path.Join(t0, snapshot.HistoryName, versions[len(versions)-1].Name(), path.Base(t0))
}

func TestACachedVersionFollowsItsFilesAndGoesWithThem(t *testing.T) {
	eachWayOfNoticing(t, func(t *testing.T, s setup) {
		must(t, storetest.Synthetic{Compactions: 1, Retired: time.Now().Add(-time.Minute)}.Write(s.root))
		m := s.mount(t)
		version := m.newestVersion()
		files, err := filepath.Glob(m.at(version + "/" + carbon.SegmentDir("0.1") + "/*.carbondata"))
		if must(t, err); len(files) != 2 {
			t.Fatalf("the version has the data files %q", files)
		}
		read := func() {
			t.Helper()
			for _, name := range files {
				if data, err := os.ReadFile(name); err != nil || len(data) != 600 {
					t.Fatalf("read %d bytes: %v", len(data), err)
				}
			}
		}
		read()
		change := func(id string, do func(req reaper.Request, keys []journal.Key) ([]reaper.Step, error)) {
			keys, err := m.reaper.Find(m.real(t0), []string{id})
			must(t, err)
			_, err = do(reaper.Request{Wait: patience}, keys)
			must(t, err)
		}
		change("0", func(req reaper.Request, keys []journal.Key) ([]reaper.Step, error) {
			return m.reaper.Recall(t.Context(), req, m.real(t0), keys, nil)
		})
		read()
		change("0.1", func(req reaper.Request, keys []journal.Key) ([]reaper.Step, error) {
			return m.reaper.Purge(t.Context(), req, m.real(t0), keys)
		})
		m.awaitListing(version+"/"+carbon.FactDir, "no such file or directory")
	})
}

// A compaction with several groups commits once for each, and is one version.
func TestACachedVersionShowsTheLaterCommitOfItsStatement(t *testing.T) {
	eachWayOfNoticing(t, func(t *testing.T, s setup) {
		must(t, storetest.Synthetic{Compactions: 2, Retired: time.Now().Add(-time.Minute)}.Write(s.root))
		table := filepath.Join(s.root, t0)
		whole, err := readStatus(table)
		must(t, err)
		first, second := whole[4], whole[9]
		both := []*carbon.Entry{withTimes(t, first, second.Start, second.End), withTimes(t, second, second.Start, second.End+1)}
		commit(t, table, func([]*carbon.Entry) (entries []*carbon.Entry) {
			for _, e := range whole[5:9] {
				entries = append(entries, e.Revived())
			}
			return slices.Concat(whole[:4], entries, both[:1])
		})
		hidden := filepath.Join(table, carbon.SegmentsDir, second.SegmentFile)
		must(t, os.Rename(hidden, table+"/later"))
		m := s.mount(t)
		facts := m.newestVersion() + "/" + carbon.FactDir
		m.awaitListing(facts, "Segment_0.1 Segment_4 Segment_5 Segment_6 Segment_7")

		must(t, os.Rename(table+"/later", hidden))
		commit(t, table, func([]*carbon.Entry) []*carbon.Entry { return slices.Concat(whole[:4], whole[5:9], both) })
		m.awaitListing(facts, "Segment_0.1 Segment_4.1")
	})
}

func withTimes(t *testing.T, e *carbon.Entry, start, end int64) *carbon.Entry {
	changed, err := carbon.ParseEntry(strings.NewReplacer(
		fmt.Sprintf(`"%d"`, e.Start), fmt.Sprintf(`"%d"`, start), fmt.Sprintf(`"%d"`, e.End), fmt.Sprintf(`"%d"`, end)).Replace(e.JSON()))
	must(t, err)
	return changed
}
