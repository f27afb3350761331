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

const maxDuration = 100 * 365 * Day

var (
	days        = regexp.MustCompile(`^(\d+(?:\.\d+)?)d(.*)$`)
	splitNumber = regexp.MustCompile(`[\d.][\s\pZ]+[\d.]`)
)

// ParseDuration reads a duration such as 90m, 7d or 1d12h, of up to a century.
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.ToLower(strings.Join(strings.Fields(text), ""))
	count := 0.0
	if m := days.FindStringSubmatch(rest); m != nil {
		count, _ = strconv.ParseFloat(m[1], 64) // Too many digits give +Inf, which is refused below.
		rest = "0s" + m[2]
		if m[2] != "" && (m[2][0] < '0' || m[2][0] > '9') {
			rest = ""
		}
	}
	d, err := time.ParseDuration(rest)
	if err != nil || d < 0 || splitNumber.MatchString(text) {
		return 0, fmt.Errorf("%q is not a duration such as 90m, 12h or 7d", text)
	}
	if count*float64(Day)+float64(d) > float64(maxDuration) {
		return 0, fmt.Errorf("%q is more than a century", text)
	}
	return time.Duration(count*float64(Day)) + d, nil
}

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
