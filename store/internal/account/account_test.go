package account

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheRealGetentIsUnderstood(t *testing.T) {
	for q, want := range map[question]string{
		{"passwd", "root", idField}: "0", {"group", "root", idField}: "0", {"passwd", "0", nameField}: "root",
		{"passwd", "0", idField}: "", {"passwd", "", idField}: "", {"passwd", "--help", idField}: "",
	} {
		if got := getent(q); got != want {
			t.Errorf("%v: got %q, want %q", q, got, want)
		}
	}
}

// directory puts a getent first on the path that answers from a file, and counts its calls in another.
func directory(t *testing.T) (accounts, calls string) {
	dir := t.TempDir()
	accounts, calls = filepath.Join(dir, "accounts"), filepath.Join(dir, "calls")
	script := "#!/bin/sh\necho >>" + calls + "\ngrep -e \"^$3:\" -e \":x:$3:\" " + accounts + ".$2\n"
	write(t, filepath.Join(dir, "getent"), script)
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	if _, err := exec.LookPath("grep"); err != nil {
		t.Fatal(err)
	}
	answers.Clear()
	return accounts, calls
}

func write(t *testing.T, name, text string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
}

func TestAccountsOfADirectoryAreFoundOnce(t *testing.T) {
	accounts, calls := directory(t)
	write(t, accounts+".passwd", "etl@corp:x:170001:170002::/:/bin/sh\n")
	write(t, accounts+".group", "domain users:x:170002:\n")
	for range 3 {
		uid, _ := UserID("etl@corp")
		gid, _ := GroupID("domain users")
		if _, found := UserID("left-long-ago"); uid != 170001 || gid != 170002 || UserName(170001) != "etl@corp" || found {
			t.Fatalf("uid %d, gid %d, name %q, a stranger found: %t", uid, gid, UserName(170001), found)
		}
	}
	if log, err := os.ReadFile(calls); strings.Count(string(log), "\n") != 4 {
		t.Errorf("four questions made %d calls: %v", len(log), err)
	}
}

func TestAnAccountThatWasMissingAppears(t *testing.T) {
	accounts, _ := directory(t)
	synctest.Test(t, func(t *testing.T) {
		if _, found := UserID("newcomer"); found {
			t.Fatal("found before it was made")
		}
		write(t, accounts+".passwd", "newcomer:x:170003:170002::/:/bin/sh\n")
		time.Sleep(2 * missLife)
		if uid, _ := UserID("newcomer"); uid != 170003 {
			t.Errorf("uid %d", uid)
		}
	})
}
