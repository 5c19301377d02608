// Package discovery tests usher xds and usher dns with stock clients: grpc-go, grpcio, grpc-js and HAProxy.
package discovery
