package carbon

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// field is a key and its new value as JSON text. An empty value removes the key.
type field struct{ key, value string }

func text(key, value string) field {
	quoted, _ := json.Marshal(value) // Strings always encode.
	return field{key, string(quoted)}
}

func retiredAt(ms int64) []field {
	at := strconv.FormatInt(ms, 10)
	return []field{text(keyRetired, at), text(keyRetiredOld, at)}
}

func (e *Entry) with(fields ...field) *Entry {
	edited := &Entry{}
	_ = edited.parse(gjson.Parse(edit(e.JSON(), fields))) // No edit removes the id or the status.
	return edited
}

// edit changes an object's keys in place, adds new ones at the end, and keeps all else.
func edit(object string, fields []field) string {
	var out strings.Builder
	out.Grow(len(object) + 32)
	separator := byte('{')
	write := func(key, value string) {
		if value != "" {
			out.WriteByte(separator)
			out.WriteString(key)
			out.WriteByte(':')
			out.WriteString(value)
			separator = ','
		}
	}
	gjson.Parse(object).ForEach(func(key, value gjson.Result) bool {
		if i := slices.IndexFunc(fields, func(f field) bool { return f.key == key.Str }); i >= 0 {
			value.Raw, fields[i].value = fields[i].value, ""
		}
		write(key.Raw, value.Raw)
		return true
	})
	for _, f := range fields {
		write(`"`+f.key+`"`, f.value)
	}
	out.WriteByte('}')
	return out.String()
}

// Claimed returns the entry as cleanup leaves it: invisible.
func (e *Entry) Claimed() *Entry {
	if e.Invisible {
		return e
	}
	return e.with(field{keyVisibility, `"false"`})
}

// Revived returns the entry live again. It loses mergedLoadName, since engines
// would read a live entry under that id.
func (e *Entry) Revived() *Entry {
	live := *e
	live.revived, live.Status, live.MergedInto, live.HasMergedKey, live.RetiredAt, live.retiredOn = true, Success, "", false, 0, 0
	if e.Streamed {
		live.Status = streamingFinish
	}
	return &live
}

// Retired returns the entry with a new status and deletion time.
func (e *Entry) Retired(status Status, ms int64) *Entry {
	return e.with(append(retiredAt(ms), text(keyStatus, string(status)))...)
}

// Merged returns the entry as a compaction into the segment id leaves it.
func (e *Entry) Merged(id string, ms int64) *Entry {
	return e.with(append(retiredAt(ms), text(keyStatus, string(Compacted)), text(keyMerged, id))...)
}

// Marked returns the entry in a form that no engine reads or cleans before ms.
func (e *Entry) Marked(ms int64) *Entry { return e.Retired(Failure, ms) }

// Unmarked undoes Marked, given the entry from before it. A status that an
// engine has set since then stays.
func (e *Entry) Unmarked(before *Entry) *Entry {
	fields := []field{
		{keyRetired, gjson.Get(before.JSON(), keyRetired).Raw},
		{keyRetiredOld, gjson.Get(before.JSON(), keyRetiredOld).Raw},
	}
	if e.Status == Failure {
		fields = append(fields, text(keyStatus, string(before.Status)))
	}
	return e.with(fields...)
}
