package hdfs

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"reflect"
	"strings"
	"time"

	gohdfs "github.com/colinmarc/hdfs/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// client is a connection to one namenode, for one goroutine at a time.
type client struct {
	*gohdfs.Client
	rpc   executor
	epoch uint64 // Store.active when it connected
	born  time.Time
	// writing is set while it may hold a lease, which it renews until it is closed.
	writing bool
	// kept is set by a call that takes the client away from Store.do.
	kept bool
}

type executor interface {
	Execute(method string, request, reply proto.Message) error
}

func (s *Store) connect(epoch uint64) (*client, error) {
	// A third of the time leaves room to try another namenode or replica.
	patience := s.timeout / 3
	dialer := &net.Dialer{Timeout: patience}
	opts := s.template
	opts.Addresses = []string{s.namenode(epoch)}
	opts.NamenodeDialFunc = func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(s.ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &timedConn{Conn: conn, in: bufio.NewReader(conn), patience: patience}, nil
	}
	opts.DatanodeDialFunc = opts.NamenodeDialFunc
	if s.login != nil {
		var err error
		if opts.KerberosClient, err = s.login.client(); err != nil {
			return nil, err
		}
	}
	inner, err := gohdfs.NewClient(opts)
	if err != nil {
		return nil, err
	}
	private[*http.Client](inner, "http").Timeout = patience // for the key server of encryption zones
	return &client{Client: inner, rpc: private[executor](inner, "namenode"), epoch: epoch, born: time.Now()}, nil
}

func (s *Store) namenode(epoch uint64) string { return s.namenodes[epoch%uint64(len(s.namenodes))] }

// close does not wait, since the library's lease renewal may be stuck on a dead namenode.
func (c *client) close() { go c.Close() } //nolint:errcheck // Nothing is buffered.

// private reads an unexported field of the library's client.
//
// The library has no rename that refuses to overwrite, and no way to ask who
// holds a lease, so those calls go straight to its connection. go.mod pins the
// version, and no test of this package passes if a field goes away.
func private[T any](c *gohdfs.Client, name string) T { return privateField(c, name).Interface().(T) }

func privateField(of any, name string) reflect.Value {
	field := reflect.ValueOf(of).Elem().FieldByName(name)
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// args and message are the request and the reply of a call, with the field
// names of Hadoop's ClientNamenodeProtocol.proto.
type (
	args    map[protoreflect.Name]any
	message struct{ protoreflect.Message }
)

func (c *client) call(method string, with args) (message, error) {
	request, reply := newMessage(method, "RequestProto"), newMessage(method, "ResponseProto")
	request.set(with)
	return reply, explain(c.rpc.Execute(method, request.Interface(), reply.Interface()))
}

func newMessage(method, suffix string) message {
	name := "hadoop.hdfs." + strings.ToUpper(method[:1]) + method[1:] + suffix
	kind, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(name))
	if err != nil {
		panic(fmt.Sprintf("the HDFS library has no %s", name))
	}
	return message{kind.New()}
}

func (m message) field(name protoreflect.Name) protoreflect.FieldDescriptor {
	return m.Descriptor().Fields().ByName(name)
}

func (m message) set(with args) {
	for name, value := range with {
		if inner, ok := value.(args); ok {
			message{m.Mutable(m.field(name)).Message()}.set(inner)
		} else {
			m.Set(m.field(name), protoreflect.ValueOf(value))
		}
	}
}

func (m message) get(name protoreflect.Name) protoreflect.Value { return m.Get(m.field(name)) }

// part returns a message within m. If m lacks it, it is not IsValid.
func (m message) part(name protoreflect.Name) message { return message{m.get(name).Message()} }

// timedConn bounds each read and write. The library's deadlines start only after
// a handshake, and one that has passed would fail the next replica too.
type timedConn struct {
	net.Conn
	in       *bufio.Reader
	patience time.Duration
	received int
}

// scanBuffer takes several of a datanode's packets at once, where the library
// would make four system calls for each. A short read is over before that pays.
const scanBuffer = 1 << 20

func (c *timedConn) SetDeadline(time.Time) error { return nil }

func (c *timedConn) Read(p []byte) (int, error) {
	if c.in.Buffered() == 0 {
		if c.received > 8*scanBuffer && c.in.Size() < scanBuffer {
			c.in = bufio.NewReaderSize(c.Conn, scanBuffer)
		}
		if err := c.SetReadDeadline(time.Now().Add(c.patience)); err != nil {
			return 0, err
		}
	}
	n, err := c.in.Read(p)
	if c.received += n; errors.Is(err, io.EOF) {
		// The library would take it for the end of a block, and dial again without end.
		err = errHungUp
	}
	return n, err
}

// Close does not wait. A datanode sends to the end of its block, and dropping what
// was not read would delay the read that has jumped elsewhere.
func (c *timedConn) Close() error {
	go c.Conn.Close() //nolint:errcheck // Writes are not buffered.
	return nil
}

var errHungUp = errors.New("the server closed the connection")

func (c *timedConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.patience)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
