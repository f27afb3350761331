package reaper

import (
	"cmp"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
)

// The metastore is not ours to change or to read, so these go by the names of folders.

// dropSQL names the indexes too, since the engine cannot find them once the table's folder has gone.
func (r *Reaper) dropSQL(family []*snapshot.Survey) []string {
	sql := []string{"DROP TABLE " + r.qualified(family[0].Dir) + ";"}
	for _, index := range family[1:] {
		sql = append(sql, "DROP TABLE IF EXISTS "+r.qualified(index.Dir)+";")
	}
	return sql
}

func (r *Reaper) refreshSQL(dir string, indexes []journal.IndexTable, moved bool) []string {
	sql := []string{"REFRESH TABLE " + r.qualified(dir) + ";"}
	for _, index := range indexes {
		name := cmp.Or(index.As, index.Name)
		sql = append(sql,
			"REFRESH TABLE "+r.qualified(path.Join(path.Dir(dir), name))+";",
			"REGISTER INDEX TABLE "+identifier(name)+" ON "+r.qualified(dir)+";")
	}
	if moved {
		// Engines cache a table's paths by its id, which a new name does not change.
		sql = append(sql, "DROP METACACHE ON TABLE "+r.qualified(dir)+";")
	}
	return sql
}

// qualified takes a folder that has x.db folders for a warehouse, whose own tables are in default.
func (r *Reaper) qualified(dir string) string {
	db, isDB := strings.CutSuffix(path.Base(path.Dir(dir)), ".db")
	infos, err := r.st.List(path.Dir(dir))
	if !isDB && slices.ContainsFunc(infos, func(i fs.FileInfo) bool { return i.IsDir() && strings.HasSuffix(i.Name(), ".db") }) {
		db = "default"
	} else if !isDB && err != nil {
		db = "<its database>"
	}
	return identifier(db) + "." + identifier(path.Base(dir))
}

var bareIdentifier = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func identifier(name string) string {
	if bareIdentifier.MatchString(name) {
		return name
	}
	return "`" + strings.ReplaceAll(snapshot.Plain(name), "`", "``") + "`"
}
