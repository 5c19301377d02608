// Package input reads files and standard input, with a size limit.
package input

import (
	"fmt"
	"io"
	"os"
)

// MaxBytes bounds the files that commands read. It allows for comments and
// escapes in addition to the 1 MiB that one write to ZooKeeper can hold.
const MaxBytes = 4 << 20

// ReadFile returns the content of the file at path, or an error if it exceeds MaxBytes.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadAll(path, file)
}

// ReadAll reads in until EOF. If that exceeds MaxBytes, it returns an error that starts with name.
func ReadAll(name string, in io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(in, MaxBytes+1))
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", name, MaxBytes>>20)
	}
	return data, err
}
