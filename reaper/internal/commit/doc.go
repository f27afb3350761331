// Package commit makes a plan take effect: it takes the engines' locks, checks
// that the plan still holds, stages the new tablestatus, records it in the
// journal and renames it into place. It also moves the files of parked segments.
// It decides nothing about segments.
package commit
