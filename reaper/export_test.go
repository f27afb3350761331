package reaper

// InPartsOf makes so many due segments a large backlog.
func (r *Reaper) InPartsOf(segments int) *Reaper {
	r.eraser.LargeBacklog = segments
	return r
}

// TakingOnAtMost makes a trash of more segments too large.
func (r *Reaper) TakingOnAtMost(segments int) *Reaper {
	r.eraser.LargestTrash = segments
	return r
}
