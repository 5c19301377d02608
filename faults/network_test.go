//go:build unix

package faults

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/usherlb/usher/internal/testutil"
)

// relay is a TCP proxy that can simulate a black hole.
type relay struct {
	forwardingMu sync.RWMutex // while it is locked, neither data nor a FIN is forwarded
	acceptCount  atomic.Int64
	close        func()
}

func startRelay(t *testing.T, listen, target string) *relay {
	lis, err := net.Listen("tcp", listen)
	testutil.RequireNoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var goroutines sync.WaitGroup
	r := &relay{close: func() {
		cancel()
		lis.Close()
		goroutines.Wait()
	}}
	t.Cleanup(r.close)
	goroutines.Go(func() {
		for {
			client, err := lis.Accept()
			if err != nil {
				return
			}
			r.acceptCount.Add(1)
			goroutines.Go(func() { r.serve(ctx, client, target) })
		}
	})
	return r
}

func (r *relay) serve(ctx context.Context, client net.Conn, target string) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()
	var replies sync.WaitGroup
	replies.Go(func() { r.copy(client, server) })
	r.copy(server, client)
	replies.Wait()
}

func (r *relay) copy(to, from net.Conn) {
	buffer := make([]byte, 4096)
	for open := true; open; {
		n, readErr := from.Read(buffer)
		r.forwardingMu.RLock()
		_, writeErr := to.Write(buffer[:n])
		open = readErr == nil && writeErr == nil
		if !open {
			_ = to.(*net.TCPConn).CloseWrite() // It may be closed already.
		}
		r.forwardingMu.RUnlock()
	}
}

// hostsDirVariable names a directory that replaces DNS in the tests and their child
// processes. Each file has the name of a host, and contains its IPv4 address.
const hostsDirVariable = "USHER_FAULTS_NAMES"

func getHostPath(host string) string { return filepath.Join(os.Getenv(hostsDirVariable), host) }

func setHost(t *testing.T, host, ip string) {
	testutil.RequireNoError(t, os.WriteFile(getHostPath(host), []byte(ip), 0o600))
}

// dialFakeDNS returns a connection that answers one DNS query, framed as on TCP.
func dialFakeDNS(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		_ = serveDNSQuery(server) // On an error the resolver gets no response, and reports that.
	}()
	return client, nil
}

func serveDNSQuery(conn net.Conn) error {
	var size uint16
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return err
	}
	packed := make([]byte, size)
	if _, err := io.ReadFull(conn, packed); err != nil {
		return err
	}
	var m dnsmessage.Message
	if err := m.Unpack(packed); err != nil {
		return err
	}
	question := m.Questions[0]
	m.Response, m.Authoritative, m.Additionals = true, true, nil
	text, _ := os.ReadFile(getHostPath(strings.TrimSuffix(question.Name.String(), ".")))
	if ip, err := netip.ParseAddr(string(text)); err != nil {
		m.RCode = dnsmessage.RCodeNameError
	} else if question.Type == dnsmessage.TypeA {
		m.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
			Body:   &dnsmessage.AResource{A: ip.As4()},
		}}
	}
	packed, err := m.Pack()
	if err != nil {
		return err
	}
	_, err = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packed))), packed...))
	return err
}
