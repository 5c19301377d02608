package gateway

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"time"

	"github.com/usherlb/usher/gateway/internal/netio"
)

// Limits bounds the resources that clients and backends can consume. A zero field
// means its default. No timeout ends a request that is in progress.
type Limits struct {
	// Connections is the maximum number of client connections. Further ones are closed immediately. Default 50,000.
	// It is lowered to fit RLIMIT_NOFILE.
	Connections int `yaml:"connections"`
	// Requests is the maximum number of requests in flight. Further ones are rejected immediately. Default 50,000.
	Requests int `yaml:"requests"`
	// Streams is the maximum number of concurrent requests on an HTTP/2 connection. Default 2,048.
	Streams int `yaml:"streams"`
	// BufferBytes is the memory budget for headers, queued requests, and bodies that are buffered for a slow
	// reader or for a retry. Above three quarters of it, new requests are rejected; at the limit,
	// the requests that have been stalled longest are reset. Default 256 MiB.
	BufferBytes int64 `yaml:"buffer_bytes"`
	// HeadTimeout is the timeout for a client's handshake, and for a request's headers. Default 10s.
	HeadTimeout time.Duration `yaml:"head_timeout"`
	// IdleTimeout is how long a connection without requests stays open. Default 5m.
	IdleTimeout time.Duration `yaml:"idle_timeout"`
	// ConnectTimeout is the timeout for a backend's TCP connection and handshakes. Default 3s.
	ConnectTimeout time.Duration `yaml:"connect_timeout"`
	// SilenceTimeout is how long an HTTP/2 backend connection may take to acknowledge
	// a keepalive before it is closed. Default 20s.
	SilenceTimeout time.Duration `yaml:"silence_timeout"`
	// DrainTimeout is how long Serve waits for unfinished requests at shutdown. Default 30s.
	DrainTimeout time.Duration `yaml:"drain_timeout"`
}

func (l Limits) withDefaults() (Limits, error) {
	err := cmp.Or(
		applyDefault("connections", &l.Connections, 50_000),
		applyDefault("requests", &l.Requests, 50_000),
		applyDefault("streams", &l.Streams, 2048),
		applyDefault("buffer_bytes", &l.BufferBytes, 256<<20),
		applyDefault("head_timeout", &l.HeadTimeout, 10*time.Second),
		applyDefault("idle_timeout", &l.IdleTimeout, 5*time.Minute),
		applyDefault("connect_timeout", &l.ConnectTimeout, 3*time.Second),
		applyDefault("silence_timeout", &l.SilenceTimeout, 20*time.Second),
		applyDefault("drain_timeout", &l.DrainTimeout, 30*time.Second),
	)
	if err == nil && l.Streams > math.MaxInt32 {
		err = wrapFieldError(fmt.Errorf("%d exceeds the HTTP/2 maximum of %d", l.Streams, math.MaxInt32), "limits", "streams")
	}
	return l, err
}

// checkUnchanged returns an error for the first field of l that differs from current.
func (l Limits) checkUnchanged(current Limits) error {
	for field, value := range reflect.ValueOf(l).Fields() {
		currentValue := reflect.ValueOf(current).FieldByIndex(field.Index)
		if !value.Equal(currentValue) {
			err := fmt.Errorf("changes only with a restart (current %v, new %v)", currentValue, value)
			return wrapFieldError(err, "limits", field.Tag.Get("yaml"))
		}
	}
	return nil
}

func applyDefault[T ~int | ~int64](name string, value *T, defaultValue T) error {
	if *value < 0 {
		return wrapFieldError(errNegative, "limits", name)
	}
	*value = cmp.Or(*value, defaultValue)
	return nil
}

func (l Limits) toConnLimits() netio.Limits {
	return netio.Limits{
		MaxConcurrentStreams: l.Streams, MaxBufferBytes: l.BufferBytes, RequestHeadersTimeout: l.HeadTimeout,
		IdleTimeout: l.IdleTimeout, ConnectTimeout: l.ConnectTimeout, KeepaliveTimeout: l.SilenceTimeout,
	}
}
