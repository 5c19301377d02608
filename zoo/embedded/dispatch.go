package embedded

import (
	"github.com/usherlb/usher/zoo/internal/wire"
)

// handleRequest executes one request and queues its reply. It runs under s.mu, as does everything that it calls, which
// totally orders all requests and events. It reports whether the connection stays open.
func (s *Server) handleRequest(c *conn, r *request) bool {
	body, result := s.executeRequest(c, r)
	c.out.push(s.zxid, append(wire.Record{}.Int32(r.xid).Int64(s.zxid).Int32(int32(result)), body...))
	return r.op != wire.OpClose && result != codeAuthFailed
}

func (s *Server) executeRequest(c *conn, r *request) (wire.Record, code) {
	switch r.op {
	case wire.OpCreate, wire.OpCreate2, wire.OpCreateContainer, wire.OpDelete, wire.OpSetData, wire.OpSetACL:
		x := s.beginTxn()
		body, result := x.apply(c, r)
		if result == codeOK {
			s.commit(x)
		}
		return body, result
	case wire.OpMulti:
		return s.executeMulti(c, r.steps), codeOK
	case wire.OpExists:
		return s.exists(c, r)
	case wire.OpGetData:
		return s.getData(c, r)
	case wire.OpGetChildren, wire.OpGetChildren2:
		return s.getChildren(c, r)
	case wire.OpGetACL:
		return s.getACL(c, r)
	case wire.OpSync:
		return wire.Record{}.Text(r.path), codeOK
	case wire.OpMultiRead:
		return s.multiRead(c, r.steps)
	case wire.OpGetEphemerals:
		return s.getEphemerals(c, r), codeOK
	case wire.OpGetAllChildrenNumber:
		return s.getAllChildrenNumber(c, r)
	case wire.OpWhoAmI:
		return encodeUsers(c.ids), codeOK
	case wire.OpAddWatch:
		return s.addPersistentWatch(c, r)
	case wire.OpSetWatches, wire.OpSetWatches2:
		s.restoreWatches(c, r)
		return nil, codeOK
	case wire.OpCheckWatches, wire.OpRemoveWatches:
		return nil, s.findWatches(c, r)
	case wire.OpAuth:
		return nil, c.ids.add(r.scheme, r.data)
	case wire.OpPing:
		return nil, codeOK
	case wire.OpClose:
		session := c.session
		s.detachSession(c)
		s.endSession(session)
		return nil, codeOK
	}
	return nil, codeUnimplemented
}

// executeMulti applies all steps or none. Failure is reported per step, in the body.
func (s *Server) executeMulti(c *conn, steps []request) wire.Record {
	x := s.beginTxn()
	var body wire.Record
	for i, step := range steps {
		// Inside a multi, ZooKeeper derives the kind of create from the mode alone, and labels a
		// container's result as create2.
		label := step.op
		if step.op == wire.OpCreate || step.op == wire.OpCreate2 || step.op == wire.OpCreateContainer {
			step.op, label = wire.OpCreate, wire.OpCreate
			if step.mode == modeContainer {
				step.op, label = wire.OpCreateContainer, wire.OpCreate2
			}
		}
		reply, result := x.apply(c, &step)
		if result != codeOK {
			x.rollback()
			return encodeFailedMulti(len(steps), i, result)
		}
		body = append(body.Int32(label).Bool(false).Int32(0), reply...)
	}
	s.commit(x)
	return endMulti(body)
}

func encodeFailedMulti(steps, failed int, cause code) wire.Record {
	var body wire.Record
	for i := range steps {
		result := codeOK
		if i == failed {
			result = cause
		} else if i > failed {
			result = codeNotAttempted
		}
		body = appendStepError(body, result)
	}
	return endMulti(body)
}

func appendStepError(body wire.Record, result code) wire.Record {
	return body.Int32(wire.OpError).Bool(false).Int32(int32(result)).Int32(int32(result))
}

func endMulti(body wire.Record) wire.Record { return body.Int32(-1).Bool(true).Int32(-1) }
