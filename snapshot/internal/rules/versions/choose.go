package versions

import (
	"errors"
	"fmt"
	"sort"
	"strings"
	"time"
)

// ErrUnknown matches the error for a name or a time that no version has.
var ErrUnknown = errors.New("no such version")

type unknown string

func (u unknown) Error() string        { return string(u) }
func (u unknown) Is(target error) bool { return target == ErrUnknown }

// ParseTime reads the time in a version's name, with or without its milliseconds.
func ParseTime(text string) (time.Time, bool) {
	at, err := time.Parse("2006-01-02T15-04-05Z", text)
	return at, err == nil && !strings.Contains(text, ",")
}

// Named returns the index of the version with a name, or of the one in force
// at a time that is written as in a name.
func (h *History) Named(name string) (int, error) {
	stamp, _, hasAction := strings.Cut(name, "@")
	if at, ok := ParseTime(stamp); ok {
		index, err := h.At(at)
		if !hasAction || err == nil && h.Versions[index].Name() == name {
			return index, err
		}
	}
	return 0, unknown(fmt.Sprintf("it has no version %s; `carbonfs history` lists them", name))
}

// At returns the index of the version that was in force at a time.
func (h *History) At(at time.Time) (int, error) {
	index := sort.Search(len(h.Versions), func(i int) bool { return h.Versions[i].At > at.UnixMilli() }) - 1
	when := at.UTC().Format(timeLayout)
	switch {
	case len(h.Versions) == 0:
		return 0, unknown("it has no versions, since nothing is known to have been loaded")
	case index < 0:
		return 0, unknown(fmt.Sprintf("%s is before its first known version, %s; name that one or a later one", when, h.Versions[0].Name()))
	case h.Versions[index].Until != 0 && at.UnixMilli() >= h.Versions[index].Until:
		return 0, unknown(fmt.Sprintf("the version in force at %s has been reaped; `carbonfs history` lists those that are left", when))
	}
	return index, nil
}
