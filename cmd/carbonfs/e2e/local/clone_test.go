package local_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"carbonfs/store/storetest"
)

// Each clone is judged by the counts of history, which the engine's count(*) has confirmed.
func TestEachVersionOfEachStoryIsClonedOrRefused(t *testing.T) {
	t.Parallel()
	for _, name := range sampled(storetest.HistoryCases(t)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newPast(t, name)
			original := s.files(filepath.Join(s.store, "sales"))
			for _, v := range s.history(orders) {
				for flag, want := range map[string]*int64{"--removed=false": v.Rows, "--removed": v.RowsRemoved} {
					_, said, code := s.exec("", storetest.Binary(t), "clone", s.store, orders, v.Version, "scratch.old", flag)
					if code != 0 {
						isPossible := v.Certain && v.Whole && flag != "--removed"
						s.equal("whether it refuses a whole version: "+said, isPossible, false)
						s.contains(said, orders, v.Version, "`carbonfs ")
						s.equal("whether a refusal leaves a folder", s.exists("scratch"), false)
						continue
					}
					s.equal("the rows of "+v.Version+" "+flag, s.rowsInStore("scratch/old"), *want)
					s.contains(s.run(0, "check", "scratch"), "No damage")
					versions := s.history("scratch/old")
					for i, own := range versions {
						if own.Certain || i == len(versions)-1 {
							s.equal("the rows of the clone's own "+own.Version, own.Rows, want)
						}
					}
					s.check(os.RemoveAll(filepath.Join(s.store, "scratch")))
				}
			}
			s.equal("the original", s.files(filepath.Join(s.store, "sales")), original)
		})
	}
}

func TestACloneIsRefusedWithARemedyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-plain-rows")
	version := s.history(orders)[secondDelete].Version
	s.unchangedBy(func() {
		for name, want := range map[string]string{
			"orders": "is taken", "SALES.Orders": "is taken", "sales/.trash": "reserves", "../out": "outside the store", "/tmp/out": "outside the store",
			"sales/orders/inner": "is a table", "a-b": "letters, digits and _", "no/such/place": "make that folder first", "x;DROP": "letters, digits and _",
		} {
			s.contains(s.run(1, "clone", orders, version, name), want)
		}
		s.contains(s.run(1, "clone", orders, version, "old", "--shallow"), "leave it out")
		s.contains(s.run(1, "clone", orders, "0s", "old", "--removed"), "the whole name")
		s.contains(s.run(1, "clone", orders, "2001-01-01", "old"), "before its first known version")
		s.run(2, "clone", orders, version, "old", "--until", "1d")
		s.run(2, "clone", orders, version, "old", "--removed", "--shallow")
		s.contains(s.run(0, "clone", orders, version, "default.old", "--dry-run"), "\nold has ")
		s.contains(s.run(0, "clone", orders, version, "Scratch.Old", "--dry-run"), "CREATE DATABASE IF NOT EXISTS scratch", "REFRESH TABLE scratch.old;")
	})
	s.remove(orders + "/Fact/Part0/Segment_0/*.carbondata")
	s.unchangedBy(func() { s.contains(s.run(1, "clone", orders, version, "old"), "is incomplete", "`carbonfs history`") })
}

func TestACloneThatWasInterruptedIsRunAgain(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-partitioned-rows")
	versions := s.history(orders)
	s.run(0, "clone", orders, versions[1].Version, "wanted")
	// What a killed run has left is of another version, and one file is cut short.
	s.run(0, "clone", orders, versions[len(versions)-2].Version, "old")
	staged := filepath.Join(s.store, "sales/.carbonfs/_temporary/clone-old/table")
	s.check(os.MkdirAll(filepath.Dir(staged), 0o700))
	s.check(os.Rename(filepath.Join(s.store, "sales/old"), staged))
	s.check(os.WriteFile(staged+"/Metadata/tablestatus", []byte("[{"), 0o644))
	s.equal("whether status lists it", strings.Contains(s.run(0, "status"), "old"), false)

	s.run(0, "clone", orders, versions[1].Version, "old")
	s.equal("its files", slices.Sorted(maps.Keys(s.files(s.store+"/sales/old"))), slices.Sorted(maps.Keys(s.files(s.store+"/sales/wanted"))))
	s.equal("its rows", s.rowsInStore("sales/old"), *versions[1].Rows)
	s.equal("whether anything is left", s.exists("sales/.carbonfs/_temporary/clone-old"), false)
}

func TestACloneAdmitsNobodyWhomTheFoldersAboveItsOriginalKeepOut(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-plain-rows")
	s.check(os.Mkdir(filepath.Join(s.store, "open"), 0o755))
	s.check(os.Chmod(filepath.Join(s.store, orders), 0o755))
	s.check(os.Chmod(filepath.Join(s.store, "sales"), 0o750))
	for name, want := range map[string]os.FileMode{"open/old": 0o700, "sales/old": 0o755} {
		s.run(0, "clone", orders, "0s", name)
		info, err := os.Stat(filepath.Join(s.store, name))
		s.check(err)
		s.equal("the mode of "+name, info.Mode().Perm(), want)
	}
}

func TestACloneIsNotTheParentOfItsOriginalsIndex(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-indexed-rows")
	s.run(0, "clone", orders, "0s", "old")
	s.contains(s.run(0, "check"), "No damage in 3 tables")
	s.run(0, "delete", "sales/old")
	s.equal("whether the index stays", s.exists("sales/orders_ix"), true)
}
