package balancer

import (
	"github.com/usherlb/usher/balancer/internal/plugin"
	"github.com/usherlb/usher/stats"
)

// Stats returns, by service name, the instances that this process's connections
// balance over, sorted by address. It covers every way of dialling, and Dubbo
// and Curator targets too.
//
// Connections to one service are summed, and the oldest supplies an instance's state and latency. An instance's
// counters never decrease while it is listed. A service is listed from its first view until its last connection is
// closed or enters gRPC's idle mode.
func Stats() map[string][]stats.Endpoint { return plugin.Stats() }
