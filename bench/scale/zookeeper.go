//go:build linux

package main

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/usherlb/usher/bench/internal/jvm"
)

// zooKeeper adds to a server the metrics that this benchmark reads from it.
type zooKeeper struct{ *jvm.ZooKeeper }

// serverCounters is a sample of the server's cumulative counters.
type serverCounters struct {
	at                       time.Time
	cpu                      time.Duration
	reads, readBytes, writes float64 // under one top-level znode
	received, sent           float64 // packets
	watches                  float64 // current count
}

func (z zooKeeper) readCounters(topLevel string) (serverCounters, error) {
	metrics, err := z.ReadMetrics()
	if err != nil {
		return serverCounters{}, err
	}
	usage, err := z.ReadUsage()
	w := serverCounters{at: time.Now(), cpu: usage.CPU}
	for name, metric := range map[string]*float64{
		"zk_cnt_" + topLevel + "_read_per_namespace":  &w.reads,
		"zk_sum_" + topLevel + "_read_per_namespace":  &w.readBytes,
		"zk_cnt_" + topLevel + "_write_per_namespace": &w.writes,
		"zk_packets_received":                         &w.received,
		"zk_packets_sent":                             &w.sent,
		"zk_watch_count":                              &w.watches,
	} {
		if err == nil {
			if *metric, err = strconv.ParseFloat(metrics[name], 64); err != nil {
				err = fmt.Errorf("ZooKeeper's %s: %w", name, err)
			}
		}
	}
	return w, err
}

// measureLiveHeap returns the bytes that survive a full collection.
func (z zooKeeper) measureLiveHeap(ctx context.Context) (float64, error) {
	histogram, err := exec.CommandContext(ctx, "jcmd", strconv.Itoa(z.PID()), "GC.class_histogram").Output()
	if err != nil {
		return 0, fmt.Errorf("jcmd: %w", err)
	}
	var objects, bytes float64
	_, total, _ := strings.Cut(string(histogram), "\nTotal")
	if _, err := fmt.Sscan(total, &objects, &bytes); err != nil {
		return 0, fmt.Errorf("jcmd's total: %w", err)
	}
	return bytes, nil
}
