package rules_test

import (
	"errors"
	"path"
	"slices"
	"strings"
	"testing"

	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/journal"
)

func TestDeletable(t *testing.T) {
	type facts = *rules.Facts
	type contents = *rules.Contents
	gone := func() *table { return of(live("0"), deleted("1")) }
	having := func(found *rules.Files) *table {
		return gone().where(func(f facts) {
			f.Files[key("1")] = rules.Read(found, nil)
			for _, file := range found.List {
				f.Owners[path.Dir(file.Path)] = rules.Read(&rules.Owners{}, nil)
			}
		})
	}
	owned := func(t *table, o *rules.Owners) *table {
		return t.where(func(f facts) { f.Owners[carbon.SegmentDir("1")] = rules.Read(o, nil) })
	}
	split := in(folder("a", 1), folder("b", 2))
	following := parked("0.1", 1)
	following.Follows = new(key("0.1"))
	// overridden says whether a purge that accepts the loss may delete it all the same.
	for name, c := range map[string]struct {
		table      *table
		id         string
		want       rules.Outcome
		text       string
		overridden bool
	}{
		"deleted":                           {gone(), "1", rules.Yes, dataFile("1"), true},
		"files unreadable":                  {gone().where(func(f facts) { f.Files[key("1")] = rules.Read[*rules.Files](nil, errIO) }), "1", rules.Unknown, errIO.Error(), false},
		"outside":                           {having(&rules.Files{Outside: []rules.Location{{Dir: "/x"}}}), "1", rules.No, "--allow-location /x", false},
		"outside and allowed":               {having(&rules.Files{Outside: []rules.Location{{Dir: "/x", Allowed: true}}}), "1", rules.Yes, "", true},
		"on another file system":            {having(&rules.Files{Outside: []rules.Location{{Dir: "s3a://b", Remote: true, Allowed: true}}}), "1", rules.No, "another file system", false},
		"a live index names its file":       {owned(gone(), &rules.Owners{Live: map[string]bool{path.Base(dataFile("1")): true}}), "1", rules.No, "also uses", false},
		"it has a live segment's file":      {having(files(dataFile("0"))), "1", rules.No, "also uses", false},
		"it has a live .segment file":       {having(files("Metadata/segments/" + live("0").SegmentFile)), "1", rules.No, "also uses", false},
		"a neighbour's index is damaged":    {owned(gone(), &rules.Owners{Flaw: errIO, FlawInLoad: true}), "1", rules.Unknown, "shares a folder", false},
		"a name is not UTF-8":               {having(files("\xff")), "1", rules.No, "not UTF-8", false},
		"INSERT STAGE needs it":             {gone().where(func(f facts) { f.Stage = rules.Read("1", nil) }), "1", rules.No, "INSERT STAGE", false},
		"compacted":                         {compacted(), "1", rules.Yes, dataFile("1"), true},
		"compacted twice":                   {twice(), "1", rules.Yes, dataFile("1"), true},
		"merged one has had a DELETE":       {compacted().holding("0.1", in(rules.Folder{Dir: "a", Rows: 1, Written: 6})), "1", rules.Yes, "", true},
		"merged one was deleted":            {compacted().with(deleted("0.1")), "1", rules.Yes, "", true},
		"a lossy one was deleted":           {compacted().with(deleted("0.1")).holding("0.1", rows(1)), "1", rules.No, "lost rows", true},
		"a damaged one was deleted":         {compacted().with(deleted("0.1")).holding("0.1", but(rows(6), lostData)), "1", rules.No, "only copy", true},
		"and has been reaped":               {compacted().with(deleted("0.1", "visibility", "false")).holding("0.1", rows(1)), "1", rules.Yes, "", true},
		"a lossy one was overwritten":       {compacted().with(deleted("0.1", retiredAt, "")).holding("0.1", rows(1)), "1", rules.Yes, "", true},
		"merged one was deleted and left":   {compacted().archived(deleted("0.1")), "1", rules.Yes, "", true},
		"merged one lost a file":            {compacted().holding("0.1", but(rows(6), lostData)), "1", rules.No, "only copy of its rows, since part-0", true},
		"merged one lost its index":         {owned(compacted().holding("0.1", but(rows(6), cutIndex)), &rules.Owners{Flaw: errIO}), "1", rules.No, "only copy", true},
		"merged one lost its .segment":      {compacted().holding("0.1", but(rows(6), func(c contents) { c.NoSegmentFile, c.Flaw = true, errIO })), "1", rules.No, "how to repair", true},
		"merged one has a bad .segment":     {compacted().unreadable("0.1", rules.Missing("x")), "1", rules.No, "only copy", true},
		"merged one is remote":              {compacted().holding("0.1", in(rules.Folder{Remote: true})), "1", rules.No, "another file system", true},
		"merged one unreadable":             {compacted().unreadable("0.1", errIO), "1", rules.Unknown, errIO.Error(), false},
		"merged one has no entry":           {compacted().without("0.1"), "1", rules.No, "no finished entry", true},
		"merged one waits for its parent":   {compacted().without("0.1").noting(following), "1", rules.Unknown, "half done", false},
		"history unreadable":                {compacted().without("0.1").where(func(f facts) { f.History = rules.Read[[]*carbon.Entry](nil, errIO) }), "1", rules.Unknown, errIO.Error(), false},
		"compaction lost rows":              {compacted().holding("0.1", rows(5)), "1", rules.No, "it has 5, and its sources have 6", true},
		"upper compaction lost rows":        {twice().holding("0.2", rows(3)), "1", rules.No, "into 0.2 lost rows", true},
		"lower compaction lost rows":        {twice().holding("0.1", rows(5)).holding("0.2", rows(8)), "1", rules.No, "into 0.1 lost rows", true},
		"only the lower one lost rows":      {twice().holding("0.1", rows(5)).holding("0.2", rows(8)), "2", rules.No, "a recall of the sources of 0.1 needs it, and the compaction into 0.1 lost rows", true},
		"the lossy one was compacted again": {twice().holding("0.1", rows(5)).holding("0.2", rows(8)), "0.1", rules.No, "a recall of the sources of 0.1 needs it", true},
		"and then once more":                {twice().with(source("0.2", "0.3"), live("0.3")).holding("0.1", rows(5)).holding("0.2", rows(8)).holding("0.3", rows(8)), "0.2", rules.No, "a recall of the sources of 0.1 needs it", true},
		"a lower source is unreadable":      {twice().unreadable("0", errIO), "0.1", rules.Unknown, errIO.Error(), false},
		"a lower source is unproven":        {twice().noting(journal.Note{Key: key("1"), Unproven: "rows were lost"}), "0.1", rules.No, "rows were lost", true},
		"both levels are sound":             {twice(), "0.1", rules.Yes, dataFile("0.1"), true},
		"intermediate lost its index":       {twice().holding("0.1", but(rows(6), lostIndex)), "1", rules.No, "sources of segment 0.1", true},
		"intermediate left, top damaged":    {twice().archived(source("0.1", "0.2")).holding("0.2", but(rows(9), lostData)), "1", rules.No, "sources of segment 0.2", true},
		"merged in a circle":                {twice().with(source("0.2", "0.1")), "1", rules.No, "circle", true},
		"an index has fewer rows":           {compacted().holding("0.1", rows(1)).where(func(f facts) { f.Schema = &carbon.Schema{IsIndex: true} }), "1", rules.Yes, "", true},
		"its parent's twin is kept":         {compacted().where(func(f facts) { f.Twins = map[journal.Key]error{key("1"): errIO} }), "1", rules.Unknown, errIO.Error(), false},
		"a partition was dropped since":     {compacted().holding("0", split).holding("1", split).holding("0.1", in(folder("a", 2), rules.Folder{Dir: "b", Dropped: true})), "1", rules.Yes, "", true},
		"dropped, and rows lost too":        {compacted().holding("0", split).holding("1", split).holding("0.1", in(folder("a", 1), rules.Folder{Dir: "b", Dropped: true})), "1", rules.No, "lost rows", true},
		"a sibling is unreadable":           {compacted().unreadable("0", errIO), "1", rules.Unknown, errIO.Error(), false},
		"a sibling's .segment is damaged":   {compacted().unreadable("0", rules.Missing("x")), "1", rules.No, "cannot be compared", true},
		"a sibling's index is damaged":      {compacted().holding("0", but(rows(3), cutIndex)), "1", rules.No, "cannot be compared", true},
		"a sibling's index is gone":         {compacted().holding("0", but(rows(3), lostIndex)), "1", rules.Yes, "", true},
		"and no room is left for its rows":  {compacted().holding("0", but(rows(3), lostIndex)).holding("0.1", rows(3)), "1", rules.No, "cannot be compared", true},
		"an added sibling's files are gone": {compacted().with(source("0", "0.1", "path", "/x")).holding("0", but(rows(3), cutIndex)), "1", rules.Yes, "", true},
		"its sibling was purged at a loss":  {compacted().noting(journal.Note{Key: key("1"), Unproven: "rows were lost"}), "1", rules.No, "rows were lost", true},
		"emptied":                           {emptied(0), "1", rules.Yes, "", true},
		"emptied with rows left":            {emptied(2), "1", rules.No, "still has 2 rows", true},
		"emptied, and cannot be counted":    {emptied(0).holding("1", but(rows(0), cutIndex)), "1", rules.No, "cannot be counted", true},
		"emptied, and its data is gone":     {emptied(0).holding("1", but(rows(2), lostData)), "1", rules.Yes, "", true},
		"parked":                            {undone(), "0.1", rules.Yes, journal.ParkedDir, true},
		"half parked":                       {undone().and(func(t *table) { t.notes[0].Park.Moved = false }), "0.1", rules.Unknown, "still being parked", false},
		"parked, with a late delta":         {undone().where(func(f facts) { f.LateDeltas[key("0.1")] = rules.Read("delta", nil) }), "0.1", rules.No, "wrote delta after", true},
		"parked, with late update rows":     {undone().and(func(t *table) { t.deletes = map[string][]carbon.Deletion{"0.1": {{File: dataFile("0.1")}}} }), "0.1", rules.No, "after it was parked", true},
	} {
		t.Run(name, func(t *testing.T) {
			trash := c.table.trash()
			wanted := items(t, trash, c.id)
			f := c.table.gather(trash.DeletionNeeds(wanted, rules.Read(c.table.history, nil)), wanted)
			deletion := trash.Deletable(wanted, f, false)[0]
			wantAnswer(t, deletion.Answer, strings.Join(deletion.Files.Paths, " "), c.want, c.text)
			purged := trash.Deletable(wanted, f, true)[0]
			if (purged.Outcome == rules.Yes) != c.overridden || c.overridden && (purged.Lost != "") != (c.want != rules.Yes) {
				t.Fatalf("accepting the loss gives %+v", purged)
			}
			if _, isLoss := errors.AsType[*rules.Loss](trash.Losses(wanted, f)[0]); isLoss != (purged.Lost != "") {
				t.Fatalf("it is reported as a loss: %v", isLoss)
			}
		})
	}
}

func TestAPartitionsFolderStaysWhileALoadRuns(t *testing.T) {
	for running, want := range map[bool][]string{false: {"own", "day=1/hour=2", "day=1"}, true: {"own"}} {
		table := of(live("0"), deleted("1")).where(func(f *rules.Facts) {
			f.Files[key("1")] = rules.Read(&rules.Files{Dirs: []string{"own"}, Shared: []string{"day=1", "day=1/hour=2", "day=1", "/outside"}}, nil)
			if running {
				f.Running = rules.Read([]*carbon.Entry{entry("2", carbon.InProgress)}, nil)
			}
		})
		trash := table.trash()
		if got := trash.Deletable(trash.Items, table.gather(rules.Needs{}, trash.Items), false)[0].Files.Dirs; !slices.Equal(got, want) {
			t.Errorf("with a load running: %v, the folders to remove are %q", running, got)
		}
	}
}

func TestInUse(t *testing.T) {
	meta := of(live("0", "updateStatusFileName", "tableupdatestatus-200"), deleted("1")).meta()
	const block = "part-0-0_batchno0-0-0"
	deletions := rules.NewDeletions(map[string][]carbon.Deletion{"0": {{Block: block, First: began + 5}}})
	for file, want := range map[string]bool{
		dataFile("0"): true, dataFile("1"): false, ".Trash/1/" + dataFile("0"): false, journal.ParkedDir + "/0_1/" + dataFile("0"): false,
		"Metadata/schema": true, "Metadata/tableupdatestatus-200": true, "Metadata/tableupdatestatus-100": false,
		"Metadata/segments/" + live("0").SegmentFile: true, "Metadata/segments/0_1.segment": false,
		carbon.DeltaName(block, began+5): true, carbon.DeltaName(block, began+4): false,
	} {
		if got := meta.InUse(file, deletions.Supersedes); got != want {
			t.Errorf("%s is in use: %v", file, got)
		}
	}
}

func TestATableInsideAnotherIsNotTakenAlong(t *testing.T) {
	own := []string{carbon.SchemaFile, carbon.StatusFile, journal.ParkedDir + "/0.1_1/Metadata/segments/0.1_1.segment"}
	if err := rules.CheckAlone(own); err != nil {
		t.Fatal(err)
	}
	if err := rules.CheckAlone(append(own, "day=1/inner/Metadata/schema")); !errors.Is(err, rules.ErrUnsafe) || !strings.Contains(err.Error(), "in day=1/inner,") {
		t.Fatalf("got %v", err)
	}
}
