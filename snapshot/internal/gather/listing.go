package gather

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/rules"
)

type (
	// File is a file of a table.
	File = rules.File
	// Files are the files of one item.
	Files = rules.Files
	// Item is a thing that is counting down.
	Item = rules.Item
)

func addFiles(to, files *Files, aside bool) {
	for _, file := range files.List {
		file.Aside = aside
		to.List = append(to.List, file)
	}
	to.Dirs = append(to.Dirs, files.Dirs...)
}

// IsSharedDir reports whether dir is the table's root or a partition's folder.
func IsSharedDir(dir string) bool {
	if dir == "." {
		return true
	}
	for part := range strings.SplitSeq(dir, "/") {
		if !carbon.IsPartition(part) {
			return false
		}
	}
	return true
}

// Join names an entry of a folder, which is "." or "" for the table's own.
func Join(dir, name string) string {
	if dir == "." || dir == "" {
		return name
	}
	return strings.TrimSuffix(dir, "/") + "/" + name
}

func fileIn(dir string, info fs.FileInfo) File {
	return File{Path: Join(dir, info.Name()), Info: info, Name: carbon.ParseName(info.Name())}
}

// FilesBelow returns everything in a folder, at any depth.
func (t *Table) FilesBelow(dir string) (*Files, error) {
	infos, err := t.list(dir)
	files := &Files{}
	for _, info := range infos {
		if !info.IsDir() {
			files.List = append(files.List, fileIn(dir, info))
			continue
		}
		below, err := t.FilesBelow(Join(dir, info.Name()))
		if err != nil {
			return nil, err
		}
		addFiles(files, below, false)
	}
	files.Dirs = append(files.Dirs, dir)
	return files, err
}

// listing is a folder that many segments share, indexed so that each finds its part at once.
type listing struct {
	files  []File
	byName map[string]File
	// byBase has each file with its .crc and .write files.
	byBase, byID, byBlock map[string][]File
}

func (t *Table) readListing(dir string) (*listing, error) {
	infos, err := t.list(dir)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	files := make([]File, len(infos))
	for i, info := range infos {
		if files[i] = fileIn(dir, info); info.IsDir() != (files[i].Name.Kind == carbon.Temporary) {
			files[i].Name = carbon.Name{}
		}
	}
	return listingOf(files), nil
}

func listingOf(files []File) *listing {
	l := &listing{
		files: files, byName: make(map[string]File, len(files)),
		byBase: map[string][]File{}, byID: map[string][]File{}, byBlock: map[string][]File{},
	}
	for _, file := range files {
		l.byName[file.Info.Name()] = file
		if file.Name.Kind == carbon.Unknown {
			continue
		}
		l.byBase[file.Name.Base] = append(l.byBase[file.Name.Base], file)
		l.byID[file.Name.ID] = append(l.byID[file.Name.ID], file)
		if file.Name.Kind == carbon.Delta {
			l.byBlock[file.Name.Block] = append(l.byBlock[file.Name.Block], file)
		}
	}
	return l
}

func (t *Table) segmentListing() (*listing, error) {
	return t.segmentFiles.get(func() (*listing, error) {
		l, err := t.readListing(carbon.SegmentsDir)
		if err == nil {
			t.grew(len(l.files) * fileSize)
		}
		return l, err
	})
}

// IsIndexFolder recognises the folder of a bloom or Lucene index by its content,
// <segment id>/<shard>/…, since only the metastore has their names.
func (t *Table) IsIndexFolder(name string) (bool, error) {
	if name == carbon.MetadataDir || name == path.Dir(carbon.FactDir) || name == carbon.LockDir || name[0] == '.' || carbon.IsPartition(name) {
		return false, nil
	}
	if _, known := t.indexFolders.Load(name); known {
		return true, nil
	}
	infos, err := t.list(name)
	for _, info := range infos {
		if !info.IsDir() || !carbon.IsID(info.Name()) {
			continue
		}
		files, err := t.FilesBelow(Join(name, info.Name()))
		if err != nil {
			return false, err
		}
		if slices.ContainsFunc(files.List, func(f File) bool { return carbon.IsIndexShardFile(f.Info.Name()) }) {
			t.indexFolders.Store(name, true)
			return true, nil
		}
	}
	return false, err
}
