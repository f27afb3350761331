package store_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"carbonfs/store"
)

func TestOpenTakesEverySpellingOfALocalFolder(t *testing.T) {
	parent, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(parent)
	dir := parent + "/odd:/warehouse"
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(dir, "link"); err != nil {
		t.Fatal(err)
	}
	for _, url := range []string{dir, dir + "/", "./odd:/warehouse", "link", "file:" + dir, "file://" + dir, "FILE://localhost" + dir} {
		if s, err := store.Open(url, store.Options{}); err != nil || s.Root() != dir {
			t.Errorf("%s: %v, %v; want %s", url, s, err, dir)
		}
	}
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	empty := t.TempDir()
	t.Setenv("HADOOP_CONF_DIR", empty)
	for url, want := range map[string]string{
		"":                  "give the folder",
		empty + "/missing":  "give the folder",
		"open_test.go":      "not a directory",
		"s3a://bucket/x":    "cannot open s3a:",
		"hdfs:///warehouse": "HADOOP_CONF_DIR",
	} {
		if s, err := store.Open(url, store.Options{}); s != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, %v; want an error with %q", url, s, err, want)
		}
	}
}
