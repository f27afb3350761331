package carbon

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// Earliest is in 1973. A time before it was typed in seconds, not milliseconds.
const Earliest = 100_000_000_000

// Status is an entry's loadStatus.
type Status string

// The statuses that carbonfs sets or tells apart.
const (
	Success             Status = "Success"
	Failure             Status = "Failure"
	MarkedForDelete     Status = "Marked for Delete"
	Compacted           Status = "Compacted"
	InProgress          Status = "In Progress"
	OverwriteInProgress Status = "Overwrite In Progress"
	Streaming           Status = "Streaming"

	streamingFinish Status = "Streaming Finish"
	partialSuccess  Status = "Partial Success"
	markedForUpdate Status = "Marked for Update"
	update          Status = "Update"
)

var statuses = []Status{
	Success, Compacted, MarkedForDelete, Failure, InProgress, OverwriteInProgress,
	Streaming, streamingFinish, partialSuccess, markedForUpdate, update,
}

// Live reports whether engines read a segment with this status.
func (s Status) Live() bool {
	return s == Success || s == partialSuccess || s == markedForUpdate || s == Streaming || s == streamingFinish
}

// Retired reports whether engines have finished with a segment for good.
func (s Status) Retired() bool { return s == Compacted || s == MarkedForDelete || s == Failure }

// Loading reports whether a load has begun and not ended.
func (s Status) Loading() bool { return s == InProgress || s == OverwriteInProgress }

// Known reports whether some release of CarbonData writes this status.
func (s Status) Known() bool { return s.Live() || s.Retired() || s.Loading() || s == update }

const (
	keyID          = "loadName"
	keyStatus      = "loadStatus"
	keyStart       = "loadStartTime"
	keyEnd         = "timestamp"
	keyRetired     = "modificationOrDeletionTimestamp"
	keyRetiredOld  = "modificationOrdeletionTimesStamp" // Up to 2.0.1. Neither generation reads the other's.
	keyMerged      = "mergedLoadName"
	keyVisibility  = "visibility"
	keyDataSize    = "dataSize"
	keyIndexSize   = "indexSize"
	keySegmentFile = "segmentFile"
	keyChanged     = "updateDeltaEndTimestamp"
	keyUpdateFile  = "updateStatusFileName"
	keyFormat      = "fileFormat"
	keyPath        = "path"
)

var entryKeys = []string{
	keyID, keyStatus, keyStart, keyEnd, keyRetired, keyRetiredOld, keyMerged, keyVisibility,
	keyDataSize, keyIndexSize, keySegmentFile, keyChanged, keyUpdateFile, keyFormat, keyPath,
}

// Entry is one immutable element of tablestatus. It keeps its JSON text, so
// that keys we do not know survive. Times are epoch milliseconds, or 0.
type Entry struct {
	text string

	ID          string
	Status      Status
	MergedInto  string
	SegmentFile string
	UpdateFile  string
	// Path is set for an added segment, whose files are its owner's.
	Path string

	Start, End int64
	// RetiredAt is 0 unless the entry has a deletion time that can be trusted.
	RetiredAt int64
	// retiredOn is a deletion date from before 1.3, taken as UTC. It is in its writer's zone, so it starts no countdown.
	retiredOn int64
	// ChangedAt is the time of the last DELETE, UPDATE or DROP PARTITION.
	ChangedAt int64
	Size      int64

	Invisible bool
	// HasMergedKey is set even if MergedInto is empty, which engines tell from its absence.
	HasMergedKey bool
	// Streamed is true of the row format that streaming writes.
	Streamed bool
	// Foreign is true of added Parquet or ORC files.
	Foreign bool
	// revived is set if text is from before Revived. Earlier versions have many such entries, and seldom need their text.
	revived bool
}

// ParseEntry reads the result of Entry.JSON.
func ParseEntry(text string) (*Entry, error) {
	if err := validJSON(text); err != nil {
		return nil, err
	}
	e := &Entry{}
	return e, e.parse(gjson.Parse(text))
}

// JSON returns the entry as it stands in the file.
func (e *Entry) JSON() string {
	if e.revived {
		return edit(e.text, []field{text(keyStatus, string(e.Status)), {key: keyMerged}, {key: keyRetired}, {key: keyRetiredOld}})
	}
	return e.text
}

func (e *Entry) parse(object gjson.Result) (err error) {
	if !object.IsObject() {
		return errors.New("it is not a JSON object")
	}
	e.text = object.Raw
	var seen uint
	object.ForEach(func(key, value gjson.Result) bool {
		for i, known := range entryKeys {
			switch {
			case len(known) != len(key.Str):
				continue
			case known == key.Str && seen&(1<<i) != 0:
				err = fmt.Errorf("it has the key %s twice", known)
			case known == key.Str && value.Type == gjson.JSON:
				err = fmt.Errorf("its %s is not a string", known)
			case known == key.Str:
				seen |= 1 << i
				e.set(known, scalar(value))
				e.HasMergedKey = e.HasMergedKey || known == keyMerged && value.Type != gjson.Null
			case strings.EqualFold(known, key.Str):
				err = fmt.Errorf("engines ignore its key %q, which must be spelled %s", key.Str, known)
			default:
				continue
			}
			break
		}
		return err == nil
	})
	if e.RetiredAt < Earliest {
		e.RetiredAt = 0
	}
	switch {
	case err != nil:
		return err
	case e.ID == "":
		return errors.New("it has no " + keyID)
	case e.Status == "":
		return errors.New("it has no " + keyStatus)
	}
	return e.checkStatusSpelling()
}

// HasDeletionTime is true also of a date from before 1.3, for which RetiredAt is 0.
func (e *Entry) HasDeletionTime() bool { return e.RetiredAt != 0 || e.retiredOn != 0 }

// RetiredByChange reports whether the entry was retired at the moment of its last DELETE, UPDATE or DROP PARTITION.
func (e *Entry) RetiredByChange() bool {
	if e.RetiredAt != 0 {
		return e.RetiredAt == e.ChangedAt
	}
	// Every zone is a whole number of quarter hours from UTC. Some dates have no milliseconds.
	zone := time.UnixMilli(e.retiredOn).Truncate(time.Second).Sub(time.UnixMilli(e.ChangedAt).Truncate(time.Second))
	return e.retiredOn != 0 && zone.Abs() <= 14*time.Hour && zone%(15*time.Minute) == 0
}

func (e *Entry) checkStatusSpelling() error {
	if e.Status.Known() {
		return nil
	}
	for _, known := range statuses {
		if strings.EqualFold(strings.TrimSpace(string(e.Status)), string(known)) {
			return fmt.Errorf("engines do not know its status %q, which must be spelled %q", e.Status, known)
		}
	}
	return nil
}

// scalar reads a value as the engine does: numbers and booleans stand for their text.
func scalar(value gjson.Result) string {
	switch value.Type {
	case gjson.String:
		return value.Str
	case gjson.Null:
		return ""
	default:
		return value.Raw
	}
}

func (e *Entry) set(key, value string) {
	switch key {
	case keyID:
		e.ID = value
	case keyStatus:
		e.Status = Status(value)
	case keyStart:
		e.Start = loadTime(value)
	case keyEnd:
		e.End = loadTime(value)
	case keyRetired, keyRetiredOld:
		if e.RetiredAt = max(e.RetiredAt, number(value)); !digits(value) && loadTime(value) >= Earliest {
			e.retiredOn = loadTime(value)
		}
	case keyMerged:
		e.MergedInto = value
	case keyVisibility:
		e.Invisible = strings.EqualFold(value, "false")
	case keyDataSize, keyIndexSize:
		e.Size += number(value)
	case keySegmentFile:
		e.SegmentFile = value
	case keyChanged:
		e.ChangedAt = number(value)
	case keyUpdateFile:
		e.UpdateFile = value
	case keyFormat:
		e.Streamed = strings.EqualFold(value, "row_v1")
		e.Foreign = value != "" && !e.Streamed && !strings.EqualFold(value, "columnar_v3") && !strings.HasPrefix(strings.ToLower(value), "carbon")
	case keyPath:
		if !strings.EqualFold(value, "NA") {
			e.Path = value
		}
	}
}

func number(text string) (n int64) {
	if !digits(text) {
		return 0
	}
	for i := range len(text) {
		n = 10*n + int64(text[i]-'0')
	}
	return n
}

// loadTime takes the dates of 1.2 and earlier as UTC, so that all hosts agree on them.
func loadTime(text string) int64 {
	const layout = "02-01-2006 15:04:05"
	if n := number(text); n != 0 || len(text) < len(layout) {
		return n
	}
	at, err := time.Parse(layout, text[:len(layout)])
	if err != nil {
		return 0
	}
	return at.UnixMilli() + number(strings.TrimPrefix(text[len(layout):], ":"))
}
