package discovery

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpoint "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	ads "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

// endpointStream is an ADS stream that watches the endpoints of some services.
type endpointStream struct {
	ads.AggregatedDiscoveryService_StreamAggregatedResourcesClient
	request *ads.DiscoveryRequest
}

func openEndpointStream(t testing.TB, address, zone string, services ...string) endpointStream {
	conn := testutil.Must(grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { conn.Close() })
	stream, err := ads.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(testutil.NewContext(t, testutil.Timeout))
	testutil.RequireNoError(t, err)
	node := &core.Node{Locality: &core.Locality{Zone: zone}}
	return endpointStream{stream, &ads.DiscoveryRequest{Node: node, TypeUrl: resource.EndpointType, ResourceNames: services}}
}

// receiveEndpoints acknowledges the last response, and returns the next as sorted "PRIORITY ADDRESS" strings.
func (s endpointStream) receiveEndpoints() (endpoints []string, err error) {
	if err := s.Send(s.request); err != nil {
		return nil, err
	}
	response, err := s.Recv()
	if err != nil {
		return nil, err
	}
	s.request.VersionInfo, s.request.ResponseNonce = response.GetVersionInfo(), response.GetNonce()
	for _, encoded := range response.GetResources() {
		for _, locality := range testutil.Must(encoded.UnmarshalNew()).(*endpoint.ClusterLoadAssignment).GetEndpoints() {
			for _, member := range locality.GetLbEndpoints() {
				socket := member.GetEndpoint().GetAddress().GetSocketAddress()
				endpoints = append(endpoints, fmt.Sprintf("%d %s:%d", locality.GetPriority(), socket.GetAddress(), socket.GetPortValue()))
			}
		}
	}
	slices.Sort(endpoints)
	return endpoints, nil
}

func waitForEndpoints(t *testing.T, address, zone, service string, expected ...string) {
	t.Helper()
	slices.Sort(expected)
	stream := openEndpointStream(t, address, zone, service)
	for {
		actual, err := stream.receiveEndpoints()
		if err != nil {
			t.Fatalf("waiting for the endpoints %q: %v", expected, err)
		}
		if slices.Equal(actual, expected) {
			return
		}
	}
}

func startXDS(t *testing.T) (address string, reg *registry.Client, log *testutil.LogRecorder) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk, address := zootest.Start(t), zootest.FreeAddr(t)
	log, _ = startUsher(t, "xds", "--zk", zk, "--listen", address, "--state-dir", t.TempDir())
	return address, connectRegistry(t, zk), log
}

// startPausableServer starts a gRPC server that answers no call while the returned mutex is held.
func startPausableServer(t testing.TB) (address string, pause *sync.Mutex) {
	pause = new(sync.Mutex)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error {
		pause.Lock()
		defer pause.Unlock()
		return status.Error(codes.Unimplemented, "unknown method")
	}))
	listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	runUntilStopped(t, func(ctx context.Context) {
		context.AfterFunc(ctx, server.Stop)
		_ = server.Serve(listener)
	})
	return listener.Addr().String(), pause
}

func TestUnresponsiveEndpointIsWithdrawnUnlessLast(t *testing.T) {
	address, reg, _ := startXDS(t)
	first, pause := startPausableServer(t)
	second, _ := startPausableServer(t)
	registerInstance(t, reg, registry.Instance{Service: "orders", Address: first})
	registerInstance(t, reg, registry.Instance{Service: "orders", Address: second})
	waitForEndpoints(t, address, "", "orders", "0 "+first, "0 "+second)
	pause.Lock()
	defer pause.Unlock()
	waitForEndpoints(t, address, "", "orders", "0 "+second)
	updateSettings(t, reg, "orders", func(s *registry.Settings) { s.Drain(second) })
	waitForEndpoints(t, address, "", "orders", "0 "+first)
}

func TestUnreachableEndpointIsServedOnlyWithoutOthers(t *testing.T) {
	address, reg, _ := startXDS(t)
	waitForEndpoints(t, address, "", "orders")
	unreachable := zootest.FreeAddr(t)
	registerInstance(t, reg, registry.Instance{Service: "orders", Address: unreachable})
	waitForEndpoints(t, address, "", "orders", "0 "+unreachable)
	reachable, _ := startPausableServer(t)
	registerInstance(t, reg, registry.Instance{Service: "orders", Address: strings.Replace(reachable, "127.0.0.1", "localhost", 1)})
	waitForEndpoints(t, address, "", "orders", "0 "+reachable)
}

func TestZoneSetsPriorityInWholeFleet(t *testing.T) {
	address, reg, _ := startXDS(t)
	local, _ := startPausableServer(t)
	registerInstance(t, reg, registry.Instance{Service: "orders", Address: local, Metadata: map[string]string{"zone": "east"}})
	expected := []string{"0 " + local}
	for range 110 { // A pool's subset has 100.
		remote, _ := startPausableServer(t)
		registerInstance(t, reg, registry.Instance{Service: "orders", Address: remote})
		expected = append(expected, "1 "+remote)
	}
	waitForEndpoints(t, address, "east", "orders", expected...)
}

func TestRejectionIsReportedOnce(t *testing.T) {
	address, reg, log := startXDS(t)
	stream := openEndpointStream(t, address, "", "orders")
	testutil.Must(stream.receiveEndpoints())
	stream.request.VersionInfo, stream.request.ErrorDetail = "", status.New(codes.InvalidArgument, "unsupported field").Proto()
	for range 2 {
		testutil.RequireNoError(t, stream.Send(stream.request))
	}
	log.WaitForText(t, "unsupported field")
	server, _ := startPausableServer(t)
	registerInstance(t, reg, registry.Instance{Service: "orders", Address: server})
	next := testutil.Must(stream.receiveEndpoints())
	testutil.AssertEqual(t, "response after the rejection", strings.Join(next, ","), "0 "+server)
	testutil.AssertEqual(t, "warning count", strings.Count(log.String(), "unsupported field"), 1)
}
