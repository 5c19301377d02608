package cli

import (
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/cli/gatewayconfig"
)

func TestByteSizesTakeUnits(t *testing.T) {
	t.Parallel()
	for text, expected := range map[string]int64{
		"64MiB": 64 << 20, "64 mib": 64 << 20, `"64Mi"`: 64 << 20, "1.5GiB": 3 << 29, "64MB": 64e6, "512kB": 512e3, "4096B": 4096, "4096": 4096, `"4096"`: 4096,
	} {
		var f gatewayconfig.File
		err := f.Read(writeConfig(t, "limits:\n  buffer_bytes: "+text))
		if err != nil || f.Limits.BufferBytes != expected {
			t.Errorf("%s = %d, %v; expected %d", text, f.Limits.BufferBytes, err, expected)
		}
	}
	for _, text := range []string{"64M", "1,5MiB", "-1MiB", "MiB", "99999999999TiB", "0.5B"} {
		code, _, stderr := runUsher(t, "gateway", "--check", "--config", writeConfig(t, "limits:\n  buffer_bytes: "+text))
		if code != exit.Failure || !strings.Contains(stderr, ":2: `"+text+"` must be a size") {
			t.Errorf("%s: %d, %q", text, code, stderr)
		}
	}
}

func TestCheckNamesLikelyTypoInServiceName(t *testing.T) {
	t.Parallel()
	const services = "services:\n  orders: {backends: [localhost:1]}\n"
	for routes, isTypo := range map[string]bool{
		"{service: ordrs}": true, "{service: Orders}": true, "{service: odrers}": true,
		"{service: billing}": false, "{service: orders}, {prefix: /a, service: order}": false,
	} {
		code, _, stderr := runUsher(t, "gateway", "--check", "--config", writeConfig(t, services+"routes: ["+routes+"]"))
		if (code == exit.Failure) != isTypo || isTypo && (!strings.Contains(stderr, ":3: routes.0.service") || !strings.Contains(stderr, `"orders"`)) {
			t.Errorf("%s: %d, %q", routes, code, stderr)
		}
	}
}
