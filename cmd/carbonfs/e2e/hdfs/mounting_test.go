package hdfs_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/onhdfs"
	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

func TestHDFSPathInAMountStandsForItsStore(t *testing.T) {
	t.Parallel()
	s := onhdfs.Case(t, storetest.SharedCluster(t), "01-minor")
	mount, carbonfs := s.Mount("--no-reap"), storetest.Binary(t)
	rig.Contains(t, mount.Sh("", carbonfs+" trash ."), "sales/st2", "compacted into 0.1")
	mount.Sh("sales/st2/Fact", carbonfs+" recall . 0")
	rig.Equal(t, "live segments", s.Live("sales/st2"), "0 1 2 3 4")
	rig.Contains(t, mount.Sh("sales/st2", carbonfs+" log ."), "recall")
	rig.Contains(t, s.Run("log", s.URL+"/sales/st2"), "recall")
}

func TestHDFSFileRewrittenWhileOpenIsReadAfresh(t *testing.T) {
	t.Parallel()
	local := t.TempDir()
	rig.Must(t, os.WriteFile(local+"/notes", []byte("the first version"), 0o644))
	s := onhdfs.Upload(t, storetest.SharedCluster(t), local)
	mount := s.Mount("--read-only", "--poll", "1h")
	reader, err := os.Open(mount.Dir + "/notes")
	rig.Must(t, err)
	defer func() { rig.Must(t, reader.Close()) }()
	rig.Equal(t, "the file", mount.Sh("", "cat notes"), "the first version")
	rig.Must(t, os.WriteFile(local+"/notes", []byte("a second and longer version"), 0o644))
	s.Java("dfs", "-truncate", "0", s.Root+"/notes")
	s.Java("dfs", "-appendToFile", local+"/notes", s.Root+"/notes")
	rig.Equal(t, "the file", mount.Sh("", "cat notes"), "a second and longer version")
}

// gate stands between a store's commands and its namenode. While it is locked, requests wait.
type gate struct {
	sync.RWMutex
	waiting atomic.Int32
}

func (g *gate) Write(request []byte) (int, error) {
	if !bytes.Contains(request, []byte("renewLease")) {
		g.waiting.Add(1)
		defer g.waiting.Add(-1)
	}
	g.RLock()
	defer g.RUnlock()
	return len(request), nil
}

func newGate(s *onhdfs.Store) *gate {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(s.T, err)
	s.T.Cleanup(func() { rig.Must(s.T, listener.Close()) })
	s.URL = "hdfs://" + listener.Addr().String() + s.Root
	g := &gate{}
	relay := func(to net.Conn, from io.Reader) {
		_, _ = io.Copy(to, from) // Either end's failure shows in the mount.
		_ = to.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if namenode, err := net.Dial("tcp", strings.TrimPrefix(s.Cluster.Address, "hdfs://")); err == nil {
				go relay(namenode, io.TeeReader(client, g))
				go relay(client, namenode)
			}
		}
	}()
	return g
}

func TestHDFSCtrlCEndsWhatWaitsForTheCluster(t *testing.T) {
	t.Parallel()
	local, data := t.TempDir(), storetest.Noise(20<<20)
	for _, name := range []string{"/looked-up", "/opened", "/read", "/patient"} {
		rig.Must(t, os.WriteFile(local+name, data[:1000], 0o644))
	}
	rig.Must(t, errors.Join(os.WriteFile(local+"/large", data, 0o644), os.Mkdir(local+"/listed", 0o755)))
	s := onhdfs.Upload(t, storetest.SharedCluster(t), local)
	g := newGate(s)
	mount := s.Mount("--read-only", "--hdfs-timeout", "1h", "--poll", "1h")
	mount.Sh("", "stat opened listed")

	// blocked starts a program with the cluster silent, and signals it once it waits.
	blocked := func(signal os.Signal, input string, program ...string) <-chan error {
		cmd := exec.Command(program[0], program[1:]...)
		if input != "" {
			file, err := os.Open(mount.Dir + "/" + input)
			rig.Must(t, err)
			defer func() { rig.Must(t, file.Close()) }()
			cmd.Stdin = file
		}
		g.Lock()
		rig.Must(t, cmd.Start())
		ended := make(chan error, 1)
		go func() { ended <- cmd.Wait() }()
		asleep := 0
		rig.Await(t, program[0]+" waits for the cluster", func() bool {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", cmd.Process.Pid)) // One that has ended never waits.
			if asleep++; g.waiting.Load() == 0 || !regexp.MustCompile(`\) [SD] `).Match(stat) {
				asleep = 0
			}
			return asleep > 5
		})
		rig.Must(t, cmd.Process.Signal(signal))
		return ended
	}
	for _, c := range []struct{ input, program string }{
		{"", "cat ./looked-up"}, {"", "cat ./opened"}, {"", "ls ./listed"}, {"", "stat -f ./"}, {"read", "cat"}, {"large", "head -c 1"},
	} {
		select {
		case <-blocked(os.Interrupt, c.input, strings.Fields(strings.Replace(c.program, "./", mount.Dir+"/", 1))...):
		case <-time.After(30 * time.Second):
			t.Errorf("%s ignores Ctrl-C", c.program)
		}
		g.Unlock()
	}

	// A signal that only calls for attention fails nothing.
	ended := blocked(syscall.SIGUSR1, "", "bash", "-c", `trap : USR1; test -e "$0"/patient`, mount.Dir)
	time.Sleep(500 * time.Millisecond)
	g.Unlock()
	rig.Must(t, <-ended)

	rig.Equal(t, "bytes afterwards", mount.Sh("", "cat looked-up opened read large | wc -c"), "20974520")
}
