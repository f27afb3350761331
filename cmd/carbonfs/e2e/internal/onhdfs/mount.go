package onhdfs

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

// A Mount is a mount whose process the test owns.
type Mount struct {
	Store   *Store
	Dir     string
	logFile string
	process *os.Process
	ended   chan struct{}
	Unmount func()
}

func isMounted(dir string) bool {
	var here, above syscall.Stat_t
	return syscall.Stat(dir, &here) == nil && syscall.Stat(filepath.Dir(dir), &above) == nil && here.Dev != above.Dev
}

// Mount mounts the store until the test ends.
func (s *Store) Mount(flags ...string) *Mount {
	s.T.Helper()
	dir := s.T.TempDir()
	return s.Serve(dir, storetest.Binary(s.T), slices.Concat([]string{"mount", s.URL, dir}, flags, s.Flags)...)
}

// Serve runs a program that mounts dir and stays in the foreground.
func (s *Store) Serve(dir, program string, args ...string) *Mount {
	t := s.T
	t.Helper()
	rig.NeedFUSE(t)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	rig.Must(t, err)
	cmd := s.command(context.Background(), program, args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	rig.Must(t, errors.Join(cmd.Start(), log.Close()))
	m := &Mount{Store: s, Dir: dir, logFile: log.Name(), process: cmd.Process, ended: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Some tests kill it.
		close(m.ended)
	}()
	m.Unmount = sync.OnceFunc(func() {
		_ = m.process.Signal(syscall.SIGTERM) // It may have ended.
		select {
		case <-m.ended:
		case <-time.After(2 * time.Minute):
			t.Error("the mount did not end on SIGTERM")
			m.Kill()
		}
		s.Exec(storetest.Binary(t), "unmount", dir) // Clears what a killed process left.
		if t.Failed() {
			t.Logf("the log of %s:\n%s", dir, m.Log())
		}
	})
	t.Cleanup(m.Unmount)
	for start := time.Now(); !isMounted(dir); {
		select {
		case <-m.ended:
			t.Fatalf("%s %q ended", program, args)
		case <-time.After(10 * time.Millisecond):
			if time.Since(start) > time.Minute {
				t.Fatalf("%s %q did not mount", program, args)
			}
		}
	}
	return m
}

// Kill ends the process with no chance to give anything back.
func (m *Mount) Kill() {
	_ = m.process.Kill() // It may have ended.
	<-m.ended
}

// Log returns all that the process has printed.
func (m *Mount) Log() string {
	data, err := os.ReadFile(m.logFile)
	rig.Must(m.Store.T, err)
	return string(data)
}

// Try runs a shell command in a folder of the mount.
func (m *Mount) Try(dir, script string) (output string, code int) {
	m.Store.T.Helper()
	output, code = m.Store.Exec("sh", "-c", `cd "$0" && `+script, filepath.Join(m.Dir, dir))
	return strings.Join(strings.Fields(output), " "), code
}

// Sh is Try for a script that must succeed.
func (m *Mount) Sh(dir, script string) string {
	m.Store.T.Helper()
	output, code := m.Try(dir, script)
	if code != 0 {
		m.Store.T.Fatalf("%s exited %d: %s", script, code, output)
	}
	return output
}

// Fails wants a script to fail, and to say why.
func (m *Mount) Fails(dir, script, why string) {
	m.Store.T.Helper()
	if output, code := m.Try(dir, script); code == 0 || !strings.Contains(output, why) {
		m.Store.T.Fatalf("%s exited %d, want a failure with %q: %s", script, code, why, output)
	}
}

// Pid is the id of the process.
func (m *Mount) Pid() int { return m.process.Pid }
