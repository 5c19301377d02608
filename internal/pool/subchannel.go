package pool

import "google.golang.org/grpc/codes"

// Subchannel is a transport's connection to one endpoint. Its methods, and those of its streams, must not block or
// call a StreamHandler synchronously.
type Subchannel interface {
	// Open starts a control RPC, such as a health watch or a probe stream. It returns nil if there is no connection.
	// The stream must not delay the close of a connection.
	Open(method string, handler StreamHandler) Stream
	// Close rejects new calls and lets calls in flight finish.
	Close()
}

// Checker is implemented by a Subchannel that may have no open connection, and so may not detect that its server
// has exited.
type Checker interface {
	// Check dials the endpoint once, without blocking, and later calls SetDown if that fails.
	Check()
}

// Stream is the sending side of a call that Subchannel.Open started.
type Stream interface {
	// Send sends an empty message, and then ends the request if last is set.
	Send(last bool)
	// Close cancels the call. Its StreamHandler may still be called.
	Close()
}

// StreamHandler receives a Stream's replies. It must be called with no lock held.
type StreamHandler interface {
	// OnMessage receives an encoded message, which is valid only until it returns.
	OnMessage(encoded []byte)
	// OnEnd receives the call's status code. A broken connection is codes.Unavailable.
	OnEnd(code codes.Code)
}
