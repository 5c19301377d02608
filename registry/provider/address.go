package provider

import (
	"context"
	"net"

	"github.com/usherlb/usher/internal/advertise"
)

// resolveAdvertiseAddress returns the address to advertise for a listener and, for the log, its source.
func (p *Provider) resolveAdvertiseAddress(ctx context.Context, listening net.Addr) (address, source string, err error) {
	return advertise.ResolveAddress(ctx, listening, p.reg.Zoo().Ensemble(), p.log,
		advertise.Override{Source: "WithAdvertise", Value: p.advertise},
		advertise.Override{Source: "Instance.Address", Value: p.instance.Address})
}
