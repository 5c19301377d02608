//go:build unix

package faults

import (
	"flag"
	"fmt"
	"net"
	"os"
	"testing"
)

var (
	soak = flag.Duration("soak", 0, "how long TestRandomFaults runs, on Apache ZooKeeper; 0 is a short run")
	seed = flag.Uint64("seed", 1, "seed for the fault sequence of TestRandomFaults")
)

// TestMain is also the entry point of the servers and gateways, which are child processes of the test binary.
func TestMain(m *testing.M) {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: dialFakeDNS}
	var err error
	if encoded := os.Getenv(childConfigVariable); encoded != "" {
		err = runChild(encoded)
	} else {
		err = runTests(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) error {
	hostsDir, err := os.MkdirTemp("", "usher-faults")
	if err != nil {
		return err
	}
	defer os.RemoveAll(hostsDir)
	if err := os.Setenv(hostsDirVariable, hostsDir); err != nil {
		return err
	}
	// The tests mostly sleep, so more can run in parallel than there are cores. -parallel overrides this.
	if err := flag.Set("test.parallel", "4"); err != nil {
		return err
	}
	m.Run()
	return nil
}

// checkf returns nil if ok is true, and otherwise the formatted error.
func checkf(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
