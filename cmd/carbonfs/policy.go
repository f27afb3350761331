package main

import (
	"cmp"
	"errors"
	"strings"

	"github.com/urfave/cli/v2"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
)

func policyCommand() *cli.Command {
	return &cli.Command{
		Name: "policy", ArgsUsage: "STORE [TABLE] [KEY=VALUE…]", Usage: "Show the settings in force and where each comes from, or set them",
		Description: `A policy applies to its table or folder and all below it, in every carbonfs process.
The nearest setting wins, and flags can only lengthen it. KEY= removes a setting.
With --dry-run it shows how many bytes would become due, or be kept longer.
The keys are ` + strings.Join(journal.PolicyKeys(), ", ") + ".",
		Flags:  changeFlags(&cli.BoolFlag{Name: "yes", Aliases: []string{"y"}, Usage: "do not ask before giving up what only the guard has", DisableDefaultText: true}),
		Action: withStore(1, -1, policy),
	}
}

func policy(o *opened) (err error) {
	dir, args := o.w.Store.Root(), o.Args().Tail()
	if len(args) > 0 {
		if key, _, isSetting := strings.Cut(args[0], "="); !isSetting || strings.Contains(key, "/") {
			if dir, _, err = o.resolve(args[0]); err != nil {
				return err
			}
			args = args[1:]
		}
	}
	if len(args) == 0 {
		return showPolicy(o, dir)
	}
	settings := journal.Policy{}
	for _, arg := range args {
		key, value, err := journal.ParseSetting(arg)
		if err != nil {
			return usagef(o.Context, "%w", err)
		}
		if strings.HasSuffix(key, journal.Retention) && value != "" {
			_, typed, _ := strings.Cut(arg, "=")
			if d, err := parseDuration(strings.Trim(strings.TrimSpace(typed), `"'`)); err != nil {
				return usagef(o.Context, "%s: %w", key, err)
			} else if d < snapshot.MinRetention && !o.w.AllowShortRetention {
				return usagef(o.Context, "%s is under 60m, so a running query could lose its files; add --allow-short-retention to accept that", arg)
			}
		}
		settings[key] = value
	}
	if err := o.confirmUnguard(dir, settings); err != nil {
		return err
	}
	steps, err := o.reaper.SetPolicy(o.Context.Context, o.req, dir, settings)
	if _, turnsGuard := settings[journal.Guard]; err == nil && !turnsGuard {
		err = o.withGuardCurrent(func() error { return nil }) // The guard keeps a copy of the policy.
	}
	if err != nil || !o.req.DryRun {
		_, _ = o.w.Settings(dir, snapshot.ForChange) // Only its warnings are wanted.
		return o.report(steps, err)
	}
	moved, err := o.policyEffect(dir, settings)
	if err = o.report(append(steps, moved...), err); err == nil && !o.Bool("json") {
		o.sayEffect(moved)
	}
	return err
}

func showPolicy(o *opened, dir string) error {
	type setting struct {
		Key   string `json:"key"`
		Value string `json:"value"`
		From  string `json:"from"`
	}
	settings, err := o.w.Settings(dir, snapshot.ForChange)
	var all []setting
	rows := [][]string{{"KEY", "VALUE", "FROM"}}
	for _, key := range journal.PolicyKeys() {
		s := setting{key, settings.Values[key], cmp.Or(settings.From[key], snapshot.FromDefault)}
		all, rows = append(all, s), append(rows, []string{key, s.Value, s.From})
	}
	if o.Bool("json") {
		return errors.Join(err, o.printJSON(all))
	}
	return errors.Join(err, o.printTable(rows))
}
