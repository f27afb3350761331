package journal_test

import (
	"maps"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"carbonfs/snapshot/journal"
)

func TestPolicyReadsAsAnyEditorSavesIt(t *testing.T) {
	const clean = "retention=7d\nshield=true\nlock-type=hdfs\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	must(t, err)
	for _, text := range []string{
		clean, "\ufeff" + clean, utf16, strings.TrimSpace(clean), strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		"# Köln\n; caf\xe9\n\n  Retention = 7 D  # a week\n\tSHIELD\t=\tYes\nlock-type='HDFSLOCK'\nretention=\"7d\"\n",
	} {
		policy, err := journal.ParsePolicy([]byte(text))
		must(t, err)
		wantSame(t, journal.Policy{"retention": "7d", "shield": "true", "lock-type": "hdfs"}, policy)
	}
}

func TestOneBadLineFailsAPolicyWhole(t *testing.T) {
	for text, cause := range map[string]string{
		"":                           "empty",
		"\r\n":                       "empty",
		"keep=1\nretension=7d":       `line 2: "retension" is not one of the keys`,
		"retention: 7d":              "key=value",
		"[default]\nretention=7d":    "line 1",
		"retention=":                 "no value",
		"retention=7":                "not a duration",
		"retention=1,5d":             "not a duration",
		"retention=7d\nretention=1h": "line 2: retention is already set to 7d",
		"keep=-1":                    "not a whole number",
		"paused=maybe":               "neither true nor false",
		"lock-type=s3lock":           "cannot take locks",
		"lock-path=/caf\xe9":         "UTF-8",
		"\x00\x00\x00\x00":           "line 1",
	} {
		_, err := journal.ParsePolicy([]byte(text))
		wantError(t, err, cause)
	}
}

func TestEditingAPolicyKeepsItsCommentsAndRepairsTheLineItSets(t *testing.T) {
	got, err := journal.EditPolicy([]byte("# legal asked\r\nRetention = 7 months\r\nkeep=2 # undo\r\npaused=on\r\n"), journal.Policy{"retention": "49d", "paused": ""})
	must(t, err)
	wantSame(t, "# legal asked\nkeep=2 # undo\nretention=49d\n", string(got))

	// An empty file would read as a failed save.
	got, err = journal.EditPolicy([]byte("keep=2\n"), journal.Policy{"keep": ""})
	must(t, err)
	policy, err := journal.ParsePolicy(got)
	must(t, err)
	wantSame(t, journal.Policy{}, policy)
}

func FuzzPolicy(f *testing.F) {
	f.Add(frozen(f, "policy"), "retention=2h")
	f.Add([]byte("\ufeff; note\r\n KEEP = '3' # undo\r\n"), "keep=")
	f.Add([]byte("\xff\xfek\x00e\x00e\x00p\x00=\x001\x00"), "lock-path=/a b")
	f.Fuzz(func(t *testing.T, data []byte, setting string) {
		before, err := journal.ParsePolicy(data)
		key, value, settingErr := journal.ParseSetting(setting)
		// A second pair of quotes comes off at the next reading.
		if err != nil || settingErr != nil || strings.ContainsAny(value, `"'`) {
			return
		}
		edited, err := journal.EditPolicy(data, journal.Policy{key: value})
		must(t, err)
		after, err := journal.ParsePolicy(edited)
		must(t, err)
		want := maps.Clone(before)
		if want[key] = value; value == "" {
			delete(want, key)
		}
		wantSame(t, want, after)
		for _, key := range []string{journal.Retention, journal.TableRetention} {
			if _, err := journal.ParseDuration(after[key]); after[key] != "" {
				must(t, err)
			}
		}
	})
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "90m": 90 * time.Minute, "7d": 168 * time.Hour, "1.5d": 36 * time.Hour, " 1D 12h ": 36 * time.Hour, "250ms": time.Second / 4, "36500d": 36500 * journal.Day,
		"2w": 14 * journal.Day, "30 days": 30 * journal.Day, "1 day": journal.Day, "90min": 90 * time.Minute, "1y": 365 * journal.Day, "+3d": 3 * journal.Day,
		"1 Week 2 hours": 170 * time.Hour, "1h1d": 25 * time.Hour, "6M": 6 * time.Minute, "100 years": 36500 * journal.Day,
	} {
		if got, err := journal.ParseDuration(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "7", "d", "-1h", "-1d", "1d-1h", "1d5", "+", "++1d", "6mo", "2 months", "3 days ago", "101y", "60y50y", "1e3d", "1 30m", "36501d", "9999999999h", strings.Repeat("9", 400) + "d"} {
		if got, err := journal.ParseDuration(text); err == nil {
			t.Errorf("%q passes for %v", text, got)
		}
	}
	wantSame(t, "1d2h3s", journal.FormatDuration(26*time.Hour+3500*time.Millisecond))
	wantSame(t, "0s", journal.FormatDuration(-time.Hour))
}

func TestOnlyTheUnitMIsAmbiguous(t *testing.T) {
	for text, want := range map[string]bool{"6M": true, "6 M": true, "1H30M": true, "1M2d": true, "'6M'": true, "6m": false, "90Min": false, "250MS": false, "7D": false} {
		if journal.IsAmbiguous(text) != want {
			t.Errorf("%q: want %t", text, want)
		}
	}
}

// The first release knows only d, h, m, s and less, with days first.
func TestAnEditedPolicyHasOnlyDurationsThatEveryReleaseReads(t *testing.T) {
	for typed, want := range map[string]string{"2w": "14d", "30 days": "30d", "90min": "1h30m", "1y": "365d", "+3d": "3d", "1h1d": "1d1h", "1w1ms": "7d1s", "90m": "90m"} {
		got, err := journal.EditPolicy([]byte("table-retention = "+typed+" # legal\n"), journal.Policy{"retention": typed})
		must(t, err)
		wantSame(t, "table-retention="+want+" # legal\nretention="+want+"\n", strings.ReplaceAll(string(got), " = ", "="))
	}
}

func FuzzDuration(f *testing.F) {
	for _, text := range []string{"90m", "1d12h", "0.5d", "1h 30m", "36500d"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := journal.ParseDuration(text)
		if err != nil {
			return
		}
		if standard, err := time.ParseDuration(text); d < 0 || d > 36501*journal.Day || err == nil && standard != d {
			t.Fatalf("it reads as %v", d)
		}
		again, err := journal.ParseDuration(journal.FormatDuration(d))
		must(t, err)
		wantSame(t, d.Truncate(time.Second), again)
	})
}
