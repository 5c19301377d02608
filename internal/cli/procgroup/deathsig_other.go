//go:build unix && !linux

package procgroup

import "syscall"

// setParentDeathSignal does nothing: these systems rely on the watchdog alone.
func setParentDeathSignal(*syscall.SysProcAttr) {}
