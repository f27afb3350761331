package gather

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"crypto/rand"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/files"
	"carbonfs/snapshot/internal/format"
	"carbonfs/snapshot/internal/record"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/rules/changes"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/snapshot/internal/table"
	"carbonfs/store"
)

// cloning lists the files of one clone. It writes nothing.
type cloning struct {
	changes.Clone
	v      *Versions
	reader undoReader
	index  int
	// status are its entries, and updates names its tableupdatestatus.
	status  []*carbon.Entry
	updates string
}

// Clone says what a clone at target is made of. It has a version, or the rows that its statement removed, with the columns of the time asOf.
func (v *Versions) Clone(index int, asOf int64, kind changes.CloneKind, target string) (*changes.Clone, error) {
	s, version := v.Survey, &v.Versions[index]
	schema, schemaInfo, err := s.Store().ReadFile(s.Path(carbon.SchemaFile), carbon.MaxFileBytes)
	switch {
	case store.IsMissing(err):
		return nil, rules.Refuse("only the metastore has its schema, so no clone could be registered; read the version in .history instead")
	case err != nil:
		return nil, err
	case s.Schema == nil || rules.IsUnread(s.Frozen):
		return nil, cmp.Or(errors.Unwrap(s.Frozen), rules.Busy("its schema is being replaced; try again"))
	case s.IsIndex():
		return nil, rules.Refuse("it is an index table; clone its parent instead")
	}
	fd, err := v.openFinder()
	if err != nil {
		return nil, err
	}
	c := &cloning{Clone: changes.Clone{Version: version.Name()}, v: v, reader: undoReader{meter{finder: fd}, fd.RowReader()}, index: index}
	now := max(s.Now.UnixMilli(), v.Versions[len(v.Versions)-1].At+1)
	switch kind {
	case changes.RemovedClone:
		err = c.addRemoved(now - 1) // Its files are older than the clone, as those of any version are.
	case changes.ShallowClone:
		err = c.addShallow(target)
	default:
		err = c.addWhole(c.addOwn)
	}
	if err != nil {
		return nil, err
	}
	if schema, err = (format.CloneSchema{ID: format.TableIDFrom(rand.Text()), AsOf: max(asOf, version.At), Now: now, Unpartitioned: kind == changes.ShallowClone}).Of(schema); err != nil {
		return nil, &rules.Damage{File: carbon.SchemaFile, Err: err}
	}
	// The record has the mode of the tablestatus that it was made from.
	like := s.StatusInfo
	if like == nil {
		like, err = s.Store().Stat(s.Path(record.Path))
	}
	status := carbon.FormatStatus(versions.CloneStatus(c.status, c.updates, version.At, now))
	c.Files = append(c.Files, fileWith(carbon.StatusFile, like, status), fileWith(carbon.SchemaFile, schemaInfo, schema))
	// That file is how carbonfs knows that engines lock in the table's own folder. The original may have it from before they were told otherwise.
	lock := table.Join(carbon.LockDir, carbon.StatusLock)
	if info, err := s.Store().Stat(s.Path(lock)); err == nil && s.mayLockInTable() {
		c.Files = append(c.Files, fileWith(lock, info, nil))
	} else if err != nil && !store.IsMissing(err) {
		return nil, err
	}
	for i := range c.Files {
		c.Files[i].Like = cmp.Or(c.Files[i].Like, like)
	}
	return &c.Clone, err
}

func (c *cloning) addRemoved(now int64) error {
	target, err := c.v.Removed(c.index, now, c.reader)
	w := &undoWriter{undoReader: c.reader, target: target}
	if err == nil {
		err = w.writeSegments()
	}
	if err != nil {
		return rules.Refuse("the rows that %s removed cannot be cloned: %v; `carbonfs history` shows what each statement removed, and the version before it may still be cloned whole", c.Version, err)
	}
	w.writeUpdates()
	c.Files, c.Rows, c.status, c.updates = w.files, &w.copiedRows, target.Live, target.Version.Updates
	return nil
}

// addWhole adds a version. addFolder takes the files that a segment has in one folder, and returns their place for its .segment file.
func (c *cloning) addWhole(addFolder func(e *carbon.Entry, folder string, needs []rules.Needed) (string, error)) error {
	whole, status, err := c.v.Needs(c.index)
	if err != nil {
		return err
	}
	if c.Rows, c.status, c.updates = whole.Count(), status, c.v.Versions[c.index].Updates; c.updates != "" {
		err = c.link(whole.Files[0])
	}
	for i, e := range c.v.Live(c.index) {
		if outside := cmp.Or(whole.Parts[i].Outside, e.Path); outside != "" {
			return rules.Refuse("segment %s has files in %s, which DROP TABLE on a clone could delete; read the version in .history instead", e.ID, outside)
		}
		if err == nil {
			err = c.addSegment(e, whole.Parts[i], addFolder)
		}
	}
	return err
}

func (c *cloning) addSegment(e *carbon.Entry, part *files.Part, addFolder func(*carbon.Entry, string, []rules.Needed) (string, error)) error {
	places, err := c.reader.Places(e)
	byFolder, moved := map[string][]rules.Needed{}, map[string]string{}
	for _, needed := range part.Files {
		byFolder[path.Dir(needed.Name)] = append(byFolder[path.Dir(needed.Name)], needed)
	}
	for _, p := range places {
		to := ""
		if !p.Dropped && err == nil {
			to, err = addFolder(e, p.Folder, byFolder[p.Folder])
		}
		// An absolute location would still be the original's.
		if to != p.Folder || !p.Relative {
			moved[p.Dir] = to
		}
	}
	if err != nil || e.SegmentFile == "" {
		return err
	}
	segmentFile := byFolder[carbon.SegmentsDir][0]
	if len(moved) == 0 {
		return c.link(segmentFile)
	}
	data, err := c.reader.Read(carbon.SegmentsDir, e.SegmentFile)
	if err == nil {
		data, err = format.WithPlaces(data, moved)
	}
	c.Files = append(c.Files, fileWith(segmentFile.Name, segmentFile.File.Info, data))
	return err
}

func (c *cloning) link(needed rules.Needed) error {
	from, err := c.reader.Locate(needed.File.Path)
	c.Files = append(c.Files, changes.NewFile{Name: needed.Name, Like: needed.File.Info, Size: needed.File.Info.Size(), From: from})
	return err
}

func (c *cloning) addOwn(_ *carbon.Entry, folder string, needs []rules.Needed) (_ string, err error) {
	for _, needed := range needs {
		err = cmp.Or(err, c.link(needed))
	}
	return folder, err
}

// addShallow adds a version whose files stay in the guard's snapshots. Every entry gets a path, or DROP TABLE would follow it there.
func (c *cloning) addShallow(target string) error {
	s := c.v.Survey
	st := s.Warehouse().Store
	hdfs, hasSnapshots := st.(store.Snapshotter)
	if !hasSnapshots {
		return rules.Refuse("--shallow needs the snapshots of HDFS; leave it out, since a clone on local disk is made of hard links, and takes no space")
	}
	guard, err := s.Warehouse().GuardOf(s.Dir, table.ForChange)
	var snapshots []string
	if guard != nil {
		state, stateErr := guard.State()
		snapshots, _, err = guard.Snapshots(state)
		err = cmp.Or(stateErr, err)
	}
	if err != nil || len(snapshots) == 0 {
		return cmp.Or(err, rules.Refuse("--shallow needs a snapshot of the guard's, and there is none; set guard=true with `carbonfs policy` and run `carbonfs reap`, or leave out --shallow"))
	}
	rel, _ := store.Within(guard.Folder, s.Dir)
	listings := map[string]map[string]fs.FileInfo{}
	// Engines read deltas only from beside their data file.
	err = c.addWhole(func(e *carbon.Entry, folder string, needs []rules.Needed) (string, error) {
		if e.SegmentFile == "" || len(needs) == 0 {
			return "", rules.Refuse("segment %s has no .segment file, or an empty folder, which a shallow clone cannot point to; leave out --shallow", e.ID)
		}
		for _, name := range slices.Backward(snapshots) {
			for _, at := range slices.Compact([]string{folder, path.Dir(needs[0].File.Path)}) {
				dir := path.Join(hdfs.InSnapshot(guard.Folder, name), rel, at)
				if has, err := hasAll(st, listings, dir, needs); err != nil || has {
					c.Snapshots = append(c.Snapshots, name)
					return st.URL(dir), err
				}
			}
		}
		return "", rules.Refuse("no snapshot has all the files of segment %s in %s together; leave out --shallow", e.ID, folder)
	})
	c.Snapshots = slices.Compact(slices.Sorted(slices.Values(c.Snapshots)))
	for i, e := range c.status {
		if e.Status.Live() {
			c.status[i] = e.WithPath(st.URL(path.Join(target, "none")))
		}
	}
	return err
}

func hasAll(st store.Store, listings map[string]map[string]fs.FileInfo, dir string, needs []rules.Needed) (bool, error) {
	if listings[dir] == nil {
		infos, err := st.List(dir)
		if err != nil && !store.IsMissing(err) {
			return false, fmt.Errorf("a snapshot cannot be read: %w", err)
		}
		listings[dir] = map[string]fs.FileInfo{}
		for _, info := range infos {
			listings[dir][info.Name()] = info
		}
	}
	return !slices.ContainsFunc(needs, func(n rules.Needed) bool {
		info := listings[dir][path.Base(n.Name)]
		return info == nil || info.Size() != n.File.Info.Size()
	}), nil
}
