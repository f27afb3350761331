package carbon_test

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"carbonfs/store/storetest"
)

// sample is a file that the engine wrote. Its path starts with its case.
type sample struct {
	path string
	data []byte
}

var (
	readSamples sync.Once
	allSamples  []sample
)

// samples returns the files of the corpus's uncleaned stores whose names match a pattern.
func samples(t testing.TB, pattern string) []sample {
	t.Helper()
	readSamples.Do(func() {
		for _, name := range storetest.Cases(t) {
			root := filepath.Join(storetest.Unpack(t, name), "store")
			must(t, fs.WalkDir(os.DirFS(root), ".", func(file string, d fs.DirEntry, err error) error {
				if err != nil || d.IsDir() {
					return err
				}
				data, err := os.ReadFile(filepath.Join(root, file))
				allSamples = append(allSamples, sample{path.Join(name, file), data})
				return err
			}))
		}
	})
	var found []sample
	for _, s := range allSamples {
		if ok, _ := path.Match(pattern, path.Base(s.path)); ok {
			found = append(found, s)
		}
	}
	if len(found) == 0 {
		t.Fatalf("the corpus has no file %s", pattern)
	}
	return found
}

// sampleIn returns the first file below dir whose name matches a pattern.
func sampleIn(t testing.TB, dir, pattern string) []byte {
	t.Helper()
	for _, s := range samples(t, pattern) {
		if strings.HasPrefix(s.path, dir+"/") {
			return s.data
		}
	}
	t.Fatalf("%s has no file %s", dir, pattern)
	return nil
}

// seeds returns one matching file of each case, which keeps a fuzzer's start short.
func seeds(t testing.TB, pattern string) (found []sample) {
	t.Helper()
	seen := map[string]bool{}
	for _, s := range samples(t, pattern) {
		if name, _, _ := strings.Cut(s.path, "/"); !seen[name] {
			seen[name], found = true, append(found, s)
		}
	}
	return found
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got the error %v, want one that says %q", err, cause)
	}
}
