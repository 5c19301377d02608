package zoo

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/internal/driver"
	"github.com/usherlb/usher/zoo/internal/wire"
	"github.com/usherlb/usher/zoo/zootest"
)

func newTestDigest(t *testing.T, user, password string) Digest {
	t.Helper()
	d, err := NewDigest(user, password)
	testutil.RequireNoError(t, err)
	return d
}

func openClientAs(t *testing.T, servers string, d Digest, operators ...Identity) *Client {
	t.Helper()
	c, err := Connect(servers, Config{
		Digest: d, Operators: operators, SharedParents: []string{"/shared"}, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func TestPermissionsByClientAndPath(t *testing.T) {
	t.Parallel()
	ctx, servers := newTestContext(t), zootest.Start(t)
	team, ops := newTestDigest(t, "team", "pass:word"), newTestDigest(t, "ops", "other")
	clients := map[string]*Client{
		"teammate":  openClientAs(t, servers+"/a/b", team),
		"operator":  openClientAs(t, servers+"/a/b", ops),
		"otherUser": openClientAs(t, servers+"/a/b", newTestDigest(t, "stranger", "third")),
		"mistyped":  openClientAs(t, servers+"/a/b", newTestDigest(t, "team", "password")),
		"anonymous": openClientAs(t, servers+"/a/b", Digest{}),
	}
	creator := openClientAs(t, servers+"/a/b", team, ops.Identity())
	_, err := clients["anonymous"].Create(ctx, "/", nil, Persistent)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, clients["anonymous"].Delete(ctx, "/", AnyVersion)) // /a keeps the open ACL.

	// Each string lists the permitted operations: read, write, create, delete.
	for _, tt := range []struct{ path, teammate, operator, others string }{
		{"/", "rwcd", "rwcd", "r-c-"},
		{"/shared", "r-c-", "rwcd", "r-c-"},
		{"/shared/service", "rwcd", "rwcd", "r---"},
		{"/shared/service/instance", "rwcd", "rwcd", "r---"},
		{"/shared-not", "rwcd", "rwcd", "----"},
		{"/locks/one", "rwcd", "rwcd", "----"},
	} {
		for name, c := range clients {
			childToDelete := joinPath(tt.path, "victim-of-"+name)
			_, err := creator.Create(ctx, childToDelete, nil, Persistent, WithParents())
			testutil.RequireNoError(t, err)
			_, _, readErr := c.Get(ctx, tt.path)
			_, writeErr := c.Set(ctx, tt.path, nil, AnyVersion)
			_, createErr := c.Multi(ctx, CreateOp(joinPath(tt.path, name), nil, Ephemeral))
			actual := []byte("rwcd")
			for i, err := range []error{readErr, writeErr, createErr, c.Delete(ctx, childToDelete, AnyVersion)} {
				if err != nil {
					requireErrorIs(t, err, ErrNoAuth)
					actual[i] = '-'
				}
			}
			expected, isPrivileged := map[string]string{"teammate": tt.teammate, "operator": tt.operator}[name]
			if !isPrivileged {
				expected = tt.others
			}
			if string(actual) != expected {
				t.Errorf("%s on %s may %s, expected %s", name, tt.path, actual, expected)
			}
		}
	}
	_, err = openClientAs(t, servers, Digest{}).Set(ctx, "/a", []byte("still open"), AnyVersion)
	testutil.RequireNoError(t, err)

	_, _, err = clients["mistyped"].Get(ctx, "/locks")
	if text := fmt.Sprint(err); !strings.Contains(text, `digest user "team"`) || !strings.Contains(text, "any password") {
		t.Errorf("the error does not mention the password: %v", err)
	}
}

func TestCredentialsPrecedeEveryRequest(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	ctx, proxy := newTestContext(t), zootest.NewProxy(t, zootest.Start(t))
	c := openClientAs(t, proxy.Addr(), newTestDigest(t, "team", "secret"))
	_, err := c.Create(ctx, "/private", nil, Persistent)
	testutil.RequireNoError(t, err)
	for _, injectFault := range []func(){proxy.Cut, proxy.Expire} {
		before, _ := c.Status()
		injectFault()
		for status := before; status.Epoch == before.Epoch; status, _ = c.Status() {
			_, _, err = c.Get(ctx, "/private")
			testutil.RequireNoError(t, err)
		}
	}
}

func TestIdentities(t *testing.T) {
	t.Parallel()
	// The well-known result of ZooKeeper's DigestAuthenticationProvider for super:test.
	const text = "digest:super:D/InIHSb7yEEbrWz8b9l71RjZJU="
	if parsed, err := ParseIdentity(text); err != nil || parsed != newTestDigest(t, "super", "test").Identity() || parsed.Text() != text {
		t.Errorf("actual %q, %v", parsed.Text(), err)
	}
	for _, bad := range []string{"", "ops:hunter2", "digest:ops:hunter2", "digest:hunter2", "world:anyone", "x509:hunter2", "x509:CN=a\nhunter2"} {
		if _, err := ParseIdentity(bad); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("ParseIdentity(%q): %v", bad, err)
		}
	}
	if _, err := Connect("127.0.0.1:1", Config{Operators: []Identity{{"x509", "CN=ops"}}}); err == nil {
		t.Error("operators without credentials were accepted, though they protect nothing")
	}
}

func TestAConfigPrintsNoPassword(t *testing.T) {
	t.Parallel()
	cfg := Config{Digest: newTestDigest(t, "team", "hunter2")}
	var out bytes.Buffer
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
		fmt.Fprintf(&out, verb+verb, cfg, &struct{ hidden Config }{cfg})
	}
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "config", cfg, "digest", cfg.Digest)
	if !strings.Contains(out.String(), "team") || strings.Contains(out.String(), "hunter2") {
		t.Error(out.String())
	}
}

func TestInvalidChildNamesAreDropped(t *testing.T) {
	t.Parallel()
	ctx, servers := newTestContext(t), zootest.Start(t)
	direct := openClient(t, servers, 0)
	for _, name := range []string{"good", "~~", "~~|~~|x"} {
		_, err := direct.Create(ctx, "/parent/"+name, nil, Persistent, WithParents())
		testutil.RequireNoError(t, err)
	}

	// The relay simulates a faulty server, which lists ".." and "../../x".
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	var relay sync.WaitGroup
	t.Cleanup(func() { lis.Close(); relay.Wait() })
	relay.Go(func() {
		client, err := lis.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		server, err := net.Dial("tcp", direct.ensemble.servers[0])
		if err != nil {
			return
		}
		relay.Go(func() { _, _ = io.Copy(server, client); server.Close() })
		for {
			frame, err := wire.ReadFrame(server, driver.MaxReplySize)
			if err != nil {
				return
			}
			if bytes.Contains(frame, []byte("good")) {
				frame = bytes.ReplaceAll(bytes.ReplaceAll(frame, []byte("~~|"), []byte("../")), []byte("\x02~~"), []byte("\x02.."))
			}
			_, _ = client.Write(wire.Record(frame).Frame())
		}
	})
	names, stat, err := openClient(t, lis.Addr().String()+direct.ensemble.chroot, 0).Children(ctx, "/parent")
	if err != nil || stat.NumChildren != 3 || !slices.Equal(names, []string{"good"}) {
		t.Errorf("actual %q of %d, %v", names, stat.NumChildren, err)
	}
}

func TestSharedTreeIsAccessibleToOtherUsers(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	owner, otherClient := openClientAs(t, servers, newTestDigest(t, "orders", "one")), openClientAs(t, servers, newTestDigest(t, "java", "two"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	node := owner.KeepNodeAt("/services/orders/one", []byte("mine"), nil)
	if err := node.Wait(ctx); err != nil {
		t.Fatal(err)
	}
	if _, _, err := otherClient.Get(ctx, "/services/orders/one"); err != nil {
		t.Errorf("reading: %v", err)
	}
	if _, err := otherClient.Set(ctx, "/services/orders/one", nil, AnyVersion); !errors.Is(err, ErrNoAuth) {
		t.Errorf("writing: %v", err)
	}
	if _, err := otherClient.Create(ctx, "/services/orders/two", nil, Ephemeral); err != nil {
		t.Errorf("joining: %v", err)
	}
	if err := cmp.Or(otherClient.Delete(ctx, "/services/orders/two", AnyVersion), node.Close(ctx)); err != nil {
		t.Errorf("leaving: %v", err)
	}
}
