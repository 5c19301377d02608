package h2

import (
	"time"

	"golang.org/x/net/http2"
)

// peerKind is an upstream's HTTP/2 implementation. Servers close a connection, with all of its
// streams, when it exceeds limits that they do not announce, so the kind is inferred from the first frames.
type peerKind uint8

const (
	peerUnknown peerKind = iota
	// peerGo is net/http or grpc-go, which do not limit RST_STREAM.
	peerGo
	// peerDubbo closes a connection that is idle for 180 s, even during a call. Its own clients send PINGs.
	peerDubbo
	// peerLikeTomcat has Tomcat's SETTINGS. Its first PING or its first response determines the kind.
	peerLikeTomcat
	// peerTomcat closes a connection whose overhead count is positive.
	peerTomcat
)

// tomcatFirstPing is the payload of the PING that Tomcat sends before any response.
var tomcatFirstPing = [8]byte{7: 1}

// identifyPeer classifies an upstream by its first SETTINGS frame.
func identifyPeer(f *http2.SettingsFrame) peerKind {
	if f.NumSettings() == 0 {
		return peerUnknown
	}
	first := f.Setting(0)
	maxFrameSize, _ := f.Value(http2.SettingMaxFrameSize)
	_, isGRPCCore := f.Value(grpcCoreSetting)
	switch {
	case first.ID == http2.SettingMaxFrameSize:
		return peerGo
	case f.NumSettings() == 1 && first == http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 100}:
		return peerLikeTomcat
	case first.ID == http2.SettingHeaderTableSize && maxFrameSize > defaultMaxFrameSize && !isGRPCCore:
		// grpc-go and grpc-java, which limit pings as gRPC's C core does, never raise the frame size.
		return peerDubbo
	}
	return peerUnknown
}

// grpcCoreSetting is GRPC_ALLOW_TRUE_BINARY_METADATA.
const grpcCoreSetting http2.SettingID = 0xfe03

// setPeer records the peer's kind, also for later connections to the same upstream. The caller holds the lock.
func (c *upstreamConn) setPeer(kind peerKind) {
	c.peer = kind
	c.transport.peer.Store(uint32(kind))
}

// recordPing recognizes Tomcat, whatever its SETTINGS. The caller holds the lock.
func (c *upstreamConn) recordPing(f *http2.PingFrame) {
	if !c.responded && !f.IsAck() && f.Data == tomcatFirstPing {
		c.setPeer(peerTomcat)
	}
}

// recordResponse excludes Tomcat if its PING has not arrived. The caller holds the lock.
func (c *upstreamConn) recordResponse() {
	c.responded = true
	if c.peer == peerLikeTomcat {
		c.setPeer(peerUnknown)
	}
}

// Tomcat's default weights, from the documentation of its Http2Protocol.
const (
	// tomcatInitialCredit is Tomcat's initial 100, less the cost of the handshake's SETTINGS frame.
	tomcatInitialCredit = 100 - tomcatControlCost
	tomcatControlCost   = 10 // a PING, or a SETTINGS frame
	tomcatResetCost     = 50 // a RST_STREAM in either direction
	tomcatMessageCredit = 20 // a request, or a DATA frame in either direction
	// A DATA frame that does not end its stream costs tomcatDataThreshold
	// divided by the mean size of itself and the previous such frame.
	tomcatDataThreshold = 1024
)

// overheadCredit mirrors Tomcat's overhead count, negated. It is kept for every upstream,
// because a connection carries requests before its peer is identified.
type overheadCredit struct {
	balance          int64
	previousDataSize int // size of the last DATA frame that did not end its stream
}

func newOverheadCredit() overheadCredit {
	return overheadCredit{balance: tomcatInitialCredit, previousDataSize: 2 * tomcatDataThreshold}
}

// getDataCost returns the net cost of a DATA frame of size bytes that does not end its stream.
func (o *overheadCredit) getDataCost(size int) int64 {
	meanSize := max(o.previousDataSize/2+size/2, 1)
	if meanSize >= tomcatDataThreshold {
		return -tomcatMessageCredit
	}
	return int64(tomcatDataThreshold/meanSize - tomcatMessageCredit)
}

func (o *overheadCredit) recordSentData(size int, end bool) {
	if end {
		o.balance += tomcatMessageCredit
		return
	}
	o.balance -= o.getDataCost(size)
	o.previousDataSize = size
}

// canSpend reports whether the credit covers cost and a reset of every open stream. The caller holds the lock.
func (c *upstreamConn) canSpend(cost int64) bool {
	return c.credit.balance-int64(c.streams.count)*tomcatResetCost >= cost
}

// canAffordStream reports whether one more stream could be cancelled, and the
// connection probed, without Tomcat closing it. The caller holds the lock.
func (c *upstreamConn) canAffordStream() bool {
	if c.peer != peerTomcat && c.peer != peerLikeTomcat {
		return true
	}
	return c.canSpend(tomcatResetCost - tomcatMessageCredit + 2*tomcatControlCost)
}

// coalesceData returns the bytes to send for p. If a DATA frame of that size would exceed
// the connection's overhead credit, it withholds them until more follow. The caller holds the lock.
func (s *codecStream) coalesceData(p []byte, end bool) []byte {
	if len(s.withheld) > 0 {
		p, s.withheld = append(s.withheld, p...), nil
	}
	upstream := s.c.upstream
	if end || s.queue.Len() > 0 {
		return p
	}
	cost := upstream.credit.getDataCost(len(p))
	if cost <= 0 || upstream.canSpend(cost) {
		return p
	}
	s.withheld = append(s.withheld, p...)
	return nil
}

// Netty allows 200 resets in 30 s, and nghttp2 a burst of 1,000. One of the peer's windows
// can overlap two resetWindows, so a connection is rotated after less than half of 200.
const (
	resetWindow          = 30 * time.Second
	resetsBeforeRotation = 90
	maxResetsPerWindow   = 900
)

// resetLimiter counts the RST_STREAM frames of one window, and defers those that exceed the limit.
type resetLimiter struct {
	windowStart time.Duration
	count       int
	deferredIDs []uint32 // at most the streams that were open at the rotation
}

// admitReset accounts for a reset of stream id, and reports false if its frame must wait
// for the next window. It rotates a connection that nears its peer's limit. The caller holds the lock.
func (c *upstreamConn) admitReset(id uint32) bool {
	c.credit.balance -= tomcatResetCost
	if c.peer == peerGo || c.peer == peerTomcat {
		return true
	}
	c.resets.count++
	if c.resets.count >= resetsBeforeRotation {
		c.rotate()
	}
	limit := maxResetsPerWindow
	if c.peer == peerDubbo {
		limit = resetsBeforeRotation
	}
	if c.resets.count <= limit {
		return true
	}
	if c.streams.get(id) != nil {
		c.resets.deferredIDs = append(c.resets.deferredIDs, id)
	}
	return false
}

// advanceResetWindow starts the next window if it is due, with the deferred resets. The caller holds the lock.
func (c *upstreamConn) advanceResetWindow(now time.Duration) {
	r := &c.resets
	if now-r.windowStart < resetWindow {
		return
	}
	r.windowStart, r.count = now, min(len(r.deferredIDs), resetsBeforeRotation)
	for _, id := range r.deferredIDs[:r.count] {
		_ = c.framer.WriteRSTStream(id, http2.ErrCodeCancel)
	}
	r.deferredIDs = r.deferredIDs[r.count:]
}
