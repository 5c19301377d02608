package plugin

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/usherlb/usher/registry"
)

func TestUnmarkedCallDoesNotAllocate(t *testing.T) {
	i := &interceptor{policies: hedgingPolicies{"/shop.Orders/List": new(hedgingPolicy)}}
	i.setView(&registry.View{Settings: registry.Settings{Hedge: []string{"/shop.Orders/Get"}}})
	invoker := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { return nil }
	ctx, message, options := t.Context(), new(emptypb.Empty), []grpc.CallOption{grpc.StaticMethod()}
	allocationCount := testing.AllocsPerRun(100, func() {
		_ = i.intercept(ctx, "/shop.Orders/Create", message, message, nil, invoker, options...)
	})
	if allocationCount != 0 {
		t.Errorf("%v allocations; expected 0", allocationCount)
	}
}

func TestRepliesOfOtherCodecs(t *testing.T) {
	type document struct{ Name string }
	for _, reply := range []any{nil, document{}, (*document)(nil), (*emptypb.Empty)(nil), &document{Name: "preset"}} {
		if _, ok := newReplyFactory(reply); ok {
			t.Errorf("reply %#v was accepted for hedging", reply)
		}
	}
	reply := new(document)
	factory, ok := newReplyFactory(reply)
	if !ok {
		t.Fatal("a pointer to a zero value was rejected")
	}
	outputs := callOutputs{reply: factory.create()}
	outputs.reply.(*document).Name = "winner"
	outputs.copyTo(reply, nil)
	if reply.Name != "winner" {
		t.Errorf("reply %+v; expected the winner's", reply)
	}
}
