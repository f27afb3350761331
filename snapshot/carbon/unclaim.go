package carbon

import (
	"bytes"
	"strings"

	"github.com/tidwall/gjson"
)

// Unclaimed undoes Claimed, for a segment whose files are back.
func (e *Entry) Unclaimed() *Entry {
	if !e.Invisible {
		return e
	}
	return e.with(field{key: keyVisibility})
}

// UpdateRows returns the rows of a tableupdatestatus as they stand in the file, by segment id.
func UpdateRows(data string) (map[string][]string, error) {
	array, err := oneLineArray(data)
	rows := map[string][]string{}
	for _, row := range array.Array() {
		id := scalar(row.Get("segmentName"))
		rows[id] = append(rows[id], row.Raw)
	}
	return rows, err
}

// WithUpdateRows adds rows that UpdateRows gave to a sound tableupdatestatus.
func WithUpdateRows(data []byte, rows []string) []byte {
	out := bytes.Clone(data[:bytes.LastIndexByte(data, ']')])
	if len(gjson.ParseBytes(data[bytes.IndexByte(data, '['):]).Array()) > 0 {
		out = append(out, ',')
	}
	return append(out, strings.Join(rows, ",")+"]"...)
}
