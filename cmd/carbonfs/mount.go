package main

import (
	"context"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/urfave/cli/v2"

	"carbonfs/fusefs"
	"carbonfs/reaper"
	"carbonfs/snapshot"
	"carbonfs/store"
)

const (
	remotePoll = 5 * time.Second
	// outlookWait is how long the reaper lets the mount first work out what is counting down.
	outlookWait = 10 * time.Second
)

func backgroundFlag() cli.Flag {
	return onceFlag("background", "return once the mount is ready, and leave it running")
}

func mountCommand() *cli.Command {
	return &cli.Command{
		Name: "mount", ArgsUsage: "STORE MOUNTPOINT", Usage: "Mount a store, and reap it in the background",
		Description: `It runs until SIGINT, SIGTERM or an unmount. Nothing is deleted before the start-up delay
has passed, so it is safe to mount a store in order to rescue data.`,
		Flags: slices.Concat(storeFlags(
			backgroundFlag(),
			switchFlag("", "no-reap", "delete nothing, but let mv and touch work"),
			switchFlag("", "read-only", "never write to the store"),
			switchFlag("", "dry-run", "mount nothing, and print what the reaper would do at once"),
			switchFlag("", "show-trash", "list each table's .trash; readers that walk folders will then count its rows"),
			switchFlag("", "allow-other", "admit other users, as far as the store's modes allow"),
			switchFlag("", "share-principal", "with --allow-other on HDFS, accept that every caller acts as this process's principal"),
			switchFlag("", "no-passthrough", "read through this process, even where the kernel could read the store itself"),
			switchFlag("", "no-direct-io", "on HDFS, read large data files through the page cache from their first open"),
			onceFlag("unless-mounted", "do nothing if this store is already mounted there"),
			&cli.StringSliceFlag{Name: "kernel-option", EnvVars: envFor("kernel-option"),
				Usage: "have the kernel enforce `OPTION`: noexec, nosymfollow or an SELinux context=LABEL; may be repeated"},
			durationFlag("", "reader-grace", "60m", "keep a retired segment's paths opening for `DURATION`"),
			durationFlag("", "poll", "1s, or 5s on HDFS", "show an engine's commit within `DURATION`, where the store cannot be watched"),
		), loopFlags(), logFlags()),
		Action: func(c *cli.Context) error {
			if err := wantArgs(c, 2, 2); err != nil {
				return err
			}
			if mustLaunch(c) {
				return launch(c)
			}
			return openStore(c, c.Args().First(), func(o *opened) error { return mount(o, c.Args().Get(1), nil) })
		},
	}
}

// mount serves until it is told to stop. greet, if not nil, speaks to the user once the mount is ready.
func mount(o *opened, point string, greet func(point string)) error {
	options, err := kernelOptions(o.Context)
	if err != nil {
		return err
	}
	cfg := fusefs.Config{
		Log: o.log, KernelOptions: strings.Join(options, "\n"), AllowOther: o.Bool("allow-other"), ShowTrash: o.Bool("show-trash"),
		NoPassthrough: o.Bool("no-passthrough"), NoDirectIO: o.Bool("no-direct-io"), Poll: durationOf(o.Context, "poll"),
	}
	root := o.w.Store.Root()
	if remote := !store.IsLocal(o.w.Store); remote && cfg.AllowOther && !o.Bool("share-principal") {
		return usagef(o.Context, "with --allow-other on HDFS, every caller acts as this process's principal; add --share-principal to accept that")
	} else if remote && cfg.Poll == 0 {
		cfg.Poll = remotePoll
	}
	if url := o.w.Store.URL(root); o.Bool("unless-mounted") && fusefs.IsMounted(url, point) {
		say(o.App.Writer, "%s is already mounted on %s.", url, point)
		return nil
	}
	if o.req.DryRun {
		found := o.w.Discover(root, nil)
		say(o.App.Writer, "%s", o.outlook(found))
		if !o.w.LongRunning {
			return nil
		}
		return o.report(o.reapOnce(found))
	}
	if !o.Bool("read-only") {
		cfg.Reaper = o.reaper
	}
	var loop *reaper.Loop
	if o.w.LongRunning {
		loop = o.newLoop([]string{root})
	}
	stopMetrics, err := o.serveMetrics(loop)
	if err != nil {
		return err
	}
	defer stopMetrics()
	// Threads that wait for the kernel's requests keep their processors until the runtime takes them back.
	runtime.GOMAXPROCS(max(4, runtime.GOMAXPROCS(0)))
	m, err := fusefs.New(o.w, point, cfg)
	if err != nil {
		return err
	}
	if why := m.Passthrough(); why != nil {
		o.log.Info("mounted; passthrough is not active", "store", o.w.Store.URL(root), "mountpoint", m.Point(), "why", why)
	} else {
		o.log.Info("mounted; passthrough is active", "store", o.w.Store.URL(root), "mountpoint", m.Point())
	}
	o.notify(daemon.SdNotifyReady)
	looked := o.announce(m.Point(), greet)
	ctx, stop := context.WithCancel(o.Context.Context)
	var reaping sync.WaitGroup
	if loop != nil {
		reaping.Go(func() {
			// Two first looks at a huge table would need twice the memory.
			select {
			case <-looked:
			case <-ctx.Done():
			case <-time.After(outlookWait):
			}
			loop.Run(ctx)
		})
	}
	select {
	case <-ctx.Done():
	case <-m.Done():
	}
	o.notify(daemon.SdNotifyStopping)
	stop()
	err = m.Unmount()
	reaping.Wait()
	o.log.Info("unmounted", "mountpoint", m.Point())
	return err
}

// announce says where the trash is and, once it has looked, what will be deleted when.
// The channel is closed once it has looked.
func (o *opened) announce(point string, greet func(string)) <-chan struct{} {
	out, root := o.App.Writer, o.w.Store.Root()
	say(out, "Mounted %s on %s.", o.w.Store.URL(root), point)
	if o.storeIsTable() {
		say(out, "The trash is in %s, which can be entered but is not listed.", path.Join(point, snapshot.TrashName))
	} else {
		say(out, "Each table has an unlisted .trash, and %s covers them all.", path.Join(point, snapshot.TrashName, ".countdown"))
	}
	if greet != nil {
		greet(point)
	}
	small, outlook, looked := make(chan bool, 1), make(chan string, 1), make(chan struct{})
	go func() {
		defer close(looked)
		found := o.w.Discover(root, nil)
		small <- len(found.Tables) <= 100
		outlook <- o.outlook(found)
	}()
	launcher := launcherOf(o.Context)
	if launcher == nil {
		go func() { say(out, "%s", <-outlook) }()
		return looked
	}
	// The launcher waits only for a store that is quickly looked over.
	quick, _ := within(small, 2*time.Millisecond)
	if !quick {
		say(out, "The log will say how much is to be deleted, and from when.")
	} else if text, ok := within(outlook, time.Second); ok {
		say(out, "%s", text)
		outlook <- text
	}
	launcher.ready()
	_ = os.Chdir("/") // Staying would only keep the user's folder in use.
	go func() { o.log.Info(<-outlook) }()
	return looked
}

func within[T any](c <-chan T, limit time.Duration) (value T, ok bool) {
	select {
	case value = <-c:
		return value, true
	case <-time.After(limit):
		return value, false
	}
}

// outlook says how much will be deleted, and from when.
func (o *opened) outlook(found snapshot.Inventory) string {
	quiet := *o
	quiet.bar = &progress{}
	usages, _ := quiet.usages(found, false) // The reaper and the countdown report what cannot be read.
	var total snapshot.Usage
	damaged := 0
	for _, u := range usages {
		if u.Problem != "" {
			damaged++
		} else if u.ReadOnly == "" && !u.Paused {
			total.Add(u)
		}
	}
	size := snapshot.FormatBytes(total.Trashed - total.Held)
	text := "No segment is counting down."
	switch {
	case !o.w.LongRunning:
		text = fmt.Sprintf("This process deletes nothing; %s is counting down for any other.", size)
	case !total.OverdueSince.IsZero():
		text = fmt.Sprintf("%s in the trash will be deleted, from now.", size)
	case !total.NextDeadline.IsZero():
		text = fmt.Sprintf("%s in the trash will be deleted, from %s.", size, total.NextDeadline.Format(time.RFC3339))
	}
	if o.w.LongRunning {
		text += " The engines' leaks are reaped too; `carbonfs trash` lists them."
	}
	if damaged > 0 {
		text += fmt.Sprintf(" Damage stops all change to %s; see `carbonfs status`.", counted(damaged, "table"))
	}
	return text
}

func unmountCommand() *cli.Command {
	return &cli.Command{
		Name: "unmount", Aliases: []string{"umount"}, ArgsUsage: "MOUNTPOINT", Usage: "Unmount a store, or clear a dead mount",
		Flags: []cli.Flag{onceFlag("force", "unmount even while it is in use")},
		Action: func(c *cli.Context) error {
			if err := wantArgs(c, 1, 1); err != nil {
				return err
			}
			return fusefs.Unmount(c.Args().First(), c.Bool("force"))
		},
	}
}
