package zoo

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/usherlb/usher/zoo/internal/wire"
)

const (
	// maxRequestSize is below a server's default jute.maxbuffer. A server closes the connection
	// on a larger request, on every retry.
	maxRequestSize = 1023 << 10
	// opOverhead covers one operation's header, lengths, flags and world ACL entry.
	opOverhead = 64
)

func checkPath(path string) error {
	if err := wire.CheckPath(path); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidPath, err)
	}
	return nil
}

func (c *Client) getRequestSize(fullPath string, data []byte) int {
	return opOverhead + c.aclProvider.maxACLBytes + len(fullPath) + len(data)
}

// isInvalidChildName reports whether name, joined to its parent's path, could refer to anything but a
// child. Only a faulty server lists such a name.
func isInvalidChildName(name string) bool { return !wire.IsChildName(name) }

func checkSize(size int) error {
	if size > maxRequestSize {
		return fmt.Errorf("request of %d bytes is %w: the limit is %d", size, ErrTooLarge, maxRequestSize)
	}
	return nil
}

// resolvePath validates a request's path and size, and returns the full path, which includes the chroot.
func (c *Client) resolvePath(path string, data []byte) (string, error) {
	if err := checkPath(path); err != nil {
		return "", err
	}
	fullPath := c.toFullPath(path)
	return fullPath, checkSize(c.getRequestSize(fullPath, data))
}

// resolveNewPath is resolvePath for a node to be created. The server appends to a sequential
// node's name, which may therefore be empty.
func (c *Client) resolveNewPath(path string, data []byte, mode Mode) (string, error) {
	if mode < Persistent || mode > Container {
		return "", fmt.Errorf("unknown mode %d", mode)
	}
	if !mode.isSequential() {
		return c.resolvePath(path, data)
	}
	fullPath, err := c.resolvePath(path+"0", data)
	return strings.TrimSuffix(fullPath, "0"), err
}

func (c *Client) toFullPath(path string) string {
	if path == "/" {
		return cmp.Or(c.ensemble.chroot, "/")
	}
	return c.ensemble.chroot + path
}

// toUserPath removes the chroot from fullPath.
func (c *Client) toUserPath(fullPath string) string {
	return cmp.Or(strings.TrimPrefix(fullPath, c.ensemble.chroot), "/")
}

// splitPath splits a valid path at its last slash.
func splitPath(path string) (parent, name string) {
	i := strings.LastIndexByte(path, '/')
	return cmp.Or(path[:i], "/"), path[i+1:]
}

func joinPath(parent, name string) string { return strings.TrimSuffix(parent, "/") + "/" + name }
