// Package gather does all the reading and caching. It turns a store into the
// facts that package rules decides from, and never writes.
//
// A Table is one immutable version of a table's metadata. A Survey adds the
// clock, the settings and the files on disk, and is made for one use. Both read
// a file only when asked about it. A read that fails is passed on as an error,
// never as a fact.
package gather
