package coord

import (
	"context"

	"github.com/usherlb/usher/zoo"
)

// waitUntil runs check until it reports done or fails. It reruns check when a node that the last run read through w
// changes, and after every reconnection. It leaves no subscription behind, and ends with ctx or the client.
func waitUntil(ctx context.Context, z *zoo.Client, check func(w *zoo.Watches) (done bool, err error)) error {
	checkAndWait := func() (bool, error) {
		w := z.NewWatches()
		defer w.Close()
		done, err := check(w)
		if done || err != nil {
			return done, err
		}
		return false, w.Wait(ctx)
	}
	for {
		done, err := checkAndWait()
		if done || err != nil {
			return err
		}
	}
}
