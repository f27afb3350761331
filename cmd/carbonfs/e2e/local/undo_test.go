package local_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/reaper"
	"carbonfs/store/storetest"
)

// In history-plain-rows, the second DELETE (4) took one row of segment 0. That was compacted, and
// the last DELETE (13) emptied the merged segment. So the row can return only as a new segment, by force.
const secondDelete, lastDelete = 4, 13

func TestHistoryCountsTheRowsOfEachStatement(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"history-partition-overwrite": "+8-0[IN US] +8-0[IN US] +0-1[IN] +3-8[US] +8-0[IN US] +3-7[US] +0-0[] +3-11[IN] +8-0[IN US]",
		"history-plain-truncate":      "+8-0[] +8-0[] +0-1[] +0-15[]",
		"history-plain-overwrite":     "+8-0[] ? ?",
	} {
		var got []string
		for _, v := range newPast(t, name).history(orders) {
			if got = append(got, "?"); v.RowsAdded != nil {
				got[len(got)-1] = strings.ReplaceAll(fmt.Sprintf("+%d-%d%v", *v.RowsAdded, *v.RowsRemoved, v.Partitions), "country=", "")
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s has %v, want %s", name, got, want)
		}
	}
}

// Each undo is judged by the statement's own counts, which the engine's count(*) has confirmed.
func TestEachStatementOfEachStoryIsUndoneOrRefused(t *testing.T) {
	t.Parallel()
	for _, name := range sampled(storetest.HistoryCases(t)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newPast(t, name)
			versions := s.history(orders)
			last := versions[len(versions)-1]
			for _, v := range versions {
				out, said, code := s.exec("", storetest.Binary(t), "undo", s.store, orders, v.Version, "--force")
				if code != 0 {
					s.contains(said, orders, v.Version+" cannot be undone", "carbonfs ")
					s.equal("the rows after a refusal", s.rowsInStore(orders), *last.Rows)
					continue
				}
				now := s.history(orders)
				undo := now[len(now)-1]
				if v.RowsRemoved != nil {
					s.equal("the rows that return with "+v.Version, *undo.RowsAdded, *v.RowsRemoved)
				}
				s.equal("the rows after "+out, s.rowsInStore(orders), *last.Rows+*undo.RowsAdded-*undo.RowsRemoved)
				s.contains(s.run(0, "check"), "No damage")
				s.restore(orders, last.Version)
			}
		})
	}
}

func TestThePlanOfAnUndoNamesItsWayItsBytesAndEveryLaterStatement(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-plain-rows")
	versions := s.history(orders)
	var steps []reaper.Step
	s.unchangedBy(func() {
		s.contains(s.run(1, "undo", orders, versions[secondDelete].Version), versions[lastDelete].Version+" removed all the other rows", "--force", "undo "+versions[lastDelete].Version+" too")
		s.decode(&steps, "undo", orders, "/mnt/t/.history/"+versions[secondDelete].Version+"/", "--force", "--dry-run")
	})
	s.contains(steps[0].Detail, "as the new segment 9")
	s.equal("the rows", []int64{*steps[0].RowsBefore, *steps[0].RowsAfter}, []int64{8, 9})
	s.equal("the later statements, which are all but the compaction", len(steps[0].Later), len(versions)-secondDelete-2)

	before := s.files(s.store, ".carbonfs")
	s.decode(&steps, "undo", orders, versions[secondDelete].Version, "--force")
	planned, written := int64(0), int64(0)
	for _, step := range steps {
		planned += step.Bytes
	}
	for name := range s.files(s.store, ".carbonfs") {
		if info, err := os.Stat(filepath.Join(s.store, name)); before[name] == "" && err == nil && !info.IsDir() {
			written += info.Size()
		}
	}
	s.equal("the bytes", planned, written)
	s.contains(s.run(0, "log", orders), "undo", versions[secondDelete].Version)
	s.contains(s.run(0, "history", orders), "DELETE (undone)")
	s.contains(s.restore(orders, versions[2].Version, "--dry-run"), "`carbonfs undo` takes back just one")
}

func TestAStatementIsUndoneOnlyOnceEvenInACopyThatLacksOurRecords(t *testing.T) {
	t.Parallel()
	for _, index := range []int{secondDelete, lastDelete} {
		s := newPast(t, "history-plain-rows")
		name := s.history(orders)[index].Version
		s.run(0, "undo", orders, name, "--force")
		rows := s.rowsInStore(orders)
		s.contains(s.run(1, "undo", orders, name, "--force"), name+" is undone already")
		s.check(os.RemoveAll(filepath.Join(s.store, orders, ".carbonfs")))
		s.unchangedBy(func() { s.contains(s.run(1, "undo", orders, name, "--force"), name+" is undone already") })
		versions := s.history(orders)
		s.equal("the last version", told(versions[len(versions)-1:]), fmt.Sprint("undo:", rows))
		s.equal("whether an earlier one is certain", slices.ContainsFunc(versions[:len(versions)-1], func(v versionRow) bool { return v.Certain }), false)
	}
}

func TestWhatAnUndoHasRetiredIsNotRecalledEvenInACopyThatLacksOurRecords(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-plain-rows")
	versions := s.history(orders)
	i := slices.IndexFunc(versions, func(v versionRow) bool { return v.Action == "update" })
	undo := []string{"undo", orders, "--force"}
	for _, v := range versions[i:] {
		undo = append(undo, v.Version)
	}
	s.run(0, undo[0], undo[1:]...)
	s.check(os.RemoveAll(filepath.Join(s.store, orders, ".carbonfs")))
	s.contains(s.run(0, "trash", orders), "retired by an undo")
	s.unchangedBy(func() { s.contains(s.run(1, "recall", orders, versions[i].Added[0]), "an undo retired it") })
}

func TestAnUndoThatLacksAFileNamesItAndChangesNothing(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ files, content, want string }{
		{"Fact/Part0/Segment_0/*.deletedelta", "", ".deletedelta is gone"},
		{"Fact/Part0/Segment_0/*.deletedelta", "{", ".deletedelta is damaged"},
		{"Fact/Part0/Segment_0/*.deletedelta", `{"blockletDetailsMap":{}}`, "tableupdatestatus says"},
		{"Fact/Part0/Segment_0/*.carbonindexmerge", "", ".carbonindexmerge is gone"},
		{"Fact/Part0/Segment_0/*.carbonindexmerge", "noise", ".carbonindexmerge is damaged"},
		{"Fact/Part0/Segment_0/*.carbondata", "", ".carbondata is gone"},
		{"Fact/Part0/Segment_0/*.carbondata", "short", "cut short"},
		{"Metadata/segments/0_*", "", ".segment is gone"},
	} {
		s := newPast(t, "history-plain-rows")
		name := s.history(orders)[secondDelete].Version
		files, err := filepath.Glob(filepath.Join(s.store, orders, c.files))
		s.check(err)
		for _, file := range files {
			if s.check(os.Remove(file)); c.content != "" {
				s.check(os.WriteFile(file, []byte(c.content), 0o644))
			}
		}
		s.unchangedBy(func() {
			refusal := s.run(1, "undo", orders, name, "--force")
			s.contains(refusal, orders, c.want, "`carbonfs ")
			if !s.history(orders)[secondDelete-1].Whole {
				s.equal("whether it offers a version that is not whole", strings.Contains(refusal, "`carbonfs restore` the version before"), false)
			}
		})
	}
}

func TestAnUndoTakesOnlyTheNameOfACertainStatement(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-plain-overwrite")
	versions := s.history(orders)
	s.unchangedBy(func() {
		s.run(2, "undo", orders)
		for _, name := range []string{"20m", "yesterday", versions[0].Version[:len("2030-06-30T09-40-00")] + "Z", strings.Replace(versions[0].Version, "load", "delete", 1)} {
			s.contains(s.run(1, "undo", orders, name), "no statement has the name "+name, "`carbonfs history`")
		}
		s.contains(s.run(1, "undo", orders, versions[2].Version), "is uncertain", "`carbonfs segments`")
	})
}

func TestMovingAVersionToTheTrashUndoesIt(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-partition-overwrite")
	s.mount()
	versions := s.history(orders)
	overwrite, load := versions[len(versions)-2], versions[len(versions)-1]
	s.refused(orders, "mv .history/"+versions[2].Version+" .trash/", syscall.EPERM)
	s.refused(orders, "mv .history/2100-01-01T00-00-00Z .trash/", syscall.ENOENT)
	s.sh(orders, "mv .history/"+overwrite.Version+" .history/"+load.Version+" .trash/")
	s.hasRowCount(orders, 14)
	s.refused(orders, "mv .history/"+load.Version+" .trash/", syscall.EPERM)
	s.contains(s.log(), "takes back "+overwrite.Version, "is undone already")
}

func TestKillDuringUndo(t *testing.T) {
	t.Parallel()
	want := 8
	if os.Getenv("CARBONFS_SOAK") != "" {
		want = 200
	}
	for round, kills := 0, 0; kills < want && !t.Failed(); round++ {
		if round == 20*want {
			t.Fatalf("only %d of %d processes lived to be killed", kills, round)
		}
		t.Run(strconv.Itoa(round), func(t *testing.T) {
			s := killSite{newPast(t, []string{"history-plain-rows", "history-partitioned-rows"}[round%2]), rand.New(rand.NewPCG(2, uint64(round)))}
			s.check(os.Rename(filepath.Join(s.store, orders), filepath.Join(s.store, killTable)))
			versions, before := s.history(killTable), s.files(s.store, ".carbonfs", "LockFiles")
			// One way for each: in place, and as a new segment.
			args := []string{killTable, versions[lastDelete].Version, versions[secondDelete].Version}
			if s.kill(40, "undo", args...) {
				kills++
			}
			rows := s.rowsInStore(killTable)
			s.contains(s.run(0, "check"), "No damage")
			s.run(0, "reap")
			s.equal("whether a change is left unfinished", strings.Contains(s.run(0, "check"), "unfinished"), false)
			if rows == 8 {
				after := s.files(s.store, ".carbonfs", "LockFiles")
				s.equal("the number of files after a pass", len(after), len(before))
				s.run(0, "undo", args...)
			}
			s.equal("the rows", s.rowsInStore(killTable), int64(8+30+1))
		})
	}
}

// One statement compacted 4 to 7 into 4.1, and that with 0.1 into 0.2. A recall of 4.1 takes back only its second half.
func TestAnUndoGoesThroughALevelThatNoVersionHad(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		recalled, unmerged string
		version            int
		rows               int64
	}{{"", "0.1 0.2", 1, 17}, {"", "0.2", 5, 17}, {"", "0.2", 9, 19}, {"4.1", "4.1", 5, 17}} {
		s := newSite(t, "02-multilevel", time.Minute)
		statement := s.history("sales/t")[c.version].Version
		if c.recalled != "" {
			s.run(0, "recall", "sales/t", c.recalled)
		}
		s.contains(s.run(0, "undo", "sales/t", statement), "by first undoing the compaction into "+c.unmerged+";")
		s.equal("the rows without "+statement, s.rowsInStore("sales/t"), c.rows)
		s.contains(s.run(0, "check"), "No damage")
	}
}
