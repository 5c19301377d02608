// Package plugin implements the gRPC resolver and balancer that all target schemes share.
package plugin

import (
	"fmt"
	"io"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/grpc"
	grpcbalancer "google.golang.org/grpc/balancer"
	"google.golang.org/grpc/resolver"

	"github.com/usherlb/usher/registry"
)

// Name is the policy's name in a service config.
const Name = "usher"

func init() { grpcbalancer.Register(balancerBuilder{}) }

// Scheme is one kind of target.
type Scheme struct {
	Name string
	// Select, if set, removes the scheme-specific keys from a target's query. The remaining keys are metadata that
	// instances must have.
	Select func(query Query) Selection
}

// Selection specifies where a target's instances are registered, and which of them match. Every field is optional.
type Selection struct {
	Watch  []registry.WatchOption
	Accept func(*registry.Instance) bool
	// Tag is the default for calls without a tag.
	Tag string
	// Announce registers the connection as a consumer, until the result is closed.
	Announce func(reg *registry.Client, service string) (io.Closer, error)
}

// Register makes grpc.NewClient resolve the scheme. Call it only from init.
func (s Scheme) Register() {
	resolver.Register(resolverBuilder{scheme: s, lastViews: newViewCache()})
	rejectInvalidTargets(s.Name)
}

// NewClient returns a connection to a service, which may be followed by a query, through reg.
func (s Scheme) NewClient(reg *registry.Client, service string, opts []grpc.DialOption) (*grpc.ClientConn, error) {
	// gRPC resolves on first use, so validate the name and query here to fail early.
	service, query, _ := strings.Cut(service, "?")
	selection, _, err := s.parseSelection(query)
	if err != nil {
		return nil, fmt.Errorf("balancer: service %q: %w", service, err)
	}
	watcher, err := reg.Watch(service, selection.Watch...)
	if err != nil {
		return nil, fmt.Errorf("balancer: %w", err)
	}
	watcher.Close()

	target := url.URL{Scheme: s.Name, Path: "/" + service, RawQuery: query}
	builder := resolverBuilder{scheme: s, reg: reg, lastViews: newViewCache(), interceptor: new(interceptor)}
	// The default config keeps grpc.WithDisableServiceConfig from sending all calls to one instance.
	defaults := []grpc.DialOption{grpc.WithResolvers(builder), grpc.WithNoProxy(), grpc.WithDefaultServiceConfig(policyOnlyConfig)}
	innermost := []grpc.DialOption{grpc.WithChainUnaryInterceptor(builder.interceptor.intercept)}
	conn, err := grpc.NewClient(target.String(), slices.Concat(defaults, opts, innermost)...)
	if err != nil {
		return nil, err
	}
	builder.interceptor.policies, err = parseHedgingPolicies(findDefaultConfigJSON(reflect.ValueOf(conn)))
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("balancer: the service config has an invalid hedgingPolicy: %w", err)
	}
	return conn, nil
}

func (s Scheme) parseSelection(rawQuery string) (selection Selection, labels Query, err error) {
	labels, err = parseQuery(rawQuery)
	if err == nil && s.Select != nil {
		selection = s.Select(labels)
	}
	return selection, labels, err
}
