package fusefs

import (
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"carbonfs/snapshot/carbon"
)

// Spark's REFRESH TABLE writes Metadata/schema.write, unlinks schema and renames
// the one to the other. It fails on a read-only mount, and reads correctly with
// the schema that was there. So those steps succeed, and change nothing.
const (
	draftName = "schema.write"
	// maxDraftBytes bounds all drafts together.
	maxDraftBytes = 16 << 20
	maxDrafts     = 256
	draftLife     = time.Minute
)

// draft is the schema.write of one Metadata folder. It is guarded by fileSystem.mu.
type draft struct {
	owner fuse.Owner
	data  []byte
	until time.Time
}

func (d *draft) found() found {
	c := found{name: draftName, kind: drafted, attr: fuse.Attr{Nlink: 1, Owner: d.owner}}
	c.setTime(d.until.Add(-draftLife))
	return c.as(syscall.S_IFREG|0o644, len(d.data))
}

func (f *fileSystem) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	parent, err := f.node(in.NodeId)
	if err != nil {
		return f.status(err)
	}
	if isLockFile(parent, name) {
		return f.createLockFile(parent, name, in, out)
	}
	if name != draftName || !parent.isTableFolder(carbon.MetadataDir) {
		return fuse.EROFS
	}
	f.mu.Lock()
	if len(f.drafts) >= maxDrafts {
		f.mu.Unlock()
		return fuse.Status(syscall.ENOSPC)
	}
	f.drafts[parent] = &draft{owner: in.Owner, until: time.Now().Add(draftLife)}
	c := f.drafts[parent].found()
	n := f.link(parent, &c, parent.in, 0, &out.EntryOut)
	f.mu.Unlock()
	out.Fh, out.OpenFlags = f.addHandle(&handle{node: n}), fuse.FOPEN_DIRECT_IO
	return fuse.OK
}

func (f *fileSystem) findDraft(parent *node, name string) (found, bool) {
	if name != draftName {
		return found{}, false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if d := f.drafts[parent]; d != nil {
		return d.found(), true
	}
	return found{}, false
}

func (f *fileSystem) describeDraft(n *node) (found, error) {
	if c, ok := f.findDraft(n.parent, draftName); ok {
		return c, nil
	}
	return found{}, syscall.ESTALE
}

func (f *fileSystem) draftText(n *node) []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	if d := f.drafts[n.parent]; d != nil {
		return slices.Clone(d.data)
	}
	return nil
}

// editDraft writes data at an offset, or with truncate ends the draft there.
func (f *fileSystem) editDraft(n *node, offset uint64, data []byte, truncate bool) fuse.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	d := f.drafts[n.parent]
	if d == nil {
		return fuse.EROFS
	}
	end := offset + uint64(len(data))
	total := max(end, uint64(len(d.data)))
	for _, other := range f.drafts {
		if other != d {
			total += uint64(len(other.data))
		}
	}
	if offset > maxDraftBytes || total > maxDraftBytes {
		return fuse.Status(syscall.EFBIG)
	}
	d.data = append(d.data, make([]byte, max(0, int(end)-len(d.data)))...)
	if copy(d.data[offset:], data); truncate {
		d.data = slices.Clone(d.data[:end])
	}
	return fuse.OK
}

func (f *fileSystem) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	h := f.handle(in.Fh)
	if h == nil || h.node.kind != drafted {
		return 0, fuse.EROFS
	}
	return uint32(len(data)), f.editDraft(h.node, in.Offset, data, false)
}

func (f *fileSystem) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	parent := f.nodes[in.NodeId]
	if f.drafts[parent] == nil || name != draftName && name != path.Base(carbon.SchemaFile) {
		return fuse.EROFS
	}
	if name == draftName {
		delete(f.drafts, parent)
	}
	parent.children[name].detach() // The kernel takes that inode for deleted.
	return fuse.OK
}

// finishDraft reports whether a move is that of a draft over the schema.
func (f *fileSystem) finishDraft(m move) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.drafts[m.from] == nil || m.to != m.from || m.oldName != draftName || m.newName != path.Base(carbon.SchemaFile) {
		return false
	}
	delete(f.drafts, m.from)
	m.from.children[m.oldName].detach()
	m.from.children[m.newName].detach()
	return true
}
