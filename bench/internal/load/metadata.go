package load

import (
	"fmt"
	"math/rand/v2"
	"strconv"

	"golang.org/x/net/http2/hpack"
)

// constantMetadata is the 16 headers that are the same on every call.
var constantMetadata = []hpack.HeaderField{
	{Name: "user-agent", Value: "shop-client/4.12.0 grpc-go/1.85.1"},
	{Name: "grpc-accept-encoding", Value: "identity,gzip"},
	{Name: "authorization", Value: "Bearer c2hvcC1jbGllbnQ.YmVuY2htYXJrLXRva2VuLXRoYXQtZ3JhbnRzLW5vdGhpbmctYXQtYWxs.bm90LWEtc2lnbmF0dXJl"},
	{Name: "accept-language", Value: "en-GB,en;q=0.8"},
	{Name: "baggage", Value: "tier=gold,experiment=checkout-b"},
	{Name: "tracestate", Value: "shop=sampled:0"},
	{Name: "x-api-version", Value: "2026-03-01"},
	{Name: "x-caller", Value: "checkout"},
	{Name: "x-client-build", Value: "4.12.0+8c41f2e"},
	{Name: "x-client-platform", Value: "linux/amd64"},
	{Name: "x-currency", Value: "EUR"},
	{Name: "x-environment", Value: "production"},
	{Name: "x-feature-flags", Value: "new-basket,fast-search,gift-cards"},
	{Name: "x-region", Value: "europe-west"},
	{Name: "x-tenant", Value: "tenant-004217"},
	{Name: "x-zone", Value: "europe-west-b"},
}

// newChangingMetadata returns the 4 headers that are new on every call. They enter
// the HPACK table, as grpc-go's do, and so keep evicting the constant ones.
func newChangingMetadata() [4]hpack.HeaderField {
	return [4]hpack.HeaderField{
		{Name: "grpc-timeout", Value: strconv.Itoa(29_000_000+rand.IntN(1_000_000)) + "u"},
		newTraceparent(),
		{Name: "x-request-id", Value: fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())},
		{Name: "x-user", Value: strconv.FormatUint(uint64(rand.Uint32()), 10)},
	}
}

func newTraceparent() hpack.HeaderField {
	return hpack.HeaderField{Name: "traceparent", Value: fmt.Sprintf("00-%016x%016x-%016x-00", rand.Uint64(), rand.Uint64(), rand.Uint64())}
}
