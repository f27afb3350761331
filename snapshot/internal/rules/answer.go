package rules

import (
	"errors"
	"fmt"
	"io/fs"
)

// Outcome is yes, no or unknown.
type Outcome int

// The outcomes. The zero value permits nothing.
const (
	Unknown Outcome = iota
	Yes
	No
)

// Answer is a decision. Reason is nil only for Yes.
type Answer struct {
	Outcome Outcome
	Reason  error
}

var (
	// ErrUnsafe matches the refusal of a change that could make the rows come out wrong.
	ErrUnsafe = errors.New("unsafe")
	// ErrBusy matches the refusal of a change while an engine is at work.
	ErrBusy = errors.New("busy")
	// ErrNotFound matches the refusal of a change to something that is not there.
	ErrNotFound = errors.New("not found")
	// ErrMissing is the Damage of a file that is not there.
	ErrMissing = errors.New("it is missing")

	// ErrLost is the ErrMissing of a file that the table needs now, and that only the guard has.
	ErrLost = fmt.Errorf("%w, and only the guard has it", ErrMissing)
	// ErrNotGathered is the error of a Fact that nobody read.
	ErrNotGathered = errors.New("a fact that this depends on was not read")
)

type refusal struct {
	kind    error
	outcome Outcome
	why     string
}

func (r *refusal) Error() string { return r.why }
func (r *refusal) Unwrap() error { return r.kind }

// Refuse returns the reason for a No.
func Refuse(format string, args ...any) error {
	return &refusal{ErrUnsafe, No, fmt.Sprintf(format, args...)}
}

// NotFound is Refuse for something that is not there.
func NotFound(format string, args ...any) error {
	return &refusal{ErrNotFound, No, fmt.Sprintf(format, args...)}
}

// Doubt returns the reason for an Unknown that an operator can clear up.
func Doubt(format string, args ...any) error {
	return &refusal{ErrUnsafe, Unknown, fmt.Sprintf(format, args...)}
}

// Busy returns the reason for an Unknown that lasts while an engine is at work.
func Busy(format string, args ...any) error {
	return &refusal{ErrBusy, Unknown, fmt.Sprintf(format, args...)}
}

// answer takes any error that is not a refusal for a failure to read.
func answer(reason error) Answer {
	if reason == nil {
		return Answer{Outcome: Yes}
	}
	if r, ok := errors.AsType[*refusal](reason); ok {
		return Answer{r.outcome, reason}
	}
	return Answer{Unknown, reason}
}

// Damage is the error for a file that is missing, or was read and makes no sense.
type Damage struct {
	File string
	Err  error
}

func (d *Damage) Error() string { return d.File + " is damaged: " + d.Err.Error() }
func (d *Damage) Unwrap() error { return d.Err }

// Missing returns the Damage of a file that is not there.
func Missing(file string) error { return &Damage{file, ErrMissing} }

// IsDamage tells damage from a failure of the store.
func IsDamage(err error) bool {
	_, ok := errors.AsType[*Damage](err)
	return ok
}

// IsUnread tells a file that could not be read from one that is gone or damaged. Another try may give another answer.
func IsUnread(err error) bool {
	_, isOfStore := errors.AsType[*fs.PathError](err)
	return isOfStore && !errors.Is(err, fs.ErrNotExist)
}
