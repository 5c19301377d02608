package plugin

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/usherlb/usher/registry"
)

// parseTarget splits scheme://servers/chroot/service into a connect string, which
// is empty if the target names no servers, and the service.
func parseTarget(u *url.URL) (servers, service string, err error) {
	chroot, service := path.Split(u.Path)
	chroot = strings.TrimSuffix(chroot, "/")
	switch {
	case service == "":
		err = fmt.Errorf("the path names no service; write %s:///SERVICE or %[1]s://HOST:PORT/SERVICE", u.Scheme)
	case u.User != nil:
		err = errors.New("the URL must not contain a user or password")
	case u.Fragment != "":
		err = errors.New("only a query may follow the service's name")
	case u.Host == "" && chroot != "":
		err = fmt.Errorf("a chroot requires a server list; write %s://HOST:PORT/CHROOT/SERVICE or add it to USHER_ZK", u.Scheme)
	}
	return u.Host + chroot, service, err
}

// Query is the keys and values of a target's query.
type Query map[string]string

// Take removes a key and returns its value, or "".
func (q Query) Take(key string) string {
	value := q[key]
	delete(q, key)
	return value
}

func parseQuery(query string) (Query, error) {
	values, err := url.ParseQuery(query)
	if err != nil {
		return nil, fmt.Errorf("invalid query: %w", err)
	}
	labels := Query{}
	for name, all := range values {
		if len(all) > 1 {
			return nil, fmt.Errorf("the query has key %q more than once", name)
		}
		labels[strings.TrimSpace(name)] = strings.TrimSpace(all[0])
	}
	return labels, nil
}

// sharedClients holds the registry clients of connections that were dialled by URL.
var sharedClients = struct {
	sync.Mutex
	byServers map[string]*sharedClient
}{byServers: map[string]*sharedClient{}}

type sharedClient struct {
	reg      *registry.Client
	refCount int
}

// acquireSharedClient returns the shared client for a connect string, or for USHER_ZK if servers is empty. The
// client closes when its last user calls release.
func acquireSharedClient(servers string) (reg *registry.Client, release func(), err error) {
	if servers == "" {
		servers = os.Getenv("USHER_ZK")
	}
	hosts, chroot, _ := strings.Cut(servers, "/")
	key := strings.Join(slices.Sorted(strings.SplitSeq(hosts, ",")), ",") + "/" + chroot

	sharedClients.Lock()
	defer sharedClients.Unlock()
	e := sharedClients.byServers[key]
	if e == nil {
		e = new(sharedClient)
		e.reg, err = registry.Connect(context.Background(), servers)
		if err != nil {
			return nil, nil, err
		}
		sharedClients.byServers[key] = e
	}
	e.refCount++
	return e.reg, func() {
		sharedClients.Lock()
		e.refCount--
		last := e.refCount == 0
		if last {
			delete(sharedClients.byServers, key)
		}
		sharedClients.Unlock()
		if last {
			_ = e.reg.Close() // Its ephemeral nodes expire with its session in any case.
		}
	}, nil
}
