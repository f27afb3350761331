// Package snapshot says what a store holds: which segments are live, what is in
// the trash and until when, which files belong to whom, and whether a recall
// would give the right rows. It only ever reads the store.
//
// It is the front door to its internal packages, and has no logic of its own:
// gather reads, rules decides, view says what the mount shows, and report makes
// the countdown, the usage and the findings.
//
// A Table is one immutable version of a table's metadata, and is all that the
// mount's view needs. A Survey adds the clock, the settings and the files on
// disk; it is made for one use. The mount, the commands and the reaper all
// decide from a Survey, so they cannot disagree.
package snapshot
