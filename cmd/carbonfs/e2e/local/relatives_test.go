package local_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

// A table and its secondary index keep their segments together, so each needs facts from the other.
func TestWhatCannotBeReadOfARelativePermitsNoDelete(t *testing.T) {
	keep := func(s *site) { s.run(0, "policy", "keep=5") }
	hold := func(s *site) { s.run(0, "hold", "sales/t") }
	for name, c := range map[string]struct {
		protect func(*site)
		script  string
	}{
		"kept, and the index's tablestatus is cut short": {keep, "truncate -s 100 t_si/Metadata/tablestatus"},
		"kept, and the index's tablestatus is a folder":  {keep, "rm t_si/Metadata/tablestatus; mkdir t_si/Metadata/tablestatus"},
		"kept, and the index's schema is cut short":      {keep, "truncate -s 100 t_si/Metadata/schema"},
		"kept, and the parent's schema is cut short":     {keep, "truncate -s 100 t/Metadata/schema"},
		"held, and the parent's schema is cut short":     {hold, "truncate -s 100 t/Metadata/schema"},
		"held, and the parent's schema is empty":         {hold, ": >t/Metadata/schema"},
		"held, and the parent's schema is missing":       {hold, "rm t/Metadata/schema"},
		"held, and the index's schema is cut short":      {hold, "truncate -s 100 t_si/Metadata/schema"},
		"held, and the parent's tablestatus is empty":    {hold, ": >t/Metadata/tablestatus"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "11-secondary-index", 3*time.Hour)
			unmarked := s.read(filepath.Join(s.store, "sales/t_si", carbon.StatusFile))
			c.protect(s)
			// As if the engine had retired the index's segments since the last pass.
			s.write("sales/t_si/"+carbon.StatusFile, unmarked)
			s.check(os.RemoveAll(filepath.Join(s.store, "sales/t_si/.carbonfs")))
			s.sh("../store/sales", c.script)
			s.keepsData(func() { s.contains(s.run(1, "reap"), "sales/t") })
		})
	}
}

// nest moves a case's cleaned table into the folder of the live one.
func (s *site) nest(inner string) {
	s.Helper()
	s.check(os.MkdirAll(filepath.Dir(filepath.Join(s.store, inner)), 0o755))
	s.check(os.Rename(filepath.Join(s.dir, "after-clean/sales/st2"), filepath.Join(s.store, inner)))
}

func TestATableInsideAnotherIsFoundAndNotDeletedWithIt(t *testing.T) {
	for _, inner := range []string{"sales/st2/inner", "sales/st2/archive/old/inner"} {
		t.Run(inner, func(t *testing.T) {
			t.Parallel()
			s, within := newSite(t, "01-minor", 3*time.Hour), strings.TrimPrefix(inner, "sales/st2/")
			s.nest(inner)
			s.contains(s.run(0, "status"), inner)
			s.mount("--no-reap")
			s.unchangedBy(func() {
				s.contains(s.run(1, "delete", "sales/st2", "--dry-run"), "sales/st2", within)
				s.contains(s.run(1, "delete", "sales/st2"), "sales/st2", within)
				s.refused("sales", "mv st2 .trash/", syscall.EPERM)
			})
			s.run(0, "hold", inner)
			s.contains(s.run(1, "delete", "sales/st2"), within)
			s.run(0, "release", inner)

			s.run(0, "delete", inner, "4")
			s.run(0, "reap", append(atOnce, "--orphans")...)
			s.equal("the inner table's data", s.segmentsWithData(filepath.Join(s.store, inner)), "0.1")
			s.equal("the outer table's rows", s.rows(filepath.Join(s.store, "sales/st2")), int64(15))
		})
	}
}

func TestATableDeletedInsideAnotherOutlivesIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 3*time.Hour)
	s.nest("sales/st2/archive/inner")
	s.run(0, "delete", "sales/st2/archive/inner")
	s.run(0, "hold", "sales/st2/archive/inner")
	s.unchangedBy(func() { s.contains(s.run(1, "delete", "sales/st2"), "archive", "inner") })
}

// The release before this one could put a table in the trash with another inside it.
func TestADeletedTableWithAnotherInsideIsNotReaped(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 3*time.Hour)
	s.run(0, "delete", "sales/st2")
	found, err := filepath.Glob(filepath.Join(s.store, "sales/.carbonfs/deleted/*/tables/*/Metadata"))
	s.check(err)
	s.nest(strings.TrimPrefix(filepath.Dir(found[0]), s.store) + "/inner")
	s.keepsData(func() { s.contains(s.run(1, "reap", "--table-retention", "0s", "--allow-short-retention"), "inner") })
}

func TestTablesOfVersion1WithDerivedTablesAreNotChanged(t *testing.T) {
	// dataMap writes what 1.5 keeps in the store's _system folder about a data map of sales/t.
	dataMap := func(provider, parent, id string) func(*site) {
		return func(s *site) {
			if id == "its own" {
				schema, err := carbon.ParseSchema([]byte(s.read(filepath.Join(s.store, "sales/t", carbon.SchemaFile))))
				s.check(err)
				id = schema.TableID
			}
			s.write("_system/totals.dmschema", fmt.Sprintf(`{"dataMapName":"totals","providerName":%q,`+
				`"relationIdentifier":{"databaseName":"sales","tableName":"totals_table","tableId":"1"},"properties":{},`+
				`"parentTables":[{"databaseName":"sales","tableName":%q,"tableId":%q}]}`, provider, parent, id))
		}
	}
	inSchema := func(class string) func(*site) {
		return func(s *site) {
			name := "sales/t/" + carbon.SchemaFile
			s.write(name, string(storetest.WithDataMap([]byte(s.read(filepath.Join(s.store, name))), "totals", class)))
		}
	}
	for name, c := range map[string]struct {
		derive  func(*site)
		refusal string
	}{
		"a pre-aggregate":                  {inSchema("preaggregate"), "aggregate"},
		"a pre-aggregate, by its class":    {inSchema("org.apache.carbondata.core.datamap.AggregateDataMap"), "aggregate"},
		"a time series":                    {inSchema("timeseries"), "aggregate"},
		"a view":                           {dataMap("mv", "t", "its own"), "view"},
		"a view that goes by name":         {dataMap("MV", "t", ""), "view"},
		"a view of a table since renamed":  {dataMap("mv", "former", "its own"), "view"},
		"a view that cannot be read":       {func(s *site) { s.write("_system/totals.dmschema", `{"dataMapName":"tot`) }, "totals.dmschema"},
		"a view of a namesake elsewhere":   {dataMap("mv", "t", "another"), ""},
		"a view of another table":          {dataMap("mv", "other", ""), ""},
		"an index, which is no such table": {dataMap("bloomfilter", "t", "its own"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "04-deleted", time.Minute)
			c.derive(s)
			for _, args := range [][]string{{"recall", "sales/t", "1"}, {"delete", "sales/t", "2"}} {
				if c.refusal == "" {
					s.run(0, args[0], args[1:]...)
					continue
				}
				s.unchangedBy(func() { s.contains(s.run(1, args[0], args[1:]...), "sales/t", c.refusal) })
			}
		})
	}
}

// A search for tables passes over the engine's own folders. A delete must not.
func TestATableIsNotDeletedWithAnotherAmongItsData(t *testing.T) {
	for _, inner := range []string{"sales/st2/Fact/inner", "sales/st2/year=2025/inner", "sales/st2/2025", "sales/st2/.old/inner"} {
		t.Run(inner, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "01-minor", time.Minute)
			s.nest(inner)
			s.unchangedBy(func() { s.contains(s.run(1, "delete", "sales/st2"), strings.TrimPrefix(inner, "sales/st2/")) })
		})
	}
}
