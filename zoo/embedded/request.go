package embedded

import (
	"slices"

	"github.com/usherlb/usher/zoo/internal/wire"
)

// code is ZooKeeper's error code for the result of an operation.
type code int32

const (
	codeOK                      code = 0
	codeNotAttempted            code = -2 // ZooKeeper's RuntimeInconsistency
	codeUnimplemented           code = -6
	codeBadArguments            code = -8
	codeNoNode                  code = -101
	codeNoAuth                  code = -102
	codeBadVersion              code = -103
	codeNoChildrenForEphemerals code = -108
	codeNodeExists              code = -110
	codeNotEmpty                code = -111
	codeInvalidACL              code = -114
	codeAuthFailed              code = -115
	codeNoWatcher               code = -121
)

// request is a decoded client request. op determines which other fields are set.
type request struct {
	xid, op int32

	path        string
	data        []byte // node data, or the credentials of an auth request
	acl         []aclEntry
	mode        int32 // of a created node or an added watch
	version     int32
	watch       bool
	watcherType int32     // checkWatches, removeWatches
	scheme      string    // auth
	steps       []request // multi, multiRead

	// setWatches, setWatches2
	seenZxid                                int64
	dataWatches, existWatches, childWatches []string
	persistentWatches, recursiveWatches     []string
}

// parseRequest decodes a frame. An unsupported operation is not an error here: its reply is Unimplemented.
func parseRequest(frame []byte) (request, error) {
	d := wire.NewDecoder(frame)
	r := request{xid: d.Int32(), op: d.Int32()}
	r.decodeBody(d)
	return r, d.Err()
}

func (r *request) decodeBody(d *wire.Decoder) {
	switch r.op {
	case wire.OpCreate, wire.OpCreate2, wire.OpCreateContainer:
		r.path, r.data, r.acl, r.mode = d.Text(), d.Buffer(), decodeACL(d), d.Int32()
	case wire.OpDelete, wire.OpCheck:
		r.path, r.version = d.Text(), d.Int32()
	case wire.OpExists, wire.OpGetData, wire.OpGetChildren, wire.OpGetChildren2:
		r.path, r.watch = d.Text(), d.Bool()
	case wire.OpSetData:
		r.path, r.data, r.version = d.Text(), d.Buffer(), d.Int32()
	case wire.OpSetACL:
		r.path, r.acl, r.version = d.Text(), decodeACL(d), d.Int32()
	case wire.OpGetACL, wire.OpSync, wire.OpGetEphemerals, wire.OpGetAllChildrenNumber:
		r.path = d.Text()
	case wire.OpCheckWatches, wire.OpRemoveWatches:
		r.path, r.watcherType = d.Text(), d.Int32()
	case wire.OpAddWatch:
		r.path, r.mode = d.Text(), d.Int32()
	case wire.OpAuth:
		d.Int32() // type, always 0
		r.scheme, r.data = d.Text(), d.Buffer()
	case wire.OpSetWatches, wire.OpSetWatches2:
		r.seenZxid = d.Int64()
		r.dataWatches = wire.Vector(d, (*wire.Decoder).Text)
		r.existWatches = wire.Vector(d, (*wire.Decoder).Text)
		r.childWatches = wire.Vector(d, (*wire.Decoder).Text)
		if r.op == wire.OpSetWatches2 {
			r.persistentWatches = wire.Vector(d, (*wire.Decoder).Text)
			r.recursiveWatches = wire.Vector(d, (*wire.Decoder).Text)
		}
	case wire.OpMulti:
		r.decodeSteps(d, wire.OpCreate, wire.OpCreate2, wire.OpCreateContainer, wire.OpDelete, wire.OpSetData, wire.OpCheck)
	case wire.OpMultiRead:
		r.decodeSteps(d, wire.OpGetData, wire.OpGetChildren)
	}
}

func (r *request) decodeSteps(d *wire.Decoder, supportedOps ...int32) {
	for {
		op, done, _ := d.Int32(), d.Bool(), d.Int32()
		if done || d.Err() != nil {
			return
		}
		if !slices.Contains(supportedOps, op) {
			// The length of this step is unknown, so the whole multi is unimplemented.
			r.op, r.steps = wire.OpError, nil
			return
		}
		step := request{op: op}
		step.decodeBody(d)
		r.steps = append(r.steps, step)
	}
}
