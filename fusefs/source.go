package fusefs

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"carbonfs/store"
)

// Source says which store a path shows, if the path is in a carbonfs mount, even
// a dead one. url is the store that was mounted, and rel the path relative to it.
func Source(name string) (url, rel string, ok bool) {
	name, err := filepath.Abs(name)
	if err != nil {
		return "", "", false
	}
	// A dead mount or a damaged table cannot be looked into, so there the path is taken as it stands.
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		name = resolved
	} else if errors.Is(err, fs.ErrNotExist) {
		return "", "", false
	}
	var st unix.Stat_t
	answers := unix.Stat(name, &st) == nil
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter(Type)) // Without the table of mounts, none is known.
	longest := 0
	for _, m := range mounts {
		below, inside := store.Within(m.Mountpoint, name)
		if covered := answers && deviceOf(m) != st.Dev; inside && !covered && len(m.Mountpoint) >= longest {
			// A bind mount may show only a part of the store.
			url, rel, longest = m.Source, path.Join(".", m.Root, below), len(m.Mountpoint)
		}
	}
	return url, rel, longest > 0
}

func deviceOf(m *mountinfo.Info) uint64 { return unix.Mkdev(uint32(m.Major), uint32(m.Minor)) }
