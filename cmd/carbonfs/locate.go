package main

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"carbonfs/fusefs"
	"carbonfs/snapshot"
	"carbonfs/store"
)

// sourceOf is fusefs.Source for a path or a file:// URL.
func sourceOf(name string) (url, rel string, ok bool) {
	if scheme, rest, isURL := strings.Cut(name, ":/"); isURL && strings.EqualFold(scheme, "file") {
		name = "/" + strings.TrimPrefix(rest, "/localhost/")
	}
	return fusefs.Source(name)
}

// splitTrash cuts a path in a mount into the folder whose trash it leads into, if any, and the name of the entry.
func splitTrash(rel string) (folder, entry string) {
	folder, rest, _ := strings.Cut("/"+rel+"/", "/"+snapshot.TrashName+"/")
	if !strings.HasPrefix(rest, ".") { // The countdown is no entry.
		entry, _, _ = strings.Cut(rest, "/")
	}
	return path.Join(".", folder), entry
}

// place is what a STORE argument leads to.
type place struct {
	st store.Store
	// These are set if the path led, through a mount, into a table or into an entry of a trash.
	table, entry string
}

// locate opens a STORE argument. A path in one of our mounts stands for the table
// that it is in, or else for the same folder of the store. A table comes with the
// whole store, where its indexes are, unless alone is set.
func locate(name string, opts store.Options, alone bool) (p place, err error) {
	url, rel, mounted := sourceOf(name)
	if !mounted {
		p.st, err = store.Open(name, opts)
		return p, err
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s is in a mount of %s: %w", name, url, err)
		}
	}()
	whole, err := store.Open(url, opts)
	if err != nil {
		return p, err
	}
	rel, p.entry = splitTrash(rel)
	dir := path.Join(whole.Root(), rel)
	p.table, err = enclosingTable(whole, dir)
	if err == nil && (p.table != "" && !alone || dir == whole.Root()) {
		p.st = whole
		return p, nil
	}
	_ = whole.Close() // It was only read.
	if err == nil {
		p.st, err = store.Open(whole.URL(cmp.Or(p.table, dir)), opts)
	}
	return p, err
}

// spellOut returns a command's arguments, with the TABLE and the SEGMENT that the path in STORE stood for.
func (p place) spellOut(c *cli.Context) arguments {
	name, rest := c.Args().First(), c.Args().Tail()
	switch {
	case p.table == "" && p.entry == "":
		return c.Args().Slice()
	case p.table == "":
		return slices.Concat([]string{name, p.entry}, rest) // It is a deleted table.
	case len(rest) > 0 && (rest[0] == "." || rest[0] == path.Base(p.table)):
		rest = rest[1:]
	case len(rest) == 0 && p.entry != "" && strings.Contains(c.Command.ArgsUsage, "SEGMENT"):
		rest = []string{p.entry}
	}
	return slices.Concat([]string{name, p.table}, rest)
}

// enclosingTable returns the nearest table of a store at or above dir, or "".
func enclosingTable(st store.Store, dir string) (string, error) {
	w := snapshot.New(st, nil, snapshot.Options{Now: time.Now})
	for ; ; dir = path.Dir(dir) {
		if isTable, err := w.IsTable(dir); isTable || err != nil {
			return dir, err
		}
		if dir == st.Root() {
			return "", nil
		}
	}
}

// withTable is withStore for a command whose second argument is TABLE. Where STORE
// is a table, TABLE may be left out. least and most count it, and so does action.
func withTable(least, most int, action func(o *opened) error) cli.ActionFunc {
	return withStore(least-1, most, func(o *opened) error {
		if o.lacksTable() {
			o.args = slices.Insert(o.args, 1, ".")
		}
		if o.NArg() < least || most >= 0 && o.NArg() > most {
			return usagef(o.Context, "expected `carbonfs %s %s`; TABLE may be left out only where STORE is a table", o.Command.Name, o.Command.ArgsUsage)
		}
		return action(o)
	})
}

// lacksTable reports whether STORE is a table, and the next argument names none.
func (o *opened) lacksTable() bool {
	if !o.storeIsTable() {
		return false
	}
	_, err := o.table()
	return err != nil
}

func (o *opened) storeIsTable() bool {
	isTable, _ := o.w.IsTable(o.w.Store.Root()) // The command reports a store that cannot be read.
	return isTable
}

// inStore turns a TABLE argument that is a path in a mount of this store, or its URL, into a path in the store.
func (o *opened) inStore(name string) string {
	url := name
	if path.IsAbs(name) {
		if source, rel, mounted := fusefs.Source(name); mounted {
			url = strings.TrimSuffix(source, "/") + "/" + rel
		}
	}
	if rel, inside := store.Within(o.w.Store.URL(o.w.Store.Root()), url); inside {
		return path.Join(o.w.Store.Root(), rel)
	}
	return name
}

// arguments are those of a command, with a TABLE that was left out filled in.
type arguments []string

func (o *opened) Args() cli.Args { return o.args }
func (o *opened) NArg() int      { return len(o.args) }

func (a arguments) First() string   { return a.Get(0) }
func (a arguments) Tail() []string  { return slices.Clone(a[min(1, len(a)):]) }
func (a arguments) Len() int        { return len(a) }
func (a arguments) Present() bool   { return len(a) > 0 }
func (a arguments) Slice() []string { return slices.Clone(a) }

func (a arguments) Get(n int) string {
	if n >= len(a) {
		return ""
	}
	return a[n]
}
