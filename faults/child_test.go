//go:build unix

package faults

import (
	"bufio"
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"

	"github.com/usherlb/usher/examples/greeter"
	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
)

const (
	childConfigVariable = "USHER_FAULTS_ROLE"
	serviceName         = "greeter"
	// callDuration is long enough for clients to probe before they send a call.
	callDuration = 10 * time.Millisecond
)

// childConfig configures a child process.
type childConfig struct {
	Gateway             bool // false for a server
	ZK                  string
	Session             time.Duration
	Listen              string
	Advertise, StateDir string
	Service             string // the service that a server registers; empty means serviceName
}

// Commands, each of which is a line on a child's standard input.
const (
	commandStatus        = "status"
	commandResourceUsage = "resource-usage" // also reports ResourceUsage, which costs a garbage collection
	commandBlockCalls    = "block-calls"    // later calls block until they are cancelled
	commandStallLog      = "stall-log"
	commandResumeLog     = "resume-log"
)

// childEvent is a line on a child's standard output.
type childEvent struct {
	ExecutedCall int          `json:",omitempty"` // the ID of a call that has reached the handler
	Status       *childStatus `json:",omitempty"` // the response to any command
}

type childStatus struct {
	Session          int64
	BlockedCallCount int64
	Ready            bool
	Gateway          gateway.Stats
	ResourceUsage    resourceUsage
}

// resourceUsage holds the counters that a leak increases.
type resourceUsage struct{ Goroutines, Descriptors, HeapKiB int }

func readResourceUsage() resourceUsage {
	runtime.GC()
	runtime.GC() // empties sync.Pools
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	descriptors, err := os.ReadDir("/dev/fd")
	if err != nil {
		panic(err)
	}
	return resourceUsage{runtime.NumGoroutine(), len(descriptors), int(memory.HeapAlloc >> 10)}
}

// child is the state of a server or gateway process.
type child struct {
	greeter.UnimplementedGreeterServer
	reg              *registry.Client
	gateway          *gateway.Gateway // nil in a server
	blocksCalls      atomic.Bool
	blockedCallCount atomic.Int64
	outputMu         sync.Mutex
	logMu            sync.RWMutex
	replyPrefix      string // set in a server of another service
}

// runChild serves until SIGTERM. encoded is a childConfig in JSON.
func runChild(encoded string) error {
	var r childConfig
	if err := json.Unmarshal([]byte(encoded), &r); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	lis, err := net.Listen("tcp", r.Listen)
	if err != nil {
		return err
	}
	c := new(child)
	c.reg, err = registry.Connect(ctx, r.ZK, registry.WithSessionTimeout(r.Session), registry.WithStateDir(r.StateDir),
		registry.WithLogger(slog.New(slog.NewTextHandler(stallingWriter{os.Stderr, &c.logMu}, nil))))
	if err != nil {
		return err
	}
	defer c.reg.Close()

	if r.Gateway {
		c.gateway, err = gateway.New(c.reg, gateway.Config{})
		if err != nil {
			return err
		}
		go c.runCommandLoop()
		return c.gateway.Serve(ctx, lis)
	}
	inst, options := registry.Instance{Service: serviceName, Address: r.Advertise}, []provider.Option{provider.ExposeRoutes()}
	if r.Service != "" {
		inst.Service, options, c.replyPrefix = r.Service, nil, r.Service
	}
	p := provider.New(c.reg, inst, options...)
	srv := grpc.NewServer(p.ServerOptions()...)
	greeter.RegisterGreeterServer(srv, c)
	go c.runCommandLoop()
	return p.ServeGRPC(ctx, srv, lis)
}

// runCommandLoop executes commands, and exits the process when the parent closes standard input.
func (c *child) runCommandLoop() {
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		zoo, _ := c.reg.Zoo().Status()
		s := childStatus{Session: zoo.Session, BlockedCallCount: c.blockedCallCount.Load()}
		if c.gateway != nil {
			s.Ready, s.Gateway = c.gateway.Ready(), c.gateway.Stats()
		}
		switch commands.Text() {
		case commandResourceUsage:
			s.ResourceUsage = readResourceUsage()
		case commandBlockCalls:
			c.blocksCalls.Store(true)
		case commandStallLog:
			c.logMu.Lock()
		case commandResumeLog:
			c.logMu.Unlock()
		}
		c.writeEvent(childEvent{Status: &s})
	}
	os.Exit(1)
}

func (c *child) writeEvent(e childEvent) {
	c.outputMu.Lock()
	defer c.outputMu.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(e); err != nil {
		panic(err)
	}
}

// SayHello reports the call first, so that it is counted even if the process is killed.
func (c *child) SayHello(ctx context.Context, req *greeter.SayHelloRequest) (*greeter.SayHelloResponse, error) {
	id, err := strconv.Atoi(req.GetName())
	if err != nil {
		return nil, err
	}
	c.writeEvent(childEvent{ExecutedCall: id})
	if c.blocksCalls.Load() {
		c.blockedCallCount.Add(1)
		<-ctx.Done()
	}
	time.Sleep(callDuration)
	return &greeter.SayHelloResponse{Greeting: c.replyPrefix + req.GetName()}, nil
}
