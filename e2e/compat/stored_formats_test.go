package compat

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/embedded"
)

// copyVersion1 returns a writable copy of a directory under testdata/v1.
func copyVersion1(t *testing.T, name string) string {
	t.Helper()
	directory := t.TempDir()
	testutil.RequireNoError(t, os.CopyFS(directory, os.DirFS(filepath.Join("testdata/v1", name))))
	return directory
}

// serveOnLoopback runs serve until the test ends, and returns its address.
func serveOnLoopback(t *testing.T, serve func(context.Context, net.Listener) error) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- serve(ctx, listener) }()
	t.Cleanup(func() {
		cancel()
		testutil.RequireNoError(t, <-result)
	})
	return listener.Addr().String()
}

func connectRegistry(t *testing.T, servers string, options ...registry.Option) *registry.Client {
	t.Helper()
	reg, err := registry.Connect(t.Context(), servers, append(options, registry.WithLogger(slog.New(slog.DiscardHandler)))...)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = reg.Close() })
	return reg
}

func assertVersion1View(t *testing.T, view *registry.View) {
	t.Helper()
	var instances []string
	for _, inst := range view.Instances {
		instances = append(instances, fmt.Sprint(inst.Address, " ", inst.Protocol, " ", *inst.Weight, inst.Routes, inst.Metadata))
	}
	testutil.AssertEqual(t, "instances", instances, []string{
		"127.0.0.1:2 http 50 [/orders/] map[version:v1]", "127.0.0.1:3 http 100 [/orders/] map[version:v2]",
	})
	settings := view.Settings
	testutil.AssertEqual(t, "drained", settings.Drained, []string{"127.0.0.1:2"})
	testutil.AssertEqual(t, "weights", settings.Weights, map[string]int{"127.0.0.1:3": 200})
	testutil.AssertEqual(t, "policy", settings.Policy+" "+settings.HashCookie, "hash sid")
	testutil.AssertEqual(t, "split", fmt.Sprint(settings.Split), "[{map[version:v2] 10}]")
	testutil.AssertEqual(t, "problems", len(view.Problems), 0)
}

func TestVersion1EmbeddedDataOpens(t *testing.T) {
	t.Parallel()
	config := embedded.Config{DataDir: copyVersion1(t, "zk"), Logger: slog.New(slog.DiscardHandler)}
	migrated, err := embedded.Open(config)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, migrated.Close())
	server, err := embedded.Open(config)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, server.Close()) })
	reg := connectRegistry(t, serveOnLoopback(t, server.Serve))

	// The stored session has a timeout of one minute, so ctx expires before its ephemeral nodes.
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Second)
	defer cancel()
	watcher, err := reg.Watch("orders")
	testutil.RequireNoError(t, err)
	defer watcher.Close()
	view, err := watcher.Next(ctx, nil)
	testutil.RequireNoError(t, err)
	assertVersion1View(t, view)
	assertVersion1Locks(ctx, t, reg.Zoo())
	assertVersion1Values(ctx, t, reg.Zoo())
	assertVersion1Transaction(ctx, t, reg.Zoo())
}

func assertVersion1Locks(ctx context.Context, t *testing.T, z *zoo.Client) {
	t.Helper()
	_, err := coord.NewMutex(z, "/locks/mutex").TryLock(ctx)
	testutil.AssertEqual(t, "the mutex is held", errors.Is(err, coord.ErrLocked), true)
	_, err = coord.NewRWMutex(z, "/locks/rw").TryLock(ctx)
	testutil.AssertEqual(t, "the read lock excludes a writer", errors.Is(err, coord.ErrLocked), true)
	reader, err := coord.NewRWMutex(z, "/locks/rw").TryRLock(ctx)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, reader.Unlock(ctx))
	leader, err := coord.NewElection(z, "/elections/compactor").Leader(ctx)
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "leader", leader, "first")

	waitCtx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	err = coord.NewBarrier(z, "/barriers/migration").Wait(waitCtx)
	testutil.AssertEqual(t, "the barrier is raised", errors.Is(err, context.DeadlineExceeded), true)
	_, err = coord.NewDoubleBarrier(z, "/barriers/step", 2).Enter(ctx) // The stored member is the other one.
	testutil.RequireNoError(t, err)
}

func assertVersion1Values(ctx context.Context, t *testing.T, z *zoo.Client) {
	t.Helper()
	values, err := coord.NewConfig(z, "/config/shop").Values(ctx)
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "configuration", values, map[string]string{"timeout": "250ms", "retries": "3"})
	members, err := coord.NewGroup[int](z, "/groups/encoders").Members(ctx)
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "members", members, []coord.Member[int]{{ID: "encoder-1", Value: 4}})

	const lastStoredID = 180224
	id, err := coord.NewIDs(z, "/ids/orders", 0).Next(ctx)
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "ids increase", id > lastStoredID, true)

	// Of four items, the first is acknowledged and the second is claimed by the stored session.
	queue := coord.NewQueue[string](z, "/queues/mail", 10)
	for _, expected := range []string{"third", "fourth"} {
		item, err := queue.TryTake(ctx)
		testutil.RequireNoError(t, err)
		testutil.AssertEqual(t, "item", item.Value, expected)
		testutil.RequireNoError(t, item.Ack(ctx))
	}
	_, err = queue.TryTake(ctx)
	testutil.AssertEqual(t, "the queue has no unclaimed item", errors.Is(err, coord.ErrEmpty), true)
}

// outcomeRecorder is a two-phase resource that records the first outcome and ends the participation.
type outcomeRecorder struct {
	once    sync.Once
	outcome string
	cancel  context.CancelFunc
}

func (r *outcomeRecorder) record(outcome string) error {
	r.once.Do(func() { r.outcome = outcome })
	r.cancel()
	return nil
}

func (r *outcomeRecorder) Prepare(context.Context, string, int) error { return r.record("prepare") }
func (r *outcomeRecorder) Commit(_ context.Context, id string) error  { return r.record("commit " + id) }
func (r *outcomeRecorder) Abort(context.Context, string) error        { return r.record("abort") }

func assertVersion1Transaction(ctx context.Context, t *testing.T, z *zoo.Client) {
	t.Helper()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	recorder := &outcomeRecorder{cancel: cancel}
	_ = coord.NewTwoPhase[int](z, "/transactions/orders").Participate(ctx, "stock", recorder) // It ends with ctx.
	testutil.AssertEqual(t, "outcome", recorder.outcome, "commit fzktwcf74ae3ovgssxwyn6r7a7")
}

func TestVersion1SnapshotAndSavedRoutesOpen(t *testing.T) {
	t.Parallel()
	// Both files have a TTL, so the copies get the current time as their timestamp.
	stateDirectory := copyVersion1(t, "state")
	paths, err := filepath.Glob(filepath.Join(stateDirectory, "*.json"))
	testutil.RequireNoError(t, err)
	timestamp := regexp.MustCompile(`2027-01-08T[0-9:.]+Z`)
	for _, path := range paths {
		document, err := os.ReadFile(path)
		testutil.RequireNoError(t, err)
		testutil.RequireNoError(t, os.WriteFile(path, timestamp.ReplaceAll(document, time.Now().AppendFormat(nil, time.RFC3339)), 0o600))
	}

	gw, err := gateway.New(connectRegistry(t, "127.0.0.1:1", registry.WithStateDir(stateDirectory)), gateway.Config{})
	testutil.RequireNoError(t, err)
	serveOnLoopback(t, gw.Serve)
	testutil.WaitUntil(t, "the gateway is ready", gw.Ready)

	var routes []string
	for _, route := range gw.Routes() {
		routes = append(routes, route.Pattern()+" "+route.Service)
	}
	slices.Sort(routes)
	// billing has no instance in the snapshot, so its route comes from the saved routes.
	testutil.AssertEqual(t, "routes", routes, []string{"/orders/ orders", "shop.example/billing/ billing"})
	view, _ := gw.EndpointStatuses("orders")
	assertVersion1View(t, view)
}
