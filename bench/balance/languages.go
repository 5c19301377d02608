//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/grpc/xds"

	"github.com/usherlb/usher/bench/internal/proc"
)

// startCommand starts the usher command with args, the run's ZooKeeper and a free address in --listen.
// It returns that address once it accepts connections. Like the proxies, the process has one thread, and counts in the run's CPU.
func (s *deployment) startCommand(ctx context.Context, layer int, args ...string) (string, error) {
	cores, err := proc.GetAllowedCores()
	if err != nil {
		return "", err
	}
	addresses, err := proc.FindFreeAddresses(1)
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(s.dir, args[0])
	if err != nil {
		return "", err
	}
	args = append([]string{filepath.Join(s.dir, usher)}, args...)
	p, err := proc.Start(proc.Command{
		Args:  append(args, "--zk", s.zooKeeper, "--listen", addresses[0]),
		Env:   []string{"GOMAXPROCS=1"},
		Cores: cores, Log: filepath.Join(dir, "log"),
	})
	if err != nil {
		return "", err
	}
	s.processes = append(s.processes, p)
	s.onClose(layer, p.Kill)
	return addresses[0], p.WaitForListener(ctx, addresses[0])
}

// startSidecar puts `usher run` before the plain server on lis.
func (s *deployment) startSidecar(ctx context.Context, lis *listener) error {
	var err error
	lis.sidecarAddress, err = s.startCommand(ctx, serverLayer, "run", service, "--upstream", lis.Addr().String())
	return err
}

// startXDS starts `usher xds`, and stores the bootstrap configuration that it prints.
func (s *deployment) startXDS(ctx context.Context) error {
	address, err := s.startCommand(ctx, sessionLayer, "xds")
	if err != nil {
		return err
	}
	s.xdsBootstrap, err = exec.CommandContext(ctx, filepath.Join(s.dir, usher), "xds", "--listen", address, "--print-bootstrap").Output()
	if err != nil {
		return fmt.Errorf("usher xds --print-bootstrap: %w", err)
	}
	return nil
}

// addXDSClient adds a stock grpc-go client. Its resolver has an xDS stream of its own, as that of a separate process would.
func (s *deployment) addXDSClient() error {
	resolver, err := xds.NewXDSResolverWithConfigForTesting(s.xdsBootstrap)
	if err != nil {
		return err
	}
	return s.dial(&s.conns, "xds:///"+service, grpc.WithResolvers(resolver))
}
