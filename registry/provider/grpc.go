package provider

import (
	"context"
	"errors"
	"net"
	"slices"

	"google.golang.org/grpc"

	"github.com/usherlb/usher/internal/meter"
	"github.com/usherlb/usher/registry"
)

// ServeGRPC serves srv, which was created with ServerOptions, on lis. It adds the service that answers load
// probes. It does not wait for ZooKeeper: the instance is registered whenever ZooKeeper is reachable.
//
// When ctx ends, ServeGRPC marks the instance as leaving, keeps serving for the delay of WithLinger so that
// clients are notified, drains, removes the instance and returns nil. If srv is stopped directly or lis fails, it
// does the same without the delay, and returns the listener's error, if any. It always closes lis.
func (p *Provider) ServeGRPC(ctx context.Context, srv *grpc.Server, lis net.Listener) error {
	recordsLoad := p.recordsLoad.Load()
	if recordsLoad {
		p.registerServices(srv, true)
	}
	instance := p.buildInstance(srv)
	instance.Probe = recordsLoad
	return p.serve(ctx, instance, grpcTransport{srv}, lis)
}

// buildInstance returns the provider's instance with the methods and routes of srv.
func (p *Provider) buildInstance(srv *grpc.Server) registry.Instance {
	instance := p.instance
	methods := listMethods(srv)
	if instance.Methods == nil {
		instance.Methods = methods
	}
	if !p.exposeRoutes {
		return instance
	}
	routes := slices.Clone(instance.Routes)
	for service := range methods {
		routes = append(routes, "/"+service+"/")
	}
	slices.Sort(routes)
	instance.Routes = slices.Compact(routes)
	return instance
}

// listMethods returns the sorted methods of each service of srv, except infrastructure services.
func listMethods(srv *grpc.Server) map[string][]string {
	methods := map[string][]string{}
	for service, info := range srv.GetServiceInfo() {
		if meter.IsInfrastructure(service) {
			continue
		}
		var names []string
		for _, method := range info.Methods {
			names = append(names, method.Name)
		}
		slices.Sort(names)
		methods[service] = names
	}
	return methods
}

type grpcTransport struct{ srv *grpc.Server }

func (t grpcTransport) serve(l *listener) error {
	if err := t.srv.Serve(l); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil // The server was stopped before Serve.
}

func (t grpcTransport) shutdown(*listener) { t.srv.GracefulStop() }

func (t grpcTransport) abort() { t.srv.Stop() }
