package zoo

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/go-zookeeper/zk"
)

// opKind is the type of an Op. Errors quote its value.
type opKind string

const (
	opCreate opKind = "create"
	opSet    opKind = "set"
	opDelete opKind = "delete"
	opCheck  opKind = "check"
)

// Op is one step of a Multi.
type Op struct {
	kind    opKind
	path    string
	data    []byte
	mode    Mode
	version int32
}

// CreateOp creates a node under an existing parent. A sequential node's name
// gets no prefix, and mode cannot be Container.
func CreateOp(path string, data []byte, mode Mode) Op {
	return Op{kind: opCreate, path: path, data: data, mode: mode}
}

// SetOp replaces a node's data.
func SetOp(path string, data []byte, version int32) Op {
	return Op{kind: opSet, path: path, data: data, version: version}
}

// DeleteOp removes a childless node.
func DeleteOp(path string, version int32) Op {
	return Op{kind: opDelete, path: path, version: version}
}

// CheckOp requires that a node exists with the given version.
func CheckOp(path string, version int32) Op {
	return Op{kind: opCheck, path: path, version: version}
}

// Multi applies all of ops or none. For each op it returns the path created, or
// "". It waits for a connection but is sent only once: if no reply comes, the
// error is ErrUnknownOutcome. Ephemeral nodes tie it to a session as in Create.
func (c *Client) Multi(ctx context.Context, ops ...Op) ([]string, error) {
	if len(ops) == 0 {
		return nil, nil
	}
	replies, err := c.sendMulti(ctx, ops)
	if err != nil {
		for i, reply := range replies[:min(len(replies), len(ops))] {
			if reply.Error != nil {
				return nil, wrapOpError("multi: "+string(ops[i].kind), ops[i].path, err)
			}
		}
		return nil, fmt.Errorf("zoo: multi: %w", err)
	}
	created := make([]string, len(ops))
	for i, reply := range replies[:min(len(replies), len(ops))] {
		if reply.String != "" {
			created[i] = c.toUserPath(reply.String)
		}
	}
	return created, nil
}

func (c *Client) sendMulti(ctx context.Context, ops []Op) ([]zk.MultiResponse, error) {
	requests := make([]any, len(ops))
	size := 0
	for i, op := range ops {
		fullPath, err := c.resolveNewPath(op.path, op.data, op.mode)
		if err == nil {
			requests[i], err = c.newMultiRequest(ctx, op, fullPath)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %.200q: %w", op.kind, op.path, err)
		}
		size += c.getRequestSize(fullPath, op.data)
	}
	err := checkSize(size)
	for _, op := range ops {
		if err == nil && op.mode.isEphemeral() {
			ctx, err = c.bindSession(ctx)
			if err == nil {
				err = c.waitForCleanup(ctx, c.toFullPath(op.path))
			}
		}
	}
	if err != nil {
		return nil, err
	}
	r, err := sendRequest(ctx, c, nil, func(conn *zk.Conn) ([]zk.MultiResponse, error) { return conn.Multi(requests...) })
	if err != nil {
		return nil, err
	}
	replies, hasReply, err := r.wait(ctx, c)
	if !hasReply {
		return nil, wrapUnknownOutcome(err)
	}
	return replies, err
}

// newMultiRequest converts op to go-zookeeper's request type.
func (c *Client) newMultiRequest(ctx context.Context, op Op, fullPath string) (any, error) {
	data := bytes.Clone(op.data) // The request can outlive the call.
	switch op.kind {
	case opCreate:
		if op.mode == Container {
			// The server would commit it, but go-zookeeper cannot decode the reply.
			return nil, errors.New("a container cannot be created in a multi")
		}
		return c.newCreateRequest(ctx, fullPath, data, op.mode), nil
	case opSet:
		return &zk.SetDataRequest{Path: fullPath, Data: data, Version: op.version}, nil
	case opDelete:
		return &zk.DeleteRequest{Path: fullPath, Version: op.version}, nil
	default:
		return &zk.CheckVersionRequest{Path: fullPath, Version: op.version}, nil
	}
}
