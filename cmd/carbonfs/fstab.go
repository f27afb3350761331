package main

import (
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// optionsOfOthers are read by mount(8) or systemd, or make no difference here: the
// mount is always nodev and nosuid, keeps no access times, and buffers no writes.
var optionsOfOthers = strings.Fields(`defaults rw auto noauto nofail _netdev comment helper uhelper
	nouser nousers owner noowner group nogroup dev nodev suid nosuid default_permissions seclabel
	atime noatime diratime nodiratime relatime norelatime strictatime nostrictatime lazytime nolazytime
	sync async dirsync iversion noiversion mand nomand silent loud
	private rprivate shared rshared slave rslave unbindable runbindable`)

var labelOptions = []string{"context", "fscontext", "defcontext", "rootcontext"}

// oneOption allows for commas between quotes, which SELinux's labels have.
var oneOption = regexp.MustCompile(`(?:[^,"]|"[^"]*"?)+`)

// fromMountHelper turns a call by mount(8), as mount.fuse.carbonfs or through
// mount.fuse3, into a mount command. Other command lines stay as they are.
func fromMountHelper(app *cli.App, args []string) ([]string, error) {
	if !strings.HasPrefix(path.Base(args[0]), "mount.") && (len(args) < 5 || args[3] != "-o" || app.Command(args[1]) != nil) {
		return args, nil
	}
	// mount -a knows a mount only by the store's exact spelling, and asks again for any other.
	command := []string{args[0], "mount", "--background", "--unless-mounted"}
	var operands, options []string
	for i := 1; i < len(args); i++ {
		switch arg := args[i]; {
		case (arg == "-o" || arg == "-t") && i+1 < len(args):
			if i++; arg == "-o" {
				options = append(options, oneOption.FindAllString(args[i], -1)...)
			}
		case arg == "-f":
			command = append(command, "--dry-run")
		case arg != "-n" && arg != "-s" && arg != "-v":
			operands = append(operands, arg)
		}
	}
	flags, err := flagsForOptions(app.Command("mount"), options)
	return slices.Concat(command, flags, operands), err
}

// flagsForOptions turns the options of a line in fstab into flags.
func flagsForOptions(mount *cli.Command, options []string) (flags []string, err error) {
	restricts := map[string]bool{}
	for _, option := range options {
		name, value, hasValue := strings.Cut(option, "=")
		switch flag := strings.ReplaceAll(name, "_", "-"); {
		case name == "ro":
			flags = append(flags, "--read-only")
		case name == "noexec", name == "nosymfollow":
			restricts[name] = true
		case name == "exec", name == "symfollow":
			restricts["no"+name] = false
		case name == "user", name == "users":
			restricts["noexec"] = true // As in mount(8), a later exec lifts it.
		case slices.Contains(labelOptions, name):
			if hasSELinux() { // Without it the kernel refuses labels, and mount(8) drops them too.
				flags = append(flags, "--kernel-option="+option)
			}
		case name == "remount":
			return nil, usageError{errors.New("the options of a running mount cannot be changed; unmount it, and mount it again")}
		case slices.Contains(optionsOfOthers, name) || strings.HasPrefix(strings.ToLower(name), "x-"):
		case findFlag(mount, flag) == nil:
			return nil, usageError{fmt.Errorf("%q is not a mount option; the options are the generic ones of mount(8), and those of `carbonfs mount --help`", option)}
		case hasValue:
			flags = append(flags, "--"+flag+"="+value)
		default:
			flags = append(flags, "--"+flag)
		}
	}
	for _, name := range []string{"noexec", "nosymfollow"} {
		if restricts[name] {
			flags = append(flags, "--kernel-option="+name)
		}
	}
	return flags, nil
}

var hasSELinux = func() bool {
	_, err := os.Stat("/sys/fs/selinux/enforce")
	return err == nil
}

// kernelOptions returns the values of --kernel-option, which may only restrict.
func kernelOptions(c *cli.Context) ([]string, error) {
	options := c.StringSlice("kernel-option")
	for _, option := range options {
		name, _, _ := strings.Cut(option, "=")
		if option != "noexec" && option != "nosymfollow" && (!slices.Contains(labelOptions, name) || oneOption.FindString(option) != option) {
			return nil, usagef(c, "--kernel-option %q is not one of noexec, nosymfollow, %s=LABEL", option, strings.Join(labelOptions, "=LABEL, "))
		}
	}
	return options, nil
}
