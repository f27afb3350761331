package reaper

import (
	"errors"
	"hash/fnv"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"carbonfs/reaper/internal/loop"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// A sweep looks into one in this many known tables, for another table inside it.
const lookInsideEvery = 10

// Sweep finds the tables, folders and guards to make passes over. A quiet table costs it one call to the store.
func (w work) Sweep(known map[loop.Target]bool) (map[loop.Target]loop.Version, map[string]error) {
	w.sweeps++
	looked := w.lookInside(known)
	targets, failing := w.discover(known, looked)
	w.mu.Lock()
	watcher := w.watcher
	w.mu.Unlock()
	versions, unwatched := make([]loop.Version, len(targets)), make([]error, len(targets))
	snapshot.Each(len(targets), w.r.cfg.Parallel, func(i int) {
		// This folder changes whenever the target does.
		t, trigger := targets[i], path.Join(targets[i].Dir, journal.DeletedDir)
		if strings.HasSuffix(t.Dir, "/"+journal.GuardDir) {
			versions[i].Inode = uint64(w.sweeps) // A guard gets a pass after every sweep.
			return
		}
		if strings.HasSuffix(t.Dir, "/"+unpinTarget) {
			return
		}
		if t.IsTable {
			trigger = path.Join(t.Dir, carbon.MetadataDir)
		}
		info, err := looked[t].metadata, error(nil)
		if info == nil {
			info, err = w.r.st.Stat(trigger)
		}
		if err == nil { // Otherwise a pass finds out why.
			versions[i] = loop.Version{Inode: store.Sys(info).Ino, Modified: info.ModTime().UnixNano()}
		}
		// A table that has changed may be another folder, even with the same inode number.
		if watcher != nil && (!t.IsTable || !known[t] || w.watched[t] != versions[i]) {
			if unwatched[i] = watcher.Add(trigger); !t.IsTable {
				unwatched[i] = errors.Join(unwatched[i], watcher.Add(t.Dir))
			}
		}
	})
	found := make(map[loop.Target]loop.Version, len(targets))
	for i, t := range targets {
		found[t] = versions[i]
	}
	w.noteWatches(found, unwatched)
	for t := range known {
		if _, still := found[t]; !still && t.IsTable {
			_, _ = w.r.w.Fresh(t.Dir) // Finding it gone frees its memory.
		}
	}
	return found, failing
}

// noteWatches says once that the watches have run out, and has the next sweep ask for all again.
// Any other folder that cannot be watched is missing, or fails its pass too.
func (l *Loop) noteWatches(found map[loop.Target]loop.Version, errs []error) {
	i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, syscall.ENOSPC) })
	if i >= 0 && !l.outOfWatches {
		l.r.cfg.Log.Warn("changes to some tables are noticed only by the sweep", "error", errs[i])
	}
	if l.watched, l.outOfWatches = found, i >= 0; l.outOfWatches {
		l.watched = nil
	}
}

// inside is what the listing of a table's own folder has shown.
type inside struct {
	metadata      fs.FileInfo
	mayHoldTables bool
}

// lookInside lists the known tables whose turn it is. That call also gives what a look at Metadata would.
func (l *Loop) lookInside(known map[loop.Target]bool) map[loop.Target]inside {
	var tables []loop.Target
	for t := range known {
		turn := fnv.New32a()
		_, _ = turn.Write([]byte(t.Dir)) // A hash takes everything.
		if t.IsTable && (turn.Sum32()+l.sweeps)%lookInsideEvery == 0 {
			tables = append(tables, t)
		}
	}
	found := make([]inside, len(tables))
	snapshot.Each(len(tables), l.r.cfg.Parallel, func(i int) {
		infos, err := l.r.st.List(tables[i].Dir)
		if at := slices.IndexFunc(infos, func(info fs.FileInfo) bool { return info.Name() == carbon.MetadataDir }); at >= 0 {
			found[i].metadata = infos[at]
		}
		found[i].mayHoldTables = err != nil || found[i].metadata == nil || snapshot.MayHoldTables(infos)
	})
	looked := make(map[loop.Target]inside, len(tables))
	for i, t := range tables {
		looked[t] = found[i]
	}
	return looked
}

func (l *Loop) discover(known map[loop.Target]bool, looked map[loop.Target]inside) (targets []loop.Target, failing map[string]error) {
	holdsTables := map[string]bool{}
	for t := range known {
		for dir := path.Dir(t.Dir); !holdsTables[dir]; dir = path.Dir(dir) {
			holdsTables[dir] = true
		}
	}
	skip := func(dir string) bool {
		t := loop.Target{Dir: dir, IsTable: true}
		return known[t] && !holdsTables[dir] && !looked[t].mayHoldTables
	}
	before, failing := l.schedule.Status().Unsearched, map[string]error{}
	for _, dir := range l.dirs {
		inventory := l.r.w.Discover(dir, skip)
		if !slices.Contains(inventory.Tables, dir) {
			inventory.Folders = append(inventory.Folders, dir)
		}
		for _, dir := range inventory.Folders {
			targets = append(targets, loop.Target{Dir: dir})
		}
		for _, dir := range inventory.Guards {
			targets = append(targets, loop.Target{Dir: path.Join(dir, journal.GuardDir)})
			if _, ok := l.r.st.(store.Snapshotter); ok {
				targets = append(targets, loop.Target{Dir: path.Join(dir, unpinTarget)})
			}
		}
		for _, dir := range inventory.Tables {
			targets = append(targets, loop.Target{Dir: dir, IsTable: true})
		}
		name, err := l.r.w.Name(dir), errors.Join(inventory.Errors...)
		if err == nil {
			continue
		}
		if failing[name] = err; before[name] == nil || before[name].Error() != err.Error() {
			l.r.cfg.Log.Error("some folders cannot be searched", "error", err)
		}
	}
	return targets, failing
}

// notice takes the watcher's word that a folder's entries changed.
func (l *Loop) notice(dir string) {
	table, isMetadata := strings.CutSuffix(dir, "/"+carbon.MetadataDir)
	folder, isDeleted := strings.CutSuffix(dir, "/"+journal.DeletedDir)
	switch {
	case isMetadata:
		l.schedule.Touch(table)
	case isDeleted:
		l.schedule.Touch(folder)
	default:
		l.schedule.Touch("")
	}
}
