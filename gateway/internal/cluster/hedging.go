package cluster

import (
	"strings"
	"sync"
	"sync/atomic"

	"github.com/usherlb/usher/internal/hedge"
	"github.com/usherlb/usher/registry"
)

// maxStreamingMethods bounds the methods that a Hedging remembers.
const maxStreamingMethods = 256

// Hedging holds a service's hedge and retry budgets, and knows which of its requests are safe to hedge.
type Hedging struct {
	hedge.Controller

	settings atomic.Pointer[registry.Settings] // nil unless they mark a prefix
	// streamingMethods is the set of gRPC methods that have been seen to stream, which a request does not show.
	streamingMethods     sync.Map
	streamingMethodCount atomic.Int32
}

// SetPrefixes sets the path prefixes that the service's settings mark as safe to run twice.
func (h *Hedging) SetPrefixes(prefixes []string) {
	if len(prefixes) == 0 {
		h.settings.Store(nil)
		return
	}
	h.settings.Store(&registry.Settings{Hedge: prefixes})
}

// MatchPrefix returns the marked prefix of the request target, if it has one.
func (h *Hedging) MatchPrefix(target string) (prefix string, isMarked bool) {
	settings := h.settings.Load()
	if settings == nil {
		return "", false
	}
	path, _, _ := strings.Cut(target, "?")
	return settings.MatchHedge(path)
}

// MarkStreaming records that a call of the gRPC method had several messages in one direction.
func (h *Hedging) MarkStreaming(method string) {
	if h.streamingMethodCount.Load() >= maxStreamingMethods {
		return
	}
	_, isKnown := h.streamingMethods.LoadOrStore(strings.Clone(method), struct{}{})
	if !isKnown {
		h.streamingMethodCount.Add(1)
	}
}

// IsStreaming reports whether MarkStreaming has recorded method.
func (h *Hedging) IsStreaming(method string) bool {
	_, isKnown := h.streamingMethods.Load(method)
	return isKnown
}
