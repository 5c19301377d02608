package plugin

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	grpcbalancer "google.golang.org/grpc/balancer"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/usherlb/usher/internal/pool"
)

// maxControlMessageSize is far above the size of a health status or a load report.
const maxControlMessageSize = 4 << 10

// capacityCheckTimeout is how long a control stream may occupy the last stream slot of a connection.
const capacityCheckTimeout = 100 * time.Millisecond

// controlStream is a control RPC of the pool on one SubConn. It implements pool.Stream.
type controlStream struct {
	cancel  context.CancelFunc
	tasks   *sync.WaitGroup
	request []byte // the encoded message that Send sends

	mu     sync.Mutex
	stream grpc.ClientStream // nil while it is being opened
	unsent bool
	last   bool
}

// Open implements pool.Subchannel.
func (c *subchannel) Open(method string, handler pool.StreamHandler) pool.Stream {
	ctx, cancel := context.WithCancel(context.Background())
	s, sc := &controlStream{cancel: cancel, tasks: &c.balancer.tasks}, *c.subConn.Load()
	if method == healthpb.Health_Watch_FullMethodName {
		s.request = c.balancer.healthRequest
	}
	c.balancer.tasks.Go(func() {
		defer cancel()
		err := s.run(ctx, sc, method, handler)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		handler.OnEnd(status.Code(err))
	})
	return s
}

func (s *controlStream) run(ctx context.Context, sc grpcbalancer.SubConn, method string, handler pool.StreamHandler) error {
	producer, release := sc.GetOrBuildProducer(connProducer{})
	defer release()
	conn := producer.(grpc.ClientConnInterface)
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true},
		method, grpc.ForceCodecV2(rawCodec{}), grpc.MaxCallRecvMsgSize(maxControlMessageSize))
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.stream = stream
	s.flush()
	s.mu.Unlock()

	var message []byte
	for first := true; ; first = false {
		if err := stream.RecvMsg(&message); err != nil {
			return err
		}
		handler.OnMessage(message)
		if first {
			s.tasks.Go(func() { s.checkStreamCapacity(ctx, conn) })
		}
	}
}

// checkStreamCapacity cancels s if it occupies the last stream slot that the server allows, which would block
// calls indefinitely. The pool opens another stream later. gRPC does not expose the limit, so a health check tests
// whether one more stream can start.
func (s *controlStream) checkStreamCapacity(ctx context.Context, conn grpc.ClientConnInterface) {
	cancelTimer := time.AfterFunc(capacityCheckTimeout, s.cancel)
	check, err := conn.NewStream(ctx, new(grpc.StreamDesc), healthpb.Health_Check_FullMethodName,
		grpc.ForceCodecV2(rawCodec{}), grpc.MaxCallRecvMsgSize(maxControlMessageSize))
	cancelTimer.Stop()
	if err == nil {
		_ = check.SendMsg(nil)
		_ = check.RecvMsg(new([]byte))
	}
}

// Send cannot block on flow control, since the pool has one small message outstanding at most.
func (s *controlStream) Send(last bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsent, s.last = true, last
	s.flush()
}

// flush sends the unsent message, if the stream is open. RecvMsg reports any error.
func (s *controlStream) flush() {
	if s.stream != nil && s.unsent {
		s.unsent = false
		_ = s.stream.SendMsg(s.request)
		if s.last {
			_ = s.stream.CloseSend()
		}
	}
}

func (s *controlStream) Close() { s.cancel() }

// connProducer exposes the connection of a SubConn.
type connProducer struct{}

func (connProducer) Build(conn any) (grpcbalancer.Producer, func()) { return conn, func() {} }

// rawCodec sends a []byte, or nil as an empty message, and receives into a *[]byte.
type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(v any) (mem.BufferSlice, error) {
	message, _ := v.([]byte)
	if len(message) == 0 {
		return nil, nil
	}
	return mem.BufferSlice{mem.SliceBuffer(message)}, nil
}

func (rawCodec) Unmarshal(data mem.BufferSlice, v any) error {
	message := v.(*[]byte)
	*message = (*message)[:0]
	for _, part := range data {
		*message = append(*message, part.ReadOnlyData()...)
	}
	return nil
}
