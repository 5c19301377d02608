package zoo

import (
	"strings"
	"testing"
)

var connectStrings = map[string]string{
	"zk":                              "zk:2181",
	"\ufeff B:02182 , a,,a:2181/\r\n": "a:2181,b:2182",
	"b,a /prod/eu/":                   "a:2181,b:2181/prod/eu",
	"[::1]:1,::1,[0::2]":              "[::1]:1,[::1]:2181,[::2]:2181",
}

func TestConnectStrings(t *testing.T) {
	for text, expected := range connectStrings {
		if actual, err := parseEnsemble(text); err != nil || actual.String() != expected {
			t.Errorf("%q gave %q, %v; expected %q", text, actual, err, expected)
		}
	}
	for text, cause := range map[string]string{
		"": "no ZooKeeper server", "/x": "no ZooKeeper server",
		"a:": "port", "a:0": "port", "a:70000": "port",
		":2181": "host", "a b": "host", "a:1;b:1": "host",
		"zk://a": "scheme", "me:secret@a": "credentials", "me:secret/x@a": "credentials",
		"a/x,b/x": "once", "a/x/../y": "node name", "a/x /": "space",
	} {
		_, err := parseEnsemble(text)
		if err == nil || !strings.Contains(strings.Split(err.Error(), ": expected")[0], cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v, expected an error about %q", text, err, cause)
		}
	}
}

func TestSessionTimeoutWithoutAUnitIsRefused(t *testing.T) {
	if _, err := Connect("127.0.0.1:1", Config{SessionTimeout: 5000}); err == nil {
		t.Fatal("5000 ns was accepted")
	}
}

func FuzzParseEnsemble(f *testing.F) {
	for text := range connectStrings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := parseEnsemble(text)
		if err != nil {
			return
		}
		if retryPaths, err := parseEnsemble(first.String()); err != nil || retryPaths.String() != first.String() {
			t.Fatalf("%q gave %q, which gave %q, %v", text, first, retryPaths, err)
		}
	})
}
