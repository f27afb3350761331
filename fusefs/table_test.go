package fusefs

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

const facts = t0 + "/" + carbon.FactDir

// listOpen lists a folder through a descriptor, as a process does that is in it. No look-up of a path helps the mount then.
func listOpen(dir *os.File) string {
	_, err := dir.Seek(0, 0)
	names, readErr := dir.Readdirnames(0)
	if err = errors.Join(err, readErr); err != nil {
		return err.Error()
	}
	return strings.Join(names, " ")
}

func TestCommitsReachCachedListings(t *testing.T) {
	eachWayOfNoticing(t, func(t *testing.T, s setup) {
		must(t, storetest.Synthetic{Live: 3, Retired: time.Now().Add(-time.Minute)}.Write(s.root))
		m := s.mount(t)
		m.awaitListing(facts, "Segment_0 Segment_1 Segment_2")
		dir, name := m.open(facts), m.dataFile("1")
		for _, id := range []string{"1", "2"} {
			commit(t, m.real(t0), retiring(id))
			if !eventually(func() bool { return !strings.Contains(listOpen(dir), carbon.SegmentName(id)) }) {
				t.Fatalf("a process in the folder still sees %s", listOpen(dir))
			}
		}
		m.awaitListing(facts, "Segment_0")
		m.awaitListing(t0+"/.trash", ".countdown Segment_1 Segment_2")
		wantContent(t, m.open(name), storetest.Noise(600))
	})
}

func TestFolderThatBecomesATableHidesItsRetiredSegments(t *testing.T) {
	eachWayOfNoticing(t, func(t *testing.T, s setup) {
		must(t, storetest.Synthetic{Compactions: 1}.Write(s.root))
		const raw = "Segment_0 Segment_0.1 Segment_1 Segment_2 Segment_3"
		metadata, aside := s.root+"/"+t0+"/Metadata", s.root+"/aside"
		must(t, os.Rename(metadata, aside))
		m := s.mount(t)
		for range 2 {
			m.awaitListing(facts, raw)
			m.awaitListing("sales", "t0")
			m.awaitListing(t0+"/.trash", syscall.ENOENT.Error())

			must(t, os.Rename(aside, metadata))
			m.awaitListing(facts, "Segment_0.1")
			m.awaitListing("sales", ".trash t0")
			m.awaitListing(t0+"/.trash", ".countdown Segment_0 Segment_1 Segment_2 Segment_3")
			must(t, os.Rename(metadata, aside))
		}
	})
}

func TestTableDroppedAndCreatedAgainIsFollowed(t *testing.T) {
	eachWayOfNoticing(t, func(t *testing.T, s setup) {
		must(t, storetest.Synthetic{Live: 3, Retired: time.Now().Add(-time.Hour)}.Write(s.root))
		m := s.mount(t)
		old := m.dataFile("0")
		wantContent(t, m.open(old), storetest.Noise(600))
		m.awaitListing(facts, "Segment_0 Segment_1 Segment_2")

		must(t, os.RemoveAll(m.real(t0)))
		must(t, storetest.Synthetic{Deleted: 1, Live: 3, DataBytes: 700, Retired: time.Now().Add(-time.Minute)}.Write(s.root))
		m.awaitListing(facts, "Segment_1 Segment_2 Segment_3")
		wantContent(t, m.open(m.dataFile("1")), storetest.Noise(700))
		if _, err := os.ReadFile(m.at(old)); !errors.Is(err, syscall.ENOENT) {
			t.Errorf("a file of the dropped table: %v", err)
		}
		commit(t, m.real(t0), retiring("2"))
		m.awaitListing(facts, "Segment_1 Segment_3")

		must(t, os.RemoveAll(m.real(t0)))
		m.awaitListing(facts, syscall.ENOENT.Error())
	})
}

func TestDamagedTableAnswersEIOUntilItIsRepaired(t *testing.T) {
	eachWayOfNoticing(t, func(t *testing.T, s setup) {
		must(t, storetest.Synthetic{Deleted: 1, Live: 1, Retired: time.Now().Add(-time.Minute)}.Write(s.root))
		m := s.mount(t)
		m.awaitListing(facts, "Segment_1")
		name := m.real(t0 + "/" + carbon.StatusFile)
		good, err := os.ReadFile(name)
		must(t, err)

		must(t, os.WriteFile(name, nil, 0o644))
		m.awaitListing(facts, syscall.EIO.Error())
		if why, err := os.ReadFile(m.at(t0 + "/.trash/.countdown")); !strings.Contains(string(why), "it is empty") {
			t.Errorf("the countdown says %q: %v", why, err)
		}
		must(t, os.WriteFile(name, good, 0o644))
		m.awaitListing(facts, "Segment_1")
	})
}
