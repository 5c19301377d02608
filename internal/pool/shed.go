package pool

import (
	"time"

	"github.com/usherlb/usher/loadreport"
)

// GetStartTime returns when the call was picked, so that its retry can keep the timeout.
func (result PickResult) GetStartTime() time.Time {
	return result.Endpoint.pool.startTime.Add(time.Duration(result.start))
}

// HasShed reports whether values, those of loadreport.ShedHeader in a response with UNAVAILABLE or 503, mark the call
// as refused by this endpoint's instance. It takes Pool.mu, unless values is empty.
func (ep *Endpoint) HasShed(values ...string) bool {
	if len(values) == 0 {
		return false
	}
	ep.pool.mu.Lock()
	defer ep.pool.mu.Unlock()
	return ep.instance != nil && loadreport.IsShed(ep.instance.ID, values...)
}
