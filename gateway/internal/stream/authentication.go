package stream

import "strings"

// connectionAuthSchemes are the prefixes of the schemes that authenticate a connection rather than a request (RFC 4559).
var connectionAuthSchemes = [...]string{"NTLM", "Negotiate", "Nego2", "Kerberos"}

// AuthenticatesConnection reports whether the upstream attributes every later request on the connection to this request's user.
func (h *Headers) AuthenticatesConnection() bool {
	for i := range h.Fields {
		if h.Fields[i].Name != "authorization" {
			continue
		}
		credentials := strings.TrimLeft(h.Fields[i].Value, " \t")
		for _, scheme := range connectionAuthSchemes {
			if len(credentials) >= len(scheme) && strings.EqualFold(credentials[:len(scheme)], scheme) {
				return true
			}
		}
	}
	return false
}
