package provider

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/advertise"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestOverridesInOrderOfPrecedence(t *testing.T) {
	reg := connectRegistry(t, zootest.Start(t))
	for _, c := range []struct{ option, instance, env, expected string }{
		{"option", "instance:1", "env", "option:7000"},
		{"", "instance:1", "env", "instance:1"},
		{"", "", " env\r\n", "env:7000"},
		{"", "", "", "127.0.0.1:7000"},
	} {
		t.Setenv(advertise.Variable, c.env)
		p := New(reg, registry.Instance{Service: service, Address: c.instance}, WithAdvertise(c.option))
		actual, _, err := p.resolveAdvertiseAddress(t.Context(), &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 7000})
		if actual != c.expected || err != nil {
			t.Errorf("%+v: address = %q, %v", c, actual, err)
		}
	}
	if actual, _, err := newProvider(reg).resolveAdvertiseAddress(t.Context(), &net.UnixAddr{Name: "orders.sock"}); err == nil {
		t.Errorf("a Unix socket is advertised as %q", actual)
	}
}

// wildcardListener listens on loopback, but gives its address as 0.0.0.0.
type wildcardListener struct{ net.Listener }

func (l wildcardListener) Addr() net.Addr {
	return &net.TCPAddr{IP: net.IPv4zero, Port: l.Listener.Addr().(*net.TCPAddr).Port}
}

func TestAWildcardIsReplacedAndTheChoiceLogged(t *testing.T) {
	t.Parallel()
	var log testutil.LogRecorder
	reg := connectRegistry(t, zootest.Start(t), registry.WithLogger(log.NewLogger()))
	lis := wildcardListener{listenOnLoopback()}
	s := startServer(t, newProvider(reg), lis)

	actual := netip.MustParseAddrPort(waitForView(t, reg, hasInstanceCount(1)).Instances[0].Address)
	if actual.Addr().IsUnspecified() || int(actual.Port()) != lis.Addr().(*net.TCPAddr).Port {
		t.Errorf("%s is advertised as %s", lis.Addr(), actual)
	}
	s.cancel()
	if err := s.waitForExit(t); err != nil {
		t.Error(err)
	}
	if text := log.String(); !strings.Contains(text, "address="+actual.String()+" from=") {
		t.Errorf("the log does not contain the selected address:\n%s", text)
	}
}
