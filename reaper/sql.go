package reaper

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot"
	"carbonfs/store"
)

// The metastore is not ours to change or to read, so these go by the names in the
// schemas, and by those of the folders where a table was never renamed.

// renamed tells the user of a table whose name is not its folder's.
func (r *Reaper) renamed(dir string) string {
	if name := r.w.TrueName(dir); name != path.Base(dir) {
		return ", which was renamed to " + name + " and kept the folder " + path.Base(dir)
	}
	return ""
}

// dropSQL names the indexes too, since the engine cannot find them once the table's folder has gone.
func (r *Reaper) dropSQL(family []*snapshot.Survey) (sql []string) {
	verb := "DROP TABLE "
	for _, s := range family {
		sql, verb = append(sql, verb+r.database(path.Dir(s.Dir))+identifier(r.w.TrueName(s.Dir))+";"), "DROP TABLE IF EXISTS "
	}
	return sql
}

// refreshSQL registers a table that is recalled to target. REFRESH TABLE finds a table by its folder's name.
func (r *Reaper) refreshSQL(d *snapshot.DeletedTable, target string) []string {
	db, name, trueName := r.database(path.Dir(target)), path.Base(target), r.w.TrueName(d.Dir)
	table, isRenamed := db+identifier(name), name == d.Manifest.Table && name != trueName
	if isRenamed && r.isNameInUse(path.Dir(target), name) {
		return []string{fmt.Sprintf("-- %s is now another table. If %s%s was dropped, delete the folder again, recall it with --as %s, and run REFRESH TABLE %[2]s%[3]s;",
			table, db, identifier(trueName), snapshot.Plain(trueName))}
	}
	sql := []string{"REFRESH TABLE " + table + ";"}
	if isRenamed {
		sql = append(sql, "ALTER TABLE "+table+" RENAME TO "+db+identifier(trueName)+";")
		table = db + identifier(trueName)
	}
	for _, index := range d.Manifest.Indexes {
		name := identifier(cmp.Or(index.As, index.Name))
		sql = append(sql, "REFRESH TABLE "+db+name+";", "REGISTER INDEX TABLE "+name+" ON "+table+";")
	}
	if target != d.Origin() {
		// Engines cache a table's paths by its id, which a new name does not change.
		sql = append(sql, "DROP METACACHE ON TABLE "+table+";")
	}
	return sql
}

// isNameInUse reports whether a table in folder has this name in SQL, or may have.
func (r *Reaper) isNameInUse(folder, name string) bool {
	infos, err := r.st.List(folder)
	return err != nil && !store.IsMissing(err) || slices.ContainsFunc(infos, func(info fs.FileInfo) bool {
		return info.IsDir() && strings.EqualFold(r.w.TrueName(path.Join(folder, info.Name())), name)
	})
}

// knownDatabase spares the tables of one mv from each listing their folder.
type knownDatabase struct {
	folder, name string
	until        time.Time
}

// database returns the prefix of the tables in a folder. It takes a folder
// that has x.db folders for a warehouse, whose own tables are in default.
func (r *Reaper) database(folder string) string {
	db, isDB := strings.CutSuffix(path.Base(folder), ".db")
	if isDB {
		return identifier(db) + "."
	}
	began := time.Now()
	if known := r.lastDatabase.Load(); known != nil && known.folder == folder && began.Before(known.until) {
		return known.name
	}
	infos, err := r.st.List(folder)
	if slices.ContainsFunc(infos, func(i fs.FileInfo) bool { return i.IsDir() && strings.HasSuffix(i.Name(), ".db") }) {
		db = "default"
	} else if err != nil && !store.IsMissing(err) {
		db = "<its database>"
	}
	if db = identifier(db) + "."; len(infos) > manyTables {
		r.lastDatabase.Store(&knownDatabase{folder, db, began.Add(time.Second)})
	}
	return db
}

const manyTables = 100

var bareIdentifier = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func identifier(name string) string {
	if bareIdentifier.MatchString(name) {
		return name
	}
	return "`" + strings.ReplaceAll(snapshot.Plain(name), "`", "``") + "`"
}
