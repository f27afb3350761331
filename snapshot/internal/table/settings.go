package table

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"carbonfs/snapshot/internal/cache"
	"carbonfs/snapshot/internal/kept"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// Settings reads the policy files at and above dir. Files above the store count
// too, so that all see the same deadlines. For a guarded table, so do files that
// a drop may have just taken. After an error, the settings are those of the
// files that could be read.
func (w *Warehouse) Settings(dir string, purpose Purpose) (rules.Settings, error) {
	files, err := w.PolicyFiles(dir, purpose)
	s := w.SettingsOf(files)
	if folder := path.Dir(path.Dir(s.From[journal.Guard])); s.Values[journal.Guard] == "true" && folder != dir {
		policies, failed := cache.Reuse(w.brief, "policies kept for "+dir, purpose.MaxAge(), func() ([]journal.KeptPolicy, error) { return w.keptPolicies(folder, dir) })
		// The table's coverage reports a record that is damaged, or that is not for us to read.
		if err == nil && purpose != ForDisplay && rules.IsUnread(failed) && !store.IsMissing(failed) && !errors.Is(failed, fs.ErrPermission) {
			err = fmt.Errorf("the guard may keep a policy that has gone, and its record cannot be read: %w", failed)
		}
		if lost := rules.LostSettings(files, folder, policies); len(lost) > 0 {
			s = w.SettingsOf(append(files, rules.Adding(files, lost)...))
		}
	}
	return s, err
}

func (w *Warehouse) keptPolicies(guarded, dir string) ([]journal.KeptPolicy, error) {
	info, err := w.Store.Stat(dir)
	if err != nil {
		return nil, err
	}
	record := (&kept.Table{Home: w.GuardIn(guarded).HomeOf(info)}).RecordFile()
	if info, err = w.Store.Stat(record); store.IsMissing(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return parseFile(w, w.Store, record, info, func(data []byte) ([]journal.KeptPolicy, error) {
		r, err := journal.ParseGuardRecord(data)
		if err != nil {
			return nil, err
		}
		return r.Policies, nil
	})
}

// PolicyFiles returns the policy files at and above dir, the nearest last. One that is missing has no Policy.
func (w *Warehouse) PolicyFiles(dir string, purpose Purpose) ([]rules.PolicyFile, error) {
	var files []rules.PolicyFile
	var failed error
	for last := ""; dir != last; last, dir = dir, path.Dir(dir) {
		name := path.Join(dir, journal.PolicyPath)
		policy, err := cache.Reuse(w.brief, name, purpose.MaxAge(), func() (journal.Policy, error) { return w.readPolicy(name) })
		if err != nil && failed == nil {
			failed = fmt.Errorf("the policy %s cannot be used: %w; correct or remove it", name, err)
		}
		files = append(files, rules.PolicyFile{Name: name, Policy: policy})
	}
	slices.Reverse(files)
	return files, failed
}

// SettingsOf combines policy files with this process's flags and the engines' settings.
func (w *Warehouse) SettingsOf(files []rules.PolicyFile) rules.Settings {
	s := rules.NewSettings(w.Engine, files, w.Flags, w.QueryTime)
	if at := s.Values[journal.LockPath]; path.IsAbs(at) && !store.IsLocal(w.Store) && !s.UsesZooKeeper() {
		w.Warnf("%s sets the lock path %s, which has no scheme, so each engine and each carbonfs locks on its own host's disk, and keeps no other host out; "+
			"set carbon.lock.path and lock-path to a URL, such as %s", s.From[journal.LockPath], at, w.Store.URL(at))
	}
	return s
}

func (w *Warehouse) readPolicy(name string) (journal.Policy, error) {
	data, info, err := w.Store.ReadFile(name, journal.MaxPolicyBytes)
	if store.IsMissing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, setting := range journal.AmbiguousSettings(data) {
		w.Warnf("%s has %s, in which M means minutes, not months; write m for minutes, or give days, such as 180d", name, setting)
	}
	policy, err := journal.ParsePolicy(data)
	if policy[journal.Alarm] != "" && policy[journal.AlarmSince] == "" { // It was set with an editor.
		maps.Copy(policy, rules.WithAlarmSince(journal.Policy{}, policy, info.ModTime(), time.Time{}))
	}
	return policy, err
}

// CheckShort refuses to delete by a retention under an hour that nobody asked for.
func (w *Warehouse) CheckShort(s rules.Settings, key string) error {
	if w.AllowShortRetention {
		return nil
	}
	return rules.CheckShort(s, key)
}

// NotBefore is the end of the start-up delay.
func (w *Warehouse) NotBefore(s rules.Settings) time.Time {
	switch {
	case !w.LongRunning:
		return time.Time{}
	case w.StartupDelay != nil:
		return w.started.Add(*w.StartupDelay)
	}
	return w.started.Add(min(s.Retention, time.Hour))
}

// Purpose says what a table is read for.
type Purpose int

const (
	// ForDisplay may use policies that were read a moment ago. It counts a
	// segment that the reaper has not seen yet from the last write of tablestatus.
	ForDisplay Purpose = iota
	// ForChange reads policies afresh, and counts such a segment from now.
	ForChange
	// ForPass is ForChange for a caller that has just had the guard look at the table. The others look themselves.
	ForPass
)

// MaxAge is how old a look-up may be that is reused for this purpose.
func (p Purpose) MaxAge() time.Duration {
	if p != ForDisplay {
		return 0
	}
	return 500 * time.Millisecond
}
