//go:build unix

package listener

import (
	"math"
	"syscall"
)

// getDescriptorLimit returns the process's RLIMIT_NOFILE.
func getDescriptorLimit() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
