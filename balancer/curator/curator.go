// Package curator lets gRPC call the instances that Curator's ServiceDiscovery
// or Spring Cloud Zookeeper registered. It balances as package balancer does,
// and its targets have the same forms:
//
//	curator.NewClient(reg, "checkout", creds)
//	grpc.NewClient("curator:///checkout", creds)
//	grpc.NewClient("curator://zk1:2181,zk2:2181/checkout?root=/discovery", creds)
//
// In the query, root is the base path, by default /services. Any other key is
// metadata that instances must have.
package curator

import (
	"google.golang.org/grpc"

	"github.com/usherlb/usher/balancer/internal/plugin"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/curator"
)

var scheme = plugin.Scheme{Name: "curator", Select: func(query plugin.Query) plugin.Selection {
	// These instances seldom declare a protocol, so gRPC is assumed.
	layout := curator.Layout{Root: query.Take("root"), Protocol: registry.ProtocolGRPC}
	return plugin.Selection{Watch: []registry.WatchOption{registry.From(layout)}}
}}

func init() { scheme.Register() }

// NewClient returns a connection that balances calls over the instances of a
// service, which may be followed by a query as in a target. It does not wait for
// ZooKeeper; calls do. Closing the connection leaves reg open.
func NewClient(reg *registry.Client, service string, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	return scheme.NewClient(reg, service, opts)
}
