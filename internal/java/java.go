// Package java compiles and runs Java programs against Debian's jars of Apache
// ZooKeeper and Curator, and exchanges lines of text with them. Tests and benchmarks use it.
package java

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// ClassPath is a list of jars and directories, as java's -cp takes it.
type ClassPath string

// ZooKeeper returns the class path of Apache ZooKeeper's server, or an error if it is not installed.
func ZooKeeper() (ClassPath, error) { return findJars("zookeeper", "zookeeper") }

// Curator returns the class path of Curator's recipes and discovery, or an error if they are not installed.
func Curator() (ClassPath, error) {
	return findJars("libcurator-discovery-java libcurator-recipes-java",
		"curator-client", "curator-framework", "curator-recipes", "curator-x-discovery", "zookeeper", "zookeeper-jute",
		"guava", "jackson-core", "jackson-databind", "jackson-annotations", "slf4j-api", "slf4j-nop")
}

func findJars(packages string, jars ...string) (ClassPath, error) {
	paths := make([]string, len(jars))
	for i, jar := range jars {
		paths[i] = filepath.Join("/usr/share/java", jar+".jar")
		if _, err := os.Stat(paths[i]); err != nil {
			return "", fmt.Errorf("%w; install it with: apt-get install %s", err, packages)
		}
	}
	return ClassPath(strings.Join(paths, string(os.PathListSeparator))), nil
}

// Compile writes the classes of source files to dir, and returns the class path with dir added.
func (cp ClassPath) Compile(ctx context.Context, dir string, sources ...string) (ClassPath, error) {
	args := append([]string{"-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", string(cp), "-d", dir}, sources...)
	if out, err := exec.CommandContext(ctx, "javac", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("javac: %w\n%s", err, out)
	}
	return cp + ClassPath(string(os.PathListSeparator)+dir), nil
}

// Process is a running program.
type Process struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
}

// Start runs java with args: JVM flags, a class and that class's arguments. Cancelling ctx kills the process.
func (cp ClassPath) Start(ctx context.Context, stderr io.Writer, args ...string) (*Process, error) {
	cmd := exec.CommandContext(ctx, "java", append([]string{"-cp", string(cp)}, args...)...)
	cmd.Stderr = stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &Process{cmd, in, bufio.NewReader(out)}, nil
}

// Send writes a line to the program's standard input.
func (p *Process) Send(line string) error {
	if _, err := fmt.Fprintln(p.in, line); err != nil {
		return fmt.Errorf("send %q to java: %w", line, err)
	}
	return nil
}

// ReadLine waits for the next line of the program's standard output.
func (p *Process) ReadLine() (string, error) {
	line, err := p.out.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("java exited without a response line: %w", err)
	}
	return strings.TrimRight(line, "\r\n"), nil
}

// RoundTrip sends a line and returns the next one.
func (p *Process) RoundTrip(line string) (string, error) {
	if err := p.Send(line); err != nil {
		return "", err
	}
	return p.ReadLine()
}

// Close closes the program's standard input, and waits for it to exit.
func (p *Process) Close() {
	p.in.Close()
	_ = p.cmd.Wait() // ReadLine has already reported any failure.
}
