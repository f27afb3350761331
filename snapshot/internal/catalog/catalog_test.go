package catalog_test

import (
	"os"
	"path"
	"slices"
	"testing"
	"time"

	"carbonfs/snapshot/internal/catalog"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/internal/tabletest"
	"carbonfs/snapshot/journal"
	"carbonfs/store/storetest"
)

// In 11-secondary-index, sales/t has the index sales/t_si.
const indexed = "11-secondary-index"

func TestDiscoverFindsInnerTablesAndFollowsNoLink(t *testing.T) {
	s := tabletest.Open(t, indexed)
	w := catalog.Of(s.W)
	s.Must(w.CheckAlone(s.Dir))
	s.Move("../t_si", "backup/inner")
	s.Write("../.hidden/t/Metadata/schema", "")
	s.Must(os.Symlink(s.Dir, s.Path("../link")))
	found := w.Discover(s.Root, nil)
	if !slices.Equal(found.Tables, []string{s.Dir, s.Path("backup/inner")}) || !slices.Equal(found.Links, []string{s.Path("../link")}) || found.Errors != nil {
		t.Errorf("it finds %+v", found)
	}
	if w.CheckAlone(s.Dir) == nil {
		t.Error("the table may be deleted with another in it")
	}
	s.Fail("backup")
	if found := w.Discover(s.Root, nil); len(found.Errors) != 1 || w.CheckAlone(s.Dir) == nil {
		t.Errorf("a folder that cannot be listed is taken for an empty one: %+v", found)
	}
}

func TestANameMeansAFolderInsideTheStore(t *testing.T) {
	s := tabletest.Open(t, "21-default-database")
	for name, want := range map[string]string{
		"t": "t", "default.t": "t", "nolocation.t": "nolocation.db/t", path.Join(s.Root, "t"): "t",
		"": "", "missing.t": "", "../after-clean/t": "", path.Join(s.Root, "../after-clean/t"): "", "t/.carbonfs": "",
	} {
		dir, isTable, err := catalog.Of(s.W).Resolve(name)
		if want == "" && err == nil || want != "" && (dir != path.Join(s.Root, want) || !isTable) {
			t.Errorf("%q means %q, %v; want %q", name, dir, err, want)
		}
	}
}

func TestAnIndexAndItsParentFindEachOther(t *testing.T) {
	s := tabletest.Open(t, indexed)
	w, index := catalog.Of(s.W), s.Path("../t_si")
	if !slices.Equal(w.IndexesOf(s.Dir), []string{index}) || !slices.Equal(w.Relatives(index), []string{s.Dir}) {
		t.Errorf("the table has %v, and its index %v", w.IndexesOf(s.Dir), w.Relatives(index))
	}
	s.Write("../t_si/Metadata/schema", "garbage")
	if found, err := w.FamilyOf(s.Dir, 0); err != nil || found.Unread == nil {
		t.Errorf("a schema that cannot be read raises no doubt: %+v, %v", found, err)
	}
}

func TestADeletedTableIsDueOnlyIfNothingKeepsIt(t *testing.T) {
	const home = "../" + journal.DeletedDir + "/home/"
	for story, c := range map[string]struct {
		change      func(*tabletest.Site, *journal.Manifest)
		due, flawed bool
	}{
		"its time is up":         {change: func(*tabletest.Site, *journal.Manifest) {}, due: true},
		"it was promised longer": {change: func(_ *tabletest.Site, m *journal.Manifest) { m.Deadline = m.At.Add(9 * journal.Day) }},
		"it is held":             {change: func(_ *tabletest.Site, m *journal.Manifest) { m.Hold = &journal.Hold{} }},
		"a policy gives it more": {change: func(s *tabletest.Site, _ *journal.Manifest) { s.Write("../"+journal.PolicyPath, "table-retention=30d") }},
		"a reader has it open":   {change: func(s *tabletest.Site, _ *journal.Manifest) { s.W.Reading(s.Path(home+"tables/t"), "file") }},
		"its policy is garbage":  {change: func(s *tabletest.Site, _ *journal.Manifest) { s.Write(journal.PolicyPath, "?") }, flawed: true},
		"its manifest is unread": {change: func(s *tabletest.Site, _ *journal.Manifest) { s.Fail(journal.ManifestFile) }, flawed: true},
		"it has no manifest":     {change: func(_ *tabletest.Site, m *journal.Manifest) { m.Table = "" }, flawed: true},
	} {
		t.Run(story, func(t *testing.T) {
			s := tabletest.Open(t, "08-delete-all-rows")
			m := journal.Manifest{Table: "t", At: s.Clock.Now(), Deadline: s.Clock.Now().Add(time.Hour)}
			if c.change(s, &m); m.Table != "" {
				data, err := m.Format()
				s.Must(err)
				s.Write(home+journal.ManifestFile, string(data))
			}
			s.Move(".", home+"tables/t")
			now := s.Clock.Advance(8 * journal.Day)
			all, err := catalog.Of(s.W).Deleted(path.Dir(s.Dir), table.ForChange)
			if err != nil || len(all) != 1 {
				t.Fatalf("the trash has %v, %v", all, err)
			}
			if d := all[0]; d.Due(now) != c.due || (d.Flaw != nil) != c.flawed {
				t.Errorf("due: %v, with the deadline %v and the flaw %v", d.Due(now), d.Deadline, d.Flaw)
			}
		})
	}
}

// A home that seems empty is taken for a recall that is half done, and its indexes are moved out.
func TestADeletedTableWithAMangledNameIsNotTakenForGoneIfItsListingFails(t *testing.T) {
	const home = "../" + journal.DeletedDir + "/home/"
	s := tabletest.Open(t, "08-delete-all-rows")
	data, err := (&journal.Manifest{Table: "t\ufffd", At: s.Clock.Now(), Deadline: s.Clock.Now().Add(time.Hour)}).Format()
	s.Must(err)
	s.Write(home+journal.ManifestFile, string(data))
	s.Move(".", home+"tables/t\xff")
	s.Store.FailNth(1, func(c storetest.Call) bool { return c.Op == "List" && path.Base(c.Name) == journal.TablesDir }, storetest.Fault{})
	for _, flawed := range []bool{true, false} {
		all, err := catalog.Of(s.W).Deleted(path.Dir(s.Dir), table.ForChange)
		if s.Must(err); (all[0].Flaw != nil) != flawed || (all[0].Dir == "") != flawed {
			t.Errorf("its folder is %q, and its flaw %v", all[0].Dir, all[0].Flaw)
		}
	}
}
