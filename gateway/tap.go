package gateway

import "github.com/usherlb/usher/gateway/internal/accesslog"

// AccessRecord describes a finished request, and is one line of the access log.
// It omits the query and the credentials.
type AccessRecord = accesslog.Record

// Tap calls observe with the record of each request that starts after the call, when that
// request finishes, until stop is called. observe runs on the request path and concurrently:
// it must not block or modify the record. A call in progress may outlast stop.
func (g *Gateway) Tap(observe func(*AccessRecord)) (stop func()) { return g.accessLog.Tap(observe) }
