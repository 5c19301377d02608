// Package exit defines the exit codes of the usher command, and the errors that carry them.
package exit

import (
	"fmt"
	"syscall"
)

// Exit codes.
const (
	OK          = 0
	Failure     = 1
	Usage       = 2
	Unreachable = 3 // ZooKeeper or the gateway did not respond
	CheckFailed = 4 // the command ran, but found a problem, no match or a held lock
)

// Error is an error that is printed, and selects the exit code.
type Error struct {
	error
	Code int
}

// WithCode returns an Error that wraps err.
func WithCode(err error, code int) error { return Error{err, code} }

// Unwrap returns the wrapped error.
func (e Error) Unwrap() error { return e.error }

// Status is an error that becomes the exit code, and is not printed.
type Status int

func (s Status) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// GetSignalStatus returns the status that a shell reports for a process that sig terminated.
func GetSignalStatus(sig syscall.Signal) Status { return Status(128 + sig) }
