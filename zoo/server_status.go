package zoo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/usherlb/usher/zoo/internal/driver"
)

const (
	// srvrTimeout bounds a srvr command if the caller's context has no earlier deadline.
	srvrTimeout = 5 * time.Second
	// maxSrvrSize bounds the response, which is about a dozen short lines.
	maxSrvrSize = 4 << 10
)

// ServerStatus is one server's response to the srvr command.
type ServerStatus struct {
	// Address is the server's host and port in the connect string.
	Address string
	// Role is "leader", "follower", "observer", "standalone" or "read-only". It is empty after an error.
	Role string
	// Latency is the server's response time, excluding connection set-up.
	Latency time.Duration
	// Err is why the role is unknown.
	Err error
}

// Members queries every server of the connect string for its role, with the command "srvr", and returns the
// results sorted by address. It needs no session, and returns when ctx ends or after five seconds at the latest.
// A name with several addresses counts as one server, and any of them may respond.
func (c *Client) Members(ctx context.Context) []ServerStatus {
	ctx, cancel := context.WithTimeout(ctx, srvrTimeout)
	defer cancel()
	members := make([]ServerStatus, len(c.ensemble.servers))
	var queries sync.WaitGroup
	for i, server := range c.ensemble.servers {
		queries.Go(func() {
			m := &members[i]
			m.Address = server
			m.Role, m.Latency, m.Err = c.queryRole(ctx, server)
		})
	}
	queries.Wait()
	return members
}

func (c *Client) queryRole(ctx context.Context, server string) (role string, latency time.Duration, err error) {
	conn, err := driver.Dial(ctx, server, c.tls, srvrTimeout)
	if err != nil {
		return "", 0, err
	}
	closeConn := func() { _ = conn.Close() }
	defer closeConn()
	defer context.AfterFunc(ctx, closeConn)()

	start := time.Now()
	var response []byte
	_, err = io.WriteString(conn, "srvr")
	if err == nil {
		response, err = io.ReadAll(io.LimitReader(conn, maxSrvrSize))
	}
	// A server may reset the connection after a complete response.
	if err != nil && len(response) == 0 {
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		return "", 0, fmt.Errorf("no response to srvr: %w", err)
	}
	role, err = parseRole(string(response))
	if err != nil {
		return "", 0, err
	}
	return role, time.Since(start), nil
}

func parseRole(response string) (string, error) {
	for line := range strings.Lines(response) {
		if mode, ok := strings.CutPrefix(line, "Mode: "); ok {
			mode = strings.TrimSpace(mode)
			switch mode {
			case "leader", "follower", "observer", "standalone", "read-only":
				return mode, nil
			}
		}
	}
	switch {
	case response == "":
		return "", errors.New("the server closed the connection, as it does above maxClientCnxns or when it requires TLS or a client certificate")
	case strings.Contains(response, "not currently serving"):
		return "", errors.New("the server is running but not serving: it is starting or has no quorum")
	case strings.Contains(response, "whitelist"):
		return "", errors.New("the server refuses srvr: add it to 4lw.commands.whitelist")
	}
	return "", fmt.Errorf("%w: srvr returned no known mode", driver.ErrInvalidResponse)
}
