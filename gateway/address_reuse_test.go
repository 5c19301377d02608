package gateway_test

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

// reuseFixture registers "orders" and "billing" at one address, each in the layout that layouts names.
type reuseFixture struct {
	*gatewayFixture
	address string
	layouts map[string]string
}

func newReuseFixture(t *testing.T, layouts map[string]string) reuseFixture {
	cfg := gateway.Config{Services: map[string]gateway.Service{}}
	for _, name := range []string{"orders", "billing"} {
		cfg.Routes = append(cfg.Routes, gateway.Route{Prefix: "/" + name, Service: name})
		if layouts[name] != "" {
			cfg.Services[name] = gateway.Service{Layout: layouts[name], Protocol: "http"}
		}
	}
	return reuseFixture{startGateway(t, cfg), startTestServer(t, newNamedHandler("server"), nil), layouts}
}

func (f reuseFixture) getZnodePath(service string) string {
	if f.layouts[service] != "" {
		return "/services/" + service + "/one"
	}
	return "/servers/" + service + "/one"
}

// createZnode appends extraFields to the native document.
func (f reuseFixture) createZnode(service, extraFields string) {
	document := fmt.Sprintf(`{"address":%q,"protocol":"http"%s}`, f.address, extraFields)
	if f.layouts[service] != "" {
		host, port, _ := net.SplitHostPort(f.address)
		document = fmt.Sprintf(`{"address":%q,"port":%s}`, host, port)
	}
	testutil.Must(f.reg.Zoo().Create(newContext(f.t), f.getZnodePath(service), []byte(document), zoo.Ephemeral, zoo.WithParents()))
	testutil.WaitUntil(f.t, service+" is listed", func() bool { return f.gw.Knows(service, f.address) })
}

func (f reuseFixture) expireZnode(service string) {
	testutil.RequireNoError(f.t, f.reg.Zoo().Delete(newContext(f.t), f.getZnodePath(service), zoo.AnyVersion))
	testutil.WaitUntil(f.t, service+" has expired", func() bool { return !f.gw.Knows(service, f.address) })
}

func TestReusedAddressIsRemovedFromExpiredService(t *testing.T) {
	t.Parallel()
	for _, layouts := range []map[string]string{{}, {"orders": "curator"}, {"billing": "curator"}} {
		// "+" creates a znode, and "-" expires it.
		for _, events := range []string{"+orders +billing -orders", "+orders -orders +billing", "+billing -billing +orders -orders +billing"} {
			t.Run(fmt.Sprint(layouts, events), func(t *testing.T) {
				t.Parallel()
				f := newReuseFixture(t, layouts)
				for event := range strings.FieldsSeq(events) {
					if event[0] == '-' {
						f.expireZnode(event[1:])
						continue
					}
					f.createZnode(event[1:], "")
					assertResponsePrefix(f.gatewayFixture, "any", "/"+event[1:], "200")
				}
				assertResponsePrefix(f.gatewayFixture, "any", "/orders", "503")
				assertResponsePrefix(f.gatewayFixture, "any", "/billing", "200")
			})
		}
	}
}

func TestReusedAddressIsRemovedFromDeadServiceBeforeExpiry(t *testing.T) {
	t.Parallel()
	f := newReuseFixture(t, nil)
	orders := httptest.NewServer(newNamedHandler("orders"))
	f.address = orders.Listener.Addr().String()
	f.createZnode("orders", "")
	assertResponsePrefix(f.gatewayFixture, "any", "/orders", "200 orders")
	orders.Close()
	assertResponsePrefix(f.gatewayFixture, "any", "/orders", "50")

	billing := &httptest.Server{Listener: testutil.Must(net.Listen("tcp", f.address)), Config: &http.Server{Handler: newNamedHandler("billing")}}
	billing.Start()
	defer billing.Close()
	f.createZnode("billing", "")
	assertResponsePrefix(f.gatewayFixture, "any", "/billing", "200 billing")
	if endpoints := f.getServiceStats("orders").Endpoints; len(endpoints) > 0 {
		t.Errorf("orders still dials %+v", endpoints)
	}
	assertResponsePrefix(f.gatewayFixture, "any", "/orders", "503")
}

func TestOneProcessServesTwoServices(t *testing.T) {
	t.Parallel()
	f := newReuseFixture(t, nil)
	f.createZnode("orders", `,"id":"a1"`)
	f.createZnode("billing", `,"id":"a1"`)
	assertResponsePrefix(f.gatewayFixture, "any", "/orders", "200")
	assertResponsePrefix(f.gatewayFixture, "any", "/billing", "200")
	f.expireZnode("orders")
	assertResponsePrefix(f.gatewayFixture, "any", "/orders", "200")
}

func TestServicesOfOneSessionSurviveItsExpiry(t *testing.T) {
	t.Parallel()
	f := newReuseFixture(t, nil)
	// The gateway infers a shared session only if both pairs of changes occur within a second, so retry on a loaded machine.
	testutil.WaitUntil(t, "both expired instances serve", func() bool {
		f.address = startTestServer(t, newNamedHandler(rand.Text()), nil)
		f.createZnode("orders", "")
		f.createZnode("billing", "")
		expected := sendRawTarget(f.gatewayFixture, "any", "/orders")
		f.expireZnode("orders")
		f.expireZnode("billing")
		return strings.HasPrefix(expected, "200") && sendRawTarget(f.gatewayFixture, "any", "/orders") == expected
	})
}

func TestReusedAddressIsRemovedFromSnapshot(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers, directory := zootest.Start(t), t.TempDir()
	proxy := zootest.NewProxy(t, servers)
	f := reuseFixture{gatewayFixture: startGatewayOn(t, gateway.Config{Routes: []gateway.Route{{Service: "orders"}, {Prefix: "/billing", Service: "billing"}}}, servers)}
	f.address = startTestServer(t, newNamedHandler("server"), nil)
	f.createZnode("orders", `,"routes":["/orders"]`)
	f.createZnode("billing", `,"routes":["/billing"]`)
	first := startGatewayOn(t, gateway.Config{}, proxy.Addr(), registry.WithStateDir(directory))
	testutil.WaitUntil(t, "billing is listed", func() bool { return first.gw.Knows("billing", f.address) })
	testutil.RequireNoError(t, first.stop())
	f.expireZnode("orders")

	proxy.Partition()
	restarted := startGatewayOn(t, gateway.Config{}, proxy.Addr(), registry.WithStateDir(directory))
	proxy.Heal()
	testutil.WaitUntil(t, "orders has expired", func() bool { return !restarted.gw.Knows("orders", f.address) })
	assertResponsePrefix(restarted, "any", "/orders", "503")
}
