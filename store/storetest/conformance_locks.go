package storetest

import (
	"errors"
	"io/fs"
	"sync/atomic"

	"carbonfs/store"
)

func (c subject) take(name string) store.Lock {
	c.Helper()
	lock, err := c.s.TryLock(name, c.root)
	must(c, err)
	c.Cleanup(func() { must(c, lock.Close()) })
	return lock
}

func (c subject) isLocked(name string, want bool) {
	c.Helper()
	if got, err := c.s.Locked(name); got != want || err != nil {
		c.Errorf("Locked %s: got %v, %v; want %v", name, got, err, want)
	}
	lock, err := c.s.TryLock(name, nil)
	if err == nil {
		must(c, lock.Close())
	}
	if want && !store.IsBusy(err) || !want && err != nil {
		c.Errorf("TryLock %s: got %v; want it busy: %v", name, err, want)
	}
}

func (c subject) lock() {
	name := c.at("tablestatus.lock")
	_, err := c.s.TryLock(name, nil)
	c.fails("TryLock without creating", err, fs.ErrNotExist)
	c.lists(c.s.Root())

	lock := c.take(name)
	c.isLocked(name, true)
	c.holds(name, "") // Closing another descriptor must not unlock.
	c.isLocked(name, true)
	must(c, lock.Check())
	must(c, c.take(c.at("other.lock")).Close())
	c.isLocked(name, true)

	must(c, lock.Close())
	c.isLocked(name, false)
	if lock.Check() == nil {
		c.Error("a lock that was given back passes Check")
	}
	c.take(name)
	must(c, lock.Close())
	c.isLocked(name, true)

	if _, err := c.s.TryLock(c.folder("folder"), c.root); err == nil || store.IsBusy(err) {
		c.Errorf("TryLock of a folder: %v", err)
	}
}

func (c subject) lockKeepsContent() {
	name := c.file("meta.lock", "content")
	must(c, c.take(name).Close())
	c.isLocked(name, false)
	c.holds(name, "content")
}

func (c subject) racingLocks() {
	var holders, turns atomic.Int32
	c.inParallel(160, func(int) error {
		lock, err := c.s.TryLock(c.at("new.lock"), c.root)
		if store.IsBusy(err) {
			return nil
		} else if err != nil {
			return err
		}
		turns.Add(1)
		if holders.Add(1) != 1 {
			c.Error("two holders at once")
		}
		err = lock.Check()
		holders.Add(-1)
		return errors.Join(err, lock.Close())
	})
	if turns.Load() == 0 {
		c.Error("nobody got the lock")
	}
	c.isLocked(c.at("new.lock"), false)
}

func (c subject) lostLock() {
	name := c.at("Segment_0.lock")
	first := c.take(name)
	must(c, c.s.Remove(name))
	if first.Check() == nil {
		c.Error("Check passes after the file was deleted")
	}
	second := c.take(name)
	if first.Check() == nil {
		c.Error("Check passes while another holds the new file")
	}
	must(c, first.Close())
	must(c, second.Check())
	c.isLocked(name, true)
}

func (c subject) lockInMovedFolder() {
	table := c.folder("table")
	lock := c.take(c.at("table/meta.lock"))
	must(c, c.s.Move(table, c.at("deleted")))
	c.isLocked(c.at("deleted/meta.lock"), true)
	c.folder("table")
	c.take(c.at("table/meta.lock"))
	if lock.Check() == nil {
		c.Error("Check passes while another holds the lock of that name")
	}
	must(c, lock.Close())
	c.isLocked(c.at("deleted/meta.lock"), false)
	c.isLocked(c.at("table/meta.lock"), true)
}
