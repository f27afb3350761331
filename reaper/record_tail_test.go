package reaper_test

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

// growing is a table whose loads are committed when a test says so, on a store that cannot append, like HDFS.
type growing struct {
	*faultsSite
	all []*carbon.Entry
	// crashAt, if not zero, counts down the writes until a crash.
	crashAt int
}

// Loads have lines of about 300 bytes, so longRecord of them are too many for a tail.
const longRecord = 200

func newGrowing(t *testing.T) *growing {
	top := storetest.MemoryDir(t)
	crashMust(t, storetest.Synthetic{Live: 2*longRecord + 10, DataFiles: 1, Retired: storetest.CorpusTime}.Write(top+"/store"))
	crashMust(t, os.Rename(path.Join(top, "store", storetest.SyntheticTable(0)), top+"/store/sales/t"))
	g := &growing{faultsSite: faultsOpenAt(t, top)}
	g.all = g.entries()
	g.st.Inject(func(c storetest.Call) *storetest.Fault {
		if c.Op == "Append" {
			return &storetest.Fault{Err: errors.ErrUnsupported}
		}
		if c.Mutates() && g.crashAt > 0 {
			if g.crashAt--; g.crashAt == 0 {
				return &storetest.Fault{Crash: true, Effect: storetest.Half}
			}
		}
		return nil
	})
	g.must(errors.Join(os.Rename(g.path(carbon.SegmentsDir), top+"/later"), os.Mkdir(g.path(carbon.SegmentsDir), 0o755)))
	g.recordLoads(longRecord)
	return g
}

func (g *growing) load(count int) {
	for _, e := range g.all[:count] {
		_ = os.Rename(path.Join(g.top, "later", e.SegmentFile), g.path(path.Join(carbon.SegmentsDir, e.SegmentFile))) // Some are there already.
	}
	g.write(g.path(carbon.StatusFile), string(carbon.FormatStatus(g.all[:count])))
}

func (g *growing) recordLoads(count int) {
	g.Helper()
	g.load(count)
	g.must(g.reap())
}

// recorded says how many lines the record's two files have, and how many versions a reader finds in them.
func (g *growing) recorded() string {
	g.Helper()
	tail, _ := os.ReadFile(g.path(snapshot.RecordTailPath))
	// Without a tablestatus, nothing can be inferred.
	g.must(os.Rename(g.path(carbon.StatusFile), g.top+"/status"))
	v, err := g.warehouse().Versions(g.dir)
	g.must(err)
	rows, err := v.Rows()
	g.must(errors.Join(err, v.Damage, os.Rename(g.top+"/status", g.path(carbon.StatusFile))))
	return fmt.Sprintf("%d + %d = %d", strings.Count(g.read(g.path(snapshot.RecordPath)), "\n")-1, strings.Count(string(tail), "\n"), len(rows))
}

func TestALongRecordGrowsInItsTailUntilThatIsMerged(t *testing.T) {
	t.Parallel()
	g := newGrowing(t)
	for _, step := range []struct {
		loads int
		want  string
	}{{201, "200 + 1 = 201"}, {240, "200 + 40 = 240"}, {400, "400 + 0 = 400"}, {402, "400 + 2 = 402"}} {
		g.recordLoads(step.loads)
		g.want("the record", g.recorded(), step.want)
	}
	// The store is copied to local disk, where the file must not grow past its tail.
	g.st.Inject(nil)
	g.recordLoads(403)
	g.want("the record", g.recorded(), "400 + 3 = 403")
}

func TestACrashLosesNoVersionOfATail(t *testing.T) {
	t.Parallel()
	for _, loads := range []int{203, 400} {
		for n, crashed := 1, true; crashed; n += crashStride() {
			g := newGrowing(t)
			g.recordLoads(202)
			g.crashAt = n
			g.load(loads)
			_ = g.reap() // A crash while it records versions gives no error.
			crashed, g.crashAt = g.crashAt == 0, 0
			g.must(g.st.PowerLoss(func(int) bool { return n%2 == 0 }))
			g.st.Restart()
			if got := g.recorded(); !strings.HasSuffix(got, "= 202") && !strings.HasSuffix(got, fmt.Sprint("= ", loads)) {
				t.Fatalf("after a crash at write %d, the record has %s versions", n, got)
			}
			g.recordLoads(loads + 1)
			if got := g.recorded(); !strings.HasSuffix(got, fmt.Sprint("= ", loads+1)) {
				t.Fatalf("the pass after a crash at write %d leaves %s versions", n, got)
			}
		}
	}
}

func TestADamagedTailStopsRecordingUntilTheRecordIsMovedAway(t *testing.T) {
	t.Parallel()
	for _, id := range []string{"200", "201"} {
		g := newGrowing(t)
		g.recordLoads(203)
		g.edit(g.path(snapshot.RecordTailPath), `"added":["`+id, `"added":["9`+id)
		g.recordLoads(204)
		v, err := g.warehouse().Versions(g.dir)
		g.must(err)
		g.fails(v.Damage, snapshot.RecordTailPath)
		g.must(os.Remove(g.path(snapshot.RecordPath)))
		g.recordLoads(205)
		g.want("the record", g.recorded(), "205 + 0 = 205")
	}
}

func TestATailThatCannotBeReadIsNotTakenForNone(t *testing.T) {
	t.Parallel()
	g := newGrowing(t)
	g.recordLoads(202)
	g.st.Inject(failing("ReadFile", snapshot.RecordTailPath))
	g.recordLoads(203)
	g.st.Inject(nil)
	g.want("the record", g.recorded(), "200 + 2 = 202")
}

func TestATailThatCannotBeReadIsNamedThoughTheRecordIsGone(t *testing.T) {
	t.Parallel()
	g := newGrowing(t)
	g.recordLoads(202)
	g.must(os.Remove(g.path(snapshot.RecordPath)))
	g.st.Inject(failing("ReadFile", snapshot.RecordTailPath))
	v, err := g.warehouse().Versions(g.dir)
	g.must(err)
	g.fails(v.Damage, snapshot.RecordTailPath+": input/output error")
}
