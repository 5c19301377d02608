package provider

import (
	"runtime"
	"weak"

	"google.golang.org/grpc"

	"github.com/usherlb/usher/internal/advertise"
	"github.com/usherlb/usher/registry"
)

func newInstanceID(reg *registry.Client, service string) string {
	return advertise.NewInstanceID(reg.Zoo().Ensemble(), service)
}

// serverIDs holds the id in each gRPC server's probe replies. Every provider that shares a server must register
// that id. registerMu guards it.
var serverIDs = map[weak.Pointer[grpc.Server]]string{}

// storeServerID records the id of srv until srv is garbage collected. The caller holds registerMu.
func storeServerID(srv *grpc.Server, id string) {
	key := weak.Make(srv)
	serverIDs[key] = id
	runtime.AddCleanup(srv, deleteServerID, key)
}

func deleteServerID(key weak.Pointer[grpc.Server]) {
	registerMu.Lock()
	defer registerMu.Unlock()
	delete(serverIDs, key)
}
