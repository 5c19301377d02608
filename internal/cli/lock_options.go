package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/zoo"
)

// holderLookupTimeout bounds the read that names the holder in an error message.
const holderLookupTimeout = time.Second

// lockOptions holds the flags that lock and elect share.
type lockOptions struct {
	zk      zkClientOptions
	id      nonBlank
	timeout waitTimeout
	noWait  bool
}

func (o *lockOptions) addFlags(cmd *cobra.Command) {
	o.zk.addFlags(cmd)
	cmd.Flags().Var(&o.id, "id", "`name` that 'usher holders' and observers show for this process (default HOST:PID)")
	cmd.Flags().Var(&o.timeout, "timeout", "exit with 4 after waiting for this `duration`, such as 30s; 0 is --no-wait (default no limit)")
	cmd.Flags().BoolVar(&o.noWait, "no-wait", false, "exit with 4 rather than wait for another process")
	cmd.MarkFlagsMutuallyExclusive("timeout", "no-wait")
}

func (o *lockOptions) getID() string { return cmp.Or(string(o.id), coord.GetDefaultID()) }

func (o *lockOptions) shouldWait() bool {
	return !o.noWait && (!o.timeout.isSet || o.timeout.duration > 0)
}

// acquireLock waits for a connection and runs acquire, subject to --timeout and --no-wait.
func (o *lockOptions) acquireLock(ctx context.Context, z *zoo.Client, path string, acquire acquireFunc) (heldLock, error) {
	if err := waitForConnection(ctx, z); err != nil {
		return heldLock{}, err
	}
	timeout := o.timeout.duration
	if !o.shouldWait() {
		timeout = connectTimeout // bounds only ZooKeeper's responses
	}
	if timeout == 0 {
		return acquire(ctx, z, path)
	}
	waitCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	held, err := acquire(waitCtx, z, path)
	isLocked, isTimeout := errors.Is(err, coord.ErrLocked), errors.Is(err, context.DeadlineExceeded)
	if !isLocked && !isTimeout {
		return held, err
	}
	holder, lookupErr := describeHolders(ctx, z, path)
	switch {
	case isLocked:
		return heldLock{}, exit.WithCode(fmt.Errorf("%s is held by %s", path, holder), exit.CheckFailed)
	case lookupErr != nil || !o.shouldWait():
		return heldLock{}, exit.WithCode(err, exit.Unreachable)
	default:
		return heldLock{}, exit.WithCode(fmt.Errorf("timed out after %v waiting for %s, which is held by %s", timeout, path, holder), exit.CheckFailed)
	}
}

// describeHolders returns the ids of the holders of path, or a placeholder if they are unknown.
func describeHolders(ctx context.Context, z *zoo.Client, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, holderLookupTimeout)
	defer cancel()
	contenders, err := coord.ListContenders(ctx, z, path)
	var ids []string
	for _, contender := range contenders {
		if contender.IsHolder {
			ids = append(ids, cmp.Or(contender.ID, contender.Node))
		}
	}
	return cmp.Or(strings.Join(ids, ", "), "another process"), err
}

// waitTimeout is a flag value: a non-negative duration, for which 0 differs from unset.
type waitTimeout struct {
	duration time.Duration
	isSet    bool
}

func (*waitTimeout) Type() string { return "duration" }

func (t *waitTimeout) String() string {
	if !t.isSet {
		return ""
	}
	return t.duration.String()
}

func (t *waitTimeout) Set(text string) error {
	duration, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || duration < 0 {
		return errors.New("expected a duration with a unit that is not negative, such as 30s or 5m")
	}
	*t = waitTimeout{duration: duration, isSet: true}
	return nil
}
