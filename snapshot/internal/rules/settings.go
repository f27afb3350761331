package rules

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"carbonfs/snapshot/journal"
)

// MinRetention is the engines' default limit on a query's time. Less must be asked for.
const MinRetention = time.Hour

// Where a setting comes from, if not from a policy file.
const (
	FromDefault = "default"
	fromFlag    = "flag"
	fromEngine  = "carbon.properties"
)

// Settings are those in force for a table or folder.
type Settings struct {
	Retention, TableRetention time.Duration
	Keep                      int
	Shield, Paused            bool
	// Alarm is the percentage of a table's rows whose loss sets it off, or 0. Statements before AlarmSince do not.
	Alarm      float64
	AlarmSince time.Time

	// Values has them all as text, and From says where each comes from.
	Values journal.Policy
	From   map[string]string
}

// PolicyFile is a policy and the name of its file.
type PolicyFile struct {
	Name   string
	Policy journal.Policy
}

// NewSettings combines the defaults, the engines' lock settings and the policy
// files, the nearest last. The flags, and the engines' limit on a query's time,
// can only lengthen the result.
func NewSettings(engine journal.Policy, files []PolicyFile, flags journal.Policy, queryTime time.Duration) Settings {
	s := Settings{From: map[string]string{}, Values: journal.Policy{}}
	defaults := journal.Policy{journal.Retention: "60m", journal.TableRetention: "7d", journal.Keep: "0", journal.Shield: "false", journal.Paused: "false", journal.Guard: "false", journal.Alarm: "off"}
	for _, file := range append([]PolicyFile{{FromDefault, defaults}, {fromEngine, engine}}, files...) {
		maps.Copy(s.Values, file.Policy)
		for key := range file.Policy {
			s.From[key] = file.Name
		}
	}
	for key, value := range flags {
		if s.From[key] == FromDefault || extent(value) > extent(s.Values[key]) {
			s.Values[key], s.From[key] = value, fromFlag
		}
	}
	for _, key := range []string{journal.Retention, journal.TableRetention} {
		if int64(queryTime) > extent(s.Values[key]) {
			s.Values[key], s.From[key] = journal.FormatDuration(queryTime), fromEngine
		}
	}
	s.Retention, s.TableRetention = time.Duration(extent(s.Values[journal.Retention])), time.Duration(extent(s.Values[journal.TableRetention]))
	s.Keep, s.Shield, s.Paused = int(extent(s.Values[journal.Keep])), extent(s.Values[journal.Shield]) > 0, extent(s.Values[journal.Paused]) > 0
	// Each is zero if it is not set.
	s.Alarm, _ = strconv.ParseFloat(strings.TrimSuffix(s.Values[journal.Alarm], "%"), 64)
	s.AlarmSince, _ = time.Parse(time.RFC3339, s.Values[journal.AlarmSince])
	return s
}

// WithAlarmSince returns the settings of a change, with the time from which its alarm counts.
// old is the policy before the change, and written when its file was last changed.
func WithAlarmSince(change, old journal.Policy, written, now time.Time) journal.Policy {
	alarm, changes := change[journal.Alarm]
	if !changes {
		alarm = old[journal.Alarm]
	}
	since := old[journal.AlarmSince]
	switch {
	case change[journal.AlarmSince] != "":
		return change
	case alarm == "" || alarm == "off":
		since = ""
	case alarm != old[journal.Alarm]:
		since = journal.FormatTime(now)
	case since == "":
		since = journal.FormatTime(written)
	}
	if since != old[journal.AlarmSince] {
		change = maps.Clone(change)
		change[journal.AlarmSince] = since
	}
	return change
}

// LostSettings returns the settings of the kept policies that would still be in force
// among files, had their own files not gone. Each is returned as a file of its own.
// A file that has taken a kept one's place is another database's, and can only end a pause.
func LostSettings(files []PolicyFile, folder string, kept []journal.KeptPolicy) []PolicyFile {
	lost := map[string]PolicyFile{}
	for _, file := range files {
		for _, p := range kept {
			if path.Join(folder, p.Path) == file.Name && (file.Policy == nil || !p.Missed.IsZero()) {
				for key, value := range p.Settings {
					lost[key] = PolicyFile{file.Name, journal.Policy{key: value}}
				}
			}
		}
		maps.DeleteFunc(lost, func(key string, from PolicyFile) bool {
			return file.Policy[key] != "" && (from.Name != file.Name || key == journal.Paused)
		})
	}
	return slices.Collect(maps.Values(lost))
}

// Adding returns those lost settings that keep more than files do, or that these leave unset.
// A file may have been removed on purpose, so what it said never shortens a countdown.
func Adding(files, lost []PolicyFile) (adding []PolicyFile) {
	base := NewSettings(nil, files, nil, 0)
	for _, file := range lost {
		for key, value := range file.Policy {
			if base.Values[key] == "" || key == journal.Alarm && base.From[key] == FromDefault || extent(value) > extent(base.Values[key]) {
				adding = append(adding, file)
			}
		}
	}
	return adding
}

// extent orders the checked values of one key by how much they keep.
func extent(value string) int64 {
	if n, err := strconv.ParseInt(value, 10, 64); err == nil {
		return n
	}
	if value == "true" {
		return 1
	}
	d, _ := journal.ParseDuration(value) // All that is left is "false", which keeps nothing.
	return int64(d)
}

// CheckShort refuses to delete by a retention under an hour.
func CheckShort(s Settings, key string) error {
	if time.Duration(extent(s.Values[key])) >= MinRetention {
		return nil
	}
	return fmt.Errorf("%s sets %s=%s, and under 60m a running query can lose its files; lengthen it, or pass --allow-short-retention", s.From[key], key, s.Values[key])
}

// UsesZooKeeper reports whether the locks are in ZooKeeper, and not in files.
func (s Settings) UsesZooKeeper() bool {
	return s.Values[journal.LockType] == "zookeeper" || s.Values[journal.LockType] == "" && s.Values[journal.ZooKeeper] != ""
}
