//go:build linux

package main

import (
	"github.com/go-kratos/kratos/v2/selector"
	"github.com/go-kratos/kratos/v2/selector/p2c"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/base"
)

const kratosName = "kratos_p2c"

func init() {
	balancer.Register(base.NewBalancerBuilder(kratosName, kratosBuilder{}, base.Config{}))
}

// kratosBuilder adapts Kratos's selector to a gRPC picker. As in Kratos's own
// transport, each set of ready connections gets a new selector.
type kratosBuilder struct{}

func (kratosBuilder) Build(info base.PickerBuildInfo) balancer.Picker {
	if len(info.ReadySCs) == 0 {
		return base.NewErrPicker(balancer.ErrNoSubConnAvailable)
	}
	var nodes []selector.Node
	for conn, connInfo := range info.ReadySCs {
		nodes = append(nodes, kratosNode{selector.NewNode("grpc", connInfo.Address.Addr, nil), conn})
	}
	picker := kratosPicker{p2c.New()}
	picker.Apply(nodes)
	return picker
}

type kratosNode struct {
	selector.Node
	conn balancer.SubConn
}

type kratosPicker struct{ selector.Selector }

func (p kratosPicker) Pick(info balancer.PickInfo) (balancer.PickResult, error) {
	node, done, err := p.Select(info.Ctx)
	if err != nil {
		return balancer.PickResult{}, err
	}
	return balancer.PickResult{
		SubConn: node.(kratosNode).conn,
		Done:    func(d balancer.DoneInfo) { done(info.Ctx, selector.DoneInfo{Err: d.Err}) },
	}, nil
}
