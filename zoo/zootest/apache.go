package zootest

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	debianJar      = "/usr/share/java/zookeeper.jar"
	standaloneMain = "org.apache.zookeeper.server.ZooKeeperServerMain"
	quorumMain     = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
)

const apacheConfig = `tickTime=200
maxSessionTimeout=60000
maxClientCnxns=0
admin.enableServer=false
dataDir=%s
clientPortAddress=%s
clientPort=%s
%s`

// apache is a JVM that runs Apache ZooKeeper.
type apache struct {
	addr   string
	cmd    *exec.Cmd
	output bytes.Buffer // read only once it has exited
	exited chan struct{}
}

// StartApache starts a standalone Apache ZooKeeper, regardless of USHER_TEST_ZK, with
// extraConfig appended to its zoo.cfg. It returns the server's host:port.
func StartApache(t testing.TB, extraConfig string) string {
	t.Helper()
	server := startApache(t, standaloneMain, FreeAddr(t), t.TempDir(), extraConfig)
	t.Cleanup(server.kill)
	server.waitUntilServing(t)
	return server.addr
}

// startApache does not wait for the server. extraConfig is appended to its zoo.cfg.
func startApache(t testing.TB, mainClass, addr, dataDir, extraConfig string) *apache {
	t.Helper()
	Need(t, "java")
	classpath := cmp.Or(os.Getenv("USHER_TEST_ZK_CLASSPATH"), debianJar)
	if classpath == debianJar {
		_, err := os.Stat(debianJar)
		requireDependency(t, "Apache ZooKeeper", err)
	}
	host, port, _ := net.SplitHostPort(addr)
	config := filepath.Join(dataDir, "zoo.cfg")
	writeFile(t, config, fmt.Sprintf(apacheConfig, filepath.ToSlash(dataDir), host, port, extraConfig))
	a := &apache{addr: addr, exited: make(chan struct{})}
	a.cmd = exec.Command("java", "-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dznode.container.checkIntervalMs=500", "-Dzookeeper.preAllocSize=1024", "-Dzookeeper.jmx.log4j.disable=true",
		"-cp", classpath, mainClass, config)
	a.cmd.Stdout, a.cmd.Stderr = &a.output, &a.output
	if err := a.cmd.Start(); err != nil {
		t.Fatalf("zootest: %v", err)
	}
	go func() {
		defer close(a.exited)
		_ = a.cmd.Wait() // The process is killed; waitUntilServing reports an early exit.
	}()
	return a
}

func (a *apache) kill() {
	_ = a.cmd.Process.Kill() // fails only if it has exited
	<-a.exited
}

func (a *apache) waitUntilServing(t testing.TB) {
	t.Helper()
	timeout := time.After(serverTimeout)
	for a.queryMode() == "" {
		select {
		case <-a.exited:
			t.Fatalf("zootest: ZooKeeper exited (%v):\n%s", a.cmd.ProcessState, &a.output)
		case <-timeout:
			a.kill()
			t.Fatalf("zootest: ZooKeeper did not serve within %v:\n%s", serverTimeout, &a.output)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// queryMode returns "standalone", "leader" or "follower", or "" if the server is not serving. Its timeout is
// short, because a starting ZooKeeper may accept a connection and never respond.
func (a *apache) queryMode() string {
	nc, err := dialWithDeadline(a.addr, time.Second)
	if err != nil {
		return ""
	}
	defer nc.Close()
	if _, err := io.WriteString(nc, "srvr"); err != nil {
		return ""
	}
	response, _ := io.ReadAll(nc) // A partial response is sufficient.
	_, rest, _ := strings.Cut(string(response), "Mode:")
	mode, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(mode)
}

func writeFile(t testing.TB, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatalf("zootest: %v", err)
	}
}
