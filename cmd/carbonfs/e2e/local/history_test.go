package local_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

const orders = "sales/orders"

// newPast is newSite for a case whose times all keep their order. Its last statement ran a minute ago.
func newPast(t *testing.T, name string) *site {
	t.Helper()
	s := &site{T: t, dir: storetest.Unpack(t, name)}
	s.store, s.mnt = filepath.Join(s.dir, "store"), filepath.Join(s.dir, "mnt")
	storetest.Redate(t, s.store, time.Minute)
	s.relocate(name)
	return s
}

type versionRow struct {
	Version, Action, What, Reason             string
	At                                        time.Time
	Rows                                      *int64
	Added, Retired, Partitions                []string
	RowsAdded                                 *int64 `json:"rows_added"`
	RowsRemoved                               *int64 `json:"rows_removed"`
	Current, Certain, Whole, Restorable, Held bool
	ExpiresAt                                 *time.Time `json:"expires_at"`
}

func (s *site) history(table string) (versions []versionRow) {
	s.Helper()
	s.decode(&versions, "history", table)
	return versions
}

// told gives each version's action and rows. ? stands for rows that are not known.
func told(versions []versionRow) string {
	var words []string
	for _, v := range versions {
		rows := "?"
		if v.Rows != nil {
			rows = fmt.Sprint(*v.Rows)
		}
		words = append(words, v.Action+":"+rows)
	}
	return strings.Join(words, " ")
}

func (s *site) restore(table, version string, flags ...string) string {
	s.Helper()
	return s.run(0, "restore", append(flags, table, version)...)
}

func (s *site) rowsInStore(table string) int64 { return s.rows(filepath.Join(s.store, table)) }

// withoutRecords leaves out the versions that any pass records, and their lock.
func withoutRecords(files map[string]string) map[string]string {
	for name := range files {
		if own, isRecord := strings.CutSuffix(name, ".carbonfs/history"); isRecord {
			delete(files, name)
			delete(files, own+".carbonfs/lock")
		}
	}
	return files
}

// onlyRecordedBy is unchangedBy for a pass that may be the first to see a table.
func (s *site) onlyRecordedBy(do func()) {
	s.Helper()
	before := withoutRecords(s.files(s.store, "LockFiles"))
	do()
	s.equal("the store", withoutRecords(s.files(s.store, "LockFiles")), before)
}

func (s *site) onlyTable() string {
	tables, err := os.ReadDir(filepath.Join(s.store, "default"))
	s.check(err)
	return "default/" + tables[len(tables)-1].Name() // A failed INSERT leaves a .staging folder.
}

func TestEveryVersionHasTheEnginesCountAndIsReadAndRestoredWithIt(t *testing.T) {
	t.Parallel()
	for _, name := range sampled(storetest.HistoryCases(t)) {
		if testing.Short() && !strings.HasPrefix(name, "history-partition-") {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newPast(t, name)
			var counts []int64
			for _, step := range storetest.Statements(t, s.dir) {
				counts = append(counts, step.Count)
			}
			var versions []versionRow
			s.unchangedBy(func() { versions = s.history(orders) })
			for _, v := range versions {
				if v.Rows != nil {
					s.equal("whether the engine counted the rows of "+v.Version+" next", slices.Contains(counts, *v.Rows), true)
					counts = counts[slices.Index(counts, *v.Rows):]
				}
			}
			s.mount("--read-only")
			last := versions[len(versions)-1]
			for _, v := range slices.Backward(versions) {
				if !v.Restorable || name == "history-indexed-late" && v.Action == "load" && !v.Current {
					s.unchangedBy(func() { s.run(1, "restore", orders, v.Version) })
					continue
				}
				s.restore(orders, v.Version)
				s.equal("the rows after restoring "+v.Version, s.rowsInStore(orders), *v.Rows)
				s.equal("the rows of the newest version, from its parked files", s.rows(filepath.Join(s.mnt, orders, ".history", last.Version, "orders")), *last.Rows)
			}
			s.restore(orders, last.Version)
			s.equal("the rows after undoing all that", s.rowsInStore(orders), *last.Rows)
			s.equal("the first versions", told(s.history(orders)[:len(versions)]), told(versions))
			s.run(0, "reap", atOnce...)
			s.run(0, "reap", atOnce...)
			s.equal("the rows after a reap", s.rowsInStore(orders), *last.Rows)
			s.equal("whether a parked file is left", s.exists(orders+"/.carbonfs/parked/*/*"), false)
			s.contains(s.run(0, "check"), "No damage")
		})
	}
}

func TestOpenLooKengsStoresHaveTheRightHistory(t *testing.T) {
	t.Parallel()
	const threeLoads, fourLoads = "load:3 load:6 load:9 ", "load:3 load:6 load:9 load:12 "
	for name, want := range map[string]string{
		"olk-01-minor":                             fourLoads + "load:15 compact:15",
		"olk-02-full":                              threeLoads + "compact:9",
		"olk-04-delete-then-vacuum":                fourLoads + "delete:11 delete:10 compact:10",
		"olk-05-update-then-vacuum":                fourLoads + "update:12 update:12 compact:12",
		"olk-07-delete-whole-segment":              threeLoads + "delete:6",
		"olk-08-updates":                           threeLoads + "update:9 update:9 update:9 delete:8 delete:7",
		"olk-09-overwrite":                         "load:? load:? overwrite:1",
		"olk-10-ctas":                              "load:2",
		"olk-11-empty-and-failed-insert":           "load:3 load:6",
		"olk-13-delete-retires-live-rows":          "load:3 load:6 update:6 delete:3",
		"olk-14-killed-update-wipes-segment-files": "load:? load:? load:? load:? load:? compact:? delete:? change:?",
		"olk-15-auto-cleaned":                      "load:? load:? load:? load:? load:? compact:15 load:18",
		"olk-16-vacuum-loses-rows":                 fourLoads + "compact:12 load:15 update:15 compact:3",
	} {
		s := newPast(t, name)
		s.equal(name, told(s.history(s.onlyTable())), want)
	}
}

func TestRowsThatOpenLooKengLostAreRestored(t *testing.T) {
	t.Parallel()
	for name, rows := range map[string]int64{"olk-13-delete-retires-live-rows": 6, "olk-16-vacuum-loses-rows": 15} {
		s := newPast(t, name)
		table := s.onlyTable()
		versions := s.history(table)
		s.contains(s.restore(table, versions[len(versions)-2].Version), fmt.Sprintf("3 rows before, and %d after", rows))
		s.run(0, "reap", atOnce...)
		s.run(0, "reap", atOnce...)
		s.equal("the rows of "+name, s.rowsInStore(table), rows)
		s.contains(s.run(0, "check"), "No damage")
	}
}

// openLooKeng builds a segment's next .segment file by listing its folder.
func TestARestoreParksWhatAnUpdateAddedToASegment(t *testing.T) {
	t.Parallel()
	s := newPast(t, "olk-08-updates")
	versions, folders := s.history("default/t"), filepath.Join(s.store, "default/t/Fact")
	before := s.files(folders)
	s.restore("default/t", versions[2].Version)
	s.equal("the files of three loads", len(s.files(folders)), 6)
	s.equal("whether a tableupdatestatus is left", s.exists("default/t/Metadata/tableupdatestatus*"), false)
	s.restore("default/t", versions[len(versions)-1].Version)
	s.equal("the files after undoing that", s.files(folders), before)
}

func TestHistoryAndSegmentsAsText(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-partition-overwrite")
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	s.contains(words(s.run(0, "history", orders)), "VERSION WHAT ADDED REMOVED ROWS CHANGE PARTITIONS LEFT", "@load loaded 0 8 0 8 +8 country=IN country=US 58m", "@delete DELETE 0 1 15 -1 country=IN 58m",
		"@compact compacted 0 1 3 4 into 0.1 0 0 14 0 - 59m", "@overwrite overwritten by 5 3 11 6 -8 country=IN no deadline", "@load loaded 6 8 0 14 +8 country=IN country=US current")
	s.run(0, "hold", orders)
	s.contains(words(s.run(0, "history", orders)), "@load loaded 0 8 0 8 +8 country=IN country=US held")
	s.contains(words(s.run(0, "segments", orders)), "SEGMENT STATUS ROWS SIZE LOADED RETIRED REPLACED BY PARTITIONS", " 4 Compacted 3 ")
	var segments []struct {
		Segment, Status string
		Rows            int64
		Partitions      []string
		RetiredAt       *time.Time `json:"retired_at"`
		ReplacedBy      []string   `json:"replaced_by"`
	}
	s.decode(&segments, "segments", orders)
	var got []string
	for _, row := range segments {
		got = append(got, fmt.Sprint(row.Segment, " ", row.Status, " ", row.Rows, row.Partitions, row.RetiredAt != nil, row.ReplacedBy))
	}
	s.equal("the segments", got, []string{
		"0 Marked for Delete 3 [country=IN] true [0.1]", "0.1 Success 3 [country=US] false []", "1 Marked for Delete 4 [country=IN] true [0.1]",
		"2 Marked for Delete 3 [country=US] true [4]", "3 Marked for Delete 4 [country=IN] true [0.1]", "4 Compacted 3 [country=US] true [0.1]",
		"5 Success 3 [country=IN] false []", "6 Success 8 [country=IN country=US] false []",
	})
}

func TestAVersionIsNamedAsPeopleTypeItAndADryRunPrintsThePlan(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-plain-rows")
	versions := s.history(orders)
	v := versions[5] // The next statement began 400 ms later.
	at := v.At.Add(time.Millisecond)
	var plan string
	s.unchangedBy(func() {
		for _, name := range []string{
			v.Version, ".history/" + v.Version + "/", at.Format("2006-01-02T15-04-05.000Z"), at.Format(time.RFC3339Nano),
			at.In(time.FixedZone("", 19800)).Format("2006-01-02 15:04:05.000 -07:00"),
		} {
			plan = s.restore(orders, name, "--dry-run")
			s.contains(plan, "to "+v.Version+"; undoes "+versions[6].Version, "and 4 more", "8 rows before, and 22 after")
		}
		s.contains(s.restore(orders, "30s", "--dry-run"), "Nothing to do")
		s.contains(s.run(1, "restore", orders, "20m"), "sales/orders: ", "before its first known version, "+versions[0].Version)
		s.contains(s.run(1, "restore", orders, "yesterday"), "has no version yesterday", "carbonfs history")
		s.contains(s.run(1, "restore", orders, "0"), "has no version 0")
		s.contains(s.run(2, "restore", orders, "2999-01-01"), "in the future")
		s.contains(s.run(2, "restore", orders, "6M"), "ambiguous")
	})
	audit := filepath.Join(s.dir, "audit")
	s.equal("the real run", s.restore(orders, v.Version, "--audit-log", audit)+"Dry run: nothing was changed.\n", plan)
	s.contains(s.read(audit), `"restore"`, v.Version)
	s.contains(s.run(0, "log", orders), "restore", v.Version)
	s.contains(s.run(0, "history", orders), "@restore", "restored ")
}

func TestARefusedRestoreSaysWhyAndChangesNothing(t *testing.T) {
	t.Parallel()
	refuses := func(s *site, table string, version int, why ...string) {
		s.Helper()
		name := s.history(table)[version].Version
		s.unchangedBy(func() { s.contains(s.run(1, "restore", table, name), why...) })
	}
	refuses(newPast(t, "history-plain-overwrite"), orders, 1, "is uncertain", "leaves no time", "carbonfs segments", "recall --replace")
	refuses(newPast(t, "history-partition-drop"), orders, 1, "is incomplete", "country=IN/")
	refuses(newPast(t, "history-indexed-late"), orders, 1, "orders_ix was built after rows were deleted from segment 0", "drop the index")
	refuses(newPast(t, "history-indexed-rows"), "sales/orders_ix", 1, "it is an index table")

	s := newPast(t, "history-indexed-rows")
	s.check(os.RemoveAll(filepath.Join(s.store, "sales/orders_ix/Fact/Part0/Segment_2")))
	refuses(s, orders, 2, "in the secondary index sales/orders_ix, segment 2 is incomplete")
	s.contains(s.history(orders)[2].Reason, "in the secondary index")

	s = newPast(t, "history-plain-rows")
	data, err := filepath.Glob(filepath.Join(s.store, orders, "Fact/Part0/Segment_7/*.carbondata"))
	s.check(err)
	s.check(os.Truncate(data[0], 100))
	refuses(s, orders, 12, "is incomplete", "cut short")
	s.write(orders+"/Metadata/"+carbon.UpdateFileName(time.Now().UnixMilli()), "[]")
	refuses(s, orders, 2, "has written", "and not committed it")

	s = newPast(t, "history-plain-rows")
	s.holdLock(orders, "update.lock")
	name := s.history(orders)[2].Version
	s.mount("--no-reap")
	s.refused(orders, "mv .history/"+name+" .", syscall.EBUSY)
	s.equal("the rows", s.rowsInStore(orders), int64(8))
}

func TestADamagedRecordStopsOnlyRestores(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-plain-merges")
	s.run(0, "reap")
	versions, name := s.history(orders), orders+"/.carbonfs/history"
	record := s.read(filepath.Join(s.store, name))

	s.write(name, record[:len(record)-20])
	s.equal("with a torn tail", told(s.history(orders)), told(versions))
	s.run(0, "reap")
	s.equal("the record after a pass", s.read(filepath.Join(s.store, name)), record)

	s.write(name, strings.Replace(record, `"load"`, `"lead"`, 1))
	s.unchangedBy(func() {
		s.contains(s.run(1, "restore", orders, versions[0].Version), ".carbonfs/history cannot be used", "line 2", "move it out of the table")
	})
	s.contains(s.run(1, "history", orders), versions[0].Version, "line 2")
	s.contains(s.run(1, "check"), ".carbonfs/history")
	s.mount("--no-reap")
	s.equal("the rows of a version", s.rows(filepath.Join(s.mnt, orders, ".history", versions[1].Version, "orders")), int64(16))
	s.run(0, "recall", orders, "7")
	s.equal("the rows after a recall", s.rows(filepath.Join(s.mnt, orders)), int64(65))
	s.check(os.Remove(filepath.Join(s.store, name)))
	s.restore(orders, versions[1].Version)
}

func TestRecordsGoWithTheFilesOfTheirVersions(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-plain-rows")
	versions := s.history(orders)
	s.run(0, "reap")
	s.run(0, "reap", atOnce...)
	s.equal("the history", told(s.history(orders)), "delete:0 load:8")
	s.equal("the lines of the record", strings.Count(s.read(filepath.Join(s.store, orders, ".carbonfs/history")), "\n"), 3)
	s.contains(s.run(1, "restore", orders, versions[3].Version), "has no version")
	s.unchangedBy(func() { s.run(0, "reap", atOnce...) })
}

func TestAMountRecordsWhatInferenceCouldNotTell(t *testing.T) {
	t.Parallel()
	s := &site{dir: storetest.Unpack(t, "history-plain-overwrite"), T: t}
	s.store, s.mnt = filepath.Join(s.dir, "store"), filepath.Join(s.dir, "mnt")
	storetest.Redate(t, s.dir, time.Minute)
	// The files of loads that are yet to come would look like those of a lost tablestatus.
	segments, hidden := filepath.Join(s.store, orders, carbon.SegmentsDir), s.files(filepath.Join(s.store, orders, carbon.SegmentsDir))
	s.check(os.RemoveAll(segments))
	for step := 1; step <= 3; step++ {
		s.commit(orders, func([]map[string]string) []map[string]string {
			return s.entries(fmt.Sprintf("%s/steps/%d.tablestatus", s.dir, step))
		})
		for name, text := range hidden {
			if strings.HasPrefix(name, fmt.Sprint(step-1, "_")) {
				s.write(orders+"/"+carbon.SegmentsDir+"/"+name, text)
			}
		}
		if step == 1 {
			s.mount()
		}
		s.eventually("the version is recorded", func() bool {
			record, _ := os.ReadFile(filepath.Join(s.store, orders, ".carbonfs/history")) // It is not there at first.
			return strings.Count(string(record), "\n") == step+1
		})
	}
	s.equal("the history", told(s.history(orders)), "load:8 overwrite:8 overwrite:8")
	s.sh(orders, "mv .history/"+s.history(orders)[1].Version+" .")
	s.equal("the live segments", s.live(orders), "1")
}

func TestHistoryInTheMount(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-partitioned-whole")
	versions := s.history(orders)
	var shown []string
	for _, v := range versions {
		if v.Certain {
			shown = append(shown, v.Version)
		}
	}
	s.mount("--no-reap")
	s.equal("whether .history is listed", strings.Contains(s.sh(orders, "ls -a"), ".history"), false)
	s.equal("the versions", s.sh(orders, "ls .history"), strings.Join(shown, " "))
	s.refused(orders, "ls .history/"+versions[6].Version, syscall.ENOENT)
	s.refused(orders, "ls .history/2001-01-01T00-00-00Z", syscall.ENOENT)
	v := ".history/" + versions[3].Version
	s.equal("a version's folders", s.sh(orders, "ls "+v+" && ls "+v+"/orders"), "orders LockFiles Metadata country=IN country=US")
	s.equal("its .segment files", s.sh(orders, "ls "+v+"/orders/Metadata/segments | cut -d_ -f1"), "0 2")
	byTime := filepath.Join(s.mnt, orders, ".history", versions[2].At.Add(time.Millisecond).Format("2006-01-02T15-04-05.000Z"), "orders")
	s.equal("the rows at a time", s.rows(byTime), int64(24))

	ids := map[string]bool{}
	for _, table := range []string{byTime, filepath.Join(s.mnt, orders, v, "orders"), filepath.Join(s.mnt, orders)} {
		schema, err := carbon.ParseSchema([]byte(s.read(filepath.Join(table, carbon.SchemaFile))))
		s.check(err)
		ids[schema.TableID] = true
	}
	s.equal("the number of table ids", len(ids), 3)
	s.sh(orders, "cp -r "+v+"/orders ../../../copy")
	s.equal("the rows of a copy", s.rows(filepath.Join(s.dir, "copy")), int64(16))
	s.unchangedBy(func() {
		s.refused(orders, "rm "+v+"/orders/Metadata/tablestatus", syscall.EROFS)
		s.refused(orders, "echo x >> "+v+"/orders/Metadata/tablestatus", syscall.EROFS)
		s.refused(orders, "mv "+v+" Metadata/", syscall.EPERM)
		s.refused(orders, "mv "+v+"/orders .", syscall.EROFS)
	})

	s.sh(orders, "mv .history/*@compact .")
	s.equal("the rows after the mv", s.rows(filepath.Join(s.mnt, orders)), int64(16))
	s.contains(s.sh(orders, "ls .history | tail -1"), "@restore")
}

func TestAFileThatIsOpenInAVersionDelaysTheReap(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-plain-truncate")
	s.run(0, "policy", orders, "paused=true")
	s.mount(append(atOnce, "--startup-delay", "0s", "--sweep", "1s")...)
	names, err := filepath.Glob(filepath.Join(s.mnt, orders, ".history/*@delete/orders/Fact/Part0/Segment_1/*.carbondata"))
	s.check(err)
	file, err := os.Open(names[0])
	s.check(err)
	s.run(0, "policy", orders, "paused=false")
	s.eventually("segment 0 is reaped", func() bool { return !s.exists(orders + "/Fact/Part0/Segment_0") })
	s.equal("whether segment 1 is there", s.exists(orders+"/Fact/Part0/Segment_1/*.carbondata"), true)
	s.check(file.Close())
	s.eventually("segment 1 is reaped", func() bool { return !s.exists(orders + "/Fact/Part0/Segment_1") })
}

func TestLocksThroughTheMountNeverReachTheStore(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-plain-truncate")
	s.mount("--read-only")
	before := s.files(s.store)
	for _, table := range []string{orders, orders + "/.history/" + s.history(orders)[0].Version + "/orders"} {
		for _, name := range []string{"meta.lock", "droptable.lock"} {
			lock, err := os.OpenFile(filepath.Join(s.mnt, table, "LockFiles", name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
			s.check(err)
			s.check(syscall.FcntlFlock(lock.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}))
			_, err = lock.WriteString("x")
			s.equal("a write", fmt.Sprint(err), "write "+lock.Name()+": read-only file system")
			s.equal("another's flock", s.sh(table, "exec 8>LockFiles/"+name+"; flock -n 8; flock -n LockFiles/"+name+" true || echo held"), "held")
			t.Cleanup(func() { s.check(lock.Close()) })
		}
		s.refused(table, "touch LockFiles/notes.txt", syscall.EROFS)
	}
	s.equal("the store", s.files(s.store), before)
	s.restore(orders, s.history(orders)[0].Version) // It takes the store's meta.lock.
}

func TestALostTablestatusIsRestored(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(s *site, status string){
		"removed": func(s *site, status string) { s.check(os.Remove(status)) },
		"emptied": func(s *site, status string) { s.check(os.Truncate(status, 0)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newPast(t, "history-plain-merges")
			status := filepath.Join(s.store, orders, carbon.StatusFile)
			s.run(0, "reap")
			versions := s.history(orders)
			newest := versions[len(versions)-1].Version
			lose(s, status)
			s.equal("the history", told(s.history(orders)), told(versions))
			s.contains(s.run(1, "check"), "carbonfs restore")

			s.write(orders+"/Metadata/tablestatus.write", "[]")
			s.unchangedBy(func() { s.contains(s.run(1, "restore", orders, newest), "tablestatus.write") })
			s.check(os.Remove(status + ".write"))

			s.mount("--no-reap")
			s.equal("the rows of the newest version", s.rows(filepath.Join(s.mnt, orders, ".history", newest, "orders")), int64(65))
			s.sh(orders, "mv .history/"+newest+" .")
			s.equal("the rows", s.rows(filepath.Join(s.mnt, orders)), int64(65))
			s.contains(s.run(0, "check"), "No damage")
			s.contains(s.run(1, "recall", orders, "0"), "a restore retired it")
			s.restore(orders, versions[2].Version)
			s.equal("the rows of an earlier version", s.rowsInStore(orders), int64(15))
		})
	}
	s := newPast(t, "history-plain-merges")
	s.check(os.Remove(filepath.Join(s.store, orders, carbon.StatusFile)))
	s.contains(s.run(1, "history", orders), "tablestatus is missing")
}

// The loads after the loss have the ids, and the folders, of segments that were live or retired before it.
func TestATableThatAnEngineStartedAgainIsRestored(t *testing.T) {
	t.Parallel()
	s := &site{T: t, dir: storetest.Unpack(t, "history-plain-whole")}
	s.store = filepath.Join(s.dir, "store")
	s.run(0, "reap", "--retention", "36500d")
	versions := s.history(orders)
	lost := versions[len(versions)-1]
	later := filepath.Join(storetest.Unpack(t, "history-plain-overwrite"), "store", orders)
	for _, part := range []string{"Fact", carbon.SegmentsDir, carbon.StatusFile} {
		rig.Output(t, "cp", "-aT", filepath.Join(later, part), filepath.Join(s.store, orders, part))
	}
	s.restore(orders, lost.Version)
	s.equal("the rows from before the loss", s.rowsInStore(orders), *lost.Rows)
	s.contains(s.run(0, "check"), "No damage")
	versions = s.history(orders)
	s.restore(orders, versions[len(versions)-2].Version)
	s.equal("the rows loaded after it", s.rowsInStore(orders), int64(8))
}

func TestPlansSayHowManyRowsThereAreAndWhatMayBeWrong(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-plain-overwrite")
	plan := s.run(0, "recall", orders, "0", "1", "--replace", "2", "--dry-run")
	s.contains(plan, "8 rows before, and 16 after", "cannot tell that 0 1 were ever live together")
	s.equal("whether one segment is warned of", strings.Contains(s.run(0, "recall", orders, "1", "--replace", "2", "--dry-run"), "cannot tell"), false)
	var steps []struct {
		Before int64 `json:"rows_before"`
		After  int64 `json:"rows_after"`
	}
	s.check(json.Unmarshal([]byte(s.run(0, "delete", orders, "2", "--json")), &steps))
	s.equal("the rows in JSON", fmt.Sprint(steps), "[{8 0}]")

	s = newPast(t, "history-partition-nightly")
	plan = s.run(0, "recall", orders, "0", "--replace", "5", "--dry-run")
	s.contains(plan, "5 also has country=IN, which no returning segment has")
	s.equal("whether a live partition is repaired", strings.Contains(plan, "MSCK"), false)
	s.run(0, "delete", orders, "4")
	s.contains(s.run(0, "recall", orders, "4"), "country=FR", "MSCK REPAIR TABLE sales.orders;")

	s = newPast(t, "history-plain-rows")
	s.contains(s.run(1, "recall", orders, "0.1"), "emptied it", "`carbonfs restore`", s.history(orders)[12].Version)
}

func TestARecallLeavesATraceThatKeepsACopyFromGuessing(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-plain-merges")
	s.run(0, "delete", orders, "11")
	s.run(0, "delete", orders, "7.1")
	s.run(0, "recall", orders, "11")
	s.equal("as recorded", told(s.history(orders)[10:]), "compact:65 delete-segment:57 delete-segment:25 recall:33")
	s.check(os.RemoveAll(filepath.Join(s.store, orders, ".carbonfs")))
	s.equal("as inferred", told(s.history(orders)[10:]), "compact:65 delete-segment:? recall:33")
}

func TestTheDemoUndoesItsDelete(t *testing.T) {
	t.Parallel()
	rig.NeedFUSE(t)
	s := &site{T: t, dir: t.TempDir()}
	s.store, s.mnt = filepath.Join(s.dir, "demo/store"), filepath.Join(s.dir, "demo/mnt")
	out, errs, _ := s.exec("", storetest.Binary(t), "demo", "--background", filepath.Join(s.dir, "demo"))
	s.stopAtEnd(out+errs, s.mnt)
	s.contains(out+errs, "mv .history/*@delete .trash/", "mv .history/*@compact .")
	s.equal("the history", told(s.history("sales/customers")), "load:1200 load:2000 compact:2000 delete:500 load:800 update:800")
	s.contains(s.typed(0, "sales/customers", "mv .history/*@delete .trash/ && carbonfs history . | tail -1"), "@undo", "2,300", "+1,500", "current")
	s.equal("the rows", s.rows(filepath.Join(s.mnt, "sales/customers")), int64(2300))
	s.contains(s.typed(0, "sales/customers", "mv .history/*@compact . && carbonfs history . | tail -1"), "@restore", "2,000", "-300", "current")
	s.equal("the rows", s.rows(filepath.Join(s.mnt, "sales/customers")), int64(2000))
}

// The first release refuses to change a table whose journal has a version above 1.
func TestOnlyWhatARestoreHasLeftKeepsTheFirstReleaseOut(t *testing.T) {
	t.Parallel()
	s := newPast(t, "history-indexed-late")
	header := func() string {
		line, _, _ := strings.Cut(s.read(filepath.Join(s.store, orders, ".carbonfs/journal")), "\n")
		return line
	}
	s.restore(orders, s.history(orders)[2].Version)
	s.equal("after undoing a load", header(), `{"carbonfs-journal":1}`)
	s.run(0, "recall", orders, "2")

	s = newPast(t, "history-plain-rows")
	s.restore(orders, s.history(orders)[4].Version)
	s.equal("after undoing an UPDATE", header(), `{"carbonfs-journal":2}`)
	s.run(0, "reap", atOnce...)
	s.equal("once that is reaped", header(), `{"carbonfs-journal":1}`)
}

func TestAVersionGivesNobodyMoreThanTheTableDoes(t *testing.T) {
	t.Parallel()
	s := accessMount(t, "01-minor", "chmod o= sales/st2/Fact/Part0/Segment_1")
	first, second := "st2/.history/"+s.history("sales/st2")[0].Version, "st2/.history/"+s.history("sales/st2")[1].Version
	s.may(accessStranger, "cat "+first+"/st2/Fact/Part0/Segment_0/* >/dev/null; flock "+first+"/st2/LockFiles/meta.lock true")
	s.may(accessMember, "cat "+second+"/st2/Fact/Part0/Segment_1/* >/dev/null")
	name := filepath.Base(s.may(accessMember, "ls "+second+"/st2/Fact/Part0/Segment_1/*.carbonindexmerge | tr -d '\\n'"))
	s.mayNot(accessStranger, "cat "+second+"/st2/Fact/Part0/Segment_1/"+name, "mv "+first+" st2/")
	s.may(accessMember, "mv "+second+" st2/")
	s.equal("the live segments", s.live("sales/st2"), "0 1")
}
