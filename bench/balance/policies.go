//go:build linux

package main

import (
	"slices"

	"google.golang.org/grpc"
	_ "google.golang.org/grpc/balancer/leastrequest"
	_ "google.golang.org/grpc/balancer/weightedroundrobin"
	"google.golang.org/grpc/orca"

	"github.com/usherlb/usher/registry/provider"
)

// policy is a load-balancing policy under test.
type policy struct {
	name, title string
	kinds       []scenarioKind
	// groups are the scenario groups in which a variant runs unless -policies names it. Other policies have none.
	groups []string

	// usesUsher is true if the servers register in ZooKeeper, and Usher balances.
	usesUsher       bool
	providerOptions []provider.Option
	// config is a gRPC peer's entry in loadBalancingConfig.
	config string
	// newServerOption, if not nil, returns an option for one server.
	newServerOption func() grpc.ServerOption
	// hedged is true if every call may be hedged: by Usher, or else by failsafe-go.
	hedged bool
	// sidecar is true if the servers are plain ones behind `usher run`.
	sidecar bool
	// xds is true if the clients are stock grpc-go, configured by `usher xds`.
	xds bool
}

const (
	usher      = "usher"
	roundRobin = "round_robin"

	leastRequestConfig = `{"least_request_experimental":{"choiceCount":10}}`
	kratosConfig       = `{"` + kratosName + `":{}}`
	// The update period is the shortest allowed. The default penalty of 1 lets a server that fails fast keep its share.
	orcaConfig = `{"weighted_round_robin":{"blackoutPeriod":"0s","weightUpdatePeriod":"0.1s","errorUtilizationPenalty":100}}`
)

var directOnly = []scenarioKind{direct}

var policies = []policy{
	{name: usher, title: "Usher", kinds: []scenarioKind{direct, proxied, noOp}, usesUsher: true},
	{name: roundRobin, title: "grpc-go round_robin", kinds: []scenarioKind{direct, noOp}, config: `{"round_robin":{}}`},
	{name: "least_request", title: "grpc-go least_request", kinds: directOnly, config: leastRequestConfig},
	{name: "orca", title: "grpc-go ORCA WRR", kinds: directOnly, config: orcaConfig, newServerOption: newORCAOption},
	{name: "kratos", title: "Kratos p2c", kinds: directOnly, config: kratosConfig},
	{name: "haproxy", title: "HAProxy leastconn", kinds: []scenarioKind{proxied}},

	{
		name: "usher-hedged", title: "Usher with hedging on", kinds: directOnly, groups: []string{hedgingGroup, overloadGroup},
		usesUsher: true, hedged: true,
	},
	{
		name: "least_request-hedged", title: "least_request, hedged by failsafe-go", kinds: directOnly, groups: []string{hedgingGroup},
		config: leastRequestConfig, hedged: true,
	},
	{
		name: "kratos-hedged", title: "Kratos, hedged by failsafe-go", kinds: directOnly, groups: []string{hedgingGroup},
		config: kratosConfig, hedged: true,
	},

	{
		name: "usher-adaptive", title: "Usher with its adaptive limit", kinds: directOnly, groups: []string{overloadGroup},
		usesUsher: true, providerOptions: []provider.Option{provider.WithAdaptiveConcurrencyLimit()},
	},
	{
		name: "usher-failsafe", title: "Usher with failsafe-go's adaptive limiter", kinds: directOnly, groups: []string{overloadGroup},
		usesUsher: true, newServerOption: newFailsafeLimiter,
	},
	{
		name: "least_request-failsafe", title: "least_request with failsafe-go's adaptive limiter", kinds: directOnly, groups: []string{overloadGroup},
		config: leastRequestConfig, newServerOption: newFailsafeLimiter,
	},

	{
		name: "usher-run", title: "Usher, to plain servers behind usher run", kinds: directOnly, groups: []string{languagesGroup},
		usesUsher: true, sidecar: true,
	},
	{
		name: "usher-xds", title: "Stock grpc-go through usher xds", kinds: directOnly, groups: []string{languagesGroup},
		usesUsher: true, xds: true,
	},
}

func newORCAOption() grpc.ServerOption { return orca.CallMetricsServerOption(nil) }

func (p policy) isStockPeer() bool  { return !p.usesUsher && p.groups == nil }
func (p policy) isRoundRobin() bool { return p.name == roundRobin }

// needsCommand reports whether p runs the usher command in s.
func (p policy) needsCommand(s scenario) bool {
	return p.sidecar || p.xds || p.usesUsher && s.kind == proxied
}

// isDefaultFor reports whether p runs in s when -policies is not given.
func (p policy) isDefaultFor(s scenario) bool {
	return p.groups == nil || slices.Contains(p.groups, s.group)
}

func (p policy) buildServerOptions() []grpc.ServerOption {
	if p.newServerOption == nil {
		return nil
	}
	return []grpc.ServerOption{p.newServerOption()}
}
