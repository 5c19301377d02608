package driver

import (
	"bytes"
	"testing"

	"github.com/usherlb/usher/zoo/internal/wire"
)

func FuzzReadConnectResponse(f *testing.F) {
	f.Add(wire.ConnectResponse(wire.Session{TimeoutMillis: 60_000, ID: 1, Password: make([]byte, 16)}).Frame())
	f.Fuzz(func(t *testing.T, input []byte) {
		response, err := readConnectResponse(bytes.NewReader(input))
		if err == nil && response.ID != 0 && response.TimeoutMillis <= 0 {
			t.Fatalf("%x gave %+v, on which go-zookeeper would panic", input, response)
		}
	})
}
