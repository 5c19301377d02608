//go:build linux

package proc

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Usage is a program's resource usage, summed over its running processes.
type Usage struct {
	// CPU is the user and system time of all threads, as the scheduler counts it in nanoseconds.
	CPU time.Duration
	// Resident and Peak are the current and the highest resident memory, in bytes.
	Resident, Peak int64
}

// ReadUsage reads the program's counters.
func (p *Process) ReadUsage() (Usage, error) {
	if err := p.Err(); err != nil {
		return Usage{}, err
	}
	pids, err := listNumericEntries("/proc")
	if err != nil {
		return Usage{}, err
	}
	var total Usage
	for _, pid := range pids {
		if group, err := unix.Getpgid(pid); err != nil || group != p.pid {
			continue
		}
		if err := total.add(pid); err != nil {
			return Usage{}, fmt.Errorf("read usage of process %d: %w", pid, err)
		}
	}
	return total, nil
}

func (u *Usage) add(pid int) error {
	// This is the clock that clock_getcpuclockid(3) returns on Linux.
	const schedulerClock = 2
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &cpu); err != nil {
		return err
	}
	u.CPU += time.Duration(cpu.Nano())

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return err
	}
	for field, sum := range map[string]*int64{"VmRSS:": &u.Resident, "VmHWM:": &u.Peak} {
		_, rest, _ := strings.Cut(string(status), field)
		var kib int64
		if _, err := fmt.Sscan(rest, &kib); err != nil {
			return fmt.Errorf("%s %w", field, err)
		}
		*sum += kib << 10
	}
	return nil
}
