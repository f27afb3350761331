package reaper

import (
	"cmp"
	"path"
	"regexp"
	"strings"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
)

// The metastore is not ours to change or to read, so these go by the names of folders.

// dropSQL names the indexes too, since the engine cannot find them once the table's folder has gone.
func dropSQL(family []*snapshot.Survey) []string {
	sql := []string{"DROP TABLE " + qualified(family[0].Dir) + ";"}
	for _, index := range family[1:] {
		sql = append(sql, "DROP TABLE IF EXISTS "+qualified(index.Dir)+";")
	}
	return sql
}

func refreshSQL(dir string, indexes []journal.IndexTable, moved bool) []string {
	sql := []string{"REFRESH TABLE " + qualified(dir) + ";"}
	for _, index := range indexes {
		name := cmp.Or(index.As, index.Name)
		sql = append(sql,
			"REFRESH TABLE "+qualified(path.Join(path.Dir(dir), name))+";",
			"REGISTER INDEX TABLE "+identifier(name)+" ON "+qualified(dir)+";")
	}
	if moved {
		// Engines cache a table's paths by its id, which a new name does not change.
		sql = append(sql, "DROP METACACHE ON TABLE "+qualified(dir)+";")
	}
	return sql
}

func qualified(dir string) string {
	return identifier(strings.TrimSuffix(path.Base(path.Dir(dir)), ".db")) + "." + identifier(path.Base(dir))
}

var bareIdentifier = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func identifier(name string) string {
	if bareIdentifier.MatchString(name) {
		return name
	}
	return "`" + strings.ReplaceAll(snapshot.Plain(name), "`", "``") + "`"
}
