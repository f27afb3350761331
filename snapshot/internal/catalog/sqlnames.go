package catalog

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// The metastore is not ours to read, so names in SQL go by the schemas, and by
// the folders where a table was never renamed.

// TrueName returns a table's name in SQL, since a renamed table keeps its folder.
// It goes by the folder if the schema cannot be read.
func (w Catalog) TrueName(dir string) string {
	name, _ := w.trueName(dir, path.Base(dir))
	return name
}

// DeletedTrueName is TrueName for a table in the trash.
func (w Catalog) DeletedTrueName(d *DeletedTable) string {
	name, _ := w.trueName(d.holding(carbon.SchemaFile), d.Manifest.Table)
	return name
}

func (w Catalog) trueName(dir, folderName string) (string, error) {
	schema, err := w.Schema(dir)
	if schema == nil {
		return folderName, err
	}
	if schema.Name == "" { // If a renamed table has the folder, the engine adds a new table's id to its name.
		return strings.TrimSuffix(folderName, "_"+schema.TableID), err
	}
	if t, err := w.Fresh(dir); err == nil && t.Journal.Note(journal.Key{Kind: journal.Table}).OldName == schema.Name {
		return folderName, nil
	}
	return schema.Name, nil
}

// holding returns the folder that has one of the table's files, if any has.
func (d *DeletedTable) holding(file string) string {
	if d.Vanished != nil {
		return d.Vanished.Tables[0].Holding(file)
	}
	return d.Dir
}

// ShadowedStatus returns the newest tablestatus_<time> of a table in the trash if that has a plain tablestatus too, or else "".
func (w Catalog) ShadowedStatus(d *DeletedTable) (newest string, _ error) {
	if _, err := w.Store.Stat(path.Join(d.holding(carbon.StatusFile), carbon.StatusFile)); store.IsMissing(err) {
		return "", nil
	}
	infos, err := w.Store.List(path.Join(d.Dir, carbon.MetadataDir))
	if store.IsMissing(err) {
		return "", nil
	}
	for _, info := range infos {
		if carbon.StatusVersion(info.Name()) > carbon.StatusVersion(newest) {
			newest = info.Name()
		}
	}
	return newest, err
}

// HasDeletions reports whether rows are known to have been deleted from one of the indexes of a table in the trash.
func (w Catalog) HasDeletions(d *DeletedTable, index int) bool {
	dir := path.Join(path.Dir(d.Dir), d.Manifest.Indexes[index].Name)
	if d.Vanished != nil {
		dir = d.Vanished.Tables[index+1].Holding(carbon.StatusFile)
	}
	t, err := w.Fresh(dir)
	// The engine writes an index's entries in any order, and looks at them all.
	return err == nil && slices.ContainsFunc(t.Entries, func(e *carbon.Entry) bool { return e.UpdateFile != "" })
}

// database is what a folder says about the names of its tables.
type database struct {
	name string
	// folders has the folders of each name in SQL, in lower case.
	folders map[string][]string
	// added is the same for tables that one command has put there since.
	added map[string][]string
	// unread is about a table whose name is unknown.
	unread error
}

// A database with more tables than this is read at most once a second, and not once for each table of a mv.
const manyTables = 100

var errFewTables = errors.New("it is cheap to read again")

func (w Catalog) database(folder string) database {
	db, _ := cache.Reuse(w.Brief(), "names in "+folder, time.Second, func() (database, error) {
		db := w.readDatabase(folder)
		if len(db.folders) <= manyTables {
			return db, errFewTables
		}
		return db, nil
	})
	return db
}

func (w Catalog) readDatabase(folder string) database {
	infos, err := w.Store.List(folder)
	infos = slices.DeleteFunc(infos, func(info fs.FileInfo) bool { return !maySearch(info) })
	db := database{folders: map[string][]string{}}
	if err != nil && !store.IsMissing(err) {
		db.unread = err
	}
	var isDB bool
	switch db.name, isDB = strings.CutSuffix(path.Base(folder), ".db"); {
	case isDB:
	case db.unread != nil:
		db.name = "<its database>"
	case slices.ContainsFunc(infos, func(info fs.FileInfo) bool { return strings.HasSuffix(info.Name(), ".db") }):
		db.name = "default"
	}
	names, errs := make([]string, len(infos)), make([]error, len(infos))
	cache.Each(len(infos), table.ParallelReads, func(i int) {
		names[i], errs[i] = w.trueName(path.Join(folder, infos[i].Name()), infos[i].Name())
	})
	for i, name := range names {
		dir := path.Join(folder, infos[i].Name())
		db.folders[strings.ToLower(name)] = append(db.folders[strings.ToLower(name)], dir)
		if errs[i] != nil && !store.IsMissing(errs[i]) {
			db.unread = fmt.Errorf("the schema of %s cannot be read", w.Name(dir))
		}
	}
	return db
}

// Names answers for one command. It reads a database once a minute, however many tables ask.
type Names struct {
	w    Catalog
	read *cache.Brief
}

// NewNames returns Names that have read nothing yet. They are not safe for concurrent use.
func NewNames(w Catalog) Names { return Names{w, cache.NewBrief(w.Now)} }

func (n Names) database(folder string) database {
	db, _ := cache.Reuse(n.read, folder, time.Minute, func() (database, error) {
		db := n.w.database(folder)
		db.added = map[string][]string{}
		return db, nil
	})
	return db
}

// Add tells of a table that the command has just put at dir.
func (n Names) Add(dir string) {
	db, name := n.database(path.Dir(dir)), strings.ToLower(n.w.TrueName(dir))
	db.added[name] = append(db.added[name], dir)
}

// DatabaseName returns the database of the tables in a folder. It takes a folder
// that has x.db folders for a warehouse, whose own tables are in default.
func (n Names) DatabaseName(folder string) string {
	if name, isDB := strings.CutSuffix(path.Base(folder), ".db"); isDB {
		return name
	}
	return n.database(folder).name
}

// Namesake returns a folder beside dir whose table has this name in SQL, or "".
// It fails if it finds none, but could not read them all.
func (n Names) Namesake(dir, name string) (string, error) {
	db := n.database(path.Dir(dir))
	for _, other := range slices.Concat(db.folders[strings.ToLower(name)], db.added[strings.ToLower(name)]) {
		if _, err := n.w.Store.Stat(other); other != dir && !store.IsMissing(err) {
			return other, nil
		}
	}
	return "", db.unread
}
