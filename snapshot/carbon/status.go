package carbon

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"
)

const byteOrderMark = "\ufeff"

// ParseStatus reads tablestatus or its history. It accepts what the engine
// accepts of a repair by hand, and says what is wrong with the rest.
func ParseStatus(data string) ([]*Entry, error) {
	array, err := oneLineArray(data)
	if err != nil {
		return nil, err
	}
	var entries []*Entry
	array.ForEach(func(_, object gjson.Result) bool {
		e := &Entry{}
		if len(entries) == maxEntries {
			err = fmt.Errorf("it has more than %d entries", maxEntries)
		} else if err = e.parse(object); err != nil {
			err = fmt.Errorf("entry %d: %w", len(entries)+1, err)
		}
		entries = append(entries, e)
		return err == nil
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

func oneLineArray(data string) (gjson.Result, error) {
	data = strings.TrimRight(strings.TrimPrefix(data, byteOrderMark), " \t\r\n")
	switch {
	case data == "":
		return gjson.Result{}, errors.New("it is empty")
	case strings.HasPrefix(data, "\xff\xfe"), strings.HasPrefix(data, "\xfe\xff"):
		return gjson.Result{}, errors.New("it is UTF-16, and engines read only UTF-8")
	}
	if err := validJSON(data); err != nil {
		return gjson.Result{}, err
	}
	if strings.Contains(data, "\n") || strings.Contains(data, "\r") {
		return gjson.Result{}, errors.New("it is spread over several lines, and engines read only the first")
	}
	array := gjson.Parse(data)
	if !array.IsArray() {
		return gjson.Result{}, errors.New("it is not a JSON array")
	}
	return array, nil
}

// validJSON also bounds nesting, at encoding/json's 10,000 levels.
func validJSON(text string) error {
	data := unsafe.Slice(unsafe.StringData(text), len(text)) // Only read; a copy could be a gigabyte.
	if json.Valid(data) {
		return nil
	}
	err := json.Unmarshal(data, &struct{}{})
	if syntax := (*json.SyntaxError)(nil); errors.As(err, &syntax) {
		return fmt.Errorf("it is not valid JSON at byte %d: %w", syntax.Offset, err)
	}
	return fmt.Errorf("it is not valid JSON: %w", err)
}

// FormatStatus writes entries on one line, as engines require.
func FormatStatus(entries []*Entry) []byte {
	size := 2
	for _, e := range entries {
		size += len(e.text) + 1
	}
	out := append(make([]byte, 0, size), '[')
	for i, e := range entries {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, e.JSON()...)
	}
	return append(out, ']')
}

// Protected returns the entries that must stay in tablestatus even when their
// files are gone. Readers take the name of tableupdatestatus from the first,
// writers put it on "0", and the next id is counted from the highest.
func Protected(entries []*Entry) map[*Entry]bool {
	protected := map[*Entry]bool{}
	var highest *Entry
	for i, e := range entries {
		if i == 0 || e.ID == "0" {
			protected[e] = true
		}
		if highest == nil || LoadNumber(e.ID) > LoadNumber(highest.ID) ||
			LoadNumber(e.ID) == LoadNumber(highest.ID) && IsMergedID(highest.ID) {
			highest = e
		}
	}
	if highest != nil {
		protected[highest] = true
	}
	return protected
}
