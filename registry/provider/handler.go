package provider

import (
	"bufio"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/usherlb/usher/internal/meter"
	"github.com/usherlb/usher/loadreport"
)

var (
	loadHeader = http.CanonicalHeaderKey(loadreport.HeaderName)
	shedHeader = http.CanonicalHeaderKey(loadreport.ShedHeader)
	// timeoutHeaders are meter.TimeoutHeaders in canonical form.
	timeoutHeaders = func() (keys [len(meter.TimeoutHeaders)]string) {
		for i, name := range meter.TimeoutHeaders {
			keys[i] = http.CanonicalHeaderKey(name)
		}
		return keys
	}()
)

// recordingHandler admits and measures the requests that next serves, and answers probes.
type recordingHandler struct {
	meter      *meter.Meter
	next       http.Handler
	instanceID string
}

func (h recordingHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet && r.URL.Path == loadreport.ProbeMethod {
		reply := loadreport.AppendInstanceID(h.meter.BuildReport().Append(nil), h.instanceID)
		w.Header()[loadHeader] = []string{base64.RawStdEncoding.EncodeToString(reply)}
		w.WriteHeader(http.StatusNoContent)
		return
	}

	call, err := h.admitRequest(r)
	if err != nil {
		w.Header()[loadHeader] = []string{h.meter.BuildReport().Header()}
		w.Header()[shedHeader] = []string{h.instanceID}
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	resp := &responseWriter{ResponseWriter: w, meter: h.meter, call: call}
	outcome := meter.ServerError // unless the handler returns
	defer func() {
		if r.Context().Err() != nil {
			outcome = meter.Canceled // The response most likely results from the cancellation.
		}
		resp.call.End(outcome)
	}()
	h.next.ServeHTTP(resp, r)
	resp.finalizeHeader(http.StatusOK)
	outcome = meter.ClassifyHTTPStatus(resp.status)
}

// admitRequest begins the call of r. Health checks and requests that may become streams are never shed.
func (h recordingHandler) admitRequest(r *http.Request) (meter.Call, error) {
	mayStream := r.Method == http.MethodConnect || len(r.Header["Upgrade"]) > 0 ||
		strings.Contains(r.Header.Get("Accept"), "text/event-stream") ||
		strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") ||
		strings.HasPrefix(r.Header.Get("Content-Type"), "application/connect+")
	if mayStream || meter.IsHealthCheck(r.URL.Path) {
		return h.meter.BeginCall(), nil
	}
	return h.meter.Admit(r.URL.Path, getRequestTimeout(r))
}

// getRequestTimeout returns the shortest timeout that the headers of r state.
func getRequestTimeout(r *http.Request) time.Duration {
	timeout := meter.NoTimeout
	for i, key := range timeoutHeaders {
		if values := r.Header[key]; len(values) > 0 {
			timeout = min(timeout, meter.ParseTimeout(meter.TimeoutHeaders[i], values[0]))
		}
	}
	return timeout
}

// responseWriter adds a load report to the header, and records the status and whether the response is streamed.
type responseWriter struct {
	http.ResponseWriter
	meter  *meter.Meter
	call   meter.Call
	status int // 0 until the header is final
}

// finalizeHeader records status and adds the load report. It is called before any operation that sends the header.
func (r *responseWriter) finalizeHeader(status int) {
	if r.status != 0 {
		return
	}
	r.status = status
	report := r.meter.BuildReport()
	report.InFlight-- // excludes this request
	header := r.Header()
	header[loadHeader] = []string{report.Header()}
	// The handler ran, so a marker that it forwarded is removed.
	delete(header, shedHeader)
	delete(header, loadreport.ShedHeader)
}

func (r *responseWriter) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		r.finalizeHeader(status)
	}
	r.ResponseWriter.WriteHeader(status)
}

func (r *responseWriter) Write(b []byte) (int, error) {
	r.finalizeHeader(http.StatusOK)
	return r.ResponseWriter.Write(b)
}

func (r *responseWriter) WriteString(s string) (int, error) {
	r.finalizeHeader(http.StatusOK)
	return io.WriteString(r.ResponseWriter, s)
}

// ReadFrom lets the handler use sendfile.
func (r *responseWriter) ReadFrom(src io.Reader) (int64, error) {
	before := r.status
	r.finalizeHeader(http.StatusOK)
	n, err := io.Copy(r.ResponseWriter, src)
	if n == 0 {
		r.status = before // Nothing was sent, so the handler may still respond with an error.
	}
	return n, err
}

func (r *responseWriter) Flush() { _ = r.FlushError() }

// FlushError is what http.ResponseController calls.
func (r *responseWriter) FlushError() error {
	r.finalizeHeader(http.StatusOK)
	r.call.MarkStreaming()
	return http.NewResponseController(r.ResponseWriter).Flush()
}

// Hijack fails with http.ErrNotSupported on HTTP/2.
func (r *responseWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err == nil {
		r.call.MarkStreaming()
	}
	return conn, buffered, err
}

// CloseNotify is deprecated, but some routers assert it without checking.
func (r *responseWriter) CloseNotify() <-chan bool {
	return r.ResponseWriter.(interface{ CloseNotify() <-chan bool }).CloseNotify()
}

// Unwrap gives http.ResponseController access to deadlines and full duplex.
func (r *responseWriter) Unwrap() http.ResponseWriter { return r.ResponseWriter }
