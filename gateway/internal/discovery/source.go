// Package discovery watches a service that is registered in an external layout: Dubbo's, Curator's or Kratos's.
package discovery

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/curator"
	"github.com/usherlb/usher/registry/dubbo"
	"github.com/usherlb/usher/registry/kratos"
)

// The values of Source.Layout.
const (
	LayoutDubbo   = "dubbo"
	LayoutCurator = "curator"
	LayoutKratos  = "kratos"
)

const (
	// FirstViewTimeout is how long requests and new connections wait for a first view.
	FirstViewTimeout = 2 * time.Second
	// connectedFirstViewTimeout replaces FirstViewTimeout for a Source while ZooKeeper is
	// connected. A Dubbo view may need metadata from the providers themselves.
	connectedFirstViewTimeout = 10 * time.Second
)

// ErrNoResponse is the Err of a placeholder view, which stands for a first view that has not arrived.
var ErrNoResponse = errors.New("ZooKeeper has not answered yet")

// Source locates a service's instances in an external layout. It is comparable, and
// the zero value means no external layout. gateway.Service documents the fields.
type Source struct {
	Layout, Name, Root, Group, Version, Protocol, Application string
	// EncodedParameters is the result of EncodeParameters.
	EncodedParameters string
	UsesTLS           bool
}

// EncodeParameters encodes parameters as a URL query, which keeps Source comparable. It trims each key and value.
func EncodeParameters(parameters map[string]string) string {
	query := url.Values{}
	for key, value := range parameters {
		query.Set(strings.TrimSpace(key), strings.TrimSpace(value))
	}
	return query.Encode()
}

func decodeParameters(encoded string) map[string]string {
	query, _ := url.ParseQuery(encoded) // The output of EncodeParameters always parses.
	parameters := map[string]string{}
	for key := range query {
		parameters[key] = query.Get(key)
	}
	return parameters
}

// RegistryLayout returns the layout that reads the znodes of s.
func (s Source) RegistryLayout() registry.Layout {
	switch s.Layout {
	case LayoutDubbo:
		return dubbo.Layout{Root: s.Root, Application: s.Application}.WithParameters(decodeParameters(s.EncodedParameters))
	case LayoutKratos:
		return kratos.Layout{Root: s.Root, Protocol: s.Protocol, TLS: s.UsesTLS}
	}
	return curator.Layout{Root: s.Root, Protocol: s.Protocol, TLS: s.UsesTLS}
}

// NewInstanceMatcher returns a predicate that selects the instances of s among those listed under s.Name.
func (s Source) NewInstanceMatcher() func(*registry.Instance) bool {
	if s.Layout == LayoutDubbo {
		return dubbo.Match(s.Group, s.Version)
	}
	return func(*registry.Instance) bool { return true }
}

// Watch calls onView with each view of s, until ctx ends. It reports a failure as a view with Err set.
// If reg closes after the first call of onView, Watch returns, so that the last view stays in effect.
func (s Source) Watch(ctx context.Context, reg *registry.Client, onView func(*registry.View)) {
	watcher, err := reg.Watch(s.Name, registry.From(s.RegistryLayout()))
	if err != nil {
		onView(&registry.View{Service: s.Name, Err: err})
		return
	}
	defer watcher.Close()

	// Requests wait for the first view, so that a reload fails none. The timeouts bound that wait.
	view, err := waitForFirstView(ctx, watcher, FirstViewTimeout)
	if errors.Is(err, context.DeadlineExceeded) && reg.Connected() {
		view, err = waitForFirstView(ctx, watcher, connectedFirstViewTimeout-FirstViewTimeout)
	}
	hasNotified := false
	for ctx.Err() == nil {
		switch {
		case err == nil:
			onView(view)
		case errors.Is(err, context.DeadlineExceeded):
			onView(&registry.View{Service: s.Name, Err: ErrNoResponse})
		case errors.Is(err, registry.ErrClosed) && hasNotified:
			return
		default:
			onView(&registry.View{Service: s.Name, Err: err})
		}
		hasNotified = true
		view, err = watcher.Next(ctx, view)
	}
}

func waitForFirstView(ctx context.Context, watcher *registry.Watcher, timeout time.Duration) (*registry.View, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return watcher.Next(ctx, nil)
}
