package journal

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Day is the unit "d".
const Day = 24 * time.Hour

const (
	year        = 365 * Day
	maxDuration = 100 * year
)

// units has no month, since months differ in length.
var units = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond, "ms": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": Day, "day": Day, "days": Day,
	"w": 7 * Day, "wk": 7 * Day, "wks": 7 * Day, "week": 7 * Day, "weeks": 7 * Day,
	"y": year, "yr": year, "yrs": year, "year": year, "years": year,
}

var (
	amount      = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)(\pL+)`)
	splitNumber = regexp.MustCompile(`[\d.][\s\pZ]+[\d.]`)
	capitalM    = regexp.MustCompile(`[\d.]M(\PL|$)`)
	// portable durations are those that every release reads.
	portable = regexp.MustCompile(`^(0|(\d+(\.\d+)?d)?(\d+(\.\d+)?(h|m|s|ms|us|ns))*)$`)
)

func withoutSpaces(text string) string { return strings.Join(strings.Fields(text), "") }

// ParseDuration reads a duration such as 90m, 1d12h, 2w, +3d or "30 days", of up
// to a century. A year is 365 days. Case does not matter, so 6M is six minutes.
func ParseDuration(text string) (time.Duration, error) {
	malformed := fmt.Errorf("%q is not a duration such as 90m, 12h, 7d or 2w", text)
	rest := strings.TrimPrefix(strings.ToLower(withoutSpaces(text)), "+")
	if rest == "" || splitNumber.MatchString(text) {
		return 0, malformed
	}
	if rest == "0" {
		return 0, nil
	}
	var total time.Duration
	for rest != "" {
		m := amount.FindStringSubmatch(rest)
		switch {
		case m != nil && strings.HasPrefix(m[2], "mo"):
			return 0, fmt.Errorf("%q is in months, which differ in length; give days, such as 30d", text)
		case m == nil || units[m[2]] == 0:
			return 0, malformed
		}
		d, ok := times(m[1], units[m[2]])
		if total += d; !ok || total > maxDuration {
			return 0, fmt.Errorf("%q is more than a century", text)
		}
		rest = rest[len(m[0]):]
	}
	return total, nil
}

// times multiplies a unit by a decimal number. It fails beyond a century.
func times(number string, unit time.Duration) (time.Duration, bool) {
	count, _ := strconv.ParseFloat(number, 64) // Too many digits give +Inf.
	if count*float64(unit) > float64(maxDuration) {
		return 0, false
	}
	// The standard library is exact where floating point is not.
	for _, name := range []string{"ns", "us", "ms", "s", "m", "h"} {
		if units[name] == unit {
			d, err := time.ParseDuration(number + name)
			return d, err == nil
		}
	}
	return time.Duration(count * float64(unit)), true
}

// IsAmbiguous reports whether a duration has the unit M, which ParseDuration
// reads as minutes, and many people write for months.
func IsAmbiguous(text string) bool { return capitalM.MatchString(withoutSpaces(text)) }

// portableDuration spells a duration so that every release reads it, and none as shorter.
func portableDuration(text string) (string, error) {
	d, err := ParseDuration(text)
	if short := strings.ToLower(withoutSpaces(text)); err != nil || portable.MatchString(short) {
		return short, err
	}
	return FormatDuration(d + time.Second - 1), nil
}

// FormatTime gives a time in UTC to the millisecond, as policies and commands take it.
func FormatTime(at time.Time) string { return at.UTC().Format("2006-01-02T15:04:05.000Z") }

// FormatDuration gives whole seconds in the form that ParseDuration reads.
func FormatDuration(d time.Duration) string {
	var out strings.Builder
	for i, unit := range []time.Duration{Day, time.Hour, time.Minute, time.Second} {
		if n := d / unit; n > 0 {
			fmt.Fprintf(&out, "%d%c", n, "dhms"[i])
			d %= unit
		}
	}
	if out.Len() == 0 {
		return "0s"
	}
	return out.String()
}
