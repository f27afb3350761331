package fusefs

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// interruptible lets Ctrl-C end a request that waits for a remote store. The call
// to the store runs on, with its own copy of the request, and is undone if it succeeds.
// Changes are never interrupted, since their caller must learn what happened.
type interruptible struct{ *fileSystem }

// served returns what answers the kernel.
func (f *fileSystem) served() fuse.RawFileSystem {
	if f.remote {
		return interruptible{f}
	}
	return f
}

// await returns what work does, or EINTR if the caller is told to stop first.
// undo, if not nil, then gets a result that nobody has taken.
func await[T any](cancel <-chan struct{}, caller fuse.Caller, work func(out *T) fuse.Status, undo func(T)) (T, fuse.Status) {
	type result struct {
		out  T
		code fuse.Status
	}
	done := make(chan result, 1)
	go func() {
		var r result
		r.code = work(&r.out)
		done <- r
	}()
	// The kernel reports only a request's first signal, so after that we keep looking.
	var again <-chan time.Time
	for {
		select {
		case r := <-done:
			return r.out, r.code
		case <-cancel:
		case <-again:
		}
		if isToldToStop(caller) {
			break
		}
		cancel, again = nil, time.After(100*time.Millisecond)
	}
	go func() {
		if r := <-done; r.code == fuse.OK && undo != nil {
			undo(r.out)
		}
	}()
	var none T
	return none, fuse.EINTR
}

const stopSignals = 1<<(syscall.SIGHUP-1) | 1<<(syscall.SIGINT-1) | 1<<(syscall.SIGQUIT-1) | 1<<(syscall.SIGKILL-1) | 1<<(syscall.SIGTERM-1)

// isToldToStop ignores the signals of timers, children and language runtimes,
// since programs do not expect those to fail a read of a file.
func isToldToStop(caller fuse.Caller) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", caller.Pid))
	for line := range strings.Lines(string(status)) {
		if key, value, _ := strings.Cut(line, ":"); key == "SigPnd" || key == "ShdPnd" {
			if pending, _ := strconv.ParseUint(strings.TrimSpace(value), 16, 64); pending&stopSignals != 0 { // What is no number has none.
				return true
			}
		}
	}
	return err != nil // A caller that we cannot see is taken at the kernel's word.
}

func (f interruptible) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) (code fuse.Status) {
	own, name := *in, strings.Clone(name)
	*out, code = await(cancel, in.Caller, func(out *fuse.EntryOut) fuse.Status { return f.fileSystem.Lookup(nil, &own, name, out) },
		func(out fuse.EntryOut) { f.Forget(out.NodeId, 1) })
	return code
}

func (f interruptible) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) (code fuse.Status) {
	own := *in
	*out, code = await(cancel, in.Caller, func(out *fuse.AttrOut) fuse.Status { return f.fileSystem.GetAttr(nil, &own, out) }, nil)
	return code
}

func (f interruptible) Readlink(cancel <-chan struct{}, in *fuse.InHeader) ([]byte, fuse.Status) {
	own := *in
	return await(cancel, in.Caller, func(target *[]byte) (code fuse.Status) {
		*target, code = f.fileSystem.Readlink(nil, &own)
		return code
	}, nil)
}

func (f interruptible) StatFs(cancel <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) (code fuse.Status) {
	own := *in
	*out, code = await(cancel, in.Caller, func(out *fuse.StatfsOut) fuse.Status { return f.fileSystem.StatFs(nil, &own, out) }, nil)
	return code
}

func (f interruptible) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) (code fuse.Status) {
	own := *in
	*out, code = await(cancel, in.Caller, func(out *fuse.OpenOut) fuse.Status { return f.fileSystem.Open(nil, &own, out) },
		func(out fuse.OpenOut) { f.release(out.Fh) })
	return code
}

// Read passes no buffer on, since the library uses its own again after the reply.
func (f interruptible) Read(cancel <-chan struct{}, in *fuse.ReadIn, _ []byte) (fuse.ReadResult, fuse.Status) {
	own := *in
	return await(cancel, in.Caller, func(result *fuse.ReadResult) (code fuse.Status) {
		*result, code = f.fileSystem.Read(nil, &own, nil)
		return code
	}, fuse.ReadResult.Done)
}

func (f *fileSystem) listUnlessInterrupted(cancel <-chan struct{}, n *node, caller fuse.Caller) (answer, error) {
	if !f.remote {
		return f.list(n, &caller)
	}
	var err error
	a, code := await(cancel, caller, func(a *answer) fuse.Status {
		*a, err = f.list(n, &caller)
		return fuse.OK
	}, nil)
	if code != fuse.OK {
		return a, context.Canceled
	}
	return a, err
}
