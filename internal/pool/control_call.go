package pool

import "google.golang.org/grpc/codes"

// controlCall is an RPC that the pool itself makes, with one request and one result. pool.mu guards it.
type controlCall struct {
	endpoint *Endpoint
	stream   Stream
	// onResult receives the reply or, if that is nil, the status code. It runs once, with pool.mu held, and is nil
	// after that or after close.
	onResult func(now int64, reply []byte, code codes.Code)
}

// startControlCall returns nil if the endpoint has no connection.
func (ep *Endpoint) startControlCall(method string, onResult func(now int64, reply []byte, code codes.Code)) *controlCall {
	c := &controlCall{endpoint: ep, onResult: onResult}
	c.stream = ep.Subchannel().Open(method, c)
	if c.stream == nil {
		return nil
	}
	c.stream.Send(true)
	return c
}

// isRunning reports whether the result is outstanding. c may be nil.
func (c *controlCall) isRunning() bool { return c != nil && c.onResult != nil }

// close cancels the call, and discards any later result. c may be nil.
func (c *controlCall) close() {
	if c != nil {
		c.onResult = nil
		c.stream.Close()
	}
}

func (c *controlCall) OnMessage(encoded []byte) { c.deliver(append([]byte{}, encoded...), codes.OK) }
func (c *controlCall) OnEnd(code codes.Code)    { c.deliver(nil, code) }

func (c *controlCall) deliver(reply []byte, code codes.Code) {
	c.endpoint.updateState(func(now int64) bool {
		onResult := c.onResult
		if onResult == nil {
			return false
		}
		c.onResult = nil
		onResult(now, reply, code)
		return true
	})
}
