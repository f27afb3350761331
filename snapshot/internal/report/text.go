package report

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// FormatBytes gives a size in decimal units, rounded down to one place.
func FormatBytes(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10) + " B"
	}
	unit := 0
	for n /= 100; n >= 10_000; n /= 1000 {
		unit++
	}
	return fmt.Sprintf("%d.%d %cB", n/10, n%10, "kMGTPE"[unit])
}

// Plain escapes whatever could break a line or steer a terminal.
func Plain(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return text
	}
	quoted := strconv.QuoteToGraphic(text)
	return strings.NewReplacer(`\"`, `"`, `\\`, `\\`).Replace(quoted[1 : len(quoted)-1])
}
