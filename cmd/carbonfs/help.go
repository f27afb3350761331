package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

func manCommand() *cli.Command {
	return &cli.Command{
		Name: "man", Usage: "Print the manual page, in roff",
		Action: func(c *cli.Context) error {
			page, err := c.App.ToManWithSection(1)
			if err == nil {
				_, err = io.WriteString(c.App.Writer, page)
			}
			return err
		},
	}
}

func completionCommand() *cli.Command {
	return &cli.Command{
		Name: "completion", ArgsUsage: "bash|zsh|fish", Usage: "Print a script for shell completion",
		Action: func(c *cli.Context) (err error) {
			var script string
			switch c.Args().First() {
			case "bash":
				script = bashCompletion(c.App)
			case "zsh":
				script = zshCompletion(c.App)
			case "fish":
				script, err = c.App.ToFishCompletion()
			default:
				return usagef(c, "name the shell: bash, zsh or fish")
			}
			if err == nil {
				_, err = io.WriteString(c.App.Writer, script)
			}
			return err
		},
	}
}

// The scripts are static, so that pressing Tab can never run a half-typed purge.

// completionCases gives the commands, and a case of the shell's for the flags of each.
func completionCases(app *cli.App) (commands, cases string) {
	var names, lines []string
	for _, command := range app.VisibleCommands() {
		var flags []string
		for _, flag := range command.VisibleFlags() {
			flags = append(flags, "--"+flag.Names()[0])
		}
		names, lines = append(names, command.Name), append(lines, fmt.Sprintf("    %s) flags='%s' ;;", command.Name, strings.Join(flags, " ")))
	}
	return strings.Join(names, " "), strings.Join(lines, "\n")
}

func bashCompletion(app *cli.App) string {
	commands, cases := completionCases(app)
	return fmt.Sprintf(`_carbonfs() {
  local word=${COMP_WORDS[COMP_CWORD]} flags=
  case ${COMP_WORDS[1]} in
%s
  esac
  if ((COMP_CWORD == 1)); then
    mapfile -t COMPREPLY < <(compgen -W '%s' -- "$word")
  elif [[ $word == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$flags" -- "$word")
  fi
}
complete -o default -F _carbonfs carbonfs
`, cases, commands)
}

func zshCompletion(app *cli.App) string {
	commands, cases := completionCases(app)
	return fmt.Sprintf(`#compdef carbonfs
local flags=
case $words[2] in
%s
esac
if ((CURRENT == 2)); then
  compadd -- %s
elif [[ $PREFIX == -* ]]; then
  compadd -- ${=flags}
else
  _files
fi
`, cases, commands)
}
