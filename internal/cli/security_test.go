package cli

import (
	"context"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	_ "github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

// registerHealthyBackend runs "usher register" for a new backend, and waits until watcher lists it.
func registerHealthyBackend(t *testing.T, watcher *registry.Client, flags ...string) (address string) {
	t.Helper()
	srv := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(srv, health.NewServer())
	address = serveGRPC(t, srv)
	startCommand(t, append([]string{"register", "orders", address}, flags...)...)
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout)
	defer cancel()
	w := testutil.Must(watcher.Watch("orders"))
	defer w.Close()
	for view := testutil.Must(w.Next(ctx, nil)); !isRegistered(view, address); {
		view = testutil.Must(w.Next(ctx, view))
	}
	return address
}

// callOrders makes a call through a target that is configured only by the environment.
func callOrders(t *testing.T) error {
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout)
	defer cancel()
	conn := testutil.Must(grpc.NewClient("zk:///orders", grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	_, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	return err
}

func TestOnlyOwnerAndOperatorsCanDrain(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.Start(t)
	team, ops := writeTempFile(t, "shop:hunter2\n"), writeTempFile(t, "\ufeffops:hunter2\r\n")
	operators := writeTempFile(t, expectRun(t, exit.OK, "digest:ops:", "identity", "--zk-auth-file", ops))
	address := registerHealthyBackend(t, connectRegistry(t, zk), "--zk", zk, "--zk-auth-file", team, "--zk-operators-file", operators,
		"--metadata", "zone=a,token=hunter2")

	expectRun(t, exit.Failure, "no credentials", "drain", "orders", address, "--zk", zk)
	expectRun(t, exit.Failure, "any password", "drain", "orders", address, "--zk", zk, "--zk-auth-file", writeTempFile(t, "ops:hunter22"))
	expectRun(t, exit.OK, address, "drain", "orders", address, "--zk", zk, "--zk-auth-file", ops)
	expectRun(t, exit.OK, "orders", "set", "orders", "--reset", "--zk", zk, "--zk-auth-file", team)
	expectRun(t, exit.OK, "token=[redacted],zone=a", "ls", "--zk", zk)
	expectRun(t, exit.OK, "[redacted]", "ls", "orders", "--json", "--zk", zk)
	expectRun(t, exit.OK, "[redacted]", "set", "orders", "--split", "token=hunter2:5", "--json", "--zk", zk, "--zk-auth-file", ops)
	expectRun(t, exit.Usage, "empty", "ls", "--zk", zk, "--zk-auth-file", "")
}

func TestAccessErrorIsNotAnEmptyList(t *testing.T) {
	zk := startRegistry(t, nil)
	open := connectRegistry(t, zk).Zoo()
	testutil.Must(open.Create(t.Context(), "/servers/web/one", []byte(`{"address":"127.0.0.1:1"}`), zoo.Persistent, zoo.WithParents()))
	// A client without the registry's ACL policy creates znodes that only it can read.
	private := testutil.Must(zoo.Connect(zk, zoo.Config{Digest: testutil.Must(zoo.NewDigest("shop", "hunter2")), Logger: slog.New(slog.DiscardHandler)}))
	defer private.Close()
	document := `{"address":"` + serveGRPC(t, grpc.NewServer()) + `"}`
	testutil.Must(private.Create(t.Context(), "/servers/orders/one", []byte(document), zoo.Ephemeral, zoo.WithParents()))

	t.Setenv("USHER_ZK", zk)
	t.Setenv("USHER_ZK_AUTH", "shop:hunter22")
	expectRun(t, exit.Failure, "NoAuth", "ls", "orders", "--json")
	if out := expectRun(t, exit.Failure, "NoAuth", "ls"); strings.Contains(out, "orders") || !strings.Contains(out, "web") {
		t.Errorf("actual %s, expected the readable service alone", out)
	}
	if err := callOrders(t); err == nil || !strings.Contains(err.Error(), "NoAuth") {
		t.Errorf("a call with the wrong password: %v", err)
	}
	expectRun(t, exit.OK, "orders", "ls", "--zk-auth-file", writeTempFile(t, "shop:hunter2"))
	t.Setenv("USHER_ZK_AUTH", "shop:hunter2")
	if err := callOrders(t); err == nil || !strings.Contains(err.Error(), "Unimplemented") {
		t.Errorf("a call with the right password did not reach the backend: %v", err)
	}
}

func TestGatewayConfigReferencesSecretFiles(t *testing.T) {
	config := writeConfig(t, "zk_security:\n  auth_file: zk.auth\n")
	authFile := filepath.Join(filepath.Dir(config), "zk.auth")
	expectRun(t, exit.Failure, authFile, "gateway", "--config", config, "--check")
	t.Setenv("USHER_ZK_AUTH", "shop:hunter2")
	expectRun(t, exit.OK, "is valid", "gateway", "--config", config, "--check")
	expectRun(t, exit.Failure, "no file is named", "gateway", "--check", "--config", writeConfig(t, "zk_security:\n  ca_file:\n"))
	expectRun(t, exit.Failure, "unknown key", "gateway", "--check", "--config", writeConfig(t, "zk_security:\n  auth: shop:hunter2\n"))
}
