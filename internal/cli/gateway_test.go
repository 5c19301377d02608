package cli

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/cli/gatewayconfig"
	"github.com/usherlb/usher/internal/cli/gatewayserver"
	"github.com/usherlb/usher/internal/cli/input"
	"github.com/usherlb/usher/internal/testutil"
)

func writeConfig(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "gateway.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func encodeUTF16(text string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		b = append(b, byte(unit), byte(unit>>8))
	}
	return string(b)
}

// fileEncodings are the ways in which editors store the same text.
var fileEncodings = map[string]func(string) string{
	"plain":        func(s string) string { return s },
	"BOM and CRLF": func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
	"UTF-16":       encodeUTF16,
}

func TestConfigErrorsHaveLineNumbers(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ text, expected string }{
		{"routes:\n  - service: a\n    prefx: /a\n", `3: unknown key "prefx"`},
		{"zk: a\nlogger: b\n", `2: unknown key "logger"`},
		{"zk: a\n\nzk: b\n", `3: mapping key "zk" already defined at line 1`},
		{"routes:\n  - service: a\n    timeout: 30\n", "3: `30` must be a duration"},
		{"limits:\n  buffer_bytes: 64M\n", "2: `64M` must be a size"},
		{"zk: a\ntrusted_proxies: 127.0.0.1\n", "2: `127.0.0.1` must be a list"},
		{"- a\n", `1: this must be "key: value" pairs`},
		{"zk: a: b\n", "1: mapping values"},
		{"zk: a\nroutes:\n  - service: a\n    prefix: /a\n   host: b\n  - service: b\n", "5: did not find expected"},
		{"zk: a\nroutes:\n\t- service: a\n", "3: found character"},
		{"zk: a\nadmin: \"b\nlisten: c\n", "2: found unexpected end"},
		{"zk: a\nadmin: *b\nlisten: c\n", "2: unknown anchor"},
		{"zk: a\nadmin: \x01\nlisten: c\n", "2: control characters"},
		{"zk: a\n---\nadmin: b\n", "3: a second document"},
		{"routes:\n  - service: a\n  -\n  - service: b\n", "3: a list has an empty item"},
		{"routes:\n  - service: a\n  - service: b\n    prefix: b\n", "4: routes.1.prefix: "},
		{"routes:\n  - service: a\n  - prefix: /b\n", "3: routes.1.service: "},
		{"routes:\n  - service: a\n  - service: b\n", "3: routes.1: it matches the same requests"},
		{"services:\n  z: &z\n    protocol: smtp\n  a:\n    <<: *z\n    backends: [localhost:1]\n", "3: services.a.protocol: "},
		{"services:\n  a:\n    backends:\n      - localhost:1\n      - localhost\n", "5: services.a.backends.1: "},
		{"services:\n  a:\n    tls:\n", "3: services.a.tls: is empty"},
		{"tls:\n  client_ca:\n", "2: tls.client_ca: no file"},
		{"tls:\n  certificates:\n    - key: k\n      cert: missing.pem\n", "4: tls.certificates.0.cert: "},
		{"zk: a\nlisten: 8080\n", "2: listen: "},
	} {
		for encoding, encode := range fileEncodings {
			path := writeConfig(t, encode(tt.text))
			code, _, stderr := runUsher(t, "gateway", "--config", path, "--check")
			if code != exit.Failure || !strings.Contains(stderr, path+":"+tt.expected) {
				t.Errorf("%q, %s: %d, %q; expected line %s", tt.text, encoding, code, stderr, tt.expected)
			}
		}
	}
}

func TestCheckNeitherListensNorConnects(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	usedAddress := newListener(t).Addr().String()
	for _, text := range []string{"", "# nothing\n", "---\n", "routes:\nservices:\n---\n", "listen: " + usedAddress + "\nzk: " + usedAddress} {
		if code, stdout, stderr := runUsher(t, "gateway", "--check", "--config", writeConfig(t, text)); code != exit.OK || !strings.HasSuffix(stdout, " is valid\n") {
			t.Errorf("%q: %d, %q, %q", text, code, stdout, stderr)
		}
	}
	for expected, args := range map[string][]string{
		"needs --config":  {"--check"},
		"names no file":   {"--check", "--config", ""},
		"absent.yaml":     {"--check", "--config", "absent.yaml"},
		"larger than":     {"--check", "--config", writeConfig(t, strings.Repeat("#", input.MaxBytes+1))},
		"yaml:2: listen:": {"--zk", usedAddress, "--state-dir", t.TempDir(), "--config", writeConfig(t, "\nlisten: "+usedAddress)},
	} {
		if code, _, stderr := runUsher(t, append([]string{"gateway"}, args...)...); code != exit.Failure || !strings.Contains(stderr, expected) {
			t.Errorf("%q: %d, %q; expected %q", args, code, stderr, expected)
		}
	}
}

func TestFlagsOverrideEnvironmentOverridesFile(t *testing.T) {
	o := gatewayOptions{
		config:    writeConfig(t, "listen: :1\nadmin: :2\nzk: file\nstate_dir: state\n"),
		addresses: gatewayserver.Addresses{Traffic: defaultListen, Admin: defaultAdmin},
		isFlagSet: func(string) bool { return false },
	}
	assertConfig := func(expected ...string) {
		t.Helper()
		f, err := o.loadConfig()
		if err != nil {
			t.Fatal(err)
		}
		if actual := []string{f.Listen, f.Admin, f.ZK, f.StateDir}; !reflect.DeepEqual(actual, expected) {
			t.Errorf("actual %q, expected %q", actual, expected)
		}
	}
	t.Setenv("USHER_ZK", "")
	t.Setenv("USHER_STATE_DIR", "")
	assertConfig(":1", ":2", "file", filepath.Join(filepath.Dir(o.config), "state"))
	t.Setenv("USHER_ZK", "env")
	t.Setenv("USHER_STATE_DIR", "env")
	assertConfig(":1", ":2", "env", "env")
	o.zk.servers, o.stateDir, o.isFlagSet = "flag", "flag", func(string) bool { return true }
	assertConfig(defaultListen, defaultAdmin, "flag", "flag")
}

func TestDocumentedFilesAreRead(t *testing.T) {
	t.Parallel()
	if code, _, stderr := runUsher(t, "gateway", "--check", "--config", "../../examples/gateway.yaml"); code != exit.OK {
		t.Error(stderr)
	}
	page, err := os.ReadFile("../../docs/configuration.md")
	blocks := regexp.MustCompile("(?s)```yaml(.*?)```").FindAllSubmatch(page, -1)
	if len(blocks) == 0 {
		t.Fatalf("no examples: %v", err)
	}
	for _, block := range blocks {
		var f gatewayconfig.File
		if err := f.Read(writeConfig(t, string(block[1]))); err != nil {
			t.Errorf("%v in%s", err, block[1])
		}
	}
}

func TestPathsAreRelativeToTheFile(t *testing.T) {
	t.Parallel()
	absolutePath := filepath.Join(t.TempDir(), "key")
	path := writeConfig(t, "tls: {client_ca: p, certificates: [{cert: p, key: p}]}\nservices: {a: {tls: {ca: p, cert: p, key: '"+absolutePath+"'}}}")
	var f gatewayconfig.File
	if err := f.Read(path); err != nil {
		t.Fatal(err)
	}
	p, certificate, backend := filepath.Join(filepath.Dir(path), "p"), f.TLS.Certificates[0], f.Services["a"].TLS
	actual := []string{f.StateDir, f.TLS.ClientCA, certificate.Cert, certificate.Key, backend.CA, backend.Cert, backend.Key}
	if expected := []string{"", p, p, p, p, p, absolutePath}; !reflect.DeepEqual(actual, expected) {
		t.Errorf("actual %q, expected %q", actual, expected)
	}
}
