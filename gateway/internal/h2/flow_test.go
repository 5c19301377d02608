package h2

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/http2"

	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/gateway/internal/stream"
	"github.com/usherlb/usher/internal/testutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	// postBlock is "POST http /", from HPACK's static table.
	postBlock = "\x83\x86\x84"
)

// newConnManager returns a ConnManager, and checks at the end of the test that no bytes remain charged.
func newConnManager(t *testing.T) *netio.ConnManager {
	manager := &netio.ConnManager{ShardCount: 1, Limits: netio.Limits{MaxConcurrentStreams: 8, MaxBufferBytes: 1 << 30, ConnectTimeout: testutil.Timeout}}
	t.Cleanup(func() {
		manager.Close()
		if manager.BufferedBytes() != 0 {
			t.Errorf("%d bytes are still charged", manager.BufferedBytes())
		}
	})
	return manager
}

// echoHandler responds with the request's body and trailers.
type echoHandler struct{ stream.Stream }

func (m echoHandler) OnHeaders(_ *stream.Headers, end bool) {
	m.SendHeaders(&stream.Headers{Status: 200}, end)
}
func (m echoHandler) OnData(p []byte, end bool)              { m.ReleaseWindow(m.SendData(p, end)) }
func (m echoHandler) OnTrailers(fields []stream.HeaderField) { m.SendTrailers(fields) }
func (m echoHandler) OnDataSent(n int)                       { m.ReleaseWindow(n) }
func (echoHandler) OnReset(stream.ResetReason)               {}

func acceptEcho(s stream.Stream) stream.Handler { return echoHandler{s} }

// clientStreamState is the test client's flow-control state of one stream.
type clientStreamState struct {
	body                      []byte
	sentBytes, receivedBytes  int
	receiveWindow, sendWindow int
	trailers, closed          bool
}

func TestBodiesAreIntactWithSmallAndChangingWindows(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			manager, lis := newConnManager(t), testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
			defer lis.Close()
			client, server := testutil.Must(net.Dial("tcp", lis.Addr().String())), testutil.Must(lis.Accept())
			defer client.Close()
			manager.Go(func() { Serve(manager, netio.NewSocket(server), acceptEcho) })
			_ = client.SetDeadline(time.Now().Add(testutil.Timeout))
			_, _ = io.WriteString(client, http2.ClientPreface)
			exerciseWindows(t, http2.NewFramer(client, client), rand.New(rand.NewPCG(seed, 0)))
		})
	}
}

func exerciseWindows(t *testing.T, f *http2.Framer, random *rand.Rand) {
	randomSize := func() int { return 1 + random.IntN([]int{1, 10, 1000, 100_000}[random.IntN(4)]) }
	_ = f.WriteSettings()
	streams := map[uint32]*clientStreamState{}
	for id := uint32(1); id < 12; id += 2 {
		s := &clientStreamState{body: make([]byte, 8*randomSize()), receiveWindow: stream.InitialWindow, sendWindow: stream.InitialWindow, trailers: random.IntN(2) == 0}
		_, _ = rand.NewChaCha8([32]byte{byte(id)}).Read(s.body)
		streams[id] = s
		_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: []byte(postBlock), EndHeaders: true})
	}
	connReceiveWindow, initial, unacknowledged := stream.InitialWindow, stream.InitialWindow, []int{stream.InitialWindow}

	for open := len(streams); open > 0; {
		for range 8 {
			id, n := uint32(1+2*random.IntN(len(streams))), randomSize()
			switch s, action := streams[id], random.IntN(12); {
			case action == 0:
				unacknowledged = append(unacknowledged, n-1)
				_ = f.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: uint32(n - 1)})
			case action == 1 && connReceiveWindow < 100_000:
				connReceiveWindow += n
				_ = f.WriteWindowUpdate(0, uint32(n))
			case action < 4 && s.receiveWindow < 1000:
				s.receiveWindow += n
				_ = f.WriteWindowUpdate(id, uint32(n))
			case s.sentBytes < len(s.body):
				pad := random.IntN(100)
				n = min(n, len(s.body)-s.sentBytes, min(s.sendWindow, defaultMaxFrameSize)-pad-1)
				if n <= 0 {
					continue
				}
				s.sentBytes, s.sendWindow = s.sentBytes+n, s.sendWindow-n-pad-1
				last := s.sentBytes == len(s.body)
				_ = f.WriteDataPadded(id, last && !s.trailers, s.body[s.sentBytes-n:s.sentBytes], make([]byte, pad))
				if last && s.trailers {
					_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: []byte("\x00\x01a\x01b"), EndHeaders: true, EndStream: true})
				}
			}
		}

		// The acknowledgement of an empty SETTINGS frame ends the round.
		unacknowledged = append(unacknowledged, -1)
		_ = f.WriteSettings()
		for len(unacknowledged) > 0 {
			frame, err := f.ReadFrame()
			testutil.RequireNoError(t, err)
			s, ended := streams[frame.Header().StreamID], false
			switch frame := frame.(type) {
			case *http2.SettingsFrame:
				if !frame.IsAck() {
					continue
				}
				if size := unacknowledged[0]; size >= 0 {
					for _, s := range streams {
						s.receiveWindow += size - initial
					}
					initial = size
				}
				unacknowledged = unacknowledged[1:]
			case *http2.WindowUpdateFrame:
				if s != nil {
					s.sendWindow += int(frame.Increment)
				}
			case *http2.HeadersFrame:
				ended = frame.StreamEnded()
			case *http2.DataFrame:
				p := frame.Data()
				if len(p) > max(min(s.receiveWindow, connReceiveWindow, defaultMaxFrameSize), 0) || !bytes.HasPrefix(s.body[s.receivedBytes:], p) {
					t.Fatalf("%v at %d is wrong, or exceeds a window of %d or %d", frame, s.receivedBytes, s.receiveWindow, connReceiveWindow)
				}
				s.receivedBytes, s.receiveWindow, connReceiveWindow, ended = s.receivedBytes+len(p), s.receiveWindow-len(p), connReceiveWindow-len(p), frame.StreamEnded()
			default:
				t.Fatalf("unexpected frame %v", frame)
			}
			if ended {
				if s.closed || s.receivedBytes != len(s.body) || s.trailers != (frame.Header().Type == http2.FrameHeaders) {
					t.Fatalf("%v came after %d of %d bytes", frame, s.receivedBytes, len(s.body))
				}
				s.closed, open = true, open-1
			}
		}
	}
}
