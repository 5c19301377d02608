// Package balancer is the gRPC plugin: it finds a service's instances in
// ZooKeeper and sends each call to the least loaded. These three balance alike:
//
//	balancer.NewClient(reg, "orders", creds)
//	grpc.NewClient("zk:///orders", creds)         // ZooKeeper's servers from USHER_ZK
//	grpc.NewClient("zk://zk1:2181/orders", creds) // or zk://zk1:2181,zk2:2181/chroot/orders
//
// The last two need only an import of this package, and share one ZooKeeper
// session per ensemble. A target must be a valid URL, so a list of servers that has
// an IPv6 address belongs in USHER_ZK.
//
// A query selects instances by their metadata: zk:///orders?version=v2.
//
// Packages balancer/dubbo and balancer/curator add targets for other layouts.
//
// The service's name is the calls' authority, and so the name that TLS checks.
// Instances are dialled directly, regardless of HTTPS_PROXY.
//
// # Service configs
//
// Retries, timeouts and the other settings of grpc.WithDefaultServiceConfig apply, but not its load-balancing
// policy. To select a policy, add grpc.WithDisableServiceConfig, and name [Name] or one of gRPC's built-in
// policies.
package balancer

import (
	"google.golang.org/grpc"

	"github.com/usherlb/usher/balancer/internal/plugin"
	"github.com/usherlb/usher/registry"
)

// Name is the policy's name in a service config's "loadBalancingConfig".
const Name = plugin.Name

var scheme = plugin.Scheme{Name: "zk"}

func init() { scheme.Register() }

// NewClient returns a connection that balances calls over the gRPC instances of
// a service, which may be followed by a query as in a target. It does not wait
// for ZooKeeper; calls do. Closing the connection leaves reg open.
//
// Unlike a connection from grpc.NewClient, it hedges the unary calls that [registry.Settings.Hedge] or a service
// config's hedgingPolicy marks, and retries once a unary call that an overloaded provider refused unprocessed.
func NewClient(reg *registry.Client, service string, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	return scheme.NewClient(reg, service, opts)
}
