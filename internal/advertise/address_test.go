package advertise

import (
	"net"
	"net/netip"
	"strings"
	"testing"
)

func TestCompleteAddress(t *testing.T) {
	for value, expected := range map[string]string{
		"orders-1":      "orders-1:7000",
		"orders-1:80":   "orders-1:80",
		"10.0.0.1":      "10.0.0.1:7000",
		"fd00::1":       "[fd00::1]:7000",
		"[fd00::1]":     "[fd00::1]:7000",
		"[fd00::1]:443": "[fd00::1]:443",
	} {
		if actual, err := completeAddress(value, 7000); actual != expected || err != nil {
			t.Errorf("completeAddress(%q) = %q, %v; expected %q", value, actual, err, expected)
		}
	}
	for _, value := range []string{
		"0.0.0.0", "0.0.0.0:80", "::", "[::]:80", "::ffff:0.0.0.0", ":80",
		"a:", "a:0", "a:70000", "a:http", "a:1:2", "a,b", "a b", "http://a", "http://a:80",
	} {
		if actual, err := completeAddress(value, 7000); err == nil {
			t.Errorf("completeAddress(%q) = %q, expected an error", value, actual)
		}
	}
}

func TestSelectAddress(t *testing.T) {
	for _, c := range []struct {
		candidates string
		onlyIPv4   bool
		expected   string
	}{
		{"10.0.1.5 10.0.0.5", false, "10.0.1.5"},
		{"127.0.0.1 169.254.1.1 fe80::1 10.0.0.5", false, "10.0.0.5"},
		{"fd00::5 10.0.0.5", false, "fd00::5"},
		{"fd00::5 10.0.0.5", true, "10.0.0.5"},
		{"0.0.0.0 ::", false, "127.0.0.1"},
	} {
		var candidates []candidate
		for ip := range strings.FieldsSeq(c.candidates) {
			candidates = append(candidates, candidate{ip: netip.MustParseAddr(ip)})
		}
		if actual := selectAddress(candidates, c.onlyIPv4).ip.String(); actual != c.expected {
			t.Errorf("of %s, chose %s, expected %s", c.candidates, actual, c.expected)
		}
	}
}

func TestVirtualInterfacesAreNotExternal(t *testing.T) {
	for name, expected := range map[string]bool{
		"eth0": true, "en0": true, "br0": true, "Ethernet 2": true,
		"docker0": false, "br-5c1f": false, "virbr0": false, "cni0": false, "vEthernet (WSL)": false,
	} {
		if actual := isExternalInterface(net.Interface{Name: name, Flags: net.FlagUp | net.FlagRunning}); actual != expected {
			t.Errorf("isExternalInterface(%s) = %v", name, actual)
		}
	}
	if isExternalInterface(net.Interface{Name: "eth1", Flags: net.FlagUp}) {
		t.Error("an interface that is not running counts as external")
	}
}

func TestGetSourceAddressesSkipsBadServersAndTheChroot(t *testing.T) {
	actual := getSourceAddresses(t.Context(), "127.0.0.1:99999,127.0.0.1:2181/prod")
	if len(actual) != 1 || actual[0].ip.String() != "127.0.0.1" {
		t.Errorf("routes = %v", actual)
	}
}
