package carbon

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"
)

// ParseIndex reads a .carbonindex or .carbonindexmerge file. It returns the
// number of rows in each data file that it names, deleted rows included.
// The data files lie in the index's own folder.
func ParseIndex(name string, data []byte) (map[string]int64, error) {
	rows := map[string]int64{}
	read := readIndex
	if strings.HasSuffix(name, mergedIndexSuffix) {
		read = readMergedIndex
	}
	if err := read(data, rows); err != nil {
		return nil, fmt.Errorf("it is not a whole index: %w", err)
	}
	return rows, nil
}

func readMergedIndex(data []byte, rows map[string]int64) error {
	d := newDecoder(data)
	names, indexes := 0, 0
	var name string
	err := d.structure(fields{{1, thrift.LIST}: func() error {
		return d.list(thrift.STRING, func() error { names++; return d.stringInto(&name)() })
	}})
	if err != nil {
		return err
	}
	err = d.structure(fields{{1, thrift.LIST}: func() error {
		return d.list(thrift.STRING, func() error {
			indexes++
			index, err := d.protocol.ReadBinary(context.Background())
			if err != nil {
				return err
			}
			return readIndex(index, rows)
		})
	}})
	if err == nil && (names != indexes || names == 0) {
		err = fmt.Errorf("it names %d indexes and holds %d", names, indexes)
	}
	return err
}

func readIndex(data []byte, rows map[string]int64) error {
	d := newDecoder(data)
	if err := d.structure(nil); err != nil {
		return err
	}
	var name string
	var count int64
	block := fields{
		{1, thrift.I64}: func() (err error) {
			count, err = d.protocol.ReadI64(context.Background())
			return err
		},
		{2, thrift.STRING}: d.stringInto(&name),
	}
	for d.buffer.Len() > 0 {
		name, count = "", -1
		if err := d.structure(block); err != nil {
			return err
		}
		if name = path.Base(name); !IsBaseName(name) || ParseName(name).Kind != Data || count < 0 {
			return fmt.Errorf("it gives %d rows for %q", count, name)
		}
		// A file is named once per blocklet, each time with the rows of the whole file.
		rows[name] = count
	}
	return nil
}
