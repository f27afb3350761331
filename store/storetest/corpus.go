// Package storetest holds what tests of every package share: the conformance
// suite for back ends, fault injection, sample stores and real servers.
// Nothing in the product imports it.
package storetest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	_ "embed"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// The corpus has one folder per case, written by CarbonData 2.3.2 on Spark 3.1.3:
// store/ before cleaning, after-clean/ after a forced CLEAN FILES,
// statements.sql, and rows.tsv with the result of SELECT *.
//
//go:embed testdata/corpus.tar.gz
var corpusArchive []byte

// Cases 25 and 26 have the same shape, and were written by CarbonData 2.3.0.
//
//go:embed testdata/extra.tar.gz
var extraArchive []byte

// These cases have no after-clean/. openLooKeng 1.6.1 wrote those named olk-*,
// whose rows.tsv has no header, and CarbonData 2.3.0 wrote retried-compaction.
//
//go:embed testdata/corpus-more.tar.gz
var moreArchive []byte

// MoreCasesTime is to MoreCases what CorpusTime is to Cases.
var MoreCasesTime = time.Date(2026, 12, 25, 12, 20, 0, 0, time.UTC)

// CorpusTime is later than every time in the corpus, by less than an hour.
var CorpusTime = time.Date(2026, 12, 25, 4, 50, 0, 0, time.UTC)

type member struct {
	*tar.Header
	data []byte
}

var corpus = sync.OnceValues(func() ([]member, error) {
	members, err := readArchive(corpusArchive)
	if err != nil {
		return nil, err
	}
	extra, err := readArchive(extraArchive)
	return append(members, extra...), err
})

var moreCorpus = sync.OnceValues(func() ([]member, error) { return readArchive(moreArchive) })

func readArchive(zipped []byte) ([]member, error) {
	unzipped, err := gzip.NewReader(bytes.NewReader(zipped))
	if err != nil {
		return nil, err
	}
	var members []member
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return members, nil
		}
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(archive)
		if err != nil {
			return nil, err
		}
		header.Name = path.Clean(header.Name)
		members = append(members, member{header, data})
	}
}

// Cases names the cases of the corpus.
func Cases(t testing.TB) []string {
	t.Helper()
	return caseNames(t, corpus)
}

// MoreCases names the cases that openLooKeng wrote, and the one with a retried
// compaction. They have no after-clean/, and some are damaged.
func MoreCases(t testing.TB) []string {
	t.Helper()
	return caseNames(t, moreCorpus)
}

func caseNames(t testing.TB, read func() ([]member, error)) []string {
	t.Helper()
	members, err := read()
	must(t, err)
	var names []string
	for _, m := range members {
		if name, rest, _ := strings.Cut(m.Name, "/"); rest == "statements.sql" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Unpack writes a case, such as "01-minor", to a new folder and returns that
// folder. Files keep their times, which lie before CorpusTime or MoreCasesTime.
// Lock files are dated a century on, so that whether they have leaked does not depend on the day.
func Unpack(t testing.TB, name string) string {
	t.Helper()
	members, err := corpus()
	must(t, err)
	more, err := moreCorpus()
	must(t, err)
	withSteps, err := historyCorpus()
	must(t, err)
	maintained, err := maintainedCorpus()
	must(t, err)
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	if testing.Short() { // Most of a test's time on disk is spent in syncs.
		dir = MemoryDir(t)
	}
	times := map[string]time.Time{}
	for _, m := range slices.Concat(members, more, withSteps, maintained) {
		rest, ok := strings.CutPrefix(m.Name, name+"/")
		if !ok {
			continue
		}
		target := filepath.Join(dir, rest)
		times[target] = m.ModTime
		if m.Typeflag == tar.TypeDir {
			must(t, os.MkdirAll(target, 0o755))
			continue
		}
		must(t, os.MkdirAll(filepath.Dir(target), 0o755))
		must(t, os.WriteFile(target, m.data, 0o644))
	}
	setTimes(t, name, times)
	return dir
}

func setTimes(t testing.TB, name string, times map[string]time.Time) {
	t.Helper()
	if len(times) == 0 {
		t.Fatalf("the corpus has no case %q", name)
	}
	for target, at := range times {
		if filepath.Ext(target) == ".lock" {
			at = at.AddDate(100, 0, 0)
		}
		must(t, os.Chtimes(target, at, at))
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Unavailable skips a test that lacks a real mount, server or engine. In CI it fails it.
func Unavailable(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("this test may not be skipped in CI: "+format, args...)
	}
	t.Skipf("SKIPPED: "+format, args...)
}
