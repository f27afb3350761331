package local_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

// addRenamed puts a table into a folder that the engine has renamed to name, which must have eight letters.
func (s *site) addRenamed(folder, name string) {
	s.Helper()
	s.check(os.CopyFS(filepath.Join(s.store, folder), os.DirFS(storetest.Unpack(s.T, "20-sdk-empty-renamed")+"/store/sales/old_name")))
	schema := folder + "/Metadata/schema"
	s.write(schema, strings.ReplaceAll(s.read(filepath.Join(s.store, schema)), "new_name", name))
}

// statements returns the printed SQL that would run if it were pasted.
func statements(output string) (sql []string) {
	for _, match := range regexp.MustCompile(`(?m)^  ([A-Z].*;)$`).FindAllStringSubmatch(output, -1) {
		sql = append(sql, match[1])
	}
	return sql
}

func TestARecallIsRefusedANameThatARenamedTableHas(t *testing.T) {
	for name, lose := range map[string]func(*site){
		"deleted": func(s *site) { s.run(0, "delete", "sales/products") },
		"dropped": func(s *site) { s.remove("sales/products"); s.run(0, "reap") },
	} {
		t.Run(name, func(t *testing.T) {
			s := guardedSite(t, "01-minor")
			s.rename("sales/st2", "sales/products")
			s.run(0, "reap")
			lose(s)
			s.addRenamed("sales/successor", "products")
			s.mount("--no-reap")
			for _, args := range [][]string{{"--dry-run"}, nil, {"--as", "PRODUCTS"}} {
				s.contains(s.run(1, "recall", append(args, "sales/products")...), "is taken", "sales/successor", "--as")
			}
			s.refused("sales", "mv .trash/products@* .", syscall.EPERM)
			s.equal("the table is back", s.exists("sales/products"), false)
			s.equal("the SQL", statements(s.run(0, "recall", "sales/products", "--as", "before")),
				[]string{"REFRESH TABLE sales.before;", "DROP METACACHE ON TABLE sales.before;"})
		})
	}
}

func TestARenamedTableIsNotRecalledToANameThatIsTakenSince(t *testing.T) {
	t.Parallel()
	s := newSite(t, "20-sdk-empty-renamed", time.Minute)
	s.run(0, "delete", "sales/old_name")
	s.rename("sales/empty", "sales/new_name")
	s.unchangedBy(func() { s.contains(s.run(1, "recall", "sales/old_name"), "new_name is taken", "--as") })
	s.contains(s.run(0, "recall", "sales/old_name", "--as", "other"), "REFRESH TABLE sales.other;")
}

func TestAnIndexIsNotRecalledToANameThatARenamedTableHas(t *testing.T) {
	t.Parallel()
	s := newSite(t, "11-secondary-index", time.Minute)
	s.rename("sales/t_si", "sales/by_names")
	s.run(0, "delete", "sales/t")
	s.addRenamed("sales/successor", "by_names")
	s.equal("the SQL", statements(s.run(0, "recall", "sales/t")),
		[]string{"REFRESH TABLE sales.t;", "REFRESH TABLE sales.t_by_names;", "REGISTER INDEX TABLE t_by_names ON sales.t;"})
}

func TestNoDropIsPrintedForANameThatAnotherTableMayHave(t *testing.T) {
	for name, c := range map[string]struct {
		prepare     func(*site)
		table, says string
		want        []string
	}{
		"the table's": {table: "sales/products", says: "sales/successor", want: []string{"DROP TABLE IF EXISTS sales.t_si;"},
			prepare: func(s *site) { s.rename("sales/t", "sales/products"); s.addRenamed("sales/successor", "products") }},
		"its index's": {table: "sales/t", says: "sales/successor", want: []string{"DROP TABLE sales.t;"},
			prepare: func(s *site) { s.rename("sales/t_si", "sales/by_names"); s.addRenamed("sales/successor", "by_names") }},
		"beside a schema that cannot be read": {table: "sales/renamed", says: "sales/t cannot be read",
			prepare: func(s *site) {
				s.addRenamed("sales/renamed", "products")
				s.write("sales/t/Metadata/schema", "garbled")
			}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "11-secondary-index", time.Minute)
			c.prepare(s)
			out := s.run(0, "delete", c.table)
			s.equal("the SQL", statements(out), c.want)
			s.equal("mentions of DROP TABLE", strings.Count(out, "DROP TABLE"), len(c.want))
			s.contains(out, c.says)
		})
	}
}

func TestTheDryRunOfAVanishedTablePrintsTheSQLOfTheRealRun(t *testing.T) {
	for name, c := range map[string]struct {
		args, want []string
	}{
		"plain":   {[]string{"sales/empty"}, []string{"REFRESH TABLE sales.empty;"}},
		"renamed": {[]string{"sales/old_name"}, []string{"REFRESH TABLE sales.old_name;", "ALTER TABLE sales.old_name RENAME TO sales.new_name;"}},
		"into another database": {[]string{"sales/empty", "--as", "other/empty"},
			[]string{"REFRESH TABLE other.empty;", "DROP METACACHE ON TABLE other.empty;"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := guardedSite(t, "20-sdk-empty-renamed")
			s.check(os.Mkdir(s.store+"/other", 0o755))
			s.remove(c.args[0])
			s.run(0, "reap")
			s.equal("the SQL of the dry run", statements(s.run(0, "recall", append(c.args, "--dry-run")...)), c.want)
			s.equal("the SQL of the real run", statements(s.run(0, "recall", c.args...)), c.want)
		})
	}
}

func TestNoRefreshIsPrintedThatWouldRegisterAStaleTablestatus(t *testing.T) {
	for name, want := range map[string][]string{"tablestatus": nil, "notes": {"REFRESH TABLE sales.t;"}} {
		t.Run("with "+name, func(t *testing.T) {
			s := guardedSite(t, "15-multi-version")
			s.write("sales/t/Metadata/"+name, s.read(s.store+"/sales/t/Metadata/tablestatus_1798171691132"))
			s.run(0, "reap")
			s.remove("sales/t")
			s.run(0, "reap")
			for _, args := range [][]string{{"sales/t", "--dry-run"}, {"sales/t"}} {
				out := s.run(0, "recall", args...)
				s.equal("the SQL", statements(out), want)
				s.equal("it names the newest version", strings.Contains(out, "tablestatus_1798171698058"), want == nil)
			}
		})
	}
}

func TestAFoldersNameStaysInsideItsString(t *testing.T) {
	t.Parallel()
	for folder, location := range map[string]string{
		"a\\'; ${x}\n\\": `a\\\'; \u0024{x}\u000a\\`,
		"a%5C'%20b%5C":   `a\\\' b\\`, // The engine escapes a LOCATION to make the folder's name.
		"100%":           "100%",
	} {
		s := newSite(t, "01-minor", time.Minute)
		s.rename("sales", folder+"/sales")
		s.run(0, "policy", "guard=true")
		s.run(0, "reap")
		s.remove("*/sales")
		s.run(0, "reap")
		out := s.run(0, "recall", folder+"/sales/st2")
		s.equal("the SQL", statements(out)[0], "CREATE DATABASE IF NOT EXISTS sales LOCATION '"+s.store+"/"+location+"/sales';")
		s.contains(out, "can be read but not written")
	}
}

// addSuccessor gives sales/old_name, which the engine has renamed, a new table of that name. It returns the new table's folder.
func (s *site) addSuccessor() string {
	s.Helper()
	schema, err := carbon.ParseSchema([]byte(s.read(filepath.Join(s.store, "sales/empty", carbon.SchemaFile))))
	s.check(err)
	s.rename("sales/empty", "sales/old_name_"+schema.TableID)
	return "sales/old_name_" + schema.TableID
}

func TestANewTableThatHasARenamedOnesNameIsNeverTakenForIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, "20-sdk-empty-renamed", time.Minute)
	successor := s.addSuccessor()
	s.unchangedBy(func() { s.contains(s.run(1, "hold", "sales.old_name"), "sales/old_name or "+successor) })

	s.equal("the SQL", statements(s.run(0, "delete", "sales.new_name")), []string{"DROP TABLE sales.new_name;"})
	recalled := s.run(0, "recall", "sales.new_name", "--dry-run")
	s.contains(recalled, "sales.old_name is now another table", "--as new_name")
	s.equal("the SQL", statements(recalled), []string(nil))

	s.equal("the SQL", statements(s.run(0, "delete", successor)), []string{"DROP TABLE sales.old_name;"})
	s.unchangedBy(func() { s.contains(s.run(1, "recall", "sales.old_name"), "sales/old_name or "+successor) })
	s.contains(s.run(0, "recall", successor, "--dry-run"), "the metastore takes no table called", "--as")
	s.equal("the SQL", statements(s.run(0, "recall", successor, "--as", "old_name"))[0], "REFRESH TABLE sales.old_name;")
}

func TestAnIndexThatHasHadADeleteIsNotRegistered(t *testing.T) {
	for name, lose := range map[string]func(*site){
		"deleted": func(s *site) { s.run(0, "delete", "sales/t") },
		"dropped": func(s *site) { s.remove("sales/t"); s.remove("sales/t_si"); s.run(0, "reap") },
	} {
		t.Run(name, func(t *testing.T) {
			s := guardedSite(t, "11-secondary-index")
			const updates = "tableupdatestatus-1798171846897"
			s.write("sales/t_si/Metadata/"+updates, "[]")
			// The engine writes an index's entries in any order, so it need not be the first that names the file.
			s.set("sales/t_si", map[string]string{"deleted": "0", "dropped": "4"}[name], "updateStatusFileName", updates)
			s.run(0, "reap")
			lose(s)
			recalled := s.run(0, "recall", "sales/t")
			s.equal("the SQL", statements(recalled), []string{"REFRESH TABLE sales.t;", "REFRESH TABLE sales.t_si;"})
			s.contains(recalled, "sales.t_si is safe to drop: do that, and create the index again")
		})
	}
}
