package fusefs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"carbonfs/store"
)

// absolute resolves the links in a path without looking into a mount there, which may be dead.
func absolute(point string) (string, error) {
	point, err := filepath.Abs(point)
	for hops := 0; err == nil && hops < 40; hops++ {
		var parent string
		if parent, err = filepath.EvalSymlinks(filepath.Dir(point)); err != nil {
			break
		}
		point = filepath.Join(parent, filepath.Base(point))
		if top, _ := mountedAt(point); top.FSType != "" {
			break
		}
		target, notLink := os.Readlink(point)
		if notLink != nil {
			break
		}
		if point = filepath.Clean(target); !filepath.IsAbs(target) {
			point = filepath.Join(parent, target)
		}
	}
	return point, err
}

// mountedAt returns the topmost mount at point. If there is none, its type is "".
func mountedAt(point string) (*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != point, false })
	if len(mounts) == 0 {
		return &mountinfo.Info{}, err
	}
	return mounts[len(mounts)-1], nil
}

// IsMounted reports whether a running carbonfs shows the store with this URL at point.
func IsMounted(url, point string) bool {
	point, err := absolute(point)
	top, _ := mountedAt(point) // Without the table of mounts, none is known.
	return err == nil && top.FSType == Type && top.Source == url && top.Root == "/" && !isDead(point)
}

func isDead(point string) bool {
	var st unix.Statfs_t // Unlike stat, it is never answered from the kernel's cache.
	err := unix.Statfs(point, &st)
	return errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED)
}

// checkMountPoint clears a dead mount, and refuses a place where mounting would do harm.
func checkMountPoint(st store.Store, given string) (string, error) {
	point, err := absolute(given)
	refuse := func(format string, args ...any) (string, error) {
		return "", fmt.Errorf("mount point %s: %w", given, fmt.Errorf(format, args...))
	}
	if err != nil {
		return refuse("%w; create it with mkdir -p", err)
	}
	if _, inside := store.Within(st.URL(st.Root()), point); inside {
		return refuse("it is inside the store; choose a folder outside %s", st.Root())
	}
	// Any other mount there, such as a container's volume, will do if it is empty.
	top, _ := mountedAt(point) // Without the table of mounts, the checks below still apply.
	if top.FSType == Type && isDead(point) {
		if err := unmount(point, true); err != nil {
			return "", err
		}
	} else if top.FSType == Type {
		return refuse("it is busy, as a store is mounted there; run `carbonfs unmount %s`, or choose another folder", given)
	}
	dir, err := os.OpenFile(point, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return refuse("it does not exist; create it with mkdir")
	}
	if err != nil {
		return refuse("%w; choose an empty folder of your own", err)
	}
	defer func() { _ = dir.Close() }() // It was only read.
	if _, err := dir.Readdirnames(1); !errors.Is(err, io.EOF) {
		return refuse("it is not empty, and mounting would hide what it holds; choose an empty folder")
	}
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		return "", fmt.Errorf("cannot use FUSE: %w; load the fuse module, and run as root or get access to /dev/fuse", err)
	}
	return point, device.Close()
}

func explainMountFailure(point string, cfg Config, err error) error {
	remedy := "run as root, or install fuse3 and choose a mount point that you own"
	if os.Geteuid() == 0 {
		remedy = "mounting needs CAP_SYS_ADMIN, which a container must be given"
	} else if cfg.AllowOther {
		remedy += "; --allow-other also needs user_allow_other in /etc/fuse.conf"
	}
	return fmt.Errorf("cannot mount on %s: %s; %s", point, strings.TrimSpace(err.Error()), remedy)
}

// Unmount ends the carbonfs mount at point. It clears a dead one, and with force one that is in use.
func Unmount(given string, force bool) error {
	point, err := absolute(given)
	if err != nil {
		return fmt.Errorf("mount point %s: %w", given, err)
	}
	if top, err := mountedAt(point); err != nil {
		return err
	} else if top.FSType != Type {
		return fmt.Errorf("%s is not a carbonfs mount; `findmnt -t %s` lists them", given, Type)
	}
	if err = unmount(point, false); err != nil && (force || isDead(point)) {
		return unmount(point, true)
	}
	return err
}

func unmount(point string, force bool) (err error) {
	if os.Geteuid() == 0 {
		flags := unix.UMOUNT_NOFOLLOW
		if force {
			flags |= unix.MNT_FORCE | unix.MNT_DETACH
		}
		err = unix.Unmount(point, flags)
	} else {
		args := []string{"-u", "--", point}
		if force {
			args[0] = "-uz"
		}
		if out, failed := exec.Command("fusermount3", args...).CombinedOutput(); failed != nil {
			err = fmt.Errorf("%w: %s", failed, strings.TrimSpace(string(out)))
		}
	}
	if err != nil {
		return fmt.Errorf("cannot unmount %s: %w; leave the folder and close its files, or pass --force", point, err)
	}
	return nil
}
