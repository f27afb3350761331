package reaper

import (
	"crypto/rand"
	"io/fs"
	"slices"

	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
)

// plan is one commit to one table: a new tablestatus, and the journal's record of it.
type plan struct {
	*snapshot.Survey
	steps []Step
	// stuck says what the plan had to leave out.
	stuck []error

	// edits replaces entries, or with nil drops them. added go at the end.
	edits map[*carbon.Entry]*carbon.Entry
	added []*carbon.Entry
	notes []journal.Note
	noted map[journal.Key]int

	// history, if not nil, is the new content of the file that was historyInfo.
	history     []byte
	historyInfo fs.FileInfo
	// unpark are parked segments whose files must be back before the commit.
	unpark []journal.Note
	// timed is set if the plan rests on our clock.
	timed bool
	// tidy asks for the journal to be put in order even if nothing else changes.
	tidy bool

	// encode fills these in, if possible before any lock is taken.
	record       journal.Record
	line, status []byte
}

func newPlan(s *snapshot.Survey) *plan {
	return &plan{Survey: s, edits: map[*carbon.Entry]*carbon.Entry{}, noted: map[journal.Key]int{}}
}

func (p *plan) changesStatus() bool { return len(p.edits) > 0 || len(p.added) > 0 }

func (p *plan) empty() bool { return !p.changesStatus() && len(p.notes) == 0 && !p.tidy }

// note returns the note for a key as the plan would leave it.
func (p *plan) note(key journal.Key) journal.Note {
	if i, ok := p.noted[key]; ok {
		return p.notes[i]
	}
	return p.Journal.Note(key)
}

func (p *plan) put(note journal.Note) {
	if i, ok := p.noted[note.Key]; ok {
		p.notes[i] = note
		return
	}
	p.noted[note.Key], p.notes = len(p.notes), append(p.notes, note)
}

func (p *plan) step(action, segment, detail string) *Step {
	p.steps = append(p.steps, Step{Table: p.Name, Action: action, Segment: segment, Detail: detail})
	return &p.steps[len(p.steps)-1]
}

func (p *plan) encode(by string) {
	if p.line != nil {
		return
	}
	p.record = journal.Record{Events: p.events(by), Notes: p.notes}
	if p.changesStatus() {
		entries := make([]*carbon.Entry, 0, len(p.Entries)+len(p.added))
		for _, e := range p.Entries {
			if edited, ok := p.edits[e]; !ok {
				entries = append(entries, e)
			} else if edited != nil {
				entries = append(entries, edited)
			}
		}
		p.status, p.record.Staged = carbon.FormatStatus(append(entries, p.added...)), stagedName()
	}
	p.line = p.record.Line()
}

func stagedName() string { return journal.StagedPrefix + rand.Text() }

// events sums the steps up, one event for each action.
func (p *plan) events(by string) []journal.Event {
	var events []journal.Event
	for _, step := range p.steps {
		i := slices.IndexFunc(events, func(e journal.Event) bool { return e.Action == step.Action })
		if i < 0 {
			i, events = len(events), append(events, journal.Event{At: p.Now.UTC(), By: by, Action: step.Action, Detail: step.Detail})
		}
		if events[i].Detail != step.Detail {
			events[i].Detail = ""
		}
		if step.Segment != "" {
			events[i].Segments = append(events[i].Segments, step.Segment)
		}
	}
	return events
}
