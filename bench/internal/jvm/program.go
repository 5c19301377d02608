//go:build linux

// Package jvm runs Apache ZooKeeper and programs that use Curator, from Debian's jars.
package jvm

import (
	"context"
	"os"
	"path/filepath"

	"github.com/usherlb/usher/internal/java"
)

// Program is a Java program that writes one line for each input line, and exits at the end of its input.
type Program = java.Process

// StartCurator compiles the source of a class in dir, and runs it with Curator on the class path.
func StartCurator(ctx context.Context, dir, class string, source []byte, args ...string) (*Program, error) {
	classPath, err := java.Curator()
	if err != nil {
		return nil, err
	}
	file := filepath.Join(dir, class+".java")
	if err := os.WriteFile(file, source, 0o600); err != nil {
		return nil, err
	}
	if classPath, err = classPath.Compile(ctx, dir, file); err != nil {
		return nil, err
	}
	return classPath.Start(ctx, os.Stderr, append([]string{"-Xms512m", "-Xmx512m", class}, args...)...)
}
