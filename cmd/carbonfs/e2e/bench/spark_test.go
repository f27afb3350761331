package bench_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"carbonfs/cmd/carbonfs/e2e/internal/rig"
	"carbonfs/store/storetest"
)

// An engine caches file paths by table id, and would bypass the mount for a table
// that it knows. So one engine writes two tables with the same rows, and a second
// reads one from the store and the other through the mount.
func BenchmarkSparkQuery(b *testing.B) {
	const loads, warmUps = 4, 8
	rows := scaled(500_000)
	root, _ := scratchDir(b)
	sql := func(engine *storetest.Engine, format string, args ...any) storetest.Answer {
		answer, err := engine.Query(fmt.Sprintf(format, args...))
		rig.Must(b, err)
		return answer
	}
	writer := storetest.SharedEngine(b)
	sql(writer, "CREATE DATABASE benchmark LOCATION '%s/sales'", root)
	for _, table := range []string{"direct", "mounted"} {
		sql(writer, "CREATE TABLE benchmark.%s (id BIGINT, shop STRING, amount BIGINT) STORED AS carbondata", table)
		for load := range loads {
			sql(writer, "INSERT INTO benchmark.%s SELECT id, concat('shop', id %% 100), hash(id) FROM range(%d, %d)", table, load*rows, (load+1)*rows)
		}
	}

	dirs := map[string]string{"direct": root, "mounted": mount(b, root).dir}
	// The tests' flags leave out the JVM's full compiler.
	b.Setenv("CARBONFS_ENGINE_JAVA_FLAGS", "-Xmx4g")
	reader, err := storetest.StartEngine("carbon.enable.mv=false")
	rig.Must(b, err)
	b.Cleanup(func() { rig.Must(b, reader.Close()) })
	query := func(table string) func() time.Duration {
		sql(reader, "CREATE DATABASE %s LOCATION '%s/sales'", table, dirs[table])
		sql(reader, "REFRESH TABLE %s.%[1]s", table)
		return func() time.Duration {
			answer := sql(reader, "SELECT shop, count(*), sum(amount), max(id) FROM %s.%[1]s GROUP BY shop", table)
			if len(answer.Rows) != 100 || answer.Rows[0][1] != strconv.Itoa(loads*rows/100) {
				b.Fatalf("the %s table gave %v", table, answer.Rows)
			}
			return answer.Elapsed
		}
	}
	mounted, direct := query("mounted"), query("direct")
	for range warmUps {
		mounted()
		direct()
	}
	compare("A Spark GROUP BY over "+commas(loads*rows)+" rows, through a local mount", "The same on the store", 1.05, 21, mounted, direct)
}
