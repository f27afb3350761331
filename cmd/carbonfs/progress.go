package main

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

// progress draws a bar on a terminal, once work has gone on for a while.
// It counts bytes while some are being copied, files while some are being deleted, and otherwise tables.
type progress struct {
	tablesPlanned, tablesDone, filesPlanned, filesDone, bytesPlanned, bytesDone atomic.Int64

	terminal *os.File
	mu       sync.Mutex
	halt     func()
}

func newProgress(c *cli.Context) *progress {
	if out, ok := c.App.ErrWriter.(*os.File); ok && term.IsTerminal(int(out.Fd())) {
		return &progress{terminal: out}
	}
	return &progress{}
}

func (p *progress) tables(planned, done int) {
	p.count(&p.tablesPlanned, &p.tablesDone, int64(planned), int64(done))
}

func (p *progress) files(planned, done int) {
	p.count(&p.filesPlanned, &p.filesDone, int64(planned), int64(done))
}

func (p *progress) bytes(planned, done int64) { p.count(&p.bytesPlanned, &p.bytesDone, planned, done) }

func (p *progress) count(allPlanned, allDone *atomic.Int64, planned, done int64) {
	if p.terminal == nil {
		return
	}
	allDone.Add(done)
	if allPlanned.Add(planned); planned == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.halt == nil {
		stop, stopped := make(chan struct{}), make(chan struct{})
		p.halt = func() { close(stop); <-stopped }
		go func() { p.draw(stop); close(stopped) }()
	}
}

// draw ignores errors: a terminal that has gone is no reason to stop the work.
func (p *progress) draw(stop <-chan struct{}) {
	var bar *progressbar.ProgressBar
	for pause := 500 * time.Millisecond; ; pause = 100 * time.Millisecond {
		select {
		case <-stop:
			if bar != nil {
				_ = bar.Clear()
			}
			return
		case <-time.After(pause):
		}
		what, planned, done := "tables", p.tablesPlanned.Load(), p.tablesDone.Load()
		if p.filesDone.Load() < p.filesPlanned.Load() {
			what, planned, done = "deleting", p.filesPlanned.Load(), p.filesDone.Load()
		}
		if p.bytesDone.Load() < p.bytesPlanned.Load() {
			what, planned, done = "copying MB", p.bytesPlanned.Load()/1e6, p.bytesDone.Load()/1e6
		}
		if bar == nil {
			bar = progressbar.NewOptions64(max(planned, 1), progressbar.OptionSetWriter(p.terminal), progressbar.OptionShowCount())
		}
		bar.ChangeMax64(max(planned, 1))
		bar.Describe(what)
		_ = bar.Set64(max(0, min(done, planned-1))) // A full bar would end itself.
	}
}

// stop takes the bar off the screen, until more work is planned.
func (p *progress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.halt != nil {
		p.halt()
		p.halt = nil
	}
}
