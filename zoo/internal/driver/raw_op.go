package driver

import (
	"sync"

	"github.com/go-zookeeper/zk"

	"github.com/usherlb/usher/zoo/internal/wire"
)

// go-zookeeper does not implement some operations. Such a raw operation is encapsulated as the data of a Create
// without an ACL, which no real Create lacks, and its reply as the created path. Conn unwraps the request and
// wraps the reply, so no server receives the Create. go-zookeeper's CreateTTL is unsuitable for this: it races
// with the reply if the connection closes.

const codeUnimplemented = -6

// callRaw sends a raw operation, and returns the body of its reply.
func callRaw(conn *zk.Conn, op int32, body wire.Record) (*wire.Decoder, error) {
	reply, err := conn.Create("/", append(wire.Record{}.Int32(op), body...), zk.FlagPersistent, nil)
	return wire.NewDecoder([]byte(reply)), err
}

// rawOpShim rewrites the frames of callRaw on one Conn.
type rawOpShim struct{ pendingXids sync.Map }

// unwrapRequest returns the raw operation that frame encapsulates, or frame itself if there is none.
func (s *rawOpShim) unwrapRequest(frame []byte) []byte {
	decoder := wire.NewDecoder(frame[lengthSize:])
	xid, op := decoder.Int32(), decoder.Int32()
	if op != wire.OpCreate {
		return frame
	}
	path, request, aclCount := decoder.Text(), decoder.Buffer(), decoder.Int32()
	if path != "/" || aclCount != 0 {
		return frame
	}
	s.pendingXids.Store(xid, nil)
	return append(wire.Record{}.Int32(xid), request...).Frame()
}

// wrapReplyHeader returns a header that makes the reply's body one string, or nil if xid is not a raw operation.
func (s *rawOpShim) wrapReplyHeader(size int, xid int32, zxid int64, code int32) []byte {
	_, isRawOp := s.pendingXids.LoadAndDelete(xid)
	if !isRawOp {
		return nil
	}
	return wire.Record{}.Int32(int32(size + lengthSize)).Int32(xid).Int64(zxid).Int32(code).Int32(int32(size - replyHeaderSize))
}
