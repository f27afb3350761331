// Package reaper is the only code that changes a table. It has one file for
// each kind of change. A change is planned from a snapshot.Survey, before any
// lock is taken, and package commit then applies that very plan. A dry run
// stops after the plan.
//
// The rename of tablestatus is the only commit. What follows it (deleting and
// moving files, and bringing index tables along) is recorded in the journal
// first, so that any later pass can finish it.
package reaper
