package procgroup

import "syscall"

// setParentDeathSignal has the kernel kill the child if this process dies, even if the watchdog dies too.
func setParentDeathSignal(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
