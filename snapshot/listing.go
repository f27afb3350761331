package snapshot

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"carbonfs/snapshot/carbon"
)

// File is a file of a table. Path is relative to the table, or else absolute.
type File struct {
	Path string
	Info fs.FileInfo
	name carbon.Name
	// aside is set for .segment files and the files of bloom and Lucene indexes.
	aside bool
}

// Files are the files of one thing in the trash.
type Files struct {
	List []File
	// dirs are its own folders, and shared the partition folders that it uses. Children come first.
	dirs, shared []string
	// outside are its locations outside the table.
	outside []place
}

// Bytes is the size of the data, the deltas and their indexes, or else of whatever there is.
func (f *Files) Bytes() int64 {
	var own, aside int64
	for _, file := range f.List {
		if file.aside {
			aside += file.Info.Size()
		} else {
			own += file.Info.Size()
		}
	}
	if own == 0 {
		return aside
	}
	return own
}

func (f *Files) add(other *Files, aside bool) {
	for _, file := range other.List {
		file.aside = aside
		f.List = append(f.List, file)
	}
	f.dirs = append(f.dirs, other.dirs...)
}

// newest is the time of the last change to any of the files, in milliseconds.
func (f *Files) newest() int64 {
	var newest int64
	for _, file := range f.List {
		newest = max(newest, file.Info.ModTime().UnixMilli())
	}
	return newest
}

func join(dir, name string) string {
	if dir == "." || dir == "" {
		return name
	}
	return strings.TrimSuffix(dir, "/") + "/" + name
}

func fileIn(dir string, info fs.FileInfo) File {
	return File{Path: join(dir, info.Name()), Info: info, name: carbon.ParseName(info.Name())}
}

// filesBelow returns everything in a folder, at any depth.
func (t *Table) filesBelow(dir string) (*Files, error) {
	infos, err := t.list(dir)
	files := &Files{}
	for _, info := range infos {
		if !info.IsDir() {
			files.List = append(files.List, fileIn(dir, info))
			continue
		}
		below, err := t.filesBelow(join(dir, info.Name()))
		if err != nil {
			return nil, err
		}
		files.add(below, false)
	}
	files.dirs = append(files.dirs, dir)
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
	l := &listing{
		files: make([]File, 0, len(infos)), byName: make(map[string]File, len(infos)),
		byBase: map[string][]File{}, byID: map[string][]File{}, byBlock: map[string][]File{},
	}
	for _, info := range infos {
		file := fileIn(dir, info)
		if info.IsDir() != (file.name.Kind == carbon.Temporary) {
			file.name = carbon.Name{}
		}
		l.files, l.byName[info.Name()] = append(l.files, file), file
		if file.name.Kind == carbon.Unknown {
			continue
		}
		l.byBase[file.name.Base] = append(l.byBase[file.name.Base], file)
		l.byID[file.name.ID] = append(l.byID[file.name.ID], file)
		if file.name.Kind == carbon.Delta {
			l.byBlock[file.name.Block] = append(l.byBlock[file.name.Block], file)
		}
	}
	return l, nil
}

func (t *Table) segmentListing() (*listing, error) {
	return t.segmentFiles.get(func() (*listing, error) { return t.readListing(carbon.SegmentsDir) })
}

// isIndexFolder recognises the folder of a bloom or Lucene index by its content,
// <segment id>/<shard>/…, since only the metastore has their names.
func (t *Table) isIndexFolder(name string) (bool, error) {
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
		files, err := t.filesBelow(join(name, info.Name()))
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
