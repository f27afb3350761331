package erase

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"path"
	"strconv"

	"carbonfs/reaper/internal/guard"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// minReserve is room for a small table's new tablestatus and its claims.
const minReserve = 256 << 10

// spareFiles and their folder are inodes for what a first claim makes: locks, the journal and the new tablestatus.
const spareFiles = 8

func (r *Eraser) reservePath() string { return path.Join(r.st.Root(), journal.Dir, "reserve") }

func (r *Eraser) sparePath(i int) string {
	return path.Join(r.st.Root(), journal.Dir, "spare", strconv.Itoa(i))
}

// spendReserve makes room on a full disk, which is when reaping is needed most.
func (r *Eraser) spendReserve() {
	r.reserving.Lock()
	defer r.reserving.Unlock()
	err := r.commits.Remove(r.reservePath())
	for i := spareFiles; i > 0; i-- {
		err = cmp.Or(err, r.commits.Remove(r.sparePath(i)))
	}
	err = cmp.Or(err, r.commits.RemoveIfEmpty(path.Dir(r.sparePath(1))))
	r.commits.Log.Warn("the disk is full, so the reserve is given up to let claims be written", "error", err)
}

// WithRoom calls write, and on a full disk calls it again after giving up the reserve. It is for writes that lead to free space.
func (r *Eraser) WithRoom(write func() error) error {
	if err := write(); !guard.IsFull(err) {
		return err
	}
	r.spendReserve()
	return write()
}

// keepSpareFiles makes the spare files in order, so if the last one exists, they all do.
func (r *Eraser) keepSpareFiles() error {
	if _, err := r.st.Stat(r.sparePath(spareFiles)); !store.IsMissing(err) {
		return err
	}
	like, err := r.st.Stat(r.st.Root())
	if err == nil {
		err = store.MkdirAll(r.st, r.st.Root(), path.Dir(r.sparePath(1)), like)
	}
	for i := 1; i <= spareFiles && (err == nil || errors.Is(err, fs.ErrExist)); i++ {
		err = r.st.Create(r.sparePath(i), nil, like)
	}
	return err
}

// KeepReserve sets aside enough space to claim in the table at dir. HDFS counts
// its quotas in whole blocks, so a small reserve would not help there.
func (r *Eraser) KeepReserve(dir string) {
	name := r.reservePath()
	if _, likeHDFS := r.st.(store.Snapshotter); likeHDFS || !store.IsLocal(r.st) {
		return
	}
	size := int64(minReserve)
	if status, err := r.st.Stat(path.Join(dir, carbon.StatusFile)); err == nil {
		size += 2 * status.Size()
	}
	r.reserving.Lock()
	defer r.reserving.Unlock()
	if err := r.keepSpareFiles(); err != nil {
		r.commits.Log.Debug("no inodes are kept for a full disk", "error", err)
	}
	var have int64
	info, err := r.st.Stat(name)
	if err == nil {
		have = info.Size()
	} else if !store.IsMissing(err) {
		return // There may be one, which a failed attempt to make it would remove.
	}
	if have >= size {
		return
	}
	// Random bytes take their room on a file system that compresses, too.
	filler := make([]byte, size-have+size/4)
	_, _ = rand.Read(filler) // It never fails.
	if err == nil {
		err = r.st.Append(name, filler)
	} else if info, err = r.commits.OwnDir(r.st.Root()); err == nil {
		err = r.commits.Create(name, filler, info)
	}
	if err != nil {
		r.commits.Log.Debug("no reserve is kept for a full disk", "error", err)
	}
}
