package advertise

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
)

// NewInstanceID returns "PREFIX.RANDOM". The prefix depends only on ensemble and service,
// so that a client recognizes a restart of the same service while ZooKeeper is unavailable.
func NewInstanceID(ensemble, service string) string {
	prefix := sha256.Sum256([]byte(ensemble + "\x00" + service))
	return fmt.Sprintf("%x.%s", prefix[:6], rand.Text())
}
