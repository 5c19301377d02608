package driver

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"time"
)

// Dial connects to server, a host:port, with TLS unless tlsConfig is nil. The connection's
// deadline is timeout from now, and bounds the ZooKeeper handshake.
func Dial(ctx context.Context, server string, tlsConfig *tls.Config, timeout time.Duration) (net.Conn, error) {
	conn, err := dialTCP(ctx, server, timeout)
	if err != nil || tlsConfig == nil {
		return conn, err
	}
	host, _, _ := net.SplitHostPort(server) // dialTCP has validated it.
	config := tlsConfig.Clone()
	config.ServerName = cmp.Or(config.ServerName, host)
	tlsConn := tls.Client(conn, config)
	if err := tlsConn.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS handshake with %s: %w", server, err)
	}
	_ = tlsConn.SetDeadline(time.Now().Add(timeout)) // It fails only if the connection is closed.
	return tlsConn, nil
}

// dialTCP returns a connection whose deadline is timeout from now. A name may resolve to a
// whole ensemble, so its addresses are tried in random order: otherwise one server that
// accepts connections without serving would hide the others.
func dialTCP(ctx context.Context, server string, timeout time.Duration) (net.Conn, error) {
	host, port, err := net.SplitHostPort(server)
	if err != nil {
		return nil, err
	}
	lookupCtx, cancel := context.WithTimeout(ctx, 2*timeout)
	defer cancel()
	addrs, err := net.DefaultResolver.LookupHost(lookupCtx, host)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: timeout}
	for _, i := range rand.Perm(len(addrs)) {
		var conn net.Conn
		conn, err = dialer.DialContext(ctx, "tcp", net.JoinHostPort(addrs[i], port))
		if err == nil {
			_ = conn.SetDeadline(time.Now().Add(timeout)) // It fails only if the connection is closed.
			return conn, nil
		}
	}
	return nil, err
}
