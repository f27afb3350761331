package snapshot

import (
	"fmt"
	"maps"
	"path"
	"strconv"
	"time"

	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// MinRetention is the engines' own limit on a query's time. Less must be asked for.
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

	// Values has them all as text, and From says where each comes from.
	Values journal.Policy
	From   map[string]string
}

// Settings combines the defaults, the policy files at and above dir, and the
// flags. Files above the store count too, so that all see the same deadlines.
// After an error, the settings are those of the files that could be read.
func (w *Warehouse) Settings(dir string, purpose Purpose) (Settings, error) {
	s := Settings{From: map[string]string{}, Values: journal.Policy{
		journal.Retention: "60m", journal.TableRetention: "7d", journal.Keep: "0", journal.Shield: "false", journal.Paused: "false",
	}}
	maps.Copy(s.Values, w.Engine)
	for key := range s.Values {
		s.From[key] = FromDefault
	}
	for key := range w.Engine {
		s.From[key] = fromEngine
	}
	var failed error
	var folders []string
	for ; dir != "/"; dir = path.Dir(dir) {
		folders = append(folders, dir)
	}
	for i := len(folders); i >= 0; i-- {
		name := "/" + journal.PolicyPath
		if i < len(folders) {
			name = folders[i] + name
		}
		policy, err := reuse(w, name, purpose.maxAge(), func() (journal.Policy, error) { return w.readPolicy(name) })
		if err != nil {
			failed = fmt.Errorf("the policy %s cannot be used: %w; correct or remove it", name, err)
		}
		for key, value := range policy {
			s.Values[key], s.From[key] = value, name
		}
	}
	for key, value := range w.Flags {
		if s.From[key] == FromDefault || extent(value) > extent(s.Values[key]) {
			s.Values[key], s.From[key] = value, fromFlag
		}
	}
	s.Retention, s.TableRetention = time.Duration(extent(s.Values[journal.Retention])), time.Duration(extent(s.Values[journal.TableRetention]))
	s.Keep, s.Shield, s.Paused = int(extent(s.Values[journal.Keep])), extent(s.Values[journal.Shield]) > 0, extent(s.Values[journal.Paused]) > 0
	return s, failed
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

func (w *Warehouse) readPolicy(name string) (journal.Policy, error) {
	data, _, err := w.Store.ReadFile(name, journal.MaxPolicyBytes)
	if store.IsMissing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return journal.ParsePolicy(data)
}

// CheckShort refuses to delete by a retention under an hour that nobody asked for.
func (w *Warehouse) CheckShort(s Settings, key string) error {
	if time.Duration(extent(s.Values[key])) >= MinRetention || w.AllowShortRetention {
		return nil
	}
	return fmt.Errorf("%s sets %s=%s, and under 60m a running query can lose its files; lengthen it, or pass --allow-short-retention", s.From[key], key, s.Values[key])
}

// notBefore is the end of the start-up delay.
func (w *Warehouse) notBefore(s Settings) time.Time {
	switch {
	case !w.LongRunning:
		return time.Time{}
	case w.StartupDelay != nil:
		return w.started.Add(*w.StartupDelay)
	}
	return w.started.Add(min(s.Retention, time.Hour))
}
