package h1

import (
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/gateway/internal/netio"
)

// A request that races with an upstream's close of an idle connection may or may not have been
// read, so it can be retried only if it is idempotent. These limits make that race unlikely.
const (
	// maxIdleTime, checked by ticks a second apart, closes a connection after three to four
	// seconds. That is below the five-second keep-alive timeout of Node.js and Apache httpd.
	maxIdleTime = 2500 * time.Millisecond
	// recentIdleTime is the limit for a request that cannot be retried, if the upstream states no timeout.
	recentIdleTime = 250 * time.Millisecond
	// minObservedTimeout keeps an upstream's restart, which also closes idle connections, from ending reuse under load.
	minObservedTimeout = 40 * time.Millisecond
	// observedTimeoutTTL is how long an observed close remains valid.
	observedTimeoutTTL = 10 * time.Minute
)

// observedTimeout is the shortest idle time after which an upstream has recently closed a connection.
type observedTimeout struct {
	latest atomic.Pointer[observedClose]
}

type observedClose struct{ idleTime, expiresAt time.Duration }

// get returns 0 if no close was observed within observedTimeoutTTL.
func (o *observedTimeout) get(now time.Duration) time.Duration {
	if observed := o.latest.Load(); observed != nil && now < observed.expiresAt {
		return observed.idleTime
	}
	return 0
}

func (o *observedTimeout) record(now, idleTime time.Duration) {
	idleTime = max(idleTime, minObservedTimeout)
	if current := o.get(now); current == 0 || idleTime <= current {
		o.latest.Store(&observedClose{idleTime: idleTime, expiresAt: now + observedTimeoutTTL})
	}
}

// isReusable reports whether the connection's idle time is short enough for a request. The caller holds its pool's lock.
func (c *upstreamConn) isReusable(retryable bool) bool {
	if c.transport.private || retryable && c.keepAliveTimeout == 0 {
		return true
	}
	now := netio.Now()
	limit := recentIdleTime
	if c.keepAliveTimeout > 0 {
		limit = c.keepAliveTimeout / 2
	}
	if observed := c.transport.observedTimeout.get(now); observed > 0 && !retryable {
		limit = min(limit, observed/2)
	}
	return now-c.respondedAt < limit
}

// parseKeepAlive returns the timeout parameter of a Keep-Alive field, and whether it has a valid one.
func parseKeepAlive(value string) (time.Duration, bool) {
	for parameter := range strings.SplitSeq(value, ",") {
		name, digits, _ := strings.Cut(parameter, "=")
		if strings.EqualFold(trimSpace(name), "timeout") {
			seconds, err := strconv.ParseUint(strings.Trim(digits, " \t\""), 10, 31)
			return time.Duration(seconds) * time.Second, err == nil
		}
	}
	return 0, false
}
