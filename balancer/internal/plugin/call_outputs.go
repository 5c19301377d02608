package plugin

import (
	"reflect"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// replyFactory creates a reply for a hedge without reading the caller's, to which the first attempt may be writing.
// One field is set.
type replyFactory struct {
	messageType protoreflect.MessageType
	valueType   reflect.Type
}

// newReplyFactory accepts a protobuf message, or a pointer to a zero value. Any other reply may hold state that its
// codec needs, so ok is false.
func newReplyFactory(reply any) (factory replyFactory, ok bool) {
	if message, ok := reply.(proto.Message); ok {
		reflection := message.ProtoReflect()
		return replyFactory{messageType: reflection.Type()}, reflection.IsValid()
	}
	pointer := reflect.ValueOf(reply)
	if pointer.Kind() != reflect.Pointer || pointer.IsNil() {
		return replyFactory{}, false
	}
	return replyFactory{valueType: pointer.Type().Elem()}, pointer.Elem().IsZero()
}

func (f replyFactory) create() any {
	if f.messageType != nil {
		return f.messageType.New().Interface()
	}
	return reflect.New(f.valueType).Interface()
}

// callOutputs holds all that gRPC writes for one attempt.
type callOutputs struct {
	reply           any
	header, trailer metadata.MD
	peer            peer.Peer
}

// redirect returns a copy of options that writes to o.
func (o *callOutputs) redirect(options []grpc.CallOption) []grpc.CallOption {
	options = slices.Clone(options)
	for i, option := range options {
		switch option.(type) {
		case grpc.HeaderCallOption:
			options[i] = grpc.Header(&o.header)
		case grpc.TrailerCallOption:
			options[i] = grpc.Trailer(&o.trailer)
		case grpc.PeerCallOption:
			options[i] = grpc.Peer(&o.peer)
		}
	}
	return options
}

// copyTo replaces the contents of reply, and the values that options point to.
func (o *callOutputs) copyTo(reply any, options []grpc.CallOption) {
	if message, ok := reply.(proto.Message); ok {
		proto.Reset(message)
		proto.Merge(message, o.reply.(proto.Message))
	} else {
		reflect.ValueOf(reply).Elem().Set(reflect.ValueOf(o.reply).Elem())
	}
	for _, option := range options {
		switch option := option.(type) {
		case grpc.HeaderCallOption:
			*option.HeaderAddr = o.header.Copy()
		case grpc.TrailerCallOption:
			*option.TrailerAddr = o.trailer.Copy()
		case grpc.PeerCallOption:
			*option.PeerAddr = o.peer
		}
	}
}
