//go:build linux

package main

import (
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// clock measures the time since the start of a plan. It reads 0 until it is started.
type clock struct{ origin atomic.Pointer[time.Time] }

func (c *clock) start() { c.origin.Store(new(time.Now())) }

func (c *clock) isStarted() bool { return c.origin.Load() != nil }

func (c *clock) now() time.Duration {
	if origin := c.origin.Load(); origin != nil {
		return time.Since(*origin)
	}
	return 0
}

func (c *clock) sleepUntil(at time.Duration) { sleep(at - c.now()) }

// preciseTimer is a timerfd. An idle Go program wakes from time.Sleep up to a
// millisecond late, but at once when a descriptor becomes readable.
type preciseTimer struct {
	fd   int
	file *os.File // owns fd
}

var timerPool = sync.Pool{New: func() any {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		log.Fatalf("create a timer: %v", err)
	}
	return &preciseTimer{fd, os.NewFile(uintptr(fd), "timer")}
}}

func sleep(d time.Duration) {
	if d <= 0 {
		return
	}
	a := timerPool.Get().(*preciseTimer)
	err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil)
	if err == nil {
		_, err = a.file.Read(make([]byte, 8))
	}
	if err != nil {
		log.Fatalf("sleep: %v", err)
	}
	timerPool.Put(a)
}
