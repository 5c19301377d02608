package proxy

import (
	"maps"
	"sync"
	"time"

	"github.com/usherlb/usher/gateway/internal/accesslog"
	"github.com/usherlb/usher/gateway/internal/netio"
)

const (
	// warningInterval is the minimum time between two warnings with the same warningKey.
	warningInterval = 10 * time.Second
	// maxWarningKeys bounds a warningLimiter's memory, and the warnings in one warningInterval.
	maxWarningKeys = 256
)

// warningKey identifies the warnings that share a rate limit.
type warningKey struct{ message, service, cause string }

type warningState struct {
	loggedAt        time.Duration
	suppressedCount int
}

// warningLimiter rate-limits warnings that every request could repeat. The zero value is ready for use.
type warningLimiter struct {
	mu       sync.Mutex
	states   map[warningKey]*warningState
	prunedAt time.Duration
}

// logWarning logs a warning about the request, at most once per warningInterval for each message, service and cause.
func (x *exchange) logWarning(message, cause string, attrs ...any) {
	key := warningKey{message: message, cause: cause}
	if x.route != nil {
		key.service = x.cluster().Name()
	}
	p := x.conn.proxy
	suppressedCount, isAllowed := p.warnings.allow(key, netio.Now())
	if isAllowed {
		attrs = append(attrs, "request_id", accesslog.TruncateField(x.info.RequestID), "suppressed", suppressedCount)
		p.logger.With("service", key.service, "cause", cause).Warn(message, attrs...)
	}
}

// allow reports whether key may be logged at now and, if so, how often it was suppressed since it was last logged.
func (l *warningLimiter) allow(key warningKey, now time.Duration) (suppressedCount int, isAllowed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if state := l.states[key]; state != nil {
		if now-state.loggedAt < warningInterval {
			state.suppressedCount++
			return 0, false
		}
		suppressedCount = state.suppressedCount
		*state = warningState{loggedAt: now}
		return suppressedCount, true
	}
	if len(l.states) == maxWarningKeys && now-l.prunedAt >= time.Second {
		l.prunedAt = now
		maps.DeleteFunc(l.states, func(_ warningKey, state *warningState) bool { return now-state.loggedAt >= warningInterval })
	}
	if len(l.states) == maxWarningKeys {
		return 0, false
	}
	if l.states == nil {
		l.states = map[warningKey]*warningState{}
	}
	l.states[key] = &warningState{loggedAt: now}
	return 0, true
}
