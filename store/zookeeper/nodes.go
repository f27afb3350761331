package zookeeper

import (
	"path"
	"slices"
	"strings"
)

// nodes lists every node under which an engine may contend for a table's lock.
//
// CarbonData joins /CarbonLocks, the location as it spells it, LockFiles and the
// lock's name. A location may come with its scheme and authority or without, and
// early releases use database/table, the earliest with no LockFiles. Holding all
// of these excludes each.
func nodes(chroot, tableURL, name string) []string {
	bare := tableURL
	if scheme, rest, ok := strings.Cut(tableURL, ":/"); ok && !strings.Contains(scheme, "/") {
		if bare = rest; strings.HasPrefix(rest, "/") {
			_, bare, _ = strings.Cut(rest[1:], "/")
		}
	}
	bare = path.Join("/", bare)
	named := path.Join(strings.TrimSuffix(path.Base(path.Dir(bare)), ".db"), path.Base(bare))
	var all []string
	for _, folder := range []string{bare + "/LockFiles", tableURL + "/LockFiles", named + "/LockFiles", named} {
		node := path.Join(chroot, "CarbonLocks", path.Join("/", folder), name)
		if !slices.Contains(all, node) {
			all = append(all, node)
		}
	}
	return all
}
