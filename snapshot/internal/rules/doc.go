// Package rules decides. It takes facts, settings and the time as values, and
// can reach no store, cache or clock. Three functions make the decisions:
//
//   - [Deadlines] says when each item is due.
//   - [Trash.Verdict] says what recalling an item would do, or why it must not be done.
//   - [Trash.Deletable] says which files may be deleted with an item.
//
// Each answers yes, no or unknown, with a reason. A fact that could not be read,
// or that nobody gathered, makes the answer unknown, and only yes permits a change.
package rules
