package main

import (
	"strings"

	"github.com/urfave/cli/v2"

	"carbonfs/snapshot"
)

func undoCommand() *cli.Command {
	return &cli.Command{
		Name: "undo", ArgsUsage: "STORE TABLE VERSION…", Usage: "Take back one statement, and keep all the others",
		Description: `VERSION is the statement's name in "carbonfs history". The rows that it removed come back, and the
rows that it added go. Later statements stay, and are not run again on the rows that return.
An undo that could give wrong rows is refused, and changes nothing. A restore takes an undo back.`,
		Flags: changeFlags(onceFlag("force", "bring rows back even where a later statement has removed all the others, as a reload does")),
		Action: withTable(3, -1, func(o *opened) error {
			dir, err := o.table()
			if err != nil {
				return err
			}
			names := column(o.Args().Slice()[2:], versionName)
			return o.withGuardCurrent(func() error { return o.report(o.reaper.Undo(o.Context.Context, o.req, dir, names, o.Bool("force"))) })
		}),
	}
}

// versionName also takes a version's path in a mount.
func versionName(text string) string {
	if _, rest, ok := strings.Cut(text, snapshot.HistoryName+"/"); ok {
		text, _, _ = strings.Cut(rest, "/")
	}
	return strings.TrimSuffix(strings.TrimSpace(text), "/")
}
