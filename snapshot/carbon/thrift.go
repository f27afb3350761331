package carbon

import (
	"bytes"
	"context"
	"fmt"

	"github.com/apache/thrift/lib/go/thrift"
)

// decoder reads the few fields that we need from Thrift's compact encoding.
type decoder struct {
	buffer   *bytes.Buffer
	protocol *thrift.TCompactProtocol
}

// fields maps a field's id and type to its reader. Other fields are skipped.
type fields map[fieldID]func() error

type fieldID struct {
	id   int16
	kind thrift.TType
}

func newDecoder(data []byte) *decoder {
	buffer := bytes.NewBuffer(data)
	// Nothing in the input can be longer than the input.
	limits := &thrift.TConfiguration{MaxMessageSize: int32(min(len(data), MaxFileBytes)) + 1}
	return &decoder{buffer, thrift.NewTCompactProtocolConf(&thrift.TMemoryBuffer{Buffer: buffer}, limits)}
}

func (d *decoder) structure(wanted fields) error {
	ctx := context.Background()
	if _, err := d.protocol.ReadStructBegin(ctx); err != nil {
		return err
	}
	for {
		_, kind, id, err := d.protocol.ReadFieldBegin(ctx)
		if err != nil {
			return err
		}
		if kind == thrift.STOP {
			return d.protocol.ReadStructEnd(ctx)
		}
		if read := wanted[fieldID{id, kind}]; read != nil {
			err = read()
		} else {
			err = thrift.SkipDefaultDepth(ctx, d.protocol, kind)
		}
		if err != nil {
			return err
		}
	}
}

func (d *decoder) list(want thrift.TType, element func() error) error {
	kind, size, err := d.protocol.ReadListBegin(context.Background())
	if err == nil && size > 0 && kind != want {
		err = fmt.Errorf("a list holds %v, not %v", kind, want)
	}
	for i := 0; i < size && err == nil; i++ {
		err = element()
	}
	return err
}

func (d *decoder) stringInto(target *string) func() error {
	return func() (err error) {
		*target, err = d.protocol.ReadString(context.Background())
		return err
	}
}

func (d *decoder) numberInto(target *int64) func() error {
	return func() (err error) {
		*target, err = d.protocol.ReadI64(context.Background())
		return err
	}
}

// structures reads a list of structs, and calls done after each.
func (d *decoder) structures(wanted fields, done func()) func() error {
	return func() error {
		return d.list(thrift.STRUCT, func() error {
			defer done()
			return d.structure(wanted)
		})
	}
}

func (d *decoder) stringMap(each func(key, value string)) error {
	keyKind, valueKind, size, err := d.protocol.ReadMapBegin(context.Background())
	if err == nil && size > 0 && (keyKind != thrift.STRING || valueKind != thrift.STRING) {
		err = fmt.Errorf("a map holds %v and %v, not strings", keyKind, valueKind)
	}
	for i := 0; i < size && err == nil; i++ {
		var key, value string
		if err = d.stringInto(&key)(); err == nil {
			err = d.stringInto(&value)()
			each(key, value)
		}
	}
	return err
}
