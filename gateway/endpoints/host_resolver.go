package endpoints

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/usherlb/usher/gateway/internal/dnscache"
	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/registry"
)

const (
	hostRefreshInterval  = 10 * time.Second
	maxConcurrentLookups = 32
	// addressSelectionTimeout bounds the dial that selects one of a host's IP addresses.
	addressSelectionTimeout = 500 * time.Millisecond
)

// hostResolver maps the addresses of one service's instances that have a host name to IP addresses.
type hostResolver struct {
	logger       *slog.Logger
	onChange     func() // called with no lock held
	addressAdded chan struct{}

	mu      sync.Mutex // no other lock is taken while it is held
	cache   dnscache.Cache
	answers map[string]hostAnswer // by host:port
}

type hostAnswer struct {
	address    netip.AddrPort // invalid if the host has no known address
	isLookedUp bool
}

func newHostResolver(logger *slog.Logger, onChange func()) *hostResolver {
	return &hostResolver{logger: logger, onChange: onChange, addressAdded: make(chan struct{}, 1)}
}

// applyToView returns a view in which an instance whose host has lost an IP address is a new one, which the pool dials again.
func (r *hostResolver) applyToView(view *registry.View) *registry.View {
	r.mu.Lock()
	defer r.mu.Unlock()
	resolved, _ := r.cache.Apply(view, false)
	return resolved
}

// resolveAddresses returns the known IP addresses of the listed instances, by registered address, and whether the first
// lookup of any is outstanding. It starts the lookups of new host names, and forgets those that are gone.
func (r *hostResolver) resolveAddresses(listing pool.Listing) (addresses map[string]netip.AddrPort, isResolving bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	addresses = map[string]netip.AddrPort{}
	answers, hosts := map[string]hostAnswer{}, map[string]bool{}
	getAnswer := func(registered string) hostAnswer {
		if address, err := netip.ParseAddrPort(registered); err == nil {
			return hostAnswer{address: unmapAddress(address), isLookedUp: true}
		}
		answer, isKnown := r.answers[registered]
		if !isKnown {
			netio.Signal(r.addressAdded)
		}
		host, _, _ := net.SplitHostPort(registered)
		answers[registered], hosts[host] = answer, true
		return answer
	}
	for index := range listing.View.Instances { // An instance is resolved before it becomes usable.
		getAnswer(listing.View.Instances[index].Address)
	}
	for _, inst := range listing.Instances {
		answer := getAnswer(inst.Address)
		isResolving = isResolving || !answer.isLookedUp
		if answer.address.IsValid() {
			addresses[inst.Address] = answer.address
		}
	}
	r.answers = answers
	r.cache.Retain(hosts)
	return addresses, isResolving
}

// run looks up every host periodically, and new ones immediately, until ctx ends.
func (r *hostResolver) run(ctx context.Context) {
	var lookups errgroup.Group
	lookups.SetLimit(maxConcurrentLookups)
	refreshTicks := time.Tick(hostRefreshInterval)
	for {
		isRefresh := false
		select {
		case <-ctx.Done():
			_ = lookups.Wait() // No lookup returns an error.
			return
		case <-refreshTicks:
			isRefresh = true
		case <-r.addressAdded:
		}
		r.mu.Lock()
		answers := maps.Clone(r.answers)
		r.mu.Unlock()
		for registered, answer := range answers {
			if isRefresh || !answer.isLookedUp {
				lookups.Go(func() error {
					r.refreshAnswer(ctx, registered)
					return nil
				})
			}
		}
	}
}

// refreshAnswer keeps the previous answer if the lookup fails.
func (r *hostResolver) refreshAnswer(ctx context.Context, registered string) {
	host, _, _ := net.SplitHostPort(registered)
	candidates, err := dnscache.LookupAddresses(ctx, host)
	selected := selectAddress(ctx, registered, candidates)

	r.mu.Lock()
	previous, isUsed := r.answers[registered]
	answer := hostAnswer{address: previous.address, isLookedUp: true}
	affectsView := false
	if err == nil {
		answer.address = selected
		affectsView = r.cache.Store(host, candidates)
	}
	if isUsed {
		r.answers[registered] = answer
	}
	r.mu.Unlock()

	if ctx.Err() != nil || answer == previous && !affectsView {
		return
	}
	if !answer.address.IsValid() {
		r.logger.Warn("excluding an instance whose host has no IP address", "address", registered, "error", err)
	}
	r.onChange()
}

// selectAddress returns one of candidates, with the port of registered, or the zero value if there is none.
// It prefers one that accepts a connection, because a server may listen on only one address of its host.
func selectAddress(ctx context.Context, registered string, candidates []netip.Addr) netip.AddrPort {
	_, port, _ := net.SplitHostPort(registered)
	var addresses []netip.AddrPort
	for _, candidate := range candidates {
		if address, err := netip.ParseAddrPort(net.JoinHostPort(candidate.String(), port)); err == nil {
			addresses = append(addresses, address)
		}
	}
	switch len(addresses) {
	case 0:
		return netip.AddrPort{}
	case 1:
		return addresses[0]
	}
	index := slices.IndexFunc(addresses, func(address netip.AddrPort) bool { return acceptsConnection(ctx, address) })
	return addresses[max(index, 0)]
}

func acceptsConnection(ctx context.Context, address netip.AddrPort) bool {
	dialer := net.Dialer{Timeout: addressSelectionTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", address.String())
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}

func unmapAddress(address netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
}
