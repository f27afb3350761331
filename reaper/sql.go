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

func dropSQL(dir string) []string { return []string{"DROP TABLE " + qualified(dir) + ";"} }

func refreshSQL(dir string, indexes []journal.IndexTable) []string {
	sql := []string{"REFRESH TABLE " + qualified(dir) + ";"}
	for _, index := range indexes {
		name := cmp.Or(index.As, index.Name)
		sql = append(sql,
			"REFRESH TABLE "+qualified(path.Join(path.Dir(dir), name))+";",
			"REGISTER INDEX TABLE "+identifier(name)+" ON "+qualified(dir)+";")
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
