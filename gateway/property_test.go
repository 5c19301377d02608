package gateway_test

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

// generator derives the parts of a message from a seed.
type generator struct{ *rand.Rand }

func (g generator) chooseOne(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) generateText(alphabet string, maxLength int) string {
	b := make([]byte, g.IntN(maxLength+1))
	for i := range b {
		b[i] = alphabet[g.IntN(len(alphabet))]
	}
	return string(b)
}

func (g generator) generateHeaders(prefix string) http.Header {
	h := http.Header{}
	for range g.IntN(6) {
		h.Add(prefix+g.generateText("ab_.1", 2), string(bytes.Trim([]byte(g.generateText("az09 \t,;:\"=\x80\xff", 1<<g.IntN(12))), " \t")))
	}
	return h
}

var bodySource = newPayload(1 << 19).Body

func (g generator) generateBody() []byte { return bodySource[g.IntN(256):][:g.IntN(1<<g.IntN(19))] }

func describeBody(r io.Reader) string {
	sum := crc32.NewIEEE()
	n, err := io.Copy(sum, r)
	return fmt.Sprint(n, sum.Sum32(), err)
}

// removeHopHeaders returns a copy of h without the headers that the gateway adds or that vary per hop.
func removeHopHeaders(h http.Header) http.Header {
	h = h.Clone()
	for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host", "X-Request-Id", "Connection", "Content-Length", "Date"} {
		h.Del(name)
	}
	return h
}

// serveGeneratedResponse generates a response from the request's seed, and describes the request in the Seen header.
func serveGeneratedResponse(w http.ResponseWriter, r *http.Request) {
	g := generator{rand.New(rand.NewPCG(testutil.Must(strconv.ParseUint(r.Header.Get("Seed"), 10, 64)), 2))}
	w.Header().Set("Seen", fmt.Sprintf("%+q", fmt.Sprint(r.Method, r.Host, r.RequestURI, removeHopHeaders(r.Header), describeBody(r.Body), r.Trailer)))
	maps.Copy(w.Header(), g.generateHeaders("H-"))
	w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
	status, body, trailers := testutil.Must(strconv.Atoi(g.chooseOne("200", "200", "201", "204", "304", "404", "418"))), g.generateBody(), g.generateHeaders("T-")
	if status == 204 || status == 304 { // net/http's HTTP/1.1 and HTTP/2 servers send different headers for these statuses.
		w.WriteHeader(status)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	if r.Method == "HEAD" || g.IntN(2) == 0 {
		trailers = nil
	}
	for name := range trailers {
		w.Header().Add("Trailer", name)
	}
	if len(trailers) == 0 && g.IntN(2) == 0 {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	w.WriteHeader(status)
	for len(body) > 0 {
		n := 1 + g.IntN(len(body))
		flushText(w, string(body[:n]))
		body = body[n:]
	}
	maps.Copy(w.Header(), trailers)
}

// runGeneratedExchange sends a request generated from seed, and describes what the server and the client received.
func runGeneratedExchange(c httpClient, downstream string, seed uint64) string {
	g := generator{rand.New(rand.NewPCG(seed, 1))}
	method := g.chooseOne("GET", "HEAD", "POST", "PUT", "DELETE", "PATCH", "REPORT")
	var body []byte
	if method != "GET" && method != "HEAD" {
		body = g.generateBody()
	}
	req := c.newRequest(method, "/"+g.generateText("ab/~:@;=", 20)+g.chooseOne("", "%2F", "%20%c3%A9", "?", "?a=/../&b=%zz"), bytes.NewReader(body))
	req.Host, req.Header = g.chooseOne("a.test", "B.test:81", "[::1]"), g.generateHeaders("H-")
	req.Header.Set("Seed", fmt.Sprint(seed))
	req.Header.Set("User-Agent", "generator")
	req.Header.Set("Cookie", g.chooseOne("a=1", "a=1; b=2; c=3"))
	if downstream != protocolHTTP10 && len(body) > 0 && g.IntN(2) == 0 {
		req.ContentLength, req.Trailer = -1, g.generateHeaders("T-")
	}
	resp, err := c.RoundTrip(req)
	if err != nil {
		c.t.Fatalf("seed %d: %v", seed, err)
	}
	defer resp.Body.Close()
	actual := describeBody(resp.Body)
	if downstream == protocolHTTP10 { // HTTP/1.0 has no trailers.
		resp.Header.Del("Trailer")
	}
	return fmt.Sprint(resp.StatusCode, actual, resp.Trailer, removeHopHeaders(resp.Header))
}

func TestProxiedExchangeEqualsADirectOne(t *testing.T) {
	forEachProtocolPair(t, func(p protocolPair) {
		fixture := startGateway(p.T, gateway.Config{})
		fixture.addHTTPBackend(p.upstream, serveGeneratedResponse)
		direct := newHTTPClient(p.T, p.downstream, startHTTPBackend(p.T, newProtocols(p.downstream), serveGeneratedResponse))
		proxied := newHTTPClient(p.T, p.downstream, fixture.addr)
		for seed := range uint64(150) {
			if actual, expected := runGeneratedExchange(proxied, p.downstream, seed), runGeneratedExchange(direct, p.downstream, seed); actual != expected {
				p.Fatalf("seed %d:\nproxied %q\ndirect  %q", seed, actual, expected)
			}
		}
	})
}
