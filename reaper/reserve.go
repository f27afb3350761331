package reaper

import (
	"crypto/rand"
	"path"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// minReserve is room for a small table's new tablestatus and its claims.
const minReserve = 256 << 10

func (r *Reaper) reservePath() string { return path.Join(r.st.Root(), journal.Dir, "reserve") }

// spendReserve makes room on a full disk, which is when reaping is needed most.
func (r *Reaper) spendReserve() {
	r.cfg.Log.Warn("the disk is full, so the reserve is given up to let claims be written", "error", r.commits.Remove(r.reservePath()))
}

// keepReserve sets aside enough space to claim in the table at dir. HDFS counts
// its quotas in whole blocks, so a small reserve would not help there.
func (r *Reaper) keepReserve(dir string) {
	name := r.reservePath()
	if !store.IsLocal(r.st) {
		return
	}
	size := int64(minReserve)
	if status, err := r.st.Stat(path.Join(dir, carbon.StatusFile)); err == nil {
		size += 2 * status.Size()
	}
	r.reserving.Lock()
	defer r.reserving.Unlock()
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
		r.cfg.Log.Debug("no reserve is kept for a full disk", "error", err)
	}
}
