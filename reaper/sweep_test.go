package reaper_test

import (
	"context"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/store"
	"carbonfs/store/storetest"
)

func TestASweepCostsAQuietTableOneCallAndStillFindsATableInsideIt(t *testing.T) {
	t.Parallel()
	root, other := storetest.MemoryDir(t), storetest.MemoryDir(t)
	crashMust(t, storetest.Synthetic{Live: 1}.Write(root))
	crashMust(t, storetest.Synthetic{Deleted: 1, Live: 1, Retired: time.Now().Add(-2 * time.Hour)}.Write(other))
	table := path.Join(root, storetest.SyntheticTable(0))
	disk, err := store.Open(root, store.Options{})
	crashMust(t, err)
	st := storetest.NewFaulty(disk, nil)
	r := reaper.New(snapshot.New(st, store.NewLocks(st, store.Options{}), snapshot.Options{Now: time.Now}), reaper.Config{})
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { r.NewLoop("test", []string{root}, 10*time.Millisecond, false).Run(ctx) })
	defer running.Wait()
	defer stop()
	await := func(what string, holds func() bool) {
		for giveUp := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(giveUp) {
				t.Fatal("gave up waiting for", what)
			}
		}
	}

	// A sweep lists the database once, and every tenth looks inside the table.
	await("30 sweeps in a row that make one call each about the table", func() bool {
		sweeps, calls := 0, 0
		for _, c := range slices.Backward(st.Calls()) {
			if c == (storetest.Call{Op: "List", Name: path.Dir(table)}) {
				if sweeps++; sweeps == 31 {
					return calls <= 31
				}
			} else if sweeps > 0 && strings.HasPrefix(c.Name, table) {
				calls++
			}
		}
		return false
	})

	inner := path.Join(table, "deep/inner")
	crashMust(t, os.Mkdir(path.Dir(inner), 0o755))
	crashMust(t, os.Rename(path.Join(other, storetest.SyntheticTable(0)), inner))
	await("the inner table to be reaped", func() bool {
		_, err := os.Stat(path.Join(inner, carbon.SegmentDir("0")))
		return os.IsNotExist(err)
	})
}
