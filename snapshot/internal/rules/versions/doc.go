// Package versions decides what a table's versions are, and what restoring one
// takes. A version is what one statement left: the live entries, the .segment
// file of each, and the tableupdatestatus in force.
//
// Versions are kept as differences, so that the work follows the number of
// changes and not versions × entries. The package is pure: it reads no store,
// cache or clock. Facts that are costly and seldom needed are asked for through
// Files and Meter.
package versions
