package plugin

import (
	"fmt"
	"strings"

	"google.golang.org/grpc/resolver"
)

// rejectInvalidTargets makes a target of the scheme that is not a valid URL fail with its cause. gRPC passes such
// a target to its default resolver, which would report a DNS error.
func rejectInvalidTargets(scheme string) {
	for _, fallback := range []string{"dns", "passthrough"} {
		builder := resolver.Get(fallback)
		_, overridesAuthority := builder.(resolver.AuthorityOverrider) // A wrapper would hide the method.
		if builder != nil && !overridesAuthority {
			resolver.Register(fallbackBuilder{builder, scheme})
		}
	}
}

// fallbackBuilder passes every target to Builder, except those that begin with "scheme://".
type fallbackBuilder struct {
	resolver.Builder
	scheme string
}

func (b fallbackBuilder) Build(t resolver.Target, cc resolver.ClientConn, opts resolver.BuildOptions) (resolver.Resolver, error) {
	target := strings.ToLower(strings.TrimSpace(t.Endpoint()))
	if !strings.HasPrefix(target, b.scheme+"://") {
		return b.Builder.Build(t, cc, opts)
	}
	return nil, fmt.Errorf("balancer: the %[1]s:// target is not a valid URL, which allows no spaces, no IPv6 address in a list "+
		"of servers, and no last server without a port; put the servers in USHER_ZK and dial %[1]s:///SERVICE, or use NewClient", b.scheme)
}
