package carbon

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/tidwall/gjson"
)

// Schema is what a table's schema file says about its kind and its relatives.
type Schema struct {
	TableID string
	// IsIndex and HasIndex are about secondary indexes, which are tables.
	IsIndex, HasIndex bool
	// IsView and HasView are about materialized views.
	IsView, HasView bool

	columnIDs []string
}

// ParseSchema reads Metadata/schema.
func ParseSchema(data []byte) (*Schema, error) {
	s, d := &Schema{}, newDecoder(data)
	var name, id string
	column := fields{{2, thrift.STRING}: d.stringInto(&name), {3, thrift.STRING}: d.stringInto(&id)}
	table := fields{
		{1, thrift.STRING}: d.stringInto(&s.TableID),
		{2, thrift.LIST}: func() error {
			return d.list(thrift.STRUCT, func() error {
				name, id = "", ""
				err := d.structure(column)
				// Engines fold the names of users' columns to lower case.
				s.IsIndex = s.IsIndex || name == "positionReference"
				if id != "" {
					s.columnIDs = append(s.columnIDs, id)
				}
				return err
			})
		},
		{4, thrift.MAP}: func() error { return d.stringMap(s.setProperty) },
	}
	err := d.structure(fields{{1, thrift.STRUCT}: func() error { return d.structure(table) }})
	if err == nil && len(s.columnIDs) == 0 {
		err = errors.New("it has no columns")
	}
	if err != nil {
		return nil, fmt.Errorf("it is not a whole schema: %w", err)
	}
	return s, nil
}

func (s *Schema) setProperty(key, value string) {
	switch strings.ToLower(key) {
	case "indextableexists":
		s.HasIndex = strings.EqualFold(value, "true")
	case "mv_related_tables":
		s.IsView = value != ""
	case "relatedmvtablesmap":
		// Dropping the last view can leave {"db":[]}.
		s.HasView = strings.Contains(strings.ReplaceAll(value, " ", ""), `["`)
	}
}

// Indexes reports whether s is a secondary index of parent.
func (s *Schema) Indexes(parent *Schema) bool {
	return s.IsIndex && !parent.IsIndex && !parent.IsView &&
		slices.ContainsFunc(s.columnIDs, func(id string) bool { return slices.Contains(parent.columnIDs, id) })
}

// ViewReads reports whether a _system/mv_schema.* file names the table in the
// folder called name. Before 2.1.1, only these files link a view to its tables.
func ViewReads(data []byte, name string) (bool, error) {
	if err := validJSON(string(data)); err != nil {
		return false, err
	}
	return slices.ContainsFunc(gjson.GetBytes(data, "relatedTables").Array(), func(table gjson.Result) bool {
		return path.Base(table.Get("tablePath").Str) == name || table.Get("tableName").Str == name
	}), nil
}
