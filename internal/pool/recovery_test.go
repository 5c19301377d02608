package pool_test

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
)

// averagingServer reports plain moving averages, which only its calls change.
type averagingServer struct {
	mu     sync.Mutex
	report loadreport.Report
}

func (s *averagingServer) getReport() loadreport.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.report
}

func (s *averagingServer) recordCall(duration time.Duration, outcome pool.Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if outcome == pool.Failed {
		s.report.ErrorRate = 1
		return
	}
	if s.report.Latency == 0 {
		s.report.Latency = duration
	}
	s.report.Latency += (duration - s.report.Latency) / 32
	s.report.ErrorRate -= s.report.ErrorRate / 32
}

// funcStream runs send in a goroutine for each message.
type funcStream struct{ send func() }

func (s funcStream) Send(bool) { go s.send() }
func (funcStream) Close()      {}

func TestRecoveredServerGetsItsShareWithin15Seconds(t *testing.T) {
	testutil.SkipIfShort(t)
	type incident struct {
		firstCall, callCount int
		duration             time.Duration
		outcome              pool.Outcome
	}
	for name, incident := range map[string]incident{
		"slow first call":      {0, 1, 500 * ms, pool.Succeeded},
		"very slow first call": {0, 1, 20 * time.Second, pool.Succeeded},
		"slow first calls":     {0, 3, 2 * time.Second, pool.Succeeded},
		"slow later call":      {100, 1, 20 * time.Second, pool.Succeeded},
		"slow period":          {100, 20, 2 * time.Second, pool.Succeeded},
		"failure":              {100, 1, 5 * ms, pool.Failed},
	} {
		for _, mode := range []string{"no reports", "reports", "probes"} {
			t.Run(fmt.Sprintf("%s/%s", name, mode), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var servers [3]averagingServer
					fixture, v := newFixture(t), newView(0, 0, 0)
					fixture.openStream = func(subchannel *fakeSubchannel, method string, handler pool.StreamHandler) pool.Stream {
						if method != loadreport.ProbeMethod {
							return nil
						}
						return funcStream{func() { handler.OnMessage(servers[subchannel.index].getReport().Append(nil)) }}
					}
					for i := range v.Instances {
						v.Instances[i].Probe = mode == "probes"
					}
					fixture.Update(v)
					callCount := 0
					serve := func(index int) (time.Duration, pool.DoneInfo) {
						duration, outcome := 5*ms, pool.Succeeded
						if index == 0 {
							if callCount >= incident.firstCall && callCount < incident.firstCall+incident.callCount {
								duration, outcome = incident.duration, incident.outcome
							}
							callCount++
						}
						servers[index].recordCall(duration, outcome)
						if mode == "no reports" {
							return duration, pool.DoneInfo{Outcome: outcome}
						}
						return duration, pool.DoneInfo{Outcome: outcome, HasReport: true, Report: servers[index].getReport()}
					}
					for deadline := time.Now().Add(5 * time.Minute); callCount < incident.firstCall+incident.callCount; {
						fixture.measureShares(t, 1, 1, serve)
						if time.Now().After(deadline) {
							t.Fatalf("the server received only %d calls in 5 minutes", callCount)
						}
					}
					fixture.measureShares(t, 1, 2700, serve)
					assertShare(t, fixture.measureShares(t, 1, 300, serve), 0, 0.22, 0.45)
				})
			})
		}
	}
}
