//go:build linux

package proc

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"strings"
)

// CountConnections returns the number of established TCP connections to the listener at an IPv4 address, whichever process owns it.
func CountConnections(address string) (int, error) {
	listener, err := netip.ParseAddrPort(address)
	if err != nil {
		return 0, err
	}
	table, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		return 0, err
	}
	const establishedState = "01"
	local := fmt.Sprintf("%08X:%04X", binary.NativeEndian.Uint32(listener.Addr().AsSlice()), listener.Port())
	count := 0
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 3 && fields[1] == local && fields[3] == establishedState {
			count++
		}
	}
	return count, nil
}
