package engine_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

func TestEngineSDKReadsOnlyLiveRowsThroughTheMount(t *testing.T) {
	engine := storetest.SharedEngine(t)
	root := filepath.Join(storetest.Unpack(t, "01-minor"), "store")
	for dir, want := range map[string]int{root: 27, mount(t, root, "--read-only"): 15} {
		got, err := engine.SDKCount(filepath.Join(dir, "sales/st2"))
		rig.Must(t, err)
		if got != want {
			t.Errorf("the SDK reads %d rows from %s, want %d", got, dir, want)
		}
	}
}

func TestEngineReadsTheSameRowsThroughTheMount(t *testing.T) {
	store := newWarehouse(t)
	var tables []*model
	for _, kind := range []tableKind{plain, partitioned, flat, indexed} {
		table := store.create(kind.name, kind)
		table.insert(5)
		table.deleteRows(101, 102)
		table.deleteRows(501, 501)
		table.compact("minor")
		tables = append(tables, table)
	}

	// An engine caches file paths by table id, so the writer would bypass the mount.
	// With materialized views on, the first query spends 15 s trying to create _system.
	reader, err := storetest.StartEngine("carbon.enable.mv=false")
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, reader.Close()) })
	view := &warehouse{t: t, engine: reader, root: mount(t, store.root), db: "mounted"}
	view.sql("CREATE DATABASE mounted LOCATION '%s/sales'", view.root)

	for _, table := range tables {
		schemaFile := filepath.Join(store.root, table.path(), "Metadata/schema")
		schema, err := os.ReadFile(schemaFile)
		rig.Must(t, err)
		view.sql("REFRESH TABLE mounted.%s", table.name)
		if after, err := os.ReadFile(schemaFile); err != nil || !cmp.Equal(schema, after) {
			t.Fatalf("registering %s changed the store's schema (%v)", table.name, err)
		}

		// REGISTER INDEX TABLE takes locks, which the mount refuses, so the reader uses no index.
		mounted := &model{warehouse: view, name: table.name, rows: table.rows}
		both := func(when string, live ...string) {
			t.Helper()
			table.expect(when, live...)
			mounted.expect(when+", through the mount", live...)
		}
		both("after registering", "0.1", "4")
		table.carbonfs("recall", "0")
		both("after a recall", "0", "1", "2", "3", "4")
		table.insert(1)
		table.deleteRows(202, 202)
		both("after a load and a DELETE", "0", "1", "2", "3", "4", "5")
		table.compact("minor")
		table.reap()
		both("after a second compaction and a reap", "0.1", "4", "5")
	}
}
