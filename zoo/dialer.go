package zoo

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/usherlb/usher/internal/backoff"
	"github.com/usherlb/usher/zoo/internal/driver"
	"github.com/usherlb/usher/zoo/internal/wire"
)

const minDialTimeout = time.Second

var redialPolicy = backoff.Policy{Initial: 50 * time.Millisecond, Max: time.Second}

// dialer selects and dials servers for one session. It is go-zookeeper's HostProvider and
// Dialer, and only go-zookeeper's connection goroutine uses it.
type dialer struct {
	session *session
	// abandoned is the previous session, if the local loss timer expired it.
	abandoned wire.Session

	servers      []string // host names, so that every attempt resolves them again
	serverIndex  int
	attemptCount int // since the last successful handshake
}

// Init receives the servers, already shuffled.
func (d *dialer) Init(servers []string) error {
	d.servers = servers
	return nil
}

func (d *dialer) Len() int   { return len(d.servers) }
func (d *dialer) Connected() { d.attemptCount = 0 }

// Next sets retryStart only when the session has ended: the flag adds a fixed delay of one
// second, but without it go-zookeeper never notices Close.
func (d *dialer) Next() (server string, retryStart bool) {
	d.serverIndex++
	return d.servers[d.serverIndex%len(d.servers)], d.session.ctx.Err() != nil
}

func (d *dialer) dial(_, server string, _ time.Duration) (net.Conn, error) {
	s := d.session
	status, _ := s.client.Status()
	select {
	case <-time.After(d.getDialDelay(status)):
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	}
	d.attemptCount++

	driverConn, err := d.openConn(server, max(status.Timeout/3, minDialTimeout))
	if err != nil {
		s.OnConnectError(err)
		return nil, err
	}
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, errors.Join(s.ctx.Err(), driverConn.Close())
	}
	s.driverConn = driverConn
	return driverConn, nil
}

// getDialDelay returns the delay before the next dial. It spreads out the clients of a failed server, and backs
// off after each round of failures, by at most a quarter of the session timeout.
func (d *dialer) getDialDelay(status Status) time.Duration {
	if d.session.isAuthRequired.Load() {
		return applyJitter(redialPolicy.Max) // The handshake succeeds each time, so attemptCount does not grow.
	}
	round, serverIndex := d.attemptCount/len(d.servers), d.attemptCount%len(d.servers)
	if serverIndex != 0 || round == 0 && status.State == Connecting {
		return 0
	}
	return backoff.Jitter(min(redialPolicy.Delay(round), max(status.Timeout/4, redialPolicy.Initial)))
}

// openConn connects to server. An abandoned session and its ephemeral nodes may have survived
// the outage, so that session is closed before another is requested.
func (d *dialer) openConn(server string, timeout time.Duration) (*driver.Conn, error) {
	ctx := d.session.ctx
	if d.abandoned.ID != 0 {
		conn, err := driver.Dial(ctx, server, d.session.client.tls, timeout)
		if err != nil {
			return nil, err
		}
		if err := driver.CloseSession(ctx, conn, d.abandoned); err != nil {
			return nil, fmt.Errorf("end the lost session at %s: %w", server, err)
		}
		d.abandoned = wire.Session{}
	}
	conn, err := driver.Dial(ctx, server, d.session.client.tls, timeout)
	if err != nil {
		return nil, err
	}
	return driver.NewConn(conn, server, d.session), nil
}
