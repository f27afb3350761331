package main

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"carbonfs/snapshot"
)

// collectGuard gives the figures of the guarded tables.
func collectGuard(out chan<- prometheus.Metric, usages []snapshot.Usage) {
	kept := map[string]int64{}
	var covered, vanished, failing, behind float64
	for _, u := range usages {
		c := u.Guard
		switch {
		case c == nil:
			continue
		case c.Vanished:
			vanished++
		case c.Problem != "":
			failing++
		case !c.CoveredAt.IsZero():
			covered++
		}
		if kept[snapshot.Plain(u.Table)] += c.Kept; !c.BehindSince.IsZero() {
			behind = max(behind, time.Since(c.BehindSince).Seconds())
		}
	}
	desc := prometheus.NewDesc("carbonfs_guard_kept_bytes", "Bytes that have vanished, and that only the guard has.", []string{"table"}, nil)
	for table, bytes := range kept {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(bytes), table)
	}
	gauge := func(name, help string, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("carbonfs_guard_"+name, help, nil, nil), prometheus.GaugeValue, value)
	}
	gauge("covered_tables", "Tables that the guard covers.", covered)
	gauge("vanished_tables", "Tables that have vanished, and that the guard keeps.", vanished)
	gauge("failing_tables", "Guarded tables that the guard cannot cover.", failing)
	gauge("behind_seconds", "The age of the oldest commit that the guard does not cover yet.", behind)
}
