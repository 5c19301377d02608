package pool_test

import (
	"fmt"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/registry"
)

type connection struct{}

func (connection) Open(string, pool.StreamHandler) pool.Stream { return nil }
func (connection) Close()                                      {}

func Example() {
	p := pool.New(pool.Config{
		Service: "orders",
		NewSubchannel: func(ep *pool.Endpoint) pool.Subchannel {
			ep.SetReady() // a real transport does this once it has connected
			return connection{}
		},
	})
	defer p.Close()
	group := p.NewGroup(func(inst *registry.Instance) bool { return inst.Protocol == registry.ProtocolGRPC })
	p.Update(&registry.View{Instances: []registry.Instance{{Address: "orders-1:50051", Protocol: registry.ProtocolGRPC}}})

	pickResult, err := group.Pick(pool.PickInfo{})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println("calling", pickResult.Endpoint.Address())
	pickResult.Done(pool.DoneInfo{Outcome: pool.Succeeded})
	// Output: calling orders-1:50051
}
