package guard

import (
	"cmp"
	"io/fs"
	"path"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"carbonfs/reaper/internal/guard/owed"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// look is how closely a folder must be looked at.
type look int

const (
	// skip is for a folder in and below which nothing has changed.
	skip look = iota
	// descend is for one whose own entries are the same.
	descend
	inspect
)

// comparison is the difference between a table and its copy. Paths are relative to both.
type comparison struct {
	st          store.Store
	table, copy string
	// judge is given a folder of the table and, if that was listed, its twin in the copy.
	judge func(rel string, is, was fs.FileInfo) look
	// lost has the files that are already known to have left the table.
	lost map[string]bool

	// folders are those that were inspected, parents first, and goneFolders those that only the copy has, children first.
	folders, goneFolders []string
	// added are new files, and replaced those whose name the copy has for another file.
	added, replaced []string
	// blocked are names that are a folder on one side only.
	blocked []string
	gone    []owed.Gone
	// back has the lost files that the table has again.
	back map[string]bool
}

func newComparison(st store.Store, t *snapshot.Guarded, table, kept string) *comparison {
	c := &comparison{st: st, table: table, copy: kept, lost: map[string]bool{}, back: map[string]bool{}}
	for _, loss := range t.Losses {
		for _, file := range loss.Files {
			c.lost[file.Path] = true
		}
	}
	return c
}

func (c *comparison) list(root, rel string) ([]fs.FileInfo, error) {
	infos, err := c.st.List(path.Join(root, rel))
	if store.IsMissing(err) {
		return nil, nil
	}
	return infos, err
}

// listBoth lists a folder of the table and, if that is asked for, its twin in the copy at the same time.
func (c *comparison) listBoth(rel string, withTwin bool) (infos []fs.FileInfo, twins map[string]fs.FileInfo, err error) {
	var twin errgroup.Group
	if withTwin {
		twin.Go(func() error {
			kept, err := c.list(c.copy, rel)
			twins = byName(kept)
			return err
		})
	}
	infos, err = c.list(c.table, rel)
	twinErr := twin.Wait()
	return infos, twins, cmp.Or(err, twinErr)
}

func byName(infos []fs.FileInfo) map[string]fs.FileInfo {
	named := make(map[string]fs.FileInfo, len(infos))
	for _, info := range infos {
		named[info.Name()] = info
	}
	return named
}

// folder compares one folder of the table. isNew says that the copy is known to lack it.
func (c *comparison) folder(rel string, is, was fs.FileInfo, isNew bool) error {
	look := c.judge(rel, is, was)
	if look == skip && !isNew {
		return nil
	}
	inspecting := look == inspect || isNew
	infos, twins, err := c.listBoth(rel, inspecting && !isNew)
	if err != nil {
		return err
	}
	if inspecting {
		c.folders = append(c.folders, rel)
	}
	for _, info := range infos {
		twin := twins[info.Name()]
		delete(twins, info.Name())
		if twin != nil && twin.IsDir() != info.IsDir() {
			c.blocked, twin = append(c.blocked, join(rel, info.Name())), nil
		}
		switch {
		case info.IsDir() && !owed.IsScratch(info.Name()):
			if err := c.folder(join(rel, info.Name()), info, twin, inspecting && twin == nil); err != nil {
				return err
			}
		case !info.IsDir() && inspecting:
			c.file(rel, info, twin)
		}
	}
	return c.missed(rel, twins, infos)
}

func join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}

func (c *comparison) file(dir string, is, was fs.FileInfo) {
	same := was != nil && store.Sys(was).Ino == store.Sys(is).Ino
	if same && len(c.lost) == 0 {
		return
	}
	name := join(dir, is.Name())
	if c.lost[name] {
		c.back[name] = true
	}
	if was == nil {
		c.added = append(c.added, name)
	} else if !same {
		c.replaced = append(c.replaced, name)
	}
}

// missed notes all that a folder of the copy has, and the table's has not. beside is what that has.
func (c *comparison) missed(dir string, missing map[string]fs.FileInfo, beside []fs.FileInfo) error {
	if len(missing) == 0 {
		return nil
	}
	merged := map[string]time.Time{}
	for _, info := range beside {
		if strings.HasSuffix(info.Name(), ".carbonindexmerge") {
			merged[owed.SegmentOf(join(dir, info.Name()))] = info.ModTime()
		}
	}
	for base, info := range missing {
		name := join(dir, base)
		switch {
		case !info.IsDir() && !c.lost[name]:
			at, isMerged := merged[owed.SegmentOf(name)]
			isMerged = isMerged && !at.Before(info.ModTime()) && carbon.ParseName(base).Kind == carbon.Index
			c.gone = append(c.gone, owed.Gone{LostFile: journal.LostFile{Path: name, Bytes: info.Size()}, Merged: isMerged})
		case info.IsDir() && !owed.IsScratch(base):
			infos, err := c.list(c.copy, name)
			if err != nil {
				return err
			}
			if err := c.missed(name, byName(infos), nil); err != nil {
				return err
			}
			c.goneFolders = append(c.goneFolders, name)
		}
	}
	return nil
}
