package versions_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/record"
	"carbonfs/snapshot/internal/rules/versions"
	"carbonfs/store/storetest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t testing.TB, what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func refused(t testing.TB, err error, why string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), why) {
		t.Fatalf("got the error %v, want one that says %q", err, why)
	}
}

// metadata is the files of a Metadata folder, by their paths in it.
type metadata map[string]string

// A story is a table that the real engine wrote, with what it was after each statement.
type story struct {
	*testing.T
	dir   string
	files metadata
	steps []storetest.Statement
}

func newStory(t *testing.T, name string) *story {
	t.Helper()
	s := &story{T: t, dir: storetest.Unpack(t, "history-"+name), files: metadata{}}
	s.steps = storetest.Statements(t, s.dir)
	root := filepath.Join(s.dir, "store/sales/orders/Metadata")
	for _, pattern := range []string{"table*", "segments/*"} {
		names, err := filepath.Glob(filepath.Join(root, pattern))
		must(t, err)
		for _, name := range names {
			s.files[strings.TrimPrefix(name, root+"/")] = s.read(name)
		}
	}
	return s
}

func (s *story) read(name string) string {
	data, err := os.ReadFile(name)
	must(s, err)
	return string(data)
}

func parse(t testing.TB, status string) []*carbon.Entry {
	t.Helper()
	entries, err := carbon.ParseStatus(status)
	must(t, err)
	return entries
}

// after returns tablestatus after a step, counted from 0.
func (s *story) after(step int) []*carbon.Entry {
	return parse(s, s.read(fmt.Sprintf("%s/steps/%d.tablestatus", s.dir, step+1)))
}

// facts gives what a table with these entries showed at a time.
func (m metadata) facts(entries []*carbon.Entry, now int64) versions.Facts {
	facts := versions.Facts{Entries: entries, Written: now, Now: now}
	then := metadata{}
	for name, text := range m {
		if stamp := max(carbon.UpdateFileStamp(name), carbon.ParseName(filepath.Base(name)).Stamp); stamp <= now {
			then[name] = text
			if carbon.UpdateFileStamp(name) != 0 {
				facts.UpdateFiles = append(facts.UpdateFiles, stamp)
			}
		}
	}
	facts.Files = then
	return facts
}

func (s *story) end() versions.Facts {
	return s.files.facts(parse(s, s.files["tablestatus"]), s.steps[len(s.steps)-1].Ended)
}

func infer(t testing.TB, facts versions.Facts, recorded ...record.Line) *versions.History {
	t.Helper()
	h, err := versions.Infer(facts, recorded)
	must(t, err)
	return h
}

func (m metadata) Archived() ([]*carbon.Entry, error) {
	if m["tablestatus.history"] == "" {
		return nil, nil
	}
	return carbon.ParseStatus(m["tablestatus.history"])
}

func (m metadata) SegmentFiles(id string) (stamps []int64, _ error) {
	for name := range m {
		if n := carbon.ParseName(filepath.Base(name)); n.ID == id {
			stamps = append(stamps, n.Stamp)
		}
	}
	slices.Sort(stamps)
	return stamps, nil
}

func (m metadata) Locations(name string) ([]carbon.Location, error) {
	if m["segments/"+name] == "" {
		return nil, versions.ErrGone
	}
	return carbon.ParseSegmentFile([]byte(m["segments/"+name]))
}

func (m metadata) Deletions(name string) (map[string][]carbon.Deletion, error) {
	if m[name] == "" {
		return nil, versions.ErrGone
	}
	return carbon.ParseUpdates(m[name])
}

// read names the files that engines read, given a tablestatus.
func read(entries []*carbon.Entry) (files []string) {
	for _, e := range entries {
		if e.Status.Live() {
			files = append(files, e.SegmentFile)
		}
	}
	if slices.Sort(files); carbon.UpdateFileStamp(entries[0].UpdateFile) != 0 {
		files = append(files, entries[0].UpdateFile)
	}
	return files
}

// actions lists a history's actions, with a question mark on each that is uncertain.
func actions(h *versions.History) string {
	var list []string
	for _, v := range h.Versions {
		if list = append(list, v.Action); v.Doubt != "" {
			list[len(list)-1] += "?"
		}
	}
	return strings.Join(list, " ")
}

// wantRightOrUncertain compares each certain version with what the engine left at its step.
func (s *story) wantRightOrUncertain(h *versions.History) {
	s.Helper()
	for i, v := range h.Versions {
		step := slices.IndexFunc(s.steps, func(step storetest.Statement) bool { return step.Ended >= v.At })
		if v.Doubt == "" {
			same(s, v.Name()+", after "+s.steps[step].SQL, read(h.StatusOf(i)), read(s.after(step)))
		}
	}
}

// watch records as a reaper does that sees the table after each step which sees picks.
func (s *story) watch(sees func(step int) bool) (lines []record.Line) {
	for step, statement := range s.steps {
		if sees(step) {
			lines = append(lines, infer(s, s.files.facts(s.after(step), statement.Ended), lines...).Unrecorded...)
		}
	}
	return lines
}

func always(int) bool { return true }
