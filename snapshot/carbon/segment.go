package carbon

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Location is one folder of a segment, as its .segment file records it.
type Location struct {
	// Dir is relative to the table, whatever it starts with, if Relative is set.
	Dir      string
	Relative bool
	// Dropped is set if the partition was dropped or overwritten.
	Dropped bool
	// Merged is the merged index, if there is one.
	Merged string
	// Files are index files, which may have been merged away, or foreign data files.
	Files []string
}

// ParseSegmentFile reads a .segment file. Locations come sorted.
func ParseSegmentFile(data []byte) ([]Location, error) {
	type location struct {
		Files    []string `json:"files"`
		Status   Status   `json:"status"`
		Merged   string   `json:"mergeFileName"`
		Relative bool     `json:"isRelative"`
	}
	var file struct {
		Locations map[string]*location `json:"locationMap"`
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte(byteOrderMark)), &file); err != nil {
		return nil, fmt.Errorf("it is not a segment file: %w", err)
	}
	if file.Locations == nil {
		return nil, errors.New("it has no locationMap")
	}
	locations := make([]Location, 0, len(file.Locations))
	for _, dir := range slices.Sorted(maps.Keys(file.Locations)) {
		l := cmp.Or(file.Locations[dir], &location{})
		if !l.Status.Known() {
			return nil, fmt.Errorf("location %q has the unfamiliar status %q", dir, l.Status)
		}
		if slices.Contains(strings.Split(dir, "/"), "..") || strings.ContainsRune(dir, 0) {
			return nil, fmt.Errorf("location %q could lead out of the table", dir)
		}
		if i := slices.IndexFunc(l.Files, func(name string) bool { return !IsBaseName(name) }); i >= 0 {
			return nil, fmt.Errorf("%q is not a plain file name", l.Files[i])
		}
		if l.Merged != "" && !IsBaseName(l.Merged) {
			return nil, fmt.Errorf("%q is not a plain file name", l.Merged)
		}
		locations = append(locations, Location{Dir: dir, Relative: l.Relative, Dropped: l.Status != Success, Merged: l.Merged, Files: l.Files})
	}
	return locations, nil
}
