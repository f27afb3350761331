package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/urfave/cli/v2"

	"carbonfs/reaper"
	"carbonfs/snapshot"
)

// appender opens its file for each write, so that the file can be rotated.
type appender struct {
	name   string
	synced bool
	mu     sync.Mutex
}

func newAppender(name string, synced bool) (*appender, error) {
	name, err := filepath.Abs(name)
	if err != nil {
		return nil, err
	}
	a := &appender{name: name, synced: synced}
	_, err = a.Write(nil)
	return a, err
}

func (a *appender) Write(data []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	file, err := os.OpenFile(a.name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return 0, err
	}
	n, err := file.Write(data)
	if info, statErr := file.Stat(); err == nil && a.synced && n > 0 && statErr == nil && info.Mode().IsRegular() {
		err = file.Sync()
	}
	return n, errors.Join(err, file.Close())
}

func newLogger(c *cli.Context) (*slog.Logger, error) {
	out, opts := c.App.ErrWriter, &slog.HandlerOptions{Level: slog.LevelWarn}
	if isLongRunning(c) {
		opts.Level = slog.LevelInfo
	}
	if launcherOf(c) != nil {
		out = os.Stderr // The launcher has pointed it at the log file.
	}
	if name := c.String("log-file"); name != "" {
		file, err := newAppender(name, false)
		if err != nil {
			return nil, fmt.Errorf("--log-file: %w; choose a file that you can write", err)
		}
		out = file
	}
	switch format := c.String("log-format"); format {
	case "", "text":
		return slog.New(slog.NewTextHandler(out, opts)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, opts)), nil
	default:
		return nil, usagef(c, "--log-format %q is neither text nor json", format)
	}
}

// newAudit returns nil if no audit log is kept.
func newAudit(c *cli.Context, url string) (func(string, []reaper.Step) error, error) {
	if c.String("audit-log") == "" || c.Bool("dry-run") {
		return nil, nil
	}
	file, err := newAppender(c.String("audit-log"), true)
	if err != nil {
		return nil, fmt.Errorf("--audit-log: %w; choose a file that you can write", err)
	}
	return func(by string, steps []reaper.Step) error {
		type line struct {
			Time  time.Time `json:"time"`
			By    string    `json:"by"`
			Store string    `json:"store"`
			reaper.Step
		}
		var lines bytes.Buffer
		for _, step := range steps {
			if err := json.NewEncoder(&lines).Encode(line{time.Now().UTC(), by, url, step}); err != nil {
				return err
			}
		}
		_, err := io.Copy(file, &lines)
		return err
	}, nil
}

// newWarner returns a function that gives each warning once: in the log of a process that keeps running, or else to the user.
func (o *opened) newWarner() func(text string) {
	var said sync.Map
	// These two commands have a line of their own for a link.
	reportsLinks := o.Command.Name == "status" || o.Command.Name == "check"
	toLog, out := isLongRunning(o.Context) || o.IsSet("log-file") || o.IsSet("log-format"), o.App.ErrWriter
	return func(text string) {
		switch _, again := said.LoadOrStore(text, true); {
		case again, reportsLinks && strings.Contains(text, snapshot.LinkDetail):
		case toLog:
			o.log.Warn(text)
		default:
			say(out, "carbonfs: warning: %s", text)
		}
	}
}
