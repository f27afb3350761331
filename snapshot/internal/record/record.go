// Package record reads and writes the file in which carbonfs records a table's
// versions. It works on bytes and does no I/O. Later releases must keep reading
// all that it writes; docs/formats.md describes it.
package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/tidwall/gjson"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// Path is the file's place in a table's folder.
const Path = journal.Dir + "/history"

// TailPath has the newest lines of a long record on a store that cannot append. They
// are merged into the file at Path once they would have more than MaxTail bytes.
const (
	TailPath = Path + ".tail"
	MaxTail  = 48 << 10
)

// MaxBytes bounds what is read.
const MaxBytes = 1 << 30

const (
	format = 2
	// sumWidth is the length of a checksum, in hex digits.
	sumWidth = 8
	// lineSize is roughly the length of a line without its entries.
	lineSize = 100
	// latest is the last millisecond of the year 9999, after which a time has no name.
	latest = 253402300799999
)

// Line is one version, as its difference from the version on the line before.
// A line with the time of the one before it continues that version: some
// statements commit twice.
type Line struct {
	// At is the time of the commit in milliseconds. It rises from version to version.
	At     int64  `json:"at"`
	Action string `json:"action"`
	// Added and Retired are the ids that the statement made live, and that it retired.
	Added   []string `json:"added,omitempty"`
	Retired []string `json:"retired,omitempty"`
	// Restored is, for a restore, the At of the version that it brought back.
	Restored int64 `json:"restored,omitempty"`
	// Undo is set for an undo.
	Undo *Undo `json:"undo,omitempty"`
	// Doubt says what is unknown about a version that is not certain.
	Doubt string `json:"doubt,omitempty"`
	// Gap is set if statements that have left no version may lie between the line before and this one.
	Gap bool `json:"gap,omitempty"`
	// Until is when the next version began, if the line of that version has been dropped.
	Until int64 `json:"until,omitempty"`

	// Drop has the ids that leave the live entries. Put has the entries that
	// then join them, or replace the one with their id.
	Drop []string        `json:"drop,omitempty"`
	Put  []*carbon.Entry `json:"-"`
	// Updates names the version's tableupdatestatus, or is empty.
	Updates string `json:"updates,omitempty"`
	// Next is the lowest id that no load had used.
	Next int64 `json:"next,omitempty"`
	// Own is the time of the newest recall, restore or undo that the versions so far account for.
	Own int64 `json:"own,omitempty"`
}

// Undo says what an undo did.
type Undo struct {
	// Of has the At of each statement that it took back.
	Of []int64 `json:"of"`
	// Returned and Removed count rows. Removed means nothing unless Counted is set.
	Returned int64 `json:"returned"`
	Removed  int64 `json:"removed"`
	Counted  bool  `json:"counted"`
}

type encoded struct {
	Line
	// After is the checksum of the line before, so that no line can go unnoticed. Format 1 lacks it.
	After   string            `json:"after,omitempty"`
	Entries []json.RawMessage `json:"put,omitempty"`
}

type header struct {
	Format int `json:"carbonfs-history"`
}

// Header returns the first line of the file.
func Header() []byte { return fmt.Appendf(nil, "{\"carbonfs-history\":%d}\n", format) }

// IsChained reports whether a file has today's format, in which each line names the one before.
func IsChained(data []byte) bool { return bytes.HasPrefix(data, Header()) }

// LastLine returns the end of a whole file, which is all that Append needs of it.
func LastLine(data []byte) []byte {
	return data[bytes.LastIndexByte(bytes.TrimSuffix(data, []byte("\n")), '\n')+1:]
}

// lastSum returns the checksum of the last line, or "" if that is the header.
func lastSum(data []byte) string {
	if last := LastLine(data); len(last) > sumWidth && last[sumWidth] == ' ' {
		return string(last[:sumWidth])
	}
	return ""
}

// Continues reports whether a tail goes on where a file ends, unlike one that has been merged
// into it. A tail whose first line is damaged may do so, and is left for Parse to find.
func Continues(data, tail []byte) bool {
	first, _, _ := bytes.Cut(tail, []byte("\n"))
	sum, text, _ := bytes.Cut(first, []byte(" "))
	return len(tail) > 0 && IsChained(data) && (string(sum) != checksum(text) || gjson.GetBytes(text, "after").Str == lastSum(data))
}

// Append encodes lines after out, which is a whole file or its last line.
func Append(out []byte, lines ...Line) []byte {
	size, after := 0, lastSum(out)
	for i := range lines {
		if size += lineSize; len(lines[i].Put) > 0 {
			size += len(lines[i].Put) * len(lines[i].Put[0].JSON())
		}
	}
	out = slices.Grow(out, size)
	for _, line := range lines {
		e := encoded{Line: line, After: after, Entries: make([]json.RawMessage, len(line.Put))}
		for i, entry := range line.Put {
			e.Entries[i] = json.RawMessage(entry.JSON())
		}
		text, err := json.Marshal(e)
		if err != nil {
			panic(err) // Every entry was parsed from valid JSON.
		}
		after = checksum(text)
		out = fmt.Appendf(out, "%s %s\n", after, text)
	}
	return out
}

func checksum(text []byte) string { return fmt.Sprintf("%0*x", sumWidth, crc32.ChecksumIEEE(text)) }

// Admits reports whether Parse would take the times of these lines.
func Admits(lines []Line) bool { return len(lines) == 0 || lines[len(lines)-1].At <= latest }

// Parse reads the file. torn is set if its last line was cut short by a crash;
// that line is left out, and the file must be written anew before it grows.
func Parse(data []byte) (lines []Line, torn bool, err error) {
	first, rest, whole := bytes.Cut(data, []byte("\n"))
	var h header
	if err := json.Unmarshal(first, &h); err != nil || !whole || h.Format < 1 {
		return nil, false, errors.New("line 1 is not the header of a history")
	}
	if h.Format > format {
		return nil, false, fmt.Errorf("it has version %d, from a newer carbonfs than this one", h.Format)
	}
	lines = slices.Grow(lines, bytes.Count(rest, []byte("}\n")))
	before := ""
	for number := 2; len(rest) > 0; number++ {
		var text []byte
		text, rest, whole = bytes.Cut(rest, []byte("\n"))
		sum, text, _ := bytes.Cut(text, []byte(" "))
		if !whole || string(sum) != checksum(text) {
			if len(rest) == 0 {
				return lines, true, nil
			}
			return nil, false, fmt.Errorf("line %d does not match its checksum", number)
		}
		line, err := parseLine(text)
		if err == nil && h.Format > 1 && line.After != before {
			err = errors.New("a line is missing before it, or is out of place")
		}
		if err == nil && len(lines) > 0 && line.At < lines[len(lines)-1].At {
			err = errors.New("it is older than the line before")
		}
		if err != nil {
			return nil, false, fmt.Errorf("line %d: %w", number, err)
		}
		lines, before = append(lines, line.Line), string(sum)
	}
	return lines, false, nil
}

// parseLine lets through no name that could lead out of the table.
func parseLine(text []byte) (e encoded, _ error) {
	if err := json.Unmarshal(text, &e); err != nil {
		return e, err
	}
	switch {
	case min(e.At, e.Until, e.Restored, e.Next) < 0 || max(e.At, e.Until, e.Restored) > latest:
		return e, errors.New("a number is out of range")
	case !carbon.IsBaseName(e.Action):
		return e, fmt.Errorf("%q is not an action", e.Action)
	case e.Updates != "" && carbon.UpdateFileStamp(e.Updates) == 0:
		return e, fmt.Errorf("%q is not the name of a tableupdatestatus", e.Updates)
	case slices.ContainsFunc(slices.Concat(e.Added, e.Retired, e.Drop), func(id string) bool { return !carbon.IsID(id) }):
		return e, errors.New("it names something that is not a segment id")
	}
	for _, text := range e.Entries {
		entry, err := carbon.ParseEntry(string(text))
		if err != nil {
			return e, fmt.Errorf("an entry is damaged: %w", err)
		}
		if !carbon.IsID(entry.ID) || !entry.Status.Live() || entry.SegmentFile != "" && !carbon.IsBaseName(entry.SegmentFile) {
			return e, fmt.Errorf("the entry %q is not that of a live segment", entry.ID)
		}
		e.Put = append(e.Put, entry)
	}
	return e, nil
}
