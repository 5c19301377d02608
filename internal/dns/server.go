// Package dns is an authoritative DNS server for the endpoints of the registry's services. It never recurses.
package dns

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"

	"github.com/usherlb/usher/gateway/endpoints"
)

const (
	maxListenAttempts = 10
	maxTCPConnections = 1024
	// maxConcurrentQueries bounds the queries that wait for the first endpoints of a service. The excess gets SERVFAIL.
	maxConcurrentQueries = 1024
)

// Listen binds address for both UDP and TCP. With port 0, it selects one port that is free for both.
func Listen(address string) (udp net.PacketConn, tcp net.Listener, err error) {
	for range maxListenAttempts {
		tcp, err = net.Listen("tcp", address)
		if err != nil {
			return nil, nil, err
		}
		udp, err = net.ListenPacket("udp", tcp.Addr().String())
		if err == nil {
			return udp, tcp, nil
		}
		_ = tcp.Close()
	}
	return nil, nil, err
}

// Serve answers queries on both sockets until ctx ends or one of them fails, and closes them.
// Answers prefer the endpoints in localZone, which may be empty.
func Serve(ctx context.Context, udp net.PacketConn, tcp net.Listener, source *endpoints.Source, localZone string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	services := newServiceCache(source)
	defer services.close()
	h := &handler{ctx: ctx, services: services, localZone: localZone, slots: make(chan struct{}, maxConcurrentQueries)}

	servers := []*dns.Server{
		{Handler: h, PacketConn: udp, UDPSize: dns.DefaultMsgSize},
		{Handler: h, Listener: netutil.LimitListener(tcp, maxTCPConnections)},
	}
	errs := make([]error, len(servers))
	var running sync.WaitGroup
	for index, server := range servers {
		server.NotifyStartedFunc = func() { // Shutdown fails before the start.
			running.Go(func() {
				<-ctx.Done()
				_ = server.Shutdown() // ActivateAndServe returns the error.
			})
		}
		running.Go(func() {
			errs[index] = server.ActivateAndServe()
			cancel()
		})
	}
	running.Wait()
	return errors.Join(errs...)
}
