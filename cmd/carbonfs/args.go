package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// Keys of cli.App.Metadata.
const (
	argsKey     = "args"
	launcherKey = "launcher"
)

func findFlag(command *cli.Command, name string) cli.Flag {
	if i := slices.IndexFunc(command.Flags, func(f cli.Flag) bool { return slices.Contains(f.Names(), name) }); i >= 0 {
		return command.Flags[i]
	}
	return nil
}

func takesValue(flag cli.Flag) bool {
	valued, ok := flag.(cli.DocGenerationFlag)
	return ok && valued.TakesValue()
}

// flagsFirst moves a command's flags before its arguments. The parser stops at
// the first argument, and would take a later --dry-run for the name of a table.
func flagsFirst(app *cli.App, args []string) ([]string, error) {
	if len(args) < 2 || app.Command(args[1]) == nil {
		return args, nil
	}
	command, flags, operands := app.Command(args[1]), slices.Clone(args[:2]), []string{"--"}
	for i := 2; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			return slices.Concat(flags, operands, args[i+1:]), nil
		case arg == "--help" || arg == "-h":
			return []string{args[0], "help", args[1]}, nil
		case len(arg) < 2 || arg[0] != '-':
			operands = append(operands, arg)
		case !takesValue(findFlag(command, strings.TrimLeft(arg, "-"))):
			flags = append(flags, arg)
		case i+1 == len(args) || strings.HasPrefix(args[i+1], "--"):
			return nil, usageError{fmt.Errorf("%s needs a value; see `carbonfs %s --help`", arg, command.Name)}
		default:
			flags, i = append(flags, arg, args[i+1]), i+1
		}
	}
	return append(flags, operands...), nil
}

// wantArgs checks the number of arguments. most is -1 for any number.
func wantArgs(c *cli.Context, least, most int) error {
	if n := c.NArg(); n < least || most >= 0 && n > most || slices.Contains(c.Args().Slice(), "") {
		return usagef(c, "expected `carbonfs %s %s`", c.Command.Name, c.Command.ArgsUsage)
	}
	return nil
}
