// Package dubbourl parses and encodes Dubbo URLs, and the providers that they describe.
package dubbourl

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// maxURLBytes is large enough for an interface with thousands of methods.
const maxURLBytes = 128 << 10

// URL is a Dubbo URL. Unlike a web URL it is escaped once and as a whole, as
// the name of a znode, so its fields hold raw text.
type URL struct {
	Scheme string
	Host   string // without brackets
	Port   string // "" if there is none
	Path   string // without the leading slash
	Params map[string]string
}

// Java's escaping differs from Go's in two characters.
var javaEscapes = strings.NewReplacer("%2A", "*", "~", "%7E")

// Escape encodes text as Java's URLEncoder does.
func Escape(text string) string { return javaEscapes.Replace(url.QueryEscape(text)) }

// Encode returns the znode name of u. Empty parameters are omitted, since Dubbo does not treat them as unset.
func (u URL) Encode() string {
	host := u.Host
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	if u.Port != "" {
		host += ":" + u.Port
	}
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(u.Params)) {
		if value := u.Params[key]; value != "" {
			pairs = append(pairs, key+"="+value)
		}
	}
	return Escape(u.Scheme + "://" + host + "/" + u.Path + "?" + strings.Join(pairs, "&"))
}

// Decode parses a znode name. Its errors do not quote name, since it may contain a token.
func Decode(name string) (URL, error) {
	if len(name) > maxURLBytes {
		return URL{}, fmt.Errorf("URL of %d bytes is over the limit of %d", len(name), maxURLBytes)
	}
	text, err := url.QueryUnescape(name)
	if err != nil {
		return URL{}, err
	}
	return parseURL(text)
}

func parseURL(text string) (URL, error) {
	text, query, _ := strings.Cut(text, "?")
	scheme, rest, ok := strings.Cut(strings.TrimSpace(text), "://")
	if !ok || scheme == "" {
		return URL{}, errors.New("not a URL: it has no protocol")
	}
	u := URL{Scheme: strings.ToLower(scheme), Params: parseParams(query)}
	rest, u.Path, _ = strings.Cut(rest, "/")
	u.Host, u.Port = SplitAddress(rest[strings.LastIndexByte(rest, '@')+1:])
	return u, nil
}

func parseParams(query string) map[string]string {
	params := make(map[string]string, strings.Count(query, "&")+1)
	for group := range strings.SplitSeq(query, "&") {
		for pair := range strings.SplitSeq(group, ";") {
			key, value, _ := strings.Cut(pair, "=")
			key, value = strings.TrimSpace(key), strings.TrimSpace(value)
			if key == "" || value == "" {
				continue
			}
			// Providers before 2.7 write their defaults with the prefix "default.".
			if key, isDefault := strings.CutPrefix(key, "default."); !isDefault || params[key] == "" {
				params[key] = value
			}
		}
	}
	return params
}

// SplitAddress splits address at the last colon, since Dubbo writes IPv6 addresses with or without brackets.
func SplitAddress(address string) (host, port string) {
	host = address
	if colon := strings.LastIndexByte(address, ':'); colon > strings.LastIndexByte(address, ']') {
		host, port = address[:colon], address[colon+1:]
	}
	return strings.Trim(host, "[]"), port
}

// CanonicalHost returns the canonical form of an IP address, or a host name in lower case.
func CanonicalHost(host string) string {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.Unmap().String()
	}
	return strings.ToLower(host)
}

// TrimParams returns a znode's name without its URL parameters, which may contain a token.
func TrimParams(name string) string {
	for _, separator := range []string{"%3F", "%3f", "?"} {
		name, _, _ = strings.Cut(name, separator)
	}
	return name
}
