package netio

import (
	"errors"
	"net"
	"slices"
	"strings"
	"syscall"
)

// localErrnos report that this host has no descriptor, memory, poller watch or source port left.
var localErrnos = []syscall.Errno{
	syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM,
	syscall.ENOSPC, syscall.EADDRNOTAVAIL, syscall.EADDRINUSE, syscall.EAGAIN,
}

// IsLocalError reports whether err, from a dial or an accept, is caused by the exhaustion
// of a local resource. Such an error says nothing about the peer's health.
func IsLocalError(err error) bool {
	if dnsError, ok := errors.AsType[*net.DNSError](err); ok {
		// The resolver keeps only the text of its socket's error.
		return slices.ContainsFunc(localErrnos, func(errno syscall.Errno) bool {
			return strings.HasSuffix(dnsError.Err, errno.Error())
		})
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && slices.Contains(localErrnos, errno)
}
