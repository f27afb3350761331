package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/urfave/cli/v2"
)

// With --background, the command starts itself again and waits on a pipe. The
// second process writes its messages there, and ends them with readyMark.
const (
	launchedEnv = "_CARBONFS_LAUNCHED"
	launcherFD  = 3
	readyMark   = "\x00"
)

// launcher is the second process's end of the pipe.
type launcher struct{ pipe *os.File }

func inheritLauncher() *launcher {
	if os.Getenv(launchedEnv) == "" {
		return nil
	}
	syscall.CloseOnExec(launcherFD)
	return &launcher{os.NewFile(launcherFD, "launcher")}
}

func launcherOf(c *cli.Context) *launcher {
	l, _ := c.App.Metadata[launcherKey].(*launcher)
	return l
}

// Write goes to the log once the launcher has gone.
func (l *launcher) Write(data []byte) (int, error) {
	if n, err := l.pipe.Write(data); err == nil {
		return n, nil
	}
	return os.Stderr.Write(data)
}

func (l *launcher) ready() {
	// If the launcher has gone, nobody is waiting.
	_, _ = l.pipe.WriteString(readyMark)
	_ = l.pipe.Close()
}

func mustLaunch(c *cli.Context) bool {
	return c.Bool("background") && !c.Bool("dry-run") && launcherOf(c) == nil
}

// openBackgroundLog falls back on no log, rather than fail a mount at boot.
func openBackgroundLog(c *cli.Context) (*os.File, error) {
	const flags = os.O_WRONLY | os.O_APPEND | os.O_CREATE
	if name := c.String("log-file"); name != "" {
		file, err := os.OpenFile(name, flags, 0o640)
		if err != nil {
			return nil, fmt.Errorf("--log-file: %w; choose a file that you can write", err)
		}
		return file, nil
	}
	dir := "/var/log"
	if os.Geteuid() != 0 || os.Getenv("XDG_STATE_HOME") != "" {
		dir = cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(os.Getenv("HOME"), ".local", "state"))
	}
	_ = os.MkdirAll(dir, 0o700) // The open tells.
	if file, err := os.OpenFile(filepath.Join(dir, "carbonfs.log"), flags, 0o640); err == nil {
		return file, nil
	}
	return os.OpenFile(os.DevNull, os.O_WRONLY, 0)
}

// launch returns once the second process is ready, or has failed.
func launch(c *cli.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := openBackgroundLog(c)
	if err != nil {
		return err
	}
	messages, pipe, err := os.Pipe()
	if err != nil {
		return errors.Join(err, log.Close())
	}
	child := &exec.Cmd{
		Path: self, Args: append([]string{"carbonfs"}, c.App.Metadata[argsKey].([]string)[1:]...), Env: append(os.Environ(), launchedEnv+"=1"),
		Stderr: log, ExtraFiles: []*os.File{pipe}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := errors.Join(child.Start(), pipe.Close(), log.Close()); err != nil {
		return errors.Join(err, messages.Close())
	}
	text, err := io.ReadAll(messages)
	if err = errors.Join(err, messages.Close()); err != nil {
		return err
	}
	if text, ok := bytes.CutSuffix(text, []byte(readyMark)); ok {
		_, err := c.App.Writer.Write(text)
		say(c.App.Writer, "It runs as process %d, and logs to %s.", child.Process.Pid, log.Name())
		return errors.Join(err, child.Process.Release())
	}
	if err := child.Wait(); len(text) == 0 {
		return fmt.Errorf("the mount ended before it was ready (%w); see %s", cmp.Or(err, io.EOF), log.Name())
	} else if err == nil {
		_, err = c.App.Writer.Write(text) // It had nothing to do.
		return err
	}
	_, _ = c.App.ErrWriter.Write(text) // There is nowhere left to report that.
	return exitedWith(max(exitFailed, child.ProcessState.ExitCode()))
}
