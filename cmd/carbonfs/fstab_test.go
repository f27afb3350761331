package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// No kernel here need have SELinux, so this stops short of mounting.
func TestLabelsReachTheKernelWholeIfItKnowsThem(t *testing.T) {
	const label = `context="system_u:object_r:container_file_t:s0:c1,c2"`
	defer func(old func() bool) { hasSELinux = old }(hasSELinux)
	for has, want := range map[bool]string{true: "--kernel-option=" + label + " --read-only /store /mnt", false: "--read-only /store /mnt"} {
		hasSELinux = func() bool { return has }
		args, err := fromMountHelper(newApp(), []string{"mount.fuse.carbonfs", "/store", "/mnt", "-o", "nofail," + label + ",ro"})
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, strings.Join(args[4:], " ")); diff != "" {
			t.Errorf("with SELinux %t (-want +got):\n%s", has, diff)
		}
	}
}
