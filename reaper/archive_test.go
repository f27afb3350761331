package reaper_test

import (
	"strings"
	"testing"

	"carbonfs/store"
	"carbonfs/store/storetest"
)

func TestEntriesThatWaitForAnUnknownIndexAreReported(t *testing.T) {
	t.Parallel()
	s := faultsOpen(t, "11-secondary-index")
	var warnings []string
	s.options.Warn = func(text string) { warnings = append(warnings, text) }
	whole := s.st
	alone, err := store.Open(s.dir, store.Options{})
	s.must(err)
	s.st = storetest.NewFaulty(alone, s.clock)
	s.must(s.reapFully())
	const step = "give its database as STORE"
	if !strings.Contains(s.status(), "(1)") || !strings.Contains(strings.Join(warnings, "\n"), step) {
		t.Fatalf("tablestatus has %s, and the warnings are %q", s.status(), warnings)
	}

	s.st, warnings = whole, nil
	s.must(faultsErr(guardPass(s.warehouse(), s.process(), faultsRequest)))
	s.must(s.reap())
	if strings.Contains(s.status(), "(1)") || len(warnings) > 0 {
		t.Fatalf("in its database, tablestatus has %s, and the warnings are %q", s.status(), warnings)
	}
}
