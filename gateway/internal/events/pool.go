package events

import (
	"fmt"
	"time"

	"github.com/usherlb/usher/internal/pool"
)

// NewPoolListener returns the pool.Config.OnEvent callback of a service.
func (h *History) NewPoolListener(service string) func(pool.Event) {
	return func(change pool.Event) {
		event := Event{Kind: KindDown, Service: service, Address: change.Address, Warning: true}
		switch change.Kind {
		case pool.EventRestored:
			event.Kind, event.Warning, event.Message = KindRecovery, false, change.Address+" has recovered"
		case pool.EventEjected:
			event.Kind, event.Message = KindEjection, change.Address+" was ejected after consecutive failures"
		default:
			event.Message = fmt.Sprintf("%s is %s", change.Address, change.Kind)
		}
		if change.Err != nil {
			event.Message += ": " + change.Err.Error()
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.membership.setReachable(service, change.Address, change.Kind != pool.EventDown, time.Now())
		h.recordLocked(event)
	}
}
