package embedded

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"sync"
	"time"

	"github.com/usherlb/usher/zoo/internal/wire"
)

const (
	// serverVersion names the ZooKeeper release whose operations are closest to this server's.
	serverVersion = "3.8.0-usher-embedded"
	// maxPacketBytes is ZooKeeper's default jute.maxbuffer.
	maxPacketBytes = 1<<20 - 1
	// sessionlessTimeout is how long a connection without a session is kept, both before its
	// handshake and while its last replies are sent.
	sessionlessTimeout = 10 * time.Second
)

// conn is the state of one client connection. Server.mu guards all but out.
type conn struct {
	out        *sendQueue
	session    *session // nil before the handshake, and once the session has ended or moved
	ids        identities
	watches    set[watch]
	watchBytes int
}

func newConn(closeConn func(error), budget *bufferBudget) *conn {
	return &conn{out: newSendQueue(closeConn, budget), watches: set[watch]{}}
}

// serveConn serves nc until it ends or ctx does, and closes it.
func (s *Server) serveConn(ctx context.Context, nc net.Conn) {
	ctx, closeConn := context.WithCancelCause(ctx)
	c := newConn(closeConn, &s.budget)
	var goroutines sync.WaitGroup
	goroutines.Go(func() {
		<-ctx.Done()
		nc.Close()
	})
	goroutines.Go(func() {
		s.writeOutput(ctx, c, nc)
		c.out.abort(nil)
	})

	err := s.readRequests(c, nc)
	s.mu.Lock()
	s.detachSession(c)
	s.mu.Unlock()
	_ = nc.SetWriteDeadline(time.Now().Add(sessionlessTimeout)) // It fails only if the connection is closed.
	c.out.close()
	goroutines.Wait()
	s.budget.release(c.out, math.MaxInt)

	err = errors.Join(err, context.Cause(ctx))
	for _, reason := range []error{wire.ErrMalformed, wire.ErrTooLarge, errNotReading, errTooManyWatches, errBudgetExceeded} {
		if errors.Is(err, reason) {
			s.log.Warn("closed a ZooKeeper client's connection", "client", nc.RemoteAddr().String(), "reason", reason)
		}
	}
}

func (s *Server) readRequests(c *conn, nc net.Conn) error {
	in := bufio.NewReader(nc)
	if err := nc.SetDeadline(time.Now().Add(sessionlessTimeout)); err != nil {
		return err
	}
	open, err := s.serveHandshake(c, in, nc)
	if !open {
		return err
	}
	// From here on, an idle client is disconnected when its session expires.
	if err := nc.SetDeadline(time.Time{}); err != nil {
		return err
	}
	for open {
		open = c.out.waitForCapacity()
		if !open {
			break
		}
		frame, err := s.readFrame(c, in)
		if err != nil {
			return err
		}
		r, err := parseRequest(frame)
		if err != nil {
			return err
		}
		s.mu.Lock()
		open = c.session != nil
		if open {
			c.session.touch()
			open = s.handleRequest(c, &r)
		}
		s.mu.Unlock()
	}
	return nil
}

// readFrame reads one frame, and charges it to the budget while it is incomplete.
func (s *Server) readFrame(c *conn, in *bufio.Reader) ([]byte, error) {
	prefix, err := in.Peek(framePrefixBytes)
	if err != nil {
		return nil, err
	}
	size := int(min(binary.BigEndian.Uint32(prefix), maxPacketBytes))
	if framePrefixBytes+size > in.Buffered() {
		s.budget.charge(c.out, size)
		defer s.budget.release(c.out, size)
	}
	return wire.ReadFrame(in, maxPacketBytes)
}

// serveHandshake serves a client's first message: a ConnectRequest or a four-letter command. It
// reports whether requests follow.
func (s *Server) serveHandshake(c *conn, in *bufio.Reader, w io.Writer) (bool, error) {
	word, err := in.Peek(4)
	if err != nil {
		return false, err
	}
	if response, ok := s.executeCommand(string(word)); ok {
		_, err := io.WriteString(w, response)
		return false, err
	}
	frame, err := s.readFrame(c, in)
	if err != nil {
		return false, err
	}
	seenZxid, requested, err := wire.ParseConnectRequest(frame)
	if err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.attachSession(c, seenZxid, requested), nil
}

// executeCommand executes the four-letter commands that health checks and clients use.
func (s *Server) executeCommand(word string) (response string, ok bool) {
	switch word {
	case "ruok":
		return "imok", true
	case "envi": // kazoo's server_version reads this
		return "Environment:\nzookeeper.version=" + serverVersion + "\n", true
	case "srvr":
		s.mu.Lock()
		defer s.mu.Unlock()
		return fmt.Sprintf("Zookeeper version: %s\nConnections: %d\nZxid: %#x\nMode: standalone\nNode count: %d\n",
			serverVersion, len(s.connSlots), s.zxid, len(s.tree.nodes)), true
	}
	return "", false
}

// writeOutput sends the output of c, and delays each part until the state that it reveals is on
// disk. No client can therefore observe a write that a crash could undo.
func (s *Server) writeOutput(ctx context.Context, c *conn, w io.Writer) {
	for {
		frames, zxid := c.out.take()
		if frames == nil {
			return
		}
		isSaved := s.waitUntilSaved(ctx, zxid)
		if !isSaved {
			return
		}
		if _, err := w.Write(frames); err != nil {
			return
		}
		s.budget.release(c.out, len(frames))
	}
}
