package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/magiconair/properties"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
)

// readCarbonProperties takes the engines' lock settings, the life of their trash and their limit on a query's time from their own file.
func readCarbonProperties(name string, opts *snapshot.Options) error {
	data, err := readProperties(name)
	var file *properties.Properties
	if err == nil {
		loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
		file, err = loader.LoadBytes(bytes.TrimPrefix(data, []byte("\ufeff")))
	}
	if err == nil && bytes.IndexByte(data, 0) >= 0 {
		err = fmt.Errorf("%s is not UTF-8 text", name)
	}
	if err != nil {
		return fmt.Errorf("--carbon-properties: %w; give the carbon.properties that the engines use", err)
	}
	get := func(key string) string { return strings.TrimSpace(file.GetString(key, "")) }
	if days := get("carbon.trash.retention.days"); days != "" {
		if opts.EngineTrash, err = journal.ParseDuration(days + "d"); err != nil {
			return fmt.Errorf("%s: carbon.trash.retention.days=%s is not a number of days; correct it", name, days)
		}
	}
	if minutes := get("max.query.execution.time"); minutes != "" {
		if _, err = strconv.ParseUint(minutes, 10, 31); err == nil {
			opts.QueryTime, err = journal.ParseDuration(minutes + "m")
		}
		if err != nil {
			return fmt.Errorf("%s: max.query.execution.time=%s is not a number of minutes; correct it", name, minutes)
		}
	}
	opts.Engine = journal.Policy{}
	if path := get("carbon.lock.path"); path != "" {
		opts.Engine[journal.LockPath] = path
	}
	switch kind := get("carbon.lock.type"); strings.ToUpper(kind) {
	case "", "LOCALLOCK", "HDFSLOCK": // Engines go by the file system of the lock's path.
	case "ZOOKEEPERLOCK":
		opts.Engine[journal.LockType] = "zookeeper"
		if servers := get("spark.deploy.zookeeper.url"); servers != "" {
			opts.Engine[journal.ZooKeeper] = servers
		}
	default:
		opts.EngineFlaw = fmt.Errorf("the store is read-only, since %s sets carbon.lock.type=%s, a lock that carbonfs cannot take; only the engine can change a table: its CLEAN FILES frees the space of retired segments for good, and `carbonfs clone` makes an earlier version a new table", name, kind)
	}
	return nil
}

const maxPropertiesBytes = 1 << 20

func readProperties(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // It was only read.
	data, err := io.ReadAll(io.LimitReader(file, maxPropertiesBytes+1))
	if len(data) > maxPropertiesBytes {
		return nil, fmt.Errorf("%s is over the limit of 1 MiB", name)
	}
	return data, err
}
