// Package kratos lets gRPC call the instances that Kratos registered in ZooKeeper.
// It balances as package balancer does, and its targets have the same forms:
//
//	kratos.NewClient(reg, "orders", creds)
//	grpc.NewClient("kratos:///orders", creds)
//	grpc.NewClient("kratos://zk1:2181,zk2:2181/orders?root=/services&version=v2", creds)
//
// In the query, root is the root path, by default /microservices. Any other key is
// metadata that instances must have.
package kratos

import (
	"google.golang.org/grpc"

	"github.com/usherlb/usher/balancer/internal/plugin"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/kratos"
)

var scheme = plugin.Scheme{Name: "kratos", Select: func(query plugin.Query) plugin.Selection {
	layout := kratos.Layout{Root: query.Take("root"), Protocol: registry.ProtocolGRPC}
	return plugin.Selection{Watch: []registry.WatchOption{registry.From(layout)}}
}}

func init() { scheme.Register() }

// NewClient returns a connection that balances calls over the instances of a
// service, which may be followed by a query as in a target. It does not wait for
// ZooKeeper; calls do. Closing the connection leaves reg open.
func NewClient(reg *registry.Client, service string, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	return scheme.NewClient(reg, service, opts)
}
