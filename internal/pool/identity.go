package pool

import (
	"errors"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/usherlb/usher/loadreport"
)

const (
	// identityTimeout is how long calls wait for the identity probe on a new connection.
	identityTimeout = int64(500 * time.Millisecond)
	// identityRetryDelay is the delay after a probe that failed with a transient error.
	identityRetryDelay = int64(100 * time.Millisecond)
	// identityRecheckDelay is the delay after a mismatch, because yet another process may bind the address.
	identityRecheckDelay = int64(2 * time.Second)
)

var errAddressReused = errors.New("another process has its address: the probe reply does not have the registered id")

// identityState indicates whether the process at an endpoint's address is the registered one.
type identityState uint8

const (
	identityAccepted identityState = iota // also that of an instance without an id
	identityPending
	identityMismatched
)

// probeOutcome is how the identity probe ended.
type probeOutcome uint8

const (
	probeUnanswered probeOutcome = iota
	probeReplied
	probeUnimplemented
	probeDenied // for example by an interceptor
)

// identity verifies an endpoint's id with one probe after each connect. pool.mu guards it.
type identity struct {
	state identityState
	// confirmedID is the registered id that a reply last matched. That process is known to answer probes.
	confirmedID string

	// The remaining fields apply to the current connection.
	startedAt  int64 // 0 without a connection
	call       *controlCall
	retryAt    int64
	outcome    probeOutcome
	reportedID string
}

// updateIdentity sends the probe when it is due, and derives the state from its outcome.
func (ep *Endpoint) updateIdentity(now int64, connected bool) {
	id := &ep.identity
	if !ep.HasIdentity() || !connected {
		id.call.close()
		*id = identity{confirmedID: id.confirmedID}
		if ep.HasIdentity() {
			id.state = identityPending
		}
		return
	}
	if id.startedAt == 0 {
		id.startedAt = now
	}
	previous := id.state
	id.state = ep.evaluateIdentity(now)
	if id.state == identityMismatched {
		if previous != identityMismatched {
			ep.pool.cfg.Logger.Warn("another process has the address of an instance",
				"service", ep.pool.cfg.Service, "address", ep.key.address, "id", ep.instance.ID, "reported_id", id.reportedID)
		}
		ep.pool.removeStaleEndpoint(ep.key.address)
	}
	needsProbe := id.outcome == probeUnanswered || id.state == identityMismatched
	if !needsProbe || id.call.isRunning() {
		return
	}
	if now >= id.retryAt {
		id.call.close()
		id.call = ep.startControlCall(loadreport.ProbeMethod, ep.recordIdentityProbe)
		id.retryAt = now + identityRecheckDelay
	}
	if id.call == nil {
		id.retryAt = min(id.retryAt, now+identityRetryDelay)
		ep.pool.scheduleReconcile(id.retryAt)
	} else if !id.call.isRunning() {
		ep.pool.scheduleReconcile(id.retryAt)
	}
}

func (ep *Endpoint) recordIdentityProbe(now int64, reply []byte, code codes.Code) {
	id := &ep.identity
	switch {
	case reply != nil:
		id.outcome, id.reportedID = probeReplied, loadreport.ParseInstanceID(reply)
	case code == codes.Unimplemented:
		id.outcome, id.reportedID = probeUnimplemented, ""
	case isPermanentError(code):
		id.outcome, id.reportedID = probeDenied, ""
	default:
		// The delay grows with the time spent, up to identityRecheckDelay.
		id.retryAt = now + min(max(now-id.startedAt, identityRetryDelay), identityRecheckDelay)
	}
}

// evaluateIdentity compares the probe's outcome with the registration. A stale or snapshot instance must match its
// id. A registered one is rejected only on evidence of another process.
func (ep *Endpoint) evaluateIdentity(now int64) identityState {
	p, id, expectedID := ep.pool, &ep.identity, ep.instance.ID
	isRegistered := p.staleEndpoints[ep.key.address] == nil && p.view.Restored.IsZero()
	isKnownToReply := id.confirmedID == expectedID
	var isAccepted bool
	switch {
	case id.reportedID == expectedID:
		isAccepted = true
		id.confirmedID = expectedID
	case id.reportedID != "":
		// A restarted server cannot register while ZooKeeper is unavailable.
		isAccepted = isRegistered && hasSamePrefix(id.reportedID, expectedID)
	case id.outcome == probeDenied:
		isAccepted = !isKnownToReply
	case id.outcome != probeUnanswered:
		isAccepted = isRegistered && !isKnownToReply
	case now < id.startedAt+identityTimeout:
		p.scheduleReconcile(id.startedAt + identityTimeout)
		return identityPending
	case isRegistered && !isKnownToReply:
		isAccepted = true // A late reply is still evaluated.
	default:
		isAccepted = ep.confirmAlive(now, id.startedAt)
		if !isAccepted {
			return identityPending
		}
	}
	if isAccepted {
		return identityAccepted
	}
	return identityMismatched
}

// hasSamePrefix reports whether two ids of the form "PREFIX.RANDOM" belong to one service.
func hasSamePrefix(a, b string) bool {
	prefix, _, hasPrefix := strings.Cut(a, ".")
	return hasPrefix && strings.HasPrefix(b, prefix+".")
}

// isIdentityConfirmed reports whether a reply on the current connection had the registered id.
func (ep *Endpoint) isIdentityConfirmed() bool {
	return ep.HasIdentity() && ep.identity.reportedID == ep.instance.ID
}

// getDownCause returns why the registered process cannot be reached, or nil.
func (ep *Endpoint) getDownCause() error {
	if ep.state == down {
		return ep.err
	}
	if ep.identity.state == identityMismatched {
		return errAddressReused
	}
	return nil
}
