//go:build unix

package faults

import (
	"io"
	"sync"
	"testing"
)

// stallingWriter blocks every Write while mu is locked, like a full pipe.
type stallingWriter struct {
	output io.Writer
	mu     *sync.RWMutex
}

func (w stallingWriter) Write(p []byte) (int, error) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return w.output.Write(p)
}

// withStalledLogs blocks the logs of the client and of both gateways while during runs.
func (d *deployment) withStalledLogs(during func()) {
	d.clientLogMu.Lock()
	defer d.clientLogMu.Unlock()
	for _, g := range d.gateways {
		g.sendCommand(commandStallLog)
	}
	during()
	for _, g := range d.gateways {
		g.sendCommand(commandResumeLog)
	}
}

func TestStalledLogsDoNotAffectTraffic(t *testing.T) {
	d := newDeployment(t).start()
	d.withStalledLogs(func() {
		d.crashServer(0)
		d.waitForRecovery()
		d.withoutZooKeeper(d.waitForSessionExpiry)
		d.addServerAndWait()
	})
	d.load.stopAndVerify()
}
