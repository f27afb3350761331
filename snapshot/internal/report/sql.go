package report

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"

	"carbonfs/snapshot/internal/catalog"
	"carbonfs/snapshot/internal/rules"
)

// SQL writes the statements that bring the metastore up to date. They are safe
// to paste: where one could reach another table, or register wrong rows, a comment takes its place.
type SQL struct {
	W     catalog.Catalog
	names catalog.Names
}

// NewSQL returns the SQL for one command.
func NewSQL(w catalog.Catalog) SQL { return SQL{w, catalog.NewNames(w)} }

// Recalled tells of a table that the command has just put at dir.
func (q SQL) Recalled(dir string) { q.names.Add(dir) }

// Drop unregisters a deleted table and then its indexes, which the engine cannot find once the table's folder has gone.
func (q SQL) Drop(family []string) (sql []string) {
	verb := "DROP TABLE "
	for _, dir := range family {
		name := q.W.TrueName(dir)
		table := q.table(dir, name)
		switch other, err := q.names.Namesake(dir, name); {
		case other != "":
			sql = append(sql, comment("Do not drop %s: the table in the folder %s has that name too.", table, q.W.Name(other)))
		case err != nil:
			sql = append(sql, comment("%s may be another table, since %v. Drop it only if DESCRIBE FORMATTED gives the Location %s.", table, err, q.W.Store.URL(dir)))
		default:
			sql = append(sql, verb+table+";")
		}
		verb = "DROP TABLE IF EXISTS "
	}
	return sql
}

// NameAfter returns the name in SQL that a table has once it is recalled to target.
// A renamed table keeps its name only in a folder that is called as its own was.
func (q SQL) NameAfter(d *catalog.DeletedTable, target string) string {
	if path.Base(target) == d.Manifest.Table {
		return q.W.DeletedTrueName(d)
	}
	return path.Base(target)
}

// CheckFree refuses a name in SQL for the table in dir if a table beside it has that name.
// A schema that cannot be read stops no recall. Refresh warns of it.
func (q SQL) CheckFree(dir, name string) error {
	if other, _ := q.names.Namesake(dir, name); other != "" {
		return rules.Refuse("the name %s is taken by the table in the folder %s; choose another, with `carbonfs recall --as NAME` or as mv's target",
			q.table(dir, name), q.W.Name(other))
	}
	return nil
}

// Refresh registers a table that was in origin and is recalled to target. REFRESH TABLE finds a table by its folder's name.
func (q SQL) Refresh(d *catalog.DeletedTable, origin, target string) []string {
	folder, name := path.Base(target), q.NameAfter(d, target)
	first, table := q.table(target, folder), q.table(target, name)
	other, unknown := q.names.Namesake(target, folder)
	if other != "" {
		return []string{comment("%s is now another table. If %s was dropped, delete the folder again, and recall it with --as %s.", first, table, name)}
	}
	if name != folder && !metastoreName.MatchString(folder) {
		return []string{comment("REFRESH TABLE goes by the folder's name, and the metastore takes no table called %s. Delete the folder again, and recall it with --as.", folder)}
	}
	sql := []string{"REFRESH TABLE " + first + ";"}
	if name != folder {
		sql = append(sql, "ALTER TABLE "+first+" RENAME TO "+table+";")
	}
	var remarks []string
	for i, index := range d.Manifest.Indexes {
		as := cmp.Or(index.As, index.Name)
		if sql = append(sql, "REFRESH TABLE "+q.table(target, as)+";"); q.W.HasDeletions(d, i) {
			remarks = append(remarks, comment("The engine registers no index that has had a DELETE or an UPDATE. So the table has no such index now. Unlike the table itself, %s is safe to drop: do that, and create the index again.", q.table(target, as)))
		} else {
			sql = append(sql, "REGISTER INDEX TABLE "+identifier(as)+" ON "+table+";")
		}
	}
	if target != origin {
		// Engines cache a table's paths by its id, which a new name does not change.
		sql = append(sql, "DROP METACACHE ON TABLE "+table+";")
	}
	var warnings []string
	if unknown != nil {
		warnings = append(warnings, comment("Another table may have one of these names, since %v. Check with SHOW TABLES first.", unknown))
	}
	if newest, err := q.W.ShadowedStatus(d); newest != "" || err != nil {
		warnings = append(warnings, comment("REFRESH TABLE would read Metadata/tablestatus, and not %s. If the engine keeps several versions of that file, the plain one is stale: move it out of the table first.",
			cmp.Or(newest, "any tablestatus_<time>")))
	}
	if len(warnings) > 0 {
		sql = append(warnings, comment("Then run: %s", strings.Join(sql, " ")))
	}
	if escapedInURL.MatchString(target) || folder != strings.ToLower(folder) {
		sql = slices.Insert(sql, 0, comment("This table's name has capitals, or its path has a character that a URL escapes. "+
			"REFRESH TABLE then fails, or registers a table that can be read but not written. To avoid that, move the folder first."))
	}
	return append(sql, remarks...)
}

// Register makes a new table known, whose name is that of its folder.
func (q SQL) Register(dir string) string {
	return "REFRESH TABLE " + q.table(dir, path.Base(dir)) + ";"
}

// CheckNew refuses a place for a new table that engines could not register, or whose name a table beside it has.
func (q SQL) CheckNew(dir string) error {
	name := path.Base(dir)
	if !metastoreName.MatchString(name) || escapedInURL.MatchString(dir) {
		return rules.Refuse("engines could not register a table in %s; choose a name of letters, digits and _, in a folder whose path has no character that a URL escapes", q.W.Name(dir))
	}
	if other, _ := q.names.Namesake(dir, name); other != "" {
		return rules.Refuse("the name %s is taken by the table in the folder %s; choose another", q.table(dir, name), q.W.Name(other))
	}
	return nil
}

var metastoreName = regexp.MustCompile(`^\w+$`)

// location returns the LOCATION that gives a database this folder. If none does, it returns the folder.
// CarbonData escapes a location as in a URL, and takes the result for the folder.
func (q SQL) location(folder string) string {
	plain, err := url.PathUnescape(folder)
	if err != nil || escapedInURL.ReplaceAllStringFunc(plain, url.PathEscape) != folder {
		return q.W.Store.URL(folder)
	}
	return q.W.Store.URL(plain)
}

var escapedInURL = regexp.MustCompile("[\\pZ\\p{Cc}\"#%<>?[\\\\\\]^`{|}]")

// CreateDatabase registers a database whose folder has come back.
func (q SQL) CreateDatabase(folder string) string {
	return fmt.Sprintf("CREATE DATABASE IF NOT EXISTS %s LOCATION %s;", identifier(q.names.DatabaseName(folder)), literal(q.location(folder)))
}

// Repair registers a table's partitions.
func (q SQL) Repair(dir string) string {
	return "MSCK REPAIR TABLE " + q.table(dir, q.W.TrueName(dir)) + ";"
}

// Realter has the metastore take a table's columns from its schema file, which the engine does only as it changes them.
func (q SQL) Realter(dir string, at int64) []string {
	table, column := q.table(dir, q.W.TrueName(dir)), fmt.Sprint("carbonfs_", at)
	return []string{"ALTER TABLE " + table + " ADD COLUMNS (" + column + " INT);", "ALTER TABLE " + table + " DROP COLUMNS (" + column + ");"}
}

// table qualifies a name with the database of the table in dir.
func (q SQL) table(dir, name string) string {
	return identifier(q.names.DatabaseName(path.Dir(dir))) + "." + identifier(name)
}

func comment(format string, args ...any) string { return "-- " + Plain(fmt.Sprintf(format, args...)) }

var bareIdentifier = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func identifier(name string) string {
	if bareIdentifier.MatchString(name) {
		return name
	}
	return "`" + strings.ReplaceAll(Plain(name), "`", "``") + "`"
}

// literal quotes text as a string of Spark's, which replaces ${name} even there.
func literal(text string) string {
	var out []byte
	for _, r := range text {
		switch {
		case r == '\\' || r == '\'':
			out = append(out, '\\', byte(r))
		case r == '$' || !unicode.IsGraphic(r):
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		default:
			out = append(out, string(r)...)
		}
	}
	return "'" + string(out) + "'"
}
