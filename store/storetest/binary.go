package storetest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// Binary returns the path of the carbonfs command, which is built once per
// test process and removed when that process ends. Any account may run it.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := builtBinary()
	must(t, err)
	return path
}

var builtBinary = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "carbonfs-binary-")
	if err != nil {
		return "", err
	}
	// The folder outlives the test that asked first, so no t.Cleanup can own
	// it. A shell removes it when our end of its input closes.
	janitor := exec.Command("sh", "-c", `trap '' INT; read -r _; rm -rf "$0"`, dir)
	if _, err := janitor.StdinPipe(); err != nil {
		return "", err
	}
	if err := janitor.Start(); err != nil {
		return "", err
	}
	// Waiting keeps the pipe reachable, so that no finalizer closes it early.
	go func() { _ = janitor.Wait() }()
	if err := os.Chmod(dir, 0o755); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "carbonfs")
	if output, err := exec.Command("go", "build", "-o", path, "carbonfs/cmd/carbonfs").CombinedOutput(); err != nil {
		return "", fmt.Errorf("building carbonfs: %w\n%s", err, output)
	}
	return path, nil
})
