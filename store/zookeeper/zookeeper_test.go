package zookeeper_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"carbonfs/store"
	"carbonfs/store/storetest"
	"carbonfs/store/zookeeper"
)

const (
	table = "hdfs://cluster/warehouse/sales.db/st2"
	name  = "tablestatus.lock"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func dial(t *testing.T, servers string) *zookeeper.Locker {
	t.Helper()
	locker, err := zookeeper.Dial(servers)
	must(t, err)
	t.Cleanup(func() { must(t, locker.Close()) })
	return locker
}

func TestDialRefusesAMalformedList(t *testing.T) {
	for _, servers := range []string{"", "/chroot", "localhost:2181,", "zk://localhost:2181"} {
		if _, err := zookeeper.Dial(servers); err == nil {
			t.Errorf("%q was accepted", servers)
		}
	}
}

func TestLocks(t *testing.T) {
	var locker *zookeeper.Locker
	var survivor store.Lock
	var err error
	if t.Run("ServerUp", func(up *testing.T) {
		address := storetest.StartCluster(up, storetest.ZooKeeper).Address
		up.Run("ExcludeJava", func(t *testing.T) { excludeJava(t, address) })
		up.Run("OneHolder", func(t *testing.T) { oneHolder(t, address) })
		up.Run("Lost", func(t *testing.T) { lost(t, address) })
		up.Run("OneNameDoesNotResolve", func(t *testing.T) { oneNameDoesNotResolve(t, address) })
		locker = dial(t, address)
		survivor, err = locker.TryLock(table, name)
		must(up, err)
	}); survivor == nil {
		return
	}
	if survivor.Check() == nil {
		t.Error("Check passes with the server gone")
	}
	if _, err := locker.TryLock(table, "meta.lock"); err == nil || store.IsBusy(err) {
		t.Errorf("TryLock with the server gone: %v", err)
	}
	if _, err := locker.Locked(table, name); err == nil {
		t.Error("Locked answers with the server gone")
	}
}

func excludeJava(t *testing.T, address string) {
	java := storetest.NewJava(t)
	for _, c := range []struct{ chroot, location, node string }{
		{"", table, "/CarbonLocks/warehouse/sales.db/st2/LockFiles/"},
		{"", table, "/CarbonLocks/hdfs:/cluster/warehouse/sales.db/st2/LockFiles/"},
		{"", table, "/CarbonLocks/sales/st2/LockFiles/"},
		{"", table, "/CarbonLocks/sales/st2/"},
		{"", "locks/table-id", "/CarbonLocks/locks/table-id/LockFiles/"},
		{"/apps", "/data/sales/st2", "/apps/CarbonLocks/data/sales/st2/LockFiles/"},
	} {
		locker := dial(t, address+c.chroot)
		javaFinds := func(want string) {
			t.Helper()
			if got := java.Do(t, "lock-zookeeper", address, c.node+name); got != want {
				t.Fatalf("Java found %s %s, want %s", c.node, got, want)
			}
		}
		lock, err := locker.TryLock(c.location, name)
		must(t, err)
		javaFinds("busy")
		must(t, lock.Check())
		must(t, lock.Close())

		javaFinds("held")
		if _, err := locker.TryLock(c.location, name); !store.IsBusy(err) {
			t.Fatalf("TryLock while Java holds %s: %v", c.node, err)
		}
		if locked, err := locker.Locked(c.location, name); !locked {
			t.Fatalf("Locked while Java holds %s: false, %v", c.node, err)
		}
		java.Do(t, "unlock")
		if locked, err := locker.Locked(c.location, name); locked || err != nil {
			t.Fatalf("our failed try left %s locked: %v", c.node, err)
		}
	}
}

func oneHolder(t *testing.T, address string) {
	locker := dial(t, address)
	var holders, turns atomic.Int32
	var contenders sync.WaitGroup
	for range 8 {
		contenders.Go(func() {
			for range 20 {
				lock, err := locker.TryLock("/contended/table", name)
				if err == nil {
					if turns.Add(1); holders.Add(1) != 1 {
						t.Error("two holders at once")
					}
					if err := lock.Check(); err != nil {
						t.Error(err)
					}
					holders.Add(-1)
					err = lock.Close()
				}
				if err != nil && !store.IsBusy(err) {
					t.Error(err)
				}
			}
		})
	}
	contenders.Wait()
	if turns.Load() == 0 {
		t.Error("nobody got the lock")
	}
}

func lost(t *testing.T, address string) {
	locker := dial(t, address)
	lock, err := locker.TryLock("/lost/table", name)
	must(t, err)
	operator, _, err := zk.Connect([]string{address}, 10*time.Second, zk.WithLogInfo(false))
	must(t, err)
	defer operator.Close()
	must(t, operator.Delete("/CarbonLocks/lost/table/LockFiles/"+name+"/"+name+"0000000000", -1))
	if lock.Check() == nil {
		t.Error("Check passes after the node was deleted")
	}

	must(t, locker.Close())
	lock, err = dial(t, address).TryLock("/lost/table", name)
	must(t, err)
	must(t, lock.Close())
	if lock.Check() == nil {
		t.Error("a lock that was given back passes Check")
	}
}

func oneNameDoesNotResolve(t *testing.T, address string) {
	// A name with an empty part fails without a question to any name server.
	const retired = "zk..retired:2181"
	for range 6 { // The servers are tried in random order.
		lock, err := dial(t, retired+","+address).TryLock("/one/table", name)
		must(t, err)
		must(t, lock.Close())
	}
	if _, err := dial(t, retired).TryLock("/one/table", name); err == nil || store.IsBusy(err) {
		t.Errorf("TryLock with no name that resolves: %v", err)
	}
}
