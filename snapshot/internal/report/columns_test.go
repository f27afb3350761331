package report

import (
	"strings"
	"testing"
	"time"
)

func TestALongReasonForAHoldIsGivenOnceBeneathTheRows(t *testing.T) {
	long := strings.Repeat("audit ", 11) + "\x1b"
	var rows []Row
	for i, reason := range []string{long, "case 17", long} {
		rows = append(rows, Row{Segment: string(rune('0' + i)), State: "held", Reason: "deleted", HoldReason: reason, Recall: "yes"})
	}
	want := `SEGMENT  LEFT  SIZE  WHY                        RECALL
0        held  0 B   deleted (reason 1, below)  yes
1        held  0 B   deleted (case 17)          yes
2        held  0 B   deleted (reason 1, below)  yes
# reason 1: ` + Plain(long) + "\n"
	if got := string(FormatRows(rows, time.Time{}, false)); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
