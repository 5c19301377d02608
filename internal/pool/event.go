package pool

// EventKind is the condition that an endpoint has entered.
type EventKind string

// The kinds of Event.
const (
	// EventDown means that the endpoint cannot be dialled, or that another process has its address.
	EventDown EventKind = "down"
	// EventUnhealthy means that its gRPC health check fails.
	EventUnhealthy EventKind = "unhealthy"
	// EventUnresponsive means that it is connected, and responds to neither calls nor probes.
	EventUnresponsive EventKind = "unresponsive"
	// EventEjected means that it is excluded for consecutive failures.
	EventEjected EventKind = "ejected"
	// EventRestored means that it receives calls again after any of the other kinds.
	EventRestored EventKind = "restored"
)

// Event is a change in an endpoint's condition.
type Event struct {
	Kind             EventKind
	Service, Address string
	// Err is the cause of EventDown and EventUnhealthy, and otherwise nil.
	Err error
}

// emitEvent calls Config.OnEvent if the endpoint's condition has changed. The caller holds pool.mu.
func (ep *Endpoint) emitEvent() {
	onEvent := ep.pool.cfg.OnEvent
	if onEvent == nil || !ep.active {
		return
	}
	event := Event{Service: ep.pool.cfg.Service, Address: ep.key.address}
	switch {
	case ep.getDownCause() != nil:
		event.Kind, event.Err = EventDown, ep.getDownCause()
	case ep.health.notServing:
		event.Kind, event.Err = EventUnhealthy, errNotServing
	case ep.responsiveness == unresponsive:
		event.Kind = EventUnresponsive
	case ep.ejection.isEjected:
		event.Kind = EventEjected
	case ep.isUsable() && ep.lastEvent != "":
		event.Kind = EventRestored
	default:
		return
	}
	if event.Kind != ep.lastEvent {
		ep.lastEvent = event.Kind
		onEvent(event)
	}
}
