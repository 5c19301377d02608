//go:build !unix

package listener

import "math"

// getDescriptorLimit returns no effective limit: this system has no RLIMIT_NOFILE.
func getDescriptorLimit() int { return math.MaxInt32 }
