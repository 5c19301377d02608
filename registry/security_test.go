package registry

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func newDigest(t *testing.T, user, password string) zoo.Digest {
	t.Helper()
	d, err := zoo.NewDigest(user, password)
	testutil.RequireNoError(t, err)
	return d
}

func writeSecretFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "secret")
	testutil.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestACLsIsolateIdentities(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	servers, ops := zootest.Start(t)+"/prod", newDigest(t, "ops", "one")
	connectAs := func(user, password string, opts ...Option) *Client {
		return connectClient(t, servers, append(opts, WithDigest(newDigest(t, user, password)), WithOperators(ops.Identity()))...)
	}
	shop, billing := connectAs("shop", "two"), connectAs("billing", "three")
	first := registerInstance(t, shop, "orders", "127.0.0.1:1")
	registerInstance(t, connectAs("shop", "two"), "orders", "127.0.0.1:2")
	registerInstance(t, billing, "invoices", "127.0.0.1:3")
	watcher := startWatcher(t, connectClient(t, servers), "orders")
	waitForNext(t, watcher.Next, hasAddresses("127.0.0.1:1", "127.0.0.1:2"))

	drain := func(s *Settings) error { s.Drained = []string{"127.0.0.1:1"}; return nil }
	var logs testutil.LogRecorder
	for _, unauthorized := range []*Client{billing, connectAs("shop", "hunter2", withLogRecorder(&logs)), connectClient(t, servers)} {
		registration, err := unauthorized.Register(Instance{Service: "orders", Address: "127.0.0.1:4"})
		testutil.RequireNoError(t, err)
		_, updateErr := unauthorized.UpdateSettings(ctx, "orders", drain)
		_, replaceErr := unauthorized.ReplaceSettings(ctx, "orders", Settings{})
		_, setErr := unauthorized.Zoo().Set(ctx, first.node.Path(), nil, zoo.AnyVersion)
		for i, err := range []error{registration.Wait(ctx), updateErr, replaceErr, setErr, unauthorized.Zoo().Delete(ctx, first.node.Path(), zoo.AnyVersion)} {
			if !errors.Is(err, zoo.ErrNoAuth) {
				t.Errorf("attempt %d: got %v, expected ErrNoAuth", i, err)
			}
		}
		testutil.RequireNoError(t, registration.Close())
	}
	testutil.WaitUntil(t, "the access error is logged", func() bool { return strings.Count(logs.String(), "any password") > 0 })
	if strings.Count(logs.String(), "hunter2") > 0 {
		t.Error("the password is in the log")
	}
	if err := shop.Zoo().Delete(ctx, getServicePath("invoices"), zoo.AnyVersion); !errors.Is(err, zoo.ErrNoAuth) {
		t.Errorf("the team that created /servers may delete from it: %v", err)
	}

	_, err := connectClient(t, servers, WithDigest(ops)).UpdateSettings(ctx, "orders", drain)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, first.Leave(ctx))
	waitForNext(t, watcher.Next, func(v *View) bool { return hasAddresses("127.0.0.1:2")(v) && len(v.Settings.Drained) == 1 })
}

func TestSecretsAllowBOMAndWhitespace(t *testing.T) {
	expected := newDigest(t, "shop", "hunter2: x").Identity()
	for _, text := range []string{"shop:hunter2: x", "shop:hunter2: x\n", "\ufeffshop:hunter2: x\r\n\r\n", " shop:hunter2: x "} {
		t.Setenv("USHER_ZK_AUTH", text)
		fromEnv, err := SecurityFromEnv()
		testutil.RequireNoError(t, err)
		for _, s := range []Security{fromEnv, {AuthFile: writeSecretFile(t, text)}} {
			cfg, err := s.Load()
			if err != nil || cfg.Digest.Identity() != expected {
				t.Errorf("%q: %v", text, err)
			}
			if result := fmt.Sprintf("%v %+v %#v", s, &s, cfg); strings.Contains(result, "hunter2") {
				t.Error(result)
			}
		}
	}
	cfg, err := Security{OperatorsFile: writeSecretFile(t, "\ufeff# on call; by day\r\n"+expected.Text()+"\r\n\r\nX509:CN=a,O=b; x509:CN=c\r\n")}.Load()
	if actual := fmt.Sprint(cfg.Operators); err != nil || actual != "[digest:shop x509:CN=a,O=b x509:CN=c]" {
		t.Errorf("got %s, %v", actual, err)
	}
	t.Setenv("USHER_ZK_AUTH_FILE", "another")
	if _, err := Connect(t.Context(), "127.0.0.1:1"); err == nil || !strings.Contains(err.Error(), "both set") {
		t.Errorf("two sources of credentials: %v", err)
	}
}

func TestSecretErrorsOmitTheSecret(t *testing.T) {
	t.Parallel()
	file := func(text string) string { return writeSecretFile(t, text) }
	for _, tt := range []struct {
		security Security
		expected string
	}{
		{Security{AuthFile: file("")}, "user:password"},
		{Security{AuthFile: file("hunter2\n")}, "user:password"},
		{Security{AuthFile: file("a:hunter2\nb:hunter2")}, "one line"},
		{Security{AuthFile: file("\xff\xfea\x00:\x00b\x00")}, "UTF-8"},
		{Security{AuthFile: file("a:" + strings.Repeat("hunter2", 200))}, "longer"},
		{Security{AuthFile: "shop:hunter2"}, "looks like the secret"},
		{Security{OperatorsFile: file("digest:ops:hunter2")}, "not the password"},
		{Security{OperatorsFile: file("\n")}, "no operator"},
		{Security{CAFile: file("hunter2")}, "no PEM"},
		{Security{CAFile: file("-----BEGIN CERTIFICATE-----\nhunter2")}, "PEM block 1"},
		{Security{KeyFile: file("hunter2")}, "both"},
		{Security{CertFile: file("hunter2"), KeyFile: file("hunter2")}, "PEM"},
	} {
		if _, err := tt.security.Load(); err == nil || !strings.Contains(err.Error(), tt.expected) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, expected %q and no secret", err, tt.expected)
		}
	}
	if _, err := CanonicalAddress("shop:hunter2@db:5432"); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("an address with a password: %v", err)
	}
}

func TestRedactMetadata(t *testing.T) {
	t.Parallel()
	secret := map[string]string{
		"db": "postgres://shop:pw@db/x", "hook": "https://h/x?a=1&access_token=t", "header": "Bearer abcdefghij", "id": "eyJa.eyJb.c",
	}
	for name := range strings.FieldsSeq("token X-Auth-Token PASSWORD db.passwd clientSecret key api_key apiKey APIKEY accessKeyId auth db_pass Authorization") {
		secret[name] = "value"
	}
	for name, result := range RedactMetadata(secret) {
		if result != redacted || secret[name] == redacted {
			t.Errorf("%s is shown as %q, and is now %q", name, result, secret[name])
		}
	}
	plain := map[string]string{"zone": "a", "version": "v2", "keyspace": "k", "author": "a@example.com", "docs": "https://h:8443/@x", "plan": "basic"}
	for name, result := range RedactMetadata(plain) {
		if result != plain[name] {
			t.Errorf("%s is hidden", name)
		}
	}
}

func TestSnapshotsArePrivateAndStayInTheirDirectory(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "state")
	file := newSnapshotFile(dir, "zk:2181/../..", newNativeKey("../../orders"))
	testutil.RequireNoError(t, file.write(nil, time.Now()))
	entries, err := os.ReadDir(dir)
	if err != nil || len(entries) != 1 || filepath.Join(dir, entries[0].Name()) != file.path {
		t.Fatalf("the directory holds %v, %v", entries, err)
	}
	for _, path := range []string{dir, file.path} {
		info, err := os.Stat(path)
		testutil.RequireNoError(t, err)
		if runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}
