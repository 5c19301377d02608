//go:build linux

package jvm

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/usherlb/usher/bench/internal/proc"
	"github.com/usherlb/usher/internal/java"
)

const zooKeeperConfig = `tickTime=2000
maxClientCnxns=0
admin.enableServer=false
4lw.commands.whitelist=mntr
dataDir=%s
clientPortAddress=%s
clientPort=%s
`

// ZooKeeper is a standalone Apache ZooKeeper.
type ZooKeeper struct {
	*proc.Process
	Address, Version string
}

// StartZooKeeper starts a server on loopback that keeps its files in dir, and waits until it responds.
func StartZooKeeper(ctx context.Context, dir string, cores proc.Cores) (*ZooKeeper, error) {
	classPath, err := java.ZooKeeper()
	if err != nil {
		return nil, err
	}
	addresses, err := proc.FindFreeAddresses(1)
	if err != nil {
		return nil, err
	}
	z := &ZooKeeper{Address: addresses[0]}
	host, port, _ := net.SplitHostPort(z.Address)
	config := filepath.Join(dir, "zoo.cfg")
	if err := os.WriteFile(config, fmt.Appendf(nil, zooKeeperConfig, filepath.Join(dir, "zk"), host, port), 0o600); err != nil {
		return nil, err
	}
	z.Process, err = proc.Start(proc.Command{
		Args:  []string{"java", "-Xms512m", "-Xmx512m", "-cp", string(classPath), "org.apache.zookeeper.server.ZooKeeperServerMain", config},
		Cores: cores, Log: filepath.Join(dir, "zk.log"),
	})
	if err != nil {
		return nil, err
	}
	err = z.WaitUntil(ctx, func() error {
		metrics, err := z.ReadMetrics()
		z.Version, _, _ = strings.Cut(metrics["zk_version"], "-")
		return err
	})
	if err != nil {
		z.Kill()
		return nil, fmt.Errorf("ZooKeeper: %w", err)
	}
	return z, nil
}

// ReadMetrics returns the server's metrics by name.
func (z *ZooKeeper) ReadMetrics() (map[string]string, error) {
	conn, err := net.Dial("tcp", z.Address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second)) // Fails only once closed.
	if _, err := io.WriteString(conn, "mntr"); err != nil {
		return nil, err
	}
	text, err := io.ReadAll(conn)
	if err != nil {
		return nil, err
	}
	metrics := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "\t")
		metrics[name] = value
	}
	if metrics["zk_version"] == "" {
		return nil, fmt.Errorf("mntr returned no zk_version: %.100q", text)
	}
	return metrics, nil
}
