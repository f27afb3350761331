package main

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"carbonfs/fusefs"
	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// lockWait is how long a command retries a busy lock.
const lockWait = 10 * time.Second

// opened is a command's store, with all that its flags ask for.
type opened struct {
	*cli.Context
	args    arguments
	w       *snapshot.Warehouse
	reaper  *reaper.Reaper
	req     reaper.Request
	log     *slog.Logger
	metrics *metrics
	bar     *progress
}

// withStore opens the STORE of a command that has from least to most arguments.
func withStore(least, most int, action func(o *opened) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		if err := wantArgs(c, least, most); err != nil {
			return err
		}
		return openStore(c, c.Args().First(), action)
	}
}

func openStore(c *cli.Context, url string, action func(o *opened) error) error {
	storeOpts, storeErr := storeOptions(c)
	opts, optsErr := warehouseOptions(c)
	if err := errors.Join(storeErr, optsErr, checkNumbers(c)); err != nil {
		return err
	}
	at, err := locate(url, storeOpts, c.Command.Name == "mount")
	if err != nil {
		return err
	}
	st := at.st
	locks := store.NewLocks(st, storeOpts)
	// Every write was synced when it was made.
	defer func() { _, _ = locks.Close(), st.Close() }()
	o := &opened{
		Context: c, args: at.spellOut(c), w: snapshot.New(st, locks, opts), metrics: newMetrics(), bar: newProgress(c),
		req: reaper.Request{By: fusefs.UserAtHost(os.Getuid()), Wait: lockWait, DryRun: c.Bool("dry-run")},
	}
	if user := os.Getenv("SUDO_USER"); user != "" && os.Getuid() == 0 {
		o.req.By += " (sudo by " + user + ")"
	}
	defer o.bar.stop()
	if o.log, err = newLogger(c); err != nil {
		return err
	}
	o.w.Warn = o.newWarner()
	cfg := reaper.Config{DeleteRate: c.Float64("delete-rate"), Parallel: c.Int("parallel-deletes"), Log: o.log, LockHeld: o.metrics.observeLock}
	if !isLongRunning(c) {
		cfg.Progress, cfg.Copied = o.bar.files, o.bar.bytes
	}
	if cfg.Audit, err = newAudit(c, st.URL(st.Root())); err != nil {
		return err
	}
	o.reaper = reaper.New(o.w, cfg)
	return action(o)
}

func isLongRunning(c *cli.Context) bool {
	return c.Command.Name == "mount" || c.Command.Name == "demo" || c.Bool("watch")
}

func checkNumbers(c *cli.Context) error {
	switch rate := c.Float64("delete-rate"); {
	case rate < 0 || math.IsNaN(rate):
		return usagef(c, "--delete-rate cannot be negative")
	case c.IsSet("parallel-deletes") && (c.Int("parallel-deletes") < 1 || c.Int("parallel-deletes") > 1024):
		return usagef(c, "--parallel-deletes must be from 1 to 1024")
	}
	for _, name := range []string{"sweep", "poll"} {
		if isGiven(c, name) && durationOf(c, name) < 10*time.Millisecond {
			return usagef(c, "--%s must be at least 10ms", name)
		}
	}
	return nil
}

func storeOptions(c *cli.Context) (store.Options, error) {
	opts := store.Options{Principal: c.String("principal"), Timeout: durationOf(c, "hdfs-timeout")}
	if size := c.String("hdfs-cache"); size != "" {
		bytes, err := humanize.ParseBytes(size)
		if err != nil || bytes > math.MaxInt64 {
			return opts, usagef(c, "--hdfs-cache %q is not a size such as 512MiB", size)
		}
		opts.CacheBytes = max(1, int64(bytes))
	}
	var err error
	if keytab := c.String("keytab"); keytab != "" {
		opts.Keytab, err = filepath.Abs(keytab)
	}
	return opts, err
}

func warehouseOptions(c *cli.Context) (snapshot.Options, error) {
	opts := snapshot.Options{
		Now: time.Now, Flags: journal.Policy{}, AllowShortRetention: c.Bool("allow-short-retention"), Orphans: c.Bool("orphans"),
		LongRunning: isLongRunning(c) && !c.Bool("no-reap") && !c.Bool("read-only"), ReaderGrace: durationOf(c, "reader-grace"),
	}
	for _, key := range []string{journal.Retention, journal.TableRetention} {
		if !isGiven(c, key) {
			continue
		}
		if opts.Flags[key] = c.Generic(key).(*duration).text; durationOf(c, key) < snapshot.MinRetention && !opts.AllowShortRetention {
			return opts, usagef(c, "--%s %s is under 60m, so a running query could lose its files; add --allow-short-retention to accept that", key, opts.Flags[key])
		}
	}
	if keep := c.Uint(journal.Keep); keep > 0 {
		opts.Flags[journal.Keep] = strconv.FormatUint(uint64(min(keep, math.MaxInt32)), 10)
	}
	if c.Bool(journal.Shield) {
		opts.Flags[journal.Shield] = "true"
	}
	if isGiven(c, "startup-delay") || c.Command.Name == "demo" {
		opts.StartupDelay = new(durationOf(c, "startup-delay"))
	}
	opts.AllowLocations = c.StringSlice("allow-location")
	if i := slices.IndexFunc(opts.AllowLocations, func(l string) bool { return !filepath.IsAbs(l) && !strings.Contains(l, ":/") }); i >= 0 {
		return opts, usagef(c, "--allow-location %q is neither an absolute path nor a URL", opts.AllowLocations[i])
	}
	if name := c.String("carbon-properties"); name != "" {
		return opts, readCarbonProperties(name, &opts)
	}
	return opts, nil
}

// dirs returns the tables and folders that the arguments after STORE name, or else the whole store.
func (o *opened) dirs() ([]string, error) {
	if o.NArg() < 2 {
		return []string{o.w.Store.Root()}, nil
	}
	var dirs []string
	var errs []error
	for _, name := range o.Args().Tail() {
		dir, _, err := o.resolve(name)
		if err == nil {
			dirs = append(dirs, dir)
		} else if deleted, _ := o.deletedNamed(name); len(deleted) == 0 {
			errs = append(errs, err)
		} else if o.Command.Name != "trash" {
			errs = append(errs, fmt.Errorf("%s is a deleted table; see `carbonfs trash`, or name the folder that held it", name))
		}
	}
	if o.Command.Name == "reap" {
		dirs = o.withIndexes(dirs)
	}
	return dirs, errors.Join(errs...)
}

// withIndexes adds the secondary indexes of tables, which are cleaned with them.
func (o *opened) withIndexes(dirs []string) []string {
	for _, dir := range slices.Clone(dirs) {
		dirs = append(dirs, o.w.IndexesOf(dir)...)
	}
	return dirs
}

// inventory finds all that the arguments after STORE name. A bad name is among its errors.
func (o *opened) inventory() snapshot.Inventory {
	dirs, err := o.dirs()
	var all snapshot.Inventory
	if err != nil {
		all.Errors = []error{err}
	}
	for _, dir := range dirs {
		found := o.w.Discover(dir, nil)
		all.Tables, all.Folders, all.Errors = append(all.Tables, found.Tables...), append(all.Folders, found.Folders...), append(all.Errors, found.Errors...)
		all.Links = append(all.Links, found.Links...)
		all.Guards = append(all.Guards, found.Guards...)
		if o.NArg() > 1 && len(found.Tables)+len(found.Folders)+len(found.Links)+len(found.Errors) == 0 {
			all.Errors = append(all.Errors, fmt.Errorf("%s is not a table, and holds none; `carbonfs status` lists the tables", o.w.Name(dir)))
		}
	}
	all.Tables, all.Folders, all.Guards = distinct(all.Tables), distinct(all.Folders), distinct(all.Guards)
	return all
}

// distinct returns names in order, each once.
func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// eachOf works on several tables at once, and returns the results in order.
func eachOf[T any](o *opened, dirs []string, work func(dir string) ([]T, error)) ([]T, error) {
	results, errs := make([][]T, len(dirs)), make([]error, len(dirs))
	o.bar.tables(len(dirs), 0)
	snapshot.Each(len(dirs), 8, func(i int) {
		// A table that was dropped meanwhile needs nothing more.
		if results[i], errs[i] = work(dirs[i]); errors.Is(errs[i], snapshot.ErrNotTable) || o.Err() != nil {
			errs[i] = nil
		}
		o.bar.tables(0, 1)
	})
	if o.Err() != nil {
		errs = append(errs, errors.New("interrupted; nothing is lost, and running the command again finishes the work"))
	}
	return append([]T{}, slices.Concat(results...)...), errors.Join(errs...)
}

// survey reads a table for a report.
func (o *opened) survey(dir string) (*snapshot.Survey, error) {
	if err := o.Err(); err != nil {
		return nil, err
	}
	t, err := o.w.Fresh(dir)
	if err != nil {
		return nil, err
	}
	return o.w.Survey(t, snapshot.ForDisplay), nil
}
