package reaper

// InPartsOf makes so many due segments a large backlog.
func (r *Reaper) InPartsOf(segments int) *Reaper {
	r.largeBacklog = segments
	return r
}
