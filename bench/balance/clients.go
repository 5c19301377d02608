//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/usherlb/usher/balancer"
)

const setUpTimeout = 15 * time.Second

var plaintext = grpc.WithTransportCredentials(insecure.NewCredentials())

// addClient adds a client that uses the deployment's policy.
func (s *deployment) addClient(ctx context.Context) error {
	if s.policy.xds {
		return s.addXDSClient()
	}
	if !s.policy.usesUsher {
		r := manual.NewBuilderWithScheme("fleet")
		r.InitialState(s.buildResolverState())
		s.resolvers = append(s.resolvers, r)
		config := `{"loadBalancingConfig":[` + s.policy.config + `]}`
		opts := []grpc.DialOption{grpc.WithResolvers(r), grpc.WithDefaultServiceConfig(config)}
		if s.policy.hedged {
			opts = append(opts, newFailsafeHedger(s.hedgeDelay))
		}
		return s.dial(&s.conns, "fleet:///"+service, opts...)
	}
	reg, err := s.connect(ctx, s.zooKeeper)
	if err != nil {
		return err
	}
	conn, err := balancer.NewClient(reg, service, plaintext)
	if err == nil {
		s.trackConn(&s.conns, conn)
	}
	return err
}

func (s *deployment) buildResolverState() resolver.State {
	var state resolver.State
	for _, lis := range s.listeners {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: lis.Addr().String()})
	}
	return state
}

func (s *deployment) dial(list *[]*grpc.ClientConn, target string, opts ...grpc.DialOption) error {
	conn, err := grpc.NewClient(target, append(opts, plaintext, grpc.WithNoProxy())...)
	if err == nil {
		s.trackConn(list, conn)
	}
	return err
}

func (s *deployment) trackConn(list *[]*grpc.ClientConn, conn *grpc.ClientConn) {
	conn.Connect()
	*list = append(*list, conn)
	s.onClose(clientLayer, func() { conn.Close() })
}

// waitUntilReady waits until every balancing client has connected to every server, and every client has had a response.
func (s *deployment) waitUntilReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	for _, lis := range s.listeners {
		err := retryUntilSuccess(ctx, func() error {
			n, err := lis.countClients()
			if err == nil && s.kind != proxied && n < s.clientCount {
				return fmt.Errorf("only %d of %d clients connected to a server", n, s.clientCount)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	// Use a typical call, because policies record its latency.
	method := workMethod
	if s.kind == noOp {
		method = noOpMethod
	}
	var firstCalls errgroup.Group
	for _, conn := range s.conns {
		firstCalls.Go(func() error {
			return retryUntilSuccess(ctx, func() error { return invoke(ctx, conn, method, s.meanServiceTime) })
		})
	}
	return firstCalls.Wait()
}

// retryUntilSuccess repeats attempt until it succeeds or ctx ends, and returns its last error.
func retryUntilSuccess(ctx context.Context, attempt func() error) error {
	for {
		if err := attempt(); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func invoke(ctx context.Context, conn *grpc.ClientConn, method string, work time.Duration) error {
	var reply message
	if err := conn.Invoke(ctx, method, &message{Value: int64(work)}, &reply); err != nil {
		return err
	}
	if reply.Value != int64(work) {
		return fmt.Errorf("sent %d, but the reply is %d", work, reply.Value)
	}
	return nil
}
