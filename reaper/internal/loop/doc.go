// Package loop decides when to make a pass: when the last one asked for it, when
// its table changes, and when a sweep finds a new or a changed table. It knows
// nothing of stores or segments; all that is behind [Work].
package loop
