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

// Name is that of a version with a time in milliseconds, and an action.
func Name(at int64, action string) string { return timeOf(at) + "@" + action }

// ParseTime reads a date and a time with its zone: as in a version's name, or as
// people type it. A fraction of a second is optional. It is the only grammar of times.
func ParseTime(text string) (time.Time, bool) {
	if at, err := time.Parse("2006-01-02T15-04-05Z", text); err == nil {
		return at, !strings.Contains(text, ",")
	}
	for _, wall := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", "2006-01-02 15:04:05", "2006-01-02 15:04"} {
		for _, zone := range []string{"Z07:00", " Z07:00", "Z0700", " Z0700", "Z07", " Z07", " UTC"} {
			if at, err := time.ParseInLocation(wall+zone, text, time.UTC); err == nil {
				return at, true
			}
		}
	}
	return time.Time{}, false
}

// Named returns the index of the version with a name, or of the one in force
// at a time that ParseTime reads, or at a change to the columns.
func (h *History) Named(name string) (int, error) {
	stamp, action, hasAction := strings.Cut(name, "@")
	if at, ok := ParseTime(stamp); ok {
		index, err := h.At(at)
		if !hasAction || err == nil && (h.Versions[index].Name() == name || action == Alter) {
			return index, err
		}
	}
	return 0, unknown(fmt.Sprintf("it has no version %s; `carbonfs history` lists them, and a time is written like 2030-06-30T09:40+08:00", name))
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
