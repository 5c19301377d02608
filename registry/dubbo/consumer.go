package dubbo

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
	"github.com/usherlb/usher/zoo"
)

const (
	consumerCloseTimeout = 2 * time.Second
	defaultConsumerName  = "usher"
)

// getConsumerParams returns the consumer parameters that rules test, except group and version.
func (l Layout) getConsumerParams(iface string) map[string]string {
	params := map[string]string{
		dubbourl.KeyApplication: cmp.Or(l.Application, defaultConsumerName), dubbourl.KeyInterface: iface, dubbourl.KeyPath: iface,
		dubbourl.KeySide: dubbourl.SideConsumer, dubbourl.KeyProtocol: dubbourl.SideConsumer,
	}
	maps.Copy(params, l.getParameters())
	params[dubbourl.KeyHost] = dubbourl.CanonicalHost(cmp.Or(params[dubbourl.KeyHost], strings.TrimSpace(os.Getenv("DUBBO_IP_TO_REGISTRY")), findLocalHost()))
	params[dubbourl.KeyAddress] = params[dubbourl.KeyHost]
	return params
}

// findLocalHost returns the address that Dubbo would select for this machine.
var findLocalHost = sync.OnceValue(func() string {
	addresses, _ := net.InterfaceAddrs() // On an error, the loopback address is used.
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.To4() != nil && network.IP.IsGlobalUnicast() {
			return network.IP.String()
		}
	}
	return "127.0.0.1"
})

// RegisterConsumer registers this program as a consumer of iface, for Dubbo's consoles, until the result or reg
// is closed. It does not wait for ZooKeeper. The default application name is "usher".
func RegisterConsumer(reg *registry.Client, l Layout, iface string) (io.Closer, error) {
	l = l.withDefaults()
	l.Application = cmp.Or(l.Application, defaultConsumerName)
	if _, err := l.ID(); err != nil {
		return nil, err
	}
	host := l.getConsumerParams(iface)[dubbourl.KeyHost]
	err := cmp.Or(validateName("interface", iface), validateName("application", l.Application),
		validateValue("group", l.Group, ""), validateValue("version", l.Version, ""))
	if err != nil {
		return nil, fmt.Errorf("dubbo: register a consumer: %w", err)
	}
	url := dubbourl.URL{Scheme: dubbourl.SideConsumer, Host: host, Path: iface, Params: map[string]string{
		dubbourl.KeyApplication: l.Application, dubbourl.KeyGroup: l.Group, dubbourl.KeyVersion: l.Version,
		dubbourl.KeyTimestamp: strconv.FormatInt(time.Now().UnixMilli(), 10), "pid": strconv.Itoa(os.Getpid()),
		"category": "consumers", "check": "false", "dubbo": "2.0.2", "interface": iface, "side": dubbourl.SideConsumer,
	}}
	return consumer{reg.Zoo().KeepNodeAt(l.getCategoryPath(iface, "consumers")+"/"+url.Encode(), nil, nil)}, nil
}

type consumer struct{ node *zoo.Node }

// Close deletes the znode. If ZooKeeper is unreachable it returns an error, and
// the znode is deleted on reconnection or session expiry.
func (c consumer) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), consumerCloseTimeout)
	defer cancel()
	return c.node.Close(ctx)
}
