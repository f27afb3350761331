package local_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/store/storetest"
)

const (
	inputTable  = "sales/st2"
	inputStatus = inputTable + "/" + carbon.StatusFile
)

func TestInputRepairedByHandIsReapedLikeTheCleanOne(t *testing.T) {
	t.Parallel()
	for name, repair := range map[string]func(string) string{
		"Notepad": func(text string) string { return "\ufeff" + text + "\r\n" },
		"Python":  strings.NewReplacer(`":`, `": `, `,`, `, `, "]", "]\n").Replace,
		"numbers": func(text string) string { return regexp.MustCompile(`"([\d.]+)"`).ReplaceAllString(text, "$1") },
		"notes":   strings.NewReplacer("{", `{"note":{"by":"Zoë","loadStatus":["x"]},"visibility":true,`).Replace,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "01-minor", 2*time.Hour)
			file := filepath.Join(s.store, inputStatus)
			clean := s.trash()
			s.write(inputStatus, repair(s.read(file)))
			s.equal("the trash", s.trash(), clean)
			before, err := carbon.ParseStatus(s.read(file))
			s.check(err)

			s.run(0, "reap")
			s.equal("tablestatus", s.read(file), string(carbon.FormatStatus([]*carbon.Entry{before[0].Claimed(), before[4], before[5]})))
			s.equal("rows", s.rows(filepath.Join(s.store, inputTable)), int64(15))
		})
	}
}

func TestInputThatEnginesMisreadIsNamedAndLeftAlone(t *testing.T) {
	t.Parallel()
	for _, c := range [][3]string{
		{"},", "},\n", "several lines"},
		{"}]", "},]", "not valid JSON at byte"},
		{`"Success"`, `"success"`, `must be spelled "Success"`},
		{"mergedLoadName", "mergedloadname", "must be spelled mergedLoadName"},
		{`"Compacted"`, `"Success"`, "live and also merged"},
		{`"loadName":"4"`, `"loadName":"4","mergedLoadName":""`, "an empty mergedLoadName"},
		{`"loadName":"4"`, `"loadName":"4 "`, "not a segment id"},
		{`"Success"`, `"Deleted"`, `unfamiliar status "Deleted"`},
	} {
		s := newSite(t, "01-minor", 2*time.Hour)
		s.write(inputStatus, strings.Replace(s.read(filepath.Join(s.store, inputStatus)), c[0], c[1], 1))
		s.unchangedBy(func() {
			s.contains(s.run(1, "reap"), inputTable, c[2])
			s.run(1, "check")
		})
	}
}

func TestInputOfAPolicyIsReadOrStopsTheReaper(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", 2*time.Hour)
	for text, cause := range map[string]string{
		"\ufeff# Köln\r\nRetention = 1 d\r\n": "Nothing to do",
		"retention=1 dya\n":                   `line 1: retention: "1 dya" is not a duration`,
		"keep=0\nretension=1d\n":              `line 2: "retension"`,
		"retention: 1d\n":                     "key=value",
		"":                                    "it is empty",
	} {
		s.write("sales/.carbonfs/policy", text)
		s.onlyRecordedBy(func() {
			stdout, stderr, _ := s.exec("", storetest.Binary(s), "reap", s.store)
			s.contains(stdout+stderr, cause)
		})
	}
}

// inputOdd has all that could break a line, steer a terminal, or end a quotation.
const inputOdd = "São 北京 \"q\" `b`;\\\t\r\nFORGED\x1b[31m\u202e"

func inputWantPlain(s *site, what, text string) {
	s.Helper()
	if !utf8.ValidString(text) || strings.Contains(text, "\nFORGED") || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
		s.Errorf("%s is not plain text: %q", what, text)
	}
	s.contains(text, "São 北京", "FORGED")
}

func TestInputOfOddNamesStaysPlainText(t *testing.T) {
	t.Parallel()
	s := newSite(t, "01-minor", time.Minute)
	table := "sales/" + inputOdd
	s.check(os.Rename(filepath.Join(s.store, inputTable), filepath.Join(s.store, table)))
	s.write("sales/bad"+inputOdd+"\xff/"+carbon.StatusFile, "[")
	audit := filepath.Join(s.dir, "audit")
	for _, c := range []struct {
		code int
		args []string
	}{
		{0, []string{"hold", table, "1", "--reason", inputOdd, "--audit-log", audit}},
		{1, []string{"status"}}, {1, []string{"trash"}}, {1, []string{"check"}}, {1, []string{"reap"}},
		{0, []string{"log", table}}, {0, []string{"policy", table, "keep=1"}}, {0, []string{"policy", table}},
		{1, []string{"recall", table, inputOdd}}, {1, []string{"status", inputOdd}}, {2, []string{"status", "--" + inputOdd}},
	} {
		inputWantPlain(s, c.args[0], s.run(c.code, c.args[0], c.args[1:]...))
	}
	s.equal("the table's name in JSON", s.trash(table)[0].Table, table)
	for line := range strings.Lines(s.read(audit)) {
		var step struct{ Table string }
		s.check(json.Unmarshal([]byte(line), &step))
		s.equal("the table's name in the audit log", step.Table, table)
	}

	s.mount("--metrics-addr", "127.0.0.1:0")
	inputWantPlain(s, "the folder's countdown", s.read(s.mnt+"/.trash/.countdown"))
	inputWantPlain(s, "the table's countdown", s.read(filepath.Join(s.mnt, table, ".trash/.countdown")))
	s.equal("rows", s.rows(filepath.Join(s.mnt, table)), int64(15))
	address := regexp.MustCompile(`address=(127\.0\.0\.1:\d+)`).FindStringSubmatch(s.log())[1]
	var metrics []byte
	s.eventually("both tables have metrics", func() bool {
		reply, err := http.Get("http://" + address + "/metrics")
		s.check(err)
		defer func() { s.check(reply.Body.Close()) }()
		metrics, err = io.ReadAll(reply.Body)
		s.check(err)
		return strings.Count(string(metrics), "\ncarbonfs_live_bytes{") == 2
	})
	inputWantPlain(s, "the metrics", string(metrics))

	s.run(0, "release", table, "1")
	deleted := s.run(0, "delete", table)
	inputWantPlain(s, "delete", deleted)
	s.contains(deleted, "DROP TABLE sales.`São 北京 \"q\" ``b``;", "`;\n")
	s.eventually("the deleted table is listed", func() bool {
		names, _ := filepath.Glob(s.mnt + "/sales/.trash/S*@expires-*")
		return len(names) == 1 && os.Rename(names[0], filepath.Join(s.mnt, table+"2")) == nil
	})
	s.equal("live segments", s.live(table+"2"), "0.1 4")
	inputWantPlain(s, "the log", s.log())
	s.contains(s.log(), "REFRESH TABLE")
}

// inputAppend adds entries to the table's tablestatus.
func inputAppend(s *site, count int, entry func(i int) string) {
	var text strings.Builder
	text.WriteString(strings.TrimSuffix(s.read(filepath.Join(s.store, inputStatus)), "]"))
	for i := range count {
		text.WriteString("," + entry(i))
	}
	s.write(inputStatus, text.String()+"]")
}

func TestInputOfAMillionEntriesWorks(t *testing.T) {
	if testing.Short() {
		t.Skip("SKIPPED: -short leaves out the largest inputs")
	}
	s := newSite(t, "01-minor", 2*time.Hour)
	inputAppend(s, 1_000_000, func(i int) string { return fmt.Sprintf(`{"loadName":"%d","loadStatus":"Success","dataSize":"1"}`, i+5) })
	s.run(0, "reap")
	var usages []snapshot.Usage
	s.decode(&usages, "status")
	s.equal("live and trashed segments", []int{usages[0].LiveSegments, usages[0].TrashedSegments}, []int{1_000_002, 0})
}

func TestATrashOfOverAQuarterMillionSegmentsIsLeftToPurge(t *testing.T) {
	if testing.Short() {
		t.Skip("SKIPPED: -short leaves out the largest inputs")
	}
	s := newSite(t, "01-minor", 2*time.Hour)
	inputAppend(s, 250_001-4, func(i int) string { return fmt.Sprintf(`{"loadName":"%d","loadStatus":"Failure"}`, i+5) })
	s.unchangedBy(func() {
		s.contains(s.run(1, "reap"), inputTable, "250001 segments", "at most 250000", "purge --older-than")
	})
	s.run(0, "purge", inputTable, "--older-than", "1h", "--yes")
	var usages []snapshot.Usage
	s.decode(&usages, "status")
	s.equal("live and trashed segments", []int{usages[0].LiveSegments, usages[0].TrashedSegments}, []int{2, 250_001 - 4})
}

func TestInputOfEndlessLineageIsRefused(t *testing.T) {
	t.Parallel()
	deepest := 60_000
	if testing.Short() {
		deepest = 10_500
	}
	for _, levels := range []int{2, deepest} {
		s := newSite(t, "01-minor", time.Minute)
		// Each is merged into the one before, and the first into the last. Each is
		// also newer than the one before, so every deadline must pass down the whole chain.
		inputAppend(s, levels, func(i int) string {
			return fmt.Sprintf(`{"loadName":"9.%d","loadStatus":"Compacted","mergedLoadName":"9.%d","modificationOrDeletionTimestamp":"%s"}`,
				i+1, (i+levels-1)%levels+1, millis(time.Duration(levels-i)*time.Millisecond))
		})
		s.unchangedBy(func() { s.contains(s.run(1, "recall", inputTable, "9.1"), "more than 10000 levels") })
		s.run(0, "recall", inputTable, "1")
	}
}

func TestInputBeyondTheLimitsIsRefusedUnread(t *testing.T) {
	t.Parallel()
	for _, pattern := range []string{
		carbon.StatusFile, carbon.HistoryFile, carbon.SchemaFile, "Metadata/segments/4_1798171743225.segment", ".carbonfs/journal", ".carbonfs/policy",
	} {
		s := newSite(t, "01-minor", 2*time.Hour)
		name := filepath.Join(s.store, inputTable, pattern)
		s.write(inputTable+"/"+pattern, "")
		// Reading a terabyte, even of holes, would exhaust the memory.
		s.check(os.Truncate(name, 1<<40))
		s.contains(s.run(1, "reap"), filepath.Base(pattern), "too large")
		s.check(os.Remove(name))
		s.read(filepath.Join(s.store, inputTable, "Fact/Part0/Segment_1/1_1798171742284.carbonindexmerge"))
	}
}
