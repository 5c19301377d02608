package zootest

import (
	"context"
	"net"
	"slices"

	"github.com/usherlb/usher/zoo/internal/wire"
)

// maxBufferedFrames is the number of frames per direction that a partition buffers before the sender blocks.
const maxBufferedFrames = 1024

// watchEventXid is the xid of a frame that carries a watch event.
const watchEventXid = -1

// proxyConn is one client's connection through a Proxy.
type proxyConn struct {
	proxy         *Proxy
	ctx           context.Context
	cancel        context.CancelFunc
	repliesToDrop map[int32]*dropRule // by xid; guarded by proxy.mu
	errorCodes    map[int32]int32     // of rejected requests, by xid; guarded by proxy.mu
}

// stream holds the frames that one side of a proxyConn has sent.
type stream struct {
	frames      chan []byte
	isAbandoned bool // the sender closed during a partition; guarded by proxy.mu
}

func (p *Proxy) relay(ctx context.Context, client net.Conn) {
	conn := &proxyConn{proxy: p, repliesToDrop: map[int32]*dropRule{}, errorCodes: map[int32]int32{}}
	conn.ctx, conn.cancel = context.WithCancel(ctx)
	p.mu.Lock()
	p.conns[conn] = struct{}{}
	p.mu.Unlock()
	defer func() {
		conn.cancel()
		p.mu.Lock()
		delete(p.conns, conn)
		p.mu.Unlock()
	}()

	requests := conn.startReader(client)
	connectRequest, ok := conn.nextFrame(requests)
	if !ok {
		return
	}
	server, addr := conn.dial()
	if server == nil {
		return
	}
	replies := conn.startReader(server)
	p.expireMu.RLock()
	ok = conn.send(server, connectRequest)
	p.expireMu.RUnlock()
	if !ok {
		return
	}
	connectResponse, ok := conn.nextFrame(replies)
	if !ok {
		return
	}
	if session, err := wire.ParseConnectResponse(connectResponse); err == nil && session.ID != 0 {
		p.mu.Lock()
		p.sessions[session.ID] = proxiedSession{session, addr}
		p.mu.Unlock()
	}
	isSent := conn.send(client, connectResponse)
	if isSent {
		p.goroutines.Go(func() { conn.forward(requests, server, conn.filterRequest) })
		conn.forward(replies, client, conn.filterReply)
	}
}

// dial connects to the first reachable server, or returns nil.
func (conn *proxyConn) dial() (net.Conn, string) {
	for _, addr := range conn.proxy.servers {
		nc, err := new(net.Dialer).DialContext(conn.ctx, "tcp", addr)
		if err == nil {
			return nc, addr
		}
	}
	return nil, ""
}

// startReader reads the frames of nc in the background, and closes nc when the proxyConn is closed.
func (conn *proxyConn) startReader(nc net.Conn) *stream {
	p, s := conn.proxy, &stream{frames: make(chan []byte, maxBufferedFrames)}
	p.goroutines.Go(func() {
		<-conn.ctx.Done()
		nc.Close()
	})
	p.goroutines.Go(func() {
		defer close(s.frames)
		for {
			frame, err := wire.ReadFrame(nc, maxFrameBytes)
			if err != nil {
				p.mu.Lock()
				s.isAbandoned = p.healed != nil
				p.mu.Unlock()
				return
			}
			select {
			case s.frames <- frame:
			case <-conn.ctx.Done():
				return
			}
		}
	})
	return s
}

// nextFrame returns the stream's next frame, or false at its end. It blocks during a partition.
func (conn *proxyConn) nextFrame(s *stream) ([]byte, bool) {
	frame, ok := <-s.frames
	for {
		conn.proxy.mu.Lock()
		healed, abandoned := conn.proxy.healed, s.isAbandoned
		conn.proxy.mu.Unlock()
		if healed == nil {
			return frame, ok && !abandoned
		}
		select {
		case <-healed:
		case <-conn.ctx.Done():
			return nil, false
		}
	}
}

func (conn *proxyConn) send(nc net.Conn, frame wire.Record) bool {
	if conn.ctx.Err() != nil {
		return false
	}
	_, err := nc.Write(frame.Frame())
	return err == nil
}

// forward sends the result of filter for each frame, unless that is nil. A filter may close the connection.
func (conn *proxyConn) forward(from *stream, to net.Conn, filter func(frame []byte) []byte) {
	defer conn.cancel()
	for conn.ctx.Err() == nil {
		frame, ok := conn.nextFrame(from)
		if !ok {
			return
		}
		frame = filter(frame)
		if frame == nil {
			continue
		}
		isSent := conn.send(to, frame)
		if !isSent {
			return
		}
	}
}

// filterRequest counts a request, and marks it if its reply is to be dropped. It replaces a
// rejected request with a sync, whose reply keeps the error in order with the other replies.
func (conn *proxyConn) filterRequest(frame []byte) []byte {
	p, d := conn.proxy, wire.NewDecoder(frame)
	xid, op := d.Int32(), d.Int32()
	p.mu.Lock()
	defer p.mu.Unlock()
	var path string
	switch op {
	case wire.OpExists, wire.OpGetData, wire.OpGetACL, wire.OpGetChildren, wire.OpGetChildren2:
		p.requests.Reads++
		path = d.Text()
	case wire.OpMultiRead:
		for {
			stepOp := d.Int32()
			if stepOp != wire.OpGetData {
				break
			}
			_, _, path, _ = d.Bool(), d.Int32(), d.Text(), d.Bool()
			p.requests.Reads++
		}
	case wire.OpMulti:
		_, _, _ = d.Int32(), d.Bool(), d.Int32() // the first operation's header
		fallthrough
	case wire.OpCreate, wire.OpCreate2, wire.OpCreateContainer, wire.OpDelete, wire.OpSetData, wire.OpSetACL:
		p.requests.Writes++
		path = d.Text()
	case wire.OpSync:
		path = d.Text()
	}
	if p.rejectRule != nil && xid >= 0 {
		code := p.rejectRule(op, path)
		if code != 0 {
			conn.errorCodes[xid] = code
			return wire.Record{}.Int32(xid).Int32(wire.OpSync).Text("/")
		}
	}
	if i := slices.IndexFunc(p.dropRules, func(d *dropRule) bool { return d.match(op, path) }); i >= 0 {
		conn.repliesToDrop[xid] = p.dropRules[i]
		p.dropRules = slices.Delete(p.dropRules, i, i+1)
	}
	return frame
}

func (conn *proxyConn) filterReply(frame []byte) []byte {
	conn.proxy.mu.Lock()
	defer conn.proxy.mu.Unlock()
	header := wire.NewDecoder(frame)
	xid, zxid := header.Int32(), header.Int64()
	switch {
	case conn.repliesToDrop[xid] != nil:
		close(conn.repliesToDrop[xid].done)
		conn.cancel()
		return nil
	case xid == watchEventXid && conn.proxy.dropsEvents:
		conn.proxy.droppedEventCount++
		return nil
	case conn.errorCodes[xid] != 0:
		return wire.Record{}.Int32(xid).Int64(zxid).Int32(conn.errorCodes[xid])
	}
	return frame
}
