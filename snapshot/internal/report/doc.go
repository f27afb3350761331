// Package report turns a survey into the countdown, the usage and the findings
// of a check, as values and as text. It decides nothing: it shows what the rules say.
package report
