package format

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"carbonfs/snapshot/carbon"
)

// WithDropped returns a .segment file in which some locations, by their keys, are dropped or not.
func WithDropped(segmentFile []byte, dropped map[string]bool) ([]byte, error) {
	return withLocations(segmentFile, maps.Keys(dropped), func(key string, fields location) string {
		if fields["status"] = quote(string(carbon.Success)); dropped[key] {
			fields["status"] = quote(string(carbon.MarkedForDelete))
		}
		return key
	})
}

// WithPlaces returns a .segment file in which some locations, by their keys, have moved to a URL or to a folder
// of the table, or are left out for "". One at a URL is no partition, since engines would delete that with the table.
func WithPlaces(segmentFile []byte, places map[string]string) ([]byte, error) {
	return withLocations(segmentFile, maps.Keys(places), func(key string, fields location) string {
		switch to := places[key]; {
		case to == "":
			return ""
		case strings.Contains(to, "://"):
			fields["isRelative"], fields["partitions"] = json.RawMessage("false"), json.RawMessage("[]")
			return to
		default:
			fields["isRelative"] = json.RawMessage("true")
			return path.Join("/", to)
		}
	})
}

type location map[string]json.RawMessage

// withLocations calls edit on the locations with some keys. edit returns the new key, or "" to leave that location out.
func withLocations(segmentFile []byte, keys iter.Seq[string], edit func(key string, fields location) string) ([]byte, error) {
	var file map[string]json.RawMessage
	var locations map[string]location
	err := json.Unmarshal(bytes.TrimPrefix(segmentFile, []byte("\ufeff")), &file)
	if err == nil {
		err = json.Unmarshal(file["locationMap"], &locations)
	}
	if err != nil {
		return nil, err
	}
	edited := map[string]location{}
	for key := range keys {
		if locations[key] == nil {
			return nil, fmt.Errorf("it has no location %q", key)
		}
		if to := edit(key, locations[key]); edited[to] != nil && to != "" {
			return nil, fmt.Errorf("it has two locations for %q", to)
		} else if to != "" {
			edited[to] = locations[key]
		}
		delete(locations, key)
	}
	maps.Copy(locations, edited)
	if file["locationMap"], err = json.Marshal(locations); err != nil {
		return nil, err
	}
	return json.Marshal(file)
}

// PartitionsOf returns the partition values that a .segment file gives for a location, by its key.
func PartitionsOf(segmentFile []byte, key string) []string {
	values := []string{}
	for _, value := range gjson.GetBytes(segmentFile, "locationMap").Map()[key].Get("partitions").Array() {
		values = append(values, value.Str)
	}
	return values
}

// NewSegmentFile returns a .segment file whose folders each have a merged index of one name.
// partitions has the partition values of each folder, which is relative to the table.
func NewSegmentFile(index string, partitions map[string][]string) []byte {
	locations := map[string]any{}
	for dir, values := range partitions {
		if dir == "." {
			dir = ""
		}
		locations["/"+dir] = map[string]any{"files": []string{}, "partitions": values, "status": carbon.Success, "mergeFileName": index, "isRelative": true}
	}
	data, _ := json.Marshal(map[string]any{"locationMap": locations}) // It is all strings.
	return data
}

// NewEntry returns the entry of a segment that was written at one moment.
func NewEntry(id string, at, dataBytes, indexBytes int64, hasDeletions bool) (*carbon.Entry, error) {
	changed := ""
	if hasDeletions {
		changed = fmt.Sprintf(`"updateDeltaEndTimestamp":"%d","updateDeltaStartTimestamp":"%[1]d",`, at)
	}
	return carbon.ParseEntry(fmt.Sprintf(`{"timestamp":"%d","loadStatus":"Success","loadName":%s,"dataSize":"%d","indexSize":"%d",%s"loadStartTime":"%[1]d","segmentFile":%[6]s}`,
		at, quote(id), dataBytes, indexBytes, changed, quote(carbon.SegmentFileName(id, at))))
}

// CopyNames returns the names of a data file and its index as file number k of a new segment. The file keeps its bucket and its codec.
func CopyNames(dataFile string, k int, id string, at int64) (data, index string) {
	_, tail, _ := strings.Cut(carbon.ParseName(dataFile).Block, "_batchno")
	bucket := "0"
	if parts := strings.Split(tail, "-"); len(parts) > 1 {
		bucket = parts[1]
	}
	_, suffix, _ := strings.Cut(dataFile[strings.LastIndexByte(dataFile, '-')+1:], ".")
	stem := fmt.Sprintf("%d_batchno0-%s-%s-%d", k, bucket, id, at)
	return "part-0-" + stem + "." + suffix, stem + ".carbonindex"
}

// NewDeletion returns the row of tableupdatestatus for a data file whose one delta has the time at. A file with no row left has no delta.
func NewDeletion(id, dataFile string, deleted int64, whole bool, at int64) carbon.Deletion {
	row := carbon.Deletion{Block: carbon.ParseName(dataFile).Block, File: dataFile, Rows: deleted, Whole: whole, First: at, Last: at}
	fields := map[string]string{
		"segmentName": id, "blockName": row.Block, "actualBlockName": dataFile, "deletedRowsInBlock": strconv.FormatInt(deleted, 10),
		"deleteDeltaStartTimestamp": strconv.FormatInt(at, 10), "deleteDeltaEndTimestamp": strconv.FormatInt(at, 10),
	}
	if whole {
		fields["segmentStatus"] = string(carbon.MarkedForDelete)
	}
	text, _ := json.Marshal(fields) // It is all strings.
	row.Text = string(text)
	return row
}

// Updates returns a tableupdatestatus with the rows of each segment.
func Updates(bySegment map[string][]carbon.Deletion) []byte {
	var rows []string
	for _, id := range slices.SortedFunc(maps.Keys(bySegment), carbon.CompareIDs) {
		for _, row := range bySegment[id] {
			rows = append(rows, row.Text)
		}
	}
	return []byte("[" + strings.Join(rows, ",") + "]")
}

// Why a segment is not live, if a recall could double its rows. Its entry says so too, since a copy of the table may lack the journal.
const (
	ByRestore = "retired by a restore"
	ByUndo    = "retired by an undo"
)

const takenBackFormat = "carbonfs: %s. "

// TakenBackBy returns ByRestore, ByUndo or "".
func TakenBackBy(e *carbon.Entry) string {
	info := e.ExtraInfo()
	for _, by := range []string{ByRestore, ByUndo} {
		if info != "" && strings.Contains(info, fmt.Sprintf(takenBackFormat, by)) {
			return by
		}
	}
	return ""
}

// WithTakenBackBy returns the entry with another TakenBackBy.
func WithTakenBackBy(e *carbon.Entry, by string) *carbon.Entry {
	old := TakenBackBy(e)
	if old == by {
		return e
	}
	info := strings.Replace(e.ExtraInfo(), fmt.Sprintf(takenBackFormat, old), "", 1)
	if theirs, _, _ := strings.Cut(info, "carbonfs"); by != "" {
		info = theirs + fmt.Sprintf(takenBackFormat, by) + info[len(theirs):]
	}
	return e.WithExtraInfo(info)
}
