// Package snippets declares the identifiers that Go fragments in the docs may use without declaring them.
package snippets

import (
	"context"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/examples/greeter"
	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
	"github.com/usherlb/usher/zoo"
)

type (
	Job      struct{}
	Order    struct{}
	Settings struct{ Timeout time.Duration }
	Worker   struct{ Slots int }
)

var (
	ctx context.Context
	err error
	lis net.Listener
	mux *http.ServeMux
	t   *testing.T

	c, z     *zoo.Client
	reg      *registry.Client
	p        *provider.Provider
	gw       *gateway.Gateway
	gatherer *prometheus.Registry

	creds       grpc.DialOption
	auth, limit grpc.UnaryServerInterceptor
	service     greeter.GreeterServer

	data     []byte
	hostname string
	job      Job
	order    Order
	resource coord.Resource[Order]

	bill, compact func(context.Context, int64) error
	compute       func()
	rebalance     func([]string)
	send          func(Job) error
)
