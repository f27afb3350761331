// Package reaper is the only code that changes a table. Each change is planned
// from a snapshot.Survey, which writes nothing, and then committed under the
// engines' own locks. A dry run stops after the plan.
//
// The rename of tablestatus is the only commit. What follows it (deleting and
// moving files, and bringing index tables along) is recorded in the journal
// first, so that any later pass can finish it.
package reaper
