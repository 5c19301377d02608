package zoo

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/usherlb/usher/zoo/internal/wire"
)

// The methods in this file, and OnConnectError, implement [driver.Session].

func (s *session) OnHandshake(conn io.ReadWriter, response wire.Session) error {
	if response.ID != 0 {
		if err := s.client.digest.authenticate(conn); err != nil {
			return err
		}
	}
	isValid := s.onConnectResponse(response)
	if !isValid {
		return errors.New("no session granted")
	}
	s.isAuthRequired.Store(false)
	return nil
}

func (s *session) OnReplyHeader(zxid int64, code int32) error {
	if errorCode(code) == codeAuthRequired {
		s.isAuthRequired.Store(true)
		s.client.log.Error("ZooKeeper refuses this client", "error", ErrAuthRequired)
	}
	if errorCodes[errorCode(code)].rule == retryAfterReconnect {
		// Only a new handshake can determine the state of the session.
		return fmt.Errorf("the server returned an error that requires reconnection (%v)", errorCode(code))
	}
	if zxid > s.seenZxid.Load() {
		s.seenZxid.Store(zxid)
	}
	return nil
}

func (s *session) OnFrame() { s.lastReadAt.Store(int64(time.Since(s.openedAt))) }

func (s *session) OnRawOpUnimplemented() { s.lacksMultiRead.Store(true) }

func (s *session) HasDataSubscribers(path []byte) bool {
	return s.client.watches.hasSubscribers(dataWatch, path)
}

func (s *session) HasChildSubscribers(path []byte) bool {
	return s.client.watches.hasSubscribers(childWatch, path)
}

func (s *session) HasLeases() bool { return s.leases.hasLeases() }
