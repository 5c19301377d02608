package zoo

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/usherlb/usher/internal/bom"
)

const defaultPort = "2181"

var hostNamePattern = regexp.MustCompile(`^[a-z0-9_][a-z0-9_.-]*$`)

// ensemble is a parsed connect string.
type ensemble struct {
	servers []string // host:port, sorted and distinct
	chroot  string   // empty, or a path other than "/"
}

func (e ensemble) String() string { return strings.Join(e.servers, ",") + e.chroot }

func parseEnsemble(text string) (ensemble, error) {
	const form = "expected host:port,host:port/chroot"
	list, chroot, _ := strings.Cut(bom.Trim(text), "/")
	if strings.Contains(text, "@") || strings.Contains(text, "://") {
		// The text is not quoted, since it may hold a password.
		return ensemble{}, errors.New("ZooKeeper servers take no scheme or credentials: " + form)
	}
	var e ensemble
	for server := range strings.SplitSeq(list, ",") {
		server = strings.TrimSpace(server)
		if server == "" {
			continue
		}
		addr, err := parseServer(server)
		if err != nil {
			return ensemble{}, fmt.Errorf("ZooKeeper server %q: %w: %s", server, err, form)
		}
		e.servers = append(e.servers, addr)
	}
	if len(e.servers) == 0 {
		return ensemble{}, errors.New("no ZooKeeper server given: " + form)
	}
	slices.Sort(e.servers)
	e.servers = slices.Compact(e.servers)

	chroot = strings.TrimSuffix(strings.TrimSpace(chroot), "/")
	if chroot == "" {
		return e, nil
	}
	e.chroot = "/" + chroot
	if strings.Contains(chroot, ",") {
		return ensemble{}, fmt.Errorf("chroot %q must come once, after the last server: %s", e.chroot, form)
	}
	if err := checkPath(e.chroot); err != nil {
		return ensemble{}, fmt.Errorf("chroot %q: %w", e.chroot, err)
	}
	if strings.TrimSpace(chroot) != chroot {
		return ensemble{}, fmt.Errorf("chroot %q has leading or trailing space", e.chroot)
	}
	return e, nil
}

func parseServer(server string) (string, error) {
	host, port, err := net.SplitHostPort(server)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(server, "["), "]"), defaultPort
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return "", errors.New("the port is not a number from 1 to 65535")
	}
	ip, err := netip.ParseAddr(host)
	switch {
	case err == nil && !strings.ContainsAny(host, "[]"):
		host = ip.String()
	case hostNamePattern.MatchString(strings.ToLower(host)):
		host = strings.ToLower(host)
	default:
		return "", errors.New("not a host name or IP address")
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}
