package carbon

import (
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
)

const (
	keyExtraInfo    = "extraInfo"
	keyFirstChanged = "updateDeltaStartTimestamp"
)

// textOrNone removes the key if value is empty.
func textOrNone(key, value string) field {
	if value == "" {
		return field{key: key}
	}
	return text(key, value)
}

// WithSegmentFile returns the entry naming another .segment file.
func (e *Entry) WithSegmentFile(name string) *Entry {
	if e.SegmentFile == name {
		return e
	}
	return e.with(textOrNone(keySegmentFile, name))
}

// WithUpdateFile returns the entry naming another tableupdatestatus, or none.
func (e *Entry) WithUpdateFile(name string) *Entry {
	if e.UpdateFile == name {
		return e
	}
	return e.with(textOrNone(keyUpdateFile, name))
}

// WithPath returns the entry as that of a segment which was added from a folder. Engines delete no file of such a segment.
func (e *Entry) WithPath(url string) *Entry { return e.with(text(keyPath, url)) }

// ExtraInfo returns a text that engines keep, and read only in a materialized view.
func (e *Entry) ExtraInfo() string { return gjson.Get(e.text, keyExtraInfo).Str }

// WithExtraInfo returns the entry with another ExtraInfo.
func (e *Entry) WithExtraInfo(info string) *Entry { return e.with(textOrNone(keyExtraInfo, info)) }

// FirstChangedAt is the time of the first DELETE, UPDATE or DROP PARTITION, or 0.
func (e *Entry) FirstChangedAt() int64 {
	if e.ChangedAt == 0 {
		return 0
	}
	return number(scalar(gjson.Get(e.text, keyFirstChanged)))
}

// WithFirstChangedAt returns the entry with another FirstChangedAt. 0 leaves it as it is.
func (e *Entry) WithFirstChangedAt(ms int64) *Entry {
	if ms == 0 || ms == e.FirstChangedAt() {
		return e
	}
	return e.with(text(keyFirstChanged, strconv.FormatInt(ms, 10)))
}

// Placeholder returns an entry for a segment that is gone, which only keeps its id from being used.
func Placeholder(id string) *Entry {
	return (&Entry{text: "{}"}).with(text(keyID, id), text(keyStatus, string(MarkedForDelete)), text(keyVisibility, "false")).WithStartTime()
}

// WithStartTime returns the entry with a loadStartTime, which engines take for granted. Start stays 0 if it had none.
func (e *Entry) WithStartTime() *Entry {
	if e.Start != 0 || gjson.Get(e.text, keyStart).Type != gjson.Null {
		return e
	}
	return e.with(text(keyStart, "0"))
}

// SegmentFileName names the .segment file that a segment was given at a time.
func SegmentFileName(id string, stamp int64) string {
	return id + "_" + strconv.FormatInt(stamp, 10) + ".segment"
}

// UpdateFileName undoes UpdateFileStamp.
func UpdateFileName(stamp int64) string { return "tableupdatestatus-" + strconv.FormatInt(stamp, 10) }

// WithTableID returns the content of a schema file with another table id.
func WithTableID(schema []byte, id string) ([]byte, error) {
	// In Thrift's compact encoding: field 1, a struct, and in it field 1, a string.
	const start = "\x1c\x18"
	if len(schema) > len(start) && string(schema[:len(start)]) == start {
		size, width := binary.Uvarint(schema[len(start):])
		if rest := schema[len(start)+max(width, 0):]; width > 0 && size <= uint64(len(rest)) {
			return slices.Concat(binary.AppendUvarint([]byte(start), uint64(len(id))), []byte(id), rest[size:]), nil
		}
	}
	return nil, errors.New("it does not start with a table id")
}
