package commit

import (
	"errors"
	"fmt"
)

type refusal struct {
	kind error
	why  string
}

func (r *refusal) Error() string { return r.why }
func (r *refusal) Unwrap() error { return r.kind }

// Refuse returns an error that matches kind. Its text must name the table.
func Refuse(kind error, format string, args ...any) error {
	return &refusal{kind, fmt.Sprintf(format, args...)}
}

// Within prefixes an error with its table, unless it comes from Refuse and so names that already.
func Within(table string, err error) error {
	if _, named := errors.AsType[*refusal](err); err == nil || named {
		return err
	}
	return fmt.Errorf("%s: %w", table, err)
}
