package guard

import (
	"errors"
	"path"
	"reflect"
	"slices"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// A table's record has each policy file that could vanish with it: its own, and
// those of the folders between it and the guarded one.

// policyFile is a policy file as a session has found it. Policy is nil if it cannot be read.
type policyFile struct {
	journal.Policy
	isMissing bool
	err       error
}

func (s *session) readPolicy(rel string) policyFile {
	file, known := s.policies[rel]
	if !known {
		data, _, err := s.st.ReadFile(path.Join(s.guard.Folder, rel), journal.MaxPolicyBytes)
		if file.isMissing, file.err = store.IsMissing(err), err; err == nil {
			file.Policy, _ = journal.ParsePolicy(data) // The tables below it report that.
			delete(file.Policy, journal.Guard)
		}
		s.policies[rel] = file
	}
	return file
}

// policiesOf returns the policies that a record should have now. It reads the table's own only with own.
func (s *session) policiesOf(t *snapshot.Guarded, own bool) (now []journal.KeptPolicy) {
	before := t.Policies
	if len(before) == 0 && t.RetentionFrom != "" { // Version 1 kept only this setting.
		before = []journal.KeptPolicy{{Path: t.RetentionFrom, Settings: journal.Policy{journal.TableRetention: journal.FormatDuration(t.Retention)}}}
	}
	origin, _ := store.Within(s.guard.Folder, t.Origin())
	for dir := t.Path; dir != "."; dir, origin = path.Dir(origin), path.Dir(origin) {
		kept, file := journal.KeptPolicy{Path: path.Join(dir, journal.PolicyPath)}, policyFile{}
		if i := slices.IndexFunc(before, func(p journal.KeptPolicy) bool { return p.Path == kept.Path }); i >= 0 {
			kept = before[i]
		}
		// Once a vanished table's policy has gone, a file of that name is another database's.
		if (own || dir != t.Path) && (t.Vanished.IsZero() || kept.Missed.IsZero()) {
			file = s.readPolicy(kept.Path)
		}
		switch {
		case file.Policy != nil:
			kept = journal.KeptPolicy{Path: kept.Path, Settings: file.Policy}
		case file.isMissing && kept.Missed.IsZero() && len(kept.Settings) > 0:
			kept.Missed, _ = s.now() // Without a time it stays, and the next look tries again.
		case s.hasOutlived(t, kept):
			continue
		}
		if len(kept.Settings) > 0 {
			now = append(now, kept)
		}
	}
	return now
}

// hasOutlived reports whether a table is still there a day after a policy file went. No drop takes that long, so someone removed the file.
func (s *session) hasOutlived(t *snapshot.Guarded, p journal.KeptPolicy) bool {
	if !t.Vanished.IsZero() || p.Missed.IsZero() || s.w.Now().Sub(p.Missed) < journal.Day {
		return false
	}
	now, err := s.now()
	id, _ := s.w.TableID(t.Dir()) // One that cannot be read may be half gone.
	return err == nil && now.Sub(p.Missed) >= journal.Day && id != "" && id == t.TableID
}

func (s *session) notePolicies(t *snapshot.Guarded, own bool) {
	if t.Policies, t.RetentionFrom = s.policiesOf(t, own), ""; t.Vanished.IsZero() {
		t.Retention = 0
	}
}

// followPolicies takes in the changes to the policies of folders, which change no table.
func (s *session) followPolicies(homes []*snapshot.Guarded) (err error) {
	for _, t := range homes {
		if s.req.DryRun || t.GuardRecord == nil || reflect.DeepEqual(t.Policies, s.policiesOf(t, false)) {
			continue
		}
		if t = s.read(t.Home); t.GuardRecord != nil {
			s.notePolicies(t, false)
			err = errors.Join(err, s.failed(t.Origin(), s.save(t)))
		}
	}
	return err
}

// restoreFolderPolicy gives a folder that a recall has just made again the policy that it had.
func (s *session) restoreFolderPolicy(t *snapshot.Guarded, dir string) error {
	for _, p := range t.Policies {
		if path.Join(s.guard.Folder, p.Path) == path.Join(dir, journal.PolicyPath) {
			return s.addToPolicy(dir, dir, p.Settings)
		}
	}
	return nil
}

// restorePolicy adds to a recalled table's own policy what vanished with it, and the folder into does not set.
// dir is where the table is being put together.
func (s *session) restorePolicy(t *snapshot.Guarded, dir, into string) error {
	lost, err := s.w.LostPolicy(t, into)
	if err != nil {
		return err
	}
	return s.addToPolicy(dir, path.Join(dir, carbon.MetadataDir), lost)
}

// addToPolicy writes into the policy of dir those settings that it lacks, in a file with the access of the folder model.
func (s *session) addToPolicy(dir, model string, settings journal.Policy) error {
	name, lacking := path.Join(dir, journal.PolicyPath), journal.Policy{}
	data, _, err := s.st.ReadFile(name, journal.MaxPolicyBytes)
	if err != nil && !store.IsMissing(err) {
		return err
	}
	has, flaw := journal.ParsePolicy(data)
	for key, value := range settings {
		if has[key] == "" {
			lacking[key] = value
		}
	}
	if len(lacking) == 0 || err == nil && flaw != nil { // A damaged policy stops all deletion by itself.
		return nil
	}
	like, err := s.st.Stat(model)
	if err == nil {
		err = store.MkdirAll(s.st, dir, path.Dir(name), like)
	}
	if err == nil {
		data, err = journal.EditPolicy(data, lacking)
	}
	if err != nil {
		return err
	}
	return s.writeLike(name, data, like)
}
