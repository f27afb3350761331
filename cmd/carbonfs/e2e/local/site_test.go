package local_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

// atOnce makes everything in the trash due.
var atOnce = []string{"--retention", "0s", "--allow-short-retention"}

// site is one case of the corpus, unpacked for one test.
type site struct {
	*testing.T
	dir, store, mnt string
}

// newSite dates every deletion in a case to the given age. Absolute paths lead
// nowhere, as in a copied store, except in the cases of openLooKeng.
func newSite(t *testing.T, name string, age time.Duration) *site {
	t.Helper()
	s := &site{T: t, dir: storetest.Unpack(t, name)}
	s.store, s.mnt = filepath.Join(s.dir, "store"), filepath.Join(s.dir, "mnt")
	s.check(os.Mkdir(s.mnt, 0o755))
	deletion, at := regexp.MustCompile(`(modificationOr(?:DeletionTimestamp|deletionTimesStamp)":")(\d+)`), millis(age)
	s.check(filepath.WalkDir(s.dir, func(name string, d fs.DirEntry, err error) error {
		if err != nil || !strings.HasPrefix(d.Name(), "tablestatus") || strings.HasSuffix(name, ".lock") {
			return err
		}
		entries := strings.SplitAfter(s.read(name), "}")
		for i, entry := range entries {
			for _, m := range deletion.FindAllStringSubmatch(entry, -1) {
				if m[2] > fmt.Sprint(storetest.MoreCasesTime.UnixMilli()) {
					continue // A hold.
				}
				// An emptied segment is known by having the same time in both keys.
				entries[i] = strings.NewReplacer(m[0], m[1]+at, `EndTimestamp":"`+m[2], `EndTimestamp":"`+at).Replace(entries[i])
			}
		}
		return os.WriteFile(name, []byte(strings.Join(entries, "")), 0o644)
	}))
	if strings.HasPrefix(name, "olk-") {
		s.relocate(name)
	}
	return s
}

func (s *site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) equal(what string, got, want any) {
	s.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		s.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (s *site) contains(text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}

func (s *site) read(name string) string {
	s.Helper()
	data, err := os.ReadFile(name)
	s.check(err)
	return string(data)
}

// write makes a file in the store, and its folders.
func (s *site) write(name, text string) {
	s.Helper()
	name = filepath.Join(s.store, name)
	s.check(os.MkdirAll(filepath.Dir(name), 0o755))
	s.check(os.WriteFile(name, []byte(text), 0o644))
}

// commit edits a table's tablestatus as an engine does: it deletes the file, then renames the new one.
func (s *site) commit(table string, edit func(entries []map[string]string) []map[string]string) {
	s.Helper()
	name := filepath.Join(s.store, table, carbon.StatusFile)
	data, err := json.Marshal(edit(s.entries(name)))
	s.check(errors.Join(err, os.WriteFile(name+".write", data, 0o644), os.Remove(name), os.Rename(name+".write", name)))
}

// set changes keys of one entry. An empty value removes its key.
func (s *site) set(table, id string, pairs ...string) {
	s.Helper()
	s.commit(table, func(entries []map[string]string) []map[string]string {
		e := entries[slices.IndexFunc(entries, func(e map[string]string) bool { return e["loadName"] == id })]
		for pair := range slices.Chunk(pairs, 2) {
			if e[pair[0]] = pair[1]; pair[1] == "" {
				delete(e, pair[0])
			}
		}
		return entries
	})
}

func millis(age time.Duration) string { return fmt.Sprint(time.Now().Add(-age).UnixMilli()) }

func (s *site) entries(name string) (entries []map[string]string) {
	s.Helper()
	if _, err := os.Stat(name); !errors.Is(err, fs.ErrNotExist) {
		s.check(json.Unmarshal([]byte(s.read(name)), &entries))
	}
	return entries
}

// statuses gives the status of each entry in the store's tablestatus.
func (s *site) statuses(table string) map[string]string {
	s.Helper()
	statuses := map[string]string{}
	for _, e := range s.entries(filepath.Join(s.store, table, carbon.StatusFile)) {
		statuses[e["loadName"]] = e["loadStatus"]
	}
	return statuses
}

func (s *site) live(table string) string {
	s.Helper()
	var ids []string
	for id, status := range s.statuses(table) {
		if carbon.Status(status).Live() {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, carbon.CompareIDs)
	return strings.Join(ids, " ")
}

// exec returns a program's output and exit code. A program that hangs fails the test.
func (s *site) exec(stdin, program string, args ...string) (stdout, stderr string, code int) {
	s.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	var out, errs bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(stdin), &out, &errs, 5*time.Second
	cmd.Env = append(os.Environ(), "LC_ALL=C", "XDG_STATE_HOME="+filepath.Join(s.dir, "state"))
	if err := cmd.Run(); err != nil && (cmd.ProcessState == nil || ctx.Err() != nil) {
		s.Fatalf("%s %q: %v\n%s", program, args, err, &errs)
	}
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

// run runs a command on the store, wants an exit code, and returns all that was printed.
func (s *site) run(code int, command string, args ...string) string {
	s.Helper()
	stdout, stderr, got := s.exec("", storetest.Binary(s), append([]string{command, s.store}, args...)...)
	if got != code {
		s.Fatalf("carbonfs %s %q exits %d, want %d:\n%s%s", command, args, got, code, stdout, stderr)
	}
	return stdout + stderr
}

func (s *site) decode(into any, command string, args ...string) {
	s.Helper()
	stdout, stderr, _ := s.exec("", storetest.Binary(s), append([]string{command, s.store, "--json"}, args...)...)
	if err := json.Unmarshal([]byte(stdout), into); err != nil {
		s.Fatalf("carbonfs %s --json: %v\n%s%s", command, err, stdout, stderr)
	}
}

type trashRow struct {
	Table, Segment, Name, Reason, State, Recall string
	ExpiresAt                                   *time.Time `json:"expires_at"`
	Bytes                                       int64
	Held, Recallable                            bool
}

func (s *site) trash(args ...string) (rows []trashRow) {
	s.Helper()
	s.decode(&rows, "trash", args...)
	return rows
}

// trashed names the segments in a table's trash.
func (s *site) trashed(table string, args ...string) string {
	s.Helper()
	var ids []string
	for _, row := range s.trash(append(args, table)...) {
		ids = append(ids, row.Segment)
	}
	return strings.Join(ids, " ")
}

// mount mounts the store until the test ends, and returns what the command printed.
func (s *site) mount(args ...string) string {
	s.Helper()
	rig.NeedFUSE(s.T)
	_ = os.Mkdir(s.mnt, 0o755) // It may be there already, or be a dead mount.
	out := s.run(0, "mount", append([]string{s.mnt, "--background"}, args...)...)
	s.stopAtEnd(out, s.mnt)
	return out
}

// stopAtEnd ends the background process whose start printed out, and waits until it has gone.
func (s *site) stopAtEnd(out, point string) {
	pid := s.pidIn(out)
	s.Cleanup(func() {
		s.exec("", storetest.Binary(s), "unmount", "--force", point)
		s.eventually("the mount's process ends", func() bool { return hasEnded(pid) })
		if s.Failed() {
			s.Log(s.log())
		}
	})
}

func (s *site) pidIn(out string) (pid int) {
	s.Helper()
	_, rest, _ := strings.Cut(out, "It runs as process ")
	_, err := fmt.Sscanf(rest, "%d", &pid)
	s.check(err)
	return pid
}

func hasEnded(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err != nil || strings.Contains(string(stat), ") Z ")
}

func (s *site) log() string { return s.read(filepath.Join(s.dir, "state/carbonfs.log")) }

// sh runs a script in a folder of the mount, and returns its output with one space between words.
func (s *site) sh(dir, script string) string {
	s.Helper()
	stdout, stderr, code := s.exec("", "bash", "-ec", `cd "$0"; `+script, filepath.Join(s.mnt, dir))
	if code != 0 || stderr != "" {
		s.Fatalf("%s: exit %d\n%s%s", script, code, stdout, stderr)
	}
	return strings.Join(strings.Fields(stdout), " ")
}

// refused runs a script that must fail with an errno.
func (s *site) refused(dir, script string, errno syscall.Errno) {
	s.Helper()
	_, stderr, code := s.exec("", "bash", "-ec", `cd "$0"; `+script, filepath.Join(s.mnt, dir))
	if code == 0 || !strings.Contains(strings.ToLower(stderr), errno.Error()) {
		s.Fatalf("%s: exit %d with %q, want %q", script, code, stderr, errno)
	}
}

func (s *site) eventually(what string, holds func() bool) {
	s.Helper()
	for giveUp := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(giveUp) {
			s.Fatalf("never happened: %s", what)
		}
	}
}

// files returns the content of each file below root, apart from those in the named folders.
func (s *site) files(root string, skipping ...string) map[string]string {
	s.Helper()
	files := map[string]string{}
	s.check(filepath.WalkDir(root, func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && slices.Contains(skipping, d.Name()):
			return filepath.SkipDir
		case d.Type().IsRegular():
			files[strings.TrimPrefix(name, root+"/")] = s.read(name)
		}
		return nil
	}))
	return files
}

// unchangedBy fails if do writes anything to the store, lock files aside.
func (s *site) unchangedBy(do func()) {
	s.Helper()
	before := s.files(s.store, "LockFiles")
	do()
	s.equal("the store", s.files(s.store, "LockFiles"), before)
}

// rows counts a table's rows as an engine does, and fails if a file that it would read is missing.
func (s *site) rows(table string) (rows int64) {
	s.Helper()
	entries, err := carbon.ParseStatus(s.read(filepath.Join(table, carbon.StatusFile)))
	s.check(err)
	deleted := map[string][]carbon.Deletion{}
	if name := entries[0].UpdateFile; carbon.UpdateFileStamp(name) != 0 {
		deleted, err = carbon.ParseUpdates(s.read(filepath.Join(table, "Metadata", name)))
		s.check(err)
	}
	for _, e := range entries {
		if !e.Status.Live() {
			continue
		}
		locations, err := carbon.ParseSegmentFile([]byte(s.read(filepath.Join(table, carbon.SegmentsDir, e.SegmentFile))))
		s.check(err)
		for _, l := range locations {
			if l.Relative {
				l.Dir = filepath.Join(table, l.Dir)
			}
			if !l.Dropped {
				rows += s.rowsIn(l.Dir, l, deleted[e.ID])
			}
		}
	}
	return rows
}

func (s *site) rowsIn(dir string, l carbon.Location, deleted []carbon.Deletion) (rows int64) {
	indexes := l.Files
	if l.Merged != "" {
		indexes = []string{l.Merged}
	}
	for _, index := range indexes {
		counts, err := carbon.ParseIndex(index, []byte(s.read(filepath.Join(dir, index))))
		s.check(err)
		for name, count := range counts {
			s.read(filepath.Join(dir, name))
			rows += count
			for _, d := range deleted {
				if d.Block != carbon.ParseName(name).Block {
					continue
				}
				rows -= d.Rows
				for _, stamp := range d.Stamps {
					s.read(filepath.Join(dir, carbon.DeltaName(d.Block, stamp)))
				}
			}
		}
	}
	return rows
}

// hasRows wants a table to have the rows that the engine found in it, and some more, in the store and in the mount.
func (s *site) hasRows(table, tsv string, more int) {
	s.Helper()
	s.hasRowCount(table, strings.Count(s.read(filepath.Join(s.dir, tsv)), "\n")-1+more)
}

func (s *site) hasRowCount(table string, want int) {
	s.Helper()
	s.equal("rows of "+table+" in the store", s.rows(filepath.Join(s.store, table)), int64(want))
	s.equal("rows of "+table+" in the mount", s.rows(filepath.Join(s.mnt, table)), int64(want))
}

// holdLock takes a lock with fcntl, as a JVM does, until release is called.
func (s *site) holdLock(table, name string) (release func()) {
	s.Helper()
	file, err := os.OpenFile(filepath.Join(s.store, table, "LockFiles", name), os.O_WRONLY|os.O_CREATE, 0o644)
	s.check(err)
	s.eventually("the lock is free", func() bool {
		return syscall.FcntlFlock(file.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}) == nil
	})
	s.Cleanup(func() { _ = file.Close() })
	return func() { s.check(file.Close()) }
}

// sampled returns all the cases, or with -short every fourth.
func sampled(cases []string) (some []string) {
	for i, name := range cases {
		if i%4 == 0 || !testing.Short() {
			some = append(some, name)
		}
	}
	return some
}
