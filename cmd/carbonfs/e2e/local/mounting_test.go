package local_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

// privately runs a script in the site's folder, in namespaces where carbonfs is installed
// and whose mounts and processes end with it. It returns the output with one space between words.
func (s *site) privately(script string) string {
	s.Helper()
	rig.NeedFUSE(s.T)
	private := []string{"--mount", "--pid", "--mount-proc", "--kill-child"}
	if output, err := exec.Command("unshare", append(private, "true")...).CombinedOutput(); err != nil {
		storetest.Unavailable(s.T, "no private mount namespace: %v: %s", err, output)
	}
	bin := s.TempDir()
	for _, name := range []string{"carbonfs", "mount.fuse.carbonfs"} {
		s.check(os.Symlink(storetest.Binary(s), filepath.Join(bin, name)))
	}
	const install = `cd "$0"; mount -t tmpfs tmpfs /run; mount -t overlay overlay -o "lowerdir=$1:/sbin" /sbin; PATH=$1:$PATH; `
	stdout, stderr, code := s.exec("", "unshare", append(private, "bash", "-ec", install+script, s.dir, bin)...)
	if code != 0 || stderr != "" {
		s.Fatalf("%s: exit %d\n%s%s", script, code, stdout, stderr)
	}
	return strings.Join(strings.Fields(stdout), " ")
}

func TestFstabTakesEveryGenericOptionAndHonoursThoseThatRestrict(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", time.Minute)
	s.check(os.WriteFile(s.store+"/program", []byte("#!/bin/sh\necho runs\n"), 0o755))
	s.check(os.Symlink("program", s.store+"/link"))
	for options, want := range map[string]string{
		"defaults":              "runs follows holds",
		"noexec":                "follows holds",
		"user":                  "follows holds",
		"users":                 "follows holds",
		"user,exec":             "runs follows holds",
		"nosymfollow":           "runs holds",
		"ro,noexec,nosymfollow": "",
		"owner,group,X-app.x=y,x-systemd.automount,comment=c,_netdev,nofail,noauto":                 "runs follows holds",
		"async,atime,dev,diratime,iversion,lazytime,loud,relatime,suid,nouser,auto":                 "runs follows holds",
		"sync,dirsync,noatime,nodev,nodiratime,noiversion,nolazytime,mand,norelatime,nosuid,silent": "runs follows holds",
		"strictatime,nostrictatime,nomand,private":                                                  "runs follows holds",
	} {
		s.equal("what a mount with "+options+" does", s.privately(`
			echo "$PWD/store $PWD/mnt fuse.carbonfs no-reap,`+options+` 0 0" >fstab
			mount --fstab fstab "$PWD/mnt" >/dev/null
			findmnt --noheadings --output OPTIONS mnt | grep -q nosuid,nodev
			exec 2>/dev/null
			mnt/program || true
			cat mnt/link >/dev/null && echo follows || true
			touch mnt/sales/st2/.trash/Segment_0 && echo holds || true`), want)
	}
	s.contains(s.privately(`mount.fuse.carbonfs store mnt -o 'context="system_u:object_r:fusefs_t:s0:c1,c2",no-reap'`), "Mounted")
	s.contains(s.privately(`! mount.fuse.carbonfs store mnt -o remount,ro 2>&1`), "unmount it")
	s.contains(s.privately(`! mount.fuse.carbonfs store mnt -o retension=7d 2>&1`), "not a mount option")
	s.contains(s.run(2, "mount", s.mnt, "--kernel-option", "suid"), "noexec")
}

func TestMountAllMayBeRepeatedHoweverTheStoreIsSpelled(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", time.Minute)
	s.check(os.Symlink("store", s.dir+"/link"))
	for _, source := range []string{"file://$PWD/store", "file:$PWD/store/", "$PWD/link"} {
		s.equal("mounts of "+source, s.privately(`
			echo "`+source+` $PWD/mnt fuse.carbonfs no-reap 0 0" >fstab
			for round in 1 2; do mount --fstab fstab -a >/dev/null; done
			findmnt --noheadings mnt | wc -l`), "1")
	}
	s.contains(s.privately(`mount.fuse.carbonfs store mnt -o no-reap; ! mount.fuse.carbonfs after-clean mnt -o no-reap 2>&1`), "busy")
}

func TestAnEmptyVolumeIsAMountPoint(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", time.Minute)
	s.equal("the session", s.privately(`
		mkdir volume; mount --bind volume mnt
		start() { pid=$(carbonfs mount store mnt --background --no-reap | sed -n 's/It runs as process \([0-9]*\).*/\1/p'); }
		start; ls mnt
		# A part of the mount, bound elsewhere, still leads to its store.
		mkdir part; mount --bind mnt/sales/st2 part; carbonfs trash part | grep -c compacted; umount part
		carbonfs unmount mnt; mountpoint mnt

		# A mount that was detached while in use must not take the volume with it when it ends.
		start; exec 3<mnt; umount --lazy mnt
		kill $pid; while grep -qs '^State:.[^Z]' /proc/$pid/status; do sleep 0.05; done
		mountpoint mnt

		touch volume/file; ! carbonfs mount store mnt --background 2>refusal; grep -o 'not empty' refusal`),
		"sales 4 mnt is a mountpoint mnt is a mountpoint not empty")
}

func TestDfShowsWhatTheStoreDoes(t *testing.T) {
	t.Parallel()
	rig.Need(t, "mkfs.ext4")
	s := newSite(t, "01-minor", time.Minute)
	lines := strings.Fields(s.privately(`
		truncate -s 32M disk; mkfs.ext4 -q -b 4096 -m 40 disk; mkdir small; mount -o loop disk small
		cp -r store small/; sync -f small
		carbonfs mount small/store mnt --background --read-only >/dev/null
		df --output=size,used,avail,pcent small/store mnt | tail -n 2`))
	s.equal("size, used, available and use", lines[4:], lines[:4])
}

func TestAGroupMemberHoldsUntilADate(t *testing.T) {
	t.Parallel()
	s := accessMount(t, "01-minor", "")
	s.may(accessMember, "touch -d '+3 days' st2/.trash/Segment_1")
	var rows []struct {
		Name      string
		HeldUntil time.Time `json:"held_until"`
	}
	s.decode(&rows, "trash")
	s.equal("entries", len(rows), 4)
	for _, row := range rows {
		if left := time.Until(row.HeldUntil); left < 71*time.Hour {
			t.Errorf("%s is held for %v", row.Name, left)
		}
	}
	s.mayNot(accessStranger, "touch -d '+5 days' st2/.trash/Segment_1")
	s.equal("the owner that others see", s.may(accessStranger, "stat -c %u st2/.trash/Segment_1"), "4001\n")

	s.run(0, "release", "sales/st2", "1")
	s.may(accessEngine, "mv st2 .trash/")
	s.mayNot(accessStranger, "touch -d '+30 days' .trash/st2@*")
	s.may(accessMember, "touch -d '+30 days' .trash/st2@*")
	s.equal("whether the deleted table is held", s.trash()[0].Held, true)
}

func TestTheUnitsStartAgainAfterACrash(t *testing.T) {
	for _, unit := range []string{"carbonfs-mount@.service", "carbonfs-reap@.service"} {
		s := newSite(t, "01-minor", time.Minute)
		s.contains(s.read(scripts+"package.d/"+unit), "\nRestart=on-failure\n", "\nRestartPreventExitStatus=2\n")
	}
	s := newSite(t, "01-minor", time.Minute)
	process := startUnit(t, "carbonfs-reap@.service", map[string]string{"STORE": s.store}).process
	s.check(unix.Prlimit(process.Process.Pid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil))
	// The runtime ends after this signal as it does after a panic.
	s.check(process.Process.Signal(syscall.SIGSEGV))
	if err := process.Wait(); err == nil || process.ProcessState.ExitCode() == 2 {
		t.Errorf("it ended with %v, so systemd leaves it stopped", process.ProcessState)
	}
}
