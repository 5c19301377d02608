package gateway_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"testing"
)

func TestGRPCMessagesArriveWholeHoweverTheyAreSplit(t *testing.T) {
	var body []byte
	for _, size := range []int{0, 3, 70 << 10, 1, 1 << 20, 0, 5 << 20, 300 << 10, 2} {
		body = append(binary.BigEndian.AppendUint32(append(body, 0), uint32(size)), newPayload(size).Body...)
	}
	body = append(body, 0, 0, 0, 0, 9, 'x') // A message that the backend itself truncates is also forwarded.
	forEachProtocolPair(t, func(p protocolPair) {
		client := p.startProxy(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/grpc")
			rest := body
			for chunkSize := 1; len(rest) > 0; chunkSize += 1 + chunkSize/8 {
				n := min(chunkSize, len(rest))
				flushText(w, string(rest[:n]))
				rest = rest[n:]
			}
		})
		request := client.newRequest("POST", "/", nil)
		request.Header.Set("Content-Type", "application/grpc")
		actual, err := io.ReadAll(client.openResponse(request).Body)
		if err != nil || !bytes.Equal(actual, body) {
			p.Errorf("got %d bytes and error %v, expected the backend's %d bytes", len(actual), err, len(body))
		}
	})
}
