package retention

import (
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

func TestOnlyUnknownAddressesAreExpired(t *testing.T) {
	known := CollectKnownAddresses([]string{"registered:1"}, func(address *string) string { return *address }, []string{"deregistered:1"})
	for address, expected := range map[string]bool{"registered:1": false, "deregistered:1": false, "expired:1": true} {
		testutil.AssertEqual(t, address, known.IsExpired(address), expected)
	}
}

func TestMassExpiryRequiresAMajority(t *testing.T) {
	testutil.AssertEqual(t, "IsMassExpiry(2, 2)", IsMassExpiry(2, 2), false)
	testutil.AssertEqual(t, "IsMassExpiry(3, 2)", IsMassExpiry(3, 2), true)
}
