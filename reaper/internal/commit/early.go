package commit

import (
	"crypto/rand"
	"path"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// A history longer than this is written before the locks are taken.
const longHistory = 256 << 10

// earlyFile is the new content of a long history, which waits for its rename.
type earlyFile struct {
	name string
	// old is kept open until the locks are given back, since the last close frees its blocks.
	old store.File
}

func (c *Committer) writeEarly(p *Plan) error {
	if len(p.history) <= longHistory || p.historyInfo == nil {
		return nil
	}
	metadata, err := c.Store.Stat(p.Table.Path(carbon.MetadataDir))
	if err == nil {
		err = store.MkdirAll(c.Store, p.Table.Dir, p.Table.Path(journal.Dir), metadata)
	}
	if err != nil {
		return err
	}
	p.early = &earlyFile{name: p.Table.Path(path.Join(journal.Dir, journal.EarlyPrefix+rand.Text()))}
	if store.IsLocal(c.Store) {
		p.early.old, _ = c.Store.Open(p.Table.Path(carbon.HistoryFile)) // Without it, the rename only takes longer.
	}
	return c.Create(p.early.name, p.history, p.historyInfo)
}

// dropEarly removes what writeEarly wrote and no commit has used.
func (c *Committer) dropEarly(plans []*Plan) {
	for _, p := range plans {
		if p.early == nil {
			continue
		}
		_ = c.Remove(p.early.name) // A later pass removes it otherwise.
		if p.early.old != nil {
			_ = p.early.old.Close() // It was not written.
		}
	}
}
