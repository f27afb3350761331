package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"carbonfs/snapshot/carbon"
)

const (
	// A journal is compacted once it is larger than this and mostly dead.
	compactAbove = 256 << 10
	// Compaction keeps as many of the newest events as fit in this.
	keptEventBytes = 64 << 10
	// An event names this many segments, and counts the rest.
	namedSegments = 100
)

// Event says who did what when.
type Event struct {
	At       time.Time `json:"at"`
	By       string    `json:"by,omitempty"`
	Action   string    `json:"action"`
	Segments []string  `json:"segments,omitempty"`
	// More counts the segments that are not named.
	More   int    `json:"more,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// Record is one line of the journal. It takes effect whole or not at all.
type Record struct {
	Events []Event `json:"events,omitempty"`
	Notes  []Note  `json:"notes,omitempty"`
	// Staged names the file in Dir that holds the tablestatus which goes with
	// this record. Renaming that file into place commits both: while the file
	// exists the record is only an intent. Whatever engines do to tablestatus
	// after a crash, this tells what happened.
	Staged string `json:"staged,omitempty"`
}

// Line encodes the record for appending.
func (r Record) Line() []byte {
	r.Events = slices.Clone(r.Events)
	for i := range r.Events {
		if e := &r.Events[i]; len(e.Segments) > namedSegments {
			e.Segments, e.More = e.Segments[:namedSegments], e.More+len(e.Segments)-namedSegments
		}
	}
	line, err := json.Marshal(r)
	if err != nil {
		panic(err) // Only a time out of range cannot be encoded, and none gets in.
	}
	return append(line, '\n')
}

type header struct {
	Version int `json:"carbonfs-journal"`
}

// Journal is the immutable state that a journal's records add up to.
// The zero value is the state of a table without a journal.
type Journal struct {
	notes  map[Key]Note
	events []Event
	// size is that of the file. Each live note has its share of it in shares.
	size   int
	shares map[Key]int
	// version is that in the file's header.
	version int

	sorting sync.Once
	sorted  []Note

	// Appendable is false if the file is missing, or its last line is torn or
	// an intent that was never committed. It must then be written anew, and
	// only after that may the intent's staged file be removed.
	Appendable bool
}

// Parse reads a journal. staged says whether Dir has a file of the given name.
func Parse(data []byte, staged func(name string) bool) (*Journal, error) {
	first, rest, whole := bytes.Cut(data, []byte("\n"))
	var h header
	if err := json.Unmarshal(first, &h); err != nil || !whole || h.Version < 1 {
		return nil, errors.New("line 1 is not a journal's header")
	}
	if h.Version > journalVersion {
		return nil, fmt.Errorf("it has version %d, from a newer carbonfs than this one", h.Version)
	}
	j := &Journal{notes: map[Key]Note{}, shares: map[Key]int{}, size: len(data), version: h.Version, Appendable: true}
	var last Record
	lastSize := 0
	for number := 2; len(rest) > 0; number++ {
		var line []byte
		var r Record
		line, rest, whole = bytes.Cut(rest, []byte("\n"))
		err := json.Unmarshal(line, &r)
		if !whole || err != nil && len(rest) == 0 {
			j.Appendable = false
			break
		}
		if err == nil {
			err = r.check()
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		j.apply(last, lastSize)
		last, lastSize = r, len(line)
	}
	if last.Staged != "" && staged(last.Staged) {
		j.Appendable = false
	} else {
		j.apply(last, lastSize)
	}
	return j, nil
}

func (r Record) check() error {
	if r.Staged != "" && (!strings.HasPrefix(r.Staged, StagedPrefix) || !carbon.IsBaseName(r.Staged)) {
		return fmt.Errorf("%q is not the name of a staged file", r.Staged)
	}
	if slices.ContainsFunc(r.Events, func(e Event) bool { return !encodable(e.At) }) {
		return errBadTime
	}
	for _, n := range r.Notes {
		if err := n.check(); err != nil {
			return err
		}
	}
	return nil
}

func (j *Journal) apply(r Record, size int) {
	j.events = append(j.events, r.Events...)
	for _, n := range r.Notes {
		if n.empty() {
			delete(j.notes, n.Key)
			delete(j.shares, n.Key)
		} else {
			j.notes[n.Key], j.shares[n.Key] = n, size/len(r.Notes)
		}
	}
}

// With returns the state after r, whose line had size bytes, was appended and committed.
func (j *Journal) With(r Record, size int) *Journal {
	next := &Journal{
		notes: map[Key]Note{}, shares: map[Key]int{}, events: slices.Clip(j.events),
		size: j.size + size, version: j.version, Appendable: true,
	}
	maps.Copy(next.notes, j.notes)
	maps.Copy(next.shares, j.shares)
	next.apply(r, size)
	return next
}

// Note returns what is known about a key, which may be nothing but the key.
func (j *Journal) Note(key Key) Note {
	if n, ok := j.notes[key]; ok {
		return n
	}
	return Note{Key: key}
}

// Notes returns all notes, ordered by key.
func (j *Journal) Notes() []Note {
	j.sorting.Do(func() {
		j.sorted = slices.SortedFunc(maps.Values(j.notes), func(a, b Note) int { return a.compare(b.Key) })
	})
	return slices.Clone(j.sorted)
}

// Events returns the events, oldest first.
func (j *Journal) Events() []Event { return j.events }

// Bloated reports whether the journal is large and mostly dead, or keeps older releases out for no reason any more.
func (j *Journal) Bloated() bool {
	if j.version > 1 && j.version > versionFor(j.Notes()) {
		return true
	}
	live := keptEventBytes
	for _, share := range j.shares {
		live += share
	}
	return j.size > max(compactAbove, 2*live)
}

// Compacted returns a whole journal with the same notes and the newest events.
func (j *Journal) Compacted() []byte { return j.CompactedFor(nil) }

// Admits reports whether the file's version is high enough for these notes to be appended.
func (j *Journal) Admits(notes []Note) bool { return versionFor(notes) <= max(j.version, 1) }

// versionFor is as low as it can be, so that older releases can go on changing most tables.
func versionFor(notes []Note) int {
	needed := 1
	for _, n := range notes {
		needed = max(needed, n.version())
	}
	return needed
}

// CompactedFor is Compacted, in a version that admits these notes.
func (j *Journal) CompactedFor(notes []Note) []byte {
	first := len(j.events)
	for room := keptEventBytes; first > 0; first-- {
		if room -= len(Record{Events: j.events[first-1 : first]}.Line()); room < 0 {
			break
		}
	}
	out := fmt.Appendf(nil, "{\"carbonfs-journal\":%d}\n", versionFor(append(j.Notes(), notes...)))
	if len(j.notes) > 0 {
		out = append(out, Record{Notes: j.Notes()}.Line()...)
	}
	// Coming last, this line also keeps damage to the notes from passing for a torn tail.
	return append(out, Record{Events: j.events[first:]}.Line()...)
}
