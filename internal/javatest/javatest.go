// Package javatest wraps package java for tests: an error fails the test, and the test's cleanup kills the program.
package javatest

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/java"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

// processTimeout bounds a program's run time, so that one which hangs fails its test.
const processTimeout = 5 * time.Minute

// Program is a set of compiled classes.
type Program struct{ classPath java.ClassPath }

// Compile compiles source files. Without a JDK or Curator it skips the test or, when CI=true, fails it.
func Compile(t testing.TB, sources ...string) Program {
	t.Helper()
	zootest.Need(t, "javac")
	classPath, err := java.Curator()
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	testutil.RequireNoError(t, err)
	classPath, err = classPath.Compile(t.Context(), t.TempDir(), sources...)
	testutil.RequireNoError(t, err)
	return Program{classPath}
}

// Process is a running program. Call its methods from the test's goroutine.
type Process struct {
	t    testing.TB
	java *java.Process
}

// Start runs a class's main method until the test ends. Its standard error goes to the test's log.
func (p Program) Start(t testing.TB, class string, args ...string) *Process {
	t.Helper()
	ctx, kill := context.WithTimeout(t.Context(), processTimeout)
	t.Cleanup(kill)
	process, err := p.classPath.Start(ctx, t.Output(), append([]string{"-Xmx128m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", class}, args...)...)
	testutil.RequireNoError(t, err)
	t.Cleanup(process.Close)
	return &Process{t, process}
}

// Send writes a line to the program's standard input.
func (p *Process) Send(line string) {
	p.t.Helper()
	testutil.RequireNoError(p.t, p.java.Send(line))
}

// ReadLine waits for the next line of the program's standard output.
func (p *Process) ReadLine() string {
	p.t.Helper()
	line, err := p.java.ReadLine()
	testutil.RequireNoError(p.t, err)
	return line
}

// RoundTrip sends a line and returns the next one.
func (p *Process) RoundTrip(line string) string {
	p.t.Helper()
	p.Send(line)
	return p.ReadLine()
}
