package storetest

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"carbonfs/store"
)

// ErrCrashed is what every call returns between a crash and Restart.
var ErrCrashed = fmt.Errorf("the process has crashed: %w", syscall.EIO)

// Call is one call to a store.
type Call struct {
	// Op is the name of the method, or "Check" for that of a lock.
	Op string
	// To is set for Replace and Move.
	Name, To string
}

// Mutates reports whether the call can change what is stored or what is durable.
func (c Call) Mutates() bool {
	return slices.Contains([]string{"Create", "Append", "Mkdir", "Replace", "Move", "Remove", "RemoveDir", "Sync"}, c.Op)
}

func (c Call) String() string { return strings.TrimSpace(c.Op + " " + c.Name + " " + c.To) }

// Effect is how much of a failing call takes place.
type Effect int

// Half writes the first half of the data of a Create or an Append, and is None for other calls.
const (
	None Effect = iota
	Half
	Whole
)

// Fault is the failure of one call.
type Fault struct {
	// Err defaults to EIO.
	Err    error
	Effect Effect
	// ForGood also fails every later call of that method in that folder, until Restart.
	ForGood bool
	// Crash also fails every later call, until Restart.
	Crash bool
}

// Faulty wraps a store on local disk. It fails chosen calls, traces all of
// them, gives what is written the time of a Clock, and remembers what is not
// yet durable, so that PowerLoss can drop it. It never syncs a folder for real.
type Faulty struct {
	store.Store
	clock *Clock

	// writing orders the changes, so that they can be undone in reverse.
	writing  sync.Mutex
	unsynced []*change

	mu      sync.Mutex
	decide  func(Call) *Fault
	calls   []Call
	broken  map[Call]error
	crashed bool
}

// NewFaulty wraps st. With a nil clock, files keep the times that the kernel gives them.
func NewFaulty(st store.Store, clock *Clock) *Faulty {
	return &Faulty{Store: st, clock: clock, broken: map[Call]error{}}
}

// Inject asks decide before each call whether it is to fail. No lock is held
// meanwhile, so decide may also play an engine; it must be safe for concurrent use.
func (f *Faulty) Inject(decide func(Call) *Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.decide = decide
}

// FailNth fails the nth call from now, counted from 1, of those that match
// accepts. A nil match accepts all. Reads may run in parallel, and so in any order.
func (f *Faulty) FailNth(n int, match func(Call) bool, fault Fault) {
	var mu sync.Mutex
	f.Inject(func(c Call) *Fault {
		mu.Lock()
		defer mu.Unlock()
		if match == nil || match(c) {
			if n--; n == 0 {
				return &fault
			}
		}
		return nil
	})
}

// Restart ends a crash and every fault, and empties the trace. As after the
// death of a process, nothing is dropped, and what was not durable still is not.
func (f *Faulty) Restart() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.decide, f.calls, f.crashed = nil, nil, false
	clear(f.broken)
}

// Calls returns the calls since the last Restart, failed ones included.
func (f *Faulty) Calls() []Call {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.calls)
}

// Writes returns those of Calls that mutate.
func (f *Faulty) Writes() []Call {
	return slices.DeleteFunc(f.Calls(), func(c Call) bool { return !c.Mutates() })
}

// enter says how much of a call is to take place, and how it is to fail.
func (f *Faulty) enter(c Call) (Effect, error) {
	kind := Call{Op: c.Op, Name: path.Dir(c.Name)}
	f.mu.Lock()
	f.calls = append(f.calls, c)
	decide, err := f.decide, f.broken[kind]
	if f.crashed {
		err = ErrCrashed
	}
	f.mu.Unlock()
	if err != nil {
		return None, &fs.PathError{Op: c.Op, Path: c.Name, Err: err}
	}
	var fault *Fault
	if decide != nil {
		fault = decide(c)
	}
	if fault == nil {
		return Whole, nil
	}
	if err = fault.Err; err == nil {
		err = syscall.EIO
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.crashed = f.crashed || fault.Crash; fault.ForGood {
		f.broken[kind] = err
	}
	return fault.Effect, &fs.PathError{Op: c.Op, Path: c.Name, Err: err}
}

func read[T any](f *Faulty, op, name string, do func(string) (T, error)) (result T, err error) {
	if _, err := f.enter(Call{Op: op, Name: name}); err != nil {
		return result, err
	}
	return do(name)
}

// Stat implements store.Store.
func (f *Faulty) Stat(name string) (fs.FileInfo, error) { return read(f, "Stat", name, f.Store.Stat) }

// List implements store.Store.
func (f *Faulty) List(dir string) ([]fs.FileInfo, error) { return read(f, "List", dir, f.Store.List) }

// Readlink implements store.Store.
func (f *Faulty) Readlink(name string) (string, error) {
	return read(f, "Readlink", name, f.Store.Readlink)
}

// Open implements store.Store.
func (f *Faulty) Open(name string) (store.File, error) { return read(f, "Open", name, f.Store.Open) }

// Locked implements store.Store.
func (f *Faulty) Locked(name string) (bool, error) { return read(f, "Locked", name, f.Store.Locked) }

// ReadFile implements store.Store.
func (f *Faulty) ReadFile(name string, limit int64) ([]byte, fs.FileInfo, error) {
	if _, err := f.enter(Call{Op: "ReadFile", Name: name}); err != nil {
		return nil, nil, err
	}
	return f.Store.ReadFile(name, limit)
}

// TryLock implements store.Store. Closing a lock never fails, since locks die with a process.
func (f *Faulty) TryLock(name string, like fs.FileInfo) (store.Lock, error) {
	return read(f, "TryLock", name, func(name string) (store.Lock, error) {
		_, absent := f.Store.Stat(name)
		lock, err := f.Store.TryLock(name, like)
		if err != nil {
			return nil, err
		}
		if absent != nil {
			f.stamp(name, path.Dir(name))
		}
		return faultyLock{lock, f, name}, nil
	})
}

type faultyLock struct {
	store.Lock
	f    *Faulty
	name string
}

func (l faultyLock) Check() error {
	if _, err := l.f.enter(Call{Op: "Check", Name: l.name}); err != nil {
		return err
	}
	return l.Lock.Check()
}
