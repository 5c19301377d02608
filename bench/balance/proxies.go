//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/usherlb/usher/bench/internal/harness"
	"github.com/usherlb/usher/bench/internal/proc"
)

const proxyCount = 8

const haproxyConfig = `global
    nbthread 1
    maxconn 2000
defaults
    mode http
    timeout connect 10s
    timeout client 1m
    timeout server 1m
listen fleet
    bind %s proto h2
    balance leastconn
    http-reuse always
`

// preparePrograms builds or finds the executables that the selected policies need in scenarios.
func (b *bench) preparePrograms(ctx context.Context, scenarios []scenario) error {
	var needsCommand, needsHAProxy, needsHogs bool
	for _, s := range scenarios {
		for _, p := range b.listPolicies(s) {
			needsCommand = needsCommand || p.needsCommand(s)
			needsHAProxy = needsHAProxy || s.kind == proxied && !p.usesUsher
			needsHogs = needsHogs || s.hog
		}
	}
	var err error
	if needsCommand || needsHAProxy || needsHogs {
		err = proc.RequireProgram("taskset", "apt-get install util-linux")
	}
	if err == nil && needsHAProxy {
		err = proc.RequireProgram("haproxy", "apt-get install haproxy")
	}
	if err == nil && needsCommand {
		_, err = harness.RunGoInRoot(ctx, "build", "-o", filepath.Join(b.dir, usher), "./cmd/usher")
	}
	return err
}

// startProxies starts the policy's proxies, with one thread each, and spreads the clients over them.
func (s *deployment) startProxies(ctx context.Context) error {
	cores, err := proc.GetAllowedCores()
	if err != nil {
		return err
	}
	addresses, err := proc.FindFreeAddresses(proxyCount)
	if err != nil {
		return err
	}
	for _, address := range addresses {
		dir, err := os.MkdirTemp(s.dir, "proxy")
		if err != nil {
			return err
		}
		args := []string{filepath.Join(s.dir, usher), "gateway", "--zk", s.zooKeeper, "--listen", address, "--admin", "127.0.0.1:0", "--state-dir", dir}
		if !s.policy.usesUsher {
			file := filepath.Join(dir, "haproxy.cfg")
			if err := os.WriteFile(file, s.renderHAProxyConfig(address), 0o600); err != nil {
				return err
			}
			args = []string{"haproxy", "-db", "-f", file}
		}
		p, err := proc.Start(proc.Command{Args: args, Env: []string{"GOMAXPROCS=1"}, Cores: cores, Log: filepath.Join(dir, "log")})
		if err != nil {
			return err
		}
		s.processes = append(s.processes, p)
		s.onClose(clientLayer, p.Kill)
	}
	for i, p := range s.processes {
		if err := p.WaitForListener(ctx, addresses[i]); err != nil {
			return err
		}
	}
	for client := range s.clientCount {
		if err := s.dial(&s.conns, addresses[client%proxyCount]); err != nil {
			return err
		}
	}
	return nil
}

func (s *deployment) renderHAProxyConfig(address string) []byte {
	config := fmt.Appendf(nil, haproxyConfig, address)
	for i, lis := range s.listeners {
		config = fmt.Appendf(config, "    server s%d %s proto h2\n", i, lis.Addr())
	}
	return config
}
