package carbon

import (
	"cmp"
	"strconv"
	"strings"
)

// Kind is the sort of file that a name stands for. The guard puts files back in this order.
type Kind int

// The kinds of file.
const (
	Unknown Kind = iota
	Data
	Delta
	Index
	SegmentFile
	// Temporary is a folder that a load fills and then removes.
	Temporary
)

const (
	mergedIndexSuffix = ".carbonindexmerge"
	segmentPrefix     = "Segment_"
)

// Name is what a file's name suggests. Only metadata proves whose file it is.
type Name struct {
	Kind Kind
	// Base is the name of the file that a .crc or .write file goes with, or else the name itself.
	Base string
	// ID is the segment's id, if the name has one.
	ID    string
	Stamp int64
	// Block is the part that a data file shares with its deltas.
	Block string
}

// ParseName reads the name of a file in a table.
func ParseName(name string) Name {
	if inner, ok := strings.CutSuffix(name, ".crc"); ok && len(inner) > 1 && inner[0] == '.' {
		name = inner[1:]
	}
	name = strings.TrimSuffix(strings.TrimSuffix(name, ".write"), ".inprogress")
	n := Name{Base: name}
	dot := strings.LastIndexByte(name, '.')
	if dot <= 0 {
		return n
	}
	switch stem := name[:dot]; name[dot:] {
	case ".carbondata", ".partitionmap":
		n.hyphenated(Data, stem, 5)
	case ".deletedelta":
		n.hyphenated(Delta, stem, 5)
	case ".carbonindex":
		n.hyphenated(Index, stem, 3)
	case mergedIndexSuffix:
		n.underscored(Index, stem)
	case ".segment":
		n.underscored(SegmentFile, stem)
	case ".tmp":
		if n.underscored(Temporary, stem); n.Stamp == 0 {
			return Name{Base: name}
		}
	}
	return n
}

// hyphenated reads "…-<id>-<stamp>[.<codec>]". Before 1.4 there is no id, and one hyphen fewer.
func (n *Name) hyphenated(kind Kind, stem string, hyphensWithID int) {
	n.Kind = kind
	last := strings.LastIndexByte(stem, '-')
	if last < 0 {
		return
	}
	stamp, _, _ := strings.Cut(stem[last+1:], ".")
	n.Stamp = number(stamp)
	if kind != Index {
		n.Block = stem[:last]
	}
	if id := stem[strings.LastIndexByte(stem[:last], '-')+1 : last]; IsID(id) && strings.Count(stem, "-") >= hyphensWithID {
		n.ID = id
	}
}

// underscored reads "[<id>_]<stamp>".
func (n *Name) underscored(kind Kind, stem string) {
	n.Kind = kind
	id, stamp, ok := strings.Cut(stem, "_")
	if !ok {
		n.Stamp = number(stem)
	} else if IsID(id) {
		n.ID, n.Stamp = id, number(stamp)
	}
}

// DeltaName names the delete delta of a block.
func DeltaName(block string, stamp int64) string {
	return block + "-" + strconv.FormatInt(stamp, 10) + ".deletedelta"
}

// StatusVersion returns the time in the name of a tablestatus_<ts> file, or 0.
func StatusVersion(name string) int64 {
	stamp, ok := strings.CutPrefix(name, "tablestatus_")
	if !ok {
		return 0
	}
	return number(stamp)
}

// IsIndexShardFile recognises the files that mark a bloom or Lucene index.
func IsIndexShardFile(name string) bool {
	return strings.HasSuffix(name, ".bloomindex") || strings.HasSuffix(name, ".bloomindexmerge") ||
		strings.HasPrefix(name, "segments_") && !strings.Contains(name, ".")
}

// IsPartition reports whether a folder is named like a Hive partition.
func IsPartition(name string) bool { return strings.IndexByte(name, '=') > 0 }

// IsBaseName reports whether name can only mean an entry of the folder that it is looked up in.
func IsBaseName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}

// SegmentName returns "Segment_<id>".
func SegmentName(id string) string { return segmentPrefix + id }

// SegmentDir returns the folder of a segment of a plain table.
func SegmentDir(id string) string { return FactDir + "/" + segmentPrefix + id }

// SegmentLock names the lock that a running load holds.
func SegmentLock(id string) string { return segmentPrefix + id + ".lock" }

// SegmentID undoes SegmentName.
func SegmentID(name string) (string, bool) {
	id, ok := strings.CutPrefix(name, segmentPrefix)
	return id, ok && IsID(id)
}

// IsID reports whether id has the form 7 or 0.1.
func IsID(id string) bool {
	load, level, merged := strings.Cut(id, ".")
	return digits(load) && (!merged || digits(level))
}

// IsMergedID reports whether compaction made this id.
func IsMergedID(id string) bool { return strings.Contains(id, ".") }

// LoadNumber returns the integer part of an id.
func LoadNumber(id string) int64 {
	load, _, _ := strings.Cut(id, ".")
	return number(load)
}

// CompareIDs orders ids as people do: 0, 0.1, 0.2, 0.10, 1.
func CompareIDs(a, b string) int {
	loadA, levelA, _ := strings.Cut(a, ".")
	loadB, levelB, _ := strings.Cut(b, ".")
	if order := cmp.Compare(number(loadA), number(loadB)); order != 0 {
		return order
	}
	return cmp.Compare(number(levelA), number(levelB))
}

// digits accepts only what fits an int64.
func digits(text string) bool {
	for i := range len(text) {
		if text[i] < '0' || text[i] > '9' {
			return false
		}
	}
	return text != "" && len(text) <= 18
}
