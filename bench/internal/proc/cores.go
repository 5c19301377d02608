//go:build linux

package proc

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Cores is a set of CPU numbers.
type Cores []int

// GetAllowedCores returns the cores that this process may use, in ascending order.
func GetAllowedCores() (Cores, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, fmt.Errorf("read CPU affinity: %w", err)
	}
	var cores Cores
	for core := 0; len(cores) < set.Count(); core++ {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores, nil
}

// String returns the list in the format of taskset --cpu-list.
func (c Cores) String() string {
	names := make([]string, len(c))
	for i, core := range c {
		names[i] = strconv.Itoa(core)
	}
	return strings.Join(names, ",")
}

// PinSelf confines this process, and the programs that it runs from now on, to c.
func (c Cores) PinSelf() error {
	var set unix.CPUSet
	for _, core := range c {
		set.Set(core)
	}
	// The second pass catches threads that unpinned ones started during the first.
	for range 2 {
		threads, err := listNumericEntries("/proc/self/task")
		if err != nil {
			return err
		}
		for _, thread := range threads {
			if err := unix.SchedSetaffinity(thread, &set); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("pin to cores %s: %w", c, err)
			}
		}
	}
	runtime.GOMAXPROCS(len(c))
	return nil
}

func listNumericEntries(dir string) ([]int, error) {
	entries, err := os.ReadDir(dir)
	var numbers []int
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers, err
}
