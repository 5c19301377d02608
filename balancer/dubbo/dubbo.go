// Package dubbo lets gRPC call the Triple providers of a Dubbo deployment. It
// balances as package balancer does, and its targets have the same forms:
//
//	dubbo.NewClient(reg, "com.example.Greeter?group=blue&version=1.0.0", creds)
//	grpc.NewClient("dubbo:///com.example.Greeter?group=blue&version=1.0.0", creds)
//	grpc.NewClient("dubbo://zk1:2181,zk2:2181/com.example.Greeter", creds)
//
// The query may have:
//
//	group, version  a value, a comma-separated list or "*"; if omitted, only providers without one match
//	root            the registry's root, if it is not /dubbo and /services
//	application     the consumer's name, under which it is listed and by which rules select it
//	consumer.KEY    a parameter of the consumer, such as consumer.region, for the rules that test it
//	dubbo.tag       the tag of calls that have no "dubbo.tag" in their metadata
//
// Any other key is metadata that providers must have.
//
// Each call carries the group, version and token of the provider that gets it.
// A call fails if its own metadata gives one of those headers another value.
package dubbo

import (
	"io"
	"strings"

	"google.golang.org/grpc"

	"github.com/usherlb/usher/balancer/internal/plugin"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo"
)

var scheme = plugin.Scheme{Name: "dubbo", Select: selectProviders}

func init() { scheme.Register() }

// NewClient returns a connection that balances calls over the providers of an
// interface, which may be followed by a query as in a target. It does not wait
// for ZooKeeper; calls do. Closing the connection leaves reg open.
func NewClient(reg *registry.Client, iface string, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	return scheme.NewClient(reg, iface, opts)
}

func selectProviders(query plugin.Query) plugin.Selection {
	consumer := dubbo.Layout{
		Root: query.Take("root"), Application: query.Take("application"),
		Group: query.Take("group"), Version: query.Take("version"),
	}
	parameters := map[string]string{}
	for key := range query {
		if name, ok := strings.CutPrefix(key, "consumer."); ok {
			parameters[name] = query.Take(key)
		}
	}
	consumer = consumer.WithParameters(parameters)
	return plugin.Selection{
		Watch:  []registry.WatchOption{registry.From(consumer)},
		Accept: dubbo.Match(consumer.Group, consumer.Version),
		Tag:    query.Take("dubbo.tag"),
		Announce: func(reg *registry.Client, iface string) (io.Closer, error) {
			return dubbo.RegisterConsumer(reg, consumer, iface)
		},
	}
}
