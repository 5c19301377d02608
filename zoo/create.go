package zoo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"uuid"

	"github.com/go-zookeeper/zk"
)

// Mode is the kind of node to create.
type Mode int

// The kinds of node.
const (
	Persistent           Mode = iota // exists until deleted
	Ephemeral                        // deleted when its session ends
	PersistentSequential             // persistent, with a sequence number appended to its name
	EphemeralSequential              // ephemeral, with a sequence number appended to its name
	Container                        // removed by the server some time after its last child
)

func (m Mode) isEphemeral() bool  { return m == Ephemeral || m == EphemeralSequential }
func (m Mode) isSequential() bool { return m == PersistentSequential || m == EphemeralSequential }

// CreateOption changes what Create does.
type CreateOption func(*createOperation)

// WithParents creates missing ancestors as empty persistent nodes.
func WithParents() CreateOption {
	return func(operation *createOperation) { operation.createsParents = true }
}

// Create creates a node and returns its path. The chroot is created if it is missing.
//
// If the reply is lost, Create looks for the node before it retries. For that purpose a sequential
// node's name starts with "_c_<uuid>-", as in Curator. A persistent node is identified by its data,
// so clients that race for one path should write different data.
//
// An ephemeral node is created in the session that is current at the call, or the next if there is none; if
// that session ends first, the error is ErrSessionLost. If ctx ends while the request is in flight, an
// ephemeral or sequential node that results from it is deleted in the background.
func (c *Client) Create(ctx context.Context, path string, data []byte, mode Mode, opts ...CreateOption) (string, error) {
	created, err := c.createNode(ctx, path, data, mode, opts)
	if err != nil {
		return "", wrapOpError("create", path, err)
	}
	return c.toUserPath(created), nil
}

func (c *Client) createNode(ctx context.Context, path string, data []byte, mode Mode, opts []CreateOption) (string, error) {
	fullPath, err := c.resolveNewPath(path, data, mode)
	if err != nil {
		return "", err
	}
	if mode.isSequential() {
		parent, name := splitPath(fullPath)
		fullPath = joinPath(parent, newProtectedPrefix()+name)
	}
	if mode.isEphemeral() {
		ctx, err = c.bindSession(ctx)
		if err != nil {
			return "", err
		}
	}
	if err := c.waitForCleanup(ctx, fullPath); err != nil {
		return "", err
	}
	// The ancestors of a top-level node are the chroot.
	parent, _ := splitPath(path)
	operation := &createOperation{client: c, fullPath: fullPath, data: bytes.Clone(data), mode: mode, createsParents: parent == "/"}
	for _, opt := range opts {
		opt(operation)
	}
	return operation.run(ctx)
}

// newProtectedPrefix returns Curator's prefix with a new version 4 UUID.
func newProtectedPrefix() string {
	return "_c_" + uuid.NewV4().String() + "-"
}

// createOperation is one call of Create.
type createOperation struct {
	client         *Client
	fullPath       string
	data           []byte
	mode           Mode
	createsParents bool
}

func (operation *createOperation) run(ctx context.Context) (string, error) {
	c := operation.client
	for {
		w := &write[string]{resolveOutcome: operation.resolveOutcome, call: func(conn *zk.Conn) (string, error) {
			return c.sendCreate(ctx, conn, operation.fullPath, operation.data, operation.mode)
		}}
		created, err := w.run(ctx, c)
		if w.unresolved != nil && ctx.Err() != nil && (operation.mode.isEphemeral() || operation.mode.isSequential()) {
			operation.deleteOrphanAsync(ctx, w)
		}
		if operation.mode.isEphemeral() && errors.Is(err, ErrSessionLost) {
			return "", ErrSessionLost // The outcome is known: the node is deleted with its session.
		}
		if !operation.createsParents || !errors.Is(err, ErrNoNode) {
			return created, err
		}
		parent, _ := splitPath(operation.fullPath)
		if err := c.createAncestors(ctx, parent); err != nil {
			return "", err
		}
	}
}

// sendCreate sends a create. Modes have the values of ZooKeeper's flags, but a
// container needs its own opcode, or it silently becomes a persistent node.
func (c *Client) sendCreate(ctx context.Context, conn *zk.Conn, fullPath string, data []byte, mode Mode) (string, error) {
	req := c.newCreateRequest(ctx, fullPath, data, mode)
	if mode == Container {
		return conn.CreateContainer(req.Path, req.Data, req.Flags, req.Acl)
	}
	return conn.Create(req.Path, req.Data, req.Flags, req.Acl)
}

// newCreateRequest builds every create request, so it alone assigns ACLs to new nodes.
func (c *Client) newCreateRequest(ctx context.Context, fullPath string, data []byte, mode Mode) *zk.CreateRequest {
	return &zk.CreateRequest{Path: fullPath, Data: data, Acl: c.aclProvider.getACL(fullPath, mode, ctx.Value(publicKey{}) != nil), Flags: int32(mode)}
}

// createAncestors creates fullPath and its ancestors if they are missing. It proceeds from
// the leaf upwards, so it needs no permission on nodes that exist.
func (c *Client) createAncestors(ctx context.Context, fullPath string) error {
	for {
		_, err := callIdempotent(ctx, c, nil, func(conn *zk.Conn) (string, error) { return c.sendCreate(ctx, conn, fullPath, nil, Persistent) })
		switch {
		case err == nil, errors.Is(err, ErrNodeExists):
			return nil
		case !errors.Is(err, ErrNoNode) || fullPath == "/":
			return fmt.Errorf("parent %q: %w", fullPath, err)
		}
		parent, _ := splitPath(fullPath)
		if err := c.createAncestors(ctx, parent); err != nil {
			return err
		}
	}
}

func (operation *createOperation) resolveOutcome(ctx context.Context, seenZxid int64) (writeResult[string], error) {
	if operation.mode.isSequential() {
		return operation.findByPrefix(ctx)
	}
	data, stat, err := operation.client.Get(ctx, operation.client.toUserPath(operation.fullPath))
	if errors.Is(err, ErrNoNode) {
		return writeResult[string]{err: errNotApplied}, nil
	}
	if err != nil {
		return writeResult[string]{}, err
	}
	var isOwnNode bool
	switch {
	case stat.Czxid <= seenZxid:
	case operation.mode.isEphemeral():
		isOwnNode = ctx.Value(sessionKey{}) == stat.EphemeralOwner
	case stat.EphemeralOwner != 0 && operation.mode != Container:
	case stat.Version != 0:
		return writeResult[string]{}, errors.New("the reply was lost, and the node has changed since its creation")
	default:
		isOwnNode = bytes.Equal(data, operation.data)
	}
	if !isOwnNode {
		return writeResult[string]{err: ErrNodeExists}, nil
	}
	return writeResult[string]{value: operation.fullPath}, nil
}

func (operation *createOperation) findByPrefix(ctx context.Context) (writeResult[string], error) {
	parent, prefix := splitPath(operation.fullPath)
	names, _, err := operation.client.Children(ctx, operation.client.toUserPath(parent))
	if err != nil && !errors.Is(err, ErrNoNode) {
		return writeResult[string]{}, err
	}
	for _, name := range names {
		if strings.HasPrefix(name, prefix) {
			return writeResult[string]{value: joinPath(parent, name)}, nil
		}
	}
	return writeResult[string]{err: errNotApplied}, nil
}
