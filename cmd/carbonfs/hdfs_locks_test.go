package main_test

import (
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"carbonfs/store/storetest"
)

// hdfsExclusion checks, both ways, the lock that a Java client takes with the given words.
func hdfsExclusion(t *testing.T, s *hdfsStore, table string, lock ...string) {
	t.Helper()
	engine, mount := s.cluster.NewJava(t), s.mount("--no-reap")
	before := hdfsTree(t, s.download(table+"/Metadata"))
	hdfsEqual(t, "the lock", engine.Do(t, lock...), "held")
	mount.fails(table, "mv .trash/Segment_0@* Fact/Part0/", "Device or resource busy")
	if output, code := s.try("reap", hdfsAllDue...); code != 1 {
		t.Fatalf("reap exited %d while the engine holds the lock:\n%s", code, output)
	}
	hdfsEqual(t, "the metadata", hdfsTree(t, s.download(table+"/Metadata")), before)
	engine.Do(t, "unlock")
	mount.sh(table, "mv .trash/Segment_0@* Fact/Part0/")
	hdfsEqual(t, "live segments", s.live(table), "0 1 2 3 4")

	// We hold it for moments only, so keep changing the table until the engine meets one.
	var keptOut, done atomic.Bool
	var polling sync.WaitGroup
	defer polling.Wait()
	defer done.Store(true)
	polling.Go(func() {
		for ; !done.Load() && !keptOut.Load(); time.Sleep(20 * time.Millisecond) {
			result, err := engine.Try(lock...)
			if _, unlockErr := engine.Try("unlock"); err != nil || unlockErr != nil {
				t.Error(err, unlockErr)
				return
			}
			keptOut.Store(result == "busy")
		}
	})
	hdfsEventually(t, func() string {
		s.run("delete", table, "4")
		s.run("recall", table, "4")
		if !keptOut.Load() {
			return "the engine never found the lock busy"
		}
		return ""
	})
}

func TestHDFSAppendLeaseExcludesJava(t *testing.T) {
	t.Parallel()
	s := hdfsCase(t, storetest.SharedCluster(t), "01-minor")
	hdfsExclusion(t, s, "sales/st2", "lock-hdfs", s.root+"/sales/st2/LockFiles/tablestatus.lock")
}

// hdfsLockedElsewhere uploads the store whose engine kept no locks in it, and returns its table's id.
func hdfsLockedElsewhere(t *testing.T) (s *hdfsStore, tableID string) {
	t.Helper()
	root := storetest.Unpack(t, "24-locks-elsewhere") + "/store"
	schema, err := os.ReadFile(root + "/sales/t/Metadata/schema")
	hdfsMust(t, err)
	s = hdfsUpload(t, storetest.SharedCluster(t), root)
	s.refuses("lock", "recall", hdfsTable, "0")
	return s, string(regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`).Find(schema))
}

func TestHDFSLockPathExcludesJava(t *testing.T) {
	t.Parallel()
	s, tableID := hdfsLockedElsewhere(t)
	locks := s.cluster.NewFolder(t)
	s.flags = hdfsProperties(t, "carbon.lock.type=HDFSLOCK", "carbon.lock.path="+s.cluster.Address+locks)
	hdfsExclusion(t, s, hdfsTable, "lock-hdfs", locks+"/"+tableID+"/LockFiles/tablestatus.lock")
}

func TestHDFSZooKeeperLockExcludesJava(t *testing.T) {
	t.Parallel()
	servers := storetest.StartCluster(t, storetest.ZooKeeper).Address
	t.Run("policy", func(t *testing.T) {
		s, _ := hdfsLockedElsewhere(t)
		s.run("policy", "lock-type=zookeeper", "zookeeper="+servers)
		hdfsExclusion(t, s, hdfsTable, "lock-zookeeper", servers, "/CarbonLocks"+s.root+"/sales/t/LockFiles/tablestatus.lock")
	})
	t.Run("properties", func(t *testing.T) {
		s, tableID := hdfsLockedElsewhere(t)
		s.flags = hdfsProperties(t, "carbon.lock.type=ZOOKEEPERLOCK", "spark.deploy.zookeeper.url="+servers, "carbon.lock.path=Locks")
		hdfsExclusion(t, s, hdfsTable, "lock-zookeeper", servers, "/CarbonLocks/locks/"+tableID+"/LockFiles/tablestatus.lock")
	})
}

func TestHDFSUnknownLockTypeMakesTheStoreReadOnly(t *testing.T) {
	s := hdfsCase(t, storetest.SharedCluster(t), "01-minor")
	s.flags = hdfsProperties(t, "carbon.lock.type=CUSTOM")
	before := hdfsTree(t, s.download(""))
	s.refuses("CUSTOM", "recall", "sales/st2", "0")
	s.try("reap", hdfsAllDue...)
	mount := s.mount(hdfsReapNow...)
	hdfsEqual(t, "segments", mount.sh("sales/st2", "ls Fact/Part0"), "Segment_0.1 Segment_4")
	mount.fails("sales/st2", "mv .trash/Segment_0@* Fact/Part0/", "mv: cannot move")
	hdfsEqual(t, "the store", hdfsTree(t, s.download("")), before)
}
