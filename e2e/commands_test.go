//go:build unix

package e2e

import (
	"context"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestDemo(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	cmd := newCommand(t.Context(), t, "usher", "demo", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--pace", "1h")
	stateDir := t.TempDir()
	cmd.Env = append(cmd.Env, "USHER_STATE_DIR="+stateDir)
	demo := startCommand(t, cmd)

	gw := gatewayProcess{process: demo, address: demo.waitForOutput(`Gateway +(\S+)\s`), admin: demo.waitForOutput(`Dashboard +http://(\S+)/`)}
	gw.waitForStatus("/readyz", http.StatusOK)
	demo.waitForOutput(`[1-9]\d* calls/s in all; 0 failed`)
	backends := listAddresses(t, demo.waitForOutput(`usher ls --watch --zk (\S+)\s`))
	if len(backends) < 3 {
		t.Errorf("the demo lists %v, expected a few backends", backends)
	}
	for _, address := range backends {
		demo.waitForOutput(address + `.* \d+%`)
	}
	runClient(t, 20, "-gateway", gw.address)
	for line := range strings.Lines(demo.waitForOutput(`(?s)try:\n\n(.*?)\n\n`)) {
		line = strings.TrimSpace(line)
		switch {
		case strings.Contains(line, " top "), strings.Contains(line, "--watch"):
			startProgram(t, "/bin/sh", "-c", "exec "+line).waitForOutput(backends[0])
		case strings.Contains(line, "--follow"):
			startProgram(t, "/bin/sh", "-c", "exec "+line).waitForOutput(`\d\d:\d\d:\d\d `)
		case strings.Contains(line, " status "): // On a loaded machine it may correctly report a slow backend, and exit non-zero.
			startProgram(t, "/bin/sh", "-c", "exec "+line).waitForOutput(`(?s)ready, view live.*problems? found`)
		default:
			runProgram(t, "/bin/sh", "-c", line)
		}
	}

	demo.sendSignal(syscall.SIGINT)
	demo.waitForCleanExit()
	if out := demo.getOutput(); strings.Contains(out, "level=") || strings.Contains(out, "\x1b") {
		t.Error("the demo wrote a log record, or wrote terminal escape codes to a pipe")
	}
	if entries, err := os.ReadDir(stateDir); err != nil || len(entries) > 0 {
		t.Errorf("the state directory contains %v (%v), expected it to be empty", entries, err)
	}
}

func TestZKPersistsDataByDefault(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout)
	defer cancel()
	home := t.TempDir()
	startZK := func() (*process, *zoo.Client) {
		cmd := newCommand(t.Context(), t, "usher", "zk", "--listen", "127.0.0.1:0")
		cmd.Env = append(cmd.Env, "HOME="+home)
		zk := startCommand(t, cmd)
		return zk, connectRegistry(t, zk.waitForOutput(`listen=(\S+) `)).Zoo()
	}

	zk, client := startZK()
	if _, err := client.Create(ctx, "/kept", []byte("value"), zoo.Persistent); err != nil {
		t.Fatal(err)
	}
	client.Close()
	zk.kill()

	zk, client = startZK()
	if data, _, err := client.Get(ctx, "/kept"); err != nil || string(data) != "value" {
		t.Errorf("after kill -9, /kept = %q, %v", data, err)
	}
	zk.sendSignal(syscall.SIGTERM)
	zk.waitForCleanExit()
}

func TestRegisterDeregistersOnSignal(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.Start(t)
	cmd := newCommand(t.Context(), t, "usher", "register", "greeter", startPlainBackend(t, nil))
	cmd.Env = append(cmd.Env, "USHER_ZK="+zk)
	register := startCommand(t, cmd)
	testutil.WaitUntil(t, "the backend is listed", func() bool { return len(listAddresses(t, zk)) == 1 })

	register.sendSignal(syscall.SIGTERM)
	register.waitForCleanExit()
	if actual := listAddresses(t, zk); len(actual) > 0 {
		t.Errorf("%v is still listed", actual)
	}
}
