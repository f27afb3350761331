package gather_test

import (
	"testing"

	"carbonfs/snapshot/internal/gather"
	"carbonfs/snapshot/internal/rules"
	"carbonfs/snapshot/internal/table"
	"carbonfs/snapshot/internal/tabletest"
	"carbonfs/store/storetest"
)

// A segment that only the guard has may be held, and need the one that is due.
func TestNothingIsDeletableWhileItIsUnknownWhatTheGuardHas(t *testing.T) {
	for _, unreadable := range []string{"nothing", "the guard's record", "the table's folder"} {
		s := tabletest.Open(t, "04-deleted")
		name := map[string]string{"the guard's record": s.Guard().RecordFile(), "the table's folder": s.Dir}[unreadable]
		read := s.Table()
		s.Store.Inject(func(c storetest.Call) *storetest.Fault {
			if c.Name == name && c.Op != "List" {
				return &storetest.Fault{}
			}
			return nil
		})
		survey := gather.NewSurvey(read, table.ForChange)
		if deletable := survey.Deletable(survey.Trash.Items[:1], false)[0].Outcome == rules.Yes; deletable != (unreadable == "nothing") {
			t.Errorf("while %s cannot be read, deletable is %v", unreadable, deletable)
		}
	}
}
