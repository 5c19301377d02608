// Package greeter is the gRPC service of the example server and client.
// Regenerating it takes buf, protoc-gen-go and protoc-gen-go-grpc.
package greeter

//go:generate buf generate
